"""From a store back to image files and a label file, with the options that convert them again."""

from chunkstore.exporting.folder import Export
from chunkstore.exporting.images import FORMATS
from chunkstore.exporting.restoring import DESCRIPTION

__all__ = ["DESCRIPTION", "FORMATS", "Export"]
