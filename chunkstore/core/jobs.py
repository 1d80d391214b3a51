"""Running jobs in parallel, in bounded memory, with their results in order."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

T = TypeVar("T")

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def run_in_order(executor: Executor, jobs: Iterable[Callable[[], T]], ahead: int) -> Generator[T, None, None]:
    futures: deque[Future[T]] = deque()
    try:
        for job in jobs:
            if len(futures) >= ahead:
                yield futures.popleft().result()
            futures.append(executor.submit(job))
        while futures:
            yield futures.popleft().result()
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
