"""Checking decoded chunks against the CRCs that were stored with them, and remembering which have passed."""

import functools

import numpy as np

from chunkstore.core import Array, DamageError, Indices, crc32
from chunkstore.storage.manifest import ArrayRecord
from chunkstore.storage.reader import ArrayReader


def _advance(crcs: Array, effects: Array) -> Array:
    """Advance CRCs over further bytes. A CRC is linear in its start value, so each bit has a fixed effect."""
    bits = np.unpackbits(crcs.astype("<u4")[..., None].view(np.uint8), axis=-1, bitorder="little")
    return np.asarray(np.bitwise_xor.reduce(effects * bits, axis=-1))


@functools.lru_cache(64)
def _effects(size: int, doublings: int) -> Array:
    """A table whose row n has the effect of each bit of a CRC after n further pieces of `size` bytes."""
    zeros, effects = bytes(size), np.uint32(1) << np.arange(32, dtype=np.uint32)[None]
    leap = np.array([crc32(zeros, bit) ^ crc32(zeros) for bit in effects[0].tolist()], np.uint32)
    for _ in range(doublings):
        effects, leap = np.concatenate([effects, _advance(effects, leap)]), _advance(leap, leap)
    return effects


def joined_crc32s(crcs: Array, size: int, edges: list[int]) -> list[int]:
    """Combine the CRCs of pieces of `size` bytes into one CRC for each run. `edges` go from 0 to `len(crcs)`."""
    counts = np.diff(edges)
    further = np.repeat(edges[1:], counts) - np.arange(1, len(crcs) + 1)
    totals = np.zeros(len(crcs) + 1, np.uint32)
    np.bitwise_xor.accumulate(_advance(crcs, _effects(size, int(counts.max()).bit_length())[further]), out=totals[1:])
    return list((totals[edges[1:]] ^ totals[edges[:-1]]).tolist())


class Checksums:
    def __init__(self, record: ArrayRecord, crcs: ArrayReader) -> None:
        self.record, self.crcs = record, crcs

    def _read_expected(self, ids: Indices) -> Array:
        full = ids < self.record.grid.full_count
        if full.all():
            return self.crcs.rows(ids)
        crcs = np.full(len(ids), self.record.tail_crc)
        crcs[full] = self.crcs.rows(ids[full])
        return crcs

    def of_runs(self, ids: Indices, edges: list[int]) -> list[int]:
        """The expected CRC of each run of chunks between `edges`, so that one call can check a whole run."""
        expected = self._read_expected(ids)
        if len(ids) == len(edges) - 1:
            return list(expected.tolist())
        return joined_crc32s(expected, self.record.grid.chunk_bytes, edges)

    def check_run(self, ids: Indices, chunks: Array, crc: int) -> None:
        grid = self.record.grid
        if crc32(chunks.data.cast("B")) == crc:
            return
        # Either a chunk is damaged, or it is the part-filled last one, whose CRC covers only its committed rows.
        for chunk_id, chunk, expected in zip(ids.tolist(), chunks, self._read_expected(ids).tolist(), strict=True):
            committed = chunk if chunk_id < grid.full_count else chunk[: grid.shape[0] % grid.chunks[0]]
            if crc32(committed.data.cast("B")) != expected:
                raise DamageError(f"chunk {chunk_id} of {self.record.path} fails its checksum")


class CheckedChunks:
    """A bitmap of the chunks that passed their CRC. It needs no lock, since a lost bit only repeats a check."""

    def __init__(self, count: int) -> None:
        self._bits, self._count, self._unchecked = np.zeros(-(-count // 8), np.uint8), count, count

    def lacks(self, ids: Indices) -> Indices:
        """The `ids` that have not been checked yet."""
        return ids[self._bits[ids >> 3] >> (ids & 7) & 1 == 0] if self._unchecked else ids[:0]

    def add(self, ids: Indices) -> None:
        new = self.lacks(ids)
        np.bitwise_or.at(self._bits, new >> 3, (1 << (new & 7)).astype(np.uint8))
        # Threads may count a chunk twice, so only the bits can say that none is left.
        unchecked = self._unchecked - len(new)
        self._unchecked = unchecked if unchecked > 0 else self._count - int(np.bitwise_count(self._bits).sum())
