"""`Source`, an input with its files classified, and `Reading`, one way in which a layout could read it."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from chunkstore.core import itemize
from chunkstore.exporting import DESCRIPTION
from chunkstore.formats import SUFFIXES
from converters.inputs import Entry, Input, Tree, local, stem_of, suffix_of
from converters.layouts.folder_names import are_splits, is_image_folder, split_folder, split_in
from converters.layouts.patterns import patterns_of
from converters.layouts.samples import Samples
from converters.layouts.scans import Scans
from converters.options import Options

# Files that describe a data set as a whole, and need no note.
_ABOUT = re.compile(rf"(readme|licen[sc]e).*|dataset\.json|{DESCRIPTION}", re.I)


class Confidence(IntEnum):
    """How sure a layout is that it can read a source. The highest wins, and a tie is an error."""

    POSSIBLE = 0  # Only an option chooses it.
    PLAIN = 1  # The images are arranged as the format expects, with no other evidence.
    FOLDER_NAMES = 2  # Folders are called train and val.
    MATCHED = 3  # Masks have the names of the images, or a file below the top names them.
    ANNOTATED = 4  # The format's own annotation files are there.
    STATED = 5  # An option, or a label file at the top, says so.
    CERTAIN = 6  # The files are of the format's own kind, as Parquet files are.


class Reading(NamedTuple):
    """One way to read a source."""

    source: "Source"
    format: str  # The name that --format takes.
    confidence: Confidence
    text: str  # Completes "Read SOURCE as ...".
    flags: Sequence[str] = ()  # The options that choose it, where --format is not enough.
    labels: Entry | Tree | None = None
    parts: Sequence["Source"] = ()  # Splits, each of which is then read in its own format.


@dataclass
class Source:
    """An input, or one split of it, with its files divided into images and others. Names are relative to the input."""

    given: Input
    options: Options
    images: list[str]  # Including NIfTI and DICOM files.
    others: list[str]
    scans: Scans
    prefix: str = ""  # The split's folder, with a final slash.
    split: str | None = None
    labels: str | None = None  # The split's label file, if that lies outside its folder.

    @classmethod
    def of(cls, given: Input, options: Options) -> "Source":
        images, others, scans = list[str](), list[str](), Scans()
        if given.tree:
            for name in given.tree.names:
                (images if suffix_of(name) in SUFFIXES else others).append(name)
            if found := scans.find(given.tree, others, patterns_of(options), options.slices):
                images = sorted([*images, *found], key=lambda name: name.split("/"))
                others = [name for name in others if name not in found]
        return cls(given, options, images, others, scans)

    def part(self, prefix: str, split: str, labels: str | None) -> "Source":
        images, others = ([name for name in names if name.startswith(prefix)] for names in (self.images, self.others))
        return replace(self, images=images, others=others, prefix=prefix, split=split, labels=labels)

    def __str__(self) -> str:
        return str(Entry(self.tree, self.prefix)) if self.prefix else self.given.name

    @property
    def tree(self) -> Tree:
        assert self.given.tree is not None
        return self.given.tree

    @property
    def suffix(self) -> str:
        """The suffix of a source that is one file, and otherwise ""."""
        return suffix_of(self.given.entry.name) if self.given.entry else ""

    def ending_in(self, *endings: str) -> list[str]:
        return [name for name in self.others if name.lower().endswith(endings)]

    def find(self, name: str) -> Entry | Tree | None:
        """Find a path that an option gives: in the source, or else in the working folder."""
        return self.tree.find(posixpath.join(self.prefix, name)) or local(name)

    @cached_property
    def samples(self) -> list[str]:
        """The images, with each DICOM series as the name of its folder."""
        return self.scans.join_series(self.tree, self.images) if self.images else []

    @cached_property
    def folders(self) -> set[str]:
        """The folders that hold samples, each with a final slash."""
        return {name[: name.rfind("/") + 1] for name in self.samples}

    @cached_property
    def root(self) -> str:
        """The folder that holds the splits or classes. Lone wrapper folders are skipped, but not a lone class."""
        root, is_split = self.prefix, self.split or split_folder(self.tree)
        while root not in self.folders and len(inner := self.folders_in(root)) == 1:
            name = inner[0]
            if not is_image_folder(name) and (is_split or are_splits(inner) or f"{root}{name}/" in self.folders):
                break
            root += f"{name}/"
        return root

    def folders_in(self, parent: str) -> list[str]:
        """The names of the subfolders of `parent` that hold samples at any depth."""
        inner = (folder.removeprefix(parent) for folder in self.folders if folder.startswith(parent))
        return sorted({folder.partition("/")[0] for folder in inner} - {""})

    @cached_property
    def split_folders(self) -> list[str]:
        """The folders in `root`, if they are splits."""
        is_export = self.options.labels and DESCRIPTION in self.others  # Its labels have any split that was stored.
        names = self.folders_in(self.root) if self.images and self.split is None and not is_export else []
        return names if are_splits(names) else []

    @cached_property
    def has_classes(self) -> bool:
        """Whether samples lie in several folders that could be classes, unlike `train` or `images`."""
        names = {name for folder in self.folders for name in folder.removeprefix(self.root).split("/") if name}
        return sum(not (is_image_folder(name) or split_in(name)) for name in names - {*self.split_folders}) > 1

    def mark_splits(self, into: Samples, first: int) -> None:
        """Set the split of each sample from row `first` on, from its folder."""
        names = {name: name for name in self.split_folders}
        for row in range(first, len(into.files)) if names or self.split else ():
            if (file := into.files[row]).tree is self.tree and file.name.startswith(self.prefix):
                into.splits[row] = self.split or names.get(file.name.removeprefix(self.root).partition("/")[0], "")

    @cached_property
    def named_after_images(self) -> set[str]:
        """The non-image files that are named after an image, such as a.xml and a.png.json for a.png."""
        by_stem: dict[str, list[str]] = {}
        for name in self.others:
            by_stem.setdefault(stem_of(posixpath.basename(name)), []).append(name)
        bases = map(posixpath.basename, self.images if by_stem else ())
        return {name for base in bases for stem in (base, stem_of(base)) for name in by_stem.pop(stem, ())}

    def note_unread(self, into: Samples, read: Collection[str] = ()) -> None:
        given = {posixpath.basename(str(each)) for each in (self.options.labels, self.options.classes)}
        unread = (name for name in self.others if name not in read and posixpath.basename(name) not in given)
        if others := [name for name in unread if not _ABOUT.fullmatch(posixpath.basename(name))]:
            kinds = Counter(suffix_of(name) or "no suffix" for name in others).most_common()
            counts = itemize(f"{count:,} {suffix}" for suffix, count in kinds)
            into.report.note(f"{self}: passed over other files ({counts}), such as {others[0]}")
