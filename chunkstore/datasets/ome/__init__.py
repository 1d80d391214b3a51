"""OME-Zarr images, wells and plates (versions 0.4 and 0.5) as samples."""

from chunkstore.datasets.ome.columns import OmeFields, ome_fields
from chunkstore.datasets.ome.metadata import Collection, collection_in

__all__ = ["Collection", "OmeFields", "collection_in", "ome_fields"]
