"""A folder on disk."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from chunkstore.core import DataError
from chunkstore.io import PathLike
from converters.inputs.store import is_zarr
from converters.inputs.tree import Entry, Tree, is_hidden, suffix_of


class Folder(Tree):
    @staticmethod
    def suits(path: Path) -> bool:
        return path.is_dir() and not is_zarr(path)

    def walk(self) -> list[str]:
        return [name for name in self._listed() if not name.endswith("/")]

    def zarr_folders(self) -> list[str]:
        return [name[:-1] for name in self._listed() if name.endswith("/")]

    def _listed(self) -> list[str]:
        try:
            return list(_walk(self.shown, "", frozenset()))
        except OSError as error:
            raise DataError(f"{error.filename} cannot be read: {error.strerror}") from None

    def top_folders(self) -> set[str]:
        with os.scandir(self.absolute) as found:
            return {
                each.name
                for each in found
                if each.is_dir() and not is_hidden(each.name) and suffix_of(each.name) != ".zarr"
            }

    def find(self, name: str) -> Entry | Tree | None:
        return local(self.shown / Path(name).expanduser())

    def open(self, name: str) -> IO[bytes]:
        return open(os.path.join(self.absolute, name), "rb")

    def stat(self, name: str) -> tuple[int, int]:
        status = os.stat(os.path.join(self.absolute, name))
        return status.st_size, status.st_mtime_ns


def _walk(directory: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    if (real := directory.resolve()) in ancestors:  # A link that leads back up.
        return
    with os.scandir(directory) as found:
        children = sorted((child for child in found if not is_hidden(child.name)), key=lambda child: child.name)
    for child in children:
        if child.is_dir():
            if suffix_of(child.name) == ".zarr":
                yield f"{prefix}{child.name}/"
            else:
                yield from _walk(directory / child.name, f"{prefix}{child.name}/", ancestors | {real})
        elif child.is_file() or child.is_symlink():  # A broken link is reported when it is read.
            yield prefix + child.name


def local_entry(name: PathLike) -> Entry:
    """A file on disk, which need not exist."""
    path = Path(name).expanduser()
    return Entry(Folder(path.parent), path.name)


def local(name: PathLike) -> Entry | Tree | None:
    """The file or folder on disk that has this name."""
    path = Path(name).expanduser()
    return Folder(path) if path.is_dir() else local_entry(path) if path.exists() else None
