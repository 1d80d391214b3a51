"""Where a field's images come from: `FileSource` or `ArraySource`, which have the same interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from chunkstore.core import (
    Array,
    DataError,
    Decoding,
    Field,
    Indices,
    LargeImage,
    Shape,
    UsageError,
    metadata_of,
    varies,
)
from chunkstore.formats import ImageFile, may_end_in_channels
from chunkstore.writing import cut_runs
from converters.images.image_header import Header
from converters.images.opening import ArrayRow, BadFileError, Files, Layer, ReadSettings
from converters.images.recipe import ImageRecipe, axes_advice
from converters.inputs import ArrayInput
from converters.options import Options

SHAPES_AT_ONCE = 4096


class Scans(NamedTuple):
    """What the headers of some rows say. Each array has an item for each row."""

    found: Sequence[Header | BadFileError]
    numbers: Indices  # Into `found`.
    file_bytes: Indices
    stamps: Indices


@dataclass(frozen=True)
class FileSource:
    """Images that are read one by one. As in `ArraySource`, rows are counted from 0 within the source."""

    files: Callable[[int], Files]
    field: Field | None = None  # What the source says of its images, beyond their headers.
    stamps: Array | None = None  # Of each row, once `scan` has found them.

    rows_per_scan = 64  # Few enough to share out the series of a small set of scans.

    def select(self, rows: Indices) -> Self:
        """These rows alone, in a form that pickles for a worker."""
        stamps = None if self.stamps is None else self.stamps[rows]
        return replace(self, files=list(map(self.files, rows.tolist())).__getitem__, stamps=stamps)

    def scan(self, recipe: ImageRecipe, count: int, decode: bool) -> Scans:
        headers, sizes, stamps = zip(*recipe.scan(list(map(self.files, range(count))), decode), strict=True)
        found: dict[Header | BadFileError, int] = {}
        numbers = [found.setdefault(header, len(found)) for header in headers]
        return Scans(list(found), np.array(numbers), np.array(sizes), np.array(stamps))

    def load(self, recipe: ImageRecipe, rows: Indices, headers: Sequence[Header]) -> Any:
        assert self.stamps is not None
        return recipe.load(list(map(self.files, rows.tolist())), headers, self.stamps[rows].tolist())

    def read_encoded(self, rows: Indices) -> list[bytes]:
        contents = []
        for files in map(self.files, rows.tolist()):
            with Layer(files, ReadSettings()) as layer:
                contents.append(layer.read())
        return contents


@dataclass(frozen=True)
class ArraySource:
    """Images that are rows of an array, read in batches. Only --mode and --dtype send them through the recipe."""

    name: str
    array: ArrayInput
    field: Field
    has_alpha: bool  # Known only for encoded images, since a bare array does not say what its channels are.
    decoding: Decoding | None  # If the files stay encoded.
    samples: Indices | None = None  # After `select`, each row's original number, for messages.

    rows_per_scan = 65536

    @classmethod
    def of(cls, name: str, array: ArrayInput, count: int, options: Options, kept: Decoding | None) -> Self:
        """`kept` says how the store that is appended to decodes this field, if it holds it encoded."""
        field, decoding = array.field, None
        mode = options.mode if field.role == "image" else None
        if mode or options.resize:
            _check_axes(name, field, are_named=bool(options.axes))
        if array.decoding and (options.keep_encoded or kept):
            options.refuse(["resize"], "cannot change images that are already encoded")
            decoding = _in_mode(name, array.decoding, mode, field.axes)
            decoding = replace(decoding, as_displayed=(kept or decoding).as_displayed)
        files = array.files(np.arange(1)) if array.files and mode and count else []
        has_alpha = any(ImageFile.of_bytes(file, array.decoding or Decoding()).has_alpha for file in files)
        return cls(name, array, field, has_alpha, decoding)

    def _row(self, row: int, shape: Shape = (), value: Any = None) -> ArrayRow:
        name = f"{self.name!r} of sample {row if self.samples is None else self.samples[row]}"
        return ArrayRow(name, self.field, shape, lambda: value, self.has_alpha)

    def files(self, row: int) -> Files:
        return [self._row(row)]

    def select(self, rows: Indices) -> Self:
        samples = rows if self.samples is None else self.samples[rows]
        return replace(self, array=self.array.reorder(rows), samples=samples if len(rows) else None)

    def scan(self, recipe: ImageRecipe, count: int, decode: bool) -> Scans:
        array, zeros = self.array, np.zeros(count, np.int64)
        sizes = array.sizes(np.arange(count)) if array.sizes and array.decoding else zeros
        shapes, firsts, numbers = np.array([[size or 1 for size in self.field.shape]]), [0], zeros
        if count and varies(self.field) and array.shapes:  # An encoded image is read to learn its shape.
            every = np.concatenate([array.shapes(np.array(rows)) for rows in cut_runs(sizes, SHAPES_AT_ONCE)])
            shapes, firsts, numbers = np.unique(every, axis=0, return_index=True, return_inverse=True)  # type: ignore[assignment]
        return Scans(list(map(partial(self._header, recipe), firsts, shapes.tolist())), numbers.ravel(), sizes, zeros)

    def _header(self, recipe: ImageRecipe, row: int, shape: list[int]) -> Header | BadFileError:
        """The header for one shape. Unlike a file, an array may have an empty axis, as when there are no objects."""
        header = recipe.scan([[self._row(row, tuple(size or 1 for size in shape))]])[0].header
        if isinstance(header, BadFileError):
            return header
        empty = {axis for axis, size in zip(self.field.axes or range(len(shape)), shape, strict=True) if not size}
        sizes = zip(header.axes or range(len(shape)), header.shape, strict=True)
        return header._replace(shape=tuple(0 if axis in empty else size for axis, size in sizes), notes=())

    def load(self, recipe: ImageRecipe, rows: Indices, headers: Sequence[Header]) -> Any:
        if not recipe.decoding.mode and recipe.dtype == self.field.dtype:
            return self._read_kept(rows) if self.decoding else self.array.take(rows)
        recipe = replace(recipe, keeps_encoded=False)
        values = list(map(partial(self._change, recipe), rows.tolist(), self.array.take(rows), headers))
        return self._read_kept(rows) if self.decoding else values  # Decoding them has shown that the options apply.

    def _change(self, recipe: ImageRecipe, row: int, value: Any, header: Header) -> Any:
        if 0 in value.shape:
            return np.zeros(header.shape, header.dtype)
        [changed] = recipe.load([[self._row(row, value.shape, value)]], [header], [None])
        keeps_blocks = isinstance(changed, LargeImage) and isinstance(value, LargeImage) and not recipe.decoding.mode
        return replace(changed, unit=value.unit) if keeps_blocks else changed  # type: ignore[type-var]

    def _read_kept(self, rows: Indices) -> list[Any]:
        files, own = self.read_encoded(rows), self.array.decoding
        if own and self.decoding and own.as_displayed != self.decoding.as_displayed:
            for file, row in zip(files, rows.tolist(), strict=True):
                if ImageFile.of_bytes(file, own).differs_from_display:
                    raise DataError(
                        f"{self._row(row)} stores inverted or YCbCr values, which only one of the two stores "
                        "converts; convert all their files anew, as SOURCEs of one conversion"
                    )
        return [np.frombuffer(file, np.uint8) for file in files]

    def read_encoded(self, rows: Indices) -> list[bytes]:
        assert self.array.files is not None
        return self.array.files(rows)


Source = FileSource | ArraySource


def _check_axes(name: str, field: Field, are_named: bool) -> None:
    axes, known = field.axes or "", [size or 0 for size in field.shape]
    if not {"Y", "X"} <= set(axes):
        advice = axes_advice(name, field.shape, None)
        raise DataError(f"the axes of {name!r} are not known, which --resize and --mode need; {advice}")
    # A conversion that records how it read its files does not guess at such axes.
    is_guess = axes.endswith("ZYX") and not (are_named or metadata_of(field).as_displayed)
    if is_guess and known[-1] and may_end_in_channels(known):
        raise DataError(f"{name!r} is {axes}, but its last axis may be channels; {axes_advice(name, known, axes)}")


def _in_mode(name: str, decoding: Decoding, mode: str | None, axes: str | None) -> Decoding:
    """The decoding that gives a store's encoded images in this --mode."""
    if mode in (None, decoding.mode):
        return decoding
    if decoding.mode == "L":
        raise UsageError(
            f"--mode {mode} would bring back colours that the store's {name!r} drops; leave out --keep-encoded"
        )
    return replace(decoding, mode=mode, axes=axes if axes not in ("YX", "YXC") and not decoding.mode else decoding.axes)
