"""Splits: folders named train, val and test, and choosing one with --split."""

import functools
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from chunkstore.core import DataError, UsageError, listing
from chunkstore.datasets import SPLIT_FIELD, spellings_of
from converters.inputs import Entry, Input, Tree, local, stem_of, suffix_of
from converters.layouts.folder_names import are_splits, split_folder, split_in
from converters.layouts.mistaken import check_for_labels
from converters.layouts.other_splits import AddInputs, add_classes_of, labels_of
from converters.layouts.samples import Samples
from converters.layouts.scans import may_be_dicom
from converters.options import Options
from converters.report import counted

_LABELS = frozenset({".json", ".jsonl", ".ndjson", ".csv", ".tsv"})
_TEXTS = _LABELS | {".txt", ".md", ".rst", ".pdf", ".html", ".xml", ".yaml", ".yml", ".py", ".ipynb", ".cache"}


def chosen(splits: Iterable[str], options: Options, where: object) -> list[str]:
    """Those that --split asks for: all of them, without it."""
    names = list(dict.fromkeys(splits))
    if options.split is None:
        return names
    if found := spellings_of(options.split, names):
        return found
    raise UsageError(f"--split {options.split} is not among the splits of {where}: {listing(map(repr, names), 10)}")


def name_by_sources(samples: Samples) -> None:
    """Several SOURCEs that are each a split, as pets/train and pets/val are."""
    splits = {tree: split_folder(tree) for tree in {file.tree for file in samples.files}}
    if not any(samples.splits) and len(set(splits.values())) > 1 and all(splits.values()):
        samples.splits[:] = [splits[file.tree] for file in samples.files]


def narrowed(samples: Samples, where: object) -> Samples:
    """The samples of the split that is asked for. Where the layout knows of none, a label `split` tells."""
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
    names = chosen(filter(None, splits), samples.options, where)
    if all(is_kept := [split in names for split in splits]):
        return samples
    samples.records_elsewhere += labels_of(samples, (row for row, kept in enumerate(is_kept) if not kept))
    if samples.arrays:  # Two splits of one length must not resume each other.
        samples.arrays = replace(samples.arrays, identity=(samples.arrays.identity, names))
    return samples.reordered(np.flatnonzero(is_kept))


def _labelled_splits(samples: Samples) -> list[str | None]:
    array = samples.arrays.fields.get(SPLIT_FIELD) if samples.arrays else None
    if array is None or array.field.shape:
        values = [record.get(SPLIT_FIELD) for record in samples.records]
    else:
        stored, classes = array.take(np.arange(len(samples))), dict(enumerate(array.field.classes or ()))
        values = [classes.get(value) if classes else value for value in stored]
    return [None if value is None else str(value) for value in values]


def _folders(tree: Tree) -> list[str]:
    """The top folders that hold samples, if each is a split and no other may hold their labels."""
    tops = dict.fromkeys(name.partition("/")[0] for name in tree.names if "/" in name)
    if not any(map(split_in, tops)):
        return []
    inside = [name for name in tree.names if "/" in name]
    folders = dict.fromkeys(name.partition("/")[0] for name in inside if suffix_of(name) not in _TEXTS)
    if not are_splits(folders):
        return []
    if others := {_stem(name) for name in inside if name.partition("/")[0] not in folders}:
        return [] if any(_stem(name) in others for name in inside if suffix_of(name) not in _TEXTS) else list(folders)
    return list(folders)


def _stem(name: str) -> str:
    return stem_of(posixpath.basename(name))


def suits(given: Input, options: Options) -> bool:
    return given.tree is not None and bool(_folders(given.tree))


def add(inputs: Sequence[Input], into: Samples, add_inputs: AddInputs) -> None:
    """`add_inputs` reads what lies in split folders, in whichever other layout it is."""
    trees = [each.tree for each in inputs if each.tree]
    first = len(into.files)
    if any(_is_labelled_as_a_whole(tree, into.options) for tree in trees):
        add_inputs(inputs, into)
        known = {folder for tree in trees for folder in _folders(tree)}
        tops = (file.name.partition("/")[0] for file in into.files[first:])
        into.splits[first:] = [top if top in known else "" for top in tops]
        return
    parts, others = dict[Tree, tuple[Tree, str]](), list[tuple[Input, str]]()
    beside: dict[Tree, list[str]] = {}
    for given, tree in zip(inputs, trees, strict=True):
        folders = _folders(tree)
        wanted = chosen(folders, into.options, tree)
        for folder in folders:
            if not isinstance(part := tree.find(folder), Tree):
                raise DataError(f"{tree} has both a file and a folder called {folder}")
            if all(name.startswith(f"{folder}/") for name in part.names) and isinstance(
                inner := part.find(folder), Tree
            ):
                part = inner  # As Kaggle's archives unpack: train/train.
            if folder in wanted:
                parts[part] = tree, folder
            else:
                others.append((given._replace(tree=part), folder))
        beside[tree] = [name for name in tree.names if name.partition("/")[0] not in folders]
    add_inputs([inputs[0]._replace(name=str(part), tree=part) for part in parts], into)
    _name_from_the_top(into, first, parts)
    for tree, names in beside.items():
        if not any(into.records[first:]) and not any(into.objects[first:]):
            check_for_labels(tree, names, into.files[first:], into.options)
        note_passed_over(tree, names, "splits", into)
    for other, folder in others:
        add_classes_of([other], folder, into, add_inputs)


def note_passed_over(tree: Tree, names: Iterable[str], beside: str, into: Samples) -> None:
    if others := [name for name in names if not name.upper().startswith(("README", "LICENSE", "LICENCE"))]:
        into.report.note(f"{tree}: passed over {counted(len(others), 'file')} beside the {beside}: {listing(others)}")


def _is_labelled_as_a_whole(tree: Tree, options: Options) -> bool:
    """Whether the labels or the patterns speak of files by their paths from above the split folders."""
    if options.image:
        pattern = next(iter(options.image.values())).replace("\\", "/").removeprefix("./")
        names = [name for name in tree.names if "/" in name and suffix_of(name) not in _TEXTS]
        depths = {name.count("/") for name in names}
        if not suffix_of(pattern := pattern.removesuffix("/")):  # It may name the folder of a DICOM series.
            depths |= {name.count("/") - 1 for name in names if may_be_dicom(name)}
        top = pattern.partition("/")[0]
        is_from_the_top = top in _folders(tree) or "{" in top or "*" in top
        return is_from_the_top and pattern.partition("::")[0].count("/") in depths
    if options.labels not in (None, "none"):
        return bool(tree.find(str(options.labels)) or local(str(options.labels)))
    labels = [name for name in tree.names if suffix_of(name) in _LABELS and options.labels is None]
    described = {name[:-5] for name in labels if suffix_of(name) == ".json"}
    files = (name for name in tree.names if suffix_of(name) not in _TEXTS)
    has_sidecars = any(name in described or stem_of(name) in described for name in files)
    return has_sidecars or any("/" not in name for name in labels)


def _name_from_the_top(into: Samples, first: int, parts: dict[Tree, tuple[Tree, str]]) -> None:
    """So that `path` tells train/0.png from val/0.png."""

    @functools.cache
    def place(inner: Tree) -> tuple[Tree, str, str]:
        tree, split = next(parts[part] for part in parts if inner.shown.is_relative_to(part.shown))
        return tree, split, inner.shown.relative_to(tree.shown).as_posix()

    for row, file in enumerate(into.files[first:], start=first):
        tree, into.splits[row], folder = place(file.tree)
        into.files[row] = moved = Entry(tree, f"{folder}/{file.name}")
        if file in into.sets:
            into.sets[moved] = {key: tuple(f"{folder}/{n}" for n in names) for key, names in into.sets[file].items()}
    for row, where in into.skipped_at.items():
        path, reason = into.skipped[row]
        if part := next((part for part in parts if where.startswith(str(part.shown / "_")[:-1])), None):
            folder = place(part)[2]
            into.skipped[row] = f"{folder}/{path.removeprefix(f'{folder}/')}", reason
    into.skipped_at.clear()
    for file in [file for file in into.sets if file.tree in parts]:
        del into.sets[file]
