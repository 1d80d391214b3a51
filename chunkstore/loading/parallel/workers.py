"""The pool of worker threads, each of which may have a process to run users' functions."""

import contextlib
import os
import queue
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from chunkstore.io import give_up_when, system
from chunkstore.loading.parallel.process import Task, WorkerProcess

T = TypeVar("T")

STOP_WAIT_SECONDS = 5.0  # A thread ends after its present sample. One that is stuck in a transform is left behind.

_Jobs = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]


class Workers:
    """A thread pool that stops when it is dropped, and at exit. A stuck thread cannot keep Python running."""

    @system.explain_shortages()
    def __init__(
        self, count: int, initialise: Callable[[int], object] | None, in_processes: Callable[..., Any] | None = None
    ) -> None:
        """With `in_processes`, each thread gets a process, which runs `initialise` and then serves that function."""
        self._jobs: _Jobs = queue.SimpleQueue()
        self._pid = os.getpid()
        # Start processes before threads, since a fork would copy the locks that threads hold.
        self._processes: list[WorkerProcess] = []
        self._kill = weakref.finalize(self, _kill, self._processes, self._pid)
        if in_processes is not None:
            self._processes += (WorkerProcess(Task(number, in_processes, initialise)) for number in range(count))
            initialise = partial(_attach_process, self._processes, set[object]())
        stopping = threading.Event()
        started = threading.Barrier(count)
        failures: list[BaseException] = []
        threads = [
            threading.Thread(
                target=_work,
                args=(number, self._jobs, stopping, initialise, started, failures),
                name=f"chunkstore-worker-{number}",
                daemon=True,
            )
            for number in range(count)
        ]
        self._wait = [STOP_WAIT_SECONDS]
        self._stop = weakref.finalize(self, _stop, threads, self._jobs, stopping, started, self._wait, self._pid)
        for thread in threads:
            thread.start()

    @property
    def usable(self) -> bool:
        return self._stop.alive and not self.is_forked and not any(each.has_died for each in self._processes)

    @property
    def is_forked(self) -> bool:
        return self._pid != os.getpid()  # Threads do not survive a fork.

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, job))
        return future

    def stop(self, wait: float = STOP_WAIT_SECONDS) -> None:
        self._wait[0] = wait
        self._kill()
        self._stop()


_this_thread = threading.local()


def _attach_process(processes: list[WorkerProcess], warned: set[object], number: int) -> None:
    _this_thread.process_call = partial(_call_process, processes[number], warned)


def _call_process(process: WorkerProcess, warned: set[object], *arguments: object) -> Any:
    reply = process.call(*arguments)
    for warning in reply.warnings:
        if warning not in warned:
            warned.add(warning)
            warnings.warn(*warning, stacklevel=2)
    if reply.error is not None:
        raise reply.error
    return reply.result


def get_process_call() -> Callable[..., Any] | None:
    """A function that calls `in_processes` in this thread's process. None if the thread has no process."""
    return getattr(_this_thread, "process_call", None)


def _kill(processes: list[WorkerProcess], pid: int) -> None:
    for process in processes if pid == os.getpid() else ():
        process.kill()


def _work(
    number: int,
    jobs: _Jobs,
    stopping: threading.Event,
    initialise: Callable[[int], object] | None,
    started: threading.Barrier,
    failures: list[BaseException],
) -> None:
    give_up_when(stopping.is_set)
    if initialise is not None:
        try:
            initialise(number)
        except BaseException as error:
            error.add_note(f"raised by worker_init_fn({number})")
            failures.append(error)
        with contextlib.suppress(threading.BrokenBarrierError):
            started.wait()  # So that a failure in any thread reaches the caller, however short the epoch.
    while (item := jobs.get()) is not None:
        _run(*item, stopping, failures)
        del item  # Or an idle thread would keep the last batch, and its store, alive.


def _run(future: Future[Any], job: Callable[[], Any], stopping: threading.Event, failures: list[BaseException]) -> None:
    if stopping.is_set():
        future.cancel()
    if not future.set_running_or_notify_cancel():
        return
    try:
        if failures:
            raise failures[0]
        future.set_result(job())
    except BaseException as error:
        future.set_exception(error)


def _stop(
    threads: list[threading.Thread],
    jobs: _Jobs,
    stopping: threading.Event,
    started: threading.Barrier,
    wait: list[float],
    pid: int,
) -> None:
    if pid != os.getpid():
        return
    stopping.set()
    for _ in threads:
        jobs.put(None)
    # Garbage collection can run this in a worker, which may hold a lock that the others need.
    if threading.current_thread() not in threads:
        started.abort()
        deadline = time.monotonic() + wait[0]
        for thread in threads:
            if thread.is_alive():
                thread.join(max(0.0, deadline - time.monotonic()))
