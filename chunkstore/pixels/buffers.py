"""A pool of large buffers. Reusing them is faster than allocating, since the system zeroes every new page."""

import math
import weakref
from typing import Any

import numpy as np

from chunkstore.core import Array, Shape

POOLED_FROM_BYTES = 128 * 1024  # malloc reuses smaller blocks by itself.
SPARE_BYTES = 256 * 1024 * 1024  # The pool keeps this much unused memory,
SPARE_COUNT = 4  # or this many buffers of the size that was last returned, if that is more.
ALIGNMENT = 64  # A cache line, so that no vector straddles two.


class BufferPool:
    """Spare buffers. It relies on atomic dict operations and takes no lock, since finalizers may run at any time."""

    def __init__(self) -> None:
        self._spares: dict[int, Array] = {}

    def take(self, size: int) -> Array:
        for key, buffer in reversed(self._spares.copy().items()):  # The latest is likeliest to be in the cache.
            if len(buffer) == size and self._spares.pop(key, None) is not None:
                return buffer
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :][:size]

    def give_back(self, buffer: Array) -> None:
        self._spares[id(buffer)] = buffer
        spares = self._spares.copy()
        excess = sum(map(len, spares.values())) - max(SPARE_BYTES, SPARE_COUNT * len(buffer))
        for key, oldest in spares.items():
            if excess <= 0:
                break
            excess -= len(oldest)
            self._spares.pop(key, None)


_pools = weakref.WeakValueDictionary[None, BufferPool]()


def buffer_pool() -> BufferPool:
    """The process's one pool. Its memory goes back to the system once neither an array nor a loader holds it."""
    return _pools.get(None) or _pools.setdefault(None, BufferPool())


def allocate(shape: Shape, dtype: Any) -> Array:
    """Like `np.empty`, but a large array comes from the pool, and returns to it once it is dropped."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < POOLED_FROM_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    # Rounded up by at most a quarter, so that arrays of nearly one size can take each other's buffers.
    step, pool = 1 << (size.bit_length() - 3), buffer_pool()
    buffer = pool.take(-(-size // step) * step)
    # Through the memoryview, every view and tensor keeps `array` alive, so the finalizer waits for them all.
    array = np.frombuffer(buffer.data, np.uint8, size)
    weakref.finalize(array, pool.give_back, buffer).atexit = False
    return np.asarray(array.view(dtype).reshape(shape))
