"""Label files that hold records: finding the records, and what each calls its image."""

from collections.abc import Iterator
from typing import Any

from chunkstore.core import DataError, itemize
from converters.labels import keys
from converters.labels.documents import Document, Items, Record, Unreadable, as_record, check_nesting, probe
from converters.labels.frames import frame_records
from converters.labels.label_file import LabelFile, Named, ReadNamed
from converters.labels.matching import Matcher


def records_in(document: Document, file: LabelFile) -> ReadNamed:
    """Find the records in JSON: a list, a map from file name to labels, a map of records or a pandas frame."""
    top, matcher = document.value, file.matcher
    if (rows := frame_records(top, matcher)) is not None:
        if not document.is_whole:
            return records_in(Document.read(document.items, isinstance(top, dict), most=None), file)
        return name_records(Document.of(rows).items, rows, file)
    if isinstance(top, list):
        return name_records(document.items, top, file)
    if not isinstance(top, dict):
        raise DataError(f"{file} holds no records: it should be a list of them, or a map from file name to label")

    def read_values() -> Iterator[tuple[str, Any]]:
        return ((f"key {key!r}", value) for key, value in document.items())

    def read_map() -> Iterator[Named]:
        for key, value in document.items():
            check_nesting([record := as_record(value)], file)
            yield Named(key, record, f"key {key!r}")

    is_small, values = document.is_whole and len(top) == len(probe(top)), list(top.values())
    collections = [key for key, value in top.items() if _is_collection(value, matcher)] if is_small else []
    # A key such as "images" may by chance be the stem of a file.
    if file.options.path_key is None and any(
        match.files and (match.has_suffix or not collections) for match in map(matcher.find, probe(top))
    ):
        return name_records(read_values, values, file) if _is_numbered(document, file) else read_map
    if all(isinstance(value, dict) for value in values) and (not collections or keys.matching_keys(values, matcher)):
        return name_records(read_values, values, file)
    if len(collections) > 1:
        raise DataError(
            f"{file} has records under several keys ({itemize(map(repr, collections))}); split it, and pass --labels"
        )
    if collections:
        if others := [repr(key) for key in top if key != collections[0]]:
            file.note(
                f"the records are under {collections[0]!r}; {itemize(others)} describe no one image, and are left out"
            )
        return records_in(Document.of(top[collections[0]]), file)
    if document.is_whole and keys.matching_keys([top], matcher):
        return name_records(lambda: [("its record", top)], [top], file)
    raise keys.no_image_error(file, list(top)[:1])


def _is_numbered(document: Document, file: LabelFile) -> bool:
    """Whether the keys of a map only number its records, and match files such as 0.png by chance."""
    top = document.value
    own = {number: match for number, match in enumerate(map(file.matcher.find, probe(top))) if match.files}
    if keys.has_suffix(own) or not all(isinstance(value, dict) for value in top.values()):
        return False
    for key, matches in keys.matching_keys(list(top.values()), file.matcher).items():
        if keys.is_image_key(key) and keys.has_suffix(matches) and all(map(str.isdecimal, top)):
            return True
        if keys.is_image_key(key) and keys.differ(own, matches):
            if (names := {name for name, _ in document.items()}) == set(map(str, range(len(names)))):
                return True
            raise DataError(
                f"the keys of {file} and its {'.'.join(key)!r} name different images; "
                f"pass --path-key {'.'.join(key)}, or give the keys their files' extensions"
            )
    return False


def _is_collection(value: Any, matcher: Matcher) -> bool:
    if isinstance(value, dict) and any(match.is_whole_name for match in map(matcher.find, probe(value))):
        return True
    items = list(value.values()) if isinstance(value, dict) else value
    if not isinstance(items, list):
        return False
    records = [item for item in probe(items) if isinstance(item, dict)]
    if 2 * len(records) <= len(probe(items)):  # A few that are not records are faults among them.
        return False
    best = keys.best_keys(keys.matching_keys(records, matcher))
    return any(isinstance(keys.value_at(record, key), str) for key in best for record in records)


def name_records(items: Items, sample: list[Any], file: LabelFile) -> ReadNamed:
    """Find the key that names the images in a sample of the records. Its value in each becomes `Named.name`."""

    def read_records() -> Iterator[tuple[str, Record]]:
        for where, record in items():
            if isinstance(record, dict):
                check_nesting([record], file)
                yield where, record
            elif isinstance(record, Unreadable):
                file.add_fault(where, record)
            else:
                reason = f'is {record!r:.60}, and not a record such as {{"file": "0.png", "label": 3}}'
                file.add_fault(where, Unreadable(reason, record if isinstance(record, list) else [record]))

    if not all(isinstance(record, dict) for record in sample):  # A fault may be why no key names the images.
        sample = probe(record for _, record in read_records())
    if not (sample := probe(sample)):
        raise DataError(f"{file} holds no records")
    given = file.options.path_key
    found = keys.choose_key(sample, file) if given is None else [keys.find_key(sample, given, "--path-key", file)]
    key, left_out = found[0], [*found, (keys.FRAME_INDEX,)]
    return lambda: (
        Named(keys.as_name(keys.value_at(record, key), key, file.matcher), keys.without(record, *left_out), where)
        for where, record in read_records()
    )
