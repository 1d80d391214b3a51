"""Zarr's files of chunks: finding a chunk in one, and the index that says where."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from chunkstore.core import DamageError, Indices, Shape, crc32c, groups
from chunkstore.io import Blob, Cache, Location
from chunkstore.storage.chunks import ChunkIndex, Located
from chunkstore.storage.grid import ChunkGrid, coordinates
from chunkstore.storage.zarr.moving import MovingFiles

ABSENT = -1  # 2**64 - 1, read as signed.

ShardCache = Cache[str, tuple[Blob, Indices]]


@dataclass(frozen=True)
class Sharding:
    counts: Shape  # Chunks along each axis of a shard.
    index_at_end: bool = True
    index_has_crc: bool = True

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    @property
    def index_bytes(self) -> int:
        return 16 * self.count + 4 * self.index_has_crc


def pack_index(entries: Indices) -> bytes:
    data = entries.astype("<i8").tobytes()
    return data + crc32c(data).to_bytes(4, "little")


def read_index(blob: Blob, sharding: Sharding, end: int) -> Indices:
    """The offset and size of each chunk in the shard that fills `blob` up to `end`."""
    if not sharding.index_bytes <= end <= blob.size:
        raise blob.cut_short(max(end, sharding.index_bytes))
    data = blob.read(end - sharding.index_bytes if sharding.index_at_end else 0, sharding.index_bytes)
    if sharding.index_has_crc and crc32c(data[:-4]) != int.from_bytes(data[-4:], "little"):
        raise DamageError(f"{blob.name} is cut short, or its index is damaged")
    entries = np.frombuffer(data, "<i8", 2 * sharding.count).reshape(-1, 2)
    offsets, sizes = entries.T
    inside = (offsets >= 0) & (sizes >= 0) & (offsets <= end) & (sizes <= end - offsets)
    if not (inside | ((offsets == ABSENT) & (sizes == ABSENT))).all():
        raise DamageError(f"{blob.name} is cut short: its index points past its end")
    return entries


def read_committed_index(blob: Blob, sharding: Sharding, committed_end: int | None) -> tuple[Indices, int]:
    """The index, and where it ends. An unfinished append may have written past the committed one."""
    if committed_end is not None and committed_end != blob.size:
        try:
            return read_index(blob, sharding, committed_end), committed_end
        except DamageError:
            pass  # The shard has been replaced whole since.
    return read_index(blob, sharding, blob.size), blob.size


class FileIndex(ChunkIndex):
    """The index of an unsharded array, which has one file for each chunk."""

    def __init__(self, location: Location, grid: ChunkGrid, key: Callable[[Shape], str], is_raw: bool) -> None:
        self._location, self._grid, self._key, self._is_raw = location, grid, key, is_raw
        self.is_remote = location.is_remote

    def locate(self, ids: Indices, use: Callable[[Located], None]) -> None:
        def visit(group: tuple[int, Indices]) -> None:
            chunk, positions = group
            blob = self._location.whole_file(self._key(coordinates(chunk, self._grid.counts)))
            if blob and self._is_raw and blob.size != self._grid.chunk_bytes:
                raise DamageError(f"{blob.name} holds {blob.size} bytes instead of {self._grid.chunk_bytes}")
            zeros = np.zeros_like(positions)
            use(Located(blob, positions, zeros, zeros + (blob.size if blob else 0)))

        self._location.each(visit, list(groups(ids)))


class ShardIndex(ChunkIndex):
    def __init__(
        self,
        location: Location,
        files: MovingFiles,
        grid: ChunkGrid,
        key: Callable[[Shape], str],
        sharding: Sharding,
        cache: ShardCache,
        last_shard_end: int | None = None,
    ) -> None:
        """`last_shard_end` is given for chunkstore's own arrays, in which no shard may be missing."""
        self._location, self._files, self._grid, self._key, self._cache = location, files, grid, key, cache
        self.sharding, self._last_shard_end, self.is_remote = sharding, last_shard_end, location.is_remote
        self.is_as_written = last_shard_end is not None
        self._shard_counts = tuple(-(-total // part) for total, part in zip(grid.counts, sharding.counts, strict=True))
        self._shard_count = math.prod(self._shard_counts)

    def locate(self, ids: Indices, use: Callable[[Located], None]) -> None:
        if self.sharding.counts[1:] == self._grid.counts[1:]:
            if self._shard_count == 1:
                self._visit(0, np.arange(len(ids)), ids, use)
                return
            shards, within = np.divmod(ids, self.sharding.count)
        else:
            outer, inner = np.divmod(np.array(np.unravel_index(ids, self._grid.counts)).T, self.sharding.counts)
            shards = np.ravel_multi_index(tuple(outer.T), self._shard_counts)
            within = np.ravel_multi_index(tuple(inner.T), self.sharding.counts)
        self._location.each(lambda group: self._visit(*group, within[group[1]], use), list(groups(shards)))

    def _visit(self, shard: int, positions: Indices, within: Indices, use: Callable[[Located], None]) -> None:
        key = self._key(coordinates(shard, self._shard_counts))
        try:
            blob, index = self._cache.load(key, lambda: self._open(key, shard))
        except _NoShardError:
            if self._last_shard_end is not None:
                raise DamageError(f"{self._location.name}/{key} is missing") from None
            use(Located(None, positions, within, within))
            return
        entries = index.take(within, axis=0)
        if entries.min() == ABSENT:
            absent = entries[:, 0] == ABSENT
            use(Located(None, positions[absent], within[:0], within[:0]))
            positions, entries = positions[~absent], entries[~absent]
        if len(positions):
            use(Located(blob, positions, entries[:, 0], entries[:, 1]))

    def _open(self, key: str, shard: int) -> tuple[Blob, Indices]:
        if (blob := self._files.find(self._location.file, key)) is None:
            raise _NoShardError
        blob.keep()
        committed_end = self._last_shard_end if shard == self._shard_count - 1 else None
        return blob, read_committed_index(blob, self.sharding, committed_end)[0]


class _NoShardError(Exception):
    pass
