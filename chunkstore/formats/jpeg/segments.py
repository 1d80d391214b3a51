"""The segments that a JPEG file is made of."""

import re
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

START_OF_IMAGE, END_OF_IMAGE, START_OF_SCAN = 0xD8, 0xD9, 0xDA
HUFFMAN_TABLES, QUANTIZATION_TABLES, RESTART_INTERVAL = 0xC4, 0xDB, 0xDD
JFIF, EXIF, MULTI_PICTURE, ADOBE = 0xE0, 0xE1, 0xE2, 0xEE
SEQUENTIAL_FRAMES, PROGRESSIVE_FRAME, LOSSLESS_FRAME = (0xC0, 0xC1), 0xC2, 0xC3
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
NO_SEGMENT = frozenset({0x00, 0x01, 0xFF, *range(0xD0, 0xD9)})
WHOLE_SPECTRUM = bytes([0, 63, 0])  # How a sequential scan's header ends.

END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7]")


class Segment(NamedTuple):
    marker: int
    content: bytes
    scan: bytes = b""  # The coded pixels that follow the start of a scan.

    def pack(self) -> bytes:
        return struct.pack(">BBH", 0xFF, self.marker, len(self.content) + 2) + self.content + self.scan


def read_segments(file: IO[bytes]) -> Iterator[Segment]:
    """Yield a file's segments, skipping padding. The caller may read a scan's data before asking for the next."""
    pair = file.read(2)
    while len(pair) == 2:
        if pair[0] != 0xFF or pair[1] in NO_SEGMENT:
            pair = pair[1:] + file.read(1)
        elif pair[1] == END_OF_IMAGE:
            return
        else:
            yield Segment(pair[1], file.read(max(0, struct.unpack(">H", file.read(2))[0] - 2)))
            pair = file.read(2)
