"""A bounded cache that threads share, and a way to read past every cache."""

import contextlib
import contextvars
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_renewed: contextvars.ContextVar[set[Hashable] | None] = contextvars.ContextVar("renewed", default=None)


@contextlib.contextmanager
def bypass_cache() -> Iterator[None]:
    """Within the block, each cached thing that is needed is first dropped. Any of them may hold a corrupt response."""
    token = _renewed.set(set())
    try:
        yield
    finally:
        _renewed.reset(token)


def should_evict(*thing: Hashable) -> bool:
    """Whether to drop this cached value, because the caller is retrying after a checksum failed. True only once."""
    renewed = _renewed.get()
    if renewed is None or thing in renewed:
        return False
    renewed.add(thing)
    return True


class Cache(Generic[K, V]):
    """Keeps the most recently used values, up to a total weight. The newest stays whatever it weighs."""

    def __init__(self, capacity: int, weigh: Callable[[V], int] = lambda value: 1) -> None:
        self._capacity = capacity
        self._weigh = weigh
        self._reset()

    def _reset(self) -> None:
        self._values: OrderedDict[K, V] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()
        self._loading: dict[K, threading.Lock] = {}
        self._pid = os.getpid()

    def _guard(self) -> threading.Lock:
        if self._pid != os.getpid():  # A thread that the fork left behind may hold the locks.
            self._reset()
        return self._lock

    def get(self, key: K) -> V | None:
        with self._guard():
            value = self._values.get(key)
            if should_evict(self, key) and value is not None:
                self._weight -= self._weigh(self._values.pop(key))
                return None
            if value is not None:
                self._values.move_to_end(key)
            return value

    def put(self, key: K, value: V) -> None:
        with self._guard():
            if key not in self._values:
                self._values[key] = value
                self._weight += self._weigh(value)
            while self._weight > self._capacity and len(self._values) > 1:
                self._weight -= self._weigh(self._values.popitem(last=False)[1])

    def is_loading(self, key: K) -> bool:
        return key in self._loading

    def load(self, key: K, make: Callable[[], V]) -> V:
        """The cached value, made by one thread however many ask for it at once."""
        if (value := self.get(key)) is not None:
            return value
        with self._lock:
            turn = self._loading.setdefault(key, threading.Lock())
        with turn:
            try:
                if (value := self.get(key)) is None:
                    value = make()
                    self.put(key, value)
                return value
            finally:
                self._loading.pop(key, None)
