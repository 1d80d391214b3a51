"""Checksums. Their libraries are imported on first use, so that describing a store does not pay for them."""

import hashlib
from typing import Any

from chunkstore.core.schema import Array


def crc32(data: Any, start: int = 0) -> int:
    import imagecodecs

    return int(imagecodecs.deflate_crc32(data, start))  # Six times as fast as zlib's.


def crc32c(data: Any) -> int:
    import google_crc32c

    return int(google_crc32c.value(bytes(data)))


def digest(values: Array | None) -> str:
    return "none" if values is None else hashlib.sha256(values.tobytes()).hexdigest()[:32]
