"""The table of layouts, and the choice among them."""

import itertools
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from chunkstore.core import DataError, UsageError, itemize
from chunkstore.formats import ARRAY_FILE_SUFFIXES, FORMAT_NAMES
from converters.inputs import TAR_SUFFIXES, Entry, Input, suffix_of
from converters.layouts import folders, other_splits, pairs, splits
from converters.layouts.containers import groups, idx, npz, parquet, store, webdataset
from converters.layouts.doubts import find_doubts
from converters.layouts.objects import voc, yolo
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source
from converters.layouts.tables import finding, labelled
from converters.options import FOR_FILES, Options
from converters.report import Report


class Layout(NamedTuple):
    rate: Callable[[Source], Iterator[Reading]]  # The ways in which it could read a source, if any.
    add: Callable[[Sequence[Reading], Samples], None]  # Adds the samples of consecutive sources of this layout.
    refuses: Sequence[str] = ()  # The options that it has no use for.
    within_splits: bool = False  # Whether it may read one split's folder. The others find splits in their own way.


_ROWS = ("path_key", "group_rows", "rle")
_FOLDERS = (*_ROWS, "labels", "image", "mask")

LAYOUTS = (
    Layout(folders.rate, folders.add, _ROWS, within_splits=True),
    Layout(finding.rate, labelled.add, within_splits=True),
    Layout(pairs.rate, pairs.add, (*_ROWS, "mask"), within_splits=True),
    Layout(yolo.rate, yolo.add, (*_ROWS, "image", "mask", "slices")),
    Layout(voc.rate, voc.add, (*_ROWS, "mask", "slices")),
    Layout(webdataset.rate, webdataset.add, (*_FOLDERS, "slices")),
    Layout(parquet.rate, parquet.add, (*_FOLDERS, "slices")),
    Layout(folders.rate_file, folders.add_files, (*_FOLDERS, "slices")),
    Layout(npz.rate, npz.add, (*_FOLDERS, "slices")),
    Layout(idx.rate, idx.add, (*FOR_FILES, "image", "mask", "keep_encoded")),
    Layout(store.rate, store.add, (*FOR_FILES, "labels", "encoding", "classes")),
    Layout(groups.rate, groups.add, (*_ROWS, "labels", "keep_encoded")),
    Layout(splits.rate, lambda readings, into: _add_splits(readings, into)),
)
_FORMATS_OF_SPLITS = (None, "folders", "images", "table", "coco", "pairs")


def list_samples(inputs: Sequence[Input], options: Options, report: Report) -> Samples:
    samples, where = Samples(options, report), itemize(each.name for each in inputs)
    sources = [Source.of(each, options) for each in inputs]
    _add_sources(sources, samples)
    if options.format and options.format not in samples.formats:
        raise _not_in_format(where, options.format)
    if samples.categories and "voc" in samples.formats:
        raise UsageError("Pascal VOC has no ids for its classes, as another SOURCE has; add it with --append")
    if samples.files and (unused := options.mask_keys.keys() - samples.roles.keys()):
        raise UsageError(f"--mask {min(unused)} names a key of a label file, and {where} has none")
    if len(samples.roles) > 1 or samples.sets:
        _leave_out_incomplete(samples)
    if len(inputs) > 1:
        splits.name_by_sources(samples)
    other_splits.find_training_labels(samples)
    other_splits.add_sibling_classes(sources, samples, _add_sources)
    samples = splits.keep_chosen(samples, where)
    if any(samples.splits):
        counts = Counter(samples.splits).items()
        report.read_as(f"Splits: {itemize((f'{split or None} {count:,}' for split, count in counts), 10)}")
    return samples


def _leave_out_incomplete(samples: Samples) -> None:
    """Reject samples that lack an image or mask field, as can happen when sources or splits differ."""
    first, advice = list(samples.roles)[:1], "choose one split with --split, or convert each SOURCE alone"
    rows = (row for row, file in enumerate(samples.files) if samples.roles.keys() != {*samples.sets.get(file, first)})
    samples.leave_out(dict.fromkeys(rows, f"it does not have {itemize(samples.roles)}, as others do ({advice})"))


def _add_sources(sources: Sequence[Source], into: Samples) -> None:
    chosen = [_choose(source, into.report) for source in sources]
    unused = (name for name in chosen[0][0].refuses if all(name in layout.refuses for layout, _ in chosen))
    into.options.refuse(unused, f"does not apply to {sources[0]}, which is read as {chosen[0][1].text}")
    for layout, group in itertools.groupby(chosen, key=lambda pair: pair[0]):
        readings = [reading for _, reading in group]
        layout.add(readings, into)
        if into.arrays and len(sources) > (len(readings) if layout.add is npz.add else 1):  # Only .npz files join.
            raise UsageError(f"{readings[0].source} holds arrays, so it must be the only SOURCE; see --append")
        into.formats.update(each.format for each in readings)
        for (format, text), alike in itertools.groupby(readings, key=lambda each: (each.format, each.text)):
            if format != "splits":
                into.report.read_as(f"Read {itemize(each.source for each in alike)} as {text} (--format {format})")


def _add_splits(readings: Sequence[Reading], into: Samples) -> None:
    wanted, others = list[Source](), list[Source]()
    for reading in readings:
        source, parts = reading.source, reading.parts
        names = splits.choose_splits((part.split or "" for part in parts), into.options, source)
        for part in parts:
            (wanted if part.split in names else others).append(part)
        splits.note_unread(source, parts, into)
    _add_sources(wanted, into)
    for part in others:
        if not (part.labels and into.categories):  # COCO's files each list all the classes, and are slow to read.
            other_splits.add_classes_of([part], part.split or "", into, _add_sources)


def _choose(source: Source, report: Report) -> tuple[Layout, Reading]:
    """Choose the reading with the highest confidence, among those that --format allows. Raise if it is in doubt."""
    layouts = [layout for layout in LAYOUTS if layout.within_splits or source.split is None]
    found = [(layout, reading) for layout in layouts for reading in layout.rate(source)]
    if not found:
        raise _nothing_to_read(source)
    found.sort(key=lambda pair: -pair[1].confidence)
    asked = source.options.format
    allowed = (asked, "splits") if asked in _FORMATS_OF_SPLITS else (asked,)
    if asked and (wanted := [pair for pair in found if pair[1].format in allowed]):
        found = wanted
    elif asked and source.split is None:  # One split may be in another format, as when it has no labels.
        raise _not_in_format(source, asked)
    best, *rivals = readings = [reading for _, reading in found]
    choices = {each.text: each.flags or ["--format", each.format] for each in readings}
    if rivals and rivals[0].confidence == best.confidence:
        raise _refusal(source, "it can be read in several ways", choices, report)
    if not asked and best.confidence <= Confidence.FOLDER_NAMES and (doubt := next(find_doubts(best), None)):
        raise _refusal(source, doubt[0], doubt[1] | choices, report)
    return found[0]


def _refusal(source: Source, problem: str, choices: Mapping[str, Sequence[str]], report: Report) -> DataError:
    lines = (f"\n  as {text}: {shlex.join([*report.command, *flags])}" for text, flags in choices.items())
    return DataError(f"cannot tell how to read {source}, since {problem}. Read it{''.join(lines)}")


def _not_in_format(source: object, format: str) -> DataError:
    return DataError(f"{source} is not in the format {format}; `chunkstore inspect` shows how it would be read")


def _nothing_to_read(source: Source) -> DataError:
    kinds = Counter(suffix_of(name) or "no suffix" for name in [*source.others, *source.tree.zarr_folders()])
    message = f"{source} holds no {FORMAT_NAMES} image"
    if kinds:
        message += f" (only {itemize(f'{count:,} {suffix}' for suffix, count in kinds.most_common())})"
    if holders := sorted(ARRAY_FILE_SUFFIXES & kinds.keys()):
        message += f"; to take an array from each file, name it as in --image 'image={{name}}{holders[0]}::ARRAY'"
    elif archives := source.ending_in(".zip", *TAR_SUFFIXES):
        message += f"; to read an archive, give it as SOURCE, as in {Entry(source.tree, archives[0])}"
    return DataError(message)
