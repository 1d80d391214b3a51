"""Opening each SOURCE as the kind of input that it is."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from chunkstore.core import DataError, UsageError
from chunkstore.io import PathLike, shown_address
from converters.inputs.containers.archive import is_archive, open_archive
from converters.inputs.containers.spans import Scratch
from converters.inputs.folder import Folder, local_entry
from converters.inputs.store import is_zarr
from converters.inputs.tree import Entry, Tree


class Input(NamedTuple):
    """An opened SOURCE. A folder or archive has a `tree`, a lone file an `entry`, and a Zarr folder or URL neither."""

    name: str  # As it was given, but without credentials.
    scratch: Scratch  # For what can be read only in sequence.
    tree: Tree | None = None
    entry: Entry | None = None
    address: str = ""  # Of a store, as it was given.


def check_sources(sources: Sequence[PathLike], dest: PathLike | None) -> list[str]:
    if not sources:
        raise UsageError("give at least one SOURCE")
    names, seen = [os.fspath(source) for source in sources], set()
    for name in (name for name in names if "://" not in name):
        path = Path(name).expanduser().resolve()
        if not (path.exists() or _archive_above(path)):
            raise DataError(f"{name} does not exist")
        if dest is not None and path.is_relative_to(Path(dest).expanduser().resolve()):
            raise UsageError(f"{name} is the destination, or lies within it; convert to another path")
        if path in seen:
            raise UsageError(f"{name} is given twice")
        seen.add(path)
    return names


def _archive_above(path: Path) -> Path | None:
    file = next((each for each in path.parents if each.is_file()), None)
    return file if file and is_archive(local_entry(file)) else None


def _open_within(file: Path, inner: str, scratch: Scratch) -> Tree:
    """Open a folder, or a nested archive, at the path `inner` of an archive."""
    archive = open_archive(local_entry(file), scratch)
    found = archive.whole.find(inner) or archive.find(inner)
    if isinstance(found, Entry) and is_archive(found):
        return open_archive(found, scratch)
    if not isinstance(found, Tree):
        raise DataError(f"{file} has no folder {inner!r}; give the archive itself, or a folder in it, as SOURCE")
    return found


def open_input(name: str, scratch: Scratch) -> Input:
    path = Path(name).expanduser()
    if "://" not in name and (file := _archive_above(path)):
        return Input(name, scratch, tree=_open_within(file, path.relative_to(file).as_posix(), scratch))
    if path.is_file() and path.suffix.lower() in (".rar", ".7z", ".zst"):
        raise DataError(f"{name} is an archive of a kind that is not read; unpack it, and give its folder as SOURCE")
    if path.is_dir() and not is_zarr(path):
        return Input(name, scratch, tree=Folder(path))
    entry = local_entry(path) if path.is_file() else None
    if entry and is_archive(entry):
        return Input(name, scratch, tree=open_archive(entry, scratch))
    return Input(shown_address(name), scratch, entry=entry, address=name)
