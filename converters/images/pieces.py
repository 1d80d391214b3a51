"""Images that are too large to hold, and so are read from their files a piece at a time."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack

import numpy as np

from chunkstore.core import Array, DataError, Piecewise, Region
from chunkstore.formats import Picture
from converters.images.opening import File, blame


class PieceReader:
    """Opens an image for its first piece and keeps it open, since a series or a gzipped scan is slow to open again."""

    def __init__(
        self,
        file: File,
        open_image: Callable[[], AbstractContextManager[Picture]],
        decode: Callable[[Picture, File, Region], Array],
    ) -> None:
        self._file, self._open_image, self._decode = file, open_image, decode
        self._image: Picture | None = None

    def __call__(self, region: Region) -> Array:
        if self._image is None:
            weakref.finalize(self, (stack := ExitStack()).close)
            self._image = stack.enter_context(self._open_image())
        try:
            return self._decode(self._image, self._file, region)
        except (OSError, DataError) as error:
            raise blame(self._file, error) from None


def stack_pieces(layers: Sequence[Piecewise]) -> Piecewise:
    """The layers as the last axis of one image."""

    def read(region: Region) -> Array:
        return np.stack([layer[region[:-1]] for layer in layers[region[-1]]], axis=-1)

    return Piecewise((*layers[0].shape, len(layers)), layers[0].dtype, read)
