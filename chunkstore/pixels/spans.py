"""Ranges of bytes in memory, wherever they lie: in a mapped file, a response or an array."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from chunkstore.core import Array, Indices
from chunkstore.pixels.buffers import allocate
from chunkstore.pixels.library import address_of, call


@dataclass(slots=True)
class Spans:
    """Addresses and sizes of byte ranges. Every constructor checks their bounds, so that kernels can trust them."""

    buffers: object  # Referenced only to keep the memory alive.
    addresses: Indices
    sizes: Indices

    @classmethod
    def within(cls, buffer: Array, offsets: Indices, sizes: Indices) -> Self:
        if not buffer.flags.c_contiguous:
            raise ValueError("the buffer is not contiguous")
        _check_bounds(offsets, sizes, buffer.nbytes)
        return cls(buffer, offsets + address_of(buffer), sizes)

    @classmethod
    def end_to_end(cls, buffer: Array, sizes: Indices) -> Self:
        return cls.within(buffer, sizes.cumsum() - sizes, sizes)

    @classmethod
    def of_rows(cls, array: Array) -> Self:
        if not array.flags.c_contiguous:
            raise ValueError("the array is not contiguous")
        size = array[:1].nbytes
        return cls(array, address_of(array) + np.arange(len(array)) * size, np.full(len(array), size))

    @classmethod
    def of(cls, buffers: Sequence[Any]) -> Self:
        """The whole of each contiguous buffer."""
        arrays = [np.frombuffer(buffer, np.uint8) for buffer in buffers]
        addresses = np.array(list(map(address_of, arrays)), np.int64)
        return cls(arrays, addresses, np.array(list(map(len, arrays)), np.int64))

    @classmethod
    def merge(cls, parts: Sequence[tuple[Indices, Self]], count: int) -> Self:
        """Scatter each part's spans to its positions among `count`. A position that no part has gets the size 0."""
        addresses, sizes = np.zeros(count, np.int64), np.zeros(count, np.int64)
        for positions, part in parts:
            addresses[positions], sizes[positions] = part.addresses, part.sizes
        return cls([part.buffers for _, part in parts], addresses, sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, positions: slice | Array) -> "Spans":
        return Spans(self.buffers, self.addresses[positions], self.sizes[positions])

    def narrow(self, starts: Indices, sizes: Indices) -> "Spans":
        """A subrange of each span."""
        _check_bounds(starts, sizes, self.sizes)
        return Spans(self.buffers, self.addresses + starts, sizes)

    def view(self, position: int) -> Array:
        """One span, read-only."""
        if not (size := int(self.sizes[position])):
            return np.empty(0, np.uint8)
        layout = {"version": 3, "data": (int(self.addresses[position]), True), "typestr": "|u1", "shape": (size,)}
        return np.asarray(SimpleNamespace(__array_interface__=layout, buffers=self.buffers))

    def copy_into(self, out: Array, offsets: Indices) -> None:
        """Copy each span to its byte offset in a contiguous array."""
        if not (out.flags.c_contiguous and out.flags.writeable) or out.dtype.hasobject or len(offsets) != len(self):
            raise ValueError("the array cannot take these spans")
        call("gather", len(self), self.addresses, self.sizes, out, out.nbytes, offsets)

    def join(self) -> Array:
        """The bytes end to end, in a new array."""
        stops = self.sizes.cumsum()
        out = allocate((int(stops[-1]) if len(stops) else 0,), np.uint8)
        self.copy_into(out, stops - self.sizes)
        return out


def _check_bounds(offsets: Indices, sizes: Indices, limits: Indices | int) -> None:
    # A sum that overflows is negative too.
    if len(offsets) and (offsets | sizes | (offsets + sizes) | (limits - offsets - sizes)).min() < 0:
        raise IndexError("a span lies outside its buffer")
