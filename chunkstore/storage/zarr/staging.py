"""Shards that other processes write beside an unfinished store, and that are then moved into it."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from chunkstore.core import Array, StoreError
from chunkstore.storage.appender import ArrayAppender
from chunkstore.storage.manifest import ArrayRecord
from chunkstore.storage.zarr.shards import Sharding
from chunkstore.storage.zarr.sink import replace_file, shard_path, sharding_of, write_whole_shard

Receipt = tuple[list[int], int]  # The CRCs of a shard's full chunks, and of the rows after them.


@dataclass(frozen=True)
class StagedShard:
    path: Path
    record: ArrayRecord  # Shaped as if this shard were the whole array.
    sharding: Sharding

    def write(self, rows: Callable[[], Array], stamp: str) -> Receipt:
        """Write the shard, and save its receipt with `stamp` so that a retry or resumed conversion can skip it."""
        receipt = self.path.with_suffix(".json")
        if not self.path.parent.is_dir():
            raise StoreError(
                f"a worker cannot see {self.path.parent}; the destination must be on storage that all share"
            )
        with contextlib.suppress(OSError, ValueError):
            stamped, size, crcs, tail_crc = json.loads(receipt.read_bytes())
            if (stamped, size) == (stamp, self.path.stat().st_size):
                return crcs, tail_crc
        # Under a name of its own, since a worker that was given up for lost may still be writing this shard.
        own = self.path.with_name(uuid.uuid4().hex)
        crcs, tail_crc = write_whole_shard(own, self.record, self.sharding, rows())
        replace_file(own.with_suffix(".json"), json.dumps([stamp, own.stat().st_size, crcs, tail_crc]).encode())
        os.replace(own, self.path)
        os.replace(own.with_suffix(".json"), receipt)
        return crcs, tail_crc


class Staging:
    def __init__(self, root: Path) -> None:
        self._root, self._folder = root, root / ".shards"  # No field's path begins with a dot.

    def shards(self, record: ArrayRecord, number: int, rows: int) -> list[StagedShard]:
        """Plan the shards for `rows` rows of an empty array. `number` keeps their names apart from other arrays'."""
        self._folder.mkdir(exist_ok=True)
        grid, sharding = record.grid, sharding_of(record.grid)
        step = sharding.counts[0] * grid.chunks[0]
        return [
            StagedShard(
                self._folder / f"{number}-{start // step}.shard",
                replace(record, grid=replace(grid, shape=(min(step, rows - start), *grid.shape[1:]))),
                sharding,
            )
            for start in range(0, rows, step)
        ]

    def move_in(self, array: ArrayAppender, shards: Sequence[StagedShard], receipts: Sequence[Receipt]) -> None:
        for number, shard in enumerate(shards):
            target = shard_path(self._root, array.record, number)
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(shard.path, target)
        crcs = np.array([crc for of_shard, _ in receipts for crc in of_shard], np.uint32)
        array.adopt(sum(shard.record.grid.shape[0] for shard in shards), crcs, receipts[-1][1])

    def nbytes(self) -> int:
        return sum(path.stat().st_size for path in self._folder.glob("*.shard"))

    def remove(self) -> None:
        if self._folder.is_dir():
            shutil.rmtree(self._folder)
