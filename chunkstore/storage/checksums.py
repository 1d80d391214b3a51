"""Checking decoded chunks against the CRCs that were stored with them."""

from collections.abc import Iterator

import numpy as np

from chunkstore.core import Array, DamageError, Indices, crc32, joined_crc32s
from chunkstore.storage.manifest import ArrayRecord
from chunkstore.storage.reader import ArrayReader


class Checksums:
    """The CRCs of an array's chunks."""

    def __init__(self, record: ArrayRecord, crcs: ArrayReader) -> None:
        self.record, self.crcs = record, crcs

    def expected(self, ids: Indices) -> Array:
        full = ids < self.record.grid.full_count
        if full.all():
            return self.crcs.rows(ids)
        crcs = np.full(len(ids), self.record.tail_crc)
        crcs[full] = self.crcs.rows(ids[full])
        return crcs

    def check(self, chunk_id: int, chunk: Array, expected: int) -> None:
        grid = self.record.grid
        committed = chunk if chunk_id < grid.full_count else chunk[: grid.shape[0] % grid.chunks[0]]
        if crc32(committed.data.cast("B")) != expected:
            raise DamageError(f"chunk {chunk_id} of {self.record.path} fails its checksum")

    def checked(self, runs: Iterator[memoryview], ids: Indices, edges: list[int]) -> Iterator[memoryview]:
        """Runs of chunks of one row each, with one call for each run."""
        grid, expected = self.record.grid, self.expected(ids)
        for run, crc, start in zip(runs, joined_crc32s(expected, grid.chunk_bytes, edges), edges[:-1], strict=True):
            if crc32(run) != crc:
                for position, chunk in enumerate(np.asarray(run).reshape(-1, 1, grid.chunk_bytes), start):
                    self.check(int(ids[position]), chunk, int(expected[position]))
            yield run
