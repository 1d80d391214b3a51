"""An image that is too large for one read, written piece by piece as a tiled TIFF."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from chunkstore.core import MAX_SAMPLE_BYTES, Array, DataError, Field, LargeImage, byte_size
from chunkstore.exporting.images import can_hold, encode_image, suffix_for, tiff_options

TILE_SIDE = 512
STAND_IN_SIDE = 5  # The smallest size that no reader mistakes for a channel count.


class LargeTiff:
    def __init__(self, image: LargeImage, field: Field, format: str, is_asked: bool) -> None:
        """A TIFF replaces the field's `format`, unless the user chose that format or it holds more than pixels."""
        self._field = field
        shape = [min(size, STAND_IN_SIDE) for size in image.shape]
        fits_tiff = can_hold("tiff", field)
        may_stand_in = fits_tiff and (format == "tiff" or (format == "png" and not is_asked))
        # A small image of its kind shows whether a TIFF gives its axes back.
        small = encode_image(np.zeros(shape, image.dtype), field, "tiff", np.eye(4), False) if may_stand_in else b""
        if not may_stand_in or suffix_for(small, "", False) == ".npy":
            advice = "; use --as tiff" if fits_tiff and format != "tiff" else ", which cannot hold its axes"
            raise DataError(
                f"it takes {byte_size(image.nbytes)}, and over {byte_size(MAX_SAMPLE_BYTES)} only a TIFF is "
                f"written{advice}"
            )
        self.miniature, self._y = small, (field.axes or "").index("Y")
        self._image = replace(image, unit=(*[1] * self._y, TILE_SIDE, TILE_SIDE, *image.shape[self._y + 2 :]))

    def write(self, file: IO[bytes]) -> None:
        import tifffile

        shape, dtype = self._image.shape, self._image.dtype
        options = tiff_options(shape, dtype, self._field)
        tifffile.imwrite(file, self._tiles(), shape=shape, dtype=dtype, tile=(TILE_SIDE,) * 2, bigtiff=True, **options)

    def _tiles(self) -> Iterator[Array]:
        for piece in map(self._image.read, self._image.regions()):
            tops, lefts = (range(0, size, TILE_SIDE) for size in piece.shape[self._y : self._y + 2])
            for page, top, left in itertools.product(np.ndindex(piece.shape[: self._y]), tops, lefts):
                yield piece[page][top : top + TILE_SIDE, left : left + TILE_SIDE]
