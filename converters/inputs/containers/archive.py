"""A zip or tar file, as the folder that it would unpack into."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from chunkstore.core import DataError
from converters.inputs.containers.packed import Member, Packed, bad_member, plain_name
from converters.inputs.containers.spans import PIECE_BYTES, OnDisk, Scratch, Span
from converters.inputs.containers.tars import is_tar, tar_members
from converters.inputs.containers.zips import zip_members
from converters.inputs.folder import Folder
from converters.inputs.tree import Entry, Tree

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_LINKS = 40  # In one chain, as in Linux.

_ZIP = b"PK\3\4"
_START_BYTES = 512
_TWICE = bad_member("the archive holds several files of that name")


class Archive(Packed):
    """If everything lies in one top folder, that folder is the root. `whole` is the archive from its real root."""

    def __init__(self, shown: Path, listed: Iterable[tuple[str, Member | None]], is_tar: bool) -> None:
        """`listed` is in the archive's own order, with None for a folder that has an entry of its own."""
        members, folders = dict[str, Member](), set[str]()
        for name, member in listed:
            if member is None:
                folders.add(plain_name(name))
            elif name := plain_name(name):
                members[name] = _TWICE if name in members else member
        for name in members:
            for _ in range(MAX_LINKS):
                if (target := members[name].target) not in members:
                    break
                members[name] = members[target]
        self.whole, self.is_tar, self.lists_folders = Packed(shown, members, "", folders), is_tar, bool(folders)
        tops = {"".join(name.partition("/")[:2]) for name in self.whole.in_archive_order}
        super().__init__(shown, members, min(tops) if len(tops) == 1 and min(tops).endswith("/") else "", folders)

    def find(self, name: str) -> Entry | Tree | None:
        return super().find(name) or self.whole.find(name)


@contextlib.contextmanager
def reading(entry: Entry) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{entry} cannot be read: {error.strerror or error}") from None


def span_of(entry: Entry, scratch: Scratch) -> Span:
    """A file as a `Span` for random access. One inside an archive is copied to the scratch file first."""
    if isinstance(entry.tree, Folder):
        return Span(OnDisk(entry.real), 0, entry.stat()[0])
    with entry.open() as file:
        return scratch.add(iter(partial(file.read, PIECE_BYTES), b""))


def is_archive(entry: Entry) -> bool:
    """Recognise a zip or tar by its suffix or, since a download may have none, by its first bytes."""
    if (name := entry.name.lower()).endswith((".zip", *TAR_SUFFIXES)):
        return True
    with reading(entry), entry.open() as file:
        start = file.read(_START_BYTES)
    return is_tar(start) or (start.startswith(_ZIP) and not name.endswith(".npz"))


def open_archive(entry: Entry, scratch: Scratch) -> Archive:
    shown = entry.tree.shown / entry.name
    with reading(entry):
        span = span_of(entry, scratch)
        start = span.start(_START_BYTES)
        if not is_tar(start) and (start.startswith(_ZIP) or entry.name.lower().endswith((".zip", ".npz"))):
            return Archive(shown, zip_members(span, shown, scratch.encoding), False)
        # Tar keeps no checksum of a file, and its times are often all alike.
        return Archive(shown, tar_members(span, entry.stat()[1], shown, scratch), True)
