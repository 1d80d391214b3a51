"""PNG, through imagecodecs, because Pillow cuts 16-bit colour to 8 bits."""

import contextlib
import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from chunkstore.core import Array
from chunkstore.formats.decoder import Decoder, orientation_in
from chunkstore.formats.pillow import frames_of

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, PALETTE = 0, 3
CHANNELS = {GREY: 1, 2: 3, PALETTE: 3, 4: 2, 6: 4}
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
ORIENTING_TEXTS = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")
# Each pass of an interlaced file: its first row and column, and its steps between rows and between columns.
PASSES = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))


def _chunks(file: IO[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """Each chunk's kind, and the offset and size of its content, at which the file then stands."""
    offset = file.seek(len(SIGNATURE))
    while len(start := file.read(8)) == 8 and start[4:] != b"IEND":
        size = int.from_bytes(start[:4])
        yield start[4:], offset + 8, size
        offset = file.seek(offset + size + 12)


def _chunk(kind: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def _file(header: bytes, *chunks: bytes | memoryview) -> bytes:
    return b"".join([SIGNATURE, _chunk(b"IHDR", header), *chunks, _chunk(b"IEND", b"")])


class PngDecoder(Decoder):
    """libpng logs a warning for each odd colour profile and each interlaced file, so it is shown neither."""

    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        start = file.read(33)
        self._header = start[16:29]
        if start != SIGNATURE + _chunk(b"IHDR", self._header):
            raise ValueError("its header is damaged")
        self._width, self._height, self._bits, self._colour, self._is_interlaced = struct.unpack(
            ">IIBB2x?", self._header
        )
        self._palette: list[slice] = []  # Whole chunks, as are those of the pixels.
        self._compressed: list[slice] = []
        transparent, self._frames, framed, metadata = False, 1, False, []
        for kind, offset, size in _chunks(file):
            if kind == b"IDAT":
                self._compressed.append(slice(offset - 8, offset + size + 4))
            elif kind == b"eXIf" or kind in TEXT_CHUNKS:  # These may follow the pixels.
                content = file.read(size)
                if kind == b"eXIf" or content.startswith(ORIENTING_TEXTS):
                    metadata.append(_chunk(kind, content))
            elif self._compressed:
                continue
            elif kind == b"PLTE" or (kind == b"tRNS" and self._colour <= PALETTE):
                self._palette.append(slice(offset - 8, offset + size + 4))
                transparent |= kind == b"tRNS"
            elif kind == b"acTL":
                self._frames = -struct.unpack(">I", file.read(4))[0]
            elif kind == b"fcTL":
                framed = True
        if not self._compressed:
            raise ValueError("it ends before its pixels begin")
        if metadata:
            with contextlib.suppress(ValueError, SyntaxError):  # Broken metadata says nothing.
                self.orientation = orientation_in(PngImageFile(io.BytesIO(_file(self._header, *metadata))).info)
        if self._frames < 0:  # An animation may begin with a still image that is not one of its frames.
            self._frames = -self._frames + (not framed)
        if self._frames > 1 and self._bits > 8:
            raise ValueError("it is a 16-bit animation, which no decoder here reads exactly; save it as a TIFF stack")
        channels = CHANNELS[self._colour]
        if indices:
            self._channels = 1 if self._colour == PALETTE else channels
        else:
            self._channels = channels + transparent
        self.set_shape(self._height, self._width, self._channels, self._frames)
        self.dtype = np.dtype(np.uint16 if self._bits == 16 else np.uint8)

    def pixels(self) -> Array:
        keeps_indices = self.indices and self._colour == PALETTE
        if self._frames > 1 or keeps_indices:
            self.file.seek(0)
            pixels = frames_of(
                PngImageFile(self.file), "P" if keeps_indices else ("L", "LA", "RGB", "RGBA")[self._channels - 1]
            )
        else:
            pixels = self._still()
            if self.indices and pixels.ndim == 3:  # Without the alpha that a transparent colour adds.
                pixels = pixels[..., 0] if self._channels == 1 else pixels[..., : self._channels]
        if self.indices and self._colour == GREY and self._bits < 8:
            return pixels // np.uint8(255 // (2**self._bits - 1))  # Decoders stretch these to 0-255.
        return pixels

    def _still(self) -> Array:
        data = memoryview(self.data())
        palette, compressed = ([data[part] for part in parts] for parts in (self._palette, self._compressed))
        if not self._is_interlaced:
            return imagecodecs.png_decode(_file(self._header, *palette, *compressed))
        # Each pass is laid out as a small picture that is not interlaced.
        stream, rest = zlib.decompressobj(), b"".join(chunk[8:-4] for chunk in compressed)
        pixel_bits, pixels = self._bits * (1 if self._colour == PALETTE else CHANNELS[self._colour]), None
        for top, left, down, across in PASSES:
            height, width = len(range(top, self._height, down)), len(range(left, self._width, across))
            if height and width:
                rows = stream.decompress(rest, height * (1 + (width * pixel_bits + 7) // 8))
                rest = stream.unconsumed_tail
                header = struct.pack(">IIBB3x", width, height, self._bits, self._colour)
                part = imagecodecs.png_decode(_file(header, *palette, _chunk(b"IDAT", zlib.compress(rows, 0))))
                if pixels is None:
                    pixels = np.empty((self._height, self._width, *part.shape[2:]), part.dtype)
                pixels[top::down, left::across] = part
        if pixels is None or any(zlib.crc32(chunk[4:-4]).to_bytes(4) != chunk[-4:] for chunk in compressed):
            raise ValueError("its pixels do not match their checksum")
        return pixels
