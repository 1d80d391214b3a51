"""Writing a chunk as a Blosc frame of zstd that is quick to decode.

Shuffling turns values into planes of bytes. In measured data the low plane is nearly noise, and the high one full of
short repeats: zstd gains little from either, and decodes both slowly. zstd data may be several frames end to end, so
each plane gets its own frame, with the quickest settings ("form") that do not make the chunk much larger.
"""

import contextlib
import importlib
import struct
import sys
import threading
from typing import Any

import numpy as np

from chunkstore.core import Array

zstd: Any = None  # Python 3.14 can be built without it. Reading never needs it, and Blosc's encoder then writes.
with contextlib.suppress(ImportError):
    zstd = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")

MOST_GROWTH = 0.11  # How much larger a compressed chunk may become in exchange for faster decoding.
SAMPLED_PLANE_BYTES, STRIPS = 64 * 1024, 8  # From this size on, forms are tried on strips: a tenth of a plane.
LEAST_PLANE_BYTES = 4096  # Below this, a plane's own tables cost more than they gain.
# Data that compresses below these shares is long repeats, which already decode fast: for a plane, and a whole chunk.
LONG_REPEATS_SHARE, SPARSE_SHARE = 1 / 32, 1 / 8

# Versions, flags and item size; bytes decoded, in a block and stored; where the one block starts, and its size.
_HEADER = struct.Struct("<4B5I")
_BLOCK_START = _HEADER.size - 4
_VERSIONS_AND_FLAGS = (2, 1, 0x91)  # As Blosc 1 marks shuffled zstd, so that its chunks and these splice together.
_LEVEL, _MIN_MATCH = 100, 105  # zstd's own numbers for its parameters, as are those below.
_LITERAL_MODE, _CODED, _PLAIN = 1002, 1, 2  # Whether single bytes are entropy-coded.
_STEP = 106  # How far apart repeats are looked for.
_OPTIONS = {_LEVEL: 1, _MIN_MATCH: 7, _LITERAL_MODE: _CODED}
# The forms, from the quickest to decode, and then one that serves only to look for repeats.
_PLAIN_BYTES, _NO_REPEATS, _FEW_REPEATS, _USUAL, _ONLY_REPEATS = range(5)
_FORMS = [
    {**_OPTIONS, _STEP: 128 * 1024, _LITERAL_MODE: _PLAIN},
    {**_OPTIONS, _STEP: 128 * 1024},
    {**_OPTIONS, _STEP: 256},
    _OPTIONS,
    {**_OPTIONS, _LITERAL_MODE: _PLAIN},
]
_thread_local = threading.local()


def frame(chunk: Array, itemsize: int) -> bytes | None:
    """Compress a chunk into a Blosc frame, or return None if Blosc's own encoder would do as well."""
    if zstd is None or itemsize == 1 or len(chunk) < LEAST_PLANE_BYTES * itemsize:
        return None
    frames = _compress_planes(_split_planes(chunk, itemsize))
    if frames is None or (size := _HEADER.size + sum(map(len, frames))) >= len(chunk):
        return None
    sizes = (len(chunk), len(chunk), size, _BLOCK_START, size - _HEADER.size)
    return b"".join([_HEADER.pack(*_VERSIONS_AND_FLAGS, itemsize, *sizes), *frames])


def _split_planes(chunk: Array, itemsize: int) -> list[Array]:
    if itemsize != 2:
        return list(chunk.reshape(-1, itemsize).T.copy())
    values = chunk.view("<u2")  # numpy narrows with vector instructions, and transposes without them.
    return [values.astype(np.uint8), (values >> 8).astype(np.uint8)]


def _compress(plane: Array, form: int) -> bytes:
    if not hasattr(_thread_local, "compressors"):  # Making one costs half as much as compressing a tile's plane.
        _thread_local.compressors = [zstd.ZstdCompressor(options=options) for options in _FORMS]
    return bytes(_thread_local.compressors[form].compress(plane.data, zstd.ZstdCompressor.FLUSH_FRAME))


def _compress_planes(planes: list[Array]) -> list[bytes] | None:
    """A zstd frame for each plane. None if the planes are equal, as in 8-bit values times 257: one frame is smaller."""
    # Where the low plane has no repeats, the others have no far ones, so strips show how they all pack.
    low = planes[0]
    may_be_noise = len(low) >= SAMPLED_PLANE_BYTES and _frame_if_noise(_take_strips(low)) is not None
    noise_frame = _frame_if_noise(low) if may_be_noise else None
    probes = list(map(_take_strips, planes)) if noise_frame else planes
    usual = [_compress(probe, _USUAL) for probe in probes]
    shares = [len(each) / len(probe) for each, probe in zip(usual, probes, strict=True)]
    if shares[0] > LONG_REPEATS_SHARE and planes[0][::61].tobytes() == planes[1][::61].tobytes():
        return None
    if sum(shares) < SPARSE_SHARE * len(planes) and not noise_frame:
        return usual
    room, frames = MOST_GROWTH * sum(shares), list[bytes]()
    for plane, probe, found, share in zip(planes, probes, usual, shares, strict=True):
        room += share
        if plane is low and noise_frame and room >= 1:  # It may stay uncompressed, and that frame is already made.
            frames.append(noise_frame)
            room -= 1
            continue
        form, found = _find_quickest(probe, found, room) if share >= LONG_REPEATS_SHARE else (_USUAL, found)
        room -= len(found) / len(probe)
        frames.append(found if probe is plane else _compress(plane, form))
    return frames


def _frame_if_noise(plane: Array) -> bytes | None:
    """The plane's frame, if repeats alone do not shrink it. On noise, that is five times quicker than its usual one."""
    return found if len(found := _compress(plane, _ONLY_REPEATS)) >= len(plane) else None


def _find_quickest(plane: Array, usual: bytes, room: float) -> tuple[int, bytes]:
    """The quickest form that packs the plane into the share `room` of its size, and the frame in that form."""
    if room >= 1:
        return _PLAIN_BYTES, usual if len(usual) >= len(plane) else _compress(plane, _PLAIN_BYTES)
    if _has_no_repeats(usual, len(plane)):
        return _NO_REPEATS, usual
    for form in (_NO_REPEATS, _FEW_REPEATS) if room > 1 / 8 else (_FEW_REPEATS,):  # A coded byte takes a bit or more.
        if len(found := _compress(plane, form)) <= room * len(plane):
            return form, found
    return _USUAL, usual


def _has_no_repeats(frame: bytes, length: int) -> bool:
    """Whether zstd found no repeats. A block of only literals ends with its count of matches, 0; no other does."""
    return len(frame) >= length or (frame[-1] == 0 and len(frame) > length / 8)


def _take_strips(plane: Array) -> Array:
    step = len(plane) // STRIPS
    # Joined as bytes, since numpy would give up the GIL to copy them, and taking it back costs more than the copy.
    return np.frombuffer(b"".join(plane.data[at * step : at * step + step // 10] for at in range(STRIPS)), np.uint8)
