"""Label files that hold records: finding the records, and the key that names their images."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from chunkstore.core import MAX_FIELDS, DataError, listing
from converters.inputs import Entry
from converters.labels.documents import Record, check_nesting
from converters.labels.matching import Match, Matcher
from converters.report import Report

PROBED_RECORDS = 200

KeyPath = tuple[str, ...]


class Named(NamedTuple):
    """A record, and what it calls its image."""

    name: Any
    record: Record
    where: str


def _probed(items: Sequence[Any]) -> Sequence[Any]:
    return items[:: len(items) // PROBED_RECORDS + 1]


def as_record(value: Any) -> Record:
    return value if isinstance(value, dict) else {"label": value}


def records_in(document: Any, entry: Entry, matcher: Matcher, path_key: str | None, report: Report) -> list[Named]:
    """From a list of records, a map from name to labels, a map of records, or any of those under one key."""
    if isinstance(document, list):
        return name_records(
            document, [f"record {number}" for number in range(1, len(document) + 1)], entry, matcher, path_key
        )
    if not isinstance(document, dict):
        raise DataError(f"{entry} holds no records: it should be a list of them, or a map from file name to label")
    collections = (
        [key for key, value in document.items() if _is_collection(value, matcher)]
        if len(document) <= PROBED_RECORDS
        else []
    )
    # A key such as "images" may by chance be the stem of a file.
    if path_key is None and any(
        match.files and (match.has_suffix or not collections) for match in map(matcher.find, _probed(list(document)))
    ):
        named = [Named(key, as_record(value), f"key {key!r}") for key, value in document.items()]
        check_nesting([each.record for each in named], entry)
        return named
    if all(isinstance(value, dict) for value in document.values()) and (
        not collections or _path_keys(list(document.values()), matcher)
    ):
        return name_records(list(document.values()), [f"key {key!r}" for key in document], entry, matcher, path_key)
    if len(collections) > 1:
        raise DataError(
            f"{entry} has records under several keys ({listing(map(repr, collections))}); split it, and pass --labels"
        )
    if collections:
        if others := [repr(key) for key in document if key != collections[0]]:
            report.note(
                f"{entry}: the records are under {collections[0]!r}; {listing(others)} describe no one image, "
                "and are left out"
            )
        return records_in(document[collections[0]], entry, matcher, path_key, report)
    if _path_keys([document], matcher):
        return name_records([document], ["its record"], entry, matcher, path_key)
    raise _names_no_image(entry, list(document)[:1], matcher)


def _is_collection(value: Any, matcher: Matcher) -> bool:
    if isinstance(value, dict) and any(
        match.files and match.has_suffix for match in map(matcher.find, _probed(list(value)))
    ):
        return True
    items = list(value.values()) if isinstance(value, dict) else value
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in _probed(items)):
        return False
    return any(isinstance(_get(item, key), str) for key in _path_keys(items, matcher) for item in _probed(items))


def _names_no_image(entry: Entry, examples: list[Any], matcher: Matcher) -> DataError:
    found = f", such as {listing(f'{each!r:.80}' for each in examples)}," if examples else ""
    return DataError(
        f"nothing in {entry}{found} names an image (one is {matcher.files[0]}); "
        "pass --labels with another file, or --labels none to convert the images without it"
    )


def _leaves(record: Mapping[str, Any], prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and len(prefix) < 3:
            yield from _leaves(value, (*prefix, key))
        elif isinstance(value, str) or type(value) is int:
            yield (*prefix, key), value


def _get(record: Any, key: KeyPath) -> Any:
    for part in key:
        record = record.get(part) if isinstance(record, dict) else None
    return record


def _take(record: Any, key: KeyPath) -> Any:
    if not isinstance(record, dict) or len(key) == 1:
        return record.pop(key[0], None) if isinstance(record, dict) else None
    value = _take(record.get(key[0]), key[1:])
    if record.get(key[0]) == {}:
        del record[key[0]]
    return value


def _path_keys(records: Sequence[Record], matcher: Matcher) -> dict[KeyPath, dict[int, Match]]:
    """The keys that best name images, with what they match in a sample of the records."""
    found: dict[KeyPath, dict[int, Match]] = {}
    for number, record in enumerate(_probed(records)):
        for _, (key, value) in zip(range(2 * MAX_FIELDS), _leaves(record), strict=False):
            if (match := matcher.find(value)).files:
                found.setdefault(key, {})[number] = match

    # A column of small numbers also matches 0.png and 1.png, so it counts only when nothing does better.
    def strength(key: KeyPath) -> tuple[bool, int]:
        matches = found[key].values()
        has_suffix = any(match.has_suffix for match in matches)
        return has_suffix, len(matches) if has_suffix else len({match.files[0] for match in matches})

    best = max(map(strength, found), default=(False, 0))
    return {
        key: matches
        for key, matches in found.items()
        if strength(key) == best or (strength(key)[0] and 2 * strength(key)[1] >= best[1])
    }


def _path_key(records: Sequence[Record], entry: Entry, matcher: Matcher, given: str | None) -> KeyPath:
    keys = {".".join(key): key for record in _probed(records) for key, _ in _leaves(record)}
    if given is not None:
        key = keys.get(given) or {name.casefold(): each for name, each in keys.items()}.get(given.casefold())
        if key is None:
            raise DataError(f"{entry} has no key {given!r} for --path-key; it has {listing(map(repr, keys), 12)}")
        return key
    candidates = _path_keys(records, matcher)
    if not candidates:
        raise _names_no_image(entry, [value for _, value in _leaves(records[0]) if isinstance(value, str)][:3], matcher)
    (first, files), *others = sorted(candidates.items(), key=lambda item: -len(item[1]))
    for other, matches in others:
        if any(files[number].files != match.files for number, match in matches.items() if number in files):
            raise DataError(
                f"in {entry}, {'.'.join(first)!r} and {'.'.join(other)!r} name different images; "
                "choose one with --path-key"
            )
    return first


def name_records(
    records: list[Any], places: list[str], entry: Entry, matcher: Matcher, path_key: str | None
) -> list[Named]:
    """Take each record's image name out of it."""
    if not records:
        raise DataError(f"{entry} holds no records")
    for record, where in zip(records, places, strict=True):
        if not isinstance(record, dict):
            raise DataError(
                f'{entry}, {where}, is {record!r:.60}, and not a record such as {{"file": "0.png", "label": 3}}'
            )
    check_nesting(records, entry)
    key = _path_key(records, entry, matcher, path_key)
    return [Named(_take(record, key), record, where) for record, where in zip(records, places, strict=True)]
