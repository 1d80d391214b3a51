"""Giving the rows of a label file to the images that they name."""

import functools
from collections.abc import Iterable, Iterator

from chunkstore.core import itemize
from converters.inputs import Entry
from converters.labels import Matcher, Named, ReadNamed, Record
from converters.layouts.folder_names import names_other_folder
from converters.layouts.samples import Samples
from converters.options import Options

SHARED_RECORDS = 65536  # More than a set has classes, and yet a bound on what is spent on records that all differ.


def add_rows(read: ReadNamed, labels: object, matcher: Matcher, into: Samples) -> set[Entry]:
    """Add a sample for each row, as it is read. Returns the images that several rows name, which are rejected."""
    is_named, shared, repeats = bytearray(len(matcher.files)), SharedRecords(into.options), dict[Entry, Named]()
    for file, row in _match_rows(read(), labels, matcher, into):
        if not is_named[position := matcher.position(file)]:
            is_named[position] = True
            into.add(file, shared.share(row.record))
        else:
            repeats.setdefault(file, row)
    repeated = set(repeats)
    for row in read() if repeats else ():  # The earlier rows were not kept.
        for file in repeats.keys() & matcher.find(row.name).files:
            again = repeats.pop(file)
            if not _reject_two_names(file, row, again, labels, into):
                reason = f"{row.where} and {again.where} both name {row.name!r}"
                into.reject(file.name, f"{reason} (--group-rows keeps all the rows of an image)", labels)
    return repeated


def group_rows(rows: Iterable[Named], labels: object, matcher: Matcher, into: Samples) -> dict[Entry, list[Named]]:
    """Group the rows by the image that they name."""
    groups: dict[Entry, list[Named]] = {}
    for file, row in _match_rows(rows, labels, matcher, into):
        groups.setdefault(file, []).append(row)
    return {
        file: group
        for file, group in groups.items()
        if not any(_reject_two_names(file, group[0], row, labels, into) for row in group)
    }


def _reject_two_names(file: Entry, one: Named, other: Named, labels: object, into: Samples) -> bool:
    """Reject an image if two rows name it differently, since they may mean two images. Returns whether they do."""
    if differ := bool(one.name != other.name):
        into.reject(file.name, f"both {one.name!r} and {other.name!r} match {file}", f"{labels}, {other.where}")
    return differ


def _match_rows(
    rows: Iterable[Named], labels: object, matcher: Matcher, into: Samples
) -> Iterator[tuple[Entry, Named]]:
    """Yield each row with its image. A row that matches no image, or several, is rejected."""
    ignored, is_elsewhere, split = dict[str, None](), functools.cache(names_other_folder), into.options.split
    for row in rows:
        files, _, folders, _ = matcher.find(row.name)
        if len(files) > 1 and split:  # Splits often number their files alike.
            files = [file for file in files if file.name.lower().startswith(f"{split.lower()}/")] or files
        is_foreign = bool(files and folders) and f"/{folders}/" not in f"/{files[0].name}"
        if not files:
            reason = "it names no image" if row.name is None else f"there is no image {row.name!r:.300}"
        elif len(files) > 1:
            reason = f"{row.name!r} could be {itemize(files)}, without more of its path"
        elif is_foreign and is_elsewhere(folders, files[0].tree, matcher.prefix):
            reason = f"{row.name!r} lies in {folders}, so its labels are not those of {files[0]}"
            reason += " (give the right folder as SOURCE, or correct the names)"
        else:
            if folders and not f"/{matcher.prefix}".endswith(f"/{folders}/"):
                ignored[folders] = None
            yield files[0], row
            continue
        into.reject(str(row.where if row.name is None else row.name), reason, f"{labels}, {row.where}")
    if ignored:
        into.report.note(f"{labels}: to match labels with images, ignored the folders {itemize(ignored)}")


class SharedRecords:
    """Gives one dict for all equal records, to save memory. So a sample's record may be replaced, but not changed."""

    def __init__(self, options: Options) -> None:
        self._records: dict[object, Record] = {}
        self._most = 0 if options.multi_label else SHARED_RECORDS  # `split_labels` does change them.

    def share(self, record: Record) -> Record:
        if not all(isinstance(value, str | int | None) for value in record.values()):
            return record
        # Types count, since a table's cell 1 equals the JSON text "1", and only the cell becomes a number.
        key = (*record, *record.values(), *map(type, record.values()))
        if len(self._records) < self._most:
            self._records.setdefault(key, record)
        return self._records.get(key, record)
