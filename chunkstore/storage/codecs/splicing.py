"""Decoding many Blosc chunks in one call, since each call must take the GIL again.

A Blosc frame is a header, the offsets of its blocks, and the blocks, each compressed by itself. So chunks of one block,
as ours are, become the blocks of one larger frame by putting a new header before them.
"""

import bisect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from chunkstore.core import Array
from chunkstore.pixels import Spans, allocate

Decode = Callable[[slice, Array], None]  # Fills an array of chunks with a run of those that were fetched.

# A header is four 32-bit words: versions, flags and item size; and the bytes decoded, in a block and stored.
_HEADER_WORDS = 4
_ONE_BLOCK_START = 4 * (_HEADER_WORDS + 1)
_VERSION_AND_UNCOMPRESSED = 0x0200FF  # An uncompressed frame has no blocks.
_BLOSC_1_VERSION = 2
_ITEM_SIZE_AND_SHUFFLES, _ONE_BYTE, _BYTE_SHUFFLE = 0xFF050000, 0x01000000, 0x010000


class Splicer:
    """Decodes Blosc chunks of `size` bytes together. Unusual or damaged ones fall back to `decode_each`."""

    def __init__(self, stored: Spans, size: int, is_blosc: Array, decode_each: Decode) -> None:
        self._size, self._decode_each = size, decode_each
        skipped = np.minimum(stored.sizes, _ONE_BLOCK_START)
        heads = np.zeros((len(stored), _HEADER_WORDS + 1), "<u4")
        stored.narrow(np.zeros_like(skipped), skipped).copy_into(heads, np.arange(len(stored)) * _ONE_BLOCK_START)
        kinds, decoded, block, total, start = heads.T
        is_usual = (decoded == size) & (block == size) & (total == stored.sizes) & (start == _ONE_BLOCK_START)
        self._kinds = kinds * (is_blosc & is_usual & (kinds & _VERSION_AND_UNCOMPRESSED == _BLOSC_1_VERSION))
        # Shuffling single bytes changes nothing, yet Blosc 2 would undo it one byte at a time.
        self._kinds[self._kinds & _ITEM_SIZE_AND_SHUFFLES == _ONE_BYTE | _BYTE_SHUFFLE] ^= _BYTE_SHUFFLE
        self._changes = (np.flatnonzero(self._kinds[1:] != self._kinds[:-1]) + 1).tolist()
        self._blocks = stored.narrow(skipped, stored.sizes - skipped)
        self._starts = np.append(0, self._blocks.sizes.cumsum())

    def decode(self, run: slice, out: Array) -> None:
        first, last = bisect.bisect_right(self._changes, run.start), bisect.bisect_left(self._changes, run.stop)
        for start, stop in itertools.pairwise([run.start, *self._changes[first:last], run.stop]):
            share = out[start - run.start : stop - run.start]
            if not (self._kinds[start] and self._decode_together(start, stop, share)):
                self._decode_each(slice(start, stop), share)

    def _decode_together(self, start: int, stop: int, out: Array) -> bool:
        import imagecodecs

        words = _HEADER_WORDS + stop - start
        offsets = self._starts[start : stop + 1] + (4 * words - self._starts[start])
        frame: Any = allocate((int(offsets[-1]),), np.uint8)
        header = frame[: 4 * words].view("<u4")
        header[:_HEADER_WORDS] = self._kinds[start], out.nbytes, self._size, len(frame)
        header[_HEADER_WORDS:] = offsets[:-1]
        self._blocks[start:stop].copy_into(frame, offsets[:-1])
        try:  # Blosc 2 reads these frames too, and unlike Blosc 1 does not set zstd up anew for each block.
            return len(imagecodecs.blosc2_decode(frame, numthreads=1, out=out.data.cast("B"))) == out.nbytes
        except (RuntimeError, ValueError):
            return False
