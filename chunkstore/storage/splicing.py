"""Decoding many small Blosc chunks in one call, since each call costs a turn at the interpreter's lock.

A Blosc frame is a header, the offsets of its blocks, and the blocks, each compressed by itself. So chunks of one block,
as ours are, become the blocks of one larger frame by putting a new header before them.
"""

import bisect
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array
from chunkstore.io import ScatteredRanges

MAX_CHUNK_BYTES = 128 * 1024  # A larger chunk takes long enough to be worth its own call.
MIN_CHUNKS = 32  # Fewer do not repay the preparation.
# Versions, flags and item size, which the chunks of a frame share; bytes decoded, in a block and stored.
_HEADER = struct.Struct("<4I")
_ONE_BLOCK_START = _HEADER.size + 4
_VERSION_AND_UNCOMPRESSED = 0x0200FF  # An uncompressed frame has no blocks.
_BLOSC_1_VERSION = 2
_ITEM_SIZE_AND_SHUFFLES, _ONE_BYTE, _BYTE_SHUFFLE = 0xFF050000, 0x01000000, 0x010000


class _Frame(NamedTuple):
    header: bytes  # Empty for chunks that cannot be joined.
    copy_blocks: Callable[[], Array]
    positions: range
    out: memoryview


class Spliced:
    """Stored chunks of `size` bytes once decoded. `alone` decodes, by position, one that is unusual or damaged."""

    def __init__(self, stored: ScatteredRanges, size: int, alone: Callable[[int, Array], None]) -> None:
        self._stored, self._size, self._alone = stored, size, alone
        heads = stored.heads(_ONE_BLOCK_START).view("<u4")
        is_usual = (heads[:, [1, 2, 4]] == (size, size, _ONE_BLOCK_START)).all(axis=1) & (heads[:, 3] == stored.sizes)
        self._kinds = heads[:, 0] * (is_usual & (heads[:, 0] & _VERSION_AND_UNCOMPRESSED == _BLOSC_1_VERSION))
        # Shuffling single bytes changes nothing, yet Blosc 2 would undo it one byte at a time.
        self._kinds[self._kinds & _ITEM_SIZE_AND_SHUFFLES == _ONE_BYTE | _BYTE_SHUFFLE] ^= _BYTE_SHUFFLE
        self._changes = (np.flatnonzero(self._kinds[1:] != self._kinds[:-1]) + 1).tolist()

    def decode(self, edges: list[int], outs: Sequence[memoryview]) -> Iterator[memoryview]:
        """Fill each of the bytes `outs` in turn with the chunks between two edges, and give it."""
        planned = list(map(self._frames, edges, edges[1:], outs))  # Ahead, while the cache is still Python's.
        for frames, filled in zip(planned, outs, strict=True):
            for header, copy_blocks, positions, out in frames:
                if not (header and _decoded(header, copy_blocks().data.cast("B"), out)):
                    for position, chunk in zip(positions, np.asarray(out).reshape(-1, self._size), strict=True):
                        self._alone(position, chunk)
            yield filled

    def _frames(self, start: int, stop: int, out: memoryview) -> list[_Frame]:
        changes = self._changes[bisect.bisect_right(self._changes, start) : bisect.bisect_left(self._changes, stop)]
        frames, size = [], self._size
        for low, high in itertools.pairwise([start, *changes, stop] if start < stop else []):
            copy_blocks, starts, end = self._stored.copier(low, high, _HEADER.size + 4 * (high - low))
            share, header = out[(low - start) * size : (high - start) * size], b""
            if kind := self._kinds[low]:
                header = _HEADER.pack(kind, len(share), size, end) + (starts + _ONE_BLOCK_START).astype("<u4").tobytes()
            frames.append(_Frame(header, copy_blocks, range(low, high), share))
        return frames


def _decoded(header: bytes, frame: Any, out: memoryview) -> bool:
    import imagecodecs

    frame[: len(header)] = header
    try:  # Blosc 2 reads these frames too, and unlike Blosc 1 does not set zstd up anew for each block.
        return len(imagecodecs.blosc2_decode(frame, numthreads=1, out=out)) == len(out)
    except (RuntimeError, ValueError):
        return False
