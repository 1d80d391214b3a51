"""The loop that writes a store for `convert` and `save`: threads load runs of rows, which are added in order."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from chunkstore.core import Field, Indices, LargeImage, Shape, run_in_order
from chunkstore.fields import Values, stored_value
from chunkstore.writing.builder import Builder

T = TypeVar("T")

RUN_BYTES = 8 * 1024 * 1024
IN_FLIGHT_BYTES = 2 * 1024**3  # Very large samples are loaded on fewer threads, to stay within this.
TINY_ROW_BYTES = 8 * 1024  # The work on a smaller row is nearly all Python, and holds the GIL.
WAITING_SECONDS = 0.0004  # A tiny row that takes longer has waited for a disk or a network.
SLOW_JOBS = 2  # In a row. One alone may have imported a decoder, or lost its core for a moment.


@dataclass
class Run:
    """A run of consecutive samples, in their stored form."""

    count: int
    values: dict[str, Values] = field(default_factory=dict)
    shapes: dict[str, Sequence[Shape]] = field(default_factory=dict)  # The decoded shapes of encoded images.
    skipped: Sequence[tuple[str, str]] = ()

    def put(self, name: str, kind: Field, values: Any, shapes: Sequence[Shape] | None = None) -> None:
        """Add one field's values as a dataset gives them. With `shapes`, the values are the bytes of image files."""
        if shapes is not None:
            self.values[name], self.shapes[name] = [np.frombuffer(file, np.uint8) for file in values], shapes
        elif isinstance(kind.dtype, str):
            self.values[name] = [stored_value(kind, value) for value in values]
        elif isinstance(values, np.ndarray):
            self.values[name] = np.ascontiguousarray(values)
        else:
            self.values[name] = [
                value if isinstance(value, np.ndarray | LargeImage) else stored_value(kind, value) for value in values
            ]


def cut_runs(sizes: Indices, most_rows: int, start: int = 0, multiple: int = 1) -> Iterator[range]:
    """Cut rows into runs of about `RUN_BYTES`. Every run but the last ends at a multiple of `multiple`."""
    ends = np.cumsum(sizes)
    while start < len(ends):
        stop = min(int(np.searchsorted(ends, ends[start] + RUN_BYTES)), start + most_rows)
        stop = min(-(-stop // multiple) * multiple, len(ends))
        yield range(start, stop)
        start = stop


def run_small_jobs(
    threads: Executor, jobs: Iterable[Callable[[], T]], ahead: int, rows_each: int
) -> Generator[T, None, None]:
    """Run jobs of tiny rows in this thread, and move to the pool only if they turn out to wait for I/O.

    Threads that hand the GIL to one another at every system call are slower than one thread alone.
    """
    jobs, slow_jobs = iter(jobs), 0
    while slow_jobs < SLOW_JOBS and (job := next(jobs, None)):
        started = time.perf_counter()
        result = job()
        slow_jobs = slow_jobs + 1 if time.perf_counter() - started > rows_each * WAITING_SECONDS else 0
        yield result
    yield from run_in_order(threads, jobs, ahead)


def write_runs(
    builder: Builder,
    load: Callable[[range], Run],
    sizes: Indices,
    threads: Executor,
    *,
    workers: int,
    most_rows: int,
    start: int = 0,
    multiple: int = 1,
    written: Callable[[range], None] = lambda rows: None,
) -> None:
    """Load and add the rows from `start` on. `sizes` has the bytes that each row takes while it is loaded."""
    largest = int(sizes.max(initial=0))
    ahead = max(1, min(2 * workers + 2, IN_FLIGHT_BYTES // max(RUN_BYTES, largest * multiple)))
    jobs = (partial(lambda rows: (rows, load(rows)), rows) for rows in cut_runs(sizes, most_rows, start, multiple))
    is_tiny = largest <= TINY_ROW_BYTES and largest * most_rows < RUN_BYTES // 8
    results = run_small_jobs(threads, jobs, ahead, most_rows) if is_tiny else run_in_order(threads, jobs, ahead)
    with contextlib.closing(results):
        for rows, run in results:
            builder.add(run.count, run.values, run.shapes)
            builder.skipped += run.skipped
            written(rows)
