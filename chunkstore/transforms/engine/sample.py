"""A sample with a spec for each field, which keeps track of roles and axes through users' functions."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import (
    IMAGE_ROLES,
    NO_METADATA,
    Array,
    DataError,
    Field,
    FieldMetadata,
    Shape,
    as_numbers,
    default_axes,
    default_role,
    metadata_of,
)

Transform = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]

CLASS_NAMES = re.compile("label|class|cls|categor", re.IGNORECASE)
VIEW_AXES = "VUW"  # The letters that `Views` gives its axes.
WHOLE_FRAME = "whole"  # The frame of a tile's polygons, which are in the pixels of the image that it was cut from.


class FieldSpec(NamedTuple):
    """What transforms and batching need to know of a value. Unlike a `Field`, it is cheap to make for each sample."""

    shape: tuple[int | None, ...] | None  # None along an axis that may vary; None altogether for text and JSON.
    role: str | None = None
    axes: str | None = None
    is_class_index: bool = False
    metadata: FieldMetadata = NO_METADATA
    nodata: float | None = None
    is_stale: bool = False  # Whether it holds coordinates, and geometry has moved the images without it.
    class_count: int = 0

    @classmethod
    def of_field(cls, field: Field) -> "FieldSpec":
        is_class_index = field.classes is not None and field.role not in IMAGE_ROLES
        shape, metadata = None if isinstance(field.dtype, str) else field.shape, metadata_of(field)
        is_stale, class_count = metadata.frame == WHOLE_FRAME, len(field.classes or ())
        return cls(shape, field.role, field.axes, is_class_index, metadata, field.nodata, is_stale, class_count)

    @classmethod
    def of_value(
        cls, name: str, value: Any, before: "FieldSpec | None" = None, old_shape: Shape | None = None
    ) -> "FieldSpec":
        """The spec of a value that a user's function made or reshaped. Its sizes may differ between samples."""
        shape = getattr(value, "shape", () if isinstance(value, int | float | complex) else None)
        if shape is None:
            spec = before or cls(None, default_role(name))
            if isinstance(value, list | tuple):
                is_flat = not value or np.isscalar(value[0])  # Then it is no image, whatever its name.
                role = None if is_flat and before is None and spec.role in IMAGE_ROLES else spec.role
                return spec._replace(shape=None, role=role, is_class_index=False)
            role = spec.role if hasattr(type(value), "__array_interface__") else None  # As Pillow's images have.
            return cls(None, role, metadata=spec.metadata, is_stale=spec.is_stale)
        role = before.role if before else None
        if role is None and shape and (before is None or before.shape is None):
            role = default_role(name)
        axes = before.axes if before and before.axes and len(before.axes) == len(shape) else None
        if role in IMAGE_ROLES:
            axes = _axes_after(axes, tuple(old_shape), tuple(shape)) if axes and old_shape else default_axes(shape)
        return (before or cls(None))._replace(shape=(None,) * len(shape), role=role, axes=axes)

    @property
    def sizes(self) -> dict[str, int | None]:
        """The shape of an image, by axis."""
        return dict(zip(self.axes or "", self.shape or (), strict=True))

    def with_sizes(self, sizes: Mapping[str, int | None]) -> "FieldSpec":
        return self._replace(shape=tuple(sizes.get(axis, old) for axis, old in self.sizes.items()))

    @property
    def is_instances(self) -> bool:
        """Whether it has a mask for each object. Those hold only 0 and 1, so only a fill that names them applies."""
        return self.role == "mask" and "N" in (self.axes or "")


def bfloat16() -> np.dtype[Any]:
    import ml_dtypes  # numpy has no such dtype of its own, and few programs need it.

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: object) -> bool:
    """Whether this is the name "bfloat16", or that dtype as torch, JAX or ml_dtypes has it."""
    return "bfloat16" in str(dtype.type if isinstance(dtype, np.dtype) else dtype)


def to_numpy(value: Any) -> Array:
    """Like `np.asarray`, which torch refuses for bfloat16."""
    if hasattr(value, "float") and is_bfloat16(value.dtype):
        return np.asarray(value.float()).astype(bfloat16())
    return np.asarray(value)


def as_array(name: str, value: Any, spec: FieldSpec) -> tuple[Array, FieldSpec]:
    """Converts an image or coordinates that a user's function has left as a list or a Pillow image."""
    try:
        array = as_numbers(value)
    except DataError as error:
        raise DataError(f"field {name!r} has the role {spec.role!r}, but {error}") from None
    if spec.role == "boxes" and array.shape == (0,):
        array = array.reshape(0, 4)
    axes = spec.axes if len(spec.axes or "") == array.ndim else None
    axes = axes or (default_axes(array.shape) if spec.role in IMAGE_ROLES else None)
    return array, spec._replace(shape=(None,) * array.ndim, axes=axes)


def _axes_after(axes: str, old: Shape, new: Shape) -> str | None:
    """The axes of an image that a function has reshaped; or None, if it may have moved one that is not Y or X."""
    changed = [at for at, axis in enumerate(axes) if axis not in "YX" and old[at] != new[at]]
    if "C" in axes:
        sizes, others = dict(zip(axes, old, strict=True)), axes.replace("C", "")
        for moved in ("C" + others, others + "C"):
            if tuple(sizes[axis] for axis in moved) == new:
                return moved if changed else None  # With equal sizes, it cannot tell whether axes moved.
    for at in changed:
        elsewhere = [size for other, size in enumerate(new) if other != at and size != old[other]]
        if old[at] in elsewhere or (axes[at] == "C" and elsewhere and new[at] > max(4, min(elsewhere))):
            return None
    return axes


def _states_axes(value: Any) -> bool:
    """Whether it is like `(array, "CYX")`, by which a function says what an image's axes have become."""
    if type(value) is not tuple or len(value) != 2:
        return False
    return hasattr(value[0], "shape") and isinstance(value[1], str) and "Y" in value[1] and "X" in value[1]


def specs_of(fields: Mapping[str, Field]) -> dict[str, FieldSpec]:
    return {name: FieldSpec.of_field(field) for name, field in fields.items()}


class Sample(dict[str, Any]):
    """The dict that a user's function gets. `specs` is shared between samples, so it is replaced and never changed."""

    def __init__(self, values: Mapping[str, Any] | Iterable[tuple[str, Any]], specs: Mapping[str, FieldSpec]) -> None:
        super().__init__(values)
        self.specs = specs
        self._described = dict(self)  # The values that the specs describe, since a function may replace them.
        self._shapes = {name: getattr(value, "shape", None) for name, value in self.items()}

    def copy(self) -> "Sample":
        return self.with_values(self)

    def with_values(self, values: Mapping[str, Any]) -> "Sample":
        """A sample of what a user's function returned for this one, with specs that describe the new values."""
        before = values if isinstance(values, Sample) else self  # A built-in transform returns its own specs.
        stated = {name: value for name, value in values.items() if _states_axes(value)}
        if stated:
            values = {**values, **{name: array for name, (array, _) in stated.items()}}
        after = Sample(values, before.specs)
        if after._shapes != before._shapes or list(after) != list(before.specs):
            after.specs = {name: before._find_spec(name, shape, after) for name, shape in after._shapes.items()}
        for name, (array, axes) in stated.items():
            if not len(axes) == len(set(axes)) == len(array.shape):
                raise DataError(f"field {name!r} has {len(array.shape)} axes, so {axes!r} cannot be a letter for each")
            after.specs = {**after.specs, name: after.specs[name]._replace(shape=(None,) * len(axes), axes=axes)}
        return after

    def _find_spec(self, name: str, shape: Shape | None, after: "Sample") -> FieldSpec:
        """The spec of a field after a function. A renamed one keeps its spec, and class indices stay such."""
        if name in self.specs:
            old, old_shape = self.specs[name], self._shapes[name]
            return old if shape == old_shape else FieldSpec.of_value(name, after[name], old, old_shape)
        value, spec = after[name], FieldSpec.of_value(name, after[name])
        gone = [each for each in self.specs if each not in after]
        renamed = [each for each in gone if self._described[each] is value]
        if spec.shape and renamed and default_role(name) in (None, self.specs[renamed[0]].role):
            return self.specs[renamed[0]]
        if spec.shape and not spec.role and "int" in str(value.dtype):
            for each, old in self.specs.items():
                is_related = each in gone or self._described[each] is value or CLASS_NAMES.search(name)
                if is_related and old.is_class_index and len(old.shape or ()) == len(spec.shape):
                    return spec._replace(is_class_index=True)
        return spec
