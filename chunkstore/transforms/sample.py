"""A sample that knows what its values are, and running transforms over it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import PICTURE_ROLES, ChunkstoreError, DataError, Field, UsageError, default_axes, default_role
from chunkstore.fields import Unread
from chunkstore.transforms.planned import Planned, UnreadPicture, carrying_out

Transform = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]


class Form(NamedTuple):
    """What transforms and batching need to know of a value. Unlike a `Field`, it is cheap to make for each sample."""

    shape: tuple[int | None, ...] | None  # None along an axis that may vary; None altogether for text and JSON.
    role: str | None = None
    axes: str | None = None
    is_class_index: bool = False

    @classmethod
    def of_field(cls, field: Field) -> "Form":
        is_class_index = field.classes is not None and field.role not in PICTURE_ROLES
        return cls(None if isinstance(field.dtype, str) else field.shape, field.role, field.axes, is_class_index)

    @classmethod
    def of_value(cls, name: str, value: Any, before: "Form | None" = None) -> "Form":
        """For a value that a user's function made or reshaped: nothing says that the next will have this shape."""
        shape = getattr(value, "shape", () if isinstance(value, int | float | complex) else None)
        if shape is None:
            return cls(None)
        role = before.role if before else default_role(name) if shape else None
        axes = before.axes if before else None
        if role in PICTURE_ROLES and not _could_have(axes, shape):
            axes = default_axes(shape)
        return cls(
            (None,) * len(shape),
            role,
            axes if axes and len(axes) == len(shape) else None,
            bool(before and before.is_class_index),
        )


def _could_have(axes: str | None, shape: Sequence[int]) -> bool:
    """A function that moved the channels to the front must not leave a picture that is still taken for YXC."""
    return axes is not None and len(axes) == len(shape) and not (axes == "YXC" and shape[0] <= 4 < shape[2])


class Sample(dict[str, Any]):
    """The form is shared between samples, so it is replaced and never changed."""

    def __init__(self, values: Mapping[str, Any] | Iterable[tuple[str, Any]], form: Mapping[str, Form]) -> None:
        super().__init__(values)
        self.form = form

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Sample":
        """A copy, with a form for every value."""
        known = values.form if isinstance(values, Sample) else {}
        return cls(values, {name: known.get(name) or Form.of_value(name, value) for name, value in values.items()})

    def copy(self) -> "Sample":
        return Sample(self, self.form)


def forms_of(fields: Mapping[str, Field]) -> dict[str, Form]:
    return {name: Form.of_field(field) for name, field in fields.items()}


def samples_of(columns: Mapping[str, Any], fields: Mapping[str, Field]) -> list[Sample]:
    values = [
        [UnreadPicture(tuple(shape), column.regions, place) for place, shape in enumerate(column.shapes.tolist())]
        if isinstance(column, Unread)
        else column
        for column in columns.values()
    ]
    form = forms_of(fields)
    return [Sample(zip(columns, row, strict=True), form) for row in zip(*values, strict=True)]


class BuiltIn:
    """A transform of ours, which keeps the form true."""

    _crops_first = False  # It takes pictures that are not read yet.
    _plans = False  # It takes pictures that are only planned, and adds to the plan.
    _takes_batches = False  # It is not random, and gives the same result on stacked samples.

    def _apply(self, sample: Sample, rng: Any) -> None:
        raise NotImplementedError

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        result = Sample.of(sample)
        self._apply(result, rng)
        return result

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name[1:]}={value}' for name, value in vars(self).items())})"


class Pipeline:
    def __init__(self, transforms: Iterable[Transform] | Transform) -> None:
        self.transforms = tuple(transforms) if isinstance(transforms, Iterable) else (transforms,)
        for transform in self.transforms:
            if not callable(transform) or isinstance(transform, type):
                raise UsageError(f"a transform is called as f(sample, rng), and {transform!r} cannot be")
        self.crops_first = any(isinstance(each, BuiltIn) and each._crops_first for each in self.transforms[:1])
        self.takes_batches = all(isinstance(each, BuiltIn) and each._takes_batches for each in self.transforms)
        planning = itertools.takewhile(lambda each: isinstance(each, BuiltIn) and each._plans, self.transforms)
        self._planning = tuple(planning) if self.crops_first else ()

    def then(self, transforms: Iterable[Transform]) -> "Pipeline":
        return Pipeline(self.transforms + Pipeline(transforms).transforms)

    def __call__(self, sample: Sample, rng: Any, index: int) -> Sample:
        """For values that are read already."""
        return _transformed(self.transforms, sample, rng, index)

    def each(self, samples: list[Sample], rngs: Sequence[Any], indices: Sequence[int]) -> Iterator[Sample]:
        """Empties `samples`, so that each is let go once it is transformed.

        The first crops, resizes and flips are planned for all samples before any is read. Python runs several times
        slower after a decoder has pushed it out of the processor's cache, and it holds the lock that all threads need.
        """
        for sample, rng, index in zip(samples, rngs, indices, strict=True):
            _transformed(self._planning, sample, rng, index)
        later = self.transforms[len(self._planning) :]
        make = carrying_out(samples)
        samples.reverse()
        for rng, index in zip(rngs, indices, strict=True):
            sample = samples.pop()
            try:
                for name, value in sample.items():
                    if isinstance(value, Planned):
                        sample[name] = make(value)
            except Exception as error:
                raise _naming(error, f"{self.transforms[0]} failed on sample {index}") from error
            yield _transformed(later, sample, rng, index)


def _transformed(transforms: Iterable[Transform], sample: Sample, rng: Any, index: int) -> Sample:
    for transform in transforms:
        try:
            if isinstance(transform, BuiltIn):
                transform._apply(sample, rng)
            else:
                sample = _call_function(transform, sample, rng)
        except Exception as error:
            raise _naming(error, f"{getattr(transform, '__name__', transform)} failed on sample {index}") from error
    return sample


def _call_function(function: Transform, sample: Sample, rng: Any) -> Sample:
    shapes = {name: getattr(value, "shape", None) for name, value in sample.items()}
    result = function(sample, rng)
    if not isinstance(result, Mapping):
        raise UsageError(f"it must return the sample, not {type(result).__name__}")
    # A function that calls built-in transforms returns their form.
    known = result.form if isinstance(result, Sample) else sample.form
    form = {}
    for name, value in result.items():
        same = name in shapes and shapes[name] == getattr(value, "shape", None)
        keeps = name in known and (same or known[name] is not sample.form.get(name))
        form[name] = known[name] if keeps else Form.of_value(name, value, known.get(name))
    return Sample(result, form)


def _naming(error: Exception, where: str) -> Exception:
    """As in torch, a function's own error keeps its type, so that the caller's `except` still catches it."""
    if isinstance(error, ChunkstoreError):
        return type(error)(f"{where}: {error}")
    message = f"{where}: {type(error).__name__}: {error}"
    try:
        both: Exception = type(type(error).__name__, (type(error), ChunkstoreError), {})(message)
    except Exception:
        return DataError(message)
    return DataError(message) if isinstance(error, StopIteration) or where not in str(both) else both
