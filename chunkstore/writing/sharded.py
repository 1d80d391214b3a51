"""A field of a new Zarr store whose values are written by other processes, a shard to a job."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import Array, Indices, Piecewise, Shape
from chunkstore.fields import IndexedAppender, index_file, tiles_of
from chunkstore.storage import ChunkGrid, FieldRecord, Receipt
from chunkstore.writing.builder import Builder

FILES_PER_INDEX_JOB = 64

# From a sample, its shape and the rows that it fills, to its stored value.
Load = Callable[[Any, Shape, int], Array | Piecewise]


class ShardedField:
    """Run `jobs` anywhere, put their results in `receipts` in order, and then `move_into_store`."""

    def __init__(self, builder: Builder, name: str, shapes: Sequence[Shape], file_bytes: Indices) -> None:
        """`shapes` are the samples' own, decoded. `file_bytes` count where the field is encoded."""
        builder.keep_if_interrupted()
        self._staging, self._appender, self._shapes = builder.staging, builder.fields[name], shapes
        self._is_ragged, self._is_encoded = len(self._appender.arrays) > 1, bool(self._appender.record.encoded)
        self._rows = file_bytes if self._is_encoded else self._appender.rows_of(shapes)  # For each sample.
        number = list(builder.fields).index(name)
        self._shards = self._staging.shards(self._appender.arrays[0].record, number, int(self._rows.sum()))
        self.receipts: list[Receipt] = []
        self.entries: list[bytes] = []

    def __len__(self) -> int:
        return len(self._shards)

    def jobs(self, load: Load, samples: Sequence[object], stamps: Indices) -> Iterator[Callable[[], Receipt]]:
        """A job is not done again while the `ascii` of its samples, and their `stamps`, stay the same."""
        ends, start = np.cumsum(self._rows), 0
        rows = _tiles if self._appender.is_tiled else _rows
        for shard in self._shards:
            grid = shard.record.grid
            first, last = np.searchsorted(ends, [start, start + grid.shape[0] - 1], side="right").tolist()
            own = [(samples[at], self._shapes[at], int(self._rows[at])) for at in range(first, last + 1)]
            skip = start - int(ends[first] - self._rows[first])
            stamp = hashlib.sha256(ascii((own, skip, grid)).encode() + stamps[first : last + 1].tobytes())
            yield partial(shard.write, partial(rows, load, own, skip, grid), stamp.hexdigest())
            start += grid.shape[0]

    def index_jobs(
        self, read: Callable[[Any], Array], samples: Sequence[object]
    ) -> Iterator[Callable[[], list[bytes]]]:
        """For a field that is encoded. Their results, joined in order, go in `entries`."""
        record = self._appender.record
        for start in range(0, len(samples) if record.encoded else 0, FILES_PER_INDEX_JOB):
            yield partial(_index, record, read, samples[start : start + FILES_PER_INDEX_JOB])

    def move_into_store(self) -> None:
        if isinstance(self._appender, IndexedAppender):
            self._appender.add_entries(self.entries)
        self._staging.move_in(self._appender.arrays[0], self._shards, self.receipts)
        if self._is_ragged:
            stored = [(size,) for size in self._rows.tolist()] if self._is_encoded else self._shapes
            self._appender.index(stored, self._shapes)


def _index(record: FieldRecord, read: Callable[[Any], Array], samples: Sequence[object]) -> list[bytes]:
    assert record.encoded is not None
    return [index_file(record.field, record.encoded, read(sample)) for sample in samples]


def _rows(load: Load, samples: Sequence[tuple[object, Shape, int]], skip: int, grid: ChunkGrid) -> Array:
    """`skip` counts the first sample's rows that lie in earlier shards."""
    rows, start = np.empty(grid.shape, grid.dtype), -skip
    for sample, shape, count in samples:
        values = np.asarray(load(sample, shape, count)).reshape(-1, *grid.shape[1:])
        rows[max(start, 0) : start + count] = values[max(-start, 0) : len(rows) - start]
        start += count
    return rows


def _tiles(load: Load, samples: Sequence[tuple[object, Shape, int]], skip: int, grid: ChunkGrid) -> Array:
    rows, filled = np.empty(grid.shape, grid.dtype), 0
    for sample, shape, count in samples:
        for tiles in tiles_of(load(sample, shape, count), grid.shape[1:], range(skip, skip + len(rows) - filled)):
            rows[filled : filled + len(tiles)] = tiles
            filled += len(tiles)
        skip = 0
    return rows
