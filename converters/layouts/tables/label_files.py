"""Reading a label file that names its images, in whichever form it is."""

from collections.abc import Mapping

from chunkstore.core import DataError
from converters.inputs import Entry, Tree, suffix_of
from converters.labels import (
    LabelFile,
    Matcher,
    Named,
    ReadNamed,
    Unreadable,
    read_document,
    read_list,
    read_sidecar,
    read_table,
    records_in,
)
from converters.layouts.samples import Samples
from converters.layouts.tables import coco, run_lengths
from converters.layouts.tables.rows import add_rows, group_rows


def add_labelled(labels: Entry | Tree, matcher: Matcher, into: Samples) -> None:
    """`labels` is a label file, or a folder of JSON files that are named after their images."""
    if isinstance(labels, Tree):
        _add_named(_read_folder(labels, matcher, into).__iter__, labels, {}, matcher, into)
        return
    file, options = LabelFile(labels, matcher, into.options, into.report), into.options
    if (suffix := suffix_of(labels.name)) in (".xls", ".ods"):
        raise DataError(f"{labels} is a kind of spreadsheet that is not read; save it as .xlsx or CSV")
    if suffix == ".txt" and (read := read_list(file)):
        options.refuse(["path_key"], f"does not apply to {labels}, whose lines start with the images' names")
    elif suffix in (".csv", ".tsv", ".txt", ".xlsx"):
        read = read_table(file)
    elif coco.suits((document := read_document(labels, options.encoding)).value):
        coco.add(document.value, labels, matcher, into)
        return
    else:
        read = records_in(document, file)
    _add_named(read, labels, file.faults, matcher, into)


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


def _add_named(
    read: ReadNamed, labels: Entry | Tree, faults: Mapping[str, Unreadable], matcher: Matcher, into: Samples
) -> None:
    """`faults` are those that reading finds, by their positions."""
    first, spoiled, is_grouped = len(into.files), set[Entry](), into.options.group_rows or into.options.rle
    if into.options.rle:
        run_lengths.add(group_rows(read(), labels, matcher, into), labels, into)
    elif is_grouped:
        for file, group in group_rows(read(), labels, matcher, into).items():
            into.add(file, {}, [each.record for each in group])
    else:
        spoiled = add_rows(read, labels, matcher, into)
    # A bare number may match by chance, so blame its image only if that has no good record, or may have several.
    blameless = set(into.files[first:] if faults and not is_grouped else ())
    for where, (reason, texts) in faults.items():
        matches = [match for match in map(matcher.find, texts) if len(match.files) == 1]
        images = [match.files[0] for match in matches if match.has_suffix] or [
            match.files[0] for match in matches if match.files[0] not in blameless
        ]
        into.reject(images[0].name if images else where, f"{where} of {labels} {reason}", labels)
        spoiled.update(images[:1])  # Drop its other rows too, or its labels would be silently incomplete.
    into.remove({row for row in range(first, len(into.files)) if into.files[row] in spoiled})
