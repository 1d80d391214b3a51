"""A conversion's options, parsed once into plain values."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, TypedDict

import numpy as np

from chunkstore.core import FILTERS, UsageError, parse_dtype
from chunkstore.io import PathLike
from chunkstore.storage import COMPRESSIONS

Names = str | Iterable[str] | None
Pairs = str | Iterable[str] | Mapping[str, Any] | None


class Arguments(TypedDict, total=False):
    labels: PathLike | None
    path_key: str | None
    drop: Names
    rename: Pairs
    group_rows: bool
    encoding: str | None
    categorical: Names
    classes: PathLike | Sequence[str] | None
    dtype: Pairs
    image: Pairs
    mask: Pairs
    stack: Pairs
    resize: str | int | Sequence[int] | None
    filter: str | None
    mode: str | None
    no_exif: bool
    keep_encoded: bool
    compression: str | None
    shuffle: int | None
    skip_bad: bool
    append: bool
    overwrite: bool
    workers: int | None
    scheduler: str | None
    executor: Executor | None


@dataclass(frozen=True)
class Options:
    labels: str | None
    path_key: str | None
    drop: tuple[str, ...]
    rename: dict[str, str]
    group_rows: bool
    encoding: str | None
    categorical: tuple[str, ...]
    classes: PathLike | Sequence[str] | None
    dtype: dict[str, np.dtype[Any] | str]
    image: dict[str, str]
    mask: dict[str, str]
    stack: dict[str, tuple[str, ...]]
    resize: int | tuple[int, int] | None
    filter: str | None
    mode: str | None
    no_exif: bool
    keep_encoded: bool
    compression: str | None
    shuffle: int | None
    skip_bad: bool
    append: bool
    overwrite: bool
    workers: int | None
    scheduler: str | None
    executor: Executor | None

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> "Options":
        names = [field.name for field in fields(cls)]
        if unknown := arguments.keys() - set(names):
            raise UsageError(f"there is no option {min(unknown)!r}; the options are {', '.join(names)}")
        given: dict[str, Any] = {name: arguments.get(name) for name in names}
        given |= {name: bool(given[name]) for name in names if cls.__annotations__[name] is bool}
        given |= {name: _names(given[name]) for name in ("drop", "categorical")}
        given |= {name: _pairs(name, given[name]) for name in ("rename", "dtype", "image", "mask", "stack")}
        given["dtype"] = {name: parse_dtype(dtype) for name, dtype in given["dtype"].items()}
        given["stack"] = {key: _stacked(key, values) for key, values in given["stack"].items()}
        given["labels"] = None if given["labels"] is None else os.fspath(given["labels"])
        given["resize"] = _size(given["resize"])
        for name, choices in (("filter", FILTERS), ("mode", ("RGB", "L")), ("compression", COMPRESSIONS)):
            given[name] = _choice(name, given[name], choices)
        options = cls(**given)
        options._check()
        return options

    @property
    def is_distributed(self) -> bool:
        return self.scheduler is not None or self.executor is not None

    def is_given(self, name: str) -> bool:
        value = getattr(self, name)
        return value is not None and value is not False and value not in ((), {})

    def refuse(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            if self.is_given(name):
                raise UsageError(f"--{name.replace('_', '-')} {reason}")

    def _check(self) -> None:
        if self.keep_encoded:
            self.refuse(["resize", "stack"], "changes pixels, and --keep-encoded stores each file as it is")
        if self.resize is None:
            self.refuse(["filter"], "says how to resize, so it needs --resize")
        if not self.image:
            self.refuse(["mask", "stack"], "needs --image NAME=PATTERN")
        if self.append:
            self.refuse(["overwrite"], "and --append exclude each other")
            self.refuse(["scheduler", "executor"], "builds a new store, and cannot --append")
        if self.executor is not None:
            self.refuse(["scheduler"], "and executor exclude each other")
        if self.image.keys() & self.mask.keys():
            raise UsageError("an image and a mask cannot have the same name")
        if self.workers is not None and not (isinstance(self.workers, Integral) and self.workers > 0):
            raise UsageError(f"--workers must be at least 1, not {self.workers!r}")
        if self.shuffle is not None and (isinstance(self.shuffle, bool) or not isinstance(self.shuffle, Integral)):
            raise UsageError(f"--shuffle takes a seed, such as 0, not {self.shuffle!r}")
        try:
            codecs.lookup(self.encoding or "utf-8")
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(f"--encoding {self.encoding} is not known; try cp1252, latin-1 or utf-16") from None


def _names(value: Names) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())


def _pairs(option: str, value: Pairs) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    pairs = {}
    for item in _names(value):
        name, equals, rest = item.partition("=")
        if not (name and equals and rest):
            raise UsageError(f"--{option} takes NAME=VALUE, not {item!r}")
        if name in pairs:
            raise UsageError(f"--{option} names {name!r} twice")
        pairs[name] = rest
    return pairs


def _stacked(key: str, values: str | Iterable[str]) -> tuple[str, ...]:
    names = tuple(map(str.strip, values.split(","))) if isinstance(values, str) else tuple(map(str, values))
    if not names or not all(names) or len(set(names)) < len(names):
        raise UsageError(f"--stack {key} needs different values, separated by commas")
    return names


def _size(value: Any) -> int | tuple[int, int] | None:
    if value is None:
        return None
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    match = re.fullmatch(r"\s*([1-9]\d{0,8})(?:\s*[xX×]\s*([1-9]\d{0,8}))?\s*", text)
    if not match:
        raise UsageError(
            f"--resize takes HEIGHTxWIDTH, such as 128x128, or the length of the short side, not {value!r}"
        )
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def _choice(option: str, value: Any, choices: Sequence[str]) -> str | None:
    if value is None:
        return None
    for choice in choices:
        if str(value).lower() == choice.lower():
            return choice
    raise UsageError(f"--{option} must be one of {', '.join(choices)}, not {value!r}")
