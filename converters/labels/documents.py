"""Reading label files as text and JSON."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from chunkstore.core import MAX_NESTING, DataError, byte_size
from converters.inputs import Entry, reading, suffix_of

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

Record = dict[str, Any]
OnFault = Callable[[str, str, list[str]], None]  # As `LabelFile.add_fault` is.

_NUMBER = re.compile(r"[-+]?\d{1,30}(\.\d*)?(e[-+]?\d+)?", re.I | re.A)


def as_number(value: Any) -> int | float | None:
    """The value as a number, parsing text if need be. None if it is not one."""
    if type(value) is int or type(value) is float:
        return value
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value.strip())):
        return float(value) if any(match.groups()) else int(value)
    return None


def as_integer(value: Any) -> int | None:
    """1, 1.0 and "1" all give 1. Anything else gives None, as does a float too large to be exact."""
    number = as_number(value)
    if isinstance(number, float):
        return int(number) if number.is_integer() and abs(number) < 2**53 else None
    return number


def read_bytes(entry: Entry, limit: int | None = None) -> bytes:
    with reading(entry), entry.open() as file:
        if limit and (size := entry.stat()[0]) > limit:
            raise DataError(f"{entry} takes {byte_size(size)}, and the limit is {byte_size(limit)}")
        return file.read()


def _encoding_error(entry: Entry, encoding: str | None) -> DataError:
    return DataError(
        f"{entry} is not {encoding or 'UTF-8'} text; name its encoding, as in --encoding cp1252 or --encoding utf-16"
    )


def read_text(entry: Entry, encoding: str | None, limit: int | None = None) -> str:
    try:
        data = read_bytes(entry, limit).removeprefix(codecs.BOM_UTF8)
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError:
        raise _encoding_error(entry, encoding) from None
    if "\0" in text:
        line = len(lines_of(text[: text.index("\0")]))
        raise DataError(
            f"{entry} has a NUL character in line {line}; remove it, or if it is UTF-16, pass --encoding utf-16"
        )
    return text


def lines_of(text: str) -> list[str]:
    """Split at line ends only. `splitlines` also splits at characters that a label may hold."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def read_json(entry: Entry, encoding: str | None, on_fault: OnFault | None = None) -> Any:
    """Read JSON, or JSON Lines as a list, whatever the suffix. Bad lines go to `on_fault`, if it is given."""
    if suffix_of(entry.name) in JSON_LINES_SUFFIXES:
        text = read_text(entry, encoding)
        if not text.lstrip().startswith("["):  # Or it is a plain list, whatever it is called.
            return _parse_lines(text, entry, on_fault)
    data = read_text(entry, encoding) if encoding else read_bytes(entry)
    try:
        return json.loads(data, object_pairs_hook=_to_record)
    except UnicodeError:
        raise _encoding_error(entry, encoding) from None
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and _follows_first_line(error):
            return _parse_lines(error.doc, entry, on_fault)
        raise DataError(f"{entry} {_describe_fault(error)}") from None


def _follows_first_line(error: json.JSONDecodeError) -> bool:
    return error.msg == "Extra data" and "\n" not in error.doc[: error.pos].strip()


def _parse_lines(text: str, entry: Entry, on_fault: OnFault | None) -> list[Any]:
    values = []
    for number, line in enumerate(lines_of(text), start=1):
        try:
            if line.strip():
                values.append(json.loads(line, object_pairs_hook=_to_record))
        except (ValueError, RecursionError) as error:
            if on_fault is None:
                raise DataError(f"{entry}, line {number}, {_describe_fault(error)}") from None
            on_fault(f"line {number}", _describe_fault(error), line.split('"')[1::2])
    return values


def _describe_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"is nested more than {MAX_NESTING} deep, which is the limit"
    is_invalid = isinstance(error, json.JSONDecodeError | DataError)
    return f"is not valid JSON: {error}" if is_invalid else "holds an integer of thousands of digits"


def _to_record(pairs: list[tuple[str, Any]]) -> Record:
    """Build a dict and refuse repeated keys. `json` would keep the last one, and so lose a label."""
    if len(values := dict(pairs)) < len(pairs):
        raise DataError(
            f"it has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice in one object; "
            "for several labels an image, write a list of records and pass --group-rows"
        )
    return values


def read_sidecar(entry: Entry, encoding: str | None) -> Record:
    """The labels in a JSON file that belongs to one image."""
    check_nesting([record := as_record(read_json(entry, encoding))], entry)
    return record


def as_record(value: Any) -> Record:
    return value if isinstance(value, dict) else {"label": value}


def check_nesting(labels: list[Any], where: object) -> None:
    level = labels
    for _ in range(MAX_NESTING + 1):
        level = [
            item
            for each in level
            for item in (each.values() if isinstance(each, dict) else each)
            if isinstance(item, dict | list)
        ]
    if level:
        raise DataError(f"{where} has labels nested more than {MAX_NESTING} deep, which is the limit")
