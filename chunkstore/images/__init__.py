"""Probing, decoding and resizing one image. A new file format is a `Decoder` and a row in `formats`."""

from chunkstore.images.colour import in_mode
from chunkstore.images.formats import SECONDARY_SUFFIXES, SUFFIXES
from chunkstore.images.picture import Picture
from chunkstore.images.resizing import resize

__all__ = ["SECONDARY_SUFFIXES", "SUFFIXES", "Picture", "in_mode", "resize"]
