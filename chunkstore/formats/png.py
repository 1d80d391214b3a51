"""PNG, through imagecodecs, because Pillow cuts 16-bit colour to 8 bits."""

import contextlib
import functools
import io
import logging
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from chunkstore.core import Array
from chunkstore.formats.decoder import Decoder, orientation_in
from chunkstore.formats.pillow import frames_of

SIGNATURE = b"\x89PNG\r\n\x1a\n"
END = b"\0\0\0\0IEND\xaeB`\x82"
GREY, PALETTE = 0, 3
CHANNELS = {GREY: 1, 2: 3, PALETTE: 3, 4: 2, 6: 4}
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
ORIENTING_TEXTS = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")


def _chunks(file: IO[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's type, and its content's offset and size. The file is positioned at that content."""
    offset = file.seek(len(SIGNATURE))
    while len(start := file.read(8)) == 8 and start[4:] != b"IEND":
        size = int.from_bytes(start[:4])
        yield start[4:], offset + 8, size
        offset = file.seek(offset + size + 12)


def _chunk(kind: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def _file(start: bytes, *chunks: bytes | memoryview) -> bytes:
    return b"".join([start, *chunks, END])


@functools.lru_cache(16)  # Tiny files tend to begin alike.
def _parse_start(start: bytes) -> tuple[Any, ...]:
    """The width, height, bit depth, colour type and interlacing, from a file's signature and first chunk."""
    if start != SIGNATURE + _chunk(b"IHDR", start[16:29]):
        raise ValueError("its header is damaged")
    return struct.unpack_from(">IIBB2x?", start, 16)


@contextlib.contextmanager
def _without_interlace_warning() -> Iterator[None]:
    """imagecodecs decodes an interlaced file correctly, but logs a warning that is meant for its own authors."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return "Interlace handling" not in record.getMessage()

    logger = logging.getLogger("imagecodecs")
    logger.addFilter(is_wanted)
    try:
        yield
    finally:
        logger.removeFilter(is_wanted)


class PngDecoder(Decoder):
    """Decodes with libpng, passing only the chunks that it needs, since it warns of every odd colour profile."""

    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        self._start = file.read(33)
        width, height, self._bits, self._colour, self._is_interlaced = _parse_start(self._start)
        self._needed: list[slice] = []  # The whole chunks of the palette and the pixels.
        has_pixels = transparent = framed = False
        self._frames, metadata = 1, []
        for kind, offset, size in _chunks(file):
            if kind == b"IDAT":
                self._needed.append(slice(offset - 8, offset + size + 4))
                has_pixels = True
            elif kind == b"eXIf" or kind in TEXT_CHUNKS:  # These may follow the pixels.
                content = file.read(size)
                if kind == b"eXIf" or content.startswith(ORIENTING_TEXTS):
                    metadata.append(_chunk(kind, content))
            elif has_pixels:
                continue
            elif kind == b"PLTE" or (kind == b"tRNS" and self._colour <= PALETTE):
                self._needed.append(slice(offset - 8, offset + size + 4))
                transparent |= kind == b"tRNS"
            elif kind == b"acTL":
                self._frames = -struct.unpack(">I", file.read(4))[0]
            elif kind == b"fcTL":
                framed = True
        if not has_pixels:
            raise ValueError("it ends before its pixels begin")
        if metadata:
            with contextlib.suppress(ValueError, SyntaxError):  # Broken metadata says nothing.
                self.orientation = orientation_in(PngImageFile(io.BytesIO(_file(self._start, *metadata))).info)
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
            pixels = self._decode_still()
            if self.indices and pixels.ndim == 3:  # Without the alpha that a transparent colour adds.
                pixels = pixels[..., 0] if self._channels == 1 else pixels[..., : self._channels]
        if self.indices and self._colour == GREY and self._bits < 8:
            return pixels // np.uint8(255 // (2**self._bits - 1))  # Decoders stretch these to 0-255.
        return pixels

    def _decode_still(self) -> Array:
        data = memoryview(self.data())
        file = _file(self._start, *map(data.__getitem__, self._needed))
        if not self._is_interlaced:
            return imagecodecs.png_decode(file)
        with _without_interlace_warning():
            return imagecodecs.png_decode(file)
