"""The .yaml of a YOLO data set. It is read as nodes, so that a class called `no` or `010` keeps its name."""

import re
from dataclasses import dataclass, field

import yaml

from chunkstore.core import MAX_NESTING, DataError
from chunkstore.datasets import SPLIT_NAMES
from converters.inputs import Entry
from converters.labels import read_text
from converters.layouts.objects.files import LineError, check_size
from converters.layouts.objects.yolo_rows import MAX_CLASSES
from converters.layouts.target_facts import Pairs

MAX_YAML_BYTES = 4 * 1024 * 1024
MAX_VALUES = 250_000  # With aliases expanded. A map of the most classes has 200,000.

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_TOO_DEEP = f"it is nested more than {MAX_NESTING} deep, which is the limit"
_NULL = "tag:yaml.org,2002:null"


@dataclass
class Settings:
    file: Entry | None = None
    names: list[str] | None = None
    root: str = ""
    splits: dict[str, list[str]] = field(default_factory=dict)  # Each is folders of images, or text files of them.
    keypoints: tuple[int, int] | None = None
    pairs: Pairs | None = None


def read_settings(file: Entry, encoding: str | None) -> Settings | None:
    """None for a YAML file that is about something else."""
    try:
        check_size(file, MAX_YAML_BYTES)
        if encoding:
            return parse_settings(read_text(file, encoding), file)
        with file.open() as opened:
            return parse_settings(opened.read(), file)
    except OSError as error:
        raise DataError(f"{file} cannot be read: {error.strerror}") from None
    except LineError as error:
        raise DataError(f"{file}{f', line {error.line}' * bool(error.line)}: {error.reason}") from None


def parse_settings(text: str | bytes, file: Entry) -> Settings | None:
    try:
        _check_expansion(text)
        if not isinstance(document := yaml.compose(text, _LOADER), yaml.MappingNode):
            return None
        keys = _keys(document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        is_deep = "nesting" in str(error.problem)  # The scanner reads ahead, and may reach a limit of its own first.
        raise LineError(line, _TOO_DEEP if is_deep else f"it is not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise LineError(None, "it is not UTF-8 text; name its encoding, as in --encoding cp1252") from None
    keys = {key: node for key, node in keys.items() if node.tag != _NULL}
    if not keys.keys() & {"names", "nc"}:
        return None
    settings = Settings(file, _names(keys), _text(keys["path"], "path") if "path" in keys else "")
    for key in (key for key in keys if key in SPLIT_NAMES):
        nodes = keys[key].value if isinstance(keys[key], yaml.SequenceNode) else [keys[key]]
        if places := [place for node in nodes if (place := _text(node, key))]:
            settings.splits[key] = places
    if "kpt_shape" in keys:
        shape = _numbers(keys["kpt_shape"], "kpt_shape")
        if len(shape) != 2 or not shape[0] or shape[1] not in (2, 3):
            raise _fault(keys["kpt_shape"], "kpt_shape must be the number of points, and then 2 or 3")
        settings.keypoints = shape[0], shape[1]
        if "flip_idx" in keys and (order := _numbers(keys["flip_idx"], "flip_idx")):
            settings.pairs = _pairs(order, shape[0], keys["flip_idx"])
    return settings


def _check_expansion(text: str | bytes) -> None:
    """Counts what the aliases stand for, without building it."""
    total, sizes, opened = 0, dict[str | None, int](), list[tuple[str | None, int]]()
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            total += sizes.setdefault(event.anchor, 1 + len(event.value) // 100) if event.anchor else 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor], total = MAX_VALUES, total + 1  # An alias of it from within would never end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        line = event.start_mark.line + 1 if event.start_mark else None
        if total > MAX_VALUES:
            raise LineError(line, f"with its aliases expanded it has more than {MAX_VALUES:,} values, the limit")
        if len(opened) > MAX_NESTING:
            raise LineError(line, _TOO_DEEP)
        if (tag := getattr(event, "tag", None)) not in yaml.SafeLoader.yaml_constructors:
            raise LineError(line, f"it has the tag {tag!r:.60}, and only plain YAML is read")


def _fault(node: yaml.Node, reason: str) -> LineError:
    return LineError(node.start_mark.line + 1, reason)


def _keys(mapping: yaml.MappingNode) -> dict[str, yaml.Node]:
    seen = set()
    for key, _ in mapping.value:
        if _text(key, "a key") in seen:
            raise _fault(key, f"it has the key {key.value[:60]!r} twice")
        seen.add(key.value)
    try:
        yaml.constructor.SafeConstructor().flatten_mapping(mapping)  # Applies any `<<`.
    except RecursionError:
        raise _fault(mapping, _TOO_DEEP) from None
    return {_text(key, "a key"): value for key, value in mapping.value}


def _text(node: yaml.Node, what: str) -> str:
    if not isinstance(node, yaml.ScalarNode) or "\0" in node.value:
        raise _fault(node, f"{what} must be plain text")
    return str(node.value)


def _number(text: str, node: yaml.Node, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise _fault(node, f"{what} has {text[:60]!r}, which is not a whole number")
    return int(text)


def _numbers(node: yaml.Node, what: str) -> list[int]:
    if not isinstance(node, yaml.SequenceNode):
        raise _fault(node, f"{what} must be a list of numbers")
    return [_number(_text(item, what), item, what) for item in node.value]


def _names(keys: dict[str, yaml.Node]) -> list[str]:
    count = _number(_text(keys["nc"], "nc"), keys["nc"], "nc") if "nc" in keys else None
    if (node := keys.get("names")) is None:
        if not count or count > MAX_CLASSES:
            raise _fault(keys["nc"], f"nc must be from 1 to {MAX_CLASSES:,}")
        return list(map(str, range(count)))
    if isinstance(node, yaml.MappingNode):
        by_index = {_number(key, value, "names"): value for key, value in _keys(node).items()}
        if lacking := set(range(len(node.value))) - by_index.keys():
            raise _fault(node, f"names must count from 0 without a gap, and lacks {min(lacking)}")
        nodes = [by_index[index] for index in sorted(by_index)]
    else:
        nodes = node.value if isinstance(node, yaml.SequenceNode) else []
    if not nodes:
        raise _fault(node, "names must list the classes, or map each index to a name")
    if count not in (None, len(nodes)):
        raise _fault(keys["nc"], f"nc is {count}, and names has {len(nodes)}")
    return [_text(each, "a class name") for each in nodes]


def _pairs(order: list[int], count: int, node: yaml.Node) -> Pairs:
    if len(order) != count or any(other >= count or order[other] != one for one, other in enumerate(order)):
        raise _fault(node, f"flip_idx must give each of the {count} points its partner, which has it as its own")
    return tuple((one, other) for one, other in enumerate(order) if one < other)
