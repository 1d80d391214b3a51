"""Label files that hold records: finding the records, and what each calls its image."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from chunkstore.core import DataError, listing
from converters.inputs import Entry
from converters.labels import keys
from converters.labels.documents import Fault, Record, check_nesting
from converters.labels.frames import frame_records
from converters.labels.keys import probed
from converters.labels.matching import Matcher
from converters.report import Report


class Named(NamedTuple):
    """A record, and what it calls its image."""

    name: Any
    record: Record
    where: str


def as_record(value: Any) -> Record:
    return value if isinstance(value, dict) else {"label": value}


def records_in(
    document: Any,
    entry: Entry,
    matcher: Matcher,
    path_key: str | None,
    report: Report,
    masks: Collection[str] = (),
    faults: list[Fault] | None = None,
) -> list[Named]:
    """From a list of records, a map from name to labels, a map of records, a frame, or any of those under one key."""

    def named(records: list[Any], places: Sequence[str] = ()) -> list[Named]:
        places = places or [f"record {number}" for number in range(1, len(records) + 1)]
        return name_records(records, places, entry, matcher, path_key, report, masks, faults)

    if (rows := frame_records(document, matcher)) is not None:
        found = named(rows)
        for row in rows:
            row.pop(keys.FRAME_INDEX, None)
        return found
    if isinstance(document, list):
        return named(document)
    if not isinstance(document, dict):
        raise DataError(f"{entry} holds no records: it should be a list of them, or a map from file name to label")
    is_small = len(document) <= keys.PROBED_RECORDS
    collections = [key for key, value in document.items() if _is_collection(value, matcher)] if is_small else []
    values, places = list(document.values()), [f"key {key!r}" for key in document]
    # A key such as "images" may by chance be the stem of a file.
    if path_key is None and any(
        match.files and (match.has_suffix or not collections) for match in map(matcher.find, probed(list(document)))
    ):
        if _is_numbered(document, entry, matcher):
            return named(values, places)
        check_nesting(records := list(map(as_record, values)), entry)
        return list(map(Named, document, records, places))
    if all(isinstance(value, dict) for value in values) and (not collections or keys.naming_keys(values, matcher)):
        return named(values, places)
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
        return records_in(document[collections[0]], entry, matcher, path_key, report, masks, faults)
    if keys.naming_keys([document], matcher):
        return named([document], ["its record"])
    raise keys.names_no_image(entry, list(document)[:1], matcher)


def _is_numbered(document: Record, entry: Entry, matcher: Matcher) -> bool:
    """Whether the keys of a map only number its records, and match files such as 0.png by chance."""
    own = {number: match for number, match in enumerate(map(matcher.find, probed(list(document)))) if match.files}
    if keys.has_suffix(own) or not all(isinstance(value, dict) for value in document.values()):
        return False
    for key, matches in keys.naming_keys(list(document.values()), matcher).items():
        if keys.says_image(key) and keys.differ(own, matches):
            if document.keys() == set(map(str, range(len(document)))) or (
                keys.has_suffix(matches) and all(map(str.isdecimal, document))
            ):
                return True
            raise DataError(
                f"the keys of {entry} and its {'.'.join(key)!r} name different images; "
                f"pass --path-key {'.'.join(key)}, or give the keys their files' extensions"
            )
    return False


def _is_collection(value: Any, matcher: Matcher) -> bool:
    if isinstance(value, dict) and any(match.is_whole_name for match in map(matcher.find, probed(list(value)))):
        return True
    items = list(value.values()) if isinstance(value, dict) else value
    if not isinstance(items, list):
        return False
    records = [item for item in probed(items) if isinstance(item, dict)]
    if 2 * len(records) <= len(probed(items)):  # A few that are not records are faults among them.
        return False
    best = keys.strongest(keys.naming_keys(records, matcher))
    return any(isinstance(keys.get(record, key), str) for key in best for record in records)


def name_records(
    records: list[Any],
    places: Sequence[str],
    entry: Entry,
    matcher: Matcher,
    path_key: str | None,
    report: Report | None = None,
    masks: Collection[str] = (),
    faults: list[Fault] | None = None,
) -> list[Named]:
    """Take each record's image name out of it. The keys in `masks` name other files."""
    sound = []
    for record, where in zip(records, places, strict=True):
        if isinstance(record, dict):
            sound.append((record, where))
        else:
            reason = f'is {record!r:.60}, and not a record such as {{"file": "0.png", "label": 3}}'
            Fault(where, reason, record if isinstance(record, list) else [record]).add_to(faults, entry)
    if not (records := [record for record, _ in sound]):
        raise DataError(f"{entry} holds no records")
    check_nesting(records, entry)
    if path_key is None:
        key = keys.choose_key(records, entry, matcher, masks, report or Report())
    elif not (key := keys.given_key(probed(records), path_key) or ()):
        raise keys.no_such_key(records, path_key, "--path-key", entry)
    return [Named(keys.as_name(keys.take(record, key), key, matcher), record, where) for record, where in sound]
