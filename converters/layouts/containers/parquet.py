"""Parquet files as Hugging Face's `datasets` writes them: a row is a sample, and holds its images' files."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from chunkstore.core import DataError, listing
from converters.inputs import Entry, ParquetFile
from converters.labels import check_nesting
from converters.layouts.containers import shards
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source

SUFFIXES = (".parquet", ".pq")

Namer = Callable[[Any], Any]  # Puts the names of classes in place of their indices.


def rate(source: Source) -> Iterator[Reading]:
    if source.suffix in SUFFIXES or shards.shards_in(source, SUFFIXES):
        yield Reading(source, "parquet", Confidence.CERTAIN, "Parquet files with a row for each sample")


def add(readings: Sequence[Reading], into: Samples) -> None:
    found: list[tuple[Entry, str]] = []
    for source in (each.source for each in readings):
        entry = source.given.entry
        found += [(entry, entry.name)] if entry else shards.of_folder(source, SUFFIXES, into)
    first: Entry | None = None
    for number, split in shards.with_splits(found, into):
        entry = found[number][0]
        file = ParquetFile(entry, readings[0].source.given.scratch)
        images, labels, others = file.columns()
        if not images:
            raise DataError(f"{entry} has no column that holds one image a row; it has {listing(labels + others, 20)}")
        roles = shards.roles_of(images, into.options)
        if first is None:
            first, into.roles = entry, roles
            if left_out := [repr(name) for name in others if name not in into.options.drop]:
                into.report.note(f"{entry}: left out {listing(left_out)}, whose bytes are not one image a row")
        elif roles != into.roles:
            raise DataError(f"{first} has the images {listing(into.roles)}, but {entry} has {listing(roles)}")
        dropped = dict.fromkeys(name for name in (*images, *labels, *others) if name in into.options.drop)
        labels = [name for name in labels if name not in dropped]
        namers = {name: _namer(file.features.get(name), name, into) for name in labels}
        for row_number, row in enumerate(file.rows(list(roles), labels)):
            try:
                record = {name: _plain(row[name]) for name in labels}
                record |= {name: namer(record[name]) for name, namer in namers.items() if namer}
            except DataError as error:
                into.reject(row[next(iter(roles))], str(error), f"{entry}, row {row_number}")
                continue
            check_nesting([record], entry)
            record |= {name: None for name in dropped if name not in roles}
            shards.add_sample(file.tree, {name: row[name] for name in roles}, record, split, into)
    if first and not into.files and not into.skipped:
        raise DataError(f"{first} has no rows")


def _plain(value: Any) -> Any:
    """As JSON would hold it. Dates and decimals become text."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else str(value)


def _namer(feature: Any, key: str, into: Samples) -> Namer | None:
    """None where the feature has no `ClassLabel`, at any depth."""
    if isinstance(feature, list):
        return _namer(feature[0], key, into) if feature else None
    if not isinstance(feature, dict):
        return None
    if feature.get("_type") == "ClassLabel":
        return _class_namer(feature.get("names"), key, into)
    if isinstance(feature.get("_type"), str):
        return _namer(feature.get("feature"), key, into)
    namers = {name: namer for name, each in feature.items() if (namer := _namer(each, f"{key}.{name}", into))}

    def named(value: Any) -> Any:
        if isinstance(value, dict):
            return value | {name: namer(value[name]) for name, namer in namers.items() if name in value}
        return list(map(named, value)) if isinstance(value, list) else value

    return named if namers else None


def _class_namer(listed: Any, key: str, into: Samples) -> Namer | None:
    if not isinstance(listed, list) or not listed:
        return None
    names = [str(name).strip() for name in listed]
    uses = Counter(names)
    # Each index keeps a class of its own, though two may share a name.
    names = [name if name and uses[name] == 1 else f"{name} ({index})".strip() for index, name in enumerate(names)]
    into.classes.listed[key] = list(dict.fromkeys([*into.classes.listed.get(key, ()), *names]))

    def named(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(named, value))
        if value is None or value == -1:  # As in a test split whose labels are withheld.
            return None
        if type(value) is not int or not 0 <= value < len(names):
            raise DataError(f"its {key!r} is {value!r:.60}, and there are {len(names)} classes")
        return names[value]

    return named
