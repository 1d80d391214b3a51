"""Image files as fields: reading their headers, making those agree, and decoding them."""

from converters.pictures.alignment import Fit, fit, misfit
from converters.pictures.recipe import (
    TRANSPARENT,
    BadFileError,
    Files,
    PictureRecipe,
    check_limit,
    naming_axes,
    resampling,
    resized,
)
from converters.pictures.scanner import PictureFiles, PictureScanner, Spread

__all__ = [
    "TRANSPARENT",
    "BadFileError",
    "Files",
    "Fit",
    "PictureFiles",
    "PictureRecipe",
    "PictureScanner",
    "Spread",
    "check_limit",
    "fit",
    "misfit",
    "naming_axes",
    "resampling",
    "resized",
]
