"""Walking the Huffman codes of JPEG scans, to mark where units (MCUs) start and to tell stray bytes from damage.

libjpeg reports stray bytes after a whole scan just as it does a damaged one. Damage makes a decoder lose sync, so
that it may reach the last block too early. On the way it often meets a run that overshoots its block, which libjpeg
overlooks, and it seldom stops at padding.
"""

import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chunkstore.core import Array, Indices
from chunkstore.formats.jpeg.segments import (
    HUFFMAN_TABLES,
    PROGRESSIVE_FRAME,
    RESTART_INTERVAL,
    SEQUENTIAL_FRAMES,
    START_OF_SCAN,
    Segment,
)
from chunkstore.pixels import SCAN, walk_bands, walk_scan

NO_CODES = bytes(16)
AC = 0x10  # Added to a table's number.


@dataclass(frozen=True)
class Scan:
    segment: Segment
    tables: dict[int, bytes]  # Its Huffman tables by number: the count of codes of each length, then the symbols.
    blocks: list[int]  # The blocks in one unit (MCU), for each component.
    units: tuple[int, int]  # Rows and columns.
    restart_interval: int

    @property
    def components(self) -> bytes:
        return self.segment.content[1:-3:2]

    def describe(self, before: bytes = b"") -> tuple[Array, bytes]:
        """The scan's record for the kernels, and a JPEG header that ends with its Huffman tables."""
        offsets, definitions = {}, b""
        for number, table in self.tables.items():
            offsets[number] = len(before) + 4 + len(definitions) + 1
            definitions += bytes([number]) + table
        header = before + Segment(HUFFMAN_TABLES, definitions).pack() + self.segment._replace(scan=b"").pack()
        record, count = np.zeros((), SCAN), len(self.blocks)
        record["components"], record["blocks"][:count] = count, self.blocks
        record["restart_interval"], record["header_size"] = self.restart_interval, len(header)
        numbers = self.segment.content[2:-3:2]
        record["tables"][:count] = [(offsets[both >> 4], offsets[AC + both % 16]) for both in numbers]
        return record, header

    @cached_property
    def data(self) -> Array:
        return np.frombuffer(self.segment.scan, np.uint8)

    @cached_property
    def _escapes(self) -> tuple[Indices, Indices]:
        """The positions, among the codes, of all stuffed bytes and markers; and of the ends of restart markers."""
        after = np.flatnonzero(self.data[:-1] == 0xFF) + 1
        markers = after[self.data[after] != 0]
        left_out = np.sort(np.concatenate([after, markers - 1]))
        among_codes = left_out - np.arange(len(left_out))
        return among_codes, among_codes[left_out.searchsorted(markers)]

    def in_data(self, positions: Array) -> Array:
        """Turn bit positions among the codes into bit positions in the stored bytes, which include stuffing."""
        return np.asarray(positions + 8 * self._escapes[0].searchsorted(positions // 8, "right"))

    def mark_units(self) -> Array | None:
        """A mark for each unit of a sequential scan, and for its end. None unless its codes are well formed."""
        count, interval = math.prod(self.units), self.restart_interval
        marks = walk_scan(*self.describe(), self.data, count)
        restarts = marks["position"][interval:count:interval] // 8 if interval else marks["position"][:0]
        # Markers must stand just where the intervals end. Stray bytes after the scan may look like more of them.
        markers = self._escapes[1][8 * self._escapes[1] < marks["position"][-1]]
        return marks if len(marks) > count and np.array_equal(restarts, markers) else None

    def is_padding(self, position: int) -> bool:
        """Whether the rest of this byte is ones."""
        ones = (1 << -position % 8) - 1
        return not ones or bool(self.data[self.in_data(np.array(position)) // 8] & ones == ones)

    @property
    def bits(self) -> int:
        return 8 * (len(self.data) - len(self._escapes[0]))


def scans_of(segments: Iterable[Segment]) -> Iterator[Scan]:
    tables: dict[int, bytes] = {}
    interval = 0
    for segment in segments:
        marker, content, _ = segment
        while marker == HUFFMAN_TABLES and content:
            end = 17 + sum(content[1:17])
            tables[content[0]], content = content[1:end], content[end:]
        if marker in (*SEQUENTIAL_FRAMES, PROGRESSIVE_FRAME):
            height, width = struct.unpack_from(">HH", content, 1)
            sampling = {name: divmod(both, 16) for name, both in zip(content[6::3], content[7::3], strict=True)}
            widest, tallest = map(max, zip(*sampling.values(), strict=True))
        elif marker == RESTART_INTERVAL:
            interval = int.from_bytes(content)
        elif marker == START_OF_SCAN:
            names, numbers = content[1:-3:2], content[2:-3:2]
            # A lone component's unit is one block.
            across, down = sampling[names[0]] if len(names) == 1 else (1, 1)
            blocks = [1] if len(names) == 1 else [math.prod(sampling[name]) for name in names]
            units = math.ceil(height * down / (8 * tallest)), math.ceil(width * across / (8 * widest))
            used = {number: tables.get(number, NO_CODES) for both in numbers for number in (both >> 4, AC + both % 16)}
            yield Scan(segment, used, blocks, units, interval)


def ends_whole(segments: Iterable[Segment], is_progressive: bool) -> bool:
    """Whether the last scan is well formed and ends as an encoder ends one."""
    scans = list(scans_of(segments))
    return _progressive_ends_whole(scans) if is_progressive else _sequential_ends_whole(scans[-1])


def _sequential_ends_whole(scan: Scan) -> bool:
    if (marks := scan.mark_units()) is None or not scan.is_padding(end := int(marks["position"][-1])):
        return False
    # After damage a decoder soon regains sync, so what is left over is whole units and their padding.
    record, header = scan.describe()
    record["restart_interval"] = 0
    further = walk_scan(record, header, scan.data, (scan.bits - end) // 2, end)["position"][1:]
    return not any(map(scan.is_padding, further[further > scan.bits - 8].tolist()))


def _progressive_ends_whole(scans: list[Scan]) -> bool:
    """Check the last scan. A refining scan depends on the coefficients of earlier ones, so those are walked too."""
    bands = [each for each in scans if each.components == scans[-1].components and each.segment.content[-3]]
    found = np.zeros(math.prod(scans[-1].units), np.uint64)  # For each block, a bit for each coefficient.
    return scans[-1] in bands and all(
        walk_bands(*each.describe(), each.data, each.segment.content[-3:], found) for each in bands
    )
