"""Image files as fields: reading their headers, making those agree, and decoding them."""

from converters.pictures.recipe import BadFileError, Files, PictureRecipe, resampling, resized
from converters.pictures.scanner import PictureFiles, PictureScanner, Spread

__all__ = [
    "BadFileError",
    "Files",
    "PictureFiles",
    "PictureRecipe",
    "PictureScanner",
    "Spread",
    "resampling",
    "resized",
]
