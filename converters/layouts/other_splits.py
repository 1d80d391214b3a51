"""The classes of the splits that are not converted, so that a class has one index in the stores of them all."""

import contextlib
import functools
import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from chunkstore.core import ChunkstoreError
from chunkstore.datasets import SPLIT_FIELD, purpose_of
from converters.inputs import Input, Tree, local, local_entry, open_input
from converters.labels import Record, as_number, is_class_key, probe
from converters.layouts.folder_names import split_in
from converters.layouts.samples import Samples
from converters.layouts.source import Source
from converters.report import Report

AddSources = Callable[[Sequence[Source], Samples], None]

_SPELLINGS = ("train", "training", "val", "valid", "validation", "test", "testing")


def records_of(samples: Samples, rows: Iterable[int]) -> list[Record]:
    return [each for row in rows for each in (samples.records[row], *samples.objects[row])] if samples.records else []


def find_training_labels(samples: Samples) -> None:
    """Collect the training split's labels. If the layout has no splits, a label called `split` is used."""
    if samples.categories is None:
        splits = samples.splits if any(samples.splits) else [record.get(SPLIT_FIELD) for record in samples.records]
        purpose = functools.cache(purpose_of)
        rows = (row for row, split in enumerate(splits) if isinstance(split, str) and purpose(split) == "train")
        samples.classes.training += records_of(samples, rows)


class _QuietReport(Report):
    def note(self, text: str) -> None:
        pass

    read_as = note


def add_classes_of(sources: Sequence[Source], split: str, into: Samples, add_sources: AddSources) -> None:
    options = sources[0].options
    others = Samples(replace(options, skip_bad=True, split=None if sources[0].split else options.split), _QuietReport())
    with contextlib.suppress(ChunkstoreError):  # A fault in a split that was not asked for stops nothing.
        add_sources(sources, others)
    records = records_of(others, range(len(others.records))) + others.records_elsewhere
    into.add_classes(records, split)
    into.classes.folders |= others.classes.folders
    if into.categories and others.categories:
        into.categories = others.categories | into.categories


def add_sibling_classes(sources: Sequence[Source], into: Samples, add_sources: AddSources) -> None:
    """Add the classes of sibling splits: of pets/train for pets/val, or of train.csv for --labels val.csv."""
    options = into.options
    if options.classes is not None or options.append or into.classes.training or not _has_class_names(into):
        return
    if options.split is not None and purpose_of(options.split) != "train":  # Other shards have not been read.
        training = replace(options, split="train")
        add_classes_of([replace(each, options=training) for each in sources], "train", into, add_sources)
    for given in (each.given for each in sources):
        path, labels = _absolute(given.name), options.labels
        purpose = _purpose_of_path(labels or "") or _purpose_of_path(path)
        for name in (each for each in _SPELLINGS if purpose in ("val", "test") and purpose_of(each) != purpose):
            with contextlib.suppress(ChunkstoreError, OSError):
                if other := _open(_rename(path, purpose, name), path, given):
                    changed = replace(options, split=None, labels=labels and _rename(labels, purpose, name))
                    add_classes_of([Source.of(other, changed)], name, into, add_sources)


def _has_class_names(samples: Samples) -> bool:
    """Whether class indices depend on the names found. Numbers and listed classes are the same in every split."""
    options = samples.options
    if options.categorical or options.multi_label:
        return True
    pending = [("", each) for each in records_of(samples, probe(range(len(samples.records))))]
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


def _absolute(name: str) -> str:
    entry = local_entry(name)
    return posixpath.normpath((entry.tree.absolute / entry.name).as_posix())


def _split_words(parts: list[str]) -> dict[int, str]:
    """The split names in a path, by index: one within its last part (-1), and a parent folder that is one (-2)."""
    words = {at: split_in(parts[at]) for at in (-1, -2)[: len(parts)]}
    return {at: word for at, word in words.items() if word and (at == -1 or word == parts[at])}


def _purpose_of_path(path: str) -> str | None:
    return next(map(purpose_of, _split_words(path.split("/")).values()), None)


def _rename(path: str, purpose: str | None, name: str) -> str:
    """Replace the split of this `purpose` in a path by the split `name`, keeping the letter case."""
    parts = path.split("/")
    for at, word in _split_words(parts).items():
        if purpose_of(word) == purpose:
            spelled = name.upper() if word.isupper() else name.title() if word.istitle() else name
            parts[at] = parts[at].replace(word, spelled)
    return "/".join(parts)


def _open(other: str, path: str, given: Input) -> Input | None:
    """Open the path `other`, which may lie in the same archive as `given`, the input at `path`."""
    if other == path:
        return given
    if local(other):
        return open_input(other, given.scratch)
    if given.tree and isinstance(found := given.tree.find(posixpath.relpath(other, path)), Tree):  # In an archive.
        return given._replace(tree=found)
    return None
