"""Thread-safe LRU caches, their process-wide budgets, and a way to bypass them after a checksum fails."""

import contextlib
import contextvars
import functools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_evicted: contextvars.ContextVar[set[Hashable] | None] = contextvars.ContextVar("renewed", default=None)


@contextlib.contextmanager
def bypass_cache() -> Iterator[None]:
    """Within the block, drop and reload each cached value on first use, in case it came from a corrupt response."""
    token = _evicted.set(set())
    try:
        yield
    finally:
        _evicted.reset(token)


def should_evict(*thing: Hashable) -> bool:
    """Whether to drop this cached value, because the caller is retrying after a checksum failed. True only once."""
    evicted = _evicted.get()
    if evicted is None or thing in evicted:
        return False
    evicted.add(thing)
    return True


class Quota:
    """A limited resource. An owner keeps its part until it is garbage collected, and nothing is ever evicted."""

    def __init__(self) -> None:
        self._parts: dict[object, int] = {}  # Finalizers run at any time, so it has no lock.

    @property
    def used(self) -> int:
        return sum(self._parts.copy().values())

    def take(self, owner: object, amount: int, limit: int) -> bool:
        """Reserve `amount` for `owner`, and return whether it fitted within `limit`."""
        if self.used + amount > limit:
            return False
        self._parts[token := object()] = amount
        weakref.finalize(owner, self._parts.pop, token).atexit = False
        return True


class Budget:
    """A capacity that several caches share. The least recently used value in any of them is evicted first."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.used = capacity, 0
        # Only weights are kept here, so that a cache's values are freed with the cache.
        self.weights: OrderedDict[tuple[weakref.ref[Cache[Any, Any]], Hashable], int] = OrderedDict()
        self._pid = -1
        self.guard()

    def guard(self) -> threading.Lock:
        if self._pid != os.getpid():  # After a fork, the locks may be held by threads that no longer exist.
            self._lock, self._pid = threading.Lock(), os.getpid()
            self.loading: dict[Hashable, threading.Lock] = {}
        return self._lock


@functools.cache
def process_budget(purpose: str, capacity: int) -> Budget:
    """The one budget for this purpose, however many stores are open."""
    return Budget(capacity)


class Cache(Generic[K, V]):
    """Keeps the most recently used values, within a capacity or a shared budget. The newest always stays."""

    def __init__(self, capacity: int | Budget, weigh: Callable[[V], int] = lambda value: 1) -> None:
        self._budget = capacity if isinstance(capacity, Budget) else Budget(capacity)
        self._weigh, self._ref = weigh, weakref.ref(self)
        self._values: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        with self._budget.guard():
            value = self._values.get(key)
            if should_evict(self, key) and value is not None:
                self._evict(self._ref, key)
                return None
            if value is not None:
                self._budget.weights.move_to_end((self._ref, key))
            return value

    def put(self, key: K, value: V) -> None:
        budget = self._budget
        with budget.guard():
            if key not in self._values:
                budget.weights[self._ref, key] = weight = self._weigh(value)
                budget.used += weight
                self._values[key] = value
            while budget.used > budget.capacity and len(budget.weights) > 1:
                self._evict(*next(iter(budget.weights)))

    def _evict(self, owner: "weakref.ref[Cache[Any, Any]]", key: Hashable) -> None:
        if (cache := owner()) is not None:
            cache._values.pop(key, None)
        self._budget.used -= self._budget.weights.pop((owner, key))

    def is_loading(self, key: K) -> bool:
        return (self._ref, key) in self._budget.loading

    def load(self, key: K, make: Callable[[], V]) -> V:
        """Return the cached value, or make it. If several threads ask at once, only one calls `make`."""
        if (value := self.get(key)) is not None:
            return value
        with self._budget.loading.setdefault((self._ref, key), threading.Lock()):
            try:
                if (value := self.get(key)) is None:
                    value = make()
                    self.put(key, value)
                return value
            finally:
                self._budget.loading.pop((self._ref, key), None)
