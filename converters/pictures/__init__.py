"""Images and masks as fields, from files or arrays: reading their headers, making those agree, and decoding them."""

from converters.pictures.field import ImageField
from converters.pictures.opening import ArrayRow, BadFileError
from converters.pictures.recipe import Header, PictureRecipe
from converters.pictures.scanner import ImageScanner, Spread

__all__ = ["ArrayRow", "BadFileError", "Header", "ImageField", "ImageScanner", "PictureRecipe", "Spread"]
