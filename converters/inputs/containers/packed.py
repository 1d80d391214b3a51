"""Files within an archive. A name is only a dictionary key here, so no path can escape the archive."""

import errno
import posixpath
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import IO, NamedTuple, NoReturn

from chunkstore.core import DataError
from converters.inputs.containers.spans import unreadable
from converters.inputs.tree import Entry, Tree, is_entered, is_hidden


class Member(NamedTuple):
    open: Callable[[], IO[bytes]]  # It must pickle.
    size: int = 0
    stamp: int = 0
    target: str | None = None  # Of a link, from the top of the archive.


def bad_member(reason: str) -> Member:
    """A member that raises only when it is read, as a broken link in a folder does."""
    return Member(partial(_refuse, reason))


def _refuse(reason: str) -> NoReturn:
    raise unreadable(reason)


def link_to(target: str) -> Member:
    return bad_member("it is a link that leads to no file in the archive")._replace(target=posixpath.normpath(target))


def plain_name(name: str) -> str:
    """A member's name without NULs and empty, `.` or `..` parts, as unzip would call the file."""
    return "/".join(part for part in name.replace("\0", "").split("/") if part not in ("", ".", ".."))


class Packed(Tree):
    def __init__(
        self, shown: Path, members: Mapping[str, Member], top: str = "", folders: Collection[str] = ()
    ) -> None:
        """The tree is the folder `top`, which is empty or ends with `/`, within the file `shown`."""
        super().__init__(shown / top)
        self._file, self._members, self._top, self._folders = shown, members, top, folders

    @cached_property
    def in_archive_order(self) -> list[str]:
        names = (name.removeprefix(self._top) for name in self._members if name.startswith(self._top))
        is_passed_over = cache(lambda folder: not all(map(is_entered, folder.split("/"))))
        paths = (name.rpartition("/") for name in names)
        return ["".join(parts) for parts in paths if not (is_passed_over(parts[0]) or is_hidden(parts[2]))]

    def walk(self) -> list[str]:
        return sorted(self.in_archive_order, key=lambda name: name.split("/"))

    def top_folders(self) -> set[str]:
        within = (name.removeprefix(self._top) for name in self._folders if name.startswith(self._top))
        return super().top_folders() | set(filter(is_entered, {name.partition("/")[0] for name in within if name}))

    def zarr_folders(self) -> list[str]:
        names = (name for name in self._members if name.startswith(self._top))
        if any(posixpath.basename(name) in ("zarr.json", ".zarray") for name in names):
            raise DataError(f"{self} holds Zarr arrays, which are not read within an archive; unpack it first")
        return []

    def find(self, name: str) -> Entry | Tree | None:
        if name.startswith("/"):
            return None
        path = posixpath.normpath(self._top + name)
        if path in self._members:
            folder, slash, last = path.rpartition("/")
            return Entry(Packed(self._file, self._members, folder + slash), last)
        top = "" if path == "." else f"{path}/"
        is_folder = any(each.startswith(top) for each in self._members)
        return Packed(self._file, self._members, top, self._folders) if is_folder else None

    def _member(self, name: str) -> Member:
        if (member := self._members.get(self._top + name)) is None:
            raise OSError(errno.ENOENT, f"{self._file} holds no such file")
        return member

    def open(self, name: str) -> IO[bytes]:
        return self._member(name).open()

    def stat(self, name: str) -> tuple[int, int]:
        member = self._member(name)
        return member.size, member.stamp

    def for_worker(self, name: str) -> Tree:
        # A name may go on to an array within its file, or be that of a series' folder.
        paths = (self._top + each for each in (name, name.rpartition("::")[0]))
        return Packed(self._file, {path: self._members[path] for path in paths if path in self._members}, self._top)
