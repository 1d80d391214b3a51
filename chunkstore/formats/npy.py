"""numpy's own format.

The header is parsed here, since numpy's `ast` parsing in Python 3.11 fails at random when two threads are in it.
"""

import io
import math
import re
from collections.abc import Callable
from typing import IO

import numpy as np

from chunkstore.core import Array, DataError, Region, default_axes, is_numeric
from chunkstore.formats.decoder import RegionDecoder
from chunkstore.formats.raw import CUT_SHORT, RawArray

MAX_HEADER_BYTES = 10_000  # As in numpy.


class NpyDecoder(RegionDecoder):
    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        size = int.from_bytes(file.read(2 if np.lib.format.read_magic(file) == (1, 0) else 4), "little")
        self._start = file.tell() + size
        header = re.sub(r"""[\s'"]""", "", file.read(min(size, MAX_HEADER_BYTES)).decode("latin-1"))
        dtype = re.search(r"descr:([<>|=]?[a-zA-Z?]\w*(?:\[\w+])?)[,}]", header)
        order = re.search(r"fortran_order:(True|False)[,}]", header)
        shape = re.search(r"shape:\(((?:\d+L?,)*(?:\d+L?)?)\)", header)
        if not (dtype and order and shape):
            raise ValueError("it holds records, not numbers" if "descr:[" in header else "its header is damaged")
        self._stored, self._is_fortran = np.dtype(dtype[1]), order[1] == "True"
        if not is_numeric(self._stored):
            held = "pickled objects, which are never loaded" if self._stored.hasobject else self._stored
            raise ValueError(f"it holds {held}, not numbers")
        self.shape = tuple(map(int, re.findall(r"\d+", shape[1])))
        self.dtype, self.axes = np.dtype(self._stored.name), default_axes(self.shape)

    def piece_reader(self) -> Callable[[Region], Array]:
        if self._start + math.prod(self.shape) * self.dtype.itemsize > self.file.seek(0, io.SEEK_END):
            raise DataError(CUT_SHORT)
        return self.read

    def read(self, region: Region) -> Array:
        if self._is_fortran:
            return RawArray(self.file, self._start, self.shape[::-1], self._stored).read(region[::-1]).T
        return RawArray(self.file, self._start, self.shape, self._stored).read(region)
