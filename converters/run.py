"""Carrying out a conversion: list its samples, plan it, resume or begin the store, write in commits, publish."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from chunkstore.core import Array, DataError, Piecewise, StoreError, UsageError, byte_size, in_order, packing_text
from chunkstore.io import PathLike, Threads, system
from chunkstore.writing import Builder, backend_for
from converters import distributed
from converters.checkpoint import Checkpoint
from converters.inputs import Scratch, checked_sources, open_input
from converters.layouts import list_samples
from converters.options import Options
from converters.pictures import BadFileError
from converters.plan import StorePlan
from converters.planning import make_plan
from converters.report import Report

COMMIT_SECONDS = 5.0  # The most work that a crash loses, beside what is in flight.
FIRST_COMMIT_SECONDS = 1.0
JOB_BYTES = 8 * 1024 * 1024
FILES_PER_JOB = 32  # Few enough to keep every thread busy to the end.
ARRAY_ROWS_PER_JOB = 4096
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
    names = checked_sources(sources, dest)
    workers = options.workers or system.core_count()
    builder = Builder(dest, "a" if options.append else "w" if options.overwrite else "x", options.compression, workers)
    if any(map(packing_text, builder.existing_fields.values())):  # New numbers stay packed, as the stored ones are.
        options = replace(options, stored_values=True)
    with contextlib.ExitStack() as stack:
        stack.callback(builder.close)
        scratch = stack.enter_context(
            contextlib.closing(Scratch(dest, options.is_distributed, report, options.encoding))
        )
        inputs = [open_input(name, scratch) for name in names]
        threads = stack.enter_context(Threads(workers, "chunkstore-convert"))
        remote = stack.enter_context(distributed.connected(options)) if options.is_distributed else None
        spread = partial(in_order, remote or threads, ahead=REMOTE_JOBS_AHEAD if remote else 2 * workers)
        plan = make_plan(list_samples(inputs, options, report), builder, spread)
        before = (builder.existing.length, len(builder.existing.skipped)) if builder.existing else (0, 0)
        checkpoint = Checkpoint(plan, options)
        _begin(builder, plan, checkpoint, options, report)
        if remote is not None:
            distributed.write(plan, builder, spread, report)
            checkpoint.advance(len(plan))
        else:
            _write(plan, builder, checkpoint, threads, workers, report)
        report.note_sightings()
        if len(plan) and builder.length == before[0]:
            raise DataError("no sample is left: {}: {}".format(*builder.skipped[-1]))
        builder.finish(None if builder.existing else checkpoint.record())
    return Outcome(builder.length - before[0], builder.length, builder.skipped[before[1] :])


def _begin(builder: Builder, plan: StorePlan, checkpoint: Checkpoint, options: Options, report: Report) -> None:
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
        builder.extend_existing(
            {name: field.classes for name, field in plan.fields.items() if field.classes is not None}
        )
        builder.skipped += plan.skipped
    else:
        builder.skipped += plan.skipped
        builder.start(plan.fields, plan.encoded, checkpoint.record(), plan.picture_shapes())


def _check_space(plan: StorePlan, builder: Builder, done: int, staged: int) -> None:
    needed, free = int(plan.stored_bytes[done:].sum()) - staged, builder.free_bytes()
    if needed > free and builder.compression != "none" and not plan.encoded:
        rows = np.unique(np.linspace(done, len(plan) - 1, PROBED_ROWS).astype(int)).tolist()
        raw = packed = 1
        for values in (values for row in rows for values in plan.load(range(row, row + 1)).values.values()):
            for value in (_probed(each) for each in values if each.nbytes > 1024):
                raw += value.nbytes
                packed += builder.packed_bytes(value)
        needed = needed * packed // raw
    if needed > free:
        raise StoreError(
            f"{builder.name} needs about {byte_size(needed)}, and its disk has {byte_size(free)} free; "
            "see --keep-encoded, --compression and --resize"
        )


def _probed(value: Array | Piecewise) -> Array:
    if isinstance(value, Piecewise):  # From its middle, since the edges of a slide are blank.
        regions = list(value.regions())
        value = value[regions[len(regions) // 2]]
    return value.ravel()[: JOB_BYTES // 8]


def _job_rows(plan: StorePlan, start: int) -> Iterator[range]:
    ends, most = np.cumsum(plan.work_bytes), FILES_PER_JOB if plan.pictures else ARRAY_ROWS_PER_JOB
    while start < len(plan):
        stop = int(np.searchsorted(ends, ends[start] + JOB_BYTES))
        stop = -(-max(start + 1, min(stop, start + most)) // plan.row_multiple) * plan.row_multiple
        yield range(start, min(stop, len(plan)))
        start = stop


def _write(
    plan: StorePlan, builder: Builder, checkpoint: Checkpoint, threads: Executor, workers: int, report: Report
) -> None:
    report.stage("Converting", len(plan), checkpoint.done)
    largest_job = max(JOB_BYTES, int(plan.work_bytes.max(initial=0)) * plan.row_multiple)
    ahead = max(1, min(2 * workers + 2, IN_FLIGHT_BYTES // largest_job))
    jobs = (partial(lambda rows: (rows, plan.load(rows)), rows) for rows in _job_rows(plan, checkpoint.done))
    next_commit = time.monotonic() + min(FIRST_COMMIT_SECONDS, COMMIT_SECONDS)
    with contextlib.closing(in_order(threads, jobs, ahead)) as results:
        for rows, loaded in results:
            try:
                builder.add(loaded.count, loaded.values, loaded.pictures)
            except BadFileError as error:  # Of a picture that is decoded as it is written.
                raise error.with_advice() from None
            builder.skipped += loaded.skipped
            checkpoint.advance(rows.stop)
            report.advance(len(rows))
            if time.monotonic() >= next_commit and not builder.existing:  # An append is all or nothing.
                builder.commit(checkpoint.record())
                next_commit = time.monotonic() + COMMIT_SECONDS
