"""Cutting the rows of a growing array into chunks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Mapper, as_bytes, crc32
from chunkstore.storage.backend import Sink
from chunkstore.storage.grid import ChunkGrid
from chunkstore.storage.manifest import ArrayRecord

JOB_BYTES = 512 * 1024  # Enough compression to repay a hand-over to another thread.
MOST_DEFERRED_BYTES = 32 * 1024 * 1024  # More is stored at once, so that two very large samples are never held.


def cut(rows: Array, grid: ChunkGrid) -> Iterator[Array]:
    """The bytes of the chunks that hold `rows`, which start at a chunk's first row. Edges are padded with zeros."""
    for start in range(0, len(rows), grid.chunks[0]):
        band = rows[start : start + grid.chunks[0]]
        if band.shape == grid.chunks:
            yield as_bytes(band)
            continue
        for region in grid.tile_regions:
            chunk = np.zeros(grid.chunks, grid.dtype)
            part = band[(slice(None), *region)]
            chunk[tuple(map(slice, part.shape))] = part
            yield as_bytes(chunk)


def _is_immutable(rows: object) -> bool:
    """Whether these are a view of `bytes`, as a file's are. Any other read-only array may have a writable twin."""
    while isinstance(rows, np.ndarray) and not rows.flags.writeable:
        rows = rows.base
    return isinstance(rows, bytes)


class _Encoding(NamedTuple):
    """Rows whose chunks other threads may still be compressing."""

    first_row: int
    row_count: int
    tail_crc: int
    jobs: Iterable[list[tuple[Any, int]]]  # Each chunk's stored form and CRC.


class ArrayAppender:
    """Buffers rows until they fill chunks, writes those, and appends their CRCs to the array of CRCs."""

    def __init__(self, sink: Sink, record: ArrayRecord, tail: bytes = b"", crcs: "ArrayAppender | None" = None) -> None:
        """`tail` holds the rows of the last, part-filled chunk."""
        self._sink, self.record, self._crcs = sink, record, crcs
        self._blocks: list[Array] = []  # Rows that fill whole chunks, and were not copied. They come first.
        self._pending = bytearray(tail)
        self._row_bytes, self.rows = record.grid.row_bytes, record.grid.shape[0]
        self._full_rows = self.rows - len(tail) // self._row_bytes
        self._deferred: _Encoding | None = None

    def add(self, rows: Any) -> None:
        """Buffer the bytes of whole rows. The caller may change them afterwards."""
        count = len(rows) // self._row_bytes
        if count and not (self._pending or count % self.record.grid.chunks[0]) and _is_immutable(rows):
            self._blocks.append(rows)
        else:
            self._pending += memoryview(rows)
        self.rows += count

    def flush(self, mapper: Mapper, *, with_tail: bool = False) -> None:
        """Store the chunks that are full and, for a commit, the part-filled one, which later rows will replace.

        Between commits, compressed chunks are stored by the next flush, so that the caller works on in the meantime.
        """
        is_small = (self.rows - self._full_rows) * self._row_bytes <= MOST_DEFERRED_BYTES
        may_defer = is_small and not with_tail and self.record.compression != "none"
        earlier, latest = self._deferred, self._start_encoding(mapper, with_tail)
        self._deferred = latest if may_defer else None
        if earlier:
            self._store(earlier)
        if latest and not may_defer:
            self._store(latest)
        if self._crcs:
            self._crcs.flush(mapper, with_tail=with_tail)

    def _start_encoding(self, mapper: Mapper, with_tail: bool) -> _Encoding | None:
        record, grid, first_row = self.record, self.record.grid, self._full_rows
        count, sink = self.rows - first_row, self._sink
        full = count - count % grid.chunks[0]
        taken = count if with_tail and self.rows > grid.shape[0] else full
        if not taken:
            return None
        tail_start = len(self._pending) - (count - full) * self._row_bytes
        blocks: list[Any] = [*self._blocks, memoryview(self._pending)[: None if taken > full else tail_start]]
        self._blocks, self._pending, self._full_rows = [], self._pending[tail_start:], first_row + full

        def encode(job: list[Array]) -> list[tuple[Any, int]]:
            return [(sink.encode(record, chunk), crc32(chunk)) for chunk in job]

        arrays = (np.frombuffer(block, grid.dtype).reshape(-1, *grid.shape[1:]) for block in blocks)
        chunks = [chunk for rows in arrays for chunk in cut(rows, grid)]
        step = max(1, JOB_BYTES // grid.chunk_bytes)
        jobs = [chunks[start : start + step] for start in range(0, len(chunks), step)]
        encoded = (map if record.compression == "none" or len(jobs) == 1 else mapper)(encode, jobs)
        return _Encoding(first_row, taken, crc32(bytes(self._pending)) if taken > full else 0, encoded)

    def _store(self, encoding: _Encoding) -> None:
        grid = self.record.grid
        stored, crcs = zip(*(chunk for job in encoding.jobs for chunk in job), strict=True)
        full_chunks = encoding.row_count // grid.chunks[0] * grid.tiles
        self._grow(encoding.first_row + encoding.row_count, crcs[:full_chunks], encoding.tail_crc)
        self._sink.put(self.record, encoding.first_row // grid.chunks[0] * grid.tiles, stored)

    def adopt(self, rows: int, crcs: Array, tail_crc: int) -> None:
        """Account for chunks that other processes stored, which bring the array to `rows`."""
        self._grow(rows, crcs, tail_crc)
        self._full_rows = self.rows = rows
        self._sink.adopt(self.record)

    def _grow(self, rows: int, crcs: Array | tuple[int, ...], tail_crc: int) -> None:
        record, new_crcs = self.record, np.array(crcs, "<u4").tobytes()
        grid = replace(record.grid, shape=(rows, *record.grid.shape[1:]))
        self.record = replace(record, grid=grid, tail_crc=tail_crc, chained_crc=crc32(new_crcs, record.chained_crc))
        if self._crcs:
            self._crcs.add(new_crcs)
