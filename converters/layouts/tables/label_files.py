"""Reading a label file that names its images, in whichever form it is."""

from chunkstore.core import DataError
from converters.inputs import Entry, Tree, suffix_of
from converters.labels import LabelFile, Matcher, Named, read_json, read_list, read_sidecar, read_table, records_in
from converters.layouts.samples import Samples
from converters.layouts.tables import coco, run_lengths


def add_labelled(labels: Entry | Tree, matcher: Matcher, into: Samples) -> None:
    """`labels` is a label file, or a folder of JSON files that are named after their images."""
    if isinstance(labels, Tree):
        _add_rows(into.match_names(_read_folder(labels, matcher, into), labels, matcher), labels, into)
        return
    file, options = LabelFile(labels, matcher, into.options, into.report), into.options
    if (suffix := suffix_of(labels.name)) in (".xls", ".ods"):
        raise DataError(f"{labels} is a kind of spreadsheet that is not read; save it as .xlsx or CSV")
    if suffix == ".txt" and (named := read_list(file)):
        options.refuse(["path_key"], f"does not apply to {labels}, whose lines start with the images' names")
    elif suffix in (".csv", ".tsv", ".txt", ".xlsx"):
        named = read_table(file)
    elif coco.suits(document := read_json(labels, options.encoding, file.add_fault)):
        coco.add(document, labels, matcher, into)
        return
    else:
        named = records_in(document, file)
    rows = into.match_names(named, labels, matcher)
    for where, reason, texts in file.faults:
        matches = [match for match in map(matcher.find, texts) if len(match.files) == 1]
        # A bare number may match by chance, so blame its image only if that has no good record, or may have several.
        images = [match.files[0] for match in matches if match.has_suffix] or [
            match.files[0] for match in matches if options.group_rows or options.rle or match.files[0] not in rows
        ]
        into.reject(images[0].name if images else where, f"{where} of {labels} {reason}", labels)
        if images:  # Drop its other rows too, or its labels would be silently incomplete.
            rows.pop(images[0], None)
    _add_rows(rows, labels, into)


def _read_folder(folder: Tree, matcher: Matcher, into: Samples) -> list[Named]:
    if not (names := [name for name in folder.names if suffix_of(name) == ".json"]):
        raise DataError(
            f"--labels {folder} is a folder that holds no JSON file; "
            "for YOLO or Pascal VOC, leave --labels out and give the folder above the images as SOURCE"
        )
    named = []
    for name in names:
        try:
            named.append(Named(name[:-5], read_sidecar(Entry(folder, name), into.options.encoding), name))
        except DataError as error:
            into.reject(next((image.name for image in matcher.find(name[:-5]).files), name), str(error))
    return named


def _add_rows(rows: dict[Entry, list[Named]], labels: Entry | Tree, into: Samples) -> None:
    if into.options.rle:
        run_lengths.add(rows, labels, into)
        return
    for file, group in rows.items():
        if into.options.group_rows:
            into.add(file, {}, [each.record for each in group])
        elif len(group) == 1:
            into.add(file, group[0].record)
        else:
            reason = f"{group[0].where} and {group[1].where} both name {group[1].name!r}"
            into.reject(file.name, f"{reason} (--group-rows keeps all the rows of an image)", labels)
