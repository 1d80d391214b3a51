"""Timing contenders in turn, each in a process of its own so that none inherits another's threads or memory."""

import contextlib
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Run = Callable[[], int]  # Does the work once, and returns the number of samples. Any `set_up` of its is not timed.

TURN_SECONDS = 0.1  # Shorter than a shared machine's slow spells, and long beside refilling the processor's caches.
CLOSE_RATIO = 0.75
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

    def ratio_to(self, other: "Result") -> float:
        """Repeat by repeat, since both were then measured over the same time."""
        return statistics.median(ours / theirs for ours, theirs in zip(self.rates, other.rates, strict=True))


def drop_from_cache(path: Path) -> None:
    for each in path.rglob("*") if path.is_dir() else [path]:
        fd = os.open(each, os.O_RDONLY)
        os.fsync(fd)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(fd)


class _Entrant:
    """A contender at one worker count, in a process group that runs only during its turns."""

    def __init__(self, contender: Contender, workers: int | None) -> None:
        context = multiprocessing.get_context("fork")
        self.contender, self.workers = contender, workers
        self.rate = self.elapsed = 0.0  # Of its last repeat.
        self._paused: Any = context.RawValue("d")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=self._serve, args=(theirs,))
        self._process.start()
        theirs.close()

    def prepare(self) -> str | None:
        """What it could not import, if anything."""
        missing: str | None = self._connection.recv()
        self._pause()
        return missing

    def _clock(self) -> float:
        paused, now = self._paused.value, time.perf_counter()
        return float(now - paused) if paused == self._paused.value else self._clock()

    def _serve(self, connection: Connection) -> None:
        os.setpgid(0, 0)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Peers chatter, and standard output is for the results.
        contender = self.contender
        try:
            run = contender.prepare() if self.workers is None else contender.prepare(self.workers)
        except ImportError as error:
            connection.send(str(error))
            return
        connection.send(None)
        while True:
            seconds, samples, elapsed = connection.recv(), 0, 0.0
            while not samples or elapsed < seconds:
                if contender.cold:
                    drop_from_cache(contender.cold())
                getattr(run, "set_up", lambda: None)()
                started = self._clock()
                samples += run()
                elapsed += self._clock() - started
            connection.send((samples / elapsed, elapsed))

    def _signal(self, number: int) -> None:
        assert self._process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _pause(self) -> None:
        self._signal(signal.SIGSTOP)
        self._paused_at = time.perf_counter()

    def begin(self, seconds: float) -> None:
        self._connection.send(seconds)

    def take_turn(self, seconds: float | None) -> bool:
        """Whether it has finished its repeat."""
        self._paused.value += time.perf_counter() - self._paused_at
        self._signal(signal.SIGCONT)
        is_finished = self._connection.poll(seconds)
        self._pause()
        if is_finished:
            self.rate, self.elapsed = self._connection.recv()
        return is_finished

    def end(self) -> None:
        if not self._connection.closed:
            self._signal(signal.SIGKILL)
            self._process.kill()  # In case it has no group yet.
            self._process.join()
            self._connection.close()


def _race(entrants: Sequence[_Entrant], seconds: float, waits: bool) -> None:
    """One repeat of each. A slower one gets longer turns, so that all meet the same spells of a noisy machine."""
    expected = {each: max(each.elapsed, seconds, TURN_SECONDS) for each in entrants}
    shortest = min(expected.values(), default=1)
    turns = {each: None if waits else TURN_SECONDS * total / shortest for each, total in expected.items()}
    for entrant in entrants:
        entrant.begin(seconds)
    while turns:
        turns = {entrant: turn for entrant, turn in turns.items() if not entrant.take_turn(turn)}


def _finalists(entrants: Sequence[_Entrant], seconds: float, waits: bool) -> list[_Entrant]:
    """The worker counts that may be the best. A short race proves little, but is cheap to keep running."""
    _race(entrants, 0, waits)  # Warms the caches, and compiles what needs it.
    is_short = min(each.elapsed for each in entrants) < LONG_RUN_SECONDS
    if len(entrants) > 1 and (is_short or entrants[0].contender.compiles):
        _race(entrants, seconds, waits)
    enough = max(each.rate for each in entrants) * (CLOSE_RATIO if is_short else 1)
    for entrant in entrants:
        if entrant.rate < enough:
            entrant.end()
    return [each for each in entrants if each.rate >= enough]


def measure(contenders: Sequence[Contender], repeats: int, seconds: float, waits: bool) -> dict[str, Result]:
    """Work that `waits` on a disk or network would go on while paused, so it has whole repeats for turns."""
    results: dict[str, list[Result]] = {}
    running: dict[_Entrant, Result] = {}
    with contextlib.ExitStack() as stack:
        for contender in contenders:
            entrants = []
            for workers in contender.worker_counts or [None]:
                entrants.append(entrant := _Entrant(contender, workers))
                stack.callback(entrant.end)
                if missing := entrant.prepare():
                    results[contender.name] = [Result(missing=missing)]
                    break
            else:
                finalists = {each: Result(workers=each.workers) for each in _finalists(entrants, seconds, waits)}
                results[contender.name] = list(finalists.values())
                running |= finalists
        for _ in range(repeats):
            _race(list(running), seconds, waits)
            for entrant, result in running.items():
                result.rates.append(entrant.rate)
    return {name: max(each, key=lambda result: result.missing or result.median) for name, each in results.items()}
