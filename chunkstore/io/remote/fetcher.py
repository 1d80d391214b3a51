"""The requests of all the threads that read one store, made by threads that nobody has to wait for."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from chunkstore.io.remote.connection import check_not_forked
from chunkstore.io.waiting import check_wanted, give_up_when, wait_for

T = TypeVar("T")
Source = Callable[[int, int], Any]  # Gives the bytes of one file from a start to a stop.
Span = tuple[int, int]

REQUESTS_IN_FLIGHT = 128  # Each takes a thread and a connection.
MAX_JOINED_BYTES = 1024 * 1024  # Beyond this a request is mostly transfer, and joining only delays its first part.
IDLE_SECONDS = 0.25  # A thread outlasts the gap between two batches, and need not be stopped by anyone.


@dataclass(eq=False)
class _Call:
    results: list[Any]
    left: int
    error: BaseException | None = None
    done: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False, slots=True)
class _Wish:
    source: Source
    start: int
    stop: int
    callers: list[tuple[_Call, int]]  # Each with the place for the result.


class Fetcher:
    """A range that several threads want is fetched once, and ranges that touch while they queue go as one request."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._work_came = threading.Condition(self._lock)
        self._wishes: dict[tuple[Source, int, int], _Wish] = {}  # Queued or in flight.
        self._queue: OrderedDict[_Wish, None] = OrderedDict()
        self._by_start: dict[tuple[Source, int], _Wish] = {}  # Of those in the queue.
        self._by_stop: dict[tuple[Source, int], _Wish] = {}
        self._threads: set[threading.Thread] = set()
        self._busy = 0

    def call(self, request: Callable[[], T]) -> T:
        """Make any request. obstore's calls cannot be interrupted, whereas this one can."""
        result: T = self.fetch(lambda start, stop: request(), [(0, 0)])[0]
        return result

    def fetch(self, source: Source, spans: Sequence[Span]) -> list[Any]:
        if not spans:
            return []
        check_not_forked()
        check_wanted()
        call = _Call([None] * len(spans), len(spans))
        try:
            with self._lock:
                for place, (start, stop) in enumerate(spans):
                    self._wish(source, start, stop).callers.append((call, place))
                self._work_came.notify(len(spans))
            self._add_threads()
            wait_for(call.done)
            if call.error is not None:
                raise call.error
        except BaseException:
            self._withdraw(call)
            raise
        return call.results

    def _wish(self, source: Source, start: int, stop: int) -> _Wish:
        if (wish := self._wishes.get((source, start, stop))) is None:
            wish = self._wishes[source, start, stop] = _Wish(source, start, stop, [])
            self._queue[wish] = None
            if start < stop:
                self._by_start[source, start] = self._by_stop[source, stop] = wish
        return wish

    def _add_threads(self) -> None:
        while self._lacks_a_thread():
            thread = threading.Thread(target=self._serve, name="chunkstore-fetch", daemon=True)
            try:
                with self._lock:
                    if len(self._threads) >= REQUESTS_IN_FLIGHT:
                        return
                    self._threads.add(thread)
                thread.start()
            except BaseException as error:  # Even after Ctrl-C, no thread may be counted that does not run.
                self._threads.discard(thread)
                if isinstance(error, RuntimeError) and self._threads:  # The system allows no more.
                    return
                raise

    def _lacks_a_thread(self) -> bool:
        with self._lock:
            return len(self._threads) < min(REQUESTS_IN_FLIGHT, self._busy + len(self._queue))

    def _withdraw(self, call: _Call) -> None:
        with self._lock:
            for key, wish in list(self._wishes.items()):
                wish.callers = [caller for caller in wish.callers if caller[0] is not call]
                if not wish.callers:
                    del self._wishes[key]
                    self._dequeue(wish)

    def _dequeue(self, wish: _Wish) -> _Wish:
        self._queue.pop(wish, None)
        if self._by_start.get((wish.source, wish.start)) is wish:
            del self._by_start[wish.source, wish.start]
        if self._by_stop.get((wish.source, wish.stop)) is wish:
            del self._by_stop[wish.source, wish.stop]
        return wish

    def _next_run(self) -> list[_Wish]:
        """The oldest wish, with those that touch it, in the file's order."""
        run = [self._dequeue(next(iter(self._queue)))]
        source = run[0].source
        while (after := self._by_start.get((source, run[-1].stop))) and after.stop - run[0].start <= MAX_JOINED_BYTES:
            run.append(self._dequeue(after))
        while (ahead := self._by_stop.get((source, run[0].start))) and run[-1].stop - ahead.start <= MAX_JOINED_BYTES:
            run.insert(0, self._dequeue(ahead))
        return run

    def _serve(self) -> None:
        run: list[_Wish] = []
        give_up_when(lambda: not any(wish.callers for wish in run))
        while True:
            with self._lock:
                if not self._work_came.wait_for(self._queue.__len__, IDLE_SECONDS):
                    self._threads.discard(threading.current_thread())
                    return
                run += self._next_run()
                self._busy += 1
            self._fulfil(run)
            run.clear()

    def _fulfil(self, run: list[_Wish]) -> None:
        first, failure = run[0].start, None
        try:
            data = run[0].source(first, run[-1].stop)
            results = [data] if len(run) == 1 else [data[wish.start - first : wish.stop - first] for wish in run]
        except BaseException as error:  # A panic in obstore is no Exception.
            results, failure = [None] * len(run), error
        with self._lock:
            self._busy -= 1
            for wish, result in zip(run, results, strict=True):
                if wish.callers:  # Or it was withdrawn, and another may have its place.
                    del self._wishes[wish.source, wish.start, wish.stop]
                for call, place in wish.callers:
                    call.results[place], call.left, call.error = result, call.left - 1, call.error or failure
                    if failure is not None or not call.left:
                        call.done.set()
