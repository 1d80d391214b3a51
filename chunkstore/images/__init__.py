"""Probing, decoding and resizing one image. A new file format is a `Decoder` and a row in `formats`."""

from chunkstore.images.colour import has_transparent_pixels, in_mode
from chunkstore.images.decoder import may_end_in_channels
from chunkstore.images.formats import FORMAT_NAMES, SECONDARY_SUFFIXES, SUFFIXES, UNREAD_FORMATS
from chunkstore.images.picture import Picture
from chunkstore.images.resizing import resize, resize_depth

__all__ = [
    "FORMAT_NAMES",
    "SECONDARY_SUFFIXES",
    "SUFFIXES",
    "UNREAD_FORMATS",
    "Picture",
    "has_transparent_pixels",
    "in_mode",
    "may_end_in_channels",
    "resize",
    "resize_depth",
]
