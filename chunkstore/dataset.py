"""Samples by index."""

import copy
import html
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from chunkstore.collation import by_field, collate
from chunkstore.errors import SampleIndexError, StoreError, UsageError, listing
from chunkstore.opening import FieldChoice, Origin, chosen_fields, no_such_field, open_table, with_overrides
from chunkstore.printing import printable
from chunkstore.sample import Pipeline, Sample, Transform
from chunkstore.schema import Field, Indices, shape_text, with_defaults
from chunkstore.splits import assign_parts
from chunkstore.storage.store import Address, PathLike
from chunkstore.table import Table


def open(
    path: PathLike,
    *,
    fields: FieldChoice | None = None,
    preload: bool = False,
    roles: Mapping[str, str] | None = None,
    axes: Mapping[str, str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: PathLike | None = None,
) -> "Dataset":
    """Open an HDF5 or Zarr store, whoever wrote it, for reading.

    `fields` is a list of names, or a map from new name to stored name or array path. `preload` holds the decompressed
    arrays in RAM. `roles` and `axes` override those of the fields that they name. `storage_options` and `cache_dir`
    are for stores on a network.

    >>> with chunkstore.open("cells.h5", fields=["image", "label"]) as dataset:
    ...     dataset[3]["image"].dtype
    dtype('uint16')
    """
    table, origin = open_table(Address.of(path, storage_options, cache_dir), fields)
    table = with_overrides(table, roles, axes)
    return Dataset(table.preloaded() if preload else table, origin)


class Dataset:
    """The samples of a store, as `chunkstore.open` gives them. Every array that it returns is the caller's own.

    >>> dataset = chunkstore.open("cells.h5")
    >>> sorted(dataset[3])
    ['image', 'label', 'path']
    >>> dataset[[2, 0, 2]]["image"].shape
    (3, 64, 64)
    """

    def __init__(self, table: Table, origin: Origin) -> None:
        self._open_table: Table | None = table
        self._origin = origin
        self._fields, self._stored_length, self._identity = table.fields, table.length, table.identity
        self._preloaded = table.in_memory
        self._closed = False
        self._subset: Indices | None = None
        self._pipeline = Pipeline(())
        self._root: Dataset | None = None  # The dataset that this one was derived from, and is closed with.

    @property
    def fields(self) -> dict[str, Field]:
        """The type of each field as it is stored, before any transform."""
        return dict(self._fields)

    @property
    def indices(self) -> Indices:
        """The index in the store of each sample."""
        return np.arange(len(self)) if self._subset is None else self._subset.copy()

    def __len__(self) -> int:
        return self._stored_length if self._subset is None else len(self._subset)

    @property
    def _table(self) -> Table:
        if self._closed or (self._root is not None and self._root._closed):
            raise StoreError(f"{self._origin.address.name} is closed")
        if self._root is not None:
            return self._root._table
        if self._open_table is None:
            self._open_table = self._reopened()
        return self._open_table

    def _reopened(self) -> Table:
        table, _ = open_table(self._origin.address, self._origin.sources, self._origin.manifest)
        if self._origin.manifest is None and table.length != self._stored_length:
            raise StoreError(f"{table.name} has changed since this dataset was opened; open it again")
        columns = {name: replace(column, field=self._fields[name]) for name, column in table.columns.items()}
        table = replace(table, columns=columns, identity=self._identity)
        return table.preloaded() if self._preloaded else table

    def _in_store(self, indices: Indices) -> Indices:
        return indices if self._subset is None else self._subset[indices]

    def _checked(self, key: Any) -> Indices:
        """Indices into this dataset, from a slice, a mask, or integers that may count from the end."""
        length = len(self)
        if isinstance(key, slice):
            return np.arange(*key.indices(length))
        if isinstance(key, str):
            raise UsageError(f"a dataset is indexed by sample first, as in dataset[:][{key!r}]")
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

    def _samples(self, indices: Indices) -> list[Sample]:
        samples = self._table.samples(indices, pictures_unread=self._pipeline.crops_first)
        if not self._pipeline.transforms:
            return samples
        rng = np.random.default_rng()  # Fresh entropy, so that forked workers never share a sequence.
        return list(self._pipeline.each(samples, [rng] * len(samples), indices.tolist()))

    def __getitem__(self, key: Any) -> dict[str, Any]:
        """One sample; or for several, fixed-shape fields stacked and the rest as lists."""
        if isinstance(key, int | np.integer) or getattr(key, "ndim", None) == 0:
            return self.__getitems__([key])[0]
        indices = self._in_store(self._checked(key))
        if not self._pipeline.transforms or not len(indices):
            return self._table.read(indices)
        return collate(*by_field(self._samples(indices), indices), indices, "list")

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """How torch's DataLoader reads a whole batch at once."""
        return [dict(sample) for sample in self._samples(self._in_store(self._checked(indices)))]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def _derived(self) -> Self:
        derived = copy.copy(self)
        derived._root, derived._open_table = self if self._root is None else self._root, None
        return derived

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def subset(self, indices: Iterable[int] | slice) -> Self:
        """The chosen samples, in the given order.

        >>> len(chunkstore.open("cells.h5").subset([5, 1, 5]))
        3
        """
        subset = self._derived()
        subset._subset = self._in_store(self._checked(list(indices) if isinstance(indices, Iterator) else indices))
        return subset

    def split(
        self, fractions: Sequence[float], seed: int = 0, stratify: str | None = None, group: str | None = None
    ) -> list[Self]:
        """Random parts that share no sample. `fractions` add up to 1, or are counts that add up to the length.

        `stratify` names a field whose values each part gets in proportion. `group` names one, such as a patient, whose
        every value stays within one part. Splits change when samples are added; save `indices` to keep one.

        >>> train, validation = chunkstore.open("cells.h5").split([0.75, 0.25], seed=0, stratify="label")
        >>> len(train), len(validation)
        (18, 6)
        """
        parts = assign_parts(
            len(self), fractions, operator.index(seed), self._numbered(stratify), self._numbered(group)
        )
        return [self.subset(np.flatnonzero(parts == part)) for part in range(len(fractions))]

    def _numbered(self, name: str | None) -> Indices | None:
        if name is None:
            return None
        table = self._selected([name])._table
        if table.fields[name].shape or str(table.fields[name].dtype) == "json":
            raise UsageError(f"a split needs one number or text a sample, and field {name!r} holds more")
        values = table.read(self.indices)[name]
        return np.unique(np.array(values, object) if isinstance(values, list) else values, return_inverse=True)[1]

    def with_transforms(self, transforms: Iterable[Transform]) -> Self:
        """The same samples, transformed as they are read, for other loaders. Each call draws fresh randomness.

        >>> crops = chunkstore.open("cells.h5").with_transforms([chunkstore.transforms.RandomCrop(32)])
        >>> crops[0]["image"].shape
        (32, 32)
        """
        transformed = self._derived()
        transformed._pipeline = Pipeline(self._pipeline.transforms + Pipeline(transforms).transforms)
        return transformed

    def _selected(self, fields: FieldChoice | None, preload: bool = False) -> Self:
        """What `open` would give for these arguments, from a dataset that is open already."""
        table, origin = self._table, self._origin
        if fields is not None:
            sources = chosen_fields(fields)
            for source in sources.values():
                if source not in table.columns:
                    raise no_such_field(source, table.name, table.columns)
            columns = {name: table.columns[source] for name, source in sources.items()}
            columns = {name: replace(each, field=with_defaults(name, each.field)) for name, each in columns.items()}
            table = replace(table, columns=columns)
            origin = replace(origin, sources={name: origin.sources[source] for name, source in sources.items()})
        selected = type(self)(table.preloaded() if preload else table, origin)
        selected._subset, selected._pipeline = self._subset, self._pipeline
        return selected

    def close(self) -> None:
        """Let go of the store's files. The subsets and splits of a dataset from `open` close with it."""
        self._closed, self._open_table = True, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open_table": None, "_root": None}

    def _title(self) -> str:
        part = "" if self._subset is None else f" of {self._stored_length:,}"
        transforms = f", {len(self._pipeline.transforms)} transforms" * bool(self._pipeline.transforms)
        name = printable(self._origin.address.name)
        return f"{name}: {len(self):,}{part} samples{', preloaded' * self._preloaded}{transforms}"

    def __repr__(self) -> str:
        described = (
            f"{printable(name)} {field.dtype}{' ' + shape_text(field.shape) if field.shape else ''}"
            for name, field in self._fields.items()
        )
        return f"<chunkstore.Dataset {self._title()}; {listing(described, 12)}>"

    def _repr_html_(self) -> str:
        rows = [("field", "dtype", "shape", "role", "classes")] + [
            (name, str(field.dtype), shape_text(field.shape), field.role or "", listing(field.classes or (), 8))
            for name, field in self._fields.items()
        ]
        lines = [
            "".join(f"<{tag}>{html.escape(printable(cell))}</{tag}>" for cell in row)
            for tag, row in zip(["th"] + ["td"] * len(self._fields), rows, strict=True)
        ]
        # These classes keep a notebook from reading dollar signs as mathematics.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(self._title())}</caption>'
            f"<tr>{'</tr><tr>'.join(lines)}</tr></table>"
        )
