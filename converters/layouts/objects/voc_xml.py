"""One Pascal VOC annotation file."""

import math
import re
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from chunkstore.core import DataError, byte_size
from converters.labels import Record, as_number

# The parser stops entities that expand past 8 MiB or 100 times the file, whichever is more.
MAX_BYTES_WITH_ENTITIES = 64 * 1024
FLAGS = ("difficult", "truncated", "occluded")

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAG_VALUES = {"0": 0, "1": 1, "false": 0, "true": 1, "": 0, "unspecified": 0}


class Annotation(NamedTuple):
    filename: str
    size: Record  # The width and height that it declares, or zeros.
    objects: list[Record]  # Their boxes are corners, as written.
    unread: set[str]  # Tags within objects that hold further tags.
    is_official: bool


def parse_annotation(data: bytes, encoding: str | None, where: object) -> Annotation:
    if len(data) > MAX_BYTES_WITH_ENTITIES and b"<!ENTITY" in data.replace(b"\0", b""):
        raise DataError(f"{where} declares entities, and is over their limit of {byte_size(MAX_BYTES_WITH_ENTITIES)}")
    try:
        root = ElementTree.fromstring(data.decode(encoding) if encoding else data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"{where} is not valid XML ({error}); if it is not UTF-8, see --encoding") from None
    if root.tag != "annotation":
        raise DataError(f"{where} holds <{root.tag:.60}>, and not Pascal VOC's <annotation>")
    if len(elements := root.findall("object")) < len(list(root.iter("object"))):
        raise DataError(f"{where} has an <object> that does not lie directly within <annotation>")
    sizes = {key: root.find(f"size/{key}") for key in ("width", "height")}
    return Annotation(
        root.findtext("filename", "").strip(),
        {key: 0 if each is None or not _text(each) else round(_number(each, where)) for key, each in sizes.items()},
        [_object(element, f"{where}, object {number}") for number, element in enumerate(elements, start=1)],
        {child.tag for element in elements for child in element if len(child) and child.tag != "bndbox"},
        root.findtext("source/database", "").startswith("The VOC20"),
    )


def _text(element: Element) -> str:
    return (element.text or "").strip()


def _only(parent: Element, tag: str, where: str) -> Element:
    if len(found := parent.findall(tag)) != 1:
        raise DataError(f"{where}: its <{parent.tag}> has {len(found) or 'no'} <{tag}>, and needs one")
    return found[0]


def _number(element: Element, where: object) -> float:
    if (number := as_number(_text(element))) is None or not math.isfinite(number):
        raise DataError(f"{where}: <{element.tag}> is {_text(element)[:60]!r}, and not a number")
    return float(number)


def _object(element: Element, where: str) -> Record:
    box, name = _only(element, "bndbox", where), _only(element, "name", where)
    corners = [_number(_only(box, tag, where), where) for tag in _CORNERS]
    if corners[2] < corners[0] or corners[3] < corners[1]:
        found = ", ".join(f"{tag} {value:g}" for tag, value in zip(_CORNERS, corners, strict=True))
        raise DataError(f"{where}: its box ends before it starts ({found})")
    if not _text(name):
        raise DataError(f"{where}: its <name> is empty")
    record: Record = {"boxes": corners, "labels": _text(name), "difficult": 0, "truncated": 0}
    seen = {"boxes", "labels"}
    for child in (child for child in element if not len(child) and child is not name):
        if child.tag in seen:
            raise DataError(f"{where}: it has {child.tag[:60]!r} twice")
        seen.add(child.tag)
        text = _text(child)
        if child.tag in FLAGS and text.lower() in _FLAG_VALUES:
            record[child.tag] = _FLAG_VALUES[text.lower()]
        elif child.tag in FLAGS or re.fullmatch(r"-?(0|[1-9][0-9]{0,8})(\.[0-9]+)?", text):
            number = _number(child, where)
            record[child.tag] = number if "." in text else int(number)
        elif text:
            record[child.tag] = text
    return record
