"""The table of formats of label file, which name their images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chunkstore.core import DataError
from converters.inputs import Entry, Tree, suffix_of
from converters.labels import (
    Matcher,
    Named,
    Record,
    as_record,
    check_nesting,
    name_records,
    read_json,
    read_table,
    records_in,
)
from converters.layouts import coco, run_lengths
from converters.layouts.samples import Samples


@dataclass
class LabelFile:
    entry: Entry
    matcher: Matcher  # Of the images that it may name.
    into: Samples

    @property
    def suffix(self) -> str:
        return suffix_of(self.entry.name)

    @cached_property
    def document(self) -> Any:
        return read_json(self.entry, self.into.options.encoding)


def _add_table(file: LabelFile) -> None:
    records, lines = read_table(file.entry, file.into.options.encoding, file.matcher, file.into.report)
    places = [f"line {line}" for line in lines]
    named = name_records(records, places, file.entry, file.matcher, file.into.options.path_key)
    _add_named(named, file.entry, file.matcher, file.into)


def _refuse_spreadsheet(file: LabelFile) -> None:
    raise DataError(f"{file.entry} is a spreadsheet; save it as CSV")


def _add_records(file: LabelFile) -> None:
    named = records_in(file.document, file.entry, file.matcher, file.into.options.path_key, file.into.report)
    _add_named(named, file.entry, file.matcher, file.into)


# Whether a format suits a file, and how to add its samples. The first that suits reads it.
FORMATS: tuple[tuple[Callable[[LabelFile], bool], Callable[[LabelFile], None]], ...] = (
    (lambda file: file.suffix in (".csv", ".tsv", ".txt"), _add_table),
    (lambda file: file.suffix in (".xlsx", ".xls", ".ods"), _refuse_spreadsheet),
    (lambda file: coco.suits(file.document), lambda file: coco.add(file.document, file.entry, file.matcher, file.into)),
    (lambda file: True, _add_records),
)


def add_labelled(labels: Entry | Tree, matcher: Matcher, into: Samples) -> None:
    """`labels` is a label file, or a folder of JSON files that are named after their images."""
    if isinstance(labels, Entry):
        file = LabelFile(labels, matcher, into)
        next(add for suits, add in FORMATS if suits(file))(file)
        return
    names = [name for name in labels.names if suffix_of(name) == ".json"]
    if not names:
        raise DataError(f"--labels {labels} is a folder that holds no JSON file")
    named = [Named(name[:-5], read_sidecar(Entry(labels, name), into.options.encoding), name) for name in names]
    _add_named(named, labels, matcher, into)


def read_sidecar(entry: Entry, encoding: str | None) -> Record:
    record = as_record(read_json(entry, encoding))
    check_nesting([record], entry)
    return record


def _add_named(named: Sequence[Named], labels: Entry | Tree, matcher: Matcher, into: Samples) -> None:
    rows: dict[Entry, list[Named]] = {}
    for file, each in into.matched(named, labels, matcher):
        if file in rows and not (into.options.group_rows or into.options.rle):
            raise DataError(
                f"{labels}: {rows[file][0].where} and {each.where} both name {each.name!r}; "
                "pass --group-rows to keep all the rows of an image"
            )
        rows.setdefault(file, []).append(each)
    if into.options.rle:
        run_lengths.add(rows, labels, into)
        return
    for file, group in rows.items():
        if into.options.group_rows:
            into.add(file, {}, [each.record for each in group])
        else:
            into.add(file, group[0].record)
