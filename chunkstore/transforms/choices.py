"""Transforms that apply others to only some samples."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from chunkstore.core import UsageError
from chunkstore.transforms.arguments import parse_number
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn, FieldType, Pipeline, Step, list_transforms
from chunkstore.transforms.engine.sample import Sample, Transform


class Choice(BuiltIn):
    """Runs one of several lists of transforms: on the whole batch if all can skip rows, or else sample by sample."""

    _can_skip_rows = True

    def __init__(self, branches: Sequence[Iterable[Transform] | Transform], weights: Sequence[float]) -> None:
        self.__branches, self.__bounds = list(map(Pipeline, branches)), np.cumsum(weights)[:-1] / sum(weights)
        if not (steps := [step for branch in self.__branches for step in branch.steps]):
            raise UsageError("it needs at least one transform")
        self.__is_batched = all(isinstance(step, BuiltIn) and step._can_skip_rows for step in steps)
        self._mixes = any(branch.mixes for branch in self.__branches)
        if self._mixes and not (self.__is_batched and all(step._mixes for step in steps)):
            raise UsageError("the built-in MixUp and CutMix are chosen for a whole batch, so nothing else can be")

    def _steps(self) -> list[Step]:
        return [self if self.__is_batched else self._on_sample]

    def _accept(self, name: str, field: FieldType) -> FieldType:
        for branch in self.__branches:
            branch.accept(name, field)
        return field

    def _add_to(self, batch: Batch) -> None:
        drawn, outer, rows = batch.draw(1)[0], batch.applies_to, batch.choose()
        chosen = np.searchsorted(self.__bounds, drawn[0] if self._mixes else drawn, "right")
        for number, branch in enumerate(self.__branches):
            batch.applies_to = rows & (chosen == number)
            for step in branch.steps:
                step._add_to(batch)
        batch.applies_to = outer

    def _on_sample(self, sample: dict[str, Any], rng: np.random.Generator) -> Sample:
        return self.__branches[np.searchsorted(self.__bounds, rng.random(), "right")].apply(sample, rng)


class RandomApply(Choice):
    """Run a list of transforms on some samples.

    Args:
        transforms: Built-in ones, and any `f(sample, rng) -> sample`.
        p: The probability. With `MixUp` or `CutMix` it is for each batch.

    >>> from chunkstore.transforms import Clip, RandomApply
    >>> sample = {"image": np.array([[9]])}
    >>> RandomApply([Clip(0, 1)], p=0)(sample, rng)["image"].tolist()
    [[9]]
    """

    def __init__(self, transforms: Iterable[Transform], p: float = 0.5) -> None:
        self._transforms, self._p = list_transforms(transforms), parse_number("p", p, 0, 1)
        super().__init__([self._transforms, ()], [self._p, 1 - self._p])


class RandomChoice(Choice):
    """Run one of several transforms on each sample.

    Among `MixUp` and `CutMix`, it chooses for each batch.

    Args:
        transforms: Each is a transform, or a list of them.
        p: A weight for each. By default they are equally likely.

    >>> from chunkstore.transforms import Clip, RandomChoice
    >>> either = RandomChoice([Clip(0, 1), Clip(0, 2)], p=[0, 1])
    >>> either({"image": np.array([[9]])}, rng)["image"].tolist()
    [[2]]
    """

    def __init__(self, transforms: Sequence[Transform | Iterable[Transform]], p: Sequence[float] | None = None) -> None:
        self._transforms = list_transforms(transforms)  # type: ignore[arg-type]
        weights = np.ones(len(self._transforms)) if p is None else np.ravel(p)
        self._p = [parse_number("p", each, 0) for each in weights.tolist()]
        if len(self._p) != len(self._transforms) or not any(self._p):
            raise UsageError(f"RandomChoice needs transforms, and p a weight for each that is not always 0, not {p!r}")
        super().__init__(self._transforms, self._p)
