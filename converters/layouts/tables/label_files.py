"""Reading a label file that names its images, in whichever form it is."""

from collections.abc import Sequence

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
from converters.layouts.samples import Samples
from converters.layouts.tables import coco, run_lengths


def add_labelled(labels: Entry | Tree, matcher: Matcher, into: Samples) -> None:
    """`labels` is a label file, or a folder of JSON files that are named after their images."""
    options, report, masks = into.options, into.report, into.options.mask_keys.values()
    faults: list[Fault] | None = [] if options.skip_bad else None  # Without a list, a reader raises them.
    if isinstance(labels, Tree):
        named = _read_folder(labels, options.encoding, faults)
    elif (suffix := suffix_of(labels.name)) in (".xls", ".ods"):
        raise DataError(f"{labels} is a kind of spreadsheet that is not read; save it as .xlsx or CSV")
    elif suffix == ".txt" and (named := read_list(read_text(labels, options.encoding), labels, matcher, report)):
        options.refuse(["path_key"], f"does not apply to {labels}, whose lines start with the images' names")
    elif suffix in (".csv", ".tsv", ".txt", ".xlsx"):
        records, lines = read_table(labels, options.encoding, matcher, report, faults)
        places = [f"line {line}" for line in lines]
        named = name_records(records, places, labels, matcher, options.path_key, report, masks)
    elif coco.suits(document := read_json(labels, options.encoding, faults)):
        coco.add(document, labels, matcher, into)
        return
    else:
        named = records_in(document, labels, matcher, options.path_key, report, masks, faults)
    _add_named(named, labels, matcher, into, faults or ())


def _read_folder(folder: Tree, encoding: str | None, faults: list[Fault] | None) -> list[Named]:
    if not (names := [name for name in folder.names if suffix_of(name) == ".json"]):
        raise DataError(
            f"--labels {folder} is a folder that holds no JSON file; "
            "for YOLO or Pascal VOC, leave --labels out and give the folder above the images as SOURCE"
        )
    named = []
    for name in names:
        try:
            named.append(Named(name[:-5], read_sidecar(Entry(folder, name), encoding), name))
        except DataError as error:
            if faults is None:
                raise
            faults.append(Fault(name, f"cannot be used: {error}", [name[:-5]]))
    return named


def read_sidecar(entry: Entry, encoding: str | None) -> Record:
    record = as_record(read_json(entry, encoding))
    check_nesting([record], entry)
    return record


def _add_named(
    named: Sequence[Named], labels: Entry | Tree, matcher: Matcher, into: Samples, faults: Sequence[Fault]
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
