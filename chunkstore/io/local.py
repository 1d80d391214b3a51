"""Files and folders on a local disk."""

import contextlib
import mmap
import os
import stat
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import Array, Indices, ranges
from chunkstore.io import system
from chunkstore.io.blobs import Blob, Place, Version

MIN_MAPPED_RANGES = 32  # A file that is closed again after fewer ranges than this does not repay mapping.
WARM_READS = 16
TINY_RANGE_BYTES = 128  # Up to this size, indexing each byte costs less than a call for each range.


def _version(found: os.stat_result) -> Version:
    return Version(found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def file_version(file: str | Path, folder: int | None = None) -> Version | None:
    """None if there is no such file."""
    try:
        found = os.stat(file, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return _version(found) if stat.S_ISREG(found.st_mode) else None


class LocalFile(Blob):
    """Closes with its last reference, because closing under a reading thread could hand that thread another file."""

    def __init__(self, name: str, fd: int) -> None:
        self.name, self.fd = name, fd
        weakref.finalize(self, os.close, fd).atexit = False
        self.size = os.fstat(fd).st_size
        self._map: Array | None = None
        self._ranges_read = self._warm_reads = 0

    def read(self, offset: int, size: int) -> bytes:
        # A damaged index can ask for anything, so look at the file before allocating.
        if offset < 0 or size < 0 or (offset + size > self.size and offset + size > os.fstat(self.fd).st_size):
            raise self.cut_short(offset + size)
        data = system.read_at(self.fd, size, offset)
        if len(data) == size:
            return data
        if not data:
            raise self.cut_short(offset + size)
        return data + self.read(offset + len(data), size - len(data))

    def version(self) -> Version:
        return _version(os.fstat(self.fd))

    def read_many(self, offsets: Indices, sizes: Indices) -> Iterable[Any]:
        if (mapped := self.mapped(offsets, sizes)) is None:
            return super().read_many(offsets, sizes)
        view = mapped.data
        return [view[start:stop] for start, stop in zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True)]

    def read_into(self, offsets: Indices, sizes: Indices, out: Array, starts: Indices) -> None:
        mapped, total = self.mapped(offsets, sizes), int(sizes.sum())
        if mapped is not None and total <= TINY_RANGE_BYTES * len(offsets):
            out[ranges(starts, sizes)] = mapped[ranges(offsets, sizes)]
            return
        for offset, size, start in zip(offsets.tolist(), sizes.tolist(), starts.tolist(), strict=True):
            if mapped is not None:
                out[start : start + size] = mapped[offset : offset + size]
            elif not 0 <= offset < 2**62 or system.read_into(self.fd, out.data[start : start + size], offset) < size:
                raise self.cut_short(offset + size)

    def mapped(self, offsets: Indices, sizes: Indices | int) -> Array | None:
        self._ranges_read += len(offsets)
        if len(offsets) < (2 if self._map is None else 1):
            return None
        stops = offsets + sizes
        end = int(stops.max())
        # Touching a page that was cut off kills the process, whereas a call reports it.
        if offsets.min() < 0 or (stops < offsets).any() or end > os.fstat(self.fd).st_size:
            return None
        if self._seems_cold(int(offsets[0]), int(stops[-1]) - 1):
            # A cold page would be waited for alone. Asked for together, they keep the disk's queue full.
            for start, stop in zip(offsets.tolist(), stops.tolist(), strict=True):
                system.prefetch(self.fd, start, stop - start)
        if (self._map is None or end > len(self._map)) and self._ranges_read >= MIN_MAPPED_RANGES:
            with contextlib.suppress(OSError, ValueError):  # Not every file system can map.
                self._map = np.frombuffer(mmap.mmap(self.fd, 0, access=mmap.ACCESS_READ), np.uint8)
        return self._map if self._map is not None and end <= len(self._map) else None

    def _seems_cold(self, first: int, last: int) -> bool:
        """Asking takes two calls, so a file that has long been in memory is asked less often."""
        self._warm_reads += 1
        if self._warm_reads > WARM_READS and self._warm_reads % WARM_READS:
            return False
        if system.is_cached(self.fd, first) and system.is_cached(self.fd, last):
            return False
        self._warm_reads = 0
        return True


class LocalPlace(Place):
    """A folder is held by its descriptor, so that a store put in its place later is never read by mistake."""

    def __init__(self, path: Path, name: str) -> None:
        self.name, self.path = name, path.resolve()
        self.folder = system.open_folder(self.path) if self.path.is_dir() else None
        if self.folder is not None:
            weakref.finalize(self, os.close, self.folder).atexit = False

    def file(self, key: str = "") -> Blob | None:
        path = self.path / key if self.folder is None else key or "."
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            fd = os.open(path, os.O_RDONLY | system.BINARY | getattr(os, "O_NONBLOCK", 0), dir_fd=self.folder)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            if (self.path / key).is_dir():  # How Windows answers for a folder.
                return None
            raise
        file = LocalFile(f"{self.name}/{key}" if key else self.name, fd)
        return file if stat.S_ISREG(os.fstat(fd).st_mode) else None

    def version(self, key: str) -> Version | None:
        return file_version(self.path / key if self.folder is None else key, self.folder)

    def names(self, key: str, folders_only: bool = False) -> Iterable[str]:
        with os.scandir(self.path / key) as entries:
            return [entry.name for entry in entries if not folders_only or entry.is_dir()]

    def zarr_path(self, key: str) -> Any:
        from zarr.storage import LocalStore, StorePath

        return StorePath(LocalStore(self.path / key, read_only=True))
