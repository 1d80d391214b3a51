"""Making batches: read, transform, collate. This is the work that workers share."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from chunkstore.core import DataError, Indices, Shape, WaitError
from chunkstore.datasets import View
from chunkstore.fields import sample_names
from chunkstore.io import system
from chunkstore.loading.parallel.workers import delegated
from chunkstore.pixels import Allocate, allocate
from chunkstore.transforms import Batch, BatchRng, Form, Pacer, Pipeline, Ragged, Sample, collate, forms_of, joined


class AbandonedError(Exception):
    """Nobody waits for this batch any more."""


@dataclass(frozen=True)
class Failure:
    error: Exception


def raise_failures(batches: list[Any]) -> list[Any]:
    for batch in batches:
        if isinstance(batch, Failure):
            raise batch.error
    return batches


class TensorConverter:
    """Turns a batch's arrays into a framework's tensors. This one leaves them as they are."""

    copies_ahead = False  # Whether `start_copy` returns before the copy is done.

    @property
    def allocator(self) -> Allocate | None:
        """Gives arrays in memory that it would otherwise copy them to."""
        return None

    def for_pass(self) -> Self:
        """Called in the thread that begins a pass."""
        return self

    def in_worker(self, batch: Any) -> Any:
        return batch

    def start_copy(self, batch: Any) -> Any:
        """In the caller's thread, at most one batch ahead of `in_caller`, so that only two are ever on a device."""
        return batch

    def in_caller(self, batch: Any) -> Any:
        return batch


@dataclass(frozen=True)
class Recipe:
    """What a loader does to the samples of each batch."""

    pipeline: Pipeline
    ragged: Ragged
    collate_fn: Callable[[Any], Any] | None
    tuple_of: Sequence[str] | None
    batched: bool
    verify: bool | None
    converter: TensorConverter
    fill: Any = None

    def __post_init__(self) -> None:
        if not self._collates:
            self.pipeline.check_unmixed()

    @property
    def _collates(self) -> bool:
        return self.batched and self.collate_fn is None

    @property
    def works_on_columns(self) -> bool:
        """Whether samples need never be taken apart, and several batches can be made as one."""
        return self._collates and not self.pipeline.has_functions and not self.pipeline.mixes

    def finish(self, begun: list[Batch], stored: Sequence[str], batch_size: int, pace: Pacer = iter) -> list[Any]:
        """Batches of what has been read. This part needs no store, so another process can do it."""
        return self.collate(self.pipeline.finished(begun, stored, pace), batch_size)

    def collate(self, parts: list[Batch], batch_size: int) -> list[Any]:
        if self._collates:
            whole = joined(parts)
            cuts = [slice(start, start + batch_size) for start in range(0, len(whole), batch_size)]
            return [self._collate_rows(whole, rows) for rows in cuts]
        samples = [self._as_asked(dict(sample)) for part in parts for sample in part.samples()]
        batch = samples if self.batched else samples[0]
        try:
            return [batch if self.collate_fn is None else self.collate_fn(batch)]
        except Exception as error:
            error.add_note(
                f"raised by collate_fn on {sample_names([n for part in parts for n in part.numbers.tolist()])}"
            )
            if isinstance(error, StopIteration):  # Which would pass for the end of the epoch.
                raise DataError("collate_fn raised StopIteration") from error
            raise

    def _collate_rows(self, batch: Batch, rows: slice) -> dict[str, Any]:
        columns = {name: column[rows] for name, column in batch.columns.items()}
        return collate(columns, batch.forms, batch.numbers[rows], self.ragged, self.fill)

    def name_tuple(self, present: Collection[str]) -> list[str]:
        """The fields of a tuple. Named views, such as `image.local`, stand in the place of the field that they were."""
        names: list[str] = []
        for name in self.tuple_of or ():
            views = (each for each in present if each.rpartition(".")[0] == name and each not in (self.tuple_of or ()))
            if not (found := [name] if name in present else list(views)):
                raise DataError(f"as_tuple needs field {name!r}, which a transform has removed")
            names += found
        return names

    def _as_asked(self, values: dict[str, Any]) -> Any:
        return values if self.tuple_of is None else tuple(map(values.__getitem__, self.name_tuple(values)))

    def hand_off(self, batch: Any) -> Any:
        return self.converter.in_worker(self._as_asked(batch) if self._collates else batch)


class UncollatedRecipe(Recipe):
    """Gives the samples as the transforms leave them, with their forms, as a list of `Batch` for each batch."""

    def collate(self, parts: list[Batch], batch_size: int) -> list[Any]:
        return [parts]

    @property
    def works_on_columns(self) -> bool:
        return False

    def hand_off(self, batch: Any) -> Any:
        return batch


class BatchMaker:
    """Makes the batches of one epoch."""

    def __init__(self, recipe: Recipe, view: View, rng_key: int) -> None:
        self.recipe, self._view, self._rng_key = recipe, view, rng_key
        self._forms = forms_of(view.fields)
        # Only images that no function and no other process will touch are finished when they are first rendered.
        self._allocate = recipe.converter.allocator if recipe.works_on_columns else None
        self.abandoned = threading.Event()

    def make(self, indices: Indices, positions: Indices, batch_size: int, bucket: Shape | None = None) -> list[Any]:
        """Consecutive batches. One that fails stands as its error."""
        parts = [slice(start, start + batch_size) for start in range(0, len(indices), batch_size)]
        if len(parts) > 1 and self.recipe.works_on_columns:
            with contextlib.suppress(Exception):  # Then they are made one by one, to lose only the faulty one.
                if not self.recipe.pipeline.transforms and delegated() is None and not self._allocate:
                    return self._slice_one_read(indices, parts)
                return self._transform(self._read(indices, positions, bucket), batch_size)
        batches: list[Any] = []
        for part in parts:
            try:
                with system.naming_limits():
                    batches += self._transform(self._read(indices[part], positions[part], bucket), batch_size)
            except WaitError:  # The worker is lost, and another must do the rest.
                raise
            except Exception as error:
                batches.append(Failure(error))
        return batches

    def _read_columns(self, indices: Indices, lazy: bool) -> dict[str, Any]:
        return self._view.read(indices, self.recipe.verify, lazy)

    def _read(self, indices: Indices, positions: Indices, bucket: Shape | None) -> Batch:
        columns = self._read_columns(indices, self.recipe.pipeline.reads_lazily or self._allocate is not None)
        batch = Batch.of(columns, self._forms, self._view.in_store(indices), positions, BatchRng(self._rng_key))
        batch.bucket = bucket
        return batch

    def planned_bytes(self, indices: Indices, bucket: Shape | None) -> int:
        return self.recipe.pipeline.planned_bytes(self._read(indices, indices, bucket))

    def _transform(self, batch: Batch, batch_size: int) -> list[Any]:
        recipe = self.recipe
        finish = delegated() or partial(recipe.finish, pace=self._pace)
        begun = recipe.pipeline.begun(batch, self._allocate or allocate)
        return list(map(recipe.hand_off, finish(begun, list(self._forms), batch_size)))

    def _slice_one_read(self, indices: Indices, parts: list[slice]) -> list[Any]:
        """Batches that need no transform are slices of one read."""
        recipe, columns, numbers = self.recipe, self._read_columns(indices, False), self._view.in_store(indices)
        pieces = [[column[part] for part in parts] for column in columns.values()]
        batches = [dict(zip(columns, values, strict=True)) for values in zip(*pieces, strict=True)]
        is_stacked = recipe.ragged == "error" and all(isinstance(each[0], np.ndarray) for each in pieces)
        for at, part in enumerate(parts[:1] if is_stacked else parts):  # The first shows any fault in the options.
            batches[at] = collate(batches[at], self._forms, numbers[part], recipe.ragged, recipe.fill)
        return list(map(recipe.hand_off, batches))

    def _pace(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        for sample in samples:
            if self.abandoned.is_set():
                raise AbandonedError
            yield sample

    def collated(
        self, indices: Indices, positions: Indices, bucket: Shape | None = None
    ) -> tuple[dict[str, Any], Mapping[str, Form]]:
        """One batch before its hand-off, with the forms of its fields."""
        recipe, read = self.recipe, self._read(indices, positions, bucket)
        batch = joined(recipe.pipeline.finished(recipe.pipeline.begun(read), self._forms))
        return collate(batch.columns, batch.forms, batch.numbers, recipe.ragged, recipe.fill), batch.forms
