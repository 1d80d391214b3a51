"""IDX files, the format of MNIST."""

import gzip
import math
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np

from chunkstore.core import MAX_DIMENSIONS, MAX_SAMPLE_BYTES, Array, DataError, byte_size

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP = b"\x1f\x8b"
_PIECE_BYTES = 1 << 20


def is_idx(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(3)
    return start.startswith(_GZIP) or (start[:2] == b"\0\0" and len(start) == 3 and start[2] in _DTYPES)


def read_idx(path: Path) -> Array:
    """The array, mapped from a temporary copy so that memory does not grow with it."""
    try:
        with path.open("rb") as raw, tempfile.TemporaryFile() as copy:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
            zeros, kind, dimensions = struct.unpack(">HBB", file.read(4))
            if zeros or kind not in _DTYPES or not 0 < dimensions <= MAX_DIMENSIONS:
                raise DataError(f"{path} is not an IDX file")
            shape, dtype = struct.unpack(f">{dimensions}I", file.read(4 * dimensions)), np.dtype(_DTYPES[kind])
            if (size := math.prod(shape[1:]) * dtype.itemsize) > MAX_SAMPLE_BYTES:
                raise DataError(f"{path}: one sample is over the limit of {byte_size(MAX_SAMPLE_BYTES)}")
            if not (expected := size * shape[0]):
                raise DataError(f"{path} holds no samples")
            while copy.tell() <= expected and (piece := file.read(_PIECE_BYTES)):
                copy.write(piece)
            if copy.tell() != expected:
                state = "is cut short" if copy.tell() < expected else "goes on past its data"
                raise DataError(f"{path} {state}: its header promises {expected:,} bytes")
            copy.flush()
            return np.asarray(np.memmap(copy, dtype, "r", shape=shape))
    except (struct.error, EOFError):
        raise DataError(f"{path} is cut short") from None
    except (OSError, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
