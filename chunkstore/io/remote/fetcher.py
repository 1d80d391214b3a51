"""One queue for all of the process's requests, served by daemon threads so that exit never waits for them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from chunkstore.io import system
from chunkstore.io.remote.clients import request_limit
from chunkstore.io.remote.connection import check_not_forked
from chunkstore.io.waiting import check_cancelled, give_up_when, wait_for

T = TypeVar("T")
Source = Callable[[int, int], Any]  # Gives the bytes of one file from a start to a stop.
Span = tuple[int, int]

MAX_JOINED_BYTES = 1024 * 1024  # Beyond this a request is mostly transfer, and joining only delays its first part.
IDLE_SECONDS = 0.25  # Longer than the gap between two batches. Idle threads then exit by themselves.


@dataclass(eq=False)
class _Call:
    results: list[Any]
    left: int
    error: BaseException | None = None
    done: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False, slots=True)
class RangeRequest:
    source: Source
    start: int
    stop: int
    callers: list[tuple[_Call, int]]  # Each with the position for the result.


class Fetcher:
    """Fetches a range once however many threads want it, and merges adjacent queued ranges into one request."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._work_came = threading.Condition(self._lock)
        self._requests: dict[tuple[Source, int, int], RangeRequest] = {}  # Queued or in flight.
        self._queue: OrderedDict[RangeRequest, None] = OrderedDict()
        self._by_start: dict[tuple[Source, int], RangeRequest] = {}  # Queued requests only.
        self._by_stop: dict[tuple[Source, int], RangeRequest] = {}
        self._threads: set[threading.Thread] = set()
        self._busy = 0

    def call(self, work: Callable[[], T]) -> T:
        """Run any request on a fetch thread, so that the wait can be interrupted. obstore's own calls cannot be."""
        result: T = self.fetch(lambda start, stop: work(), [(0, 0)])[0]
        return result

    def fetch(self, source: Source, spans: Sequence[Span]) -> list[Any]:
        if not spans:
            return []
        check_not_forked()
        check_cancelled()
        call = _Call([None] * len(spans), len(spans))
        try:
            with self._lock:
                for position, (start, stop) in enumerate(spans):
                    self._enqueue(source, start, stop).callers.append((call, position))
                self._work_came.notify(len(spans))
            self._add_threads()
            wait_for(call.done)
            if call.error is not None:
                raise call.error
        except BaseException:
            self._withdraw(call)
            raise
        return call.results

    def _enqueue(self, source: Source, start: int, stop: int) -> RangeRequest:
        if (request := self._requests.get((source, start, stop))) is None:
            request = self._requests[source, start, stop] = RangeRequest(source, start, stop, [])
            self._queue[request] = None
            if start < stop:
                self._by_start[source, start] = self._by_stop[source, stop] = request
        return request

    @system.explain_shortages()
    def _add_threads(self) -> None:
        while True:
            thread = threading.Thread(target=self._serve, name="chunkstore-fetch", daemon=True)
            try:
                with self._lock:
                    if len(self._threads) >= min(request_limit(), self._busy + len(self._queue)):
                        return
                    self._threads.add(thread)
                thread.start()
            except BaseException as error:  # Even after Ctrl-C, no thread may be counted that does not run.
                self._threads.discard(thread)
                if isinstance(error, RuntimeError) and self._threads:  # The system allows no more.
                    return
                raise

    def _withdraw(self, call: _Call) -> None:
        with self._lock:
            for key, request in list(self._requests.items()):
                request.callers = [caller for caller in request.callers if caller[0] is not call]
                if not request.callers:
                    del self._requests[key]
                    self._dequeue(request)

    def _dequeue(self, request: RangeRequest) -> RangeRequest:
        self._queue.pop(request, None)
        if self._by_start.get((request.source, request.start)) is request:
            del self._by_start[request.source, request.start]
        if self._by_stop.get((request.source, request.stop)) is request:
            del self._by_stop[request.source, request.stop]
        return request

    def _next_run(self) -> list[RangeRequest]:
        """Dequeue the oldest request and those adjacent to it, in file order."""
        run = [self._dequeue(next(iter(self._queue)))]
        source = run[0].source
        while (after := self._by_start.get((source, run[-1].stop))) and after.stop - run[0].start <= MAX_JOINED_BYTES:
            run.append(self._dequeue(after))
        while (ahead := self._by_stop.get((source, run[0].start))) and run[-1].stop - ahead.start <= MAX_JOINED_BYTES:
            run.insert(0, self._dequeue(ahead))
        return run

    def _serve(self) -> None:
        run: list[RangeRequest] = []
        give_up_when(lambda: not any(request.callers for request in run))
        while True:
            with self._lock:
                if not self._work_came.wait_for(self._queue.__len__, IDLE_SECONDS):
                    self._threads.discard(threading.current_thread())
                    return
                run += self._next_run()
                self._busy += 1
            self._fulfil(run)
            run.clear()

    def _fulfil(self, run: list[RangeRequest]) -> None:
        first, failure = run[0].start, None
        try:
            data = run[0].source(first, run[-1].stop)
            results = [data] if len(run) == 1 else [data[each.start - first : each.stop - first] for each in run]
        except BaseException as error:  # A panic in obstore is no Exception.
            results, failure = [None] * len(run), error
        with self._lock:
            self._busy -= 1
            for request, result in zip(run, results, strict=True):
                if request.callers:  # Otherwise it was withdrawn, and a new request may have its key.
                    del self._requests[request.source, request.start, request.stop]
                for call, position in request.callers:
                    call.results[position], call.left, call.error = result, call.left - 1, call.error or failure
                    if failure is not None or not call.left:
                        call.done.set()


FETCHER = Fetcher()
