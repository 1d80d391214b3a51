"""Probing, decoding and resizing one image."""

from chunkstore.images.picture import SUFFIXES, Picture

__all__ = ["SUFFIXES", "Picture"]
