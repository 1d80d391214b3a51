"""Reading a region of an array that a file holds as plain bytes, gzipped or not."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from chunkstore.core import Array, DataError, Region, Shape

BLOCK_BYTES = 4 * 1024 * 1024  # Read, inflated and converted at a time.
SMALL_ROW_BYTES = 256 * 1024  # Up to this, reading all of a row costs less than seeking to its parts.
GZIP_READ_BYTES = 32 * 1024  # Each block's checkpoint holds on to this much input, beside zlib's own 40 KiB.
GZIP_WINDOW = 16 + zlib.MAX_WBITS  # How zlib is told to expect gzip's header and checksum.
CUT_SHORT = "it is cut short; copy or download it again"


@dataclass(frozen=True)
class RawArray:
    """An array in C order, which starts at `offset` in a file."""

    file: "IO[bytes] | SeekableGzip"
    offset: int
    shape: Shape
    dtype: np.dtype[Any]

    def read(self, region: Region, convert: Callable[[Array], Array] | None = None) -> Array:
        """The region's values, in native byte order. `convert` changes the values a block at a time."""
        dtype = convert(np.zeros(1, self.dtype)).dtype if convert else self.dtype.newbyteorder("=")
        values = np.empty([part.stop - part.start for part in region], dtype)
        strides = [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(self.shape))]
        axis = next(axis for axis, stride in enumerate(strides) if stride <= SMALL_ROW_BYTES)
        corner, step = [part.start for part in region[: axis + 1]], BLOCK_BYTES // strides[axis]
        for index in np.ndindex(values.shape[:axis]):
            for start in range(0, values.shape[axis], step):
                rows = values[index][start : start + step]
                self.file.seek(self.offset + int(np.add(corner, (*index, start)) @ strides[: axis + 1]))
                if len(data := self.file.read(len(rows) * strides[axis])) < len(rows) * strides[axis]:
                    raise DataError(CUT_SHORT)
                block = np.frombuffer(data, self.dtype).reshape(-1, *self.shape[axis + 1 :])[:, *region[axis + 1 :]]
                rows[...] = convert(block) if convert else block
        return values


class SeekableGzip:
    """The first `size` bytes of a gzip file's content, in any order.

    `gzip.GzipFile` starts again from the top whenever it seeks backwards. This keeps zlib's state for each block.
    """

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size, self._position = file, size, 0
        self._checkpoints = [(0, zlib.decompressobj(GZIP_WINDOW))]
        self._block_number, self._block = -1, bytearray()

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            number, start = divmod(self._position + len(data), BLOCK_BYTES)
            if number != self._block_number:
                for each in range(min(number, len(self._checkpoints) - 1), number + 1):
                    self._inflate(each)
            if start >= len(self._block):
                break
            data += self._block[start : start + size - len(data)]
        self._position += len(data)
        return data

    def _inflate(self, number: int) -> None:
        offset, inflater = self._checkpoints[number]
        inflater, block = inflater.copy(), bytearray()
        self._file.seek(offset)
        while len(block) < BLOCK_BYTES:
            if not (data := inflater.unconsumed_tail or self._file.read(GZIP_READ_BYTES)):
                raise DataError(CUT_SHORT)
            block += inflater.decompress(data, BLOCK_BYTES - len(block))
            if inflater.eof and number * BLOCK_BYTES + len(block) >= self._size:
                break
            if inflater.eof:  # A gzip file may be several, end to end.
                self._file.seek(self._file.tell() - len(inflater.unused_data))
                inflater = zlib.decompressobj(GZIP_WINDOW)
        self._checkpoints[number + 1 : number + 2] = [(self._file.tell(), inflater)]
        self._block_number, self._block = number, block
