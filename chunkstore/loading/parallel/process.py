"""A process that runs users' functions for one worker thread. It never opens the store; the thread reads it."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from chunkstore.core import DataError, UsageError, WaitError
from chunkstore.loading.parallel.channel import Channel

WATCH_SECONDS = 0.5  # How soon a process notices that its parent is gone.


class Task(NamedTuple):
    number: int
    work: Callable[..., Any]
    initialise: Callable[[int], object] | None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle with cloudpickle, which handles lambdas. Only a spawned process needs this, and gets a tuple."""
        try:
            return pickle.loads, (cloudpickle.dumps(tuple(self)),)
        except Exception as error:
            raise UsageError(
                f"a spawned process needs the transforms, collate_fn and worker_init_fn pickled: {error}"
            ) from error


class Reply(NamedTuple):
    result: Any
    error: Exception | None
    warnings: list[tuple[str, type[Warning]]]


class WorkerProcess:
    def __init__(self, task: Task) -> None:
        # Follow multiprocessing.set_start_method as torch does, but leave it unset if the user has not set it.
        chosen = multiprocessing.get_start_method(allow_none=True)
        context: Any = multiprocessing.get_context(chosen or multiprocessing.get_all_start_methods()[0])
        self._channel, theirs = Channel.pair()
        self._process = context.Process(
            target=_serve, args=(task, theirs), name=f"chunkstore-process-{task.number}", daemon=True
        )
        try:
            self._process.start()
        finally:
            theirs.close()
            if chosen is None:  # Spawning sets it as a side effect.
                multiprocessing.set_start_method(None, force=True)
        self._number, self.has_died = task.number, False
        # If two threads join a process at once, one is told that it still runs. Re-entrant, since garbage
        # collection can call `kill` at any point.
        self._joining = threading.RLock()

    def call(self, *arguments: object) -> Any:
        """Do the task's work in the process, and pass on its result, its error and its warnings."""
        reply = self._exchange(arguments)
        for warning in reply.warnings:
            warnings.warn(*warning, stacklevel=2)
        if reply.error is not None:
            raise reply.error
        return reply.result

    def _exchange(self, arguments: tuple[object, ...]) -> Reply:
        try:
            self._channel.send(arguments)
            if self._channel.pipe in wait([self._channel.pipe, self._process.sentinel]):
                reply: Reply = self._channel.receive()
                return reply
        except (EOFError, OSError):
            pass
        self.has_died = True
        with self._joining:
            self._process.join(WATCH_SECONDS)
            code = self._process.exitcode
        how = (
            f"exited with status {code}" if code is None or code >= 0 else f"was ended by {signal.Signals(-code).name}"
        )
        hint = ", as happens when memory runs out" if how.endswith("SIGKILL") else ""
        raise WaitError(f"worker process {self._number} (pid {self._process.pid}) {how}{hint}")

    def kill(self) -> None:
        """Send SIGKILL. It has nothing to save, and after a fork it would run the parent's handler for SIGTERM."""
        with self._joining:
            self._process.kill()
            self._process.join(WATCH_SECONDS)


def _serve(task: Task, channel: Channel) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent decides.
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    np.random.seed()  # Or forked workers would all draw the same numbers from the global generators.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
        torch.default_generator.seed()
    number, work, initialise = task
    failure = None
    if initialise is not None:
        try:
            initialise(number)
        except Exception as error:
            error.add_note(f"raised by worker_init_fn({number})")
            failure = Reply(None, _make_picklable(error), [])
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            arguments = channel.receive()
            reply = failure or _run_work(work, arguments)
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            try:
                channel.send(reply)
            except Exception as error:
                error.add_note("raised while sending a batch back from a worker process")
                channel.send(Reply(None, _make_picklable(error), []))
            del arguments, reply


def _run_work(work: Callable[..., Any], arguments: tuple[object, ...]) -> Reply:
    result, failure = None, None
    with warnings.catch_warnings(record=True) as caught:  # Sent to the parent, which shows them.
        try:
            result = work(*arguments)
        except Exception as error:
            failure = _make_picklable(error)
    return Reply(result, failure, [(str(each.message), each.category) for each in caught])


def _make_picklable(error: Exception) -> Exception:
    """An error that survives pickling, with its traceback as a note. One that cannot becomes a `DataError`."""
    where = "In the worker process:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = DataError(f"{type(error).__name__}: {error}")
    error.add_note(where)
    return error


def _exit_with_parent(parent_id: int) -> None:
    """Poll the parent. The pipe is no guide: a transform may be stuck, and other forks may hold the parent's end."""
    parent = multiprocessing.parent_process()
    while os.getppid() == parent_id and parent is not None and parent.is_alive():
        time.sleep(WATCH_SECONDS)
    os._exit(1)
