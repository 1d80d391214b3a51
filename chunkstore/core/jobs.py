"""Running jobs in parallel, in bounded memory, with their results in order."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Executor, Future
from typing import Any, TypeVar

T = TypeVar("T")

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

# No wait lasts longer. Python notices Ctrl-C only between waits on Windows, or if another thread took the signal.
WAKE_SECONDS = 0.25


def wait_for_result(future: Future[T]) -> T:
    wait_until_done(future)
    return future.result()


def wait_until_done(future: Future[Any], seconds: float = math.inf) -> bool:
    """Whether the job ended in time."""
    deadline = time.monotonic() + seconds
    while not future.done():
        if (left := deadline - time.monotonic()) <= 0:
            return False
        with contextlib.suppress(TimeoutError, CancelledError):
            future.exception(min(left, WAKE_SECONDS))
    return True


def run_in_order(executor: Executor, jobs: Iterable[Callable[[], T]], ahead: int) -> Generator[T, None, None]:
    futures: deque[Future[T]] = deque()
    try:
        for job in jobs:
            if len(futures) >= ahead:
                yield wait_for_result(futures.popleft())
            futures.append(executor.submit(job))
        while futures:
            yield wait_for_result(futures.popleft())
    finally:
        for future in futures:
            future.cancel()


def run_uninterrupted(work: Callable[[], T]) -> T:
    """Run `work` in its own thread, which Ctrl-C cannot interrupt, and wait for it to end even after a Ctrl-C."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    try:
        threading.Thread(target=run, name="chunkstore-uninterrupted").start()
        return future.result()
    finally:
        while not future.cancel() and not future.done():
            with contextlib.suppress(KeyboardInterrupt):  # The first interrupt is already being raised.
                future.exception()
