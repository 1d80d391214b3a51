"""OME-Zarr images, wells and plates (versions 0.4 and 0.5) as samples."""

from chunkstore.datasets.ome.columns import OmeFields, find_ome_fields
from chunkstore.datasets.ome.metadata import find_collection

__all__ = ["OmeFields", "find_collection", "find_ome_fields"]
