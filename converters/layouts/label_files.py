"""The table of formats of label file, which name their images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from chunkstore.core import DataError
from converters.inputs import Entry, Tree, suffix_of
from converters.labels import (
    Fault,
    Matcher,
    Named,
    Record,
    as_record,
    check_nesting,
    name_records,
    read_json,
    read_list,
    read_table,
    read_text,
    records_in,
)
from converters.layouts import coco, run_lengths
from converters.layouts.samples import Samples


@dataclass
class LabelFile:
    entry: Entry
    matcher: Matcher  # Of the images that it may name.
    into: Samples
    found_faults: list[Fault] = field(default_factory=list)

    @property
    def suffix(self) -> str:
        return suffix_of(self.entry.name)

    @property
    def faults(self) -> list[Fault] | None:
        """Where a reader puts the records that it cannot read. Without --skip-bad they are errors."""
        return self.found_faults if self.into.options.skip_bad else None

    @cached_property
    def document(self) -> Any:
        return read_json(self.entry, self.into.options.encoding, self.faults)

    @cached_property
    def lines(self) -> list[Named] | None:
        return read_list(read_text(self.entry, self.into.options.encoding), self.matcher)

    def add(self, named: Sequence[Named]) -> None:
        _add_named(named, self.entry, self.matcher, self.into, self.found_faults)


def _add_table(file: LabelFile) -> None:
    options, report = file.into.options, file.into.report
    records, lines = read_table(file.entry, options.encoding, file.matcher, report, file.faults)
    places, masks = [f"line {line}" for line in lines], options.mask_keys.values()
    file.add(name_records(records, places, file.entry, file.matcher, options.path_key, report, masks))


def _add_list(file: LabelFile) -> None:
    file.into.options.refuse(["path_key"], f"does not apply to {file.entry}, whose lines start with the images' names")
    file.add(file.lines or [])


def _refuse_spreadsheet(file: LabelFile) -> None:
    raise DataError(f"{file.entry} is a spreadsheet; save it as CSV")


def _add_records(file: LabelFile) -> None:
    options, report, masks = file.into.options, file.into.report, file.into.options.mask_keys.values()
    file.add(records_in(file.document, file.entry, file.matcher, options.path_key, report, masks, file.faults))


# Whether a format suits a file, and how to add its samples. The first that suits reads it.
FORMATS: tuple[tuple[Callable[[LabelFile], bool], Callable[[LabelFile], None]], ...] = (
    (lambda file: file.suffix == ".txt" and file.lines is not None, _add_list),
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
        advice = "; for YOLO or Pascal VOC, leave --labels out and give the folder above the images as SOURCE"
        has_objects = any(suffix_of(name) in (".txt", ".xml") for name in labels.names)
        raise DataError(f"--labels {labels} is a folder that holds no JSON file{advice * has_objects}")
    named, faults = [], []
    for name in names:
        try:
            named.append(Named(name[:-5], read_sidecar(Entry(labels, name), into.options.encoding), name))
        except DataError as error:
            if not into.options.skip_bad:
                raise
            faults.append(Fault(name, f"cannot be used: {error}", [name[:-5]]))
    _add_named(named, labels, matcher, into, faults)


def read_sidecar(entry: Entry, encoding: str | None) -> Record:
    record = as_record(read_json(entry, encoding))
    check_nesting([record], entry)
    return record


def _add_named(
    named: Sequence[Named], labels: Entry | Tree, matcher: Matcher, into: Samples, faults: Sequence[Fault] = ()
) -> None:
    rows: dict[Entry, list[Named]] = {}
    for file, each in into.matched(named, labels, matcher):
        rows.setdefault(file, []).append(each)
    for fault in faults:
        matches = [match for match in map(matcher.find, fault.texts) if len(match.files) == 1]
        # A number may match by chance, so it counts only if the image has no sound record, or may have several.
        files = [match.files[0] for match in matches if match.has_suffix] or [
            match.files[0]
            for match in matches
            if into.options.group_rows or into.options.rle or match.files[0] not in rows
        ]
        into.reject(files[0].name if files else fault.where, f"{fault.where} of {labels} {fault.reason}", labels)
        if files:  # Its other rows would pass for all of its labels.
            rows.pop(files[0], None)
    if into.options.rle:
        run_lengths.add(rows, labels, into)
        return
    for file, group in rows.items():
        if into.options.group_rows:
            into.add(file, {}, [each.record for each in group])
        elif len(group) == 1:
            into.add(file, group[0].record)
        else:
            reason = (
                f"{group[0].where} and {group[1].where} both name {group[1].name!r}; "
                "pass --group-rows to keep all the rows of an image"
            )
            if not into.options.skip_bad:
                raise DataError(f"{labels}: {reason}")
            into.reject(file.name, reason, labels)
