"""Timing contenders in turn, each in a process of its own so that none inherits another's threads or memory."""

import contextlib
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Run = Callable[[], int]  # Does the work once, and returns the number of samples.

LONG_RUN_SECONDS = 3  # A first run this long is not distorted by warming up, so it serves to pick a worker count.


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[..., Run]  # Takes a worker count, if any are listed.
    worker_counts: Sequence[int] = ()
    cold: Callable[[], Path] | None = None  # What to drop from the page cache before each run.
    compiles: bool = False


@dataclass
class Result:
    rates: list[float] = field(default_factory=list)
    workers: int | None = None
    missing: str | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.rates)


def drop_from_cache(path: Path) -> None:
    for each in path.rglob("*") if path.is_dir() else [path]:
        fd = os.open(each, os.O_RDONLY)
        os.fsync(fd)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(fd)


def _rate(contender: Contender, run: Run, seconds: float) -> float:
    samples, elapsed = 0, 0.0
    while not samples or elapsed < seconds:
        if contender.cold:
            drop_from_cache(contender.cold())
        started = time.perf_counter()
        samples += run()
        elapsed += time.perf_counter() - started
    return samples / elapsed


def _serve(contender: Contender, seconds: float, connection: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Peers chatter, and standard output is for the results.
    try:
        best: tuple[float, Any, Any] = (0.0, None, None)
        for workers in contender.worker_counts or [None]:
            run = contender.prepare() if workers is None else contender.prepare(workers)
            started = time.perf_counter()
            rate = run() / (elapsed := time.perf_counter() - started)  # Warms the caches, and compiles what needs it.
            if len(contender.worker_counts) > 1 and (elapsed < LONG_RUN_SECONDS or contender.compiles):
                rate = _rate(contender, run, seconds / 2)
            best = max(best, (rate, workers, run), key=lambda each: each[0])
    except ImportError as error:
        connection.send(Result(missing=str(error)))
        return
    connection.send(Result(workers=best[1]))
    while connection.recv():
        connection.send(_rate(contender, best[2], seconds))


def measure(contenders: Sequence[Contender], repeats: int, seconds: float) -> dict[str, Result]:
    context = multiprocessing.get_context("fork")
    results, connections = {}, {}
    with contextlib.ExitStack() as stack:
        for contender in contenders:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(contender, seconds, theirs))
            process.start()
            theirs.close()
            stack.callback(_end, process, ours)
            results[contender.name] = ours.recv()
            if not results[contender.name].missing:
                connections[contender.name] = ours
        for _ in range(repeats):
            for name, connection in connections.items():
                time.sleep(seconds / 4)  # Lets the last contender's prefetching finish.
                connection.send(True)
                results[name].rates.append(connection.recv())
    return results


def _end(process: Any, connection: Connection) -> None:
    with contextlib.suppress(OSError):
        connection.send(False)
    process.join(10)
    process.kill()
