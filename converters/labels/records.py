"""Label files that hold records: finding the records, and what each calls its image."""

from collections.abc import Sequence
from typing import Any

from chunkstore.core import DataError, itemize
from converters.labels import keys
from converters.labels.documents import Record, as_record, check_nesting
from converters.labels.frames import frame_records
from converters.labels.keys import probe
from converters.labels.label_file import LabelFile, Named
from converters.labels.matching import Matcher


def records_in(document: Any, file: LabelFile) -> list[Named]:
    """Find the records in JSON: a list, a map from file name to labels, a map of records or a pandas frame."""
    matcher = file.matcher
    if (rows := frame_records(document, matcher)) is not None:
        found = name_records(rows, file)
        for row in rows:
            row.pop(keys.FRAME_INDEX, None)
        return found
    if isinstance(document, list):
        return name_records(document, file)
    if not isinstance(document, dict):
        raise DataError(f"{file} holds no records: it should be a list of them, or a map from file name to label")
    is_small = len(document) <= keys.PROBED_RECORDS
    collections = [key for key, value in document.items() if _is_collection(value, matcher)] if is_small else []
    values, positions = list(document.values()), [f"key {key!r}" for key in document]
    # A key such as "images" may by chance be the stem of a file.
    if file.options.path_key is None and any(
        match.files and (match.has_suffix or not collections) for match in map(matcher.find, probe(list(document)))
    ):
        if _is_numbered(document, file):
            return name_records(values, file, positions)
        check_nesting(records := list(map(as_record, values)), file)
        return list(map(Named, document, records, positions))
    if all(isinstance(value, dict) for value in values) and (not collections or keys.matching_keys(values, matcher)):
        return name_records(values, file, positions)
    if len(collections) > 1:
        raise DataError(
            f"{file} has records under several keys ({itemize(map(repr, collections))}); split it, and pass --labels"
        )
    if collections:
        if others := [repr(key) for key in document if key != collections[0]]:
            file.note(
                f"the records are under {collections[0]!r}; {itemize(others)} describe no one image, and are left out"
            )
        return records_in(document[collections[0]], file)
    if keys.matching_keys([document], matcher):
        return name_records([document], file, ["its record"])
    raise keys.no_image_error(file, list(document)[:1])


def _is_numbered(document: Record, file: LabelFile) -> bool:
    """Whether the keys of a map only number its records, and match files such as 0.png by chance."""
    own = {number: match for number, match in enumerate(map(file.matcher.find, probe(list(document)))) if match.files}
    if keys.has_suffix(own) or not all(isinstance(value, dict) for value in document.values()):
        return False
    for key, matches in keys.matching_keys(list(document.values()), file.matcher).items():
        if keys.is_image_key(key) and keys.differ(own, matches):
            if document.keys() == set(map(str, range(len(document)))) or (
                keys.has_suffix(matches) and all(map(str.isdecimal, document))
            ):
                return True
            raise DataError(
                f"the keys of {file} and its {'.'.join(key)!r} name different images; "
                f"pass --path-key {'.'.join(key)}, or give the keys their files' extensions"
            )
    return False


def _is_collection(value: Any, matcher: Matcher) -> bool:
    if isinstance(value, dict) and any(match.is_whole_name for match in map(matcher.find, probe(list(value)))):
        return True
    items = list(value.values()) if isinstance(value, dict) else value
    if not isinstance(items, list):
        return False
    records = [item for item in probe(items) if isinstance(item, dict)]
    if 2 * len(records) <= len(probe(items)):  # A few that are not records are faults among them.
        return False
    best = keys.best_keys(keys.matching_keys(records, matcher))
    return any(isinstance(keys.get(record, key), str) for key in best for record in records)


def name_records(records: list[Any], file: LabelFile, positions: Sequence[str] = ()) -> list[Named]:
    """Find the key that names the images, and move its value out of each record into `Named.name`."""
    positions = positions or [f"record {number}" for number in range(1, len(records) + 1)]
    for record, where in zip(records, positions, strict=True):
        if not isinstance(record, dict):
            reason = f'is {record!r:.60}, and not a record such as {{"file": "0.png", "label": 3}}'
            file.add_fault(where, reason, record if isinstance(record, list) else [record])
    if not (good := [record for record in records if isinstance(record, dict)]):
        raise DataError(f"{file} holds no records")
    check_nesting(good, file)
    given = file.options.path_key
    key = keys.choose_key(good, file) if given is None else keys.find_key(probe(good), given, "--path-key", file)
    return [
        Named(keys.as_name(keys.take(record, key), key, file.matcher), record, where)
        for record, where in zip(records, positions, strict=True)
        if isinstance(record, dict)
    ]
