"""Converting on other machines: workers write the pixels, and the driver writes the rest."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial

import numpy as np

from chunkstore.core import Array, ChunkstoreError, Piecewise, Shape, StoreError, UsageError
from chunkstore.writing import Builder, ShardedField
from converters.options import Options
from converters.pictures import BadFileError, Files, PictureRecipe, Spread
from converters.plan import StorePlan
from converters.report import Report

LABEL_ROWS = 4096
MASK_ROWS = 32  # Where the driver draws masks from run lengths.
CONNECT_SECONDS = 30


@contextlib.contextmanager
def connected(options: Options) -> Iterator[Executor]:
    if options.executor is not None:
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


def write(plan: StorePlan, builder: Builder, spread: Spread, report: Report) -> None:
    if builder.length:  # It was killed between its last commit and publishing.
        return
    rows = [row for row in range(len(plan)) if row not in plan.faults]
    try:
        fields = {
            name: ShardedField(builder, name, list(map(each.shape, rows)), each.file_bytes[rows])
            for name, each in plan.pictures.items()
        }
        report.stage("Writing shards", sum(map(len, fields.values())))
        for name, pictures in plan.pictures.items():
            jobs = fields[name].jobs(
                partial(_load, pictures.recipe), list(map(pictures.files, rows)), plan.stamps[rows]
            )
            for receipt in spread(jobs):
                fields[name].receipts.append(receipt)
                report.advance(1)
            for entries in spread(fields[name].index_jobs(_read_file, list(map(pictures.files, rows)))):
                fields[name].entries += entries
        # Only now, since a resumed conversion would trim what is in the store.
        for field in fields.values():
            field.move_into_store()
    except BadFileError as error:
        raise error.with_advice() from None
    except ChunkstoreError:
        raise
    except Exception as error:  # Executors have errors of their own for lost workers.
        raise StoreError(
            f"the conversion to {builder.name} stopped ({type(error).__name__}: {error}); run it again to resume"
        ) from error
    step = MASK_ROWS if any(feed.field.role == "mask" for feed in plan.feeds.values()) else LABEL_ROWS
    for start in range(0, len(rows), step):
        labels = plan.fed(np.array(rows[start : start + step]))
        builder.add(labels.count, labels.values)
    builder.skipped += [error.as_skipped() for _, error in sorted(plan.faults.items())]


def _read_file(files: Files) -> Array:
    with files[0].open() as file:
        return np.frombuffer(file.read(), np.uint8)


def _load(recipe: PictureRecipe, files: Files, shape: Shape, size: int) -> Array | Piecewise:
    values = recipe.load(files, shape)
    if recipe.keeps_encoded and values.nbytes != size:
        raise BadFileError(files[0], "it changed after its header was read")
    return values
