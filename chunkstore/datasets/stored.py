"""The view of a whole store."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkstore.core import Field, Indices, StoreError, digest, with_defaults
from chunkstore.datasets.blocks import WINDOW_BYTES, BlockReader, Blocks
from chunkstore.datasets.opening import FieldChoice, Origin, no_such_field, open_table, parse_field_choice
from chunkstore.datasets.view import ReadProfile, StorageSettings, View
from chunkstore.fields import Table
from chunkstore.io import FetchError, Threads, can_share, count_shared_bytes, system
from chunkstore.storage import FieldRecord, check_fits, open_store, preloading


@dataclass(eq=False)
class Stored(View):
    origin: Origin
    length: int
    fields: Mapping[str, Field]
    identity: str
    held: range | Indices | None  # The samples that are preloaded.
    open_table: Table | None  # None once it is closed or pickled.
    block_reader: BlockReader | None = None
    is_closed: bool = False
    # The names that `split=` chose. They hold for every view that is built on this one.
    chosen_splits: set[str] | None = None
    may_mix: bool = False  # Whether the user asked for validation or test samples together with training ones.

    def __post_init__(self) -> None:
        self.name = self.origin.address.name

    @classmethod
    def of(cls, table: Table, origin: Origin) -> "Stored":
        return cls(origin, table.length, table.fields, table.identity, table.held, table)

    @property
    def table(self) -> Table:
        if self.is_closed:
            raise StoreError(f"{self.name} is closed")
        if self.open_table is None:
            origin = self.origin
            table, _ = open_table(origin.address, origin.stored_names, origin.manifest, origin.level, origin.unpack)
            if self.origin.manifest is None and table.length != self.length:
                raise StoreError(f"{self.name} has changed since this dataset was opened; open it again")
            columns = {name: replace(column, field=self.fields[name]) for name, column in table.columns.items()}
            table = replace(table, columns=columns, identity=self.identity)
            self.open_table = table if self.held is None else _preload(table, self.held)
        return self.open_table

    @property
    def costs(self) -> ReadProfile:
        table = self.table
        return ReadProfile(
            sample_bytes=max(1, table.nbytes // max(1, table.length)),
            waits=table.is_remote and not table.in_memory,
            decodes=any(column.decoding for column in table.columns.values()),
            thread_count=table.thread_count,
            has_checksums=self.origin.manifest is not None,
        )

    @property
    def fingerprint(self) -> dict[str, str]:
        return {"store": self.identity, "subset": digest(None)}

    @property
    def stores(self) -> list["Stored"]:
        return [self]

    @property
    def lineage(self) -> tuple[str, ...]:
        """The store's identity before each append or update, and then its present one."""
        if manifest := self.origin.manifest:
            return (*manifest.earlier, self.identity)
        # The identity of another tool's store is only its shapes, and one file may hold several sets of samples.
        paths = sorted(name.strip("/") for name in self.origin.stored_names.values())
        return (repr((self.origin.address.identity, paths)),)

    @property
    def appended_at(self) -> tuple[int, ...]:
        return self.origin.manifest.appended_at if self.origin.manifest else ()

    def record(self, name: str) -> FieldRecord | None:
        """What the manifest says of a field, even if `fields` has left it out. None in another tool's store."""
        manifest = self.origin.manifest
        return manifest.fields.get(self.origin.stored_names.get(name, name)) if manifest else None

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        return np.zeros_like(indices), indices

    def read(self, indices: Indices, check: bool | None = None, lazy: bool = False) -> dict[str, Any]:
        try:
            return (self.block_reader or self.table).read(indices, check, lazy)
        except MemoryError as error:
            raise StoreError(f"{self.name} cannot be read: {system.explain_shortage(error)}") from None

    @property
    def keeping(self) -> StorageSettings:
        decodings = {name: column.decoding for name, column in self.table.columns.items() if column.decoding}
        return StorageSettings(self.origin.manifest.compression if self.origin.manifest else "none", decodings)

    def blocks(self) -> Blocks:
        return Blocks.of(self.table)

    def narrow(self, fields: FieldChoice | None, preload: bool = False, among: Indices | None = None) -> View:
        table, origin = self.table, self.origin
        if fields is not None:
            chosen = parse_field_choice(fields)
            if unknown := [old for old in chosen.values() if old not in table.columns]:
                raise no_such_field(unknown[0], table.name, table.columns)
            columns = {
                new: replace(table.columns[old], field=with_defaults(new, table.fields[old]))
                for new, old in chosen.items()
            }
            table = replace(table, columns=columns)
            origin = replace(origin, stored_names={new: origin.stored_names[old] for new, old in chosen.items()})
        if preload and not table.in_memory:
            table = _preload(table, range(table.length) if among is None else np.unique(among))
        return replace(Stored.of(table, origin), chosen_splits=self.chosen_splits, may_mix=self.may_mix)

    def open_field(self, name: str) -> View | None:
        """One field of the same samples, even if `fields` has left it out. None if there is no such field."""
        if name in self.fields:
            return self.narrow([name])
        origin = self.origin
        if not (name in origin.manifest.fields if origin.manifest else origin.level is None and self._has_array(name)):
            return None
        return Stored.of(*open_table(origin.address, [name], origin.manifest, unpack=origin.unpack))

    def _has_array(self, name: str) -> bool:
        """Whether another tool's store has text of this name for each sample."""
        try:
            with open_store(self.origin.address) as store:
                node = store.backend.node(f"/{name}")
        except FetchError:
            raise
        except StoreError:  # A preloaded store may be gone.
            return False
        return bool(node and node.is_text and node.shape == (self.length,))

    def for_pass(self, blocks: Blocks | None = None) -> View:
        table = self.table
        # If one sample is larger than a window, reading just its crops is faster than caching it whole.
        if blocks and not table.in_memory and self.costs.sample_bytes <= WINDOW_BYTES:
            return replace(self, block_reader=BlockReader(table, blocks))
        return replace(self, block_reader=None)

    def detach(self) -> View:
        return replace(self)

    def close(self) -> None:
        self.is_closed, self.open_table = True, None

    def describe(self) -> str:
        return super().describe() + ("" if self.held is None else ", preloaded")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"open_table": None, "block_reader": None}


def check_preload_fits(name: str, shares: Iterable[tuple[Table, int]]) -> None:
    """Raise if preloading would not fit in memory. Each table comes with the number of samples wanted from it."""
    needed = sum(table.nbytes * count // max(1, table.length) for table, count in shares if not table.in_memory)
    check_fits(name, needed, can_share(), count_shared_bytes())


def _preload(table: Table, held: range | Indices) -> Table:
    check_preload_fits(table.name, [(table, len(held))])
    with preloading(), Threads(table.thread_count, "chunkstore-preload") as pool:
        return table.load(held, True, pool.map)
