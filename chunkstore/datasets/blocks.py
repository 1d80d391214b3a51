"""Reading for `shuffle="block"`.

A block is a run of consecutive samples that is fetched and decoded at once. A window is the set of blocks whose samples
are being mixed.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from chunkstore.core import Indices, groups
from chunkstore.fields import Table, interleave
from chunkstore.io import Cache, process_budget

# Saved loader states depend on these numbers, through the fingerprint.
BLOCK_BYTES = 4 * 1024 * 1024  # Takes longer to transfer than a seek or a round trip does.
WINDOW_BYTES = 128 * 1024 * 1024
MAX_WINDOW_BLOCKS = 32
MIN_BLOCKS = 64  # A small store gets smaller blocks, so that there are still enough to shuffle.

PROBED_PAIRS = 256

# On a network, the labels and paths of each block would take more requests than its images.
LIGHT_SHARE = 8  # Fields are light if together they fit in 1/8 of the store, or in one read.
LIGHT_READ_BYTES = 1024 * 1024  # How much of the light fields is read at a time.
MAX_LIGHT_BYTES = 128 * 1024 * 1024  # How much of the light fields stays in RAM, over all stores.


@dataclass(frozen=True)
class Blocks:
    """How a view's samples are grouped into blocks."""

    length: int  # The number of stored samples in a whole block.
    per_window: int
    sizes: Indices
    members: Indices | None  # The samples block by block, if they are not in that order already.
    sorted_by: str | None  # A label that the store is sorted by, so that each block holds few classes.
    parts: tuple["Blocks", ...] = ()  # For a concat, the blocks of each part.
    cache: "Cache[tuple[object, int], Table] | None" = None  # Shared by a concat's parts during a pass.

    @classmethod
    def of(cls, table: Table) -> Self:
        sample_bytes = max(1, table.nbytes // max(1, table.length))
        unit = max(table.columns.values(), key=lambda column: column.nbytes).samples_per_chunk
        length = max(1, min(BLOCK_BYTES // sample_bytes, table.length // MIN_BLOCKS) // unit) * unit
        per_window = min(MAX_WINDOW_BLOCKS, max(2, WINDOW_BYTES // (length * sample_bytes)))
        sizes = np.diff([*range(0, table.length, length), table.length]).astype(np.int64)
        return cls(length, per_window, sizes, None, next(filter(partial(_is_sorted_by, table), table.fields), None))

    @classmethod
    def join(cls, parts: Sequence["Blocks"]) -> Self:
        counts = [int(part.sizes.sum()) for part in parts]
        members = None
        if any(part.members is not None for part in parts):
            each = zip(parts, counts, itertools.accumulate([0, *counts]), strict=False)
            members = np.concatenate(
                [start + (np.arange(n) if p.members is None else p.members) for p, n, start in each]
            )
        sizes, sorted_by = np.concatenate([part.sizes for part in parts]), [part.sorted_by for part in parts]
        length, per_window = max(part.length for part in parts), min(part.per_window for part in parts)
        return cls(length, per_window, sizes, members, next(filter(None, sorted_by), None), tuple(parts))

    def new_cache(self) -> "Cache[tuple[object, int], Table]":
        return self.cache or Cache(2 * self.per_window + 2)

    def parts_with_shared_cache(self) -> list["Blocks"]:
        """The parts with one cache between them, so that a concat holds no more in RAM than one store does."""
        cache = self.new_cache()
        return [replace(part, cache=cache) for part in self.parts]

    def for_subset(self, indices: Indices) -> Self:
        positions = indices if self.members is None else np.argsort(self.members)[indices]
        sizes = np.unique(np.searchsorted(np.cumsum(self.sizes), positions, side="right"), return_counts=True)[1]
        return replace(self, sizes=sizes, members=np.argsort(positions, kind="stable"))

    @cached_property
    def window(self) -> int:
        """The number of samples in a window."""
        return self.per_window * max(1, -(-int(self.sizes.sum()) // max(1, len(self.sizes))))


class BlockReader:
    """Reads like a `Table`, but keeps the blocks of the current window and the next in RAM."""

    def __init__(self, table: Table, blocks: Blocks) -> None:
        self._names, light = list(table.columns), table.of(_light_fields(table))
        heavy = table.of(name for name in table.columns if name not in light.columns)
        self._parts = [_RunCache(heavy, blocks.length, blocks.new_cache())]
        if light.columns:
            length = max(blocks.length, LIGHT_READ_BYTES * table.length // max(1, light.nbytes))
            weight = light.nbytes * min(length, table.length) // max(1, table.length)
            budget = process_budget("light fields", MAX_LIGHT_BYTES)
            self._parts.append(_RunCache(light, length, Cache(budget, lambda _: weight)))

    def read(self, indices: Indices, check: bool | None, lazy: bool) -> dict[str, Any]:
        values = {name: value for part in self._parts for name, value in part.read(indices, check, lazy).items()}
        return {name: values[name] for name in self._names}


def _light_fields(table: Table) -> list[str]:
    if not table.is_remote:
        return []
    sizes = {name: column.nbytes for name, column in table.columns.items()}
    names, most = sorted(sizes, key=sizes.__getitem__)[:-1], max(LIGHT_READ_BYTES, table.nbytes // LIGHT_SHARE)
    totals = itertools.accumulate(sizes[name] for name in names)
    return [name for name, total in zip(names, totals, strict=True) if total <= min(most, MAX_LIGHT_BYTES)]


class _RunCache:
    """Reads a table through whole runs of one length, which it keeps in a cache."""

    def __init__(self, table: Table, length: int, cache: Cache[tuple[object, int], Table]) -> None:
        self._table, self._length, self._cache, self._identity = table, length, cache, object()

    def _load(self, block: int, check: bool | None) -> Table:
        """Read a block. Unless `check` is False it is always verified, since this copy will serve many reads."""
        samples = range(self._table.length)[block * self._length :][: self._length]
        return self._table.load(samples, check is not False)

    def read(self, indices: Indices, check: bool | None, lazy: bool) -> dict[str, Any]:
        pending, pieces = list(groups(indices // self._length)), []
        while pending:
            # Take a block that no other thread is loading, so that threads share the work instead of queueing for it.
            are_loading = (self._cache.is_loading((self._identity, block)) for block, _ in pending)
            at = next((at for at, is_loading in enumerate(are_loading) if not is_loading), 0)
            block, positions = pending.pop(at)
            table = self._cache.load((self._identity, block), partial(self._load, block, check))
            pieces.append((positions, table.read(indices[positions], check, lazy)))
        return {
            name: interleave([(positions, read[name]) for positions, read in pieces]) for name in self._table.columns
        }


def _is_sorted_by(table: Table, name: str) -> bool:
    field, held = table.fields[name], range(table.length) if table.held is None else table.held
    is_label = name.lower() == "label" and getattr(field.dtype, "kind", "") in ("i", "u")
    if not (is_label or field.classes is not None) or field.shape or len(held) < 4:
        return False
    # Compare neighbouring labels in only 16 runs, so that a remote store needs few requests.
    runs = np.linspace(0, max(0, len(held) - PROBED_PAIRS // 16 - 1), 16).astype(np.int64)
    firsts = np.unique(np.add.outer(runs, np.arange(PROBED_PAIRS // 16)).clip(max=len(held) - 2))
    probed = np.array([held[at] for at in (*firsts, *firsts + 1)])
    labels, following = table.of([name]).read(probed)[name].reshape(2, -1)
    by_chance = np.square(np.unique(labels, return_counts=True)[1] / len(labels)).sum()
    return bool(by_chance < 0.9 and (labels == following).mean() > (1 + by_chance) / 2)
