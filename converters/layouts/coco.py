"""COCO annotation files."""

from typing import Any

from chunkstore.core import DataError, listing
from converters.inputs import Entry
from converters.labels import Matcher, Named, Record, check_nesting
from converters.layouts.samples import Samples

_SECTIONS = ("images", "annotations", "categories")


def suits(document: Any) -> bool:
    if not isinstance(document, dict) or not isinstance(images := document.get("images"), list):
        return False
    has_ids = bool(images) and isinstance(images[0], dict) and {"id", "file_name"} <= images[0].keys()
    return has_ids and ("annotations" in document or "categories" in document)


def add(document: Any, entry: Entry, matcher: Matcher, into: Samples) -> None:
    into.options.refuse(["path_key", "group_rows"], f"does not apply to {entry}, which is in COCO's format")
    images, annotations, categories = (_section(document, name, entry) for name in _SECTIONS)
    known = into.categories = into.categories or {}
    for number, category in enumerate(categories, start=1):
        key, name = category.get("id"), category.get("name")
        if type(key) is not int or not isinstance(name, str):
            raise DataError(f"{entry}, category {number}, needs an integer id and a name")
        if known.setdefault(key, name) != name:
            raise DataError(f"{entry}: category id {key} is both {known[key]!r} and {name!r}")
        into.targets.name_keypoints(category.get("keypoints"))
    objects: dict[Any, list[Record]] = {}
    for number, image in enumerate(images, start=1):
        if not isinstance(key := image.get("id"), int | str):
            raise DataError(f"{entry}, image {number}, has no id")
        if key in objects:
            raise DataError(f"{entry}: image id {key!r} is repeated, so its annotations could belong to either image")
        objects[key] = []
    for number, annotation in enumerate(annotations, start=1):
        where = f"{entry}, annotation {annotation.get('id', f'number {number}')}"
        if not isinstance(key := annotation.pop("image_id", None), int | str) or key not in objects:
            into.reject(f"image id {key}", f"its image id, {key!r}, is not among the images", where)
        else:
            objects[key].append(_object(annotation, known, where))
    named = [
        Named(image.pop("file_name", None), {"image_id": image.pop("id"), **image}, f"image {number}")
        for number, image in enumerate(images, start=1)
    ]
    seen = set()
    for file, each in into.matched(named, entry, matcher):
        if file in seen:
            raise DataError(f"{entry}, {each.where}: {each.name!r} is listed twice, under different ids")
        seen.add(file)
        into.add(file, each.record, objects[each.record["image_id"]])
    others = [repr(key) for key in document if key not in _SECTIONS]
    others += [
        f"the categories' {key!r}"
        for key in dict.fromkeys(k for c in categories for k in c)
        if key not in ("id", "name")
    ]
    if others:
        into.report.note(f"{entry}: {listing(others)} describe no one image, and are left out")


def _section(document: Any, name: str, entry: Entry) -> list[Record]:
    records = document.get(name) or []
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise DataError(f"{entry}: {name!r} must be a list of records")
    check_nesting(records, entry)
    return records


def _object(annotation: Record, categories: dict[int, str], where: str) -> Record:
    record: Record = {}
    if (box := annotation.pop("bbox", None)) not in (None, []):
        if not isinstance(box, list) or len(box) != 4 or not all(type(value) in (int, float) for value in box):
            raise DataError(f"{where}: its bbox is {box!r:.60}, and not x, y, width, height")
        record["boxes"] = box
    if "category_id" in annotation:
        if type(key := annotation["category_id"]) is not int or key not in categories:
            raise DataError(f"{where}: its category id, {key!r}, is not among the categories")
        record["labels"] = str(key)
    if "id" in annotation:
        record["annotation_id"] = annotation.pop("id")
    if clash := record.keys() & annotation.keys():
        raise DataError(
            f"{where}: its key {min(clash)!r} is also the name of a field made from COCO's own; rename it in the file"
        )
    return record | annotation
