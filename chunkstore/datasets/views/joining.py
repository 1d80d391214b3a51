"""Checking that the fields of several stores can be joined, and renumbering their classes to agree."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from chunkstore.core import (
    Array,
    DataError,
    Decoding,
    Field,
    attributes_of,
    itemize,
    meaning_difference,
    metadata_of,
    packing_of,
    packing_text,
    shape_text,
    with_metadata,
)
from chunkstore.datasets.view import View


def join_fields(parts: Sequence[View]) -> dict[str, Field]:
    first, fields = parts[0], dict(parts[0].fields)
    for part in parts[1:]:
        if odd := sorted(fields.keys() ^ part.fields.keys()):
            shared = [name for name in fields if name in part.fields]
            raise DataError(
                f"only one of {first.name} and {part.name} has {itemize(map(repr, odd))}; open each with the fields "
                f"that they share, as in fields={shared}"
            )
        for name, field in fields.items():
            if found := _find_difference(field, part.fields[name]):
                raise DataError(
                    f"field {name!r} has {found[0]} in {first.name}, but {found[1]} in {part.name}; convert them "
                    "with the same options, such as --dtype, or leave the field out with `fields`"
                )
            if found := meaning_difference(field, part.fields[name]):
                advice = "rewrite one to agree with the other, or leave the field out with `fields`"
                if packing_text(field) or packing_text(part.fields[name]):
                    advice = "let them be unpacked, without unpack=False or --stored-values"
                raise DataError(
                    f"field {name!r} has {found[0]} in {first.name}, but {found[1]} in {part.name}, so one number "
                    f"would mean two things; {advice}"
                )
            fields[name] = _join(name, field, part.fields[name])
    return fields


def _may_vary(field: Field, axis: int) -> bool:
    """Whether joined stores may differ along an axis: in size or number of objects, but not in channels."""
    if axis == 0 and metadata_of(field).per_object:
        return True
    if field.role in ("boxes", "keypoints"):
        return axis == 0 and len(field.shape) > 1
    return len(field.shape) > 1 and (field.axes is None or field.axes[axis] != "C")


def _find_difference(one: Field, other: Field) -> tuple[str, str] | None:
    shapes_agree = len(one.shape) == len(other.shape) and all(
        None in sizes or sizes[0] == sizes[1] or _may_vary(one, axis)
        for axis, sizes in enumerate(zip(one.shape, other.shape, strict=True))
    )
    described = [
        [
            f"dtype {field.dtype}",
            "" if shapes_agree else f"shape {shape_text(field.shape)}",
            f"role {field.role}",
            f"axes {field.axes}",
            "no classes" if field.classes is None else "classes",
            f"keypoint pairs {metadata_of(field).pairs}",
            f"coordinates in {metadata_of(field).frame or 'stored'} pixels",
            "updating by geometry" if metadata_of(field).geometry else "the user's own values",
        ]
        for field in (one, other)
    ]
    return next((pair for pair in zip(*described, strict=True) if pair[0] != pair[1]), None)


def _join(name: str, one: Field, other: Field) -> Field:
    shape = tuple(size if size == theirs else None for size, theirs in zip(one.shape, other.shape, strict=True))
    # Units that only a later part states must still be compared with those after it.
    one = with_metadata(one, packing=packing_of(attributes_of(other) | attributes_of(one)))
    one = with_metadata(one, regridded=metadata_of(one).regridded or metadata_of(other).regridded)
    if one.classes is None or other.classes is None or one.classes == other.classes:
        return replace(one, shape=shape)
    for names in (one.classes, other.classes):
        if len(set(names)) < len(names):
            raise DataError(f"field {name!r} has two classes of one name, so classes cannot be matched by name")
    classes = tuple(dict.fromkeys(one.classes + other.classes))
    if len(classes) - 1 > np.iinfo(np.dtype(one.dtype).name).max:
        raise DataError(f"field {name!r} would have {len(classes):,} classes, which {one.dtype} cannot number")
    return replace(one, shape=shape, classes=classes)


def join_decodings(decodings: Sequence[Decoding | None], field: Field) -> Decoding | None:
    """A decoding that gives the right pixels for every part, if there is one."""
    if field.axes == "YXC" and field.shape[-1] == 3 and any(each and each.mode == "RGB" for each in decodings):
        decodings = [each and replace(each, mode="RGB") for each in decodings]  # It leaves three channels as they are.
    return decodings[0] if len(set(decodings)) == 1 else None


def make_class_maps(part: View, fields: Mapping[str, Field]) -> dict[str, Array]:
    """For each field whose classes have other indices among `fields`, the new index of each."""
    tables = {}
    for name, field in part.fields.items():
        if field.classes and field.classes != (joined := fields[name].classes or ())[: len(field.classes)]:
            index = {label: at for at, label in enumerate(joined)}
            tables[name] = np.array([index[label] for label in field.classes], field.dtype)
    return tables


def renumber(table: Array, values: Array) -> Array:
    """Map class indices through `table`. Other values, such as -1 for missing or 255 for ignored, stay as they are."""
    is_class = (values >= 0) & (values < len(table))
    return np.where(is_class, table[np.where(is_class, values, 0)], values)
