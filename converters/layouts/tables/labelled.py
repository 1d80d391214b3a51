"""Adding images that a label file names, or that each have a JSON file beside them."""

from collections.abc import Collection, Sequence

from chunkstore.core import DataError
from converters.inputs import Entry, Tree
from converters.labels import Matcher, Record, read_sidecar
from converters.layouts.folders import entries_of, match_patterns, note_unlabelled
from converters.layouts.samples import Samples
from converters.layouts.source import Reading, Source
from converters.layouts.tables.finding import find_sidecars, stray_sidecars
from converters.layouts.tables.label_files import add_labelled
from converters.layouts.tables.masks import add_masks
from converters.layouts.tables.rows import SharedRecords


def add(readings: Sequence[Reading], into: Samples) -> None:
    groups: dict[object, list[Reading]] = {}  # One label file may serve several sources.
    for reading in readings:
        groups.setdefault(reading.labels.real if reading.labels else id(reading), []).append(reading)
    for group in groups.values():
        _add_group(group, into)


def _add_group(readings: Sequence[Reading], into: Samples) -> None:
    labels, first, sources = readings[0].labels, len(into.files), [each.source for each in readings]
    files, captures, sidecars = list[Entry](), dict[Entry, Record](), dict[Entry, Entry]()
    for source in sources:
        if source.options.image:
            captures |= (found := match_patterns(source, into))
            files += found
        else:  # The labels may name a series or its slices.
            names = source.scans.with_folders(source.images, source.scans.folders_of(source.images), keeps_slices=True)
            files += entries_of(source, names, into)
        own = find_sidecars(source)
        sidecars |= {Entry(source.tree, image): Entry(source.tree, name) for image, name in own.items()}
        for name in (strays := stray_sidecars(source, own)):
            into.reject(name, f"{Entry(source.tree, name)} has no image beside it, as the other JSON files have")
        read = {name for name in source.others if labels and name not in strays and _is_within(source, name, labels)}
        source.note_unread(into, {*own.values(), *strays, *read})
    if labels:
        add_labelled(labels, Matcher(files, sources[0].prefix), into)
    else:
        for file in filter(sidecars.__contains__, files):
            into.add(file, {})
    _merge_records(first, sidecars, captures, into)
    images = [Entry(each.tree, name) for each in sources for name in each.images] if into.options.image else files
    masks = add_masks(images, first, into)
    # No file is added twice, so equal counts mean that none is left out, and save a set of them all.
    if len(into.files) - first < len(files):
        skipped, taken = {path for path, _ in into.skipped}, masks.union(into.files[first:])
        if left := [file for file in _left_out(files, taken, into) if file.name not in skipped]:
            note_unlabelled(left, list(set(files).difference(left)), labels or "a JSON file", into)
    for source in sources:
        source.mark_splits(into, first)


def _is_within(source: Source, name: str, labels: Entry | Tree) -> bool:
    return f"{source.tree.shown / name}/".startswith(f"{labels}/")


def _merge_records(first: int, sidecars: dict[Entry, Entry], captures: dict[Entry, Record], into: Samples) -> None:
    faults, shared = {}, SharedRecords(into.options)
    for row in range(first, len(into.files)) if sidecars or captures else ():
        file, record = into.files[row], into.records[row]
        try:
            if file in sidecars:
                record = _merge(record, read_sidecar(sidecars[file], into.options.encoding), sidecars[file])
            into.records[row] = shared.share(_merge(record, captures.get(file, {}), file))
        except DataError as error:
            faults[row] = str(error)
    into.leave_out(faults)


def _merge(record: Record, more: Record, giver: Entry) -> Record:
    for key, value in more.items():
        if record.get(key) not in (None, value):
            raise DataError(f"{giver} gives {key!r} as {value!r:.60}, but the label file gives {record[key]!r:.60}")
    return record | {key: value for key, value in more.items() if record.get(key) is None}


def _left_out(files: Sequence[Entry], taken: Collection[Entry], into: Samples) -> list[Entry]:
    """The files that got no label. A DICOM series counts as one file if labels name series, or else by slice."""
    named = {} if into.options.image else {file: into.sets[file]["image"] for file in files if file in into.sets}
    series = {each: [Entry(each.tree, name) for name in names[1:]] for each, names in named.items() if len(names) > 1}
    if any(folder in taken for folder in series):
        counted_elsewhere = {file for slices in series.values() for file in slices}
        counted_elsewhere.update(folder for folder, slices in series.items() if any(file in taken for file in slices))
    else:
        counted_elsewhere = set(series)
    return [file for file in files if file not in taken and file not in counted_elsewhere]
