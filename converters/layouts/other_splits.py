"""The classes of the splits that are not converted, so that a class has one index in the stores of them all."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from chunkstore.core import ChunkstoreError
from chunkstore.datasets import SPLIT_FIELD, purpose_of
from converters.inputs import Input, Tree, open_input
from converters.labels import Record, as_number, is_class_key, probed
from converters.layouts.folder_names import purpose_in, split_folder, split_in
from converters.layouts.samples import Samples
from converters.report import Report

AddInputs = Callable[[Sequence[Input], Samples], None]

_SPELLINGS = ("train", "training", "val", "valid", "validation", "test", "testing")


def labels_of(samples: Samples, rows: Iterable[int]) -> list[Record]:
    return [each for row in rows for each in (samples.records[row], *samples.objects[row])] if samples.records else []


def find_training_labels(samples: Samples) -> None:
    """Where the layout knows of no splits, a label `split` tells."""
    if samples.categories is None:
        splits = samples.splits if any(samples.splits) else [record.get(SPLIT_FIELD) for record in samples.records]
        purpose = functools.cache(purpose_of)
        rows = (row for row, split in enumerate(splits) if isinstance(split, str) and purpose(split) == "train")
        samples.classes.training += labels_of(samples, rows)


class _Silence(Report):
    def note(self, text: str) -> None:
        pass


def add_classes_of(
    inputs: Sequence[Input], name: str, into: Samples, add_inputs: AddInputs, **changed: str | None
) -> None:
    """`inputs` hold the split `name`, and are read with the `changed` options."""
    others = Samples(replace(into.options, skip_bad=True, **{"split": None} | changed), _Silence())  # type: ignore[arg-type]
    with contextlib.suppress(ChunkstoreError):  # A fault in a split that was not asked for stops nothing.
        add_inputs(inputs, others)
    records = labels_of(others, range(len(others.records))) + others.records_elsewhere
    into.add_classes(records, name)
    into.classes.folders |= others.classes.folders
    if into.categories and others.categories:
        into.categories = others.categories | into.categories


def add_sibling_classes(inputs: Sequence[Input], into: Samples, add_inputs: AddInputs) -> None:
    """For pets/val, those of pets/train and pets/test; and for --labels val.csv, those of train.csv."""
    options = into.options
    if options.classes is not None or options.append or into.classes.training or not _has_class_names(into):
        return
    if options.split is not None and purpose_of(options.split) != "train":  # Other shards have not been read.
        add_classes_of(inputs, "train", into, add_inputs, split="train")
    for given in inputs:
        path, labels = Path(os.path.abspath(os.path.expanduser(given.name))), options.labels
        purpose = _purpose_of_labels(Path(labels or "")) or purpose_in(split_folder(path) or "")
        for name in _SPELLINGS if purpose in ("val", "test") else ():
            other_path, other_labels = _renamed(path, purpose, name), labels and _renamed(Path(labels), purpose, name)
            if purpose_of(name) != purpose and (other := _opened(other_path, path, given)):
                add_classes_of([other], name, into, add_inputs, labels=other_labels and str(other_labels))


def _has_class_names(samples: Samples) -> bool:
    """Whether the indices depend on which names there are. Numbers and listed classes are the same in any split."""
    options = samples.options
    if options.categorical or options.multi_label:
        return True
    pending = [("", each) for each in labels_of(samples, probed(range(len(samples.records))))]
    for prefix, record in pending:
        for key, value in ((prefix + key, value) for key, value in record.items()):
            if key == "labels" and samples.categories == {}:
                return True
            if isinstance(value, dict):
                pending.append((f"{key}.", value))
            elif is_class_key(options.rename.get(key, key)) and key not in samples.classes.listed:
                labels = value if isinstance(value, list) else [value]
                is_folder = isinstance(value, str) and value in samples.classes.folders
                if is_folder or any(isinstance(label, str) and as_number(label) is None for label in labels):
                    return True
    return False


def _purpose_of_labels(path: Path) -> str | None:
    return purpose_in(path.name) or (purpose_of(path.parent.name) if path.parent.name.lower() in _SPELLINGS else None)


def _renamed(path: Path, purpose: str | None, name: str) -> Path:
    """With the split `name`, in the same letter case, for one of this purpose in its own name or as its folder."""
    parts = list(path.parts)
    for at in range(len(parts))[-2:]:
        if (
            (word := split_in(parts[at]))
            and purpose_of(word) == purpose
            and (at == len(parts) - 1 or word == parts[at])
        ):
            spelled = name.upper() if word.isupper() else name.title() if word.istitle() else name
            parts[at] = parts[at].replace(word, spelled)
    return Path(*parts)


def _opened(other: Path, path: Path, given: Input) -> Input | None:
    """`given` is what lies at `path`."""
    if other == path:
        return given
    with contextlib.suppress(ChunkstoreError, OSError):
        if other.exists():
            return open_input(str(other), given.scratch)
        if given.tree and isinstance(found := given.tree.find(os.path.relpath(other, path)), Tree):  # In an archive.
            return given._replace(tree=found)
    return None
