"""The files under a source folder."""

import os
import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from chunkstore.core import DataError
from chunkstore.images import SUFFIXES

LABEL_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson", ".csv", ".tsv"})
_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"})


def suffix_of(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


@dataclass
class Folder:
    """Paths are relative to the root, with `/`, and sorted component by component."""

    root: Path
    images: list[str] = field(default_factory=list)
    label_files: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)

    @classmethod
    def walk(cls, root: Path) -> "Folder":
        folder = cls(root)
        try:
            folder._add(root, "", frozenset())
        except OSError as error:
            raise DataError(f"{error.filename} cannot be read: {error.strerror}") from None
        return folder

    def _add(self, directory: Path, prefix: str, ancestors: frozenset[Path]) -> None:
        if (real := directory.resolve()) in ancestors:  # A link that leads back up.
            return
        with os.scandir(directory) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        for entry in entries:
            name, suffix = entry.name, suffix_of(entry.name)
            if name.startswith(".") or name in _SYSTEM_NAMES or suffix == ".partial":
                continue
            if entry.is_dir():
                if suffix != ".zarr":
                    self._add(directory / name, f"{prefix}{name}/", ancestors | {real})
            elif entry.is_file() or entry.is_symlink():  # A broken link is reported when it is read.
                kind = (
                    self.images
                    if suffix in SUFFIXES
                    else self.label_files
                    if suffix in LABEL_SUFFIXES
                    else self.other_files
                )
                kind.append(prefix + name)
