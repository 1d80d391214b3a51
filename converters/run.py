"""Running a conversion: list the samples, plan, begin or resume the store, write with commits, and publish."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, LargeImage, StoreError, UsageError, byte_size, packing_text, run_in_order
from chunkstore.fields import check_tiles
from chunkstore.io import PathLike, Threads, system
from chunkstore.writing import Builder, backend_for, run_small_jobs, write_runs
from converters import distributed
from converters.checkpoint import Checkpoint
from converters.images import BadFileError, ParallelMap
from converters.inputs import Scratch, check_sources, open_input, store_manifest
from converters.layouts import list_samples
from converters.options import Options
from converters.plan import StorePlan, Target
from converters.planning import make_plan
from converters.report import Report

COMMIT_SECONDS = 5.0  # The most work that a crash loses, beside what is in flight.
FIRST_COMMIT_SECONDS = 1.0
FILES_PER_JOB = 32  # Few enough to keep every thread busy to the end.
ARRAY_ROWS_PER_JOB = 4096
REMOTE_JOBS_AHEAD = 1024  # Enough to keep a large cluster busy.
PROBED_ROWS = 8
PROBED_VALUES = 1024 * 1024


@dataclass(frozen=True)
class Outcome:
    added: int
    length: int
    skipped: Sequence[tuple[str, str]]


def run(sources: Sequence[PathLike], dest: PathLike, options: Options, report: Report) -> Outcome:
    _check_backend(dest, options)
    names = check_sources(sources, dest)
    mode = "a" if options.append else "w" if options.overwrite else "x"
    with contextlib.closing(Builder(dest, mode, options.compression, options.workers)) as builder:
        before = (builder.existing.length, len(builder.existing.skipped)) if builder.existing else (0, 0)
        target = Target.of(builder.name, builder.compression, builder.existing)
        with _open_plan(names, dest, target, options, report) as (plan, threads, run_jobs):
            checkpoint = Checkpoint(plan, options)
            try:
                _begin(builder, plan, checkpoint, options, report)
                _write(plan, builder, checkpoint, threads, run_jobs, options, report)
            except BadFileError as error:
                raise error.with_advice() from None
            report.note_warnings()
            if len(plan) and builder.length == before[0]:
                raise DataError("no sample is left: {}: {}".format(*builder.skipped[-1]))
            builder.finish(None if builder.existing else checkpoint.record())
    return Outcome(builder.length - before[0], builder.length, builder.skipped[before[1] :])


def dry_run(sources: Sequence[PathLike], dest: PathLike | None, options: Options, report: Report) -> StorePlan:
    """Plan a conversion on this machine, and write nothing. The plan describes the store, and cannot load rows."""
    if dest is not None:
        _check_backend(dest, options)
    path = Path(dest or "").expanduser()
    manifest = store_manifest(path) if dest is not None and options.append and path.exists() else None
    folder = path.parent if dest is not None and path.parent.is_dir() else Path(tempfile.gettempdir())
    target, local = Target.of(dest, options.compression, manifest), replace(options, scheduler=None, executor=None)
    with _open_plan(check_sources(sources, dest), folder / "dry-run", target, local, report) as (plan, _, _):
        return plan


def _check_backend(dest: PathLike, options: Options) -> None:
    if backend_for(dest) != "zarr" and options.is_distributed:
        raise UsageError(
            "an HDF5 file has one writer, so a distributed conversion needs a .zarr destination; "
            "afterwards, `chunkstore convert out.zarr out.h5` makes the HDF5 file"
        )


@contextlib.contextmanager
def _open_plan(
    names: Sequence[str], beside: PathLike, target: Target, options: Options, report: Report
) -> Iterator[tuple[StorePlan, Executor, ParallelMap]]:
    """Yield the plan and the threads and workers that run it. Archives are unpacked next to the path `beside`."""
    if any(map(packing_text, target.fields.values())):  # New numbers stay packed, as the stored ones are.
        options = replace(options, stored_values=True)
    workers = options.workers or system.core_count()
    with (
        contextlib.closing(Scratch(beside, options.is_distributed, report, options.encoding)) as scratch,
        Threads(workers, "chunkstore-convert") as threads,
        distributed.connect(options) as remote,
    ):

        def run_jobs(jobs: Iterable[Callable[[], Any]], rows_each: int) -> Iterable[Any]:
            if remote:
                return run_in_order(remote, jobs, REMOTE_JOBS_AHEAD)
            return run_small_jobs(threads, jobs, 2 * workers, rows_each)

        inputs = [open_input(name, scratch) for name in names]
        yield make_plan(list_samples(inputs, options, report), target, run_jobs), threads, run_jobs


def _begin(builder: Builder, plan: StorePlan, checkpoint: Checkpoint, options: Options, report: Report) -> None:
    builder.appended_at = plan.appended_at
    if (interrupted := builder.interrupted()) and interrupted.progress:
        obstacle = checkpoint.restore(interrupted.progress)
        if obstacle is None:
            _check_space(plan, builder, checkpoint.done, builder.staging.nbytes())
            builder.resume(interrupted)
            report.note(f"resuming the unfinished conversion, after {checkpoint.done:,} of {len(plan):,} samples")
            return
        if not options.overwrite:
            raise StoreError(
                f"a conversion to {builder.name} is unfinished, but {obstacle}; pass --overwrite to start afresh"
            )
        builder.discard_interrupted()
    _check_space(plan, builder, 0, 0)
    if builder.existing:
        check_tiles(plan.fields, builder.existing.fields)
        builder.extend_existing(
            {name: field.classes for name, field in plan.fields.items() if field.classes is not None}
        )
        builder.skipped += plan.skipped
    else:
        builder.skipped += plan.skipped
        builder.start(plan.fields, plan.encoded, checkpoint.record(), plan.ragged_shapes())


def _check_space(plan: StorePlan, builder: Builder, done: int, staged: int) -> None:
    needed, free = int(plan.stored_bytes[done:].sum()) - staged, builder.free_bytes()
    if needed > free and builder.compression != "none" and not plan.encoded:
        rows = np.unique(np.linspace(done, len(plan) - 1, PROBED_ROWS).astype(int)).tolist()
        raw = packed = 1
        for values in (values for row in rows for values in plan.load(range(row, row + 1)).values.values()):
            for value in (_probe_values(each) for each in values if each.nbytes > 1024):
                raw += value.nbytes
                packed += builder.packed_bytes(value)
        needed = needed * packed // raw
    if needed > free:
        raise StoreError(
            f"{builder.name} needs about {byte_size(needed)}, and its disk has {byte_size(free)} free; "
            "see --keep-encoded, --compression and --resize"
        )


def _probe_values(value: Array | LargeImage) -> Array:
    if isinstance(value, LargeImage):  # From its middle, since the edges of a slide are blank.
        regions = list(value.regions())
        value = value[regions[len(regions) // 2]]
    return value.ravel()[:PROBED_VALUES]


def _write(
    plan: StorePlan,
    builder: Builder,
    checkpoint: Checkpoint,
    threads: Executor,
    run_jobs: ParallelMap,
    options: Options,
    report: Report,
) -> None:
    if options.is_distributed and not checkpoint.done:
        distributed.write_images(plan, builder, run_jobs, report)
        plan = replace(plan, images={})
    # An append is all or nothing. So are the labels of a distributed run, whose images are already in the store.
    may_commit = not (builder.existing or options.is_distributed)
    next_commit = time.monotonic() + min(FIRST_COMMIT_SECONDS, COMMIT_SECONDS)

    def written(rows: range) -> None:
        nonlocal next_commit
        checkpoint.advance(rows.stop)
        report.advance(len(rows))
        if may_commit and time.monotonic() >= next_commit:
            builder.commit(checkpoint.record())
            next_commit = time.monotonic() + COMMIT_SECONDS

    report.stage("Converting", len(plan), checkpoint.done)
    has_files = any(each.source.field is None for each in plan.images.values())
    write_runs(
        builder,
        plan.load,
        plan.work_bytes,
        threads,
        workers=options.workers or system.core_count(),
        most_rows=FILES_PER_JOB if has_files else ARRAY_ROWS_PER_JOB,
        start=checkpoint.done,
        multiple=plan.row_multiple,
        written=written,
    )
