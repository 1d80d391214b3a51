"""All-or-nothing changes to an HDF5 file.

HDF5 rewrites its metadata in place, so a killed writer leaves a file that does not open, or opens with wrong data.
Here h5py writes through a file object that keeps changes to committed bytes in RAM. A commit saves the old bytes in a
log past the end of the file, blanks the HDF5 signature, applies the changes and restores the signature. So a file with
its signature is whole, and one without it has a log that leads back to the last commit.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chunkstore.core import DamageError, rewritten
from chunkstore.io import BackgroundSync, Blob, LocalFile, system
from chunkstore.storage.hdf5.locking import lock_for_writing

SIGNATURE = b"\x89HDF\r\n\x1a\n"
PAGE_BYTES = 4096
FIRST_WAIT_SECONDS = 3.0  # Shorter than a commit's wait for the lock, since a refusal at the start loses no work.

_BLANK = bytes(len(SIGNATURE))
_ENTRY = struct.Struct("<QI")  # A page's offset and size; its bytes follow.
_FOOTER = struct.Struct("<QI8s")  # The size of the entries, their CRC, and the magic.
_MAGIC = b"CHUNKLOG"
_END_ADDRESS = struct.Struct("<28xQ")  # In a version 2 or 3 superblock.

Pages = list[tuple[int, bytes]]


def undo_log(blob: Blob) -> Pages:
    """The pages that take a file back to its last commit, if one was interrupted."""
    if blob.size < len(_BLANK) + _FOOTER.size or blob.read(0, len(_BLANK)) != _BLANK:
        return []
    size, crc, magic = _FOOTER.unpack(blob.read(blob.size - _FOOTER.size, _FOOTER.size))
    if magic != _MAGIC:
        return []
    damaged = DamageError(f"a write to {blob.name} was interrupted, and the log that undoes it is damaged")
    start = blob.size - _FOOTER.size - size
    if start < 0 or zlib.crc32(log := blob.read(start, size)) != crc:
        raise damaged
    pages, position = [], 0
    while position + _ENTRY.size <= size:
        offset, length = _ENTRY.unpack_from(log, position)
        position += _ENTRY.size + length
        if position > size or offset + length > start:
            raise damaged
        pages.append((offset, log[position - length : position]))
    if position != size:
        raise damaged
    return pages


class RolledBack(Blob):
    """A view of a file as it was at its last commit, for readers, which must not roll the file back."""

    def __init__(self, blob: Blob, undo: Pages) -> None:
        self.name, self.size, self._blob, self._undo = blob.name, blob.size, blob, undo

    def read(self, offset: int, size: int) -> bytes:
        data = bytearray(self._blob.read(offset, size))
        for start, page in self._undo:
            low, high = max(offset, start), min(offset + size, start + len(page))
            if low < high:
                data[low - offset : high - offset] = page[low - start : high - start]
        return bytes(data)


class JournaledFile(io.RawIOBase):
    """The file object that h5py writes through. Its methods never raise, because HDF5 does not survive that."""

    def __init__(self, file: LocalFile, path: Path) -> None:
        self._file, self._path, self._fd, self._sync = file, path, file.fd, BackgroundSync()
        self._pages: dict[int, bytearray] = {}
        self._position = 0
        self._failure: OSError | None = None
        self._watched = (0, b"")
        self.watched_offset: int | None = None
        with lock_for_writing(file, path, FIRST_WAIT_SECONDS):
            self.roll_back()

    def watch_for(self, data: memoryview) -> None:
        """Note the offset at which these bytes get written. Asking HDF5 for it would walk over every chunk."""
        self._watched, self.watched_offset = (len(data), bytes(data[:64])), None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def _from_disk(self, view: memoryview, offset: int) -> None:
        try:
            count = system.read_into(self._fd, view, offset)
        except OSError as error:
            self._failure, count = error, 0
        view[count:] = bytes(len(view) - count)

    def _spans(self, start: int, stop: int) -> Iterator[tuple[int, slice, slice]]:
        """Each page of a range, with their overlap in the page and in the range."""
        for page in range(start // PAGE_BYTES, -(-stop // PAGE_BYTES) if stop > start else 0):
            base = page * PAGE_BYTES
            low, high = max(start, base), min(stop, base + PAGE_BYTES)
            yield page, slice(low - base, high - base), slice(low - start, high - start)

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        self._from_disk(view, start)
        for page, in_page, in_range in self._spans(start, start + len(view)):
            if page in self._pages:
                view[in_range] = self._pages[page][in_page]
        self._position += len(view)
        return len(view)

    def write(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        if len(view) == self._watched[0] and view[:64] == self._watched[1]:
            self.watched_offset = start
        self._position += len(view)
        self._size = max(self._size, self._position)
        protected = -(-self._committed // PAGE_BYTES) * PAGE_BYTES
        held = min(len(view), max(0, protected - start))
        if self._failure is None and held < len(view):
            try:
                system.write_at(self._fd, view[held:], start + held)
            except OSError as error:
                self._failure = error
        for page, in_page, in_range in self._spans(start, start + (len(view) if self._failure else held)):
            if page not in self._pages:
                self._pages[page] = bytearray(PAGE_BYTES)
                self._from_disk(memoryview(self._pages[page]), page * PAGE_BYTES)
            self._pages[page][in_page] = view[in_range]
        return len(view)

    def raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

    def start_sync(self, written_bytes: int) -> None:
        self._sync.start(self._fd, written_bytes)

    def commit(self) -> None:
        """Make what h5py wrote permanent. The HDF5 file must be closed, or it would be marked as in use."""
        self.raise_failure()
        self._sync.finish()
        changed = [(page * PAGE_BYTES, bytes(data)) for page, data in sorted(self._pages.items())]
        log = bytearray()
        for offset, _ in changed:
            old = self._file.read(offset, min(PAGE_BYTES, self._committed - offset))
            log += _ENTRY.pack(offset, len(old)) + old
        log += _FOOTER.pack(len(log), zlib.crc32(log), _MAGIC)
        system.write_at(self._fd, log, max(self._size, os.fstat(self._fd).st_size) + PAGE_BYTES)
        os.fsync(self._fd)
        with lock_for_writing(self._file, self._path):
            self._apply(changed)
            self._cut_at(self._size)

    def roll_back(self) -> None:
        """Return to the last commit, whoever began the changes since."""
        self._sync.wait()
        self._file.size = os.fstat(self._fd).st_size
        self._apply(undo_log(self._file))
        if not self._file.size:
            self._cut_at(0)
            return
        superblock = self._file.read(0, _END_ADDRESS.size)
        if not superblock.startswith((SIGNATURE + b"\2", SIGNATURE + b"\3")):
            raise rewritten(self._file.name)
        self._cut_at(min(self._file.size, _END_ADDRESS.unpack(superblock)[0]))

    def _apply(self, pages: Pages) -> None:
        if not pages:
            return
        system.write_at(self._fd, _BLANK, 0)
        os.fsync(self._fd)
        for offset, data in pages:
            skip = len(SIGNATURE) if offset == 0 else 0
            system.write_at(self._fd, data[skip:], offset + skip)
        os.fsync(self._fd)
        system.write_at(self._fd, SIGNATURE, 0)
        os.fsync(self._fd)

    def _cut_at(self, size: int) -> None:
        self._committed = self._size = size
        self._pages.clear()
        self._failure = None
        if os.fstat(self._fd).st_size != size:
            os.ftruncate(self._fd, size)
