"""Running jobs in parallel, in bounded memory, with their results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from typing import TypeVar

T = TypeVar("T")


def in_order(executor: Executor, jobs: Iterable[Callable[[], T]], ahead: int) -> Generator[T, None, None]:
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
