"""A folder on disk."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from chunkstore.core import DataError
from chunkstore.io import PathLike, system
from converters.inputs.tree import Entry, Tree, is_entered, is_hidden, suffix_of

SMALL_BYTES = 64 * 1024  # A file of this size is read at once, in fewer system calls than `open` makes.


class Folder(Tree):
    def walk(self) -> list[str]:
        try:
            listed = list(_walk(self.shown, "", frozenset()))
        except OSError as error:
            raise DataError(f"{error.filename} cannot be read: {error.strerror}") from None
        return [name for name in listed if not name.endswith("/")]

    def zarr_folders(self) -> list[str]:
        return [name[:-1] for name in _walk(self.shown, "", frozenset()) if name.endswith("/")]

    def top_folders(self) -> set[str]:
        with os.scandir(self.absolute) as found:
            return {each.name for each in found if each.is_dir() and is_entered(each.name)}

    def find(self, name: str) -> Entry | Tree | None:
        return local(self.shown / Path(name).expanduser())

    def open(self, name: str) -> IO[bytes]:
        path = f"{self.absolute}/{name}"
        descriptor = os.open(path, os.O_RDONLY | system.BINARY)
        try:
            size = os.fstat(descriptor).st_size
            data = os.read(descriptor, size + 1) if size <= SMALL_BYTES else b""
        finally:
            os.close(descriptor)
        return io.BytesIO(data) if len(data) == size else open(path, "rb")

    def stat(self, name: str) -> tuple[int, int]:
        status = os.stat(f"{self.absolute}/{name}")
        return status.st_size, status.st_mtime_ns


def _walk(directory: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    if (real := directory.resolve()) in ancestors:  # A link that leads back up.
        return
    with os.scandir(directory) as found:  # A broken link is reported when it is read.
        kept = (child for child in found if child.is_file() or child.is_dir() or child.is_symlink())
        names = sorted(child.name + "\0" if child.is_dir() else child.name for child in kept)
    for name in names:
        folder = name.removesuffix("\0")  # No name has this mark, and it sorts before all else.
        if is_hidden(folder):
            continue
        if folder == name:
            yield prefix + name
        elif suffix_of(folder) == ".zarr":
            yield f"{prefix}{folder}/"
        else:
            yield from _walk(directory / folder, f"{prefix}{folder}/", ancestors | {real})


def local_entry(name: PathLike) -> Entry:
    """A file on disk, which need not exist."""
    path = Path(name).expanduser()
    return Entry(Folder(path.parent), path.name)


def local(name: PathLike) -> Entry | Tree | None:
    """The file or folder on disk that has this name."""
    path = Path(name).expanduser()
    return Folder(path) if path.is_dir() else local_entry(path) if path.exists() else None
