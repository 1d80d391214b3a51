"""Which fields hold positions in an image, going by their names. Converting and loading share this one rule."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from chunkstore.core.schema import Field, metadata_of, with_metadata

ORIGINAL_SIZE = "original_size"  # The field that has each image's height and width before --resize.

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_LISTS = re.compile(
    r"(b|bnd|bounding|r)?box(es)?|obb|poly(gon|line)?s?|segmentations?|(key)?points?|k?pts|kps|landmarks?|contours?"
    r"|corners|vertices|coord(inate)?s|rois?|rect(angle)?s?|quads?|cent(er|re|roid)s?|xy(wh|xy)?|cxcywh"
)
# Words that rule a name out: `box_labels` and `num_keypoints` are not positions, nor are `gps_coords`.
_OTHER_MEANINGS = re.compile(
    r"ids?|labels?|class(es)?|names?|scores?|conf(idence)?s?|num|n|count|types?|mode|format|valid|visible|visibility"
    r"|path|file|url|gps|geo|lat|lon|world|cloud|spacing|res(olution)?|size|scale|dpi|vel(ocity)?|acc(el)?|gyro|stage"
)
_X = re.compile(r"(c|min|max)?x(s|c|min|max|center|centre|tl|br)?")
_NUMBERS = re.compile(r"\d[\s,;]+-?\d")


@functools.lru_cache(4096)
def _words(name: str) -> tuple[str, ...]:
    """Split a name into lower-case words. Empty if a word, such as "label", shows that it holds no coordinates."""
    words = tuple(word.lower() for word in _WORD.findall(name))
    last = _WORD.findall(name.rpartition(".")[2])  # In `label.bbox`, the first part says nothing of the second.
    return () if any(_OTHER_MEANINGS.fullmatch(word.lower()) for word in last) else words


@functools.lru_cache(4096)
def _names_a_list(name: str) -> bool:
    return any(map(_LISTS.fullmatch, _words(name)))


def _find_pairs(names: Iterable[str]) -> set[str]:
    """The names that form an x and y pair, such as `nose_x` and `nose_y`. A bare `x` and `y` do not count."""
    by_words, found = {_words(name): name for name in names}, set[str]()
    for words, name in by_words.items():
        partner = tuple(_along_y(word) for word in words)
        if partner != words and partner in by_words and words != ("x",):
            found |= {name, by_words[partner]}
    return found


def _along_y(word: str) -> str:
    if _X.fullmatch(word):
        return re.sub("(?<!ma)x", "y", word)
    return {"left": "top", "right": "bottom"}.get(word, word)


def _holds_coordinates(name: str, value: Any) -> bool:
    """Whether a text or JSON value seems to hold coordinates. JSON keys are judged as field names are."""
    if isinstance(value, str):
        is_named = _names_a_list(name) or "shape" in _words(name)
        return is_named and bool(_NUMBERS.search(value) or re.search(r'"c?x": *\d', value))
    if isinstance(value, Mapping):
        numbers = [str(key) for key, each in value.items() if isinstance(each, int | float | list)]
        if _find_pairs(numbers) or ({"x", "y"} <= {*numbers} and (_names_a_list(name) or len(numbers) > 3)):
            return True
        return any(_holds_coordinates(f"{name}.{key}", each) for key, each in value.items())
    if not isinstance(value, list | tuple):
        return False
    if len(value) > 1 and type(value[0]) in (int, float):
        return _names_a_list(name)
    return any(_holds_coordinates(name, each) for each in value)


def find_coordinates(numbers: Mapping[str, int], others: Mapping[str, Iterable[Any]]) -> list[str]:
    """Guess from names and values which of these fields hold positions in an image.

    `numbers` maps numeric fields to one sample's `ndim`, and `others` maps text and JSON fields to some values.
    """
    paired = _find_pairs(numbers)
    lists = {name.lower(): name for name, ndim in numbers.items() if ndim}
    if {"x", "y"} <= lists.keys() and ({"w", "h"} <= lists.keys() or {"width", "height"} <= lists.keys()):
        paired |= {lists["x"], lists["y"]}  # For each of several objects, these four are a box.
    found = [name for name, ndim in numbers.items() if name in paired or (ndim and _names_a_list(name))]
    return found + [name for name, values in others.items() if any(_holds_coordinates(name, each) for each in values)]


def may_be_coordinates(field: Field) -> bool:
    """Whether the field has no role, geometry or classes and is not bool, so that it may hold coordinates."""
    is_known = field.role is not None or metadata_of(field).geometry or field.classes is not None
    return not is_known and str(field.dtype) != "bool"


def coordinate_fields(fields: Mapping[str, Field], values: Mapping[str, Iterable[Any]]) -> list[str]:
    """The fields that hold or seem to hold image coordinates. `values` has examples of the text and JSON fields."""
    unknown = {name: field for name, field in fields.items() if may_be_coordinates(field)}
    numbers = {name: len(field.shape) for name, field in unknown.items() if not isinstance(field.dtype, str)}
    found = find_coordinates(numbers, {name: values[name] for name in unknown if name not in numbers})
    return [
        name
        for name, field in fields.items()
        if name in found
        or field.role in ("boxes", "keypoints")
        or metadata_of(field).geometry in ("polygons", "shapes")
    ]


def implied_geometry(name: str, ndim: int | None, names: Collection[str]) -> str | None:
    """Recognise COCO's and LabelMe's geometry fields. `ndim` is None for JSON, and `names` lists every field."""
    if name == "segmentation" and ndim is None:
        return "polygons"
    if name == "area" and ndim == 1 and any(each in names for each in ("segmentation", "iscrowd", "category_id")):
        return "area"
    if name == "shapes" and ndim is None and any(each in names for each in ("imageHeight", "imageData", "version")):
        return "shapes"
    return None


def with_implied_metadata(fields: Mapping[str, Field], is_resized_alone: bool = False) -> dict[str, Field]:
    """Mark geometry fields by name. `is_resized_alone`: --resize moved only marked ones, as in formats 1 and 2."""
    found = dict(fields)
    for name, field in fields.items():
        ndim = None if str(field.dtype) == "json" else len(field.shape)
        is_unmarked = field.role is None and not metadata_of(field).geometry
        if is_unmarked and metadata_of(field).frame and ndim is None:
            found[name] = with_metadata(field, geometry="polygons")  # COCO's segmentation, renamed.
        elif is_unmarked and (geometry := implied_geometry(name, ndim, fields)):
            found[name] = with_metadata(field, geometry=geometry)
    if is_resized_alone:
        numbers = {name: field for name, field in fields.items() if not isinstance(field.dtype, str)}
        unknown = {name: len(field.shape) for name, field in numbers.items() if may_be_coordinates(field)}
        for name in {*find_coordinates(unknown, {}), *(name for name in found if found[name] is not fields[name])}:
            found[name] = with_metadata(found[name], frame=metadata_of(found[name]).frame or "original")
    return found
