"""Dropping boxes, and with them their entries in every field that has one for each object."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.core import ORIGINAL_SIZE, DataError, Indices, UsageError, itemize, shape_text
from chunkstore.transforms.arguments import parse_number
from chunkstore.transforms.engine.annotations import check_unconverted
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn
from chunkstore.transforms.engine.sample import FieldSpec

Groups = dict[str, list[str]]

# Conversion marks per-object fields. In a store without those marks, these names from COCO identify them.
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


def box_fields(specs: Mapping[str, FieldSpec]) -> list[str]:
    """The names of the fields that hold boxes. It is an error if there are none."""
    for name, spec in specs.items():
        check_unconverted(name, spec)
    if not (names := [name for name, spec in specs.items() if spec.role == "boxes"]):
        known = itemize(map(repr, specs), 12)
        raise DataError(f'none of {known} holds boxes; say which with open(..., roles={{NAME: "boxes"}})')
    return names


def group_object_fields(specs: Mapping[str, FieldSpec], named: Collection[str]) -> Groups:
    """For each independent field of boxes, all the fields that have an entry for each box, itself included."""
    boxes = [name for name, spec in specs.items() if spec.role == "boxes"]
    if not boxes:
        return {}
    if unknown := [name for name in named if name not in specs]:
        raise UsageError(f"there is no field {unknown[0]!r} among {itemize(map(repr, specs), 12)}")
    main = "boxes" if "boxes" in boxes else boxes[0]
    usual = ("masks",) if specs[main].metadata.per_object else ("masks", *USUAL_NAMES)
    followers = [
        name
        for name, spec in specs.items()
        if name in named
        or spec.metadata.per_object
        or (spec.metadata.geometry in ("polygons", "area") and spec.role is None)
        or (name in usual and spec.shape != () and (spec.role != "other" or name == "segmentation"))
    ]
    groups = {main: [main, *(name for name in followers if name != main)]}
    groups |= {name: [name] for name in boxes if name not in groups[main]}
    return {
        name: [*dict.fromkeys([*group, *(f"{each}.visible" for each in group if f"{each}.visible" in specs)])]
        for name, group in groups.items()
    }


def _match_lengths(column: Any, counts: Sequence[int]) -> set[bool]:
    """Whether each value that is not None is a list or an array with its count of entries."""
    pairs = ((value, count) for value, count in zip(column, counts, strict=True) if value is not None)
    return {(isinstance(value, list) or np.ndim(value) > 0) and len(value) == count for value, count in pairs}


def drop_objects(batch: Batch, groups: Groups, boxes: str, kept: Sequence[Indices]) -> None:
    """Leaves only the `kept` objects of each row, in `boxes` and in the rest of its group."""
    counts = list(map(len, batch.materialize(boxes)))
    if counts != list(map(len, kept)):
        _refuse_ungrouped(batch, groups, boxes, counts)
    for name in groups[boxes]:
        if False in _match_lengths(column := batch.materialize(name), counts):
            raise DataError(
                f"field {name!r} does not have one entry for each of the {counts[0]} in {boxes!r}; "
                f'if it is not meant to, pass open(..., roles={{"{name}": "other"}})'
            )
        batch.columns[name] = list(map(_take_objects, column, kept))
        if shape := batch.specs[name].shape:
            batch.specs[name] = batch.specs[name]._replace(shape=(None, *shape[1:]))


def _take_objects(value: Any, numbers: Indices) -> Any:
    if isinstance(value, list):
        return [value[at] for at in numbers.tolist()]
    return None if value is None else value[numbers]


def _refuse_ungrouped(batch: Batch, groups: Groups, boxes: str, counts: Sequence[int]) -> None:
    """Refuses a list that is in no group but is as long as `boxes` in every sample, since it may belong to them."""
    grouped = {name for group in groups.values() for name in group}.union(OF_THE_IMAGE)
    for name, spec in batch.specs.items():
        if spec.role not in (None, "keypoints") or spec.metadata.geometry or name in grouped:
            continue
        may_match = not spec.shape or spec.shape[0] in (None, *(batch.specs[boxes].shape or ())[:1])
        if may_match and _match_lengths(batch.materialize(name), counts) == {True}:
            raise DataError(
                f"boxes are dropped, and field {name!r} has as many entries; if it has one for each box, drop them "
                f'with DropBoxes(fields=["{name}"]), and otherwise pass open(..., roles={{"{name}": "other"}})'
            )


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
        if isinstance(fields, str):
            raise UsageError(f"fields is a list of names, such as [{fields!r}]")
        self._min_size, self._fields = parse_number("min_size", min_size, 0), tuple(fields or ())

    def _add_to(self, batch: Batch) -> None:
        box_fields(batch.specs)
        groups = group_object_fields(batch.specs, self._fields)
        batch.make_arrays(["boxes"])
        for name in groups:
            column = batch.materialize(name)
            if odd := [shape for shape in map(np.shape, column) if shape[1:] != (4,)]:
                raise DataError(f"field {name!r} is {shape_text(odd[0])}, and not a list of x, y, width, height")
            kept = [np.flatnonzero(np.asarray(each)[:, 2:].min(axis=1) >= self._min_size) for each in column]
            drop_objects(batch, groups, name, kept)
