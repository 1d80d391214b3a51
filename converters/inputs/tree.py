"""`Tree`, the interface of a folder or an archive, and `Entry`, one file in it."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"})


def suffix_of(name: str) -> str:
    """The lower-case suffix with its dot, including `.nii.gz`. It is faster than `posixpath.splitext`."""
    stem, dot, suffix = name.rpartition("/")[2].lstrip(".").rpartition(".")
    suffix = suffix.lower()
    return ".nii.gz" if suffix == "gz" and stem[-4:].lower() == ".nii" else dot and dot + suffix


def stem_of(name: str) -> str:
    suffix = suffix_of(name)
    return name.rsplit(".", suffix.count("."))[0]


def is_hidden(component: str) -> bool:
    return component.startswith(".") or component in _SYSTEM_NAMES or component.lower().endswith(".partial")


def is_entered(folder: str) -> bool:
    """Whether a walk goes into the folder of this name."""
    return not is_hidden(folder) and suffix_of(folder) != ".zarr"


class Tree(ABC):
    """Files by name. Threads read it at once, and it is pickled for workers on other machines."""

    def __init__(self, shown: Path) -> None:
        self.shown = shown  # What messages call it.
        self.absolute = shown.absolute()

    @abstractmethod
    def walk(self) -> list[str]:
        """The names of the files that are not hidden, with `/`, sorted component by component."""

    @abstractmethod
    def find(self, name: str) -> "Entry | Tree | None":
        """A file, or a folder as a tree of its own."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]:
        """Open a seekable file, or raise `OSError`."""

    @abstractmethod
    def stat(self, name: str) -> tuple[int, int]:
        """The file's size, and a stamp that changes when the file does; or an `OSError`."""

    def for_worker(self, name: str) -> "Tree":
        """As little of the tree as another machine needs to read this file."""
        return self

    def top_folders(self) -> set[str]:
        """The names of the top-level folders, including empty ones if this kind of tree records them."""
        return {name.partition("/")[0] for name in self.names if "/" in name}

    def zarr_folders(self) -> list[str]:
        """The .zarr folders on disk, which `walk` does not enter."""
        return []

    @cached_property
    def names(self) -> list[str]:
        return self.walk()

    @cached_property
    def real(self) -> Path:
        return self.absolute.resolve()

    def __str__(self) -> str:
        return str(self.shown)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "names"}  # A worker is told which to read.


class Entry(NamedTuple):
    """One file of a tree."""

    tree: Tree
    name: str

    def open(self) -> IO[bytes]:
        return self.tree.open(self.name)

    def stat(self) -> tuple[int, int]:
        return self.tree.stat(self.name)

    @property
    def real(self) -> Path:
        return (self.tree.absolute / self.name).resolve()

    def __str__(self) -> str:
        return str(self.tree.shown / self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self.tree.for_worker(self.name), self.name)

    def __repr__(self) -> str:
        return repr(str(self.tree.absolute / self.name))
