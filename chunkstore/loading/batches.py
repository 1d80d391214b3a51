"""Making batches: read, transform, collate. This is the work that threads share."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.core import ChunkstoreError, DataError, Indices
from chunkstore.datasets import View
from chunkstore.fields import sample_names
from chunkstore.loading.frameworks import HandOff
from chunkstore.loading.streams import stream
from chunkstore.transforms import Form, Pipeline, Ragged, Sample, by_field, collate, forms_of, samples_of


class AbandonedError(Exception):
    """Nobody waits for this batch any more."""


@dataclass(frozen=True)
class Recipe:
    """What a loader does to the samples of each batch."""

    pipeline: Pipeline
    ragged: Ragged
    collate_fn: Callable[[Any], Any] | None
    tuple_of: Sequence[str] | None
    batched: bool
    verify: bool
    hand_off: HandOff

    @property
    def works_on_columns(self) -> bool:
        """Whether samples need never be taken apart."""
        return self.batched and self.collate_fn is None and self.pipeline.takes_batches


class BatchMaker:
    """Makes the batches of one epoch."""

    def __init__(self, recipe: Recipe, view: View, rng_key: int) -> None:
        self._recipe, self._view, self._rng_key = recipe, view, rng_key
        self._form = forms_of(view.fields)
        self.abandoned = threading.Event()

    def make(self, indices: Indices, positions: Indices, batch_size: int) -> list[Any]:
        """Consecutive batches. One that fails stands as its error, and is the last."""
        parts = [slice(start, start + batch_size) for start in range(0, len(indices), batch_size)]
        if len(parts) > 1:
            try:
                columns = self._view.read(indices, self._recipe.verify)
                return [
                    self._finish(
                        self._from_columns({name: values[part] for name, values in columns.items()}, indices[part])[0]
                    )
                    for part in parts
                ]
            except ChunkstoreError:
                pass  # The batches before the faulty one must still arrive.
        batches: list[Any] = []
        for part in parts:
            try:
                batches.append(self._one(indices[part], positions[part]))
            except ChunkstoreError as error:
                return [*batches, Failure(error)]
        return batches

    def _one(self, indices: Indices, positions: Indices) -> Any:
        recipe = self._recipe
        if recipe.batched and recipe.collate_fn is None:
            return self._finish(self.collated(indices, positions)[0])
        samples = [self._shaped(dict(sample)) for sample in self._samples(indices, positions)]
        batch = samples if recipe.batched else samples[0]
        if recipe.collate_fn is not None:
            try:
                batch = recipe.collate_fn(batch)
            except Exception as error:
                error.add_note(f"raised by collate_fn on {sample_names(self._view.in_store(indices).tolist())}")
                raise
        return recipe.hand_off.in_worker(batch)

    def collated(self, indices: Indices, positions: Indices) -> tuple[dict[str, Any], Mapping[str, Form]]:
        if self._recipe.works_on_columns:
            return self._from_columns(self._view.read(indices, self._recipe.verify), indices)
        numbers = self._view.in_store(indices)
        columns, form = by_field(list(self._samples(indices, positions)), numbers)
        return collate(columns, form, numbers, self._recipe.ragged), form

    def _from_columns(self, columns: dict[str, Any], indices: Indices) -> tuple[dict[str, Any], Mapping[str, Form]]:
        pipeline, indices = self._recipe.pipeline, self._view.in_store(indices)
        form: Mapping[str, Form] = self._form
        if pipeline.transforms:
            columns, form = _transformed(pipeline, Sample(columns, form), indices)
        return collate(columns, form, indices, self._recipe.ragged), form

    def _samples(self, indices: Indices, positions: Indices) -> Iterator[Sample]:
        pipeline = self._recipe.pipeline
        samples = samples_of(self._view.read(indices, self._recipe.verify, pipeline.crops_first), self._view.fields)
        # Each position has a stream of its own, whichever thread comes to it and whenever.
        rngs = [None if pipeline.takes_batches else stream(self._rng_key, position) for position in positions.tolist()]
        for sample in pipeline.each(samples, rngs, self._view.in_store(indices).tolist()):
            if self.abandoned.is_set():
                raise AbandonedError
            yield sample

    def _shaped(self, values: dict[str, Any]) -> Any:
        names = self._recipe.tuple_of
        if names is not None and (missing := [name for name in names if name not in values]):
            raise DataError(f"as_tuple needs field {missing[0]!r}, which a transform has removed")
        return values if names is None else tuple(values[name] for name in names)

    def _finish(self, batch: dict[str, Any]) -> Any:
        return self._recipe.hand_off.in_worker(self._shaped(batch))


@dataclass(frozen=True)
class Failure:
    error: Exception


def _transformed(pipeline: Pipeline, batch: Sample, indices: Indices) -> tuple[dict[str, Any], Mapping[str, Form]]:
    """All samples at once where they are stacked. Otherwise, or to learn which one is at fault, one by one."""
    if all(isinstance(batch[name], np.ndarray) or form.shape is None for name, form in batch.form.items()):
        try:
            result = pipeline(batch.copy(), None, int(indices[0]))
            return result, result.form
        except ChunkstoreError:
            pass
    samples = [Sample(zip(batch, row, strict=True), batch.form) for row in zip(*batch.values(), strict=True)]
    return by_field(
        [pipeline(sample, None, index) for sample, index in zip(samples, indices.tolist(), strict=True)], indices
    )
