"""Running a list of transforms over a batch: built-in ones on all samples at once, and functions on each."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from chunkstore.core import DataError, Field, StoreError, UsageError, with_context
from chunkstore.pixels import Allocate, LazyImages, PixelPlan, allocate
from chunkstore.transforms.engine.batch import UNNUMBERED, Batch, fold_views, join_batches
from chunkstore.transforms.engine.sample import FieldSpec, Sample, Transform

Pacer = Callable[[Iterator[Sample]], Iterator[Sample]]  # Wraps the calls of users' functions, to time or stop them.


class FieldType(NamedTuple):
    """What is known of a field of numbers before any sample is read."""

    dtype: np.dtype[Any]
    spec: FieldSpec

    @property
    def channels(self) -> int | None:
        return self.spec.sizes.get("C", 1) if self.spec.axes else None


def _name_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the transform's name to an error about an argument or a field, since a list holds many transforms."""

    @functools.wraps(method)
    def call(self: object, *arguments: Any, **options: Any) -> Any:
        try:
            return method(self, *arguments, **options)
        except (DataError, UsageError) as error:
            name = type(self).__name__
            raise (error if name in str(error) else type(error)(f"{name}: {error}")) from None

    return call


class BuiltIn:
    """A built-in transform. It works on a whole batch, by adding to the plans of its images and updating its specs."""

    _mixes = False  # Whether a sample's result depends on the others of its batch.
    _can_skip_rows = False  # Whether it respects `Batch.applies_to`.
    _view_count = 0  # For `Views`, the number of rows that each sample becomes.

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            cls.__init__ = _name_errors(cls.__init__)  # type: ignore[method-assign]

    def _accept(self, name: str, field: FieldType) -> FieldType:
        """Refuses a field that it cannot take, as soon as a loader is built. Returns what the field becomes."""
        return field

    def _add_to(self, batch: Batch) -> None:
        raise NotImplementedError

    def _steps(self) -> list["Step"]:
        return [self]

    def _absorb(self, later: Sequence["Step"]) -> list["Step"] | None:
        """For named views, which run the `later` steps themselves: the steps that replace this one and those."""
        return None

    def __setattr__(self, name: str, value: object) -> None:
        if _is_ours(self) and not name.startswith("_"):
            raise AttributeError(f"a {type(self).__name__} cannot be changed; make a new one with the {name} you want")
        super().__setattr__(name, value)

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        """Transform one sample, drawing from `rng`."""
        return Pipeline((self,), self._steps()).apply(sample, rng)

    def __repr__(self) -> str:
        names = [name for name in vars(self) if "__" not in name and not hasattr(BuiltIn, name)]  # Its arguments.
        return f"{type(self).__name__}({', '.join(f'{name[1:]}={getattr(self, name)}' for name in names)})"


Step = BuiltIn | Transform  # A `BuiltIn` takes a batch, and anything else one sample.


def steps_of(transform: Any) -> list[Step]:
    if not callable(transform) or isinstance(transform, type):
        raise UsageError(f"a transform is called as f(sample, rng), and {transform!r} cannot be")
    if not isinstance(transform, BuiltIn):
        return [transform]
    return transform._steps() if _is_ours(transform) else [transform.__call__]


def _is_ours(transform: object) -> bool:
    return type(transform).__call__ is BuiltIn.__call__  # A subclass that overrides it counts as a user's function.


def list_transforms(transforms: Iterable[Transform] | Transform) -> tuple[Transform, ...]:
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
        self.transforms = list_transforms(transforms)
        steps = [step for each in self.transforms for step in steps_of(each)] if steps is None else steps
        for at, step in enumerate(steps):
            if isinstance(step, BuiltIn) and (rest := step._absorb(steps[at + 1 :])):
                steps = [*steps[:at], *rest]
                break
        self.steps: Sequence[Any] = steps
        built_ins = [step for step in steps if isinstance(step, BuiltIn)]
        if any(step._mixes for step in itertools.dropwhile(lambda step: not step._view_count, built_ins)):
            raise UsageError("MixUp and CutMix mix samples, and so cannot follow Views")
        self._views = [step._view_count for step in built_ins if step._view_count]
        self.mixes, self.has_functions = any(step._mixes for step in built_ins), len(built_ins) < len(steps)
        # Neighbours of one kind run together: built-ins share their plans, and functions their sample.
        self._stages: list[list[Any]] = [list(stage) for _, stage in itertools.groupby(steps, _kind_of)]
        self._head = self._stages.pop(0) if steps and _kind_of(steps[0]) == "planned" else []
        self.reads_lazily = bool(self._head)  # Built-ins plan first, and so fetch only what they need.

    def then(self, transforms: Iterable[Transform]) -> "Pipeline":
        return Pipeline(self.transforms + list_transforms(transforms))

    def check_fields(self, fields: Mapping[str, Field]) -> None:
        """Refuses fields that a built-in cannot take. Nothing is known of the fields after the first function."""
        for name, field in fields.items():
            if not isinstance(field.dtype, str):
                self.accept(name, FieldType(field.dtype, FieldSpec.of_field(field)))

    def accept(self, name: str, field: FieldType) -> None:
        for step in itertools.takewhile(lambda step: isinstance(step, BuiltIn), self.steps):
            field = _name_errors(type(step)._accept)(step, name, field)

    def begin(self, batch: Batch, allocate: Allocate = allocate) -> list[Batch]:
        """Runs the built-ins that come first, which does all the reading."""
        return _run_built_ins(self._head, batch, allocate)

    def planned_bytes(self, batch: Batch) -> int:
        """How many bytes the first built-ins would fetch or make. It plans their images without rendering them."""
        for transform in self._head:
            transform._add_to(batch)
        return sum(map(_planned_bytes, batch.columns.values()))

    def finish(self, batches: list[Batch], stored: Iterable[str], pace: Pacer = iter) -> list[Batch]:
        """Runs the remaining steps on what `begin` returned. `stored` names the fields as they were read."""
        for stage in self._stages:
            if isinstance(stage[0], BuiltIn):
                batches = [join_batches(batches)] if stage[0]._mixes else batches
                batches = [each for batch in batches for each in _run_built_ins(stage, batch)]
            else:
                batches = [each for batch in batches for each in batch.regroup(pace(_run_functions(stage, batch)))]
        return [fold_views(join_batches(batches), self._views, stored)] if self._views else batches

    def run(self, batch: Batch) -> list[Batch]:
        return self.finish(self.begin(batch), batch.specs)

    def samples(self, batch: Batch) -> list[Sample]:
        self.check_unmixed()
        return [each for done in self.run(batch) for each in done.samples()]

    def apply(self, values: Mapping[str, Any], rng: np.random.Generator) -> Sample:
        """Transforms one sample, drawing from `rng`."""
        return self.samples(Batch.of_sample(Sample({}, {}).with_values(values), rng))[0]

    def check_unmixed(self) -> None:
        if self.mixes:
            raise UsageError("MixUp and CutMix need whole batches: use a Loader with a batch_size and no collate_fn")


def _kind_of(step: Step) -> str:
    if not isinstance(step, BuiltIn):
        return "function"
    return "mixing" if step._mixes else "planned"


def _planned_bytes(column: Any) -> int:
    if isinstance(column, LazyImages | PixelPlan):
        return (column if isinstance(column, PixelPlan) else PixelPlan.of(column, "")).work_bytes
    return sum(map(_planned_bytes, column)) if isinstance(column, list) else int(getattr(column, "nbytes", 0))


def _run_built_ins(stage: Sequence[BuiltIn], batch: Batch, allocate: Allocate = allocate) -> list[Batch]:
    """Runs on all rows at once. On failure it retries row by row, to name the faulty one or handle unlike ones."""
    done, transform = batch.part(slice(None)), None
    try:
        for transform in stage:
            transform._add_to(done)
        done.materialize_all(allocate)
        return [done]
    except (StoreError, Warning):
        raise  # A transform is not the cause, and an error about damage names its samples already.
    except Exception as error:
        if len(batch) == 1 or any(step._mixes for step in stage):
            _raise_for_sample(error, transform, batch.numbers[0])
    return [each for row in range(len(batch)) for each in _run_built_ins(stage, batch.part(slice(row, row + 1)))]


def _run_functions(stage: Sequence[Step], batch: Batch) -> Iterator[Sample]:
    rngs = list(map(batch.rng.generator, batch.positions.tolist()))
    for sample, rng, number in zip(batch.samples(), rngs, batch.numbers.tolist(), strict=True):
        for function in stage:
            try:
                result = function(sample, rng)
                if not isinstance(result, dict | Mapping):
                    raise UsageError(f"it must return the sample, not {type(result).__name__}")
            except Exception as error:
                _raise_for_sample(error, function, number)
            sample = sample.with_values(result)
        yield sample


def _raise_for_sample(error: Exception, transform: object, number: int) -> NoReturn:
    if number == UNNUMBERED:
        raise error
    if isinstance(owner := getattr(transform, "__self__", None), BuiltIn):
        transform = owner
    raise with_context(error, f"{getattr(transform, '__name__', transform)} failed on sample {number}") from error
