"""Writing a chunk as a Blosc frame of zstd that is quick to decode.

Shuffling turns values into planes of bytes, and Blosc lets each plane be a stream of its own. In measured data the low
plane is nearly noise, and the high one full of short repeats. zstd gains little from either, and decodes both slowly.
So each plane takes the quickest form that the chunk can afford: as it is, with long repeats only, or with all of them.
"""

import struct
import sys

from chunkstore.core import Array

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SPARE_SHARE = 0.1  # The most that a chunk grows for the sake of speed.
LEAST_PLANE_BYTES = 4096  # Below this, a stream's own tables cost more than it gains.
MOST_PLANES = 16  # Blosc splits no wider values.
SPARSE_STEP = 1024  # How far apart the places are at which a long repeat is looked for.

# Versions, flags and item size; bytes decoded, in a block and stored; where the one block starts.
_HEADER = struct.Struct("<4B4I")
_VERSIONS_AND_FLAGS = (2, 1, 0x81)  # Blosc 1; zstd, shuffled and split.
_OPTION = zstd.CompressionParameter
_ALWAYS_CODE_LITERALS: dict[int, int] = {1002: 1}  # ZSTD_c_literalCompressionMode, which a step would turn off.
_DENSE: dict[int, int] = {_OPTION.compression_level: 1, _OPTION.strategy: zstd.Strategy.fast, _OPTION.min_match: 7}
_SPARSE = {**_DENSE, **_ALWAYS_CODE_LITERALS, _OPTION.target_length: SPARSE_STEP}


def frame(chunk: Array, itemsize: int) -> bytes | None:
    """None for the bytes that Blosc's own encoder serves as well."""
    if not 1 < itemsize <= MOST_PLANES or len(chunk) < LEAST_PLANE_BYTES * itemsize:
        return None
    planes = [plane.data for plane in chunk.reshape(-1, itemsize).T.copy()]
    smallest = [zstd.compress(plane, options=_DENSE) for plane in planes]
    spare, parts = SPARE_SHARE * sum(map(len, smallest)), list[bytes | memoryview]()
    for plane, dense in zip(planes, smallest, strict=True):
        most = len(dense) + spare
        # Blosc knows a plane that is stored as it is by its length, which the other forms here stay below.
        stream = plane if len(plane) <= most else zstd.compress(plane, options=_SPARSE)
        if len(stream) > most:
            stream = dense
        spare = most - len(stream)
        parts += [len(stream).to_bytes(4, "little"), stream]
    size = _HEADER.size + sum(map(len, parts))
    if size >= len(chunk):
        return None
    return b"".join([_HEADER.pack(*_VERSIONS_AND_FLAGS, itemsize, len(chunk), len(chunk), size, _HEADER.size), *parts])
