"""`Dataset`, which gives samples by index, and the functions `open` and `concat` that make one."""

import html
import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np

from chunkstore.core import Array, Field, Indices, UsageError, itemize, printable, shape_text
from chunkstore.datasets.named_splits import SplitChoice, refuse_mixed_splits, select_split
from chunkstore.datasets.opening import FieldChoice, open_table, override_fields, parse_field_choice
from chunkstore.datasets.saving import save
from chunkstore.datasets.shapes import read_shapes
from chunkstore.datasets.splits import assign_parts
from chunkstore.datasets.statistics import statistics
from chunkstore.datasets.stored import Stored
from chunkstore.datasets.view import View
from chunkstore.datasets.views.concat import Concat
from chunkstore.datasets.views.repeat import Repeat
from chunkstore.datasets.views.stitching import stitch_windows
from chunkstore.datasets.views.windows import Tiles, cut_region, lazy_batch, split_transforms
from chunkstore.formats import with_source_grid
from chunkstore.io import Address, PathLike
from chunkstore.transforms import Batch, BatchRng, Pipeline, Transform, by_axis, collate, join_batches, specs_of


def open(
    path: PathLike,
    *,
    fields: FieldChoice | None = None,
    preload: bool = False,
    roles: Mapping[str, str] | None = None,
    axes: Mapping[str, str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: PathLike | None = None,
    split: SplitChoice | None = None,
    level: int | None = None,
    unpack: bool = True,
    pickle_credentials: bool = False,
) -> "Dataset":
    """Open an HDF5 or Zarr store, whoever wrote it, for reading.

    Args:
        path: A local path, or an address such as `s3://bucket/cells.h5`.
        fields: The names to read, or a map from new name to stored name or
            array path.
        preload: Hold the decompressed arrays in RAM.
        roles: Override the stored roles, as in `{"depth": "mask"}`.
        axes: Override the stored axes, as in `{"image": "ZYX"}`.
        storage_options: For an address: its endpoint, credentials and the
            like.
        cache_dir: For an address: a folder that keeps what is fetched.
        split: Keep the samples whose field `split` has this name, or one of
            a list. A list, or "all", also lets training samples be shuffled
            or split together with validation and test ones.
        level: The resolution of an OME-Zarr image or plate; 0 is the finest.
        unpack: Apply netCDF's and xarray's packing and fill values. False
            gives the numbers as they are stored.
        pickle_credentials: Keep credentials and a signed address in every
            pickle, checkpoints included. Otherwise only this program's own
            worker processes get them.

    >>> with chunkstore.open("cells.h5", fields=["image", "label"]) as dataset:
    ...     dataset[3]["image"].dtype
    dtype('uint16')
    """
    address = Address.of(path, storage_options, cache_dir, pickle_credentials)
    table, origin = open_table(address, fields, level=level, unpack=unpack)
    for note in origin.notes:
        warnings.warn(note, stacklevel=2)
    return Dataset(select_split(Stored.of(override_fields(table, roles, axes), origin), split).narrow(None, preload))


def concat(datasets: Iterable["Dataset | PathLike"]) -> "Dataset":
    """Join several datasets end to end. Nothing is copied.

    Args:
        datasets: Datasets or paths, whose fields agree. Classes are matched
            by name: the first keeps its indices, and new names come after.

    >>> len(chunkstore.concat([chunkstore.open("cells.h5"), "cells.h5"]))
    48
    """
    if isinstance(datasets, Dataset | str | os.PathLike):
        raise UsageError("concat takes a list, as in concat([first, second])")
    parts = [narrow(each, None, False) for each in datasets]
    if not parts:
        raise UsageError("concat needs at least one dataset")
    if any(part._pipeline.transforms != parts[0]._pipeline.transforms for part in parts):
        raise UsageError("these datasets have different transforms; join them first, and then use with_transforms")
    return Dataset(Concat([part._view for part in parts]), parts[0]._pipeline, is_derived=True)


def narrow(
    source: "Dataset | PathLike", fields: FieldChoice | None, preload: bool, split: SplitChoice | None = None
) -> "Dataset":
    """Like `open`, but `source` may also be a dataset that is already open."""
    if not isinstance(source, Dataset):
        return open(source, fields=fields, preload=preload, split=split)
    if fields is None and not preload and split is None:
        return source
    fields = None if fields is None else with_source_grid(parse_field_choice(fields), source.fields)
    return type(source)(select_split(source._view, split).narrow(fields, preload), source._pipeline)


def contents(dataset: "Dataset") -> tuple[View, Pipeline]:
    """A dataset's view and transforms, which are private to users but not to the rest of the package."""
    return dataset._view, dataset._pipeline


class Dataset:
    """The samples of a store, as `chunkstore.open` gives them.

    Every array that it returns is a copy, which the caller may change.

    >>> dataset = chunkstore.open("cells.h5")
    >>> sorted(dataset[3])
    ['image', 'label', 'path']
    >>> dataset[[2, 0, 2]]["image"].shape
    (3, 64, 64)
    """

    def __init__(self, view: View, pipeline: Pipeline | None = None, *, is_derived: bool = False) -> None:
        self._view, self._pipeline, self._is_derived = view, pipeline or Pipeline(()), is_derived

    @property
    def fields(self) -> dict[str, Field]:
        """The type of each field, before any transform."""
        return dict(self._view.fields)

    @property
    def indices(self) -> Indices:
        """The index in the store of each sample."""
        return self._view.stored_indices(np.arange(len(self)))

    def __len__(self) -> int:
        return self._view.length

    def _batch(self, indices: Indices, check: bool | None = None) -> Batch:
        view, columns = self._view, self._view.read(indices, check, self._pipeline.reads_lazily)
        return Batch.of(
            columns, specs_of(view.fields), view.stored_indices(indices), np.arange(len(indices)), BatchRng.fresh()
        )

    def __getitem__(self, key: Any) -> dict[str, Any]:
        """One sample; or several, with fixed shapes stacked and others listed.

        Args:
            key: An index, a slice, a list of indices or a boolean mask.
        """
        if isinstance(key, int | np.integer) or getattr(key, "ndim", None) == 0:
            return self.__getitems__([key])[0]
        if isinstance(key, tuple) and len(key) > 1:
            raise UsageError(
                f"a dataset has one axis, its samples; write dataset[[{itemize(key)}]] for several, or "
                f'dataset[{key[0]}]["image"][{itemize(key[1:])}] for a part of one'
            )
        indices = self._view.check_indices(key)
        if not self._pipeline.transforms or not len(indices):
            return self._view.read(indices)
        batch = join_batches(self._pipeline.finish(self._pipeline.begin(self._batch(indices)), self._view.fields))
        return collate(batch.columns, batch.specs, batch.numbers, "list")

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """A list of samples. torch's `DataLoader` reads a batch through this."""
        chosen = self._view.check_indices(indices)
        return list(map(dict, self._pipeline.samples(self._batch(chosen)))) if len(chosen) else []

    def __copy__(self) -> Self:
        view = self._view if self._is_derived else self._view.detach()
        return type(self)(view, self._pipeline, is_derived=self._is_derived)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # Always verify: a `Writer` copies a dataset by iterating, and would give damaged values a new checksum.
        batches = (self._batch(np.array([index]), check=True) for index in range(len(self)))
        return (dict(self._pipeline.samples(batch)[0]) for batch in batches)

    def subset(self, indices: Iterable[int] | slice) -> Self:
        """The chosen samples, in the given order. Nothing is copied.

        Args:
            indices: Indices, which may repeat; a slice; or a boolean mask.

        >>> len(chunkstore.open("cells.h5").subset([5, 1, 5]))
        3
        """
        chosen = self._view.check_indices(list(indices) if isinstance(indices, Iterator) else indices)
        return type(self)(self._view.subset(chosen), self._pipeline, is_derived=True)

    def split(
        self, fractions: Sequence[float], seed: int = 0, stratify: str | None = None, group: str | None = None
    ) -> list[Self]:
        """Split at random into parts that share no stored sample.

        A sample's repeats and tiles go to the same part. With the same
        fractions, appending to the store moves no sample to another part.

        Args:
            fractions: Shares that add up to 1, or counts that add up to all.
            seed: The same seed gives the same parts.
            stratify: A field whose values each part gets in proportion.
            group: A field, such as a patient, whose values each stay in one
                part.

        >>> dataset = chunkstore.open("cells.h5")
        >>> [len(p) for p in dataset.split([0.75, 0.25], stratify="label")]
        [18, 6]
        """
        refuse_mixed_splits(self._view, "split()")
        parts = assign_parts(self._view, fractions, operator.index(seed), stratify, group)
        return [self.subset(np.flatnonzero(parts == part)) for part in range(len(fractions))]

    def folds(
        self, count: int = 5, seed: int = 0, stratify: str | None = None, group: str | None = None
    ) -> list[tuple[Self, Self]]:
        """Pairs of (train, validation), for cross-validation.

        Args:
            count: The number of folds. Each sample is validated in one.
            seed: The same seed gives the same folds.
            stratify: A field whose values each part gets in proportion.
            group: A field whose values each stay in one validation part.

        >>> [tuple(map(len, p)) for p in chunkstore.open("cells.h5").folds(3)]
        [(16, 8), (16, 8), (16, 8)]
        """
        if not isinstance(count, Integral) or not 2 <= count <= len(self):
            raise UsageError(f"count must be an integer from 2 to the {len(self)} samples, not {count!r}")
        refuse_mixed_splits(self._view, "folds()")
        parts = assign_parts(self._view, [1 / count] * count, operator.index(seed), stratify, group)
        return [(self.subset(parts != part), self.subset(parts == part)) for part in range(count)]

    def column(self, name: str) -> Any:
        """One whole field as it is stored, reading no other.

        Args:
            name: The field. Ragged, text and JSON ones come as a list.

        >>> dataset = chunkstore.open("cells.h5")
        >>> len(dataset.subset(dataset.column("label") == 1))
        12
        """
        return self._view.column(name)

    def shapes(self, name: str) -> Indices:
        """The stored shape of each sample, as a row. No image is decoded.

        Args:
            name: The field.

        >>> chunkstore.open("cells.h5").shapes("image")[:2].tolist()
        [[64, 64], [64, 64]]
        """
        return read_shapes(self._view, name)

    def statistics(
        self, name: str = "image", percentiles: Sequence[float] = (), where: str | None = None
    ) -> dict[str, Array]:
        """A field's `mean`, `std`, `min`, `max` and `percentiles`, as stored.

        Each is an array with a number for each channel, and `percentiles` has
        a row of those for each percentile. NaN, infinities and `nodata` are
        left out. The samples are streamed once, in bounded memory.

        Args:
            name: The field.
            percentiles: From 0 to 100. They are exact for integers of up to 16
                bits, and otherwise within 0.2% of their value.
            where: A field, such as a mask. Values count only where it is not
                zero.

        >>> figures = chunkstore.open("cells.h5").statistics("image", (1, 99))
        >>> figures["mean"].shape, figures["percentiles"].shape
        ((1,), (2, 1))
        """
        return statistics(self._view, name, percentiles, where)

    def repeat(self, count: int) -> Self:
        """Repeat all samples, as for an epoch of many patches from few scans.

        Args:
            count: How many times each sample appears.

        >>> len(chunkstore.open("cells.h5").repeat(10))
        240
        """
        if not isinstance(count, Integral) or isinstance(count, bool) or not 1 <= count < 2**62 // max(1, len(self)):
            raise UsageError(f"count must be an integer of at least 1, not {count!r}")
        return type(self)(Repeat(self._view, int(count)), self._pipeline, is_derived=True)

    def read(self, index: int, region: Any = ...) -> dict[str, Any]:
        """A part of one sample, reading only the chunks under it.

        Args:
            index: The sample. Its images, masks and boxes are cut alike.
            region: Slices over the spatial axes: Y and X, or Z, Y and X. Or
                slices by axis, such as `{"T": slice(2, 6)}`.

        >>> dataset = chunkstore.open("cells.h5")
        >>> dataset.read(3, np.s_[10:42, :16])["image"].shape
        (32, 16)
        """
        batch = lazy_batch(self._view, self._view.check_indices([operator.index(index)]))
        first, rest = split_transforms(self._pipeline.transforms)
        cut_region(batch, region, first)
        return dict(Pipeline(rest).samples(batch)[0])

    def tiles(self, size: int | Sequence[int] | Mapping[str, int], overlap: float = 0.5, *, fill: Any = 0) -> Self:
        """Windows that cover every sample, with `tile.sample` and `tile.start`.

        The last window moves inward, and a smaller image is padded at its far
        edges. `stitch` joins them again. If this dataset's transforms begin
        with `Standardize`, it uses each whole sample's mean and deviation.

        Args:
            size: One number, `(height, width)`, `(depth, height, width)`, or
                sizes by axis such as `{"Z": 1}`. Other axes stay whole.
            overlap: The fraction by which neighbouring windows overlap.
            fill: What to pad images with: a number, or one for each channel.
                Masks get 0, unless it is a map such as `{"mask": 255}`.

        >>> tiles = chunkstore.open("cells.h5").tiles(48)
        >>> len(tiles), tiles[1]["tile.start"].tolist()
        (96, [0, 16])
        """
        first, rest = split_transforms(self._pipeline.transforms)
        return type(self)(Tiles(self._view, by_axis(size), overlap, fill, first), Pipeline(rest), is_derived=True)

    def stitch(self, batches: Iterable[Any]) -> Iterator[Array]:
        """Blend the windows of `tiles` into a float32 array for each sample.

        Args:
            batches: Arrays or tensors with a row for each window, in order, and
                the window's axes last. Those of length 1 may be left out.

        >>> tiles = chunkstore.open("cells.h5").tiles(48)
        >>> halves = (b["image"] / 2 for b in chunkstore.Loader(tiles, 8))
        >>> next(tiles.stitch(halves)).shape
        (64, 64)
        """
        if not isinstance(self._view, Tiles):
            raise UsageError("stitch is for what dataset.tiles(...) gives; take any subset before the tiles")
        return stitch_windows(self._view, batches)

    def save(self, path: PathLike, compression: str | None = None) -> None:
        """Copy these samples, which must have no transforms, to a new store.

        Args:
            path: It ends in `.h5`, `.hdf5` or `.zarr`.
            compression: "none", "gzip", "zstd" or "lz4"; by default, that of
                their store. Encoded images stay encoded.

        >>> chunkstore.open("cells.h5").subset([5, 1]).save("part.zarr")
        >>> len(chunkstore.open("part.zarr"))
        2
        """
        if self._pipeline.transforms:
            raise UsageError(
                "save copies samples as they are stored, and this dataset has transforms; save the one without them, "
                "or store one draw of them with Writer.extend(dataset)"
            )
        save(self._view, path, compression)

    def with_transforms(self, transforms: Iterable[Transform]) -> Self:
        """The same samples, transformed as they are read, for other loaders.

        Args:
            transforms: As for a `Loader`, but random ones are not seeded.

        >>> crop = chunkstore.transforms.RandomCrop(32)
        >>> crops = chunkstore.open("cells.h5").with_transforms([crop])
        >>> crops[0]["image"].shape
        (32, 32)
        """
        return type(self)(self._view, self._pipeline.then(transforms), is_derived=True)

    def close(self) -> None:
        """Close the files. Closing what `open` gave also closes its subsets."""
        if self._is_derived:
            self._view = self._view.detach()
        self._view.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _title(self) -> str:
        transforms = f", {count} transforms" if (count := len(self._pipeline.transforms)) else ""
        return f"{printable(self._view.name)}: {self._view.describe()}{transforms}"

    def __repr__(self) -> str:
        described = (
            f"{printable(name)} {field.dtype}{' ' + shape_text(field.shape) if field.shape else ''}"
            for name, field in self.fields.items()
        )
        return f"<chunkstore.Dataset {self._title()}; {itemize(described, 12)}>"

    def _repr_html_(self) -> str:
        from chunkstore.previews import draw_html  # Here, so that training need not import Pillow.

        rows = [("field", "dtype", "shape", "role", "classes")] + [
            (name, str(field.dtype), shape_text(field.shape), field.role or "", itemize(field.classes or (), 8))
            for name, field in self.fields.items()
        ]
        lines = [
            "".join(f"<{tag}>{html.escape(printable(cell))}</{tag}>" for cell in row)
            for tag, row in zip(["th"] + ["td"] * len(self.fields), rows, strict=True)
        ]
        # These classes keep a notebook from reading dollar signs as mathematics.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(self._title())}</caption>'
            f"<tr>{'</tr><tr>'.join(lines)}</tr></table>"
        ) + draw_html(lambda indices: lazy_batch(self._view, indices), len(self), self.fields, self._pipeline)
