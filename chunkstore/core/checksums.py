"""Checksums. Their libraries are imported on first use, so that describing a store does not pay for them."""

import functools
import hashlib
from collections.abc import Iterable
from typing import Any

from chunkstore.core.schema import Array


@functools.cache
def _libdeflate_crc32() -> Any:
    import imagecodecs

    return imagecodecs.deflate_crc32  # Six times as fast as zlib's.


def crc32(data: Any, start: int = 0) -> int:
    return int(_libdeflate_crc32()(data, start))


def crc32c(data: Any) -> int:
    import google_crc32c

    return int(google_crc32c.value(bytes(data)))


def digest(values: Array | None) -> str:
    return "none" if values is None else hashlib.sha256(values.tobytes()).hexdigest()[:32]


@functools.lru_cache(64)
def _advancing(size: int) -> list[list[int]]:
    """For each byte of a CRC, what each of its values becomes over `size` more bytes. A CRC is linear in its start."""
    zeros = bytes(size)
    plain, tables = crc32(zeros), []
    for byte in range(4):
        table = [0]
        for bit in range(8):
            change = crc32(zeros, 1 << (8 * byte + bit)) ^ plain
            table += [value ^ change for value in table]
        tables.append(table)
    return tables


def joined_crc32(crcs: Iterable[int], size: int) -> int:
    """The CRC of pieces of `size` bytes end to end, from their own."""
    total, (first, second, third, fourth) = 0, _advancing(size)
    for crc in crcs:
        total = first[total & 255] ^ second[total >> 8 & 255] ^ third[total >> 16 & 255] ^ fourth[total >> 24] ^ crc
    return total
