"""Running a list of transforms over a batch: built-in ones on all samples at once, and functions on each."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from chunkstore.core import Field, StoreError, UsageError, with_context
from chunkstore.pixels import Allocate, LazyImages, PixelPlan, allocate
from chunkstore.transforms.engine.batch import Batch, folded, joined
from chunkstore.transforms.engine.rng import BatchRng
from chunkstore.transforms.engine.sample import Form, Sample, Transform

Pacer = Callable[[Iterator[Sample]], Iterator[Sample]]  # Stands around the calls of users' functions.


class FieldType(NamedTuple):
    """What is known of a field of numbers before any sample is read."""

    dtype: np.dtype[Any]
    form: Form

    @property
    def channels(self) -> int | None:
        axes, shape = self.form.axes or "", self.form.shape or ()
        return shape[axes.index("C")] if "C" in axes else 1


class BuiltIn:
    """A transform of ours, which adds to the plans of a whole batch and keeps its forms true."""

    _mixes = False  # Whether a sample's result depends on the others of its batch.
    _can_skip_rows = False  # Whether it heeds `Batch.applies_to`.

    def _accept(self, name: str, field: FieldType) -> FieldType:
        """Refuses a field that it cannot take, as soon as a loader is built. Gives the dtype that it leaves."""
        return field

    def _accept_plan(self, name: str, plan: PixelPlan, form: Form) -> None:
        """The same for a batch, whose images may differ in their channels."""
        for channels in set(plan.sizes("C").tolist()):
            self._accept(name, FieldType(plan.final_dtype, form._replace(shape=(channels,), axes="C")))

    def _add_to(self, batch: Batch) -> None:
        raise NotImplementedError

    def _on_sample(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """In place of `_add_to`, for one whose step is not batched."""
        raise NotImplementedError

    def _steps(self) -> list["Step"]:
        return [Step(self, True)]

    def _lead(self, steps: Sequence["Step"]) -> list["Step"] | None:
        """For one that runs the steps after it by itself: what then stands in place of them all."""
        return None

    def __setattr__(self, name: str, value: object) -> None:
        if _is_ours(self) and not name.startswith("_"):
            raise AttributeError(f"a {type(self).__name__} cannot be changed; make a new one with the {name} you want")
        super().__setattr__(name, value)

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        """Transform one sample, drawing from `rng`."""
        sample, position = Sample({}, {}).updated(sample), np.zeros(1, np.int64)
        columns = {name: [value] for name, value in sample.items()}
        batch = Batch.of(columns, sample.forms, position + UNNUMBERED, position, BatchRng(0, rng))
        return Pipeline((self,), self._steps()).samples(batch)[0]

    def __repr__(self) -> str:
        arguments = (f"{name[1:]}={value}" for name, value in vars(self).items() if _is_argument(name))
        return f"{type(self).__name__}({', '.join(arguments)})"


class Step(NamedTuple):
    transform: Any
    is_batched: bool
    views: int = 0  # How many rows it makes of each, if it is `Views`.


UNNUMBERED = -1  # The sample of a direct call.


def steps_of(transform: Any) -> list[Step]:
    if not callable(transform) or isinstance(transform, type):
        raise UsageError(f"a transform is called as f(sample, rng), and {transform!r} cannot be")
    return transform._steps() if _is_ours(transform) else [Step(transform, False)]


def _is_ours(transform: object) -> bool:
    return type(transform).__call__ is BuiltIn.__call__  # A subclass with a call of its own is the user's function.


def _is_argument(attribute: str) -> bool:
    return "__" not in attribute and not hasattr(BuiltIn, attribute)


def listed(transforms: Iterable[Transform] | Transform) -> tuple[Transform, ...]:
    _refuse_unwrapped(transforms)
    found = tuple(transforms) if isinstance(transforms, Iterable) else (transforms,)
    for transform in found:
        _refuse_unwrapped(transform)
    return found


def _refuse_unwrapped(transform: object) -> None:
    call = getattr(type(transform), "forward", type(transform).__call__)
    if (library := str(getattr(call, "__module__", "")).partition(".")[0]) in ("albumentations", "torchvision"):
        raise UsageError(
            f"{library}'s {type(transform).__name__} does not take a sample; wrap it in chunkstore.transforms."
            f"{library.title()}(...). The adapters are Albumentations and Torchvision"
        )
    if library in ("monai", "timm", "torchio", "kornia", "batchgeneratorsv2"):  # Some would take `rng` for an option.
        raise UsageError(
            f"{library}'s {type(transform).__name__} is not called as f(sample, rng); use the built-in transforms, or "
            "call it from a function of your own that gives it the axes it expects and seeds it from rng"
        )


class Pipeline:
    def __init__(self, transforms: Iterable[Transform] | Transform, steps: Sequence[Step] | None = None) -> None:
        self.transforms = listed(transforms)
        steps = [step for each in self.transforms for step in steps_of(each)] if steps is None else steps
        for at, step in enumerate(steps):
            if step.is_batched and (rest := step.transform._lead(steps[at + 1 :])):
                steps = [*steps[:at], *rest]
                break
        self._batched_first = [step.transform for step in itertools.takewhile(lambda step: step.is_batched, steps)]
        self._views = [step.views for step in steps if step.views]
        self.mixes = "mixing" in map(_kind_of, steps)
        self.has_functions = not all(step.is_batched for step in steps)
        # Neighbours of one kind run together: built-ins share their plans, and functions their sample.
        self._stages = [list(stage) for _, stage in itertools.groupby(steps, _kind_of)]
        self._head = self._stages.pop(0) if steps and _kind_of(steps[0]) == "planned" else []
        self.reads_lazily = bool(self._head)  # Built-ins plan first, and so fetch only what they need.

    def then(self, transforms: Iterable[Transform]) -> "Pipeline":
        return Pipeline(self.transforms + listed(transforms))

    def check_fields(self, fields: Mapping[str, Field]) -> None:
        """As far as the first function, after which nothing is known."""
        for name, field in fields.items():
            if not isinstance(field.dtype, str):
                self.accept(name, FieldType(field.dtype, Form.of_field(field)))

    def accept(self, name: str, field: FieldType) -> None:
        for transform in self._batched_first:
            field = transform._accept(name, field)

    def begun(self, batch: Batch, allocate: Allocate = allocate) -> list[Batch]:
        """After the built-ins that come first, and with them all the reading."""
        return _built_ins(self._head, batch, allocate)

    def planned_bytes(self, batch: Batch) -> int:
        """How much those built-ins would fetch or make. Their images are planned, and mostly not fetched."""
        for transform, _, _ in self._head:
            transform._add_to(batch)
        return sum(map(_planned_bytes, batch.columns.values()))

    def finished(self, batches: list[Batch], stored: Iterable[str], pace: Pacer = iter) -> list[Batch]:
        """The rest, for what `begun` gave. `stored` names the fields as they were read."""
        for stage in self._stages:
            if stage[0].is_batched:
                if stage[0].transform._mixes:
                    batches = [joined(batches)]
                batches = [each for batch in batches for each in _built_ins(stage, batch)]
            else:
                batches = [each for batch in batches for each in batch.regrouped(pace(_functions(stage, batch)))]
        return [folded(joined(batches), self._views, stored)] if self._views else batches

    def samples(self, batch: Batch) -> list[Sample]:
        self.check_unmixed()
        return [each for done in self.finished(self.begun(batch), batch.forms) for each in done.samples()]

    def check_unmixed(self) -> None:
        if self.mixes:
            raise UsageError("MixUp and CutMix need whole batches: use a Loader with a batch_size and no collate_fn")


def _kind_of(step: Step) -> str:
    if not step.is_batched:
        return "function"
    return "mixing" if step.transform._mixes else "planned"


def _planned_bytes(column: Any) -> int:
    if isinstance(column, LazyImages | PixelPlan):
        return (column if isinstance(column, PixelPlan) else PixelPlan.of(column, "")).work_bytes
    return sum(map(_planned_bytes, column)) if isinstance(column, list) else int(getattr(column, "nbytes", 0))


def _built_ins(stage: Sequence[Step], batch: Batch, allocate: Allocate = allocate) -> list[Batch]:
    """All rows at once. If that fails, one by one: to learn which is at fault, or since they are too unlike."""
    done, transform = batch.part(slice(None)), None
    try:
        for transform, _, _ in stage:
            transform._add_to(done)
        done.materialize_all(allocate)
        return [done]
    except (StoreError, Warning):
        raise  # No fault of a transform's, and damage names its samples already.
    except Exception as error:
        if len(batch) == 1 or any(step.transform._mixes for step in stage):
            _blame(error, transform, batch.numbers[0])
    return [each for row in range(len(batch)) for each in _built_ins(stage, batch.part(slice(row, row + 1)))]


def _functions(stage: Sequence[Step], batch: Batch) -> Iterator[Sample]:
    rngs = list(map(batch.rng.generator, batch.positions.tolist()))
    calls = [(each, each._on_sample if _is_ours(each) else each) for each, _, _ in stage]
    for sample, rng, number in zip(batch.samples(), rngs, batch.numbers.tolist(), strict=True):
        for function, call in calls:
            try:
                result = call(sample, rng)
                if not isinstance(result, dict | Mapping):
                    raise UsageError(f"it must return the sample, not {type(result).__name__}")
            except Exception as error:
                _blame(error, function, number)
            sample = sample.updated(result)
        yield sample


def _blame(error: Exception, transform: object, number: int) -> NoReturn:
    if number == UNNUMBERED:
        raise error
    raise with_context(error, f"{getattr(transform, '__name__', transform)} failed on sample {number}") from error
