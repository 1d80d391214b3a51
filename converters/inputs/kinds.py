"""Opening each SOURCE as the kind of input that it is."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from chunkstore.core import DataError, UsageError
from chunkstore.io import PathLike
from converters.inputs.containers.archive import is_archive, open_archive
from converters.inputs.containers.spans import Scratch
from converters.inputs.folder import Folder, local_entry
from converters.inputs.tree import Entry, Tree


class Input(NamedTuple):
    """A tree of files, or a lone file, or neither: a Zarr folder or an address."""

    name: str  # As it was given.
    scratch: Scratch  # For what can be read only in sequence.
    tree: Tree | None = None
    entry: Entry | None = None


def checked_sources(sources: Sequence[PathLike], dest: PathLike) -> list[str]:
    if not sources:
        raise UsageError("give at least one SOURCE")
    names, seen = [os.fspath(source) for source in sources], set()
    for name in (name for name in names if "://" not in name):
        path = Path(name).expanduser().resolve()
        if not path.exists():
            raise DataError(f"{name} does not exist")
        if path.is_relative_to(Path(dest).expanduser().resolve()):
            raise UsageError(f"{name} is the destination, or lies within it; convert to another path")
        if path in seen:
            raise UsageError(f"{name} is given twice")
        seen.add(path)
    return names


def open_input(name: str, scratch: Scratch) -> Input:
    path = Path(name).expanduser()
    if Folder.suits(path):
        return Input(name, scratch, tree=Folder(path))
    entry = local_entry(path) if path.is_file() else None
    if entry and is_archive(entry):
        return Input(name, scratch, tree=open_archive(entry, scratch))
    return Input(name, scratch, entry=entry)
