"""Writing a chunk as a Blosc frame of zstd that is quick to decode.

Shuffling turns values into planes of bytes. In measured data the low plane is nearly noise, and the high one full of
short repeats: zstd gains little from either, and decodes both slowly. zstd data may be several frames end to end, so
each plane becomes a frame in the quickest form that the chunk can afford.
"""

import contextlib
import importlib
import struct
import sys
from typing import Any

from chunkstore.core import Array

zstd: Any = None  # Python 3.14 can be built without it. Reading never needs it, and Blosc's encoder then writes.
with contextlib.suppress(ImportError):
    zstd = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")

MOST_GROWTH = 0.1  # Of a chunk, for the sake of speed.
LEAST_CHANGE = 0.01  # Forms whose sizes differ by less from the usual one's leave out too little to be quicker.
LEAST_PLANE_BYTES = 4096  # Below this, a plane's own tables cost more than they gain.
# What packs into less than this is made of long repeats, which are quick as they are: a plane, and a chunk of a mask.
LONG_REPEATS_SHARE, SPARSE_SHARE = 1 / 32, 1 / 8

# Versions, flags and item size; bytes decoded, in a block and stored; where the one block starts, and its size.
_HEADER = struct.Struct("<4B5I")
_BLOCK_START = _HEADER.size - 4
_VERSIONS_AND_FLAGS = (2, 1, 0x91)  # As Blosc 1 marks shuffled zstd, so that its chunks and these splice together.
_LEVEL, _MIN_MATCH = 100, 105  # zstd's own numbers for its parameters, as are those below.
_LITERAL_MODE, _CODED, _PLAIN = 1002, 1, 2  # Whether single bytes are entropy-coded.
_STEP, _NO_REPEATS = 106, 128 * 1024  # How far apart repeats are looked for.
_USUAL = {_LEVEL: 1, _MIN_MATCH: 7, _LITERAL_MODE: _CODED}
_QUICKEST_FIRST = [
    {**_USUAL, _STEP: _NO_REPEATS, _LITERAL_MODE: _PLAIN},
    {**_USUAL, _STEP: _NO_REPEATS},
    {**_USUAL, _STEP: 256},
    _USUAL,
]


def frame(chunk: Array, itemsize: int) -> bytes | None:
    """None for what Blosc's own encoder serves as well."""
    if zstd is None or itemsize == 1 or len(chunk) < LEAST_PLANE_BYTES * itemsize:
        return None
    planes = [plane.data for plane in chunk.reshape(-1, itemsize).T.copy()]
    together = zstd.ZstdCompressor(options=_USUAL)
    together.set_pledged_input_size(len(chunk))
    usual = [together.compress(plane, together.FLUSH_BLOCK) for plane in planes]
    block = b"".join(_apart(planes, list(map(len, usual))) or [*usual, together.flush()])
    if (size := _HEADER.size + len(block)) >= len(chunk):
        return None
    sizes = (len(chunk), len(chunk), size, _BLOCK_START, len(block))
    return _HEADER.pack(*_VERSIONS_AND_FLAGS, itemsize, *sizes) + block


def _apart(planes: list[memoryview], usual_sizes: list[int]) -> list[bytes] | None:
    """None if that gains nothing, or costs too much, as for 8-bit values times 257, whose planes are alike."""
    total, long_repeats = sum(usual_sizes), LONG_REPEATS_SHARE * len(planes[0])
    if total < SPARSE_SHARE * len(planes[0]) * len(planes):
        return None
    room, frames = MOST_GROWTH * total, []
    for plane, usual in zip(planes, usual_sizes, strict=True):
        room += usual
        forms = [_USUAL] if usual < long_repeats else _QUICKEST_FIRST[room < len(plane) :]
        tries = (zstd.compress(plane, options=options) for options in forms)
        if (found := next((each for each in tries if len(each) <= room), None)) is None:
            return None
        room -= len(found)
        frames.append(found)
    change = sum(abs(len(each) - usual) for each, usual in zip(frames, usual_sizes, strict=True))
    return frames if change > LEAST_CHANGE * total else None
