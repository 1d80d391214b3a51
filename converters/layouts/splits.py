"""Splits: folders named train, val and test, and choosing one with --split."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from chunkstore.core import UsageError, itemize
from chunkstore.datasets import SPLIT_FIELD, spellings_of
from converters.inputs import Entry
from converters.layouts.folder_names import split_folder
from converters.layouts.other_splits import records_of
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source
from converters.layouts.tables.finding import label_files_by_split
from converters.options import Options


def rate(source: Source) -> Iterator[Reading]:
    label_files, parts = label_files_by_split(source), []
    for split in source.split_folders:
        prefix = f"{source.root}{split}/"
        if prefix not in source.folders and source.folders_in(prefix) == [split]:  # As Kaggle's archives unpack.
            prefix += f"{split}/"
        if split in label_files or not label_files:
            parts.append(source.part(prefix, split, label_files.get(split)))
    if parts:
        confidence = Confidence.ANNOTATED if label_files else Confidence.FOLDER_NAMES
        yield Reading(source, "splits", confidence, "splits, by their folders alone", ["--labels", "none"], parts=parts)


def note_unread(source: Source, parts: Sequence[Source], into: Samples) -> None:
    """Report the files that lie outside the splits that are read."""
    prefixes, labels = tuple(part.prefix for part in parts), {part.labels for part in parts}
    source.note_unread(into, {name for name in source.others if name.startswith(prefixes) or name in labels})
    left = [Entry(source.tree, name) for name in source.images if not name.startswith(prefixes)]
    into.note_left_out(left, "outside the splits with labels")


def choose_splits(splits: Iterable[str], options: Options, where: object) -> list[str]:
    """The splits that --split selects, or all of them if it is not given."""
    names = list(dict.fromkeys(splits))
    if options.split is None:
        return names
    if found := spellings_of(options.split, names):
        return found
    raise UsageError(f"--split {options.split} is not among the splits of {where}: {itemize(map(repr, names), 10)}")


def name_by_sources(samples: Samples) -> None:
    """Take splits from the names of the SOURCEs, if each is one, as pets/train and pets/val are."""
    splits = {tree: split_folder(tree) for tree in {file.tree for file in samples.files}}
    if not any(samples.splits) and len(set(splits.values())) > 1 and all(splits.values()):
        samples.splits[:] = [splits[file.tree] for file in samples.files]


def keep_chosen(samples: Samples, where: object) -> Samples:
    """Keep the samples that --split selects. If the layout has no splits, a label called `split` is used."""
    if (wanted := samples.options.split) is None:
        return samples
    splits = samples.splits
    if not any(splits):
        splits = _labelled_splits(samples)
        if not any(splits):
            raise UsageError(
                f"--split {wanted} finds no folders such as train and val, and no label 'split', in {where}"
            )
    elif None in splits:
        raise UsageError(f"--split {wanted} cannot tell the split of {samples.files[splits.index(None)]}")
    names = choose_splits(filter(None, splits), samples.options, where)
    if all(is_kept := [split in names for split in splits]):
        return samples
    samples.records_elsewhere += records_of(samples, (row for row, kept in enumerate(is_kept) if not kept))
    if samples.arrays:  # Two splits of one length must not resume each other.
        samples.arrays = replace(samples.arrays, identity=(samples.arrays.identity, names))
    return samples.reorder(np.flatnonzero(is_kept))


def _labelled_splits(samples: Samples) -> list[str | None]:
    array = samples.arrays.fields.get(SPLIT_FIELD) if samples.arrays else None
    if array is None or array.field.shape:
        values = [record.get(SPLIT_FIELD) for record in samples.records]
    else:
        stored, classes = array.take(np.arange(len(samples))), dict(enumerate(array.field.classes or ()))
        values = [classes.get(value) if classes else value for value in stored]
    return [None if value is None else str(value) for value in values]
