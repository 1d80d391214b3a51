"""`Field`, which describes one named part of every sample, and the type aliases and limits that go with it."""

from __future__ import annotations  # Or help() would spell out all that a DTypeLike is.

import dataclasses
import numbers
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from chunkstore.core.errors import UsageError

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
Shape: TypeAlias = tuple[int, ...]
Region: TypeAlias = tuple[slice, ...]
Packing: TypeAlias = tuple[tuple[str, Any], ...]

MAX_SAMPLE_BYTES = 2 * 1024**3
MAX_FIELDS = 1000
MAX_NESTING = 32
MAX_DIMENSIONS = 31  # HDF5 allows 32, and one counts the samples.

IMAGE_ROLES = ("image", "mask", "target")
ROLES = (*IMAGE_ROLES, "boxes", "keypoints", "other")

# The types that HDF5, Zarr and TensorStore all have.
_NUMERIC = frozenset(
    map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"])
)


class FieldMetadata(NamedTuple):
    """What a conversion records about a field beyond its type. Comparing two fields ignores it."""

    per_object: bool = False  # Whether a sample has one entry for each of its boxes.
    pairs: tuple[tuple[int, int], ...] | None = None  # The keypoints that swap when the image is flipped.
    # The image that coordinates refer to, if not the stored one: the "original", or for a tile the "whole" image.
    frame: str | None = None
    # Geometry that follows the image but has no role: "affine", "spacing", "polygons", "area" or LabelMe's "shapes".
    geometry: str | None = None
    regridded: bool = False  # Whether the image was moved in a way that original_size does not describe.
    packing: Packing | None = None  # netCDF's scale_factor and the like, by name.
    stays_packed: bool = False  # Whether packed numbers were asked for, so that opening does not unpack them.
    # Whether files that store inverted or YCbCr values were converted to what a viewer shows.
    as_displayed: bool = False


NO_METADATA = FieldMetadata()


@dataclass(frozen=True, init=False)
class Field:
    """The type of one named part of every sample.

    Args:
        dtype: Anything that `np.dtype` takes, "text" or "json".
        shape: The shape of one sample, with None for sizes that vary.
        role: Tells transforms what to move: "image", "mask", "boxes" (x, y,
            width, height in pixels), "keypoints" (pairs of x, y, or triples
            with a visibility) or "other".
        axes: A letter for each dimension, as in "YXC" or "ZYX".
        classes: The names of the values of a class index.
        encoded: Makes a `Writer` take an image file's bytes, which must
            decode to this type. It is always false in a dataset's fields,
            since a dataset gives pixels.
        nodata: The value that stands for no measurement. Statistics leave it
            out, and resizing never blends it into its neighbours.
        tile: The shape of the tiles that a `Writer` stores it in, with a size
            for each dimension, such as (1, 512, 512) for reading slices. By
            default, a large image gets tiles that suit small crops. It is
            always None in a dataset's fields.

    >>> chunkstore.Field("uint16", (None, None, 3), "image", "YXC").shape
    (None, None, 3)
    """

    dtype: np.dtype[Any] | str
    shape: tuple[int | None, ...]
    role: str | None
    axes: str | None
    classes: tuple[str, ...] | None
    encoded: bool
    nodata: int | float | None
    tile: Shape | None = dataclasses.field(compare=False)
    _metadata: FieldMetadata = dataclasses.field(default=NO_METADATA, compare=False, repr=False)

    def __init__(
        self,
        dtype: DTypeLike | str,
        shape: Sequence[int | None] = (),
        role: str | None = None,
        axes: str | None = None,
        classes: Iterable[str] | None = None,
        *,
        encoded: bool = False,
        nodata: float | None = None,
        tile: Sequence[int] | None = None,
        _metadata: FieldMetadata = NO_METADATA,
    ) -> None:
        object.__setattr__(self, "dtype", parse_dtype(dtype))
        object.__setattr__(self, "shape", _parse_shape(shape))
        object.__setattr__(self, "role", role)
        object.__setattr__(self, "axes", axes)
        object.__setattr__(self, "classes", None if classes is None else _parse_classes(classes))
        object.__setattr__(self, "encoded", bool(encoded))
        object.__setattr__(self, "nodata", _parse_nodata(nodata, self.dtype))
        object.__setattr__(self, "tile", None if tile is None else _parse_tile(tile, self))
        object.__setattr__(self, "_metadata", _metadata)
        _check(self)

    def __repr__(self) -> str:
        names = ["dtype", "shape", "role", "axes", "classes"]
        if self.encoded:
            names.append("encoded")
        if self.nodata is not None:
            names.append("nodata")
        if self.tile:
            names.append("tile")
        return f"Field({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


def metadata_of(field: Field) -> FieldMetadata:
    return field._metadata


def with_metadata(field: Field, **changes: Any) -> Field:
    return replace(field, _metadata=field._metadata._replace(**changes))


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.newbyteorder("=") in _NUMERIC


def parse_dtype(dtype: DTypeLike | str) -> np.dtype[Any] | str:
    if isinstance(dtype, str) and dtype in ("text", "json"):
        return dtype
    try:
        parsed: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise UsageError(f"{dtype!r} is not a dtype; use a numpy dtype such as uint16, or text or json") from None
    if parsed.kind in "UT":
        return "text"
    if dtype is None or not is_numeric(parsed):
        raise UsageError(f"dtype {dtype} cannot be stored; use a bool, integer, float or complex dtype, text or json")
    return np.dtype(parsed.name)


def _parse_shape(shape: Sequence[int | None]) -> tuple[int | None, ...]:
    try:
        parsed = tuple(None if size is None else operator.index(size) for size in shape)
    except TypeError:
        raise UsageError(f"shape must be a tuple of sizes, with None where samples differ, not {shape!r}") from None
    if any(size is not None and size < 1 for size in parsed):
        raise UsageError(f"shape {parsed} has a size below 1; use None for a size that varies or may be 0")
    if len(parsed) > MAX_DIMENSIONS:
        raise UsageError(f"a field has at most {MAX_DIMENSIONS} dimensions, not {len(parsed)}")
    return parsed


def _parse_tile(tile: Sequence[int], field: Field) -> Shape:
    sizes = np.asarray(tile, object)
    if sizes.shape != (len(field.shape),) or not all(
        isinstance(size, numbers.Integral) and int(size) > 0 for size in sizes
    ):
        raise UsageError(f"tile must have a size of at least 1 for each dimension of shape {field.shape}, not {tile!r}")
    if field.encoded or len(field.shape) < 2:
        raise UsageError("only a field of two or more dimensions that is not encoded can be stored in tiles")
    return tuple(map(int, sizes))


def _parse_classes(classes: Iterable[str]) -> tuple[str, ...]:
    names = tuple(classes)
    if isinstance(classes, str) or not all(isinstance(name, str) for name in names):
        raise UsageError("classes must be a list of names")
    return tuple(map(str, names))


def _parse_nodata(nodata: float | None, dtype: np.dtype[Any] | str) -> int | float | None:
    """Round `nodata` to the dtype, so that it equals stored values. NaN becomes None, as it is always missing."""
    if nodata is None:
        return None
    if isinstance(nodata, numbers.Real) and not isinstance(dtype, str):
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                held = float(dtype.type(nodata))
            return None if np.isnan(held) else held
        if dtype.kind in "iu" and np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max and nodata % 1 == 0:
            return int(nodata)
    raise UsageError(f"nodata must be a number that a {dtype} field can hold, not {nodata!r}")


def _check(field: Field) -> None:
    if field.role is not None and field.role not in ROLES:
        raise UsageError(f"role must be one of {', '.join(ROLES)}, not {field.role!r}")
    if isinstance(field.dtype, str) and (field.shape or field.role not in (None, "other")):
        raise UsageError(f"a {field.dtype} field holds one value a sample, so it has no shape or role")
    if field.encoded and (len(field.shape) < 2 or field.role not in (None, *IMAGE_ROLES)):
        raise UsageError("an encoded field is an image or a mask, with the shape of its pixels, as in (None, None, 3)")
    axes = field.axes
    if axes is not None and not (isinstance(axes, str) and len(axes) == len(set(axes)) == len(field.shape)):
        raise UsageError(f"axes {axes!r} must have a different letter for each dimension of shape {field.shape}")
    if field.classes is not None and (isinstance(field.dtype, str) or field.dtype.kind not in "iu"):
        raise UsageError(f"classes name the values of an integer field, not of a {field.dtype} one")


def default_axes(shape: Sequence[int | None]) -> str | None:
    if len(shape) == 2:
        return "YX"
    return "YXC" if len(shape) == 3 and shape[2] is not None and shape[2] <= 4 else None


def default_role(name: str) -> str | None:
    return name if name in ("image", "mask", "boxes") else None


def with_defaults(name: str, field: Field) -> Field:
    """The field with the role that its name implies, and the axes that an image of its shape has."""
    role = field.role or (default_role(name) if field.shape else None)
    axes = field.axes or (default_axes(field.shape) if role in IMAGE_ROLES else None)
    return replace(field, role=role, axes=axes)


def varies(field: Field) -> bool:
    return None in field.shape


def shape_text(shape: Sequence[object]) -> str:
    return f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})"


@dataclass(frozen=True)
class Decoding:
    """How an image file's bytes become an array."""

    upright: bool = True  # Apply the orientation tag.
    indices: bool = False  # Keep palette indices, as a mask must, instead of looking up their colours.
    mode: str | None = None
    axes: str | None = None  # Overrides the axes that the file states or suggests.
    as_displayed: bool = False  # Give what a viewer shows, where the file stores inverted or YCbCr values.
