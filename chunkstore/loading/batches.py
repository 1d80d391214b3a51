"""Making batches: read, transform, collate. This is the work that workers share."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from chunkstore.core import DataError, Indices, Shape, WaitError
from chunkstore.datasets import View
from chunkstore.fields import sample_names
from chunkstore.io import system
from chunkstore.loading.parallel.workers import get_worker_process, until_stopped
from chunkstore.pixels import Allocate, allocate
from chunkstore.transforms import Batch, BatchRng, Pacer, Pipeline, Ragged, collate, join_batches, specs_of


def raise_failures(batches: list[Any]) -> list[Any]:
    for batch in batches:
        if isinstance(batch, Exception):
            raise batch
    return batches


class TensorConverter:
    """Turns a batch's arrays into a framework's tensors. This one leaves them as they are."""

    copies_to_gpu = False  # Whether each batch goes through `start_copy`.
    allocator: Allocate | None = None  # Allocates batches straight in pinned memory, which saves a copy.

    def bind_to_pass(self) -> Self:
        """The converter for one pass over the loader. It is called in the thread that begins the pass."""
        return self

    def in_worker(self, batch: Any) -> Any:
        return batch

    def start_copy(self, batch: Any) -> Any:
        """Called in the caller's thread, at most one batch ahead, so that only two are ever on the GPU."""
        return batch

    def in_caller(self, batch: Any) -> Any:
        return batch


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What a loader does to the samples of each batch."""

    pipeline: Pipeline
    verify: bool | None
    ragged: Ragged = "error"
    fill: Any = None
    collate_fn: Callable[[Any], Any] | None = None
    tuple_of: Sequence[str] | None = None
    batched: bool = True
    converter: TensorConverter = field(default_factory=TensorConverter)

    def __post_init__(self) -> None:
        if not self._collates:
            self.pipeline.check_unmixed()

    @property
    def _collates(self) -> bool:
        return self.batched and self.collate_fn is None

    @property
    def works_on_columns(self) -> bool:
        """Whether batches stay as columns throughout, so that images are rendered straight into the final arrays."""
        return self._collates and not self.pipeline.has_functions

    @property
    def can_merge_batches(self) -> bool:
        """Whether several batches can be made as one large batch, which is then sliced."""
        return self.works_on_columns and not self.pipeline.mixes

    def read(self, view: View, indices: Indices, lazy: bool) -> dict[str, Any]:
        return view.read(indices, self.verify, lazy)

    def finish(self, parts: list[Batch], stored: Sequence[str], batch_size: int, pace: Pacer = iter) -> list[Any]:
        """Run the remaining transforms, and collate. This reads no store, so another process can do it."""
        return self.collate(self.pipeline.finish(parts, stored, pace), batch_size)

    def collate(self, parts: list[Batch], batch_size: int) -> list[Any]:
        if self._collates:
            return self._slice_batches(join_batches(parts), batch_size)
        samples = [self._apply_as_tuple(dict(sample)) for part in parts for sample in part.samples()]
        batch = samples if self.batched else samples[0]
        try:
            return [batch if self.collate_fn is None else self.collate_fn(batch)]
        except Exception as error:
            error.add_note(
                f"raised by collate_fn on {sample_names([n for part in parts for n in part.numbers.tolist()])}"
            )
            if isinstance(error, StopIteration):  # The caller would mistake it for the end of the epoch.
                raise DataError("collate_fn raised StopIteration") from error
            raise

    def _slice_batches(self, whole: Batch, batch_size: int) -> list[Any]:
        cuts = [slice(start, start + batch_size) for start in range(0, len(whole), batch_size)]
        batches = [{name: column[rows] for name, column in whole.columns.items()} for rows in cuts]
        is_stacked = self.ragged == "error" and all(isinstance(each, np.ndarray) for each in whole.columns.values())
        # Stacked columns need no collating, but the first batch gets it so that wrong options are reported.
        for at, rows in enumerate(cuts[:1] if is_stacked else cuts):
            batches[at] = collate(batches[at], whole.specs, whole.numbers[rows], self.ragged, self.fill)
        return batches

    def list_tuple_fields(self, present: Collection[str]) -> list[str]:
        """The fields of a tuple, in order. Named views, such as `image.local`, take the position of their field."""
        names: list[str] = []
        for name in self.tuple_of or ():
            views = (each for each in present if each.rpartition(".")[0] == name and each not in (self.tuple_of or ()))
            if not (found := [name] if name in present else list(views)):
                raise DataError(f"as_tuple needs field {name!r}, which a transform has removed")
            names += found
        return names

    def _apply_as_tuple(self, values: dict[str, Any]) -> Any:
        return values if self.tuple_of is None else tuple(map(values.__getitem__, self.list_tuple_fields(values)))

    def hand_off(self, batch: Any) -> Any:
        return self.converter.in_worker(self._apply_as_tuple(batch) if self._collates else batch)


class UncollatedRecipe(Recipe):
    """Stops after the transforms. Each batch is a list of `Batch`, which still knows its fields' roles and axes."""

    can_merge_batches = False

    def collate(self, parts: list[Batch], batch_size: int) -> list[Any]:
        return [parts]


class BatchMaker:
    """Makes the batches of one epoch."""

    def __init__(self, recipe: Recipe, view: View, rng_key: int) -> None:
        self.recipe, self._view, self._rng_key = recipe, view, rng_key
        self._specs = specs_of(view.fields)
        self._allocate = recipe.converter.allocator if recipe.works_on_columns else None

    def make(self, indices: Indices, positions: Indices, batch_size: int, bucket: Shape | None = None) -> list[Any]:
        """Make consecutive batches. A batch that fails is replaced by its exception."""
        if len(indices) > batch_size and self.recipe.can_merge_batches:
            with contextlib.suppress(Exception):  # On failure, make them one by one, to lose only the faulty one.
                return self._transform(self.read(indices, positions, bucket), batch_size)
        batches: list[Any] = []
        for start in range(0, len(indices), batch_size):
            rows = slice(start, start + batch_size)
            try:
                with system.explain_shortages():
                    batches += self._transform(self.read(indices[rows], positions[rows], bucket), batch_size)
            except WaitError:  # The worker is lost, and another must do the rest.
                raise
            except Exception as error:
                batches.append(error)
        return batches

    def read(self, indices: Indices, positions: Indices, bucket: Shape | None) -> Batch:
        lazy = self.recipe.pipeline.reads_lazily or self._allocate is not None
        columns = self.recipe.read(self._view, indices, lazy)
        batch = Batch.of(columns, self._specs, self._view.stored_indices(indices), positions, BatchRng(self._rng_key))
        batch.bucket = bucket
        return batch

    def _transform(self, batch: Batch, batch_size: int) -> list[Any]:
        recipe, process = self.recipe, get_worker_process()
        finish = process.call if process else partial(recipe.finish, pace=until_stopped)
        parts = recipe.pipeline.begin(batch, self._allocate or allocate)
        return list(map(recipe.hand_off, finish(parts, list(self._specs), batch_size)))
