"""Moving the folders of updated fields, and reading a store in which they may move."""

import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from chunkstore.io import system
from chunkstore.storage.manifest import ArrayRecord, FieldRecord, Manifest
from chunkstore.storage.revisions import aside_group, next_groups

T = TypeVar("T")


def aside_folder(root: Path, record: FieldRecord) -> Path:
    return root / (aside_group(record.arrays[0]) + record.path)[1:]


def move(source: Path, target: Path) -> None:
    os.rename(source, target)
    for folder in (source.parent, target.parent):
        system.sync_folder(folder)


def finish_moves(root: Path, committed: Manifest) -> None:
    """Bring each field to its usual path, and remove what an update wrote without committing it."""
    for record in committed.fields.values():
        if (aside := aside_folder(root, record)).is_dir():
            move(aside, root / record.path[1:])
        elif aside.parent.is_dir() and not (aside.parent / "zarr.json").exists():  # A group that was only begun.
            shutil.rmtree(aside.parent)
    for group in next_groups(committed):
        if (unfinished := root / group[1:]).exists():
            shutil.rmtree(unfinished)


class MovingFiles:
    """Finds an array's files even after an update has moved them aside."""

    def __init__(self, is_remote: bool) -> None:
        self._is_remote = is_remote
        self._asides: dict[str, str] = {}  # By a field's folder.

    def follow(self, records: Iterable[ArrayRecord]) -> None:
        self._asides |= {record.path.split("/")[1]: aside_group(record)[1:] for record in records if record.crc_path}

    def find(self, look: Callable[[str], T | None], key: str) -> T | None:
        """Call `look`, a method of the store's `Location`, with the key under which the file is now."""
        usual, aside = look(key), self._asides.get(key.partition("/")[0])
        if aside is None or (usual is not None and self._is_remote):  # A second look would cost a request.
            return usual
        # New values reach the usual path only after the old have moved aside, so looking aside second is safe.
        if (moved := look(f"{aside}/{key}")) is not None:
            return moved
        return look(key) if usual is None else usual
