"""Images and masks, from files or arrays: reading their headers, checking that those agree, and decoding."""

from converters.images.field import ImageField
from converters.images.image_header import Header
from converters.images.opening import ArrayRow, BadFileError
from converters.images.scanner import ImageScanner, ParallelMap

__all__ = ["ArrayRow", "BadFileError", "Header", "ImageField", "ImageScanner", "ParallelMap"]
