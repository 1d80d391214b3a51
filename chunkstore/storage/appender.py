"""Cutting the rows of a growing array into chunks."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import Array, Mapper, as_bytes, crc32
from chunkstore.storage.backend import Sink
from chunkstore.storage.grid import ChunkGrid
from chunkstore.storage.manifest import ArrayRecord

JOB_BYTES = 512 * 1024  # Enough compression to repay a hand-over to another thread.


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


class ArrayAppender:
    """Buffers rows until they fill chunks, writes those, and appends their CRCs to the array of CRCs."""

    def __init__(self, sink: Sink, record: ArrayRecord, tail: bytes = b"", crcs: "ArrayAppender | None" = None) -> None:
        """`tail` holds the rows of the last, part-filled chunk."""
        self._sink, self.record, self._crcs = sink, record, crcs
        self._pending = bytearray(tail)
        self._row_bytes = record.grid.row_bytes
        self._full_rows = record.grid.shape[0] - len(tail) // self._row_bytes

    @property
    def rows(self) -> int:
        return self._full_rows + len(self._pending) // self._row_bytes

    def add(self, rows: Any) -> None:
        """Buffer the bytes of whole rows."""
        self._pending += memoryview(rows)

    def flush(self, mapper: Mapper, *, with_tail: bool = False) -> None:
        """Store the chunks that are full and, for a commit, the part-filled one, which later rows will replace."""
        grid = self.record.grid
        pending, count = self._pending, len(self._pending) // self._row_bytes
        full = count - count % grid.chunks[0]
        taken = count if with_tail and self.rows > grid.shape[0] else full
        if taken:
            self._pending = pending[full * self._row_bytes :]
            rows = np.frombuffer(pending, grid.dtype).reshape(-1, *grid.shape[1:])[:taken]
            stored, crcs = self._encode(list(cut(rows, grid)), mapper)
            first = self._full_rows // grid.chunks[0] * grid.tiles
            full_chunks = full // grid.chunks[0] * grid.tiles
            self._grow(self._full_rows + taken, crcs[:full_chunks], crc32(rows[full:].tobytes()))
            self._full_rows += full
            self._sink.put(self.record, first, stored)
        if self._crcs:
            self._crcs.flush(mapper, with_tail=with_tail)

    def adopt(self, rows: int, crcs: Array, tail_crc: int) -> None:
        """Account for chunks that other processes stored, which bring the array to `rows`."""
        self._grow(rows, crcs, tail_crc)
        self._full_rows = rows
        self._sink.adopt(self.record)

    def _grow(self, rows: int, crcs: Array | list[int], tail_crc: int) -> None:
        record, new_crcs = self.record, np.array(crcs, "<u4").tobytes()
        grid = replace(record.grid, shape=(rows, *record.grid.shape[1:]))
        self.record = replace(record, grid=grid, tail_crc=tail_crc, chained_crc=crc32(new_crcs, record.chained_crc))
        if self._crcs:
            self._crcs.add(new_crcs)

    def _encode(self, chunks: list[Array], mapper: Mapper) -> tuple[list[Any], list[int]]:
        def encode(job: list[Array]) -> list[Any]:
            return [self._sink.encode(self.record, chunk) for chunk in job]

        step = max(1, JOB_BYTES // self.record.grid.chunk_bytes)
        jobs = [chunks[start : start + step] for start in range(0, len(chunks), step)]
        encoded = (map if self.record.compression == "none" or len(jobs) == 1 else mapper)(encode, jobs)
        crcs = [crc32(chunk) for chunk in chunks]
        return list(itertools.chain.from_iterable(encoded)), crcs
