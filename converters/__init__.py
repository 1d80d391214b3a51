"""Raw data to a store. Only `convert` is public."""

from converters.api import convert

__all__ = ["convert"]
