"""Reading for a block shuffle: whole runs of chunks, each fetched and decoded once."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from chunkstore.loading.order import BlockOrder
from chunkstore.sample import Sample
from chunkstore.schema import Indices
from chunkstore.storage.cache import Cache
from chunkstore.storage.chunks import groups
from chunkstore.table import Table

# Saved loader states depend on these numbers, through the fingerprint.
BLOCK_BYTES = 4 * 1024 * 1024  # Takes longer to transfer than a seek or a round trip does.
WINDOW_BYTES = 128 * 1024 * 1024
MAX_WINDOW_BLOCKS = 32
MIN_BLOCKS = 64  # A small store gets smaller blocks, so that it still has some to deal out.

PROBED_PAIRS = 256


class Blocks:
    """How a dataset falls into blocks."""

    def __init__(self, table: Table, subset: Indices | None) -> None:
        sample_bytes = max(1, table.nbytes // max(1, table.length))
        unit = max(table.columns.values(), key=lambda column: column.nbytes).samples_per_chunk
        self.block_length = max(1, min(BLOCK_BYTES // sample_bytes, table.length // MIN_BLOCKS) // unit) * unit
        self.window_blocks = min(MAX_WINDOW_BLOCKS, max(2, WINDOW_BYTES // (self.block_length * sample_bytes)))
        if subset is None:
            self._members, self._sizes = None, np.diff([*range(0, table.length, self.block_length), table.length])
        else:
            self._members = np.argsort(subset, kind="stable")
            self._sizes = np.unique(subset // self.block_length, return_counts=True)[1]
        self.window = self.window_blocks * max(1, -(-int(self._sizes.sum()) // max(1, len(self._sizes))))  # In samples.

    def order(self, world_size: int, seed: int, epoch: int) -> BlockOrder:
        return BlockOrder(self._sizes, self._members, self.window, world_size, seed, epoch)


class BlockReader:
    """Stands in for a table, and holds the blocks of this window and the next in RAM."""

    def __init__(self, table: Table, blocks: Blocks) -> None:
        self._table, self._length, self.layout = table, blocks.block_length, table.layout
        self._cache: Cache[int, Table] = Cache(2 * blocks.window_blocks + 2)

    def _load(self, block: int, check: bool) -> Table:
        return self._table.loaded(block * self._length, min((block + 1) * self._length, self._table.length), check)

    def _by_block(
        self, indices: Indices, check: bool, read: Callable[[Table, Indices], Any]
    ) -> list[tuple[Indices, Any]]:
        pending, parts = list(groups(indices // self._length)), []
        while pending:
            # Take a block that no other thread is loading, so that threads share the work instead of queueing for it.
            at = next((at for at, (block, _) in enumerate(pending) if not self._cache.is_loading(block)), 0)
            block, positions = pending.pop(at)
            parts.append(
                (positions, read(self._cache.load(block, partial(self._load, block, check)), indices[positions]))
            )
        return parts

    def read(self, indices: Indices, check: bool) -> dict[str, Any]:
        parts = self._by_block(indices, check, Table.read)
        return {name: _in_order([(at, part[name]) for at, part in parts], len(indices)) for name in self.layout}

    def samples(self, indices: Indices, check: bool, *, pictures_unread: bool) -> list[Sample]:
        return list(
            _in_order(
                self._by_block(indices, check, partial(Table.samples, pictures_unread=pictures_unread)), len(indices)
            )
        )


def _in_order(parts: list[tuple[Indices, Any]], count: int) -> Any:
    first = parts[0][1]
    if isinstance(first, np.ndarray):
        rows = np.empty((count, *first.shape[1:]), first.dtype)
        for positions, values in parts:
            rows[positions] = values
        return rows
    items = [None] * count
    for positions, values in parts:
        for position, value in zip(positions.tolist(), values, strict=True):
            items[position] = value
    return items


def warn_if_sorted_by_class(table: Table) -> None:
    for name, column in table.columns.items():
        field = column.field
        is_class = field.classes is not None or (
            name.lower() == "label" and getattr(field.dtype, "kind", "") in ("i", "u")
        )
        if not is_class or field.shape or table.length < 4:
            continue
        # In a few runs, so that on a network it costs a few requests.
        runs = np.linspace(0, max(0, table.length - PROBED_PAIRS // 16 - 1), 16).astype(np.int64)
        firsts = np.unique(np.add.outer(runs, np.arange(PROBED_PAIRS // 16)).clip(max=table.length - 2))
        labels, following = column.read(np.concatenate([firsts, firsts + 1]), False).reshape(2, -1)
        by_chance = np.square(np.unique(labels, return_counts=True)[1] / len(labels)).sum()
        if by_chance < 0.9 and (labels == following).mean() > (1 + by_chance) / 2:
            warnings.warn(
                f'{table.name} is sorted by {name!r}, so with shuffle="block" a batch holds few classes; '
                "make a mixed store with `chunkstore convert --shuffle SEED`",
                stacklevel=3,
            )
            return
