"""One Pascal VOC annotation file."""

import math
import re
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from chunkstore.core import byte_size
from converters.labels import Record
from converters.layouts.objects.files import MAX_FILE_BYTES, LineError

MAX_ELEMENTS = 200_000
# Within an attribute, only expat can stop an expansion. It does so past 8 MiB or 100 times the file, if that is more.
MAX_BYTES_WITH_ENTITIES = 64 * 1024
MAX_ENTITIES = 100
FLAGS = ("difficult", "truncated", "occluded")

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAG_VALUES = {"0": 0, "1": 1, "false": 0, "true": 1, "": 0, "unspecified": 0}
_EXPANDED = f"its entities expand past the limit of {byte_size(MAX_FILE_BYTES)} and {MAX_ELEMENTS:,} elements"


class Annotation(NamedTuple):
    filename: str
    size: Record  # The width and height that it declares, or zeros.
    objects: list[Record]  # Their boxes are corners, as written.
    unread: set[str]  # Tags within objects that hold further tags.
    is_official: bool


class _Parser:
    """Builds an ElementTree from expat's events, which alone tell the lines and can be stopped at a limit."""

    def __init__(self, data: bytes | str) -> None:
        self.lines: dict[Element, int] = {}
        self._data, self._builder, self._characters, self._entities = data, TreeBuilder(), 0, 0
        self._expat = expat.ParserCreate()

    def root(self) -> Element:
        parser = self._expat
        parser.buffer_text = parser.specified_attributes = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._builder.end
        parser.CharacterDataHandler, parser.EntityDeclHandler = self._text, self._entity
        parser.SkippedEntityHandler = lambda name, _: self._entity(name, False, None)
        try:
            parser.Parse(self._data, True)
        except expat.ExpatError as error:
            reason = expat.ErrorString(error.code)
            if "amplification" in reason:
                raise LineError(error.lineno, _EXPANDED) from None
            hint = "; if it is not UTF-8, see --encoding" * ("token" in reason or "encoding" in reason)
            raise LineError(error.lineno, f"it is not valid XML ({reason}){hint}") from None
        except (ValueError, LookupError):
            raise LineError(1, "the encoding that it declares must be named with --encoding") from None
        finally:
            del self._expat  # Its handlers lead back here, and the cycle would keep the tree alive.
        return self._builder.close()

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.lines[self._builder.start(tag, {})] = line = self._expat.CurrentLineNumber
        if len(self.lines) > MAX_ELEMENTS:
            raise LineError(line, _EXPANDED if self._entities else f"the limit is {MAX_ELEMENTS:,} elements")

    def _text(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > MAX_FILE_BYTES:
            raise LineError(self._expat.CurrentLineNumber, _EXPANDED)
        self._builder.data(text)

    def _entity(self, name: str, is_parameter: bool, value: str | None, *_: object) -> None:
        line, self._entities = self._expat.CurrentLineNumber, self._entities + 1
        if value is None:
            raise LineError(line, f"its entity {name[:60]!r} lies in another file, which is never read")
        if self._entities > MAX_ENTITIES or len(self._data) > MAX_BYTES_WITH_ENTITIES:
            limit = f"{MAX_ENTITIES}, in a file of {byte_size(MAX_BYTES_WITH_ENTITIES)}"
            raise LineError(line, f"it declares entities, and the limit is {limit}")


def parse_annotation(data: bytes | str) -> Annotation:
    parser = _Parser(data)
    root, lines = parser.root(), parser.lines
    if root.tag != "annotation":
        raise LineError(lines[root], f"it holds <{root.tag:.60}>, and not Pascal VOC's <annotation>")
    elements = root.findall("object")
    if len(elements) < len(everywhere := list(root.iter("object"))):
        stray = next(iter(set(everywhere) - set(elements)))
        raise LineError(lines[stray], "this <object> does not lie directly within <annotation>")
    sizes = {key: root.find(f"size/{key}") for key in ("width", "height")}
    return Annotation(
        root.findtext("filename", "").strip(),
        {key: 0 if each is None or not _text(each) else round(_number(each, lines)) for key, each in sizes.items()},
        [_object(element, lines) for element in elements],
        {child.tag for element in elements for child in element if len(child) and child.tag != "bndbox"},
        root.findtext("source/database", "").startswith("The VOC20"),
    )


def _text(element: Element) -> str:
    return (element.text or "").strip()


def _only(parent: Element, tag: str, lines: dict[Element, int]) -> Element:
    if len(found := parent.findall(tag)) != 1:
        raise LineError(lines[parent], f"this <{parent.tag}> has {len(found) or 'no'} <{tag}>, and needs one")
    return found[0]


def _number(element: Element, lines: dict[Element, int]) -> float:
    text = _text(element)
    if re.fullmatch(r"[-+]?[0-9]{1,9}(\.[0-9]*)?([eE][-+]?[0-9]+)?", text) and math.isfinite(float(text)):
        return float(text)
    raise LineError(lines[element], f"<{element.tag}> is {text[:60]!r}, and not a number")


def _object(element: Element, lines: dict[Element, int]) -> Record:
    box, name = _only(element, "bndbox", lines), _only(element, "name", lines)
    corners = [_number(_only(box, tag, lines), lines) for tag in _CORNERS]
    if corners[2] < corners[0] or corners[3] < corners[1]:
        found = ", ".join(f"{tag} {value:g}" for tag, value in zip(_CORNERS, corners, strict=True))
        raise LineError(lines[box], f"this box ends before it starts ({found})")
    if not _text(name):
        raise LineError(lines[name], "this <name> is empty")
    record: Record = {"boxes": corners, "labels": _text(name), "difficult": 0, "truncated": 0}
    seen = {"boxes", "labels"}
    for child in (child for child in element if not len(child) and child is not name):
        if child.tag in seen:
            raise LineError(lines[child], f"this object has {child.tag[:60]!r} already")
        seen.add(child.tag)
        text = _text(child)
        if child.tag in FLAGS and text.lower() in _FLAG_VALUES:
            record[child.tag] = _FLAG_VALUES[text.lower()]
        elif child.tag in FLAGS or re.fullmatch(r"-?(0|[1-9][0-9]{0,8})(\.[0-9]+)?", text):
            number = _number(child, lines)
            record[child.tag] = number if "." in text else int(number)
        elif text:
            record[child.tag] = text
    return record
