"""COCO annotation files."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from chunkstore.core import DataError, itemize
from converters.inputs import Entry
from converters.labels import Matcher, Named, Record, as_integer, as_number, check_nesting
from converters.layouts.samples import Samples
from converters.layouts.tables.rows import group_rows

_SECTIONS = ("images", "annotations", "categories")
_INTEGERS = ("id", "width", "height", "iscrowd", "license", "num_keypoints")


def suits(document: Any) -> bool:
    if not isinstance(document, dict) or not isinstance(images := document.get("images"), list):
        return False
    first = images[0] if images and isinstance(images[0], dict) else {}
    if "id" in first and not first.keys().isdisjoint({"file_name", "coco_url"}):
        return "annotations" in document or "categories" in document
    annotations = document["annotations"] if first and isinstance(document.get("annotations"), list) else []
    return any(isinstance(each, dict) and "image_id" in each for each in annotations[:9])


def add(document: Any, entry: Entry, matcher: Matcher, into: Samples) -> None:
    into.options.refuse(["group_rows"], f"does not apply to {entry}, which is in COCO's format")
    images, annotations, categories = (_section(document, name, entry) for name in _SECTIONS)
    has_float_ids = any(type(each.get("id")) is float for each in images)
    if has_float_ids or any(type(each.get("id")) is not int for each in categories):
        _restore_numbers([*images, *annotations])
    into.categories = into.categories or {}
    for number, category in enumerate(categories, start=1):
        key, name = as_integer(category.get("id")), category.get("name")
        if key is None or not isinstance(name, str):
            raise DataError(f"{entry}, category {number}, needs an integer id and a name")
        into.name_categories([(key, name)], entry)
        into.targets.name_keypoints(category.get("keypoints"))
    named = _by_id(_name_images(images, entry, matcher, into.options.path_key), entry, into)
    objects = _objects(annotations, named, into.categories, entry, into)
    good = [each for key, each in named.items() if each and key in objects]
    for file, (each, *again) in group_rows(good, entry, matcher, into).items():
        if again:
            into.reject(file.name, f"{each.name!r} is listed twice, under different ids", f"{entry}, {again[0].where}")
        else:
            into.add(file, each.record, objects[each.record["image_id"]])
    others = [repr(key) for key in document if key not in _SECTIONS]
    keys = dict.fromkeys(key for category in categories for key in category)
    others += [f"the categories' {key!r}" for key in keys if key not in ("id", "name")]
    if others:
        into.report.note(f"{entry}: {itemize(others)} describe no one image, and are left out")


def _section(document: Any, name: str, entry: Entry) -> list[Record]:
    records = document.get(name) or []
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise DataError(f"{entry}: {name!r} must be a list of records")
    check_nesting(records, entry)
    return records


def _restore_numbers(records: list[Record]) -> None:
    """Parse numbers in place. A program that writes ids as 1.0 or "1" writes the other numbers that way too."""
    for record in records:
        for key in record.keys() & {*_INTEGERS, "area", "keypoints", "segmentation"}:
            record[key] = _parse_numbers(record[key], as_integer if key in _INTEGERS else as_number)


def _parse_numbers(value: Any, parse: Callable[[Any], float | None]) -> Any:
    if isinstance(value, dict):  # Run lengths, whose packed form stays text.
        return value | {key: _parse_numbers(each, as_integer) for key, each in value.items() if isinstance(each, list)}
    if isinstance(value, list):
        return [_parse_numbers(each, parse) for each in value]
    return value if (number := parse(value)) is None else number


def _name_images(images: list[Record], entry: Entry, matcher: Matcher, path_key: str | None) -> Iterator[Named]:
    key = path_key or "file_name"
    if images and not any(key in image or ("coco_url" in image and not path_key) for image in images):
        raise DataError(f"the images of {entry} have no {key!r}; pass --path-key with one of {itemize(images[0], 12)}")
    for number, image in enumerate(images, start=1):
        name = image.pop(key, None) or _name_in(image.get("coco_url"), matcher)
        yield Named(name, {"image_id": image.pop("id", None), **image}, f"image {number}")


def _name_in(url: Any, matcher: Matcher) -> str | None:
    """The file name in a `coco_url`, which is all that LVIS gives. Its folder is kept if the name is ambiguous."""
    if not isinstance(url, str):
        return None
    parts = unquote(url).split("/")
    return parts[-1] if len(matcher.find(parts[-1]).files) < 2 else "/".join(parts[-2:])


def _by_id(images: Iterable[Named], entry: Entry, into: Samples) -> dict[Any, Named | None]:
    """The images by id. An id that several images share is rejected, and maps to None."""
    groups: dict[Any, list[Named]] = {}
    for each in images:
        if type(key := each.record["image_id"]) in (int, str):
            groups.setdefault(key, []).append(each)
        else:
            into.reject(str(each.name or each.where), "it has no id", f"{entry}, {each.where}")
    for key, group in groups.items():
        for each in group if len(group) > 1 else ():
            reason = f"image id {key!r} is repeated, for {group[0].name!r} and {group[1].name!r}"
            into.reject(str(each.name), f"{reason}, so its annotations could be either's", entry)
    return {key: group[0] if len(group) == 1 else None for key, group in groups.items()}


def _objects(
    annotations: list[Record], images: dict[Any, Named | None], categories: dict[int, str], entry: Entry, into: Samples
) -> dict[Any, list[Record]]:
    """The object records by image id. An image with a bad annotation is rejected and left out."""
    objects: dict[Any, list[Record]] = {key: [] for key, image in images.items() if image}
    by_number: dict[int | None, list[Any]] = {}
    for key in images:
        by_number.setdefault(as_integer(key), []).append(key)
    by_number.pop(None, None)
    for number, annotation in enumerate(annotations, start=1):
        where = f"annotation {annotation.get('id', f'number {number}')}"
        given = annotation.pop("image_id", None)
        keys = [given] if type(given) in (int, str) and given in images else by_number.get(as_integer(given), [])
        if len(keys) != 1:
            into.reject(f"image id {given}", f"its image id, {given!r}, is not among the images", f"{entry}, {where}")
        elif (image := images[keys[0]]) and keys[0] in objects:
            if reason := _fault(annotation, categories):
                into.reject(str(image.name), f"{where}: {reason}", entry)
                del objects[keys[0]]
            else:
                objects[keys[0]].append(_object(annotation, f"{entry}, {where}"))
    return objects


def _fault(annotation: Record, categories: dict[int, str]) -> str | None:
    box, key = annotation.get("bbox"), annotation.get("category_id")
    if box not in (None, []) and (not isinstance(box, list) or len(box) != 4 or None in map(as_number, box)):
        return f"its bbox is {box!r:.60}, and not x, y, width, height"
    if "category_id" in annotation and as_integer(key) not in categories:
        return f"its category id, {key!r}, is not among the categories"
    return None


def _object(annotation: Record, where: str) -> Record:
    record: Record = {}
    if box := annotation.pop("bbox", None):
        record["boxes"] = list(map(as_number, box))
    if "category_id" in annotation:
        annotation["category_id"] = as_integer(annotation["category_id"])
        record["labels"] = str(annotation["category_id"])
    if "id" in annotation:
        record["annotation_id"] = annotation.pop("id")
    if clash := record.keys() & annotation.keys():
        raise DataError(
            f"{where}: its key {min(clash)!r} is also the name of a field made from COCO's own; rename it in the file"
        )
    return record | annotation
