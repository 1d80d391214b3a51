"""A field of a new Zarr store whose values are written by other processes, one shard per job."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from chunkstore.core import Array, Indices, LargeImage, Shape
from chunkstore.fields import IndexedAppender, index_file, tiles_of
from chunkstore.storage import ChunkGrid, FieldRecord, Receipt
from chunkstore.writing.builder import Builder

FILES_PER_INDEX_JOB = 64

Load = Callable[[], Iterable[Array | LargeImage]]  # Returns the stored values of some samples. Must be picklable.


class ShardedField:
    """Run `jobs` anywhere, put their results in `receipts` in order, and then `move_into_store`."""

    def __init__(self, builder: Builder, name: str, shapes: Sequence[Shape], file_bytes: Indices) -> None:
        """`shapes` has each sample's decoded shape. `file_bytes` has its file's size, used for encoded fields."""
        builder.keep_if_interrupted()
        self._staging, self._appender, self._shapes = builder.staging, builder.fields[name], shapes
        self._is_ragged, self._is_encoded = len(self._appender.arrays) > 1, bool(self._appender.record.encoded)
        self._rows = file_bytes if self._is_encoded else self._appender.rows_of(shapes)  # Rows per sample.
        number = list(builder.fields).index(name)
        self._shards = self._staging.shards(self._appender.arrays[0].record, number, int(self._rows.sum()))
        self.receipts: list[Receipt] = []
        self.entries: list[bytes] = []

    def __len__(self) -> int:
        return len(self._shards)

    def jobs(self, loader: Callable[[slice], Load], stamps: Indices) -> Iterator[Callable[[], Receipt]]:
        """Yield a job per shard. A finished shard is reused while its samples' `stamps` and positions are the same."""
        ends, start = np.cumsum(self._rows), 0
        cut = tiles_of if self._appender.is_tiled else _rows_of
        for shard in self._shards:
            grid = shard.record.grid
            first, last = np.searchsorted(ends, [start, start + grid.shape[0] - 1], side="right").tolist()
            own, skip = slice(first, last + 1), start - int(ends[first] - self._rows[first])
            stamp = hashlib.sha256(ascii((self._shapes[own], skip, grid)).encode() + stamps[own].tobytes())
            yield partial(shard.write, partial(_fill, loader(own), cut, skip, grid), stamp.hexdigest())
            start += grid.shape[0]

    def index_jobs(self, reader: Callable[[slice], Callable[[], list[bytes]]]) -> Iterator[Callable[[], list[bytes]]]:
        """Yield jobs that index an encoded field's files. Concatenate their results, in order, into `entries`."""
        record = self._appender.record
        for start in range(0, len(self._shapes) if record.encoded else 0, FILES_PER_INDEX_JOB):
            yield partial(_index, record, reader(slice(start, start + FILES_PER_INDEX_JOB)))

    def move_into_store(self) -> None:
        if isinstance(self._appender, IndexedAppender):
            self._appender.add_entries(self.entries)
        if self._shards:
            self._staging.move_in(self._appender.arrays[0], self._shards, self.receipts)
        if self._is_ragged:
            stored = [(size,) for size in self._rows.tolist()] if self._is_encoded else self._shapes
            self._appender.index(stored, self._shapes)


def _index(record: FieldRecord, read: Callable[[], list[bytes]]) -> list[bytes]:
    assert record.encoded is not None
    return [index_file(record.field, record.encoded, np.frombuffer(file, np.uint8)) for file in read()]


def _fill(load: Load, cut: Callable[..., Iterable[Array]], skip: int, grid: ChunkGrid) -> Array:
    """Load the rows of one shard. `skip` counts the first sample's rows that lie in earlier shards."""
    rows, filled = np.empty(grid.shape, grid.dtype), 0
    for sample in load():
        for part in cut(sample, grid.shape[1:], range(skip, skip + len(rows) - filled)):
            rows[filled : filled + len(part)] = part
            filled += len(part)
        skip = 0
    return rows


def _rows_of(sample: Array | LargeImage, row: Shape, wanted: range) -> Iterator[Array]:
    values = sample.whole() if isinstance(sample, LargeImage) else sample
    yield values.reshape(-1, *row)[wanted.start : wanted.stop]
