"""Reading label files as text and JSON."""

import json
from collections import Counter
from typing import Any

from chunkstore.core import MAX_NESTING, DataError
from converters.inputs import Entry, suffix_of

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

Record = dict[str, Any]


class _RepeatedKeyError(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON parsers keep the last of two equal keys, which would lose a label."""
    values = dict(pairs)
    if len(values) < len(pairs):
        raise _RepeatedKeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return values


def _bytes(entry: Entry) -> bytes:
    try:
        with entry.open() as file:
            return file.read()
    except OSError as error:
        raise DataError(f"{entry} cannot be read: {error.strerror}") from None


def _not_in(entry: Entry, encoding: str | None) -> DataError:
    return DataError(
        f"{entry} is not {encoding or 'UTF-8'} text; name its encoding, as in --encoding cp1252 or --encoding utf-16"
    )


def read_text(entry: Entry, encoding: str | None) -> str:
    try:
        text = _bytes(entry).decode(encoding or "utf-8-sig").removeprefix("\ufeff")
    except UnicodeError:
        raise _not_in(entry, encoding) from None
    if "\0" in text:
        raise _not_in(entry, encoding)
    return text


def read_json(entry: Entry, encoding: str | None) -> Any:
    """JSON Lines, whatever the file is called, give a list."""
    if suffix_of(entry.name) in JSON_LINES_SUFFIXES:
        text = read_text(entry, encoding)
        if not text.lstrip().startswith("["):  # Or it is a plain list, whatever it is called.
            return _parse_lines(text, entry)
    try:
        return _parse(read_text(entry, encoding) if encoding else _bytes(entry), str(entry))
    except UnicodeError:
        raise _not_in(entry, encoding) from None
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and "\n" not in error.doc[: error.pos].strip():
            return _parse_lines(error.doc, entry)
        raise DataError(
            f"{entry} is not valid JSON: {error.msg}, at line {error.lineno}, column {error.colno}"
        ) from None


def _parse_lines(text: str, entry: Entry) -> list[Any]:
    values = []
    # Not `splitlines`, which also breaks at characters that a JSON string may hold.
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), start=1):
        try:
            if line.strip():
                values.append(_parse(line, f"{entry}, line {number},"))
        except json.JSONDecodeError as error:
            raise DataError(
                f"{entry} is not valid JSON Lines: {error.msg}, at line {number}, column {error.colno}"
            ) from None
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
