"""Large arrays in memory that earlier batches have finished with, since the system clears every page that is new."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from chunkstore.core import Array, Shape

RECYCLED_FROM_BYTES = 1024 * 1024
MOST_SPARES = 4  # Of one size.

# Only the arrays in use hold these queues, so the spares go back to the system with the last batch.
_spares = weakref.WeakValueDictionary[int, deque[Array]]()


def recycled(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """As `np.empty`."""
    size = math.prod(shape) * dtype.itemsize
    if size < RECYCLED_FROM_BYTES:
        return np.empty(shape, dtype)
    spares = _spares.setdefault(size, deque(maxlen=MOST_SPARES))
    try:
        memory = spares.pop()
    except IndexError:
        memory = np.empty(size, np.uint8)
    # With a memoryview between them, every view and tensor holds `lent`, and not the memory's owner.
    lent = np.frombuffer(memory.data, np.uint8)
    weakref.finalize(lent, spares.append, memory).atexit = False
    return lent.view(dtype).reshape(shape)
