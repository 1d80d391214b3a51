"""The pool of worker threads, each of which may have a process to run users' functions."""

import contextlib
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

from chunkstore.io import give_up_when, system
from chunkstore.loading.parallel.process import Task, WorkerProcess

T = TypeVar("T")

STOP_WAIT_SECONDS = 5.0  # A thread ends after its present sample. One that is stuck in a transform is left behind.

_this_thread = threading.local()


def get_worker_process() -> WorkerProcess | None:
    """The process of the calling thread, if it is a worker that has one."""
    return getattr(_this_thread, "process", None)


def until_stopped(samples: Iterator[T]) -> Iterator[T]:
    """Pass samples on, unless the calling thread is a worker whose pool has been stopped."""
    stopping = getattr(_this_thread, "stopping", None)
    for sample in samples:
        if stopping is not None and stopping.is_set():
            raise CancelledError("nobody waits for this batch any more")
        yield sample


class WorkerOptions(NamedTuple):
    worker_count: int
    jobs_ahead: int
    timeout: float
    initialise: Callable[[int], object] | None
    persistent: bool
    processes: bool

    def describe(self) -> str:
        return f"{self.worker_count} {'processes' if self.processes else 'threads'}"


class Workers:
    """A thread pool that its owner must stop. Unlike an executor's, a stuck thread cannot keep Python running."""

    @system.explain_shortages()
    def __init__(self, options: WorkerOptions, in_processes: Callable[..., Any]) -> None:
        """With `options.processes`, each thread gets a process, which is initialised and then serves `in_processes`."""
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._pid, self._initialise = os.getpid(), options.initialise
        self._stopping, self._started = threading.Event(), threading.Barrier(options.worker_count)
        self._failure: BaseException | None = None  # Of `worker_init_fn`.
        self._processes: list[WorkerProcess] = []
        self._threads: list[threading.Thread] = []
        numbers = range(options.worker_count)
        try:
            if options.processes:  # Before the threads, since a fork would copy the locks that they hold.
                self._processes += (WorkerProcess(Task(number, in_processes, self._initialise)) for number in numbers)
            for number, process in itertools.zip_longest(numbers, self._processes):
                work = partial(self._work, number, process)
                self._threads.append(threading.Thread(target=work, name=f"chunkstore-worker-{number}", daemon=True))
                self._threads[-1].start()
        except BaseException:
            self.stop()
            raise

    @property
    def is_forked(self) -> bool:
        return self._pid != os.getpid()  # Threads do not survive a fork.

    @property
    def is_stopped(self) -> bool:
        return self._stopping.is_set() or self.is_forked

    @property
    def has_lost_process(self) -> bool:
        return any(each.has_died for each in self._processes)

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, job))
        return future

    def stop(self, wait: float = STOP_WAIT_SECONDS) -> None:
        if self.is_stopped:
            return
        self._stopping.set()
        while self._processes:
            self._processes.pop().kill()
        for _ in self._threads:
            self._jobs.put(None)
        # Garbage collection can run this in a worker, which may hold a lock that the others need.
        if threading.current_thread() not in self._threads:
            self._started.abort()
            deadline = time.monotonic() + wait
            for thread in filter(threading.Thread.is_alive, self._threads):
                thread.join(max(0.0, deadline - time.monotonic()))

    def _work(self, number: int, process: WorkerProcess | None) -> None:
        give_up_when(self._stopping.is_set)
        _this_thread.process, _this_thread.stopping = process, self._stopping
        if process is None and self._initialise is not None:
            try:
                self._initialise(number)
            except BaseException as error:
                error.add_note(f"raised by worker_init_fn({number})")
                self._failure = error
            with contextlib.suppress(threading.BrokenBarrierError):
                self._started.wait()  # So that a failure in any thread reaches the caller, however short the epoch.
        while (item := self._jobs.get()) is not None:
            self._run(*item)
            del item  # Or an idle thread would keep the last batch, and its store, alive.

    def _run(self, future: Future[T], job: Callable[[], T]) -> None:
        if self._stopping.is_set():
            future.cancel()
        if not future.set_running_or_notify_cancel():
            return
        try:
            if self._failure is not None:
                raise self._failure
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
