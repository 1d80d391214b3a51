"""Reading label files as text and JSON."""

import codecs
import contextlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

from chunkstore.core import MAX_FIELDS, MAX_NESTING, DataError, byte_size
from converters.inputs import Entry, reading, suffix_of

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
PROBED_RECORDS = 200

T = TypeVar("T")
Record = dict[str, Any]
Items = Callable[[], Iterable[tuple[str, Any]]]  # Each call reads them anew: values, with their keys or positions.

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_MARK = re.compile(r"[ \t\r\n]*(.?)[ \t\r\n]*")  # A bracket, comma or colon of JSON.
_NUMBER = re.compile(r"[-+]?\d{1,30}(\.\d*)?(e[-+]?\d+)?", re.I | re.A)


class Unreadable(NamedTuple):
    """Stands for a record that cannot be read. One of `texts` may name its image."""

    reason: str
    texts: list[Any]


class Document(NamedTuple):
    """JSON. A long list or map is parsed item by item, since all of it would take ten times the memory of its text."""

    value: Any  # Unless `is_whole`, it has only a sample of the items.
    items: Items
    is_whole: bool = True

    @classmethod
    def of(cls, value: Any) -> "Document":
        if isinstance(value, dict):
            return cls(value, value.items)
        return cls(value, lambda: ((f"record {number}", item) for number, item in enumerate(value, start=1)))

    @classmethod
    def read(cls, items: Items, is_map: bool, most: int | None = MAX_FIELDS) -> "Document":
        """Keep all the items if there are at most `most`. A frame or a wrapper has no more keys than that."""
        rest = iter(items())
        kept = list(itertools.islice(rest, most))
        if more := list(itertools.islice(rest, 1)):
            kept = probe(itertools.chain(kept, more, rest))
        return cls(_to_record(kept) if is_map else [item for _, item in kept], items, not more)


def probe(items: Iterable[T]) -> list[T]:
    """An evenly spread sample of the items, taken without holding them all."""
    kept, step = list[T](), 1
    for number, item in enumerate(items):
        if number % step == 0:
            kept.append(item)
        if len(kept) > PROBED_RECORDS:
            kept, step = kept[::2], 2 * step
    return kept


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
        line = next(number for number, line in enumerate(lines_of(text), start=1) if "\0" in line)
        raise DataError(
            f"{entry} has a NUL character in line {line}; remove it, or if it is UTF-16, pass --encoding utf-16"
        )
    return text


def lines_of(text: str) -> Iterator[str]:
    """The lines, with their ends. `splitlines` also splits at characters that a label may hold."""
    return (match[0] for match in _LINE.finditer(text))


def read_json(entry: Entry, encoding: str | None, decoder: type[json.JSONDecoder] = json.JSONDecoder) -> Any:
    data = read_text(entry, encoding) if encoding else read_bytes(entry)
    try:
        return json.loads(data, cls=decoder, object_pairs_hook=_to_record)
    except UnicodeError:
        raise _encoding_error(entry, encoding) from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{entry} {_describe_fault(error)}") from None


def read_document(entry: Entry, encoding: str | None) -> Document:
    """Read JSON, or JSON Lines as a list, whatever the suffix."""
    if suffix_of(entry.name) in JSON_LINES_SUFFIXES and not re.match(r"\s*\[", text := read_text(entry, encoding)):
        return Document.read(partial(_parse_lines, text), is_map=False)
    document: Document = read_json(entry, encoding, _DocumentDecoder)
    return document


class _DocumentDecoder(json.JSONDecoder):
    def decode(self, text: str, *_: Any) -> Document:
        with contextlib.suppress(json.JSONDecodeError):
            return Document.read(partial(self._parse_items, text), is_map=bool(re.match(r"\s*{", text)))
        try:  # It is no list or map with items, or else this says what is wrong with it.
            return Document.of(super().decode(text))
        except json.JSONDecodeError as error:
            if error.msg != "Extra data" or "\n" in text[: error.pos].strip():
                raise
        return Document.read(partial(_parse_lines, text), is_map=False)

    def _parse_items(self, text: str) -> Iterator[tuple[str, Any]]:
        def skip(at: int, *marks: str) -> tuple[str, int]:
            if not (match := _MARK.match(text, at)) or match[1] not in marks:
                raise json.JSONDecodeError(f"Expecting one of {marks}", text, at)
            return match[1], match.end()

        opening, at = skip(0, "[", "{")
        for number in itertools.count(1):
            key = f"record {number}"
            if opening == "{":
                skip(at, '"')
                key, at = self.raw_decode(text, at)
                _, at = skip(at, ":")
            value, at = self.raw_decode(text, at)
            yield key, value
            mark, at = skip(at, ",", "}" if opening == "{" else "]")
            if mark != ",":
                break
        skip(at, "")


def _parse_lines(text: str) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=_to_record)
    for number, line in enumerate(lines_of(text), start=1):
        try:
            if line.strip():
                yield f"line {number}", decoder.decode(line.rstrip())
        except (ValueError, RecursionError) as error:
            yield f"line {number}", Unreadable(_describe_fault(error), line.split('"')[1::2])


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
        if not level:
            return
    raise DataError(f"{where} has labels nested more than {MAX_NESTING} deep, which is the limit")
