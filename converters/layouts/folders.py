"""Images with no label file: in a folder for each class, in one flat folder, or chosen by patterns."""

import functools
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from chunkstore.core import DataError
from chunkstore.formats import DICOM_SUFFIXES, NIFTI_SUFFIXES, SUFFIXES
from converters.inputs import Entry, Tree
from converters.labels import Record
from converters.layouts.folder_names import MASK_WORD, purpose_in, split_folder
from converters.layouts.patterns import gather_sets, patterns_of
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source
from converters.report import count_text

MOST_UNLABELLED = 3  # Unlabelled images per labelled one. More suggests that the label file is the wrong one.


def rate_file(source: Source) -> Iterator[Reading]:
    if source.suffix in SUFFIXES | NIFTI_SUFFIXES | DICOM_SUFFIXES:
        yield Reading(source, "images", Confidence.CERTAIN, "a sample for each file")


def add_files(readings: Sequence[Reading], into: Samples) -> None:
    for file in filter(None, (each.source.given.entry for each in readings)):
        into.add(file, {})


def rate(source: Source) -> Iterator[Reading]:
    if source.images and source.options.image:  # Patterns that match nothing here may match within the splits.
        confidence = Confidence.ANNOTATED if matches_patterns(source) else Confidence.PLAIN
        yield Reading(source, "images", confidence, "the files that match the patterns")
    elif source.images:
        has_folders = bool(source.folders_in(source.root))
        is_flat = not has_folders or "label" in source.options.drop
        if has_folders:
            yield Reading(
                source, "folders", Confidence.POSSIBLE if is_flat else Confidence.PLAIN, "a folder for each class"
            )
        yield Reading(source, "images", Confidence.PLAIN if is_flat else Confidence.POSSIBLE, "images with no labels")


def matches_patterns(source: Source) -> bool:
    pattern = patterns_of(source.options, source.prefix)[0]
    return any(map(pattern.matches, [*source.images, *source.scans.folders_of(source.images)]))


def match_patterns(source: Source, into: Samples) -> dict[Entry, Record]:
    """Match --image and --mask patterns. Returns each complete sample's captures, by its first file."""
    patterns, scans = patterns_of(source.options, source.prefix), source.scans
    series = [folder for folder in scans.folders_of(source.images) if any(each.matches(folder) for each in patterns)]
    return gather_sets(source.tree, scans.with_folders(source.images, series), patterns, into, scans.files_of)


def entries_of(source: Source, names: Iterable[str], into: Samples) -> Iterator[Entry]:
    """Yield an `Entry` for each name, and record the slices of any DICOM series in `into.sets`."""
    for name in names:
        file = Entry(source.tree, name)
        if name in source.scans.series:
            into.sets[file] = {"image": source.scans.files_of(name)}
        yield file


def add(readings: Sequence[Reading], into: Samples) -> None:
    for reading in readings:
        source, first = reading.source, len(into.files)
        if source.options.image:
            for file, captures in match_patterns(source, into).items():
                into.add(file, captures)
        elif reading.format == "folders":
            _add_classes(source, into)
        else:
            record: Record = {"label": None} if "label" in source.options.drop else {}  # So --drop finds its key.
            for file in entries_of(source, source.samples, into):
                into.add(file, record)
        source.mark_splits(into, first)
        source.note_unread(into)


def _add_classes(source: Source, into: Samples) -> None:
    root, loose = source.root, []
    records = {name: {"label": name} for name in source.folders_in(root)}  # One for all the samples of a class.
    for file in entries_of(source, source.samples, into):
        name, slash, _ = file.name[len(root) :].partition("/")
        if slash:
            into.add(file, records[name])
        else:
            loose.append(file)
    if loose:
        note_unlabelled(loose, into.files[len(loose) - len(source.samples) :], None, into)
    if deeper := min((folder for folder in source.folders if folder[len(root) :].count("/") > 1), default=None):
        where = Entry(source.tree, deeper)
        into.report.note(f"the class is the first folder, though some images lie deeper, such as in {where}")
    if isinstance(inner := source.tree.find(root or "."), Tree):
        empty = inner.top_folders() - {name.removeprefix(root).partition("/")[0] for name in source.others}
        records |= {name: {"label": name} for name in empty - records.keys() if root + name not in source.scans.series}
    into.add_classes(list(records.values()), source.split or split_folder(source.tree))
    into.classes.folders.update(records)


def note_unlabelled(left: Sequence[Entry], kept: Sequence[Entry], labels: object, into: Samples) -> None:
    """Report unlabelled images. Raise if so many outside val and test lack labels that the labels seem wrong."""
    purpose = functools.cache(purpose_in)
    lost, taken = (Counter(purpose(posixpath.dirname(file.name)) for file in files) for files in (left, kept))
    is_submission = lost["train"] and taken.keys() == {"test"}
    is_chosen = into.options.labels not in (None, "none") or into.options.skip_bad
    if not is_chosen and (is_submission or lost[None] + lost["train"] > MOST_UNLABELLED * len(kept)):
        where, advice = (f" in {labels}", "--labels none") if labels else ("", "--format images")
        raise DataError(
            f"{count_text(len(left), 'image')} of {len(left) + len(kept):,} would be left out "
            f"for lack of a label{where}, "
            f"such as {left[0]}; pass {advice} to take them all, or --skip-bad to leave them out"
        )
    hint = " (if a label names them, --mask mask=KEY reads them)" if labels and MASK_WORD.search(left[0].name) else ""
    into.note_left_out(left, f"with no label{hint}")
