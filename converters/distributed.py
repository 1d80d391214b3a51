"""Converting on other machines: workers write the pixels, and the driver writes the rest."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import ChunkstoreError, Indices, StoreError, UsageError
from chunkstore.writing import Builder, ShardedField
from converters.images import ImageField, ParallelMap
from converters.options import Options
from converters.plan import StorePlan
from converters.report import DecodeWarnings, Report

CONNECT_SECONDS = 30


@contextlib.contextmanager
def connect(options: Options) -> Iterator[Executor | None]:
    if options.scheduler is None:
        yield options.executor
        return
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask; install chunkstore-loader with its dask extra") from None
    try:
        client = Client(options.scheduler, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise StoreError(f"the Dask scheduler at {options.scheduler} cannot be reached: {error}") from None
    with client:
        yield client.get_executor(pure=False)  # type: ignore[no-untyped-call]


def write_images(plan: StorePlan, builder: Builder, run_jobs: ParallelMap, report: Report) -> None:
    rows = plan.good_rows
    fields = {
        name: ShardedField(builder, name, each.shapes(rows), each.file_bytes[rows])
        for name, each in plan.images.items()
    }
    report.stage("Writing shards", sum(map(len, fields.values())))
    try:
        for name, field in fields.items():
            images = plan.images[name]
            jobs = field.jobs(partial(_make_loader, images, rows), np.stack([rows, plan.stamps[rows]], axis=1))
            for receipt, warnings in run_jobs((partial(_run, job, images.recipe.warnings) for job in jobs), 1):
                field.receipts.append(receipt)
                for note, example in warnings:
                    report.warnings.add(note, example)
                report.advance(1)
            for entries in run_jobs(field.index_jobs(partial(_make_file_reader, images, rows)), 1):
                field.entries += entries
        # Shards are moved last, because resuming would trim any that were already in the store.
        for field in fields.values():
            field.move_into_store()
    except ChunkstoreError:
        raise
    except Exception as error:  # Executors have errors of their own for lost workers.
        raise StoreError(
            f"the conversion to {builder.name} stopped ({type(error).__name__}: {error}); run it again to resume"
        ) from error


def _make_loader(images: ImageField, rows: Indices, part: slice) -> Callable[[], Any]:
    return images.select(rows[part]).load_all


def _make_file_reader(images: ImageField, rows: Indices, part: slice) -> Callable[[], list[bytes]]:
    return partial(images.source.select(rows[part]).read_encoded, np.arange(len(rows[part])))


def _run(job: Callable[[], Any], warnings: DecodeWarnings) -> tuple[Any, list[tuple[str, str]]]:
    """Run a job and return its warnings too. The two are pickled together, so they stay linked on a worker."""
    return job(), list(warnings.items())
