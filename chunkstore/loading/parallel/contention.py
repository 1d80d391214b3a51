"""Noticing that worker threads mostly wait for one another, because a user's Python holds the interpreter's lock."""

import contextlib
import threading
import time
import warnings
from collections.abc import Iterator

import numpy as np

from chunkstore.core import Array
from chunkstore.io import system

WINDOW_SECONDS = 0.5  # Summed over the threads: a hundred of the interpreter's turns.
# Under the lock, several threads are inside users' functions but only one wants a core. Threads that wait for a disk
# want none, and those in code that releases the lock want one each.
LEAST_INSIDE = 1.5
WANTED_CORES = (0.7, 1.3)


class Contention:
    """One loader's watch, which warns at most once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside, self._changed_at, self._has_warned = 0, 0.0, False
        self._thread_seconds = 0.0  # The number of threads inside, summed over time.
        self._window = np.zeros(3)  # The readings of `_clocks`, summed over the latest calls.

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Contention, ()

    def _clocks(self, change: int) -> Array:
        wanted = system.core_seconds_wanted()
        with self._lock:
            now = time.perf_counter()
            self._thread_seconds += (now - self._changed_at) * self._inside
            self._inside, self._changed_at = self._inside + change, now
            return np.array([now, self._thread_seconds, wanted])

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if self._has_warned or system.core_count() < 2:
            yield
            return
        before = self._clocks(1)
        try:
            yield
        finally:
            spent = self._clocks(-1) - before
        if self._is_newly_held(spent):
            warnings.warn(
                "the loader's threads mostly wait for one another, since a transform or collate_fn holds Python's "
                "lock; pass processes=True to use every core",
                stacklevel=2,
            )

    def _is_newly_held(self, spent: Array) -> bool:
        with self._lock:
            self._window += spent
            elapsed, thread_seconds, wanted = self._window.tolist()
            if self._has_warned or elapsed < WINDOW_SECONDS:
                return False
            self._window[:] = 0
            inside = thread_seconds / elapsed
            cores = inside * wanted / elapsed
            self._has_warned = inside >= LEAST_INSIDE and WANTED_CORES[0] <= cores <= WANTED_CORES[1]
            return self._has_warned
