"""Several views, end to end."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import Array, Field, Indices, digest, groups, itemize, varies
from chunkstore.datasets.blocks import Blocks
from chunkstore.datasets.opening import FieldChoice
from chunkstore.datasets.stored import check_preload_fits
from chunkstore.datasets.view import StorageSettings, Subset, View
from chunkstore.datasets.views.joining import join_decodings, join_fields, make_class_maps, renumber
from chunkstore.datasets.views.merged import MergedField, merge_fields
from chunkstore.fields import Table, interleave
from chunkstore.pixels import LazyImages, map_images, read_images


class Concat(View):
    _merged: dict[str, MergedField] | None = None  # Built for a loader's first pass; a few reads would not repay it.

    def __init__(self, views: Sequence[View]) -> None:
        """Any concat among the views is flattened, so that joining in a loop does not nest them."""
        parts = [part for view in views for part in (view._parents if isinstance(view, Concat) else [view])]
        self._set_parents(parts)
        self.fields, prints = join_fields(views), [view.fingerprint for view in views]
        self._fingerprint = {
            key: hashlib.sha256(repr([each[key] for each in prints]).encode()).hexdigest()[:32] for key in prints[0]
        }
        self._class_maps = [make_class_maps(part, self.fields) for part in parts]
        self._starts = np.cumsum([0, *(part.length for part in parts)])
        self.name, self.length = itemize([part.name for part in parts], 3), int(self._starts[-1])

    @property
    def fingerprint(self) -> dict[str, str]:
        return self._fingerprint

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        firsts = np.cumsum([0, *(len(part.stores) for part in self._parents)])
        numbers, rows = np.empty_like(indices), np.empty_like(indices)
        for owner, positions in groups(self._owners(indices)):
            own, rows[positions] = self._parents[owner].locate(indices[positions] - self._starts[owner])
            numbers[positions] = firsts[owner] + own
        return numbers, rows

    def _owners(self, indices: Indices) -> Indices:
        return np.searchsorted(self._starts, indices, side="right") - 1

    def read(self, indices: Indices, check: bool | None = None, lazy: bool = False) -> dict[str, Any]:
        if not len(indices):
            first = self._parents[0].read(indices)
            return {name: list(first[name]) if varies(field) else first[name] for name, field in self.fields.items()}
        if not (merged := self._merged):
            return self._read_by_part(indices, check, lazy)
        owners = self._owners(indices)
        rows = indices - self._starts[owners] if self.depth == 1 else self.locate(indices)[1]
        watches = [self._parents[owner].stores[0].table.watch for owner in set(owners.tolist())]

        def watch() -> None:
            for each in filter(None, watches):
                each.check()

        def read_by_part(name: str) -> Any:
            return self._read_by_part(indices, check, lazy, [name])[name]

        columns = {
            name: field.read(rows + field.starts[owners], check, lazy, watch, partial(read_by_part, name))
            for name, field in merged.items()
        }
        watch()
        if others := [name for name in self.fields if name not in merged]:
            columns |= self._read_by_part(indices, check, lazy, others)
        return {name: columns[name] for name in self.fields}

    def _read_by_part(
        self, indices: Indices, check: bool | None, lazy: bool, names: list[str] | None = None
    ) -> dict[str, Any]:
        """Read each part separately. `names` works only if every part is a store or a subset of one."""
        pieces = []
        for owner, positions in groups(self._owners(indices)):
            part, own = self._parents[owner], indices[positions] - self._starts[owner]
            # Read lazily, so that each image is copied once, straight into the joined batch.
            if names is None:
                read = part.read(own, check, lazy=True)
            else:
                read = part.stores[0].table.of(names).read(part.stored_indices(own), check, lazy=True)
            for name in self._class_maps[owner].keys() & read.keys():
                read[name] = _renumber(self._class_maps[owner][name], read[name])
            pieces.append((positions, read))
        return {
            name: _join([(positions, read[name]) for positions, read in pieces], self.fields[name], lazy)
            for name in names or self.fields
        }

    @property
    def keeping(self) -> StorageSettings:
        kept = [part.keeping for part in self._parents]
        renumbered = {name for tables in self._class_maps for name in tables}
        decodings = {
            name: None if name in renumbered else join_decodings([each.decodings.get(name) for each in kept], field)
            for name, field in self.fields.items()
            if any(name in each.decodings for each in kept)
        }
        return StorageSettings(kept[0].compression, decodings)

    def blocks(self) -> Blocks:
        return Blocks.join([part.blocks() for part in self._parents])

    def narrow(self, fields: FieldChoice | None, preload: bool = False, among: Indices | None = None) -> "Concat":
        chosen = [
            None if among is None else among[self._owners(among) == owner] - self._starts[owner]
            for owner in range(len(self._parents))
        ]
        if preload:
            check_preload_fits(self.name, self.narrow(fields)._count_samples(among))
        view = Concat([part.narrow(fields, preload, each) for part, each in zip(self._parents, chosen, strict=True)])
        view._fingerprint = self._fingerprint
        return view

    def _count_samples(self, among: Indices | None) -> list[tuple[Table, int]]:
        """The distinct samples that each store gives. A store that is joined twice is loaded once."""
        counts = {}
        for store, _, rows in self.by_store(np.arange(self.length) if among is None else among):
            held = np.unique(rows)
            counts[store.origin.address.identity, digest(held)] = store.table, len(held)
        return list(counts.values())

    def for_pass(self, blocks: Blocks | None = None) -> View:
        if blocks:
            parts = zip(self._parents, blocks.parts_with_shared_cache(), strict=True)
            return self._over(part.for_pass(own) for part, own in parts)
        are_plain = (part.depth == 0 or (part.depth == 1 and isinstance(part, Subset)) for part in self._parents)
        if self._merged is None and all(are_plain):
            unchanged = (name for name in self.fields if not any(name in tables for tables in self._class_maps))
            self._merged = merge_fields([store.table for store in self.stores], unchanged)
        view = self._over(part.for_pass() for part in self._parents)
        view._merged = self._merged  # A copy leaves it out, as a pickle does.
        return view

    def close(self) -> None:
        self._merged = None
        super().close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_merged": None}


def _renumber(table: Array, column: Any) -> Any:
    look_up = partial(renumber, table)
    if isinstance(column, LazyImages):
        return map_images(column, look_up, np.result_type(table, column.dtype), table.tobytes())
    return list(map(look_up, column)) if isinstance(column, list) else look_up(column)


def _join(parts: list[tuple[Indices, Any]], field: Field, lazy: bool) -> Any:
    if all(isinstance(column, LazyImages) for _, column in parts):
        images = interleave(parts)
        return images if lazy else read_images(images, field.shape)
    read = [read_images(each, field.shape) if isinstance(each, LazyImages) else each for _, each in parts]
    is_list = isinstance(field.dtype, str) or varies(field)
    return interleave([(rows, list(each) if is_list else each) for (rows, _), each in zip(parts, read, strict=True)])
