"""Decoding many small Blosc chunks in one call, since each call costs a turn at the interpreter's lock.

A Blosc frame is a header, the offsets of its blocks, and the blocks, each compressed by itself. So chunks of one block,
as ours are, become the blocks of one larger frame by putting a new header before them.
"""

import itertools
import struct
from collections.abc import Sequence
from typing import Any

from chunkstore.core import Array

MAX_CHUNK_BYTES = 128 * 1024  # A larger chunk takes long enough to be worth its own call.
RUN_BYTES = 8 * 1024 * 1024  # Decoded at once.
_HEADER = struct.Struct("<4sIIII")  # Versions, flags and item size; bytes decoded, in a block and stored; an offset.
_BLOSC_1_VERSION = 2
_UNCOMPRESSED = 0x02  # Such a frame has no blocks.


def decode_together(chunks: Sequence[Any], out: Array) -> list[int]:
    """Fill each chunk's share of the bytes `out`, passing over None.

    Gives the positions of those that are unusual or damaged, which decoding them one by one then tells.
    """
    size, left, stop = len(out) // len(chunks), [], 0
    for kind, alike in itertools.groupby(map(_kind, chunks, itertools.repeat(size))):
        start, stop = stop, stop + len(list(alike))
        if not kind or not _decoded(kind, chunks[start:stop], out[start * size : stop * size]):
            left += [position for position in range(start, stop) if chunks[position] is not None]
    return left


def _kind(chunk: Any, size: int) -> bytes | None:
    """What the chunks of one frame must share; or None, if it is not one compressed block of this size."""
    if chunk is None or len(chunk) < _HEADER.size:
        return None
    kind, *numbers = _HEADER.unpack_from(chunk)
    return kind if numbers == [size, size, len(chunk), _HEADER.size] else None


def _decoded(kind: bytes, chunks: Sequence[Any], out: Array) -> bool:
    import imagecodecs

    if kind[0] != _BLOSC_1_VERSION or kind[2] & _UNCOMPRESSED:
        return False
    count = len(chunks)
    *starts, end = itertools.accumulate(map(len, chunks), initial=16 + 4 * count)
    offsets = [start + _HEADER.size for start in starts]
    header = struct.pack(f"<4s{3 + count}I", kind, len(out), len(out) // count, end, *offsets)
    try:  # Blosc 2 reads these frames too, and unlike Blosc 1 does not set zstd up anew for each block.
        return len(imagecodecs.blosc2_decode(b"".join([header, *chunks]), numthreads=1, out=out.data)) == len(out)
    except (RuntimeError, ValueError):
        return False
