"""Reading label files as text and JSON."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from chunkstore.core import MAX_NESTING, DataError
from converters.inputs import Entry, reading, suffix_of

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

Record = dict[str, Any]

_NUMBER = re.compile(r"[-+]?\d{1,30}(\.\d*)?(e[-+]?\d+)?", re.I | re.A)


class Fault(NamedTuple):
    """What is wrong with one record, in a file whose other records can be read."""

    where: str
    reason: str  # Follows the place, as in "line 2, has 3 cells".
    texts: Sequence[Any]  # One of these may name its image.

    def add_to(self, faults: list["Fault"] | None, entry: Entry) -> None:
        """Without a list to add it to, it is an error."""
        if faults is None:
            raise DataError(f"{entry}, {self.where}, {self.reason}")
        faults.append(self)


def as_number(value: Any) -> int | float | None:
    """A number, or the one that a text spells."""
    if type(value) is int or type(value) is float:
        return value
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value.strip())):
        return float(value) if any(match.groups()) else int(value)
    return None


def as_integer(value: Any) -> int | None:
    """1, 1.0 and "1" are all 1. A float too large to hold every integer is none."""
    number = as_number(value)
    if isinstance(number, float):
        return int(number) if number.is_integer() and abs(number) < 2**53 else None
    return number


class _RepeatedKeyError(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON parsers keep the last of two equal keys, which would lose a label."""
    values = dict(pairs)
    if len(values) < len(pairs):
        raise _RepeatedKeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return values


def read_bytes(entry: Entry) -> bytes:
    with reading(entry), entry.open() as file:
        return file.read()


def _not_in(entry: Entry, encoding: str | None) -> DataError:
    return DataError(
        f"{entry} is not {encoding or 'UTF-8'} text; name its encoding, as in --encoding cp1252 or --encoding utf-16"
    )


def read_text(entry: Entry, encoding: str | None) -> str:
    try:
        text = read_bytes(entry).removeprefix(codecs.BOM_UTF8).decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError:
        raise _not_in(entry, encoding) from None
    if "\0" in text:
        line = len(lines_of(text[: text.index("\0")]))
        raise DataError(
            f"{entry} has a NUL character in line {line}; remove it, or if it is UTF-16, pass --encoding utf-16"
        )
    return text


def lines_of(text: str) -> list[str]:
    """Not `splitlines`, which also breaks at characters that a label may hold."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def read_json(entry: Entry, encoding: str | None, faults: list[Fault] | None = None) -> Any:
    """JSON Lines, whatever the file is called, give a list. Their bad lines go to `faults`, if it is given."""
    if suffix_of(entry.name) in JSON_LINES_SUFFIXES:
        text = read_text(entry, encoding)
        if not text.lstrip().startswith("["):  # Or it is a plain list, whatever it is called.
            return _parse_lines(text, entry, faults)
    try:
        return _parse(read_text(entry, encoding) if encoding else read_bytes(entry), str(entry))
    except UnicodeError:
        raise _not_in(entry, encoding) from None
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and "\n" not in error.doc[: error.pos].strip():
            return _parse_lines(error.doc, entry, faults)
        raise DataError(
            f"{entry} is not valid JSON: {error.msg}, at line {error.lineno}, column {error.colno}"
        ) from None


def _parse_lines(text: str, entry: Entry, faults: list[Fault] | None) -> list[Any]:
    values = []
    for number, line in enumerate(lines_of(text), start=1):
        try:
            if line.strip():
                values.append(_parse(line, f"{entry}, line {number},"))
            continue
        except json.JSONDecodeError as error:
            reason = f"is not valid JSON: {error.msg}, at column {error.colno}"
        except DataError as error:
            reason = str(error).removeprefix(f"{entry}, line {number}, ")
        Fault(f"line {number}", reason, line.split('"')[1::2]).add_to(faults, entry)
    return values


def _parse(text: str | bytes, where: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_object)
    except _RepeatedKeyError as error:
        raise DataError(
            f"{where} has the key {error.args[0]!r} twice in one object; "
            "for several labels an image, write a list of records and pass --group-rows"
        ) from None
    except RecursionError:
        raise DataError(f"{where} is nested more than {MAX_NESTING} deep, which is the limit") from None
    except (json.JSONDecodeError, UnicodeError):
        raise
    except ValueError:
        raise DataError(f"{where} holds an integer of thousands of digits") from None


def check_nesting(labels: list[Any], where: object) -> None:
    """`labels` are records, whose values may be nested up to the limit."""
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
