"""One pass over a loader: keeps threads busy ahead of the caller, and hands their batches over in order."""

import contextlib
import itertools
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any, Self

from chunkstore.core import UsageError, WaitError
from chunkstore.loading.batches import Failure
from chunkstore.loading.frameworks import HandOff
from chunkstore.loading.parallel.workers import Workers

Job = Callable[[], list[Any]]

WAKE_SECONDS = 0.5  # Windows delivers Ctrl-C only between waits.


class Epoch:
    def __init__(
        self,
        jobs: Iterator[Job],
        abandoned: threading.Event,
        hand_off: HandOff,
        report: Callable[[int, bool], None],
        *,
        workers: Workers | None,
        owns_workers: bool,
        ahead: int,
        timeout: float,
    ) -> None:
        """`report` hears how many batches the caller has had, and whether it has seen the end."""
        self._jobs, self._hand_off, self._report = jobs, hand_off, report
        self._workers, self._ahead, self._timeout = workers, ahead, timeout
        self._futures: deque[Future[list[Any]]] = deque()
        self._ready: deque[Any] = deque()
        self._handed = 0
        self._end = weakref.finalize(self, _end, self._futures, abandoned, workers if owns_workers else None)
        self._top_up()

    def _top_up(self) -> None:
        if self._workers is not None:
            self._futures.extend(
                map(self._workers.submit, itertools.islice(self._jobs, self._ahead - len(self._futures)))
            )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._workers is not None and self._workers.are_left_behind:
            raise UsageError(
                "this iterator belongs to the process that made it, and its threads did not survive the fork; "
                "call iter(loader) again in this one"
            )
        try:
            if not self._ready and self._end.alive:
                self._ready.extend(self._next_batches())
            if not self._ready:
                raise StopIteration
            batch = self._ready.popleft()
            if isinstance(batch, Failure):
                raise batch.error
            batch = self._hand_off.in_caller(batch)
        except BaseException:
            self.close()
            raise
        self._handed += 1
        self._report(self._handed, False)
        return batch

    def _next_batches(self) -> list[Any]:
        if self._futures:
            self._wait_for(self._futures[0])
            batches = self._futures.popleft().result()
            self._top_up()
            return batches
        if (job := next(self._jobs, None)) is not None:
            return job()
        self._report(self._handed, True)
        return []

    def _wait_for(self, future: Future[list[Any]]) -> None:
        deadline = time.monotonic() + (self._timeout or float("inf"))
        while not future.done():
            if (left := deadline - time.monotonic()) <= 0:
                assert self._workers is not None
                self._workers.stop(wait=0)
                raise WaitError(
                    f"the loader timed out: batch {self._handed} did not arrive within {self._timeout} seconds"
                )
            with contextlib.suppress(TimeoutError, CancelledError):
                future.exception(min(left, WAKE_SECONDS))

    def close(self) -> None:
        self._end()
        self._ready.clear()
        self._jobs, self._workers = iter(()), None


def _end(futures: deque[Future[list[Any]]], abandoned: threading.Event, workers: Workers | None) -> None:
    abandoned.set()
    while futures:
        futures.pop().cancel()
    if workers is not None:
        workers.stop()
