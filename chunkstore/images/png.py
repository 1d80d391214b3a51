"""PNG, through imagecodecs, because Pillow cuts 16-bit colour to 8 bits."""

import logging
import os
import struct
from typing import IO

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from chunkstore.core import Array
from chunkstore.images.decoder import Decoder, exif_orientation
from chunkstore.images.pillow import frames_of

GREY, PALETTE = 0, 3
CHANNELS = {GREY: 1, 2: 3, PALETTE: 3, 4: 2, 6: 4}

# libpng warns of every interlaced file and every odd colour profile, though it decodes them rightly.
logging.getLogger("imagecodecs").addFilter(lambda record: not record.getMessage().startswith("PNG warning"))


class PngDecoder(Decoder):
    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        width, height, self._bits, self._colour = struct.unpack(">16xIIBB7x", file.read(33))
        transparent, self._frames, framed = False, 1, False
        while True:
            size, kind = struct.unpack(">I4s", file.read(8))
            if kind == b"IDAT":
                break
            content = file.read(size) if kind in (b"eXIf", b"acTL") else b""
            file.seek(size - len(content) + 4, os.SEEK_CUR)
            transparent |= kind == b"tRNS" and self._colour <= PALETTE
            framed |= kind == b"fcTL"
            if kind == b"eXIf":
                self.orientation = exif_orientation(content)
            elif kind == b"acTL":
                self._frames = -struct.unpack_from(">I", content)[0]
        if self._frames < 0:  # An animation may begin with a still image that is not one of its frames.
            self._frames = -self._frames + (not framed)
        if self._frames > 1 and self._bits > 8:
            raise ValueError("it is a 16-bit animation, which no decoder here reads exactly; save it as a TIFF stack")
        channels = CHANNELS[self._colour]
        if indices:
            self._channels = 1 if self._colour == PALETTE else channels
        else:
            self._channels = channels + transparent
        self.set_shape(height, width, self._channels, self._frames)
        self.dtype = np.dtype(np.uint16 if self._bits == 16 else np.uint8)

    def pixels(self) -> Array:
        keeps_indices = self.indices and self._colour == PALETTE
        if self._frames > 1 or keeps_indices:
            self.file.seek(0)
            pixels = frames_of(
                PngImageFile(self.file), "P" if keeps_indices else ("L", "LA", "RGB", "RGBA")[self._channels - 1]
            )
        else:
            pixels = imagecodecs.png_decode(self.data())
            if self.indices and pixels.ndim == 3:  # Without the alpha that a transparent colour adds.
                pixels = pixels[..., 0] if self._channels == 1 else pixels[..., : self._channels]
        if self.indices and self._colour == GREY and self._bits < 8:
            return pixels // np.uint8(255 // (2**self._bits - 1))  # Decoders stretch these to 0-255.
        return pixels
