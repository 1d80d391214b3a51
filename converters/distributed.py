"""Converting on other machines: each task writes one shard of pixels, and the driver writes the rest."""

import contextlib
import hashlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from chunkstore.core import ChunkstoreError, DataError, Shape, StoreError, UsageError, in_order
from chunkstore.storage import ArrayRecord, Sharding, replace_file, shard_path, sharding_of, write_whole_shard
from chunkstore.writing import Builder
from converters.file_plan import FilePlan
from converters.options import Options
from converters.pictures import BadFileError, Files, PictureRecipe
from converters.report import Report

STAGING = ".shards"  # Within the unfinished store. No field's path begins with a dot.
LABEL_ROWS = 4096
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


def staged_bytes(partial: Path) -> int:
    return sum(path.stat().st_size for path in (partial / STAGING).glob("*.shard"))


def remove_staging(partial: Path) -> None:
    if (partial / STAGING).is_dir():
        shutil.rmtree(partial / STAGING)


@dataclass(frozen=True)
class ShardTask:
    """Leaves a receipt beside its shard, so that neither a retry nor a resumed conversion repeats the work."""

    path: Path
    record: ArrayRecord  # Shaped as if this shard were the whole array.
    sharding: Sharding
    recipe: PictureRecipe
    samples: list[tuple[Files, Shape, int]]  # With the rows of the array that each sample fills.
    skip: int  # The first sample's rows that lie in earlier shards.
    stamp: str

    def __call__(self) -> tuple[list[int], int]:
        """The CRCs of the full chunks, and of the rows after them."""
        receipt = self.path.with_suffix(".json")
        if not self.path.parent.is_dir():
            raise StoreError(
                f"a worker cannot see {self.path.parent}; the destination must be on storage that all share"
            )
        with contextlib.suppress(OSError, ValueError):
            stamp, size, crcs, tail_crc = json.loads(receipt.read_bytes())
            if (stamp, size) == (self.stamp, self.path.stat().st_size):
                return crcs, tail_crc
        grid = self.record.grid
        rows, start = np.empty(grid.shape, grid.dtype), -self.skip
        for files, shape, count in self.samples:
            values = self.recipe.load(files, shape).reshape(-1, *grid.shape[1:])
            if len(values) != count:
                raise BadFileError(files[0], "it changed after its header was read")
            rows[max(start, 0) : start + count] = values[max(-start, 0) : len(rows) - start]
            start += count
        # Under a name of its own, since a worker that was given up for lost may still be writing this shard.
        own = self.path.with_name(uuid.uuid4().hex)
        crcs, tail_crc = write_whole_shard(own, self.record, self.sharding, rows)
        replace_file(own.with_suffix(".json"), json.dumps([self.stamp, own.stat().st_size, crcs, tail_crc]).encode())
        os.replace(own, self.path)
        os.replace(own.with_suffix(".json"), receipt)
        return crcs, tail_crc


def write(plan: FilePlan, builder: Builder, executor: Executor, ahead: int, report: Report) -> None:
    if builder.length:  # It was killed between its last commit and publishing.
        return
    rows = [row for row in range(len(plan)) if row not in plan.faults]
    root = builder.destination.partial
    builder.keep_if_interrupted()
    try:
        (root / STAGING).mkdir(exist_ok=True)
        # All fields' shards are made before any is moved into the store, where a resumed conversion would trim it.
        fields = [_FieldShards(plan, builder, name, number, rows) for number, name in enumerate(plan.pictures)]
        report.stage("Writing shards", sum(field.count for field in fields))
        for field in fields:
            for crcs, tail_crc in in_order(executor, map(field.task, range(field.count)), ahead):
                field.crcs.append(np.array(crcs, np.uint32))
                field.tail_crc = tail_crc
                report.advance(1)
        for field in fields:
            field.move_into_store()
    except BadFileError as error:
        raise DataError(f"{error}; fix that, or pass --skip-bad to leave it out") from None
    except ChunkstoreError:
        raise
    except Exception as error:  # Executors have errors of their own for lost workers.
        raise StoreError(
            f"the conversion to {builder.name} stopped ({type(error).__name__}: {error}); run it again to resume"
        ) from error
    for start in range(0, len(rows), LABEL_ROWS):
        batch = plan.labels_of(rows[start : start + LABEL_ROWS])
        builder.add(batch.count, batch.columns)
    builder.skipped += [plan.skip_record(row, error) for row, error in sorted(plan.faults.items())]


class _FieldShards:
    """The shards of one field's pixels."""

    def __init__(self, plan: FilePlan, builder: Builder, name: str, number: int, rows: list[int]) -> None:
        self._plan, self._column, self._rows, self._number = plan, plan.pictures[name], rows, number
        self._appender, self._root = builder.fields[name], builder.destination.partial
        self._record = self._appender.arrays[0].record
        self._shapes = [plan.shape_of(self._column, row) for row in rows]
        self._is_ragged = len(self._appender.arrays) > 1
        if self._column.recipe.keeps_encoded:
            self._sizes = self._column.file_bytes[rows]
        else:
            self._sizes = np.array([math.prod(shape) if self._is_ragged else 1 for shape in self._shapes])
        self._ends = np.cumsum(self._sizes)
        self._sharding = sharding_of(self._record.grid)
        self._rows_per_shard = self._sharding.counts[0] * self._record.grid.chunks[0]
        self.count = -(-int(self._ends[-1]) // self._rows_per_shard)
        self.crcs: list[np.ndarray] = []
        self.tail_crc = 0

    def _staged(self, shard: int) -> Path:
        return self._root / STAGING / f"{self._number}-{shard}.shard"

    def task(self, shard: int) -> ShardTask:
        start = shard * self._rows_per_shard
        stop = min(start + self._rows_per_shard, int(self._ends[-1]))
        first, last = np.searchsorted(self._ends, [start, stop - 1], side="right").tolist()
        samples: list[tuple[Files, Shape, int]] = [
            (
                list(map(os.path.abspath, self._plan.files_of(self._column, self._rows[at]))),
                self._shapes[at],
                int(self._sizes[at]),
            )
            for at in range(first, last + 1)
        ]
        skip = start - int(self._ends[first] - self._sizes[first])
        grid = replace(self._record.grid, shape=(stop - start, *self._record.grid.shape[1:]))
        stamp = hashlib.sha256(
            ascii((samples, skip, grid)).encode() + self._plan.stamps[self._rows[first : last + 1]].tobytes()
        )
        return ShardTask(
            self._staged(shard),
            replace(self._record, grid=grid),
            self._sharding,
            self._column.recipe,
            samples,
            skip,
            stamp.hexdigest(),
        )

    def move_into_store(self) -> None:
        for shard in range(self.count):
            target = shard_path(self._root, self._record, shard)
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(self._staged(shard), target)
        self._appender.arrays[0].adopt(int(self._ends[-1]), np.concatenate(self.crcs), self.tail_crc)
        if self._is_ragged:
            is_encoded = self._column.recipe.keeps_encoded
            stored = [(size,) for size in self._sizes.tolist()] if is_encoded else self._shapes
            self._appender.index(stored, self._shapes)
