"""`View`, the interface through which a `Dataset` or a loader reads samples."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from chunkstore.core import Decoding, Field, Indices, SampleIndexError, UsageError, digest, groups
from chunkstore.datasets.blocks import Blocks
from chunkstore.datasets.opening import FieldChoice

if TYPE_CHECKING:
    from chunkstore.datasets.stored import Stored

MAX_DEPTH = 100  # How deeply views may nest. Reading and pickling recurse through them.


class ReadProfile(NamedTuple):
    """What it costs to read a view, by which a loader sizes its jobs."""

    sample_bytes: int
    waits: bool  # Whether reads wait for a network.
    decodes: bool  # Whether reads decode image files.
    thread_count: int
    has_checksums: bool


class StorageSettings(NamedTuple):
    """How samples are stored, so that a copy can keep them the same way."""

    compression: str
    decodings: Mapping[str, Decoding | None]  # By encoded field. None where joined stores decode it differently.


class View(ABC):
    """Samples by index. A view copies nothing, pickles without its open files, and is safe to read from threads.

    Every view but `Stored` is built on parents, to which it leaves whatever does not concern the choice of samples.
    """

    name: str
    length: int
    fields: Mapping[str, Field]
    depth = 0

    def _set_parents(self, views: "Iterable[View]") -> None:
        self._parents = list(views)
        self.depth = 1 + max(view.depth for view in self._parents)
        if self.depth > MAX_DEPTH:
            raise UsageError(
                f"a dataset can be built from others at most {MAX_DEPTH} levels deep; collect the parts in a list "
                "and call concat once, or save the dataset and open it again"
            )

    def _over(self, parents: "Iterable[View]") -> Self:
        """The same choice of samples from variants of the parents, such as ones with fewer fields."""
        view = copy.copy(self)
        view._parents = list(parents)
        return view

    @property
    def costs(self) -> ReadProfile:
        sizes, waits, decodes, threads, checksums = zip(*(parent.costs for parent in self._parents), strict=True)
        return ReadProfile(max(sizes), any(waits), any(decodes), max(threads), all(checksums))

    @property
    @abstractmethod
    def fingerprint(self) -> dict[str, str]:
        """What must stay the same for a loader's saved position to mean the same samples."""

    def stored_indices(self, indices: Indices) -> Indices:
        """The numbers by which errors and `Dataset.indices` name these samples."""
        return indices

    @property
    def stores(self) -> "list[Stored]":
        """The stores beneath this view. One may appear twice."""
        return [store for parent in self._parents for store in parent.stores]

    @abstractmethod
    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        """For each sample, which of the `stores` it comes from, and its index there."""

    def by_store(self, indices: Indices) -> "Iterator[tuple[Stored, Indices, Indices]]":
        """Each store that holds some of these samples, with their positions in `indices` and their indices there."""
        stores, (owners, rows) = self.stores, self.locate(indices)
        return ((stores[owner], positions, rows[positions]) for owner, positions in groups(owners))

    @abstractmethod
    def read(self, indices: Indices, check: bool | None = None, lazy: bool = False) -> dict[str, Any]:
        """For each field an array or a list. With `lazy`, images and masks may come as `LazyImages`."""

    def runs(self, length: int) -> Iterator[Indices]:
        """All indices in order, this many at a time."""
        return (np.arange(start, min(start + length, self.length)) for start in range(0, self.length, length))

    def column(self, name: str) -> Any:
        """One whole field, reading no other."""
        return self.narrow([name]).read(np.arange(self.length))[name]

    @property
    def keeping(self) -> StorageSettings:
        return self._parents[0].keeping

    def files(self, name: str, indices: Indices) -> list[bytes]:
        """The encoded bytes of these samples, for a field that has a decoding in `keeping`."""
        files = dict[int, bytes]()
        for store, positions, rows in self.by_store(indices):
            files.update(zip(positions.tolist(), store.table.files(name, rows), strict=True))
        return [files[at] for at in range(len(indices))]

    @abstractmethod
    def blocks(self) -> Blocks: ...

    @abstractmethod
    def narrow(self, fields: FieldChoice | None, preload: bool = False, among: Indices | None = None) -> "View":
        """A view of these `fields` that stays open when this one closes. With `among`, only those may be preloaded."""

    def for_pass(self, blocks: Blocks | None = None) -> "View":
        """The view that one epoch reads, which keeps the `blocks` that are in use in RAM."""
        return self._over(parent.for_pass(blocks) for parent in self._parents)

    def detach(self) -> "View":
        """A copy of this view that is closed independently of it."""
        return self._over(parent.detach() for parent in self._parents)

    def close(self) -> None:
        for parent in self._parents:
            parent.close()

    def without_repeats(self) -> "View":
        """The view beneath any `repeat` or `tiles`, which has the same stored samples but is shorter."""
        return self

    def subset(self, indices: Indices) -> "View":
        return Subset(self, indices)

    def describe(self) -> str:
        return f"{self.length:,} samples"

    def check_indices(self, key: Any) -> Indices:
        """Turn a slice, a mask or integers, perhaps negative, into indices that are checked to lie within this view."""
        length = self.length
        if isinstance(key, slice):
            return np.arange(*key.indices(length))
        if isinstance(key, str):
            raise UsageError(f"a dataset is indexed by sample; for a whole field, use dataset.column({key!r})")
        indices = np.asarray(key)
        if indices.dtype == bool and indices.shape == (length,):
            return np.flatnonzero(indices)
        if indices.dtype == object and all(isinstance(index, int) for index in indices.flat):
            raise SampleIndexError(f"there is no sample {max(indices.flat, key=abs)} among {length}")
        if indices.ndim != 1 or (len(indices) and indices.dtype.kind not in "iu"):
            raise UsageError(
                f"samples are chosen by an integer, a slice, a list of integers or a mask, not {key!r:.60}"
            )
        if len(outside := indices[(indices >= length) | (indices < -length)]):
            raise SampleIndexError(f"there is no sample {outside[0]} among {length}")
        indices = indices.astype(np.int64)
        return np.where(indices < 0, indices + length, indices)


class Derived(View):
    """A view in which each sample comes from one sample of a parent view."""

    def __init__(self, parent: View, length: int) -> None:
        self._set_parents([parent])
        self.name, self.length, self.fields = parent.name, length, parent.fields

    @property
    def _parent(self) -> View:
        return self._parents[0]

    @abstractmethod
    def _sources(self, indices: Indices) -> Indices:
        """The parent's indices of these samples."""

    @property
    @abstractmethod
    def _choice(self) -> str:
        """Text that identifies this selection in the fingerprint."""

    @property
    def fingerprint(self) -> dict[str, str]:
        before = self._parent.fingerprint
        return before | {
            "subset": self._choice if before["subset"] == digest(None) else f"{before['subset']} {self._choice}"
        }

    def stored_indices(self, indices: Indices) -> Indices:
        return self._parent.stored_indices(self._sources(indices))

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        return self._parent.locate(self._sources(indices))

    def read(self, indices: Indices, check: bool | None = None, lazy: bool = False) -> dict[str, Any]:
        return self._parent.read(self._sources(indices), check, lazy)

    def blocks(self) -> Blocks:
        return self._parent.blocks().for_subset(self._sources(np.arange(self.length)))

    def narrow(self, fields: FieldChoice | None, preload: bool = False, among: Indices | None = None) -> Self:
        view = self._over([self._parent.narrow(fields, preload, None if among is None else self._sources(among))])
        view.fields = view._parent.fields
        return view

    def describe(self) -> str:
        return f"{self.length:,} of {self._parent.describe()}"


class Subset(Derived):
    """Chosen samples of another view, in any order."""

    def __init__(self, parent: View, indices: Indices) -> None:
        super().__init__(parent, len(indices))
        self._indices = indices

    def _sources(self, indices: Indices) -> Indices:
        return self._indices[indices]

    @property
    def _choice(self) -> str:
        return digest(self._indices)

    def narrow(self, fields: FieldChoice | None, preload: bool = False, among: Indices | None = None) -> Self:
        return super().narrow(fields, preload, np.arange(self.length) if among is None and preload else among)

    def subset(self, indices: Indices) -> View:
        return Subset(self._parent, self._indices[indices])
