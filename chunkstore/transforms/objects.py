"""Dropping boxes, and with them their entries in every field that has one for each object."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from chunkstore.core import ORIGINAL_SIZE, DataError, Indices, UsageError, listing, shape_text
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn
from chunkstore.transforms.engine.places import CONVERTED_BOXES
from chunkstore.transforms.engine.sample import Form

# A conversion marks its per-object fields. In other stores, and those of the first release, COCO's names stand for it.
USUAL_NAMES = (
    "labels",
    "category_id",
    "annotation_id",
    "area",
    "iscrowd",
    "segmentation",
    "keypoints",
    "num_keypoints",
)
OF_THE_IMAGE = ("neg_category_ids", "not_exhaustive_category_ids", ORIGINAL_SIZE)  # The first two are LVIS's.


def box_fields(forms: Mapping[str, Form]) -> list[str]:
    """For a transform that needs some."""
    if converted := [name for name, form in forms.items() if form.traits.geometry == CONVERTED_BOXES]:
        raise UsageError(f"field {converted[0]!r} is no longer x, y, width, height; put one ConvertBoxes after this")
    if not (names := [name for name, form in forms.items() if form.role == "boxes"]):
        known = listing(map(repr, forms), 12)
        raise DataError(f'none of {known} holds boxes; say which with open(..., roles={{NAME: "boxes"}})')
    return names


def object_groups(forms: Mapping[str, Form], named: Collection[str]) -> dict[str, list[str]]:
    """For each field of boxes that has objects of its own, the fields with an entry for each, itself among them."""
    boxes = [name for name, form in forms.items() if form.role == "boxes"]
    if not boxes:
        return {}
    if unknown := [name for name in named if name not in forms]:
        raise UsageError(f"there is no field {unknown[0]!r} among {listing(map(repr, forms), 12)}")
    main = "boxes" if "boxes" in boxes else boxes[0]
    usual = ("masks",) if forms[main].traits.per_object else ("masks", *USUAL_NAMES)
    followers = [
        name
        for name, form in forms.items()
        if name in named
        or form.traits.per_object
        or (form.traits.geometry in ("polygons", "area") and form.role is None)
        or (name in usual and form.shape != () and (form.role != "other" or name == "segmentation"))
    ]
    groups = {main: [main, *(name for name in followers if name != main)]}
    groups |= {name: [name] for name in boxes if name not in groups[main]}
    return {
        name: [*dict.fromkeys([*group, *(f"{each}.visible" for each in group if f"{each}.visible" in forms)])]
        for name, group in groups.items()
    }


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list) or np.ndim(value) else None


def kept_objects(sample: Mapping[str, Any], group: list[str], kept: Indices) -> dict[str, Any]:
    """The fields of a group, with just these objects."""
    count, values = len(sample[group[0]]), {}
    for name in group:
        value = sample[name]
        if value is None:
            continue
        if _length(value) != count:
            raise DataError(
                f"field {name!r} does not have one entry for each of the {count} in {group[0]!r}; "
                f'if it is not meant to, pass open(..., roles={{"{name}": "other"}})'
            )
        values[name] = [value[at] for at in kept.tolist()] if isinstance(value, list) else value[kept]
    return values


def refuse_unplaced(
    samples: Sequence[Mapping[str, Any]], forms: Mapping[str, Form], groups: Mapping[str, list[str]], boxes: str
) -> None:
    """Some of `boxes` are being dropped. A list that is as long in every sample may be of them too."""
    placed = {name for group in groups.values() for name in group}.union(OF_THE_IMAGE)
    for name, form in forms.items():
        if form.role not in (None, "keypoints") or form.traits.geometry or name in placed:
            continue
        is_fixed = form.shape is not None and form.shape[:1] != (None,)
        if is_fixed and form.shape and form.shape[:1] != (forms[boxes].shape or ())[:1]:
            continue
        if {_length(each[name]) == len(each[boxes]) for each in samples if each[name] is not None} == {True}:
            raise DataError(
                f"boxes are dropped, and field {name!r} has as many entries; if it has one for each box, drop them "
                f'with DropBoxes(fields=["{name}"]), and otherwise pass open(..., roles={{"{name}": "other"}})'
            )


def with_any_count(form: Form) -> Form:
    return form._replace(shape=(None, *form.shape[1:])) if form.shape else form


def check_listed(name: str, boxes: Any) -> None:
    if np.ndim(boxes) != 2 or np.shape(boxes)[1] != 4:
        raise DataError(f"field {name!r} is {shape_text(np.shape(boxes))}, and not a list of x, y, width, height")


class DropBoxes(BuiltIn):
    """Drop small boxes, such as those that a crop has left behind.

    Their entries go from every per-object field too: those that a
    conversion made, such as `labels`; `masks`; and `boxes.visible`. Any
    other list with as many entries must be in `fields`, or have the role
    "other".

    Args:
        min_size: A box less than this many pixels wide or high is dropped.
        fields: Further fields that have an entry for each box.

    >>> from chunkstore.transforms import DropBoxes
    >>> boxes = np.array([[0, 0, 5, 5], [9, 9, 0, 3]])
    >>> sample = {"boxes": boxes, "labels": np.array([7, 8])}
    >>> DropBoxes()(sample, rng)["labels"].tolist()
    [7]
    """

    def __init__(self, min_size: float = 1, fields: Iterable[str] | None = None) -> None:
        if not isinstance(min_size, Real) or not float(min_size) >= 0:
            raise UsageError(f"min_size must be a number of pixels, not {min_size!r}")
        if isinstance(fields, str):
            raise UsageError(f"fields is a list of names, such as [{fields!r}]")
        self._min_size: float = float(min_size)
        self._fields: tuple[str, ...] = tuple(fields or ())

    def _add_to(self, batch: Batch) -> None:
        box_fields(batch.forms)
        groups = object_groups(batch.forms, self._fields)
        batch.make_arrays(["boxes"])
        followers = {name for group in groups.values() for name in group}
        names = [name for name, form in batch.forms.items() if name in followers or form.role in (None, "keypoints")]
        samples = [dict(zip(names, row, strict=True)) for row in zip(*map(batch.materialize, names), strict=True)]
        for boxes, group in groups.items():
            for sample in samples:
                check_listed(boxes, sample[boxes])
            are_large = [np.asarray(sample[boxes])[:, 2:].min(axis=1) >= self._min_size for sample in samples]
            if not all(map(np.all, are_large)):
                refuse_unplaced(samples, batch.forms, groups, boxes)
            for sample, kept in zip(samples, are_large, strict=True):
                sample |= kept_objects(sample, group, np.flatnonzero(kept))
        for name in followers:
            batch.columns[name] = [sample[name] for sample in samples]
            batch.forms[name] = with_any_count(batch.forms[name])
