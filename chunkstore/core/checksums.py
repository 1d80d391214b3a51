"""Checksums. Their libraries are imported on first use, so that describing a store does not pay for them."""

import functools
import hashlib
from typing import Any

import numpy as np

from chunkstore.core.schema import Array


def crc32(data: Any, start: int = 0) -> int:
    import imagecodecs

    return int(imagecodecs.deflate_crc32(data, start))  # Six times as fast as zlib's.


def crc32c(data: Any) -> int:
    import google_crc32c

    return int(google_crc32c.value(bytes(data)))


def digest(values: Array | None) -> str:
    return "none" if values is None else hashlib.sha256(values.tobytes()).hexdigest()[:32]


def _advance(crcs: Array, effects: Array) -> Array:
    """Advance CRCs over further bytes. A CRC is linear in its start value, so each bit has a fixed effect."""
    bits = np.unpackbits(crcs.astype("<u4")[..., None].view(np.uint8), axis=-1, bitorder="little")
    return np.asarray(np.bitwise_xor.reduce(effects * bits, axis=-1))


@functools.lru_cache(64)
def _effects(size: int, doublings: int) -> Array:
    """A table whose row n has the effect of each bit of a CRC after n further pieces of `size` bytes."""
    zeros, effects = bytes(size), np.uint32(1) << np.arange(32, dtype=np.uint32)[None]
    leap = np.array([crc32(zeros, bit) ^ crc32(zeros) for bit in effects[0].tolist()], np.uint32)
    for _ in range(doublings):
        effects, leap = np.concatenate([effects, _advance(effects, leap)]), _advance(leap, leap)
    return effects


def joined_crc32s(crcs: Array, size: int, edges: list[int]) -> list[int]:
    """Combine the CRCs of pieces of `size` bytes into one CRC for each run. `edges` go from 0 to `len(crcs)`."""
    counts = np.diff(edges)
    further = np.repeat(edges[1:], counts) - np.arange(1, len(crcs) + 1)
    totals = np.zeros(len(crcs) + 1, np.uint32)
    np.bitwise_xor.accumulate(_advance(crcs, _effects(size, int(counts.max()).bit_length())[further]), out=totals[1:])
    return list((totals[edges[1:]] ^ totals[edges[:-1]]).tolist())
