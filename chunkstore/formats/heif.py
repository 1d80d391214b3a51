"""The two kinds of HEIF file: AVIF, and HEIC, whose codec none of our libraries has."""

from typing import IO, NoReturn

import imagecodecs
import numpy as np
from PIL.AvifImagePlugin import AvifImageFile

from chunkstore.core import Array, DataError
from chunkstore.formats.pillow import PillowDecoder

HIGH_DEPTH, MONOCHROME = 0x40, 0x10  # In the third byte of the `av1C` box.


class AvifDecoder(PillowDecoder):
    """Pillow would cut 10 and 12 bits to 8, so imagecodecs decodes those."""

    plugin = AvifImageFile

    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        data = self.data()
        flags = data[data.index(b"av1C") + 6]
        if flags & HIGH_DEPTH:
            image, self.dtype = self.image, np.dtype(np.uint16)
            channels = (1 if flags & MONOCHROME else 3) + image.has_transparency_data
            self.set_shape(image.height, image.width, channels, image.n_frames)

    def pixels(self) -> Array:
        return super().pixels() if self.dtype == np.uint8 else imagecodecs.avif_decode(self.data(), numthreads=1)


def refuse_heic(file: IO[bytes], indices: bool) -> NoReturn:
    raise DataError("it is a HEIC file, which is not read; save it as PNG, JPEG or AVIF first, as `heif-convert` does")
