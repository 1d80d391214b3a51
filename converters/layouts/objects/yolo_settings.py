"""The .yaml of a YOLO data set. Its values are read as text, so that a class called `no` or `010` keeps its name."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from chunkstore.core import DataError
from chunkstore.datasets import SPLIT_NAMES
from converters.inputs import Entry
from converters.labels import read_bytes, read_text
from converters.layouts.objects.yolo_rows import MAX_CLASSES
from converters.layouts.target_facts import Pairs

MAX_YAML_BYTES = 4 * 1024 * 1024

_NOTHING = ("", "~", "null", "Null", "NULL")


@dataclass
class Settings:
    file: Entry | None = None
    names: list[str] | None = None
    root: str = ""
    splits: dict[str, list[str]] = field(default_factory=dict)  # Each is folders of images, or text files of them.
    keypoints: tuple[int, int] | None = None
    pairs: Pairs | None = None


def read_settings(file: Entry, encoding: str | None) -> Settings:
    text = read_text(file, encoding, MAX_YAML_BYTES) if encoding else read_bytes(file, MAX_YAML_BYTES)
    try:
        return parse_settings(text, file)
    except ValueError as error:
        raise DataError(f"{file}: {error}") from None


def parse_settings(text: str | bytes, file: Entry) -> Settings:
    """Parse a YOLO .yaml. Raises `ValueError` if it is invalid."""
    try:
        document = yaml.load(text, yaml.BaseLoader)  # It runs no tag, and shares what an alias stands for.
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line} is not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise ValueError("it is not UTF-8 text; name its encoding, as in --encoding cp1252") from None
    except RecursionError:
        raise ValueError("it is nested past the parser's limit") from None
    keys = document if isinstance(document, dict) else {}
    merged = keys["<<"] if isinstance(keys.get("<<"), dict) else {}
    keys = {key: value for key, value in (merged | keys).items() if value not in _NOTHING}
    if not keys.keys() & {"names", "nc"}:
        raise ValueError("it has neither names nor nc, so it does not describe a YOLO data set")
    settings = Settings(file, _names(keys), _texts([keys.get("path", "")], "path")[0])
    for key in (key for key in keys if key in SPLIT_NAMES):
        if paths := list(filter(None, _texts(keys[key] if isinstance(keys[key], list) else [keys[key]], key))):
            settings.splits[key] = paths
    if "kpt_shape" in keys:
        shape = _numbers(keys["kpt_shape"], "kpt_shape")
        if len(shape) != 2 or not shape[0] or shape[1] not in (2, 3):
            raise ValueError("kpt_shape must be the number of points, and then 2 or 3")
        settings.keypoints = shape[0], shape[1]
        if order := _numbers(keys.get("flip_idx", []), "flip_idx"):
            settings.pairs = _pairs(order, shape[0])
    return settings


def _texts(values: Any, key: str) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(each, str) and "\0" not in each for each in values):
        raise ValueError(f"{key} does not hold plain values, as YOLO has them")
    return values


def _numbers(values: Any, key: str) -> list[int]:
    for text in _texts(values, key):
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise ValueError(f"{key} has {text[:60]!r}, which is not a whole number")
    return list(map(int, values))


def _names(keys: dict[str, Any]) -> list[str]:
    count = _numbers([keys["nc"]], "nc")[0] if "nc" in keys else None
    if (names := keys.get("names")) is None:
        if not count or count > MAX_CLASSES:
            raise ValueError(f"nc must be from 1 to {MAX_CLASSES:,}")
        return list(map(str, range(count)))
    if isinstance(names, dict):
        by_index = dict(zip(_numbers(list(names), "names"), names.values(), strict=True))
        if lacking := set(range(len(names))) - by_index.keys():
            raise ValueError(f"names must count from 0 without a gap, and lacks {min(lacking)}")
        names = [by_index[index] for index in sorted(by_index)]
    if not _texts(names, "names") or count not in (None, len(names)):
        raise ValueError(f"names has {len(names)} classes, and nc is {count or 'not given'}")
    return list(names)


def _pairs(order: list[int], count: int) -> Pairs:
    if len(order) != count or any(other >= count or order[other] != one for one, other in enumerate(order)):
        raise ValueError(f"flip_idx must give each of the {count} points its partner, which has it as its own")
    return tuple((one, other) for one, other in enumerate(order) if one < other)
