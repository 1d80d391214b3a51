"""Telling stray bytes after a whole JPEG scan from a damaged scan. libjpeg reports the two alike.

Damage makes a decoder lose its place, so that it may reach the last block too early. On the way it often meets a run
that overshoots its block, which libjpeg overlooks, and it seldom stops at padding. Following the codes in Python
is slow, but only a file that has been refused once comes here.
"""

import math
import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

HUFFMAN_TABLES, RESTART_INTERVAL, START_OF_SCAN = 0xC4, 0xDD, 0xDA
SEQUENTIAL_FRAMES, PROGRESSIVE_FRAME = (0xC0, 0xC1), 0xC2
SIXTEEN_ZEROS = 15  # The run that, with no value after it, does not end a block.
MAX_RUN_BLOCKS, MAX_RUN_BITS = 0x7FFF, 900  # About where libjpeg breaks a run of ended blocks.

# For each 16 bits that may come next: the length of the code with its value, the run of zeros, and the value's size.
Table = list[tuple[int, int, int]]


class Segment(NamedTuple):
    marker: int
    content: bytes
    scan: bytes = b""  # The coded pixels that follow the start of a scan.


class _Scan(NamedTuple):
    components: bytes
    band: range  # The coefficients that it holds.
    refines: bool
    tables: list[tuple[bytes, bytes]]  # For each block of a unit: the codes of its first coefficient, and of the rest.
    intervals: list[tuple[range, bytes]]  # The units between two restart markers, and their codes.


class _Codes:
    """Any fault in them is an `IndexError`, as reading past their end is."""

    def __init__(self, data: bytes) -> None:
        data = data.replace(b"\xff\0", b"\xff")
        self.position, self.length = 0, 8 * len(data)  # In bits.
        # The 32 bits that begin at each byte.
        self._words = np.ndarray(len(data) + 1, ">u4", data + bytes(4), strides=(1,)).astype(np.uint32).data

    def peek(self, bits: int) -> int:
        return self._words[self.position >> 3] >> 32 - bits - (self.position & 7) & (1 << bits) - 1

    def next(self, table: Table) -> tuple[int, int]:
        bits, run, size = table[self.peek(16)]
        self.position += bits
        return run, size

    def is_at_padding(self) -> bool:
        """Whether the rest of the present byte is ones."""
        bits = -self.position % 8
        return self.position <= self.length and self.peek(bits) == (1 << bits) - 1

    def is_at_end(self) -> bool:
        return self.length - self.position < 8 and self.is_at_padding()


def ends_whole(segments: Iterable[Segment], is_progressive: bool) -> bool:
    """Whether the last scan is well formed and ends as an encoder ends one."""
    scans = list(_scans(segments))
    try:
        return _progressive_ends_whole(scans) if is_progressive else _sequential_ends_whole(scans[-1])
    except IndexError:
        return False


def _sequential_ends_whole(scan: _Scan) -> bool:
    tables = [(_table(first), _table(rest)) for first, rest in scan.tables]
    for units, data in scan.intervals:
        codes = _Codes(data)
        for _ in units:
            _skip_unit(codes, tables)
        if not (codes.is_at_padding() if units is scan.intervals[-1][0] else codes.is_at_end()):
            return False
    # After damage a decoder soon finds its place again, so what is left over is whole units and their padding.
    try:
        while True:
            _skip_unit(codes, tables)
            if codes.is_at_end():
                return False
    except IndexError:
        return True


def _skip_unit(codes: _Codes, tables: list[tuple[Table, Table]]) -> None:
    for first, rest in tables:
        codes.next(first)
        place = 1
        while place < 64 and (code := codes.next(rest)) != (0, 0):
            place += code[0] + 1
        if place > 64:
            raise IndexError


def _progressive_ends_whole(scans: list[_Scan]) -> bool:
    """A scan that refines has a bit for each coefficient that earlier ones found, so those are followed too."""
    if 0 in scans[-1].band:
        return False
    found: dict[int, int] = {}  # For each block, a bit for each coefficient.
    for scan in scans:
        if scan.components == scans[-1].components and 0 not in scan.band:
            table = _table(scan.tables[0][1])
            for blocks, data in scan.intervals:
                codes, is_last = _Codes(data), blocks is scans[-1].intervals[-1][0]
                if not _skip_bands(codes, table, scan, blocks, found) or not (is_last or codes.is_at_end()):
                    return False
    return True


def _skip_bands(codes: _Codes, table: Table, scan: _Scan, blocks: range, found: dict[int, int]) -> bool:
    ended, stop = 0, scan.band.stop  # `ended` counts the blocks that have no further new coefficient.
    run_start, could_go_on = 0, False
    for block in blocks:
        place, refined = scan.band.start, found.setdefault(block, 0) * scan.refines & (1 << stop) - 1
        while not ended and place < stop:
            run, size = codes.next(table)
            if not size and run != SIXTEEN_ZEROS:
                ended = (1 << run) + codes.peek(run)
                if could_go_on and place == scan.band.start and codes.position - run_start < MAX_RUN_BITS:
                    return False  # An encoder would have made one run of the two.
                codes.position += run
                run_start, could_go_on = codes.position, ended < MAX_RUN_BLOCKS
                break
            could_go_on = False
            while (is_refined := refined >> place & 1) or run:
                codes.position += is_refined
                place, run = place + 1, run - 1 + is_refined
            if place >= stop:
                return False
            found[block] |= bool(size) << place
            place += 1
        if ended:
            codes.position += (refined >> place).bit_count()
            ended -= 1
    return not ended and codes.is_at_padding()


def _scans(segments: Iterable[Segment]) -> Iterator[_Scan]:
    tables: dict[int, bytes] = {}
    interval = 0
    for marker, content, data in segments:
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
            names, (first, last, approximation) = content[1:-3:2], content[-3:]
            pairs = [(tables.get(both >> 4, b""), tables.get(16 + both % 16, b"")) for both in content[2:-3:2]]
            across, down = sampling[names[0]]  # A lone component's unit is one block.
            if len(names) > 1:
                across, down = 1, 1
                pairs = [pair for at, pair in enumerate(pairs) for _ in range(math.prod(sampling[names[at]]))]
            units = range(math.ceil(width * across / (8 * widest)) * math.ceil(height * down / (8 * tallest)))
            step = interval or len(units)
            parts = zip(units[::step], re.split(rb"\xff[\xd0-\xd7]", data), strict=False)
            intervals = [(units[start : start + step], codes) for start, codes in parts]
            yield _Scan(names, range(first, last + 1), approximation > 15, pairs, intervals)


def _table(definition: bytes) -> Table:
    lengths = [length for length, count in enumerate(definition[:16], 1) for _ in range(count)]
    table: Table = []
    for length, symbol in zip(lengths, definition[16:], strict=True):
        table += [(length + symbol % 16, *divmod(symbol, 16))] * 2 ** (16 - length)
    return table
