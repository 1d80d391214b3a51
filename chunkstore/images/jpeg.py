"""JPEG, checked by simplejpeg, which unlike the other decoders refuses damaged files."""

import io
import re
import struct
from collections.abc import Iterator
from typing import IO

import imagecodecs
import numpy as np
import simplejpeg

from chunkstore.core import Array
from chunkstore.images.decoder import Decoder, cmyk_to_rgb, exif_orientation

START_OF_SCAN, END_OF_IMAGE, EXIF, MULTI_PICTURE = 0xDA, 0xD9, 0xE1, 0xE2
SEQUENTIAL_FRAMES = (0xC0, 0xC1)
PROGRESSIVE_FRAME, LOSSLESS_FRAME = 0xC2, 0xC3
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
NO_SEGMENT = frozenset({0x00, 0x01, 0xFF, *range(0xD0, 0xD9)})
FULL_SAMPLING = 0x11
CONTEXT_ROWS = 4  # Upsampling colour looks at the rows below.

_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7]")


def _segments(file: IO[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Each segment's marker, offset and content, passing over any padding between them."""
    offset = file.tell()  # Counted from here on, since asking a real file is a system call.
    pair = file.read(2)
    while len(pair) == 2:
        if pair[0] != 0xFF or pair[1] in NO_SEGMENT:
            pair, offset = pair[1:] + file.read(1), offset + 1
        elif (marker := pair[1]) == END_OF_IMAGE:
            return
        else:
            content = file.read(max(0, struct.unpack(">H", file.read(2))[0] - 2))
            yield marker, offset + 4, content
            offset = file.tell() if marker == START_OF_SCAN else offset + 4 + len(content)  # A scan may have been read.
            pair = file.read(2)


class JpegDecoder(Decoder):
    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        self._frame = 0
        for marker, offset, content in _segments(file):
            if marker in FRAMES:
                self._frame, self._height_offset = marker, offset + 1
                self._bits, height, width, self._components = struct.unpack_from(">BHHB", content)
                self._context_rows = 0 if set(content[7::3]) == {FULL_SAMPLING} else CONTEXT_ROWS
            elif marker == EXIF and content.startswith(b"Exif\0"):
                self.orientation = exif_orientation(content)
            elif marker == MULTI_PICTURE and content.startswith(b"MPF\0"):
                self.notes += ("carry further pictures, such as previews, of which only the main one is decoded",)
            elif marker == START_OF_SCAN and self._frame:
                self._in_one_pass = self._frame in SEQUENTIAL_FRAMES and content[0] == self._components
                break
        else:
            raise ValueError("it ends before its pixels begin")
        self.set_shape(height, width, 1 if self._components == 1 else 3)
        self.dtype = np.dtype(np.uint8 if self._bits <= 8 else np.uint16)
        if self._components == 4:
            self.notes += ("are CMYK, and became RGB",)

    def pixels(self) -> Array:
        data = self.data()
        try:
            return self._decode(data, strict=True)
        except ValueError as error:
            refusal = error
        # Padding is refused like damage, so try without it. A scan's own last bytes may be zeros too.
        for zeros_kept in range(4):
            try:
                return self._decode(_without_padding(data, zeros_kept), strict=True)
            except ValueError:
                continue
        raise refusal

    def top_rows(self, count: int) -> Array:
        if self._bits != 8 or self._frame not in (*SEQUENTIAL_FRAMES, PROGRESSIVE_FRAME) or self._components == 4:
            return self.pixels()
        data, height = self.data(), count + self._context_rows
        if self._in_one_pass and height < self.shape[0]:
            # Told of a smaller height, the decoder stops early.
            view = memoryview(data)
            data = b"".join([view[: self._height_offset], height.to_bytes(2, "big"), view[self._height_offset + 2 :]])
        # The same libjpeg-turbo as simplejpeg's, a little faster. It overlooks damage, but this file has none.
        return np.asarray(imagecodecs.jpeg8_decode(data))

    def _decode(self, data: bytes, strict: bool) -> Array:
        pixels: Array
        if self._bits != 8 or self._frame == LOSSLESS_FRAME:
            if not data.rstrip(b"\0").endswith(b"\xff\xd9"):  # imagecodecs would fill in what is missing.
                raise ValueError("it is cut short")
            pixels = imagecodecs.jpeg8_decode(data)
        else:
            colours = {1: "GRAY", 4: "CMYK"}.get(self._components, "RGB")
            pixels = simplejpeg.decode_jpeg(data, colours, strict=strict)
        if self._components == 4:
            return cmyk_to_rgb(pixels)  # JPEG stores inks inverted.
        return pixels.reshape(pixels.shape[:2]) if self._components == 1 else pixels


def _without_padding(data: bytes, zeros_kept: int) -> bytes:
    file, parts = io.BytesIO(data), [b"\xff\xd8"]
    for marker, offset, content in _segments(file):
        parts.append(data[offset - 4 : offset] + content)
        if marker == START_OF_SCAN:
            if (end := _END_OF_SCAN.search(data, file.tell())) is None:
                raise ValueError("it is cut short")
            scan = file.read(end.start() - file.tell())
            stripped = scan.rstrip(b"\0")
            parts.append(scan[: len(stripped) + stripped.endswith(b"\xff") + zeros_kept])
    if data[file.tell() - 2 : file.tell()] != b"\xff\xd9":
        raise ValueError("it is cut short")
    return b"".join([*parts, b"\xff\xd9"])
