"""Probing, decoding and resizing one image."""

from chunkstore.images.picture import SUFFIXES, Picture, in_mode
from chunkstore.images.resizing import resize

__all__ = ["SUFFIXES", "Picture", "in_mode", "resize"]
