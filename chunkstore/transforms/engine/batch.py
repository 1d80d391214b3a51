"""Samples on their way through the transforms, a column for each field."""

import copy
import itertools
import math
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from chunkstore.core import Array, DataError, Indices, Shape, itemize, shape_text
from chunkstore.pixels import Allocate, LazyImages, PixelPlan, allocate, read_images, render
from chunkstore.transforms.engine.rng import BatchRng
from chunkstore.transforms.engine.sample import VIEW_AXES, FieldSpec, Sample, as_array

UNNUMBERED = -1  # The number of a sample that a transform was called on directly.


class Objects(NamedTuple):
    """The boxes, flags or points of all rows, joined into one array so that they move in one step."""

    values: Array
    rows: Indices  # The row that each object belongs to.
    shapes: list[Shape]  # The shape of each row's array.

    @classmethod
    def of(cls, column: Any, coordinates: Shape) -> Self:
        if isinstance(column, cls):
            return column
        arrays = list(map(np.asarray, column))
        if len({array.dtype for array in arrays}) > 1:
            raise DataError("the samples differ in dtype")
        parts = [array.reshape(-1, *coordinates) for array in arrays]
        rows = np.repeat(np.arange(len(arrays)), list(map(len, parts)))
        return cls(np.concatenate(parts), rows, [array.shape for array in arrays])

    def by_row(self) -> list[Array]:
        bounds = itertools.pairwise([0, *itertools.accumulate(map(math.prod, self.shapes))])
        flat = self.values.reshape(-1)
        return [flat[start:stop].reshape(shape) for (start, stop), shape in zip(bounds, self.shapes, strict=True)]


@dataclass
class Batch:
    """Samples as columns. A column is an array with a row for each sample, a list, or `LazyImages`.

    While built-in transforms are at work, it may also be a `PixelPlan` or `Objects`, until it is materialized.
    """

    columns: dict[str, Any]
    specs: dict[str, FieldSpec]
    numbers: Indices  # The samples' indices in their store, for error messages.
    positions: Indices  # The samples' positions in the epoch, which seed their random numbers.
    rng: BatchRng
    views: Indices  # Under `Views`, a sample has a row for each. This says which view a row is.
    turn: int = 0  # How many times built-in transforms have drawn random numbers.
    bucket: Shape | None = None  # The height and width of the aspect-ratio bucket that all its samples are in.
    applies_to: Array | None = None  # Under `RandomApply` or `RandomChoice`, a flag for each row. Others stay the same.
    is_checked: bool = False  # Whether it is checked that no image-sized field lacks a role.

    @classmethod
    def of(
        cls,
        columns: Mapping[str, Any],
        specs: Mapping[str, FieldSpec],
        numbers: Indices,
        positions: Indices,
        rng: BatchRng,
    ) -> Self:
        return cls(dict(columns), dict(specs), numbers, positions, rng, np.zeros_like(positions))

    @classmethod
    def of_sample(cls, sample: Sample, rng: np.random.Generator | None = None) -> Self:
        columns, position = {name: [value] for name, value in sample.items()}, np.zeros(1, np.int64)
        return cls.of(columns, sample.specs, position + UNNUMBERED, position, BatchRng(0, rng))

    def __len__(self) -> int:
        return len(self.positions)

    def draw(self, count: int) -> Array:
        """Uniform random numbers in [0, 1), of shape (count, rows)."""
        self.turn += 1
        return self.rng.uniform(self.turn, self.positions, self.views, count).T

    def choose(self, flags: Array | bool = True) -> Array:
        """Narrows `flags` to the rows that the current transform applies to."""
        return np.asarray(flags & (np.ones(len(self), bool) if self.applies_to is None else self.applies_to))

    def materialize(self, name: str, allocate: Allocate = allocate) -> Any:
        """The column as an array or a list."""
        column = self.columns[name]
        if isinstance(column, LazyImages):
            column = read_images(column, self.specs[name].shape or (), allocate)
        elif isinstance(column, PixelPlan):
            column = render(column, allocate)
        elif isinstance(column, Objects):
            column = column.by_row()
        self.columns[name] = column
        return column

    def materialize_all(self, allocate: Allocate = allocate) -> None:
        for name in self.columns:
            self.materialize(name, allocate)

    def make_arrays(self, roles: Collection[str]) -> None:
        """Converts fields in these roles to arrays, where a user's function has left lists or Pillow images."""
        for name, spec in self.specs.items():
            if spec.shape is None and spec.role in roles:
                arrays, specs = zip(*(as_array(name, each, spec) for each in self.columns[name]), strict=True)
                if len(set(specs)) > 1:
                    raise DataError("the samples differ in their axes")
                self.columns[name], self.specs[name] = list(arrays), specs[0]

    def part(self, rows: slice) -> Self:
        """Some rows of a batch that holds no plan."""
        return self._with_rows(rows, {name: column[rows] for name, column in self.columns.items()}, self.specs)

    def _with_rows(self, rows: slice | Indices, columns: dict[str, Any], specs: Mapping[str, FieldSpec]) -> Self:
        numbers, positions, views = self.numbers[rows], self.positions[rows], self.views[rows]
        return type(self)(columns, dict(specs), numbers, positions, self.rng, views, self.turn, self.bucket)

    def repeat(self, count: int) -> None:
        """Repeat each row `count` times. The copies share no mutable value."""
        rows = np.repeat(np.arange(len(self)), count)
        for name, column in self.columns.items():
            self.columns[name] = take_rows(column if isinstance(column, LazyImages) else self.materialize(name), rows)
        self.views = self.views[rows] * count + np.tile(np.arange(count), len(self))
        self.numbers, self.positions = self.numbers[rows], self.positions[rows]

    def samples(self) -> list[Sample]:
        specs = {name: self.specs[name] for name in self.columns}
        rows = zip(*self.columns.values(), strict=True) if specs else [()] * len(self)
        return [Sample(zip(specs, row, strict=True), specs) for row in rows]

    def regroup(self, samples: Iterable[Sample]) -> Iterator[Self]:
        """Makes batches of its samples after a function has run. A new one begins wherever their specs differ."""
        start = 0
        for specs, group in itertools.groupby(samples, operator.attrgetter("specs")):
            alike = list(group)
            columns = {name: [sample[name] for sample in alike] for name in specs}
            yield self._with_rows(slice(start, start + len(alike)), columns, specs)
            start += len(alike)


def take_rows(column: Any, rows: Indices) -> Any:
    """These rows of a column that is not a plan. Repeated rows share no mutable value."""
    if isinstance(column, list):
        return [copy.deepcopy(column[row]) for row in rows.tolist()]
    return column[rows]


def join_batches(batches: Sequence[Batch]) -> Batch:
    """Joins materialized batches into one."""
    first, *others = batches
    if not others:
        return first
    specs = dict(first.specs)
    for batch in others:
        if odd := sorted(map(repr, batch.specs.keys() ^ specs.keys())):
            pair = f"{first.numbers[0]} and {batch.numbers[0]}"
            raise DataError(f"after the transforms, only one of samples {pair} has {itemize(odd)}")
        specs |= {name: spec for name, spec in batch.specs.items() if spec.shape is None or None in spec.shape}
    columns = {name: [value for batch in batches for value in batch.columns[name]] for name in specs}
    numbers, positions, views = np.hstack([(each.numbers, each.positions, each.views) for each in batches])
    return Batch(columns, specs, numbers, positions, first.rng, views, first.turn, first.bucket)


def fold_views(batch: Batch, counts: Sequence[int], stored: Iterable[str]) -> Batch:
    """Stacks each sample's views along new axes. Stored fields that all views share, such as labels, gain none."""
    total, stored = math.prod(counts), set(stored)
    result = batch.part(slice(None, None, total))
    for name, spec in batch.specs.items():
        column = batch.columns[name]
        if not has_views(name, spec, stored):
            check_shared(name, take_rows(column, np.arange(len(column)) // total * total), column)
            result.columns[name] = result.columns[name].copy()
        elif spec.shape is None:
            result.columns[name] = [column[start : start + total] for start in range(0, len(column), total)]
        else:
            result.columns[name] = _stack_views(name, column, counts)
            letters = [letter for letter in VIEW_AXES + "ABDEFGH" if letter not in (spec.axes or "")]
            axes = spec.axes and "".join(letters[: len(counts)]) + spec.axes
            result.specs[name] = spec._replace(shape=(*counts, *spec.shape), axes=axes)
    return result


def has_views(name: str, spec: FieldSpec, stored: Collection[str]) -> bool:
    """Whether each view of a sample has its own value."""
    is_spatial = spec.role not in (None, "other") or bool(spec.metadata.geometry) or name.endswith(".visible")
    return is_spatial or name not in stored


def check_shared(name: str, one: Any, other: Any) -> None:
    """Refuses a field without views, such as a label, whose columns differ between two views."""

    def describe(column: Any) -> Any:
        if isinstance(column, np.ndarray):
            return column.shape, column.tobytes()
        return [describe(each) if isinstance(each, np.ndarray) else repr(each) for each in column]

    if describe(one) != describe(other) and (type(one) is type(other) or describe([*one]) != describe([*other])):
        raise DataError(f"the views give different values for field {name!r}; put those under a new name")


def _stack_views(name: str, column: Any, counts: Sequence[int]) -> Any:
    if isinstance(column, np.ndarray):
        return column.reshape(len(column) // math.prod(counts), *counts, *column.shape[1:])
    samples = [column[start : start + math.prod(counts)] for start in range(0, len(column), math.prod(counts))]
    for views in samples:
        if len(shapes := set(map(np.shape, views))) > 1:
            found = itemize(map(shape_text, sorted(shapes)))
            raise DataError(
                f"the views of field {name!r} cannot be stacked, since they are {found}; "
                "end them with a crop or Resize((height, width)), and drop no box"
            )
    return [np.stack(views).reshape((*counts, *np.shape(views[0]))) for views in samples]
