"""Parquet files as Hugging Face's `datasets` writes them: a row is a sample, and holds its images' files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from chunkstore.core import DataError, itemize
from converters.inputs import Entry, ParquetFile
from converters.labels import check_nesting
from converters.layouts.containers import shards
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source

SUFFIXES = (".parquet", ".pq")


def rate(source: Source) -> Iterator[Reading]:
    if source.suffix in SUFFIXES or shards.shards_in(source, SUFFIXES):
        yield Reading(source, "parquet", Confidence.CERTAIN, "Parquet files with a row for each sample")


def add(readings: Sequence[Reading], into: Samples) -> None:
    found: list[tuple[Entry, str]] = []
    for source in (each.source for each in readings):
        entry = source.given.entry
        found += [(entry, entry.name)] if entry else shards.find_in_folder(source, SUFFIXES, into)
    first: Entry | None = None
    for number, split in shards.with_splits(found, into):
        entry = found[number][0]
        file = ParquetFile(entry, readings[0].source.given.scratch)
        images, labels, others = file.columns()
        if not images:
            raise DataError(f"{entry} has no column that holds one image a row; it has {itemize(labels + others, 20)}")
        roles = shards.roles_of(images, into.options)
        if first is None:
            first, into.roles = entry, roles
            if left_out := [repr(name) for name in others if name not in into.options.drop]:
                into.report.note(f"{entry}: left out {itemize(left_out)}, whose bytes are not one image a row")
        elif roles != into.roles:
            raise DataError(f"{first} has the images {itemize(into.roles)}, but {entry} has {itemize(roles)}")
        dropped = dict.fromkeys(name for name in (*images, *labels, *others) if name in into.options.drop)
        labels = [name for name in labels if name not in dropped]
        classes = dict(_find_classes({name: file.features.get(name) for name in labels}, ""))
        for key, names in classes.items():
            into.classes.listed[key] = list(dict.fromkeys([*into.classes.listed.get(key, ()), *names]))
        for row_number, row in enumerate(file.rows(list(roles), labels)):
            try:
                record = {name: _to_plain(row[name], name, classes) for name in labels}
            except DataError as error:
                into.reject(row[next(iter(roles))], str(error), f"{entry}, row {row_number}")
                continue
            check_nesting([record], entry)
            record |= {name: None for name in dropped if name not in roles}
            shards.add_sample(file.tree, {name: row[name] for name in roles}, record, split, into)
    if first and not into.files and not into.skipped:
        raise DataError(f"{first} has no rows")


def _to_plain(value: Any, key: str, classes: Mapping[str, list[str]]) -> Any:
    """Convert a value to JSON's types. Dates and decimals become text, and class indices become class names."""
    if isinstance(value, dict):
        return {name: _to_plain(each, f"{key}.{name}", classes) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_to_plain(each, key, classes) for each in value]
    if value is None or key not in classes:
        return value if value is None or type(value) in (bool, int, float, str) else str(value)
    if type(value) is not int or not -1 <= value < len(classes[key]):
        raise DataError(f"its {key!r} is {value!r:.60}, and there are {len(classes[key])} classes")
    return None if value == -1 else classes[key][value]  # A test split's labels may be withheld.


def _find_classes(feature: Any, key: str) -> Iterator[tuple[str, list[str]]]:
    """The key and the names of each `ClassLabel`, at any depth."""
    if isinstance(feature, list) and feature:
        yield from _find_classes(feature[0], key)
    elif not isinstance(feature, dict):
        return
    elif not isinstance(feature.get("_type"), str):
        for name, each in feature.items():
            yield from _find_classes(each, f"{key}.{name}" if key else name)
    elif feature["_type"] != "ClassLabel":
        yield from _find_classes(feature.get("feature"), key)
    elif isinstance(listed := feature.get("names"), list) and listed:
        uses = Counter(names := [str(name).strip() for name in listed])
        # Each index keeps a class of its own, though two may share a name.
        yield key, [name if name and uses[name] == 1 else f"{name} ({at})".strip() for at, name in enumerate(names)]
