"""Decoding many small Blosc chunks in one call, since each call costs a turn at the interpreter's lock.

A Blosc frame is a header, the offsets of its blocks, and the blocks, each compressed by itself. So chunks of one block,
as ours are, become the blocks of one larger frame by putting a new header before them.
"""

import struct
from collections.abc import Sequence
from typing import Any

from chunkstore.core import Array

MAX_CHUNK_BYTES = 128 * 1024  # A larger chunk takes long enough to be worth its own call.
RUN_BYTES = 8 * 1024 * 1024  # Decoded at once.
_HEADER = struct.Struct("<4sIIII")  # Versions, flags and item size; bytes decoded, in a block and stored; an offset.
_BLOSC_1_VERSION = 2
_UNCOMPRESSED = 0x02  # Such a frame has no blocks.


def decode_together(chunks: Sequence[Any], out: Array) -> bool:
    """Fill the bytes `out`. False if the chunks are unlike or damaged, which decoding them one by one then tells."""
    import imagecodecs

    size, first_block = len(out) // len(chunks), 16 + 4 * len(chunks)
    kind, offsets, end = bytes(chunks[0][:4]), [], first_block
    try:
        for chunk in chunks:
            if _HEADER.unpack_from(chunk) != (kind, size, size, len(chunk), _HEADER.size):
                return False
            offsets.append(end + _HEADER.size)
            end += len(chunk)
        if kind[0] != _BLOSC_1_VERSION or kind[2] & _UNCOMPRESSED:
            return False
        frame = b"".join([struct.pack(f"<4s{3 + len(chunks)}I", kind, len(out), size, end, *offsets), *chunks])
        # Blosc 2 reads these frames too, and unlike Blosc 1 does not set zstd up anew for each block.
        return len(imagecodecs.blosc2_decode(frame, numthreads=1, out=out.data)) == len(out)
    except (struct.error, RuntimeError, ValueError):
        return False
