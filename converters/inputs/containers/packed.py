"""Files within an archive. A name is only a dictionary key here, so no path can escape the archive."""

import copy
import errno
import posixpath
from collections.abc import Collection, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from chunkstore.core import DataError
from converters.inputs.containers.spans import Span, unreadable
from converters.inputs.tree import Entry, Tree, is_entered, is_hidden

MAX_LINKS = 40  # In one chain, as in Linux.


class Member(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def stamp(self) -> int: ...

    def open(self) -> IO[bytes]: ...


class Plain(NamedTuple):
    span: Span
    stamp: int

    @property
    def size(self) -> int:
        return self.span.size

    def open(self) -> IO[bytes]:
        return self.span.open()


class Unreadable(NamedTuple):
    """A member that raises only when it is read, as a broken link in a folder does."""

    reason: str
    target: str | None = None  # Of a link, from the top of the archive.
    size: int = 0
    stamp: int = 0

    def open(self) -> IO[bytes]:
        raise unreadable(self.reason)


def link_to(target: str) -> Unreadable:
    return Unreadable("it is a link that leads to no file in the archive", posixpath.normpath(target))


def plain_name(name: str) -> str:
    """A member's name without NULs and empty, `.` or `..` parts, as unzip would call the file."""
    return "/".join(part for part in name.replace("\0", "").split("/") if part not in ("", ".", ".."))


class Contents:
    """An archive's files, gathered in its own order."""

    def __init__(self) -> None:
        self._members: dict[str, Member] = {}
        self.folders: set[str] = set()  # Those that have an entry of their own.

    def add(self, name: str, member: Member) -> None:
        if name := plain_name(name):
            twice = Unreadable("the archive holds several files of that name")
            self._members[name] = twice if name in self._members else member

    def members(self) -> dict[str, Member]:
        return {name: self._follow_links(member) for name, member in self._members.items()}

    def _follow_links(self, member: Member) -> Member:
        for _ in range(MAX_LINKS):
            if not isinstance(member, Unreadable) or member.target not in self._members:
                break
            member = self._members[member.target]
        return member


class Packed(Tree):
    def __init__(
        self, shown: Path, members: Mapping[str, Member], top: str = "", folders: Collection[str] = ()
    ) -> None:
        """The tree is the folder `top`, which is empty or ends with `/`, within the file `shown`."""
        super().__init__(shown / top)
        self._file, self._members, self._top, self._folders = shown, members, top, folders

    def __getstate__(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in ("shown", "absolute", "_file", "_members", "_top")} | {"_folders": ()}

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
        alone = copy.copy(self)
        # A name may go on to an array within its file, or be that of a series' folder.
        paths = (self._top + each for each in (name, name.rpartition("::")[0]))
        alone._members = {path: self._members[path] for path in paths if path in self._members}
        return alone
