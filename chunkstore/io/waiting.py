"""Cancellable waits, so that a stalled server cannot keep a program from exiting."""

import contextvars
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from types import TracebackType
from typing import Literal, TypeVar

from chunkstore.core import WAKE_SECONDS

T = TypeVar("T")

_reasons: contextvars.ContextVar[tuple[Callable[[], bool], ...]] = contextvars.ContextVar("reasons", default=())


def give_up_when(reason: Callable[[], bool]) -> None:
    """From now on, this thread's waits raise `CancelledError` once `reason()` is true."""
    _reasons.set((*_reasons.get(), reason))


def check_cancelled() -> None:
    if any(reason() for reason in _reasons.get()):
        raise CancelledError("nobody waits for this read any more")


def wait_for(event: threading.Event, seconds: float = math.inf) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0 and not event.wait(min(left, WAKE_SECONDS)):
        check_cancelled()


def pause(seconds: float) -> None:
    wait_for(threading.Event(), seconds)


def _adopt(context: contextvars.Context, has_failed: Callable[[], bool]) -> None:
    for variable, value in context.items():
        variable.set(value)
    give_up_when(has_failed)


class Threads(ThreadPoolExecutor):
    """A pool whose threads inherit the caller's context. Leaving its `with` block by an error cancels their waits."""

    def __init__(self, count: int, name: str) -> None:
        self._has_failed = threading.Event()
        super().__init__(count, name, _adopt, (contextvars.copy_context(), self._has_failed.is_set))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        if error is not None:
            self._has_failed.set()
        self.shutdown(cancel_futures=error is not None)
        return False


def run_concurrently(work: Callable[[T], object], items: Sequence[T], count: int) -> None:
    """Call `work` on each item from `count` daemon threads, which inherit this thread's context."""
    left, errors = iter(items), list[BaseException]()

    def run() -> None:
        give_up_when(lambda: bool(errors))
        try:
            for item in left:
                check_cancelled()
                work(item)
        except BaseException as error:
            errors.append(error)

    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(run,), name="chunkstore-each", daemon=True)
        for _ in range(count)
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(WAKE_SECONDS)
    except BaseException as error:
        errors.append(error)
        raise
    if errors:
        raise errors[0]
