"""One pass over a loader: keeps threads busy ahead of the caller, and hands their batches over in order."""

import itertools
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from chunkstore.core import UsageError, WaitError, wait_until_done
from chunkstore.loading.batches import TensorConverter
from chunkstore.loading.parallel.workers import WorkerOptions, Workers


class Job(NamedTuple):
    run: Callable[[], list[Any]]
    batch_count: int


class Epoch:
    def __init__(
        self,
        jobs: Iterator[Job],
        converter: TensorConverter,
        options: WorkerOptions,
        start_workers: Callable[[], Workers | None],
        report: Callable[[int, bool], None] = lambda batches, has_ended: None,
    ) -> None:
        """`report` is called with the number of batches handed over, and whether the epoch has ended."""
        self._jobs, self._converter, self._options = jobs, converter, options
        self._start_workers, self._report = start_workers, report
        self._pending: deque[Job] = deque()
        self._futures: deque[Future[list[Any]]] = deque()  # One for each pending job, if there are workers.
        self._ready: deque[Any] = deque()
        self._yielded, self._is_closed = 0, False
        self._is_copying = False  # Whether the first of the ready batches is on its way to the device.
        self._start()

    def _start(self) -> None:
        """Start workers. An error stops them, as the caller may never come back; if it does, this runs again."""
        self._workers = self._start_workers()
        owned = None if self._options.persistent else self._workers
        self._stop = weakref.finalize(self, _end, self._futures, owned)
        self._top_up()

    def _top_up(self) -> None:
        if self._workers is not None:
            self._pending.extend(itertools.islice(self._jobs, self._options.jobs_ahead - len(self._pending)))
            unsent = itertools.islice(self._pending, len(self._futures), None)
            self._futures.extend(self._workers.submit(job.run) for job in unsent)

    def __next__(self) -> Any:
        """The next batch. A batch that failed raises its error, and the following call moves on past it."""
        if self._workers is not None and self._workers.is_forked:
            raise UsageError(
                "this iterator belongs to the process that made it, and its threads did not survive the fork; "
                "call iter(loader) again in this one"
            )
        try:
            if not self._ready and not self._is_closed:
                self._collect_job()
            if not self._ready:
                raise StopIteration
            if self._converter.copies_to_gpu:
                self._start_copy()
            batch, self._is_copying = self._ready.popleft(), False
            self._yielded += 1
            self._report(self._yielded, False)
            if isinstance(batch, Exception):
                raise batch
            batch = self._converter.in_caller(batch)
            if self._converter.copies_to_gpu:
                if not self._ready and self._futures and self._futures[0].done() and not self._futures[0].exception():
                    self._collect_job()
                self._start_copy()
            return batch
        except BaseException:
            self._stop()
            raise

    def _start_copy(self) -> None:
        if self._ready and not self._is_copying and not isinstance(self._ready[0], Exception):
            self._is_copying = True
            try:
                self._ready[0] = self._converter.start_copy(self._ready[0])
            except Exception as error:
                self._ready[0] = error

    def _collect_job(self) -> None:
        if self._workers is not None and self._workers.is_stopped:  # Another pass may share persistent workers.
            self._stop()
        if not self._stop.alive:
            self._start()
        if not self._pending:
            self._pending.extend(itertools.islice(self._jobs, 1))
        if not self._pending:
            self._report(self._yielded, True)
            self.close()
            return
        job = self._pending[0]
        try:
            self._ready.extend(self._wait_for_job() if self._futures else job.run())
        except WaitError as error:
            if self._workers is not None:
                self._workers.stop(wait=0)
            self._ready.append(error)
            self._pending.popleft()
            if job.batch_count > 1:
                self._pending.appendleft(Job(lambda: job.run()[1:], job.batch_count - 1))
            return
        except Exception as error:
            self._ready.extend([error] * job.batch_count)
        self._pending.popleft()
        self._top_up()

    def _wait_for_job(self) -> list[Any]:
        timeout = self._options.timeout
        if not wait_until_done(self._futures[0], timeout or math.inf):
            raise WaitError(f"the loader timed out: batch {self._yielded} did not arrive within {timeout} seconds")
        return self._futures.popleft().result()

    def close(self) -> None:
        self._stop()
        self._ready.clear()
        self._is_closed, self._workers = True, None


def _end(futures: deque[Future[list[Any]]], workers: Workers | None) -> None:
    while futures:
        futures.pop().cancel()
    if workers is not None:
        workers.stop()
