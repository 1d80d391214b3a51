"""Moving the folders of updated fields, and reading a store in which they may move."""

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from chunkstore.core import StoreError
from chunkstore.io import Blob, Location, Version, system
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


class FollowingLocation(Location):
    """A `Location` that still finds an array's files after an update has moved them aside."""

    def __init__(self, location: Location) -> None:
        self.name, self.is_remote, self.can_list = location.name, location.is_remote, location.can_list
        self._location = location
        self._asides: dict[str, str] = {}  # By a field's folder.

    def follow(self, records: Iterable[ArrayRecord]) -> None:
        self._asides |= {record.path.split("/")[1]: aside_group(record)[1:] for record in records if record.crc_path}

    def _locate(self, find: Callable[[str], T | None], key: str) -> T | None:
        usual, aside = find(key), self._asides.get(key.partition("/")[0])
        if aside is None or (usual is not None and self.is_remote):  # A second look would cost a request.
            return usual
        # New values reach the usual path only after the old have moved aside, so looking aside second is safe.
        if (moved := find(f"{aside}/{key}")) is not None:
            return moved
        return find(key) if usual is None else usual

    def file(self, key: str = "") -> Blob | None:
        return self._locate(self._location.file, key)

    def whole_file(self, key: str) -> Blob | None:
        return self._locate(self._location.whole_file, key)

    def version(self, key: str) -> Version | None:
        return self._locate(self._location.version, key)

    def names(self, key: str, folders_only: bool = False) -> Iterable[str]:
        return self._location.names(key, folders_only)

    def zarr_path(self, key: str) -> Any:
        return self._location.zarr_path(key)

    def each(self, work: Callable[[T], object], items: Sequence[T]) -> None:
        self._location.each(work, items)

    def explain(self, error: Exception) -> StoreError:
        return self._location.explain(error)
