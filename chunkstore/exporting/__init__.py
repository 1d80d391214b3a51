"""From a store back to image files and a label file, with the command that converts them again."""

from chunkstore.exporting.folder import Export
from chunkstore.exporting.pictures import FORMATS

__all__ = ["FORMATS", "Export"]
