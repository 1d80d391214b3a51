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

from chunkstore.core import Array, Indices
from chunkstore.io import system
from chunkstore.io.blobs import Blob, Location, Version
from chunkstore.pixels import Spans

MIN_MAPPED_RANGES = 32  # A file that is closed again after fewer ranges than this does not repay mapping,
MIN_MAPPED_BYTES = 4 * 1024 * 1024  # unless they are this large.
WARM_READS = 16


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

    def spans(self, offsets: Indices, sizes: Indices) -> Spans:
        stops, size = offsets + sizes, os.fstat(self.fd).st_size
        # Touching a page that was cut off kills the process, and a damaged index can ask for anything.
        if (offsets | sizes | stops | (size - stops)).min(initial=0) < 0:
            raise self.cut_short(int(stops.max()))
        if len(offsets) and self._seems_cold(int(offsets[0]), max(0, int(stops[-1]) - 1)):
            # A cold page would be waited for alone. Asked for together, they keep the disk's queue full.
            apart = offsets[1:] != stops[:-1]
            for start, stop in zip(*(offsets[np.append(True, apart)], stops[np.append(apart, True)]), strict=True):
                system.prefetch(self.fd, int(start), int(stop - start))
        if self._map is None or len(self._map) < size:
            self._ranges_read += len(offsets)
            if self._ranges_read >= MIN_MAPPED_RANGES or sizes.sum() >= MIN_MAPPED_BYTES:
                with contextlib.suppress(OSError, ValueError):  # Not every file system can map.
                    self._map = np.frombuffer(mmap.mmap(self.fd, 0, access=mmap.ACCESS_READ), np.uint8)
        if (mapped := self._map) is None or len(mapped) < size:
            return super().spans(offsets, sizes)
        return Spans.within(mapped, offsets, sizes)

    def _seems_cold(self, first: int, last: int) -> bool:
        """Asking takes two calls, so a file that has long been in memory is asked less often."""
        self._warm_reads += 1
        if self._warm_reads > WARM_READS and self._warm_reads % WARM_READS:
            return False
        if system.is_cached(self.fd, first) and system.is_cached(self.fd, last):
            return False
        self._warm_reads = 0
        return True


class LocalLocation(Location):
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
