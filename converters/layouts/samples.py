"""`Samples`, which every layout fills: a list of files or arrays, with labels that are not typed yet."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from chunkstore.core import DataError, Indices
from chunkstore.datasets import purpose_of
from converters.inputs import Arrays, Entry
from converters.labels import KnownClasses, Record
from converters.layouts.target_facts import TargetFacts
from converters.options import Options
from converters.report import Report, count_text

ARRAY_MARK = "::"  # Between the name of a file and that of an array in it.
SERIES_MARK = "/"  # After the name of a folder, which the names of its slices follow.

_NO_OBJECTS: list[Record] = []


@dataclass
class Samples:
    """`files`, `records`, `objects` and `splits` are each empty, or have an item for each sample."""

    options: Options
    report: Report
    files: list[Entry] = field(default_factory=list)  # The first image of each sample, which gives its path.
    records: list[Record] = field(default_factory=list)
    objects: list[list[Record]] = field(default_factory=list)  # Labels of which a sample has any number.
    splits: list[str | None] = field(default_factory=list)  # `list_samples` applies --split to these.
    records_elsewhere: list[Record] = field(default_factory=list)  # Of the other splits, whose classes count too.
    classes: KnownClasses = field(default_factory=KnownClasses)
    roles: dict[str, str] = field(default_factory=lambda: {"image": "image"})  # "image" or "mask", by field.
    # For each sample of several files: its first file, mapped to the names of all its files by field.
    sets: dict[Entry, dict[str, tuple[str, ...]]] = field(default_factory=dict)
    categories: dict[int, str] | None = None  # Class names by id, as in COCO. Empty if objects use names.
    targets: TargetFacts = field(default_factory=TargetFacts)
    arrays: Arrays | None = None
    formats: set[str] = field(default_factory=set)  # Those in which the sources were read.
    skipped: list[tuple[str, str]] = field(default_factory=list)

    def __len__(self) -> int:
        return self.arrays.length if self.arrays else len(self.files)

    def add(self, file: Entry, record: Record, objects: list[Record] | None = None, split: str | None = None) -> None:
        self.files.append(file)
        self.records.append(record)
        self.objects.append(_NO_OBJECTS if objects is None else objects)
        self.splits.append(split)

    def label_rows(self, records: Sequence[Record], split: str | None = None) -> None:
        """Add the records of the next rows of `arrays`."""
        self.records += records
        self.objects += [_NO_OBJECTS] * len(records)
        self.splits += [split] * len(records)

    def add_classes(self, records: Sequence[Record], split: str | None) -> None:
        """Add records that are not converted, so that their classes still get an index."""
        self.records_elsewhere += records
        if purpose_of(split or "") == "train":
            self.classes.training += records

    def name_categories(self, names: Iterable[tuple[int, str]], where: object) -> None:
        known = self.categories = self.categories or {}
        for number, name in names:
            if known.setdefault(number, name) != name:
                raise DataError(
                    f"{where}: category id {number} is both {known[number]!r} and {name!r}; "
                    "if that is in another file, add this one with --append, which matches classes by name"
                )

    def reject(self, path: str, reason: str, where: object = None) -> None:
        """Skip a sample under --skip-bad, or else raise. `where` is the faulty file, if `reason` does not name it."""
        if not self.options.skip_bad:
            prefix = f"{where}: " if where else ""
            raise DataError(f"{prefix}{reason}; fix that, or pass --skip-bad to leave it out")
        self.skipped.append((path, reason))

    def leave_out(self, reasons: Mapping[int, str]) -> None:
        """Reject samples that were added, by their rows."""
        for row, reason in sorted(reasons.items()):
            if not self.files:  # The labels of arrays cannot be skipped.
                raise DataError(f"sample {row}: {reason}")
            self.reject(self.files[row].name, reason, self.files[row])
        self.remove(reasons)

    def remove(self, rows: Collection[int]) -> None:
        lists: list[list[Any]] = [self.files, self.records, self.objects, self.splits] if rows else []
        for items in lists:
            items[:] = [item for row, item in enumerate(items) if row not in rows]

    def note_left_out(self, images: Collection[Entry], why: str) -> None:
        if images:
            self.report.note(f"left out {count_text(len(images), 'image')} {why}, such as {next(iter(images))}")

    def files_of(self, key: str, row: int) -> list[Entry]:
        """The files of one field of a sample: one file, or the layers of a stack."""
        first = self.files[row]
        return [Entry(first.tree, name) for name in self.sets[first][key]] if first in self.sets else [first]

    def reorder(self, order: Indices) -> "Samples":
        def take(items: list[Any]) -> list[Any]:
            return items and [items[row] for row in order.tolist()]

        is_in_order = (np.diff(order) > 0).all()  # Shuffling loses the boundaries between appends.
        arrays = self.arrays and replace(
            self.arrays,
            fields={key: array.reorder(order) for key, array in self.arrays.fields.items()},
            length=len(order),
            rows_per_chunk=1,
            appended_at=tuple(np.searchsorted(order, self.arrays.appended_at).tolist()) if is_in_order else (),
        )
        lists = {name: take(getattr(self, name)) for name in ("files", "records", "objects", "splits")}
        return replace(self, arrays=arrays, **lists)  # type: ignore[arg-type]
