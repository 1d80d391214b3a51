"""A sample that knows what its values are, even after a user's function has changed them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import (
    NO_TRAITS,
    PICTURE_ROLES,
    Field,
    Shape,
    Traits,
    default_axes,
    default_role,
    traits_of,
)

Transform = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]


class Form(NamedTuple):
    """What transforms and batching need to know of a value. Unlike a `Field`, it is cheap to make for each sample."""

    shape: tuple[int | None, ...] | None  # None along an axis that may vary; None altogether for text and JSON.
    role: str | None = None
    axes: str | None = None
    is_class_index: bool = False
    traits: Traits = NO_TRAITS
    is_left_behind: bool = False  # Whether it holds places, and geometry has moved the pictures without it.

    @classmethod
    def of_field(cls, field: Field) -> "Form":
        is_class_index = field.classes is not None and field.role not in PICTURE_ROLES
        shape = None if isinstance(field.dtype, str) else field.shape
        return cls(shape, field.role, field.axes, is_class_index, traits_of(field))

    @classmethod
    def of_value(cls, name: str, value: Any, before: "Form | None" = None, old_shape: Shape | None = None) -> "Form":
        """For a value that a user's function made or reshaped: nothing says that the next will have this shape."""
        shape = getattr(value, "shape", () if isinstance(value, int | float | complex) else None)
        if shape is None:
            return cls(None, traits=before.traits if before else NO_TRAITS)
        role = before.role if before else default_role(name) if shape else None
        axes = before.axes if before and before.axes and len(before.axes) == len(shape) else None
        if role in PICTURE_ROLES:
            axes = _axes_after(axes, tuple(old_shape), tuple(shape)) if axes and old_shape else default_axes(shape)
        return (before or cls(None))._replace(shape=(None,) * len(shape), role=role, axes=axes)


def _axes_after(axes: str, old: Shape, new: Shape) -> str | None:
    """The axes of a picture that a function has reshaped; or None, if it may have moved one that is not Y or X."""
    changed = [at for at, axis in enumerate(axes) if axis not in "YX" and old[at] != new[at]]
    if "C" in axes:
        sizes, others = dict(zip(axes, old, strict=True)), axes.replace("C", "")
        for moved in ("C" + others, others + "C"):
            if tuple(sizes[axis] for axis in moved) == new:
                return moved if changed else None  # It may as well have turned a picture as wide as it is deep.
    for at in changed:
        elsewhere = [size for other, size in enumerate(new) if other != at and size != old[other]]
        if old[at] in elsewhere or (axes[at] == "C" and elsewhere and new[at] > max(4, min(elsewhere))):
            return None
    return axes


def forms_of(fields: Mapping[str, Field]) -> dict[str, Form]:
    return {name: Form.of_field(field) for name, field in fields.items()}


class Sample(dict[str, Any]):
    """`forms` is shared between samples, so it is replaced and never changed."""

    def __init__(self, values: Mapping[str, Any] | Iterable[tuple[str, Any]], forms: Mapping[str, Form]) -> None:
        super().__init__(values)
        self.forms = forms
        self._shapes = [getattr(value, "shape", None) for value in self.values()]  # Those that the forms describe.

    def copy(self) -> "Sample":
        return self.updated(self)

    def updated(self, values: Mapping[str, Any]) -> "Sample":
        """What has become of this sample in a user's code, which may have changed it in place."""
        before = values if isinstance(values, Sample) else self  # A built-in transform returns its own forms.
        after = Sample(values, before.forms)
        if after._shapes != before._shapes or list(after) != list(before.forms):
            old = dict(zip(before.forms, before._shapes, strict=True))
            after.forms = {
                name: before.forms[name]
                if name in old and old[name] == shape
                else Form.of_value(name, value, before.forms.get(name), old.get(name))
                for (name, value), shape in zip(after.items(), after._shapes, strict=True)
            }
        return after
