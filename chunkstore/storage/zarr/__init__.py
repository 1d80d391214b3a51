"""The Zarr backend."""
