"""Carrying out a conversion: plan it, resume or begin the store, write in commits, publish."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from chunkstore.core import DataError, StoreError, UsageError, as_bytes, byte_size, in_order
from chunkstore.io import PathLike, system
from chunkstore.storage import ROOT_DOCUMENTS, backend_for, codecs
from chunkstore.writing import Builder
from converters import distributed
from converters.array_plan import ArrayPlan
from converters.array_sources import idx_source, store_source
from converters.file_plan import FilePlan
from converters.idx import is_idx
from converters.options import Options
from converters.plan import Plan
from converters.progress import Progress
from converters.report import Report

COMMIT_SECONDS = 5.0  # The most work that a crash loses, beside what is in flight.
FIRST_COMMIT_SECONDS = 1.0
JOB_BYTES = 8 * 1024 * 1024
IN_FLIGHT_BYTES = 2 * 1024**3  # Very large samples are decoded on fewer threads, to stay within this.
REMOTE_JOBS_AHEAD = 1024  # Enough to keep a large cluster busy.
PROBED_ROWS = 8


@dataclass(frozen=True)
class Outcome:
    added: int
    length: int
    skipped: Sequence[tuple[str, str]]


def run(sources: Sequence[PathLike], dest: PathLike, options: Options, report: Report) -> Outcome:
    if backend_for(dest) != "zarr" and options.is_distributed:
        raise UsageError(
            "an HDF5 file has one writer, so a distributed conversion needs a .zarr destination; "
            "afterwards, `chunkstore convert out.zarr out.h5` makes the HDF5 file"
        )
    _check_sources(sources, dest)
    workers = options.workers or system.core_count()
    builder = Builder(dest, "a" if options.append else "w" if options.overwrite else "x", options.compression, workers)
    with contextlib.ExitStack() as stack:
        stack.callback(builder.close)
        threads = stack.enter_context(ThreadPoolExecutor(workers, "chunkstore-convert"))
        remote = stack.enter_context(distributed.connected(options)) if options.is_distributed else None
        plan = _plan(sources, options, builder, remote or threads, REMOTE_JOBS_AHEAD if remote else 2 * workers, report)
        before = (builder.existing.length, len(builder.existing.skipped)) if builder.existing else (0, 0)
        progress = Progress(plan, builder.compression, options)
        _begin(builder, plan, progress, options, report)
        if remote is not None and isinstance(plan, FilePlan):
            distributed.write(plan, builder, remote, REMOTE_JOBS_AHEAD, report)
            progress.advance(len(plan))
        else:
            _write(plan, builder, progress, threads, workers, report)
        if len(plan) and builder.length == before[0]:
            raise DataError("no sample is left: {}: {}".format(*builder.skipped[-1]))
        distributed.remove_staging(builder.destination.partial)
        builder.finish(None if builder.existing else progress.record())
    return Outcome(builder.length - before[0], builder.length, builder.skipped[before[1] :])


def _check_sources(sources: Sequence[PathLike], dest: PathLike) -> None:
    if not sources:
        raise UsageError("give at least one SOURCE")
    seen = set()
    for source in (source for source in sources if "://" not in os.fspath(source)):
        path = Path(source).expanduser().resolve()
        if not path.exists():
            raise DataError(f"{os.fspath(source)} does not exist")
        if path.is_relative_to(Path(dest).expanduser().resolve()):
            raise UsageError(f"{os.fspath(source)} is the destination, or lies within it; convert to another path")
        if path in seen:
            raise UsageError(f"{os.fspath(source)} is given twice")
        seen.add(path)


def _is_folder_of_files(source: PathLike) -> bool:
    path = Path(source).expanduser()
    return path.is_dir() and not any((path / name).exists() for name in ROOT_DOCUMENTS)


def _plan(
    sources: Sequence[PathLike], options: Options, builder: Builder, executor: Executor, ahead: int, report: Report
) -> Plan:
    if all(map(_is_folder_of_files, sources)):
        roots = [Path(source).expanduser() for source in sources]
        return FilePlan(roots, options, builder.existing, partial(in_order, executor, ahead=ahead), report)
    source = next(source for source in sources if not _is_folder_of_files(source))
    if len(sources) > 1:
        raise UsageError(
            f"{os.fspath(source)} is not a folder of images, so it must be the only SOURCE; add others with --append"
        )
    options.refuse(["scheduler", "executor"], "applies to folders of images")
    path = Path(source).expanduser()
    arrays = idx_source(path, options) if path.is_file() and is_idx(path) else store_source(source, options)
    return ArrayPlan(arrays, options, builder.existing)


def _begin(builder: Builder, plan: Plan, progress: Progress, options: Options, report: Report) -> None:
    if (interrupted := builder.interrupted()) and interrupted.progress:
        obstacle = progress.restore(interrupted.progress)
        if obstacle is None:
            _check_space(plan, builder, progress.done, distributed.staged_bytes(builder.destination.partial))
            builder.resume(interrupted)
            report.note(f"resuming the unfinished conversion, after {progress.done:,} of {len(plan):,} samples")
            return
        if not options.overwrite:
            raise StoreError(
                f"a conversion to {builder.name} is unfinished, but {obstacle}; pass --overwrite to start afresh"
            )
        builder.discard_interrupted()
    _check_space(plan, builder, 0, 0)
    if builder.existing:
        builder.extend_existing(
            {name: field.classes for name, field in plan.fields.items() if field.classes is not None}
        )
        builder.skipped += plan.skipped
    else:
        builder.skipped += plan.skipped
        builder.start(plan.fields, plan.encoded, progress.record())


def _check_space(plan: Plan, builder: Builder, done: int, staged: int) -> None:
    needed, free = int(plan.stored_bytes[done:].sum()) - staged, shutil.disk_usage(builder.destination.path.parent).free
    if needed > free and builder.compression != "none" and not plan.encoded:
        rows = np.unique(np.linspace(done, len(plan) - 1, PROBED_ROWS).astype(int)).tolist()
        raw = packed = 1
        for values in (values for row in rows for values in plan.load(range(row, row + 1)).columns.values()):
            for value in (np.asarray(each).ravel()[: JOB_BYTES // 8] for each in values if each.nbytes > 1024):
                raw += value.nbytes
                packed += len(codecs.encode(as_bytes(value), value.itemsize, builder.compression, hdf5=True))
        needed = needed * packed // raw
    if needed > free:
        raise StoreError(
            f"{builder.name} needs about {byte_size(needed)}, and its disk has {byte_size(free)} free; "
            "see --keep-encoded, --compression and --resize"
        )


def _job_rows(plan: Plan, start: int) -> Iterator[range]:
    ends = np.cumsum(plan.work_bytes)
    while start < len(plan):
        stop = int(np.searchsorted(ends, ends[start] + JOB_BYTES))
        stop = -(-max(start + 1, min(stop, start + plan.rows_per_job)) // plan.row_multiple) * plan.row_multiple
        yield range(start, min(stop, len(plan)))
        start = stop


def _write(plan: Plan, builder: Builder, progress: Progress, threads: Executor, workers: int, report: Report) -> None:
    system.keep_freed_memory()
    report.stage("Converting", len(plan), progress.done)
    largest_job = max(JOB_BYTES, int(plan.work_bytes.max(initial=0)) * plan.row_multiple)
    ahead = max(1, min(2 * workers + 2, IN_FLIGHT_BYTES // largest_job))
    jobs = (partial(lambda rows: (rows, plan.load(rows)), rows) for rows in _job_rows(plan, progress.done))
    next_commit = time.monotonic() + min(FIRST_COMMIT_SECONDS, COMMIT_SECONDS)
    with contextlib.closing(in_order(threads, jobs, ahead)) as results:
        for rows, batch in results:
            builder.add(batch.count, batch.columns, batch.pictures)
            builder.skipped += batch.skipped
            progress.advance(rows.stop)
            report.advance(len(rows))
            if time.monotonic() >= next_commit and not builder.existing:  # An append is all or nothing.
                builder.commit(progress.record())
                next_commit = time.monotonic() + COMMIT_SECONDS
