"""Where the time of a batch goes, and what to try about it."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from chunkstore.core import Indices, printable, wait_for_result
from chunkstore.datasets import View
from chunkstore.io import system
from chunkstore.loading.batches import Recipe, raise_failures
from chunkstore.loading.epoch import Job
from chunkstore.loading.parallel.workers import Workers
from chunkstore.loading.stream import Stream
from chunkstore.pixels import LazyImages
from chunkstore.transforms import Batch, BuiltIn, Pacer, Pipeline, Views

READ, BUILT_INS, COLLATE, COLLATE_FN, CONVERT = "read", "built-in transforms", "collate", "collate_fn", "convert"
BAR_WIDTH = 30
WAITING_SHARE = 0.1  # A stage that uses a core for less of its time than this is waiting for something.
GIL_BOUND_SHARE = 0.7  # If batches come faster than this fraction of the time in Python, the GIL is not the limit.
MAX_EPOCHS = 100  # A short epoch is run again, up to this often, to fill the count of batches.


class Stopwatch:
    """Times nested stages. A stage is not charged for the time of those within it."""

    def __init__(self, outermost: str) -> None:
        self._stage = outermost
        self.restart()

    def restart(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.core_seconds: dict[str, float] = defaultdict(float)
        self._since = time.perf_counter(), time.thread_time()

    def switch(self, stage: str) -> str:
        """Returns the stage that was running."""
        before, now = self._stage, (time.perf_counter(), time.thread_time())
        self.seconds[before] += now[0] - self._since[0]
        self.core_seconds[before] += now[1] - self._since[1]
        self._stage, self._since = stage, now
        return before

    def call(self, stage: str, function: Callable[..., Any], *arguments: Any) -> Any:
        before = self.switch(stage)
        try:
            return function(*arguments)
        finally:
            self.switch(before)

    def iterate(self, stage: str, items: Iterator[Any]) -> Iterator[Any]:
        while (item := self.call(stage, next, items, None)) is not None:
            yield item


class _TimedSource:
    """Wraps an `ImageSource`, to count as reading what is fetched while the built-in transforms run."""

    def __init__(self, source: Any, watch: Stopwatch) -> None:
        self._source, self._watch = source, watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def fetch(self, *arguments: Any) -> Iterator[Any]:
        return self._watch.iterate(READ, self._watch.call(READ, self._source.fetch, *arguments))


@dataclass(frozen=True, kw_only=True)
class _TimedRecipe(Recipe):
    watch: Stopwatch
    adapters: str  # The name of the stage for adapters and other built-ins that run sample by sample.

    def read(self, view: View, indices: Indices, lazy: bool) -> dict[str, Any]:
        columns: dict[str, Any] = self.watch.call(READ, super().read, view, indices, lazy)
        for name, column in columns.items():
            if isinstance(column, LazyImages):
                sources: Any = tuple(_TimedSource(each, self.watch) for each in column.sources)
                columns[name] = replace(column, sources=sources)
        return columns

    def finish(self, parts: list[Batch], stored: Any, batch_size: int, pace: Pacer = iter) -> list[Any]:
        return super().finish(parts, stored, batch_size, partial(self.watch.iterate, self.adapters))

    def collate(self, parts: list[Batch], batch_size: int) -> Any:
        return self.watch.call(COLLATE_FN if self.collate_fn else COLLATE, super().collate, parts, batch_size)

    def hand_off(self, batch: Any) -> Any:
        batch = self.watch.call(CONVERT, super().hand_off, batch)
        if self.converter.copies_to_gpu:
            batch = self.watch.call(CONVERT, self.converter.start_copy, batch)
        return self.watch.call(CONVERT, self.converter.in_caller, batch)


def _name(transform: object) -> str:
    transform = getattr(transform, "func", transform)
    return str(getattr(transform, "__name__", type(transform).__name__))


def _name_rest(transforms: Sequence[object]) -> str:
    """The stage that is charged the time that no other claims. Named views run users' functions within it."""
    if any(isinstance(each, Views) and Pipeline([each]).has_functions for each in transforms):
        return Views.__name__
    return BUILT_INS if any(isinstance(each, BuiltIn) for each in transforms) else COLLATE


def _time_recipe(recipe: Recipe, watch: Stopwatch) -> _TimedRecipe:
    steps: list[Any] = list(recipe.pipeline.transforms)
    adapters = [_name(each) for each in steps if isinstance(each, BuiltIn) and Pipeline([each]).has_functions]
    taken = {READ, COLLATE, COLLATE_FN, CONVERT}
    for at, step in enumerate(steps):
        if not isinstance(step, BuiltIn):
            taken.add(stage := f"{_name(step)} (transform {at})" if _name(step) in taken else _name(step))
            steps[at] = partial(watch.call, stage, step)
            steps[at].__name__ = stage
    parts = vars(replace(recipe, pipeline=Pipeline(steps)))
    return _TimedRecipe(**parts, watch=watch, adapters=" and ".join(dict.fromkeys(adapters)) or COLLATE)


def _run(job: Job) -> int:
    """Returns how many batches it made."""
    return len(raise_failures(job.run()))


def _take_jobs(jobs: Iterator[Job], batches: int, least: int = 1) -> Iterator[Job]:
    for number, job in enumerate(jobs, 1):
        yield job
        if (batches := batches - job.batch_count) <= 0 and number >= least:
            return


def _plan_dry_runs(stream: Stream, recipe: Recipe, first: int) -> Iterator[Job]:
    return (job for later in range(first, first + MAX_EPOCHS) for job in stream.plan_dry_run(recipe, later))


def profile(stream: Stream, batches: int) -> dict[str, float]:
    """Prints the report, and returns the milliseconds that a batch spends in each stage."""
    watch = Stopwatch(outermost := _name_rest(stream.recipe.pipeline.transforms))
    jobs = _plan_dry_runs(stream, _time_recipe(stream.recipe, watch), 0)
    _run(next(jobs))  # A warm-up, since files are opened and modules imported only once.
    jobs_to_time = list(_take_jobs(jobs, batches))
    watch.restart()
    count = sum(map(_run, jobs_to_time))
    watch.switch(outermost)
    run_in_order = sorted(watch.seconds, key=lambda each: {READ: 0, COLLATE: 2, COLLATE_FN: 2, CONVERT: 3}.get(each, 1))
    stages = {stage: 1000 * watch.seconds[stage] / count for stage in run_in_order}
    total, width, options = sum(stages.values()), max(map(len, stages)), stream.options
    lines = [f"Milliseconds a batch in one thread, over {count:,} batches:"]
    for stage, cost in stages.items():
        lines.append(f"  {stage:{width}} {cost:9.2f} {cost / total:4.0%}  {'#' * round(BAR_WIDTH * cost / total)}")
    interval = total
    if workers := stream.make_workers():
        interval = 1000 * _time_workers(stream, workers, batches)
        lines.append(f"With {options.describe()}, a batch comes every {interval:.2f} ms, against {total:.2f} in one.")
    waiting = {stage for stage in stages if watch.core_seconds[stage] < WAITING_SHARE * watch.seconds[stage]}
    python = {stage: stages[stage] for stage in stages.keys() - waiting - {READ, BUILT_INS, COLLATE, CONVERT}}
    # Threads take turns at Python code, so it may set the pace even where another stage takes longer.
    cores, in_python = min(options.worker_count, system.core_count()), sum(python.values())
    is_gil_bound = not options.processes and interval > GIL_BOUND_SHARE * in_python
    candidates = python if is_gil_bound and in_python * cores > total else stages
    slowest = max(candidates, key=stages.__getitem__)
    lines += [
        f"The stage that limits the rate is {slowest}.",
        _advise(stream, slowest, slowest in waiting, is_gil_bound),
    ]
    print("\n".join(printable(line.rstrip()) for line in lines))
    return stages


def _time_workers(stream: Stream, workers: Workers, batches: int) -> float:
    """Seconds a batch, once the workers have started. It reads later epochs, whose samples are not yet cached."""
    jobs, count = _plan_dry_runs(stream, stream.recipe, 1), stream.options.worker_count

    def run(chosen: Iterable[Job]) -> int:
        futures = [workers.submit(partial(_run, job)) for job in chosen]
        return sum(map(wait_for_result, futures))

    try:
        run(itertools.islice(jobs, count))
        chosen, start = list(_take_jobs(jobs, batches, 2 * count)), time.perf_counter()
        made = run(chosen)
        return (time.perf_counter() - start) / made
    finally:
        workers.stop()


def _advise(stream: Stream, stage: str, waits: bool, is_gil_bound: bool) -> str:
    costs = stream.view.costs
    if stage == READ and costs.waits:
        return 'Reading waits for the network. Try more num_workers, cache_dir, preload=True or shuffle="block".'
    if stage == READ and waits:
        return 'Reading waits for the disk, or for a free core. Try more num_workers, preload=True or shuffle="block".'
    if stage == READ and costs.decodes:
        return "Decoding takes the time. Put a crop first, convert with --resize, or convert without --keep-encoded."
    if stage == READ:
        return "Try fewer fields, a crop first, a larger batch_size or, if the store is compressed, preload=True."
    if stage == BUILT_INS:
        return "They run on every core. Put crops and resizing first and Normalize last, or convert with --resize."
    if stage == COLLATE:
        return "Try a larger batch_size, leaving out fields, or giving the samples one size so that none is padded."
    if stage == CONVERT:
        return "Try fewer fields or a narrower dtype: keep uint8 and normalise on the device, or Cast to float16."
    if waits:
        return "It mostly waits, so try more num_workers."
    if is_gil_bound:
        return "Python code holds the GIL, so threads take turns at it. Try processes=True, or a built-in transform."
    return "It runs on several cores already. Try a built-in transform in its place, or a crop before it."
