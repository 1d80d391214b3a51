"""Several views, end to end."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from chunkstore.core import Array, Field, Indices, Region, groups, listing, varies
from chunkstore.datasets.blocks import Blocks
from chunkstore.datasets.opening import FieldChoice
from chunkstore.datasets.stored import Stored
from chunkstore.datasets.view import Costs, Keeping, View
from chunkstore.datasets.views.joining import joined_decoding, joined_fields, renumbered, renumberings
from chunkstore.fields import Unread, interleaved


class Concat(View):
    def __init__(self, parts: Sequence[View]) -> None:
        self._parts, self.fields = list(parts), joined_fields(parts)
        self._tables = [renumberings(part, self.fields) for part in parts]
        self._starts = np.cumsum([0, *(part.length for part in parts)])
        self.name, self.length = listing([part.name for part in parts], 3), int(self._starts[-1])

    def _each(self, change: Callable[[View], View]) -> "Concat":
        view = copy.copy(self)
        view._parts = list(map(change, self._parts))
        return view

    @property
    def costs(self) -> Costs:
        sizes, waits, decodes, threads, checksums, stores = zip(*(part.costs for part in self._parts), strict=True)
        return Costs(max(sizes), any(waits), any(decodes), max(threads), all(checksums), sum(stores))

    @property
    def fingerprint(self) -> dict[str, str]:
        prints = [part.fingerprint for part in self._parts]
        return {
            key: hashlib.sha256(repr([each[key] for each in prints]).encode()).hexdigest()[:32] for key in prints[0]
        }

    def in_store(self, indices: Indices) -> Indices:
        return indices

    @property
    def stores(self) -> list[Stored]:
        return [store for part in self._parts for store in part.stores]

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        firsts = np.cumsum([0, *(len(part.stores) for part in self._parts)])
        numbers, rows = np.empty_like(indices), np.empty_like(indices)
        for owner, places in groups(self._owners(indices)):
            own, rows[places] = self._parts[owner].locate(indices[places] - self._starts[owner])
            numbers[places] = firsts[owner] + own
        return numbers, rows

    def _owners(self, indices: Indices) -> Indices:
        return np.searchsorted(self._starts, indices, side="right") - 1

    def read(self, indices: Indices, check: bool | None = None, unread: bool = False) -> dict[str, Any]:
        if not len(indices):
            first = self._parts[0].read(indices)
            return {name: list(first[name]) if varies(field) else first[name] for name, field in self.fields.items()}
        # Pictures that wait on nothing are left unread, so that they are copied once, into their places.
        pieces = [
            (places, self._read(owner, indices[places] - self._starts[owner], check, unread or not self._waits))
            for owner, places in groups(self._owners(indices))
        ]
        return {
            name: _joined([(places, read[name]) for places, read in pieces], field, unread)
            for name, field in self.fields.items()
        }

    @cached_property
    def _waits(self) -> bool:
        return self.costs.waits

    def _read(self, owner: int, indices: Indices, check: bool | None, unread: bool) -> dict[str, Any]:
        columns = self._parts[owner].read(indices, check, unread)
        return columns | {name: _renumbered(table, columns[name]) for name, table in self._tables[owner].items()}

    @property
    def keeping(self) -> Keeping:
        kept = [part.keeping for part in self._parts]
        renumbered = {name for tables in self._tables for name in tables}
        decodings = {
            name: None if name in renumbered else joined_decoding([each.decodings.get(name) for each in kept], field)
            for name, field in self.fields.items()
            if any(name in each.decodings for each in kept)
        }
        return Keeping(kept[0].compression, decodings)

    def files(self, name: str, indices: Indices) -> list[bytes]:
        pieces = [
            (places, self._parts[owner].files(name, indices[places] - self._starts[owner]))
            for owner, places in groups(self._owners(indices))
        ]
        return list(interleaved(pieces))

    def blocks(self) -> Blocks:
        return Blocks.joined([part.blocks() for part in self._parts])

    def narrowed(self, fields: FieldChoice | None, preload: bool, among: Indices | None = None) -> View:
        chosen = [
            None if among is None else among[self._owners(among) == owner] - self._starts[owner]
            for owner in range(len(self._parts))
        ]
        return Concat([part.narrowed(fields, preload, each) for part, each in zip(self._parts, chosen, strict=True)])

    def for_pass(self, blocks: Blocks | None = None) -> View:
        own = iter(blocks.sharing_a_cache() if blocks else [None] * len(self._parts))
        return self._each(lambda part: part.for_pass(next(own)))

    def apart(self) -> View:
        return self._each(lambda part: part.apart())

    def close(self) -> None:
        for part in self._parts:
            part.close()


def _renumbered(table: Array, column: Any) -> Any:
    if not isinstance(column, Unread):
        return [renumbered(table, each) for each in column] if isinstance(column, list) else renumbered(table, column)

    def regions(places: Indices, regions: Sequence[Region]) -> Iterator[Array]:
        return map(partial(renumbered, table), column.regions(places, regions))

    return Unread(column.shapes, column.dtype, regions)


def _joined(pieces: list[tuple[Indices, Any]], field: Field, may_stay_unread: bool) -> Any:
    is_list = isinstance(field.dtype, str) or varies(field)
    if all(isinstance(column, Unread) for _, column in pieces):
        pictures = interleaved(pieces)
        return pictures if may_stay_unread else _values(pictures, is_list)
    return interleaved([(places, _values(column, is_list)) for places, column in pieces])


def _values(column: Any, is_list: bool) -> Any:
    if isinstance(column, Unread):
        return [np.array(each, order="C") for each in column.whole()] if is_list else column.stacked()
    return list(column) if is_list else column
