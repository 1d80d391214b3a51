"""Files and folders on a local disk."""

import contextlib
import os
import stat
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from chunkstore.core import Array, Indices
from chunkstore.io import system
from chunkstore.io.blobs import Blob, Location, Version
from chunkstore.io.cache import Quota
from chunkstore.pixels import Spans

MIN_MAPPED_RANGES = 32  # A file that is closed again after fewer ranges than this does not repay mapping,
MIN_MAPPED_BYTES = 4 * 1024 * 1024  # unless they are this large.
WARM_READS = 16
# Open stores may use these fractions of the limit on open files. Folders get more, as a file can be mapped instead.
FILES_SHARE, FOLDERS_SHARE = 1 / 8, 1 / 4

_kept_descriptors = Quota()


def _version(found: os.stat_result) -> Version:
    return Version(found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def file_version(file: str | Path, folder: int | None = None) -> Version | None:
    """The file's version, or None if there is no such regular file."""
    try:
        found = os.stat(file, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return _version(found) if stat.S_ISREG(found.st_mode) else None


class _Descriptor:
    """A descriptor closed by its last reference. Closing sooner could give a reading thread another file's bytes."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # Modules may be gone when Python exits.
        close(self.fd)

    def may_be_kept(self, share: float) -> bool:
        return _kept_descriptors.take(self, 1, int(system.open_file_limit() * share))


class LocalFile(Blob):
    """A local file. Given `reopen`, which opens its path again, it can close its descriptor and keep only an mmap."""

    def __init__(self, name: str, fd: int, reopen: Callable[[], int] | None = None) -> None:
        self.name, self._reopen = name, reopen
        self._kept: _Descriptor | None = _Descriptor(fd)
        self._status = os.fstat(fd)
        self.size, self.is_regular = self._status.st_size, stat.S_ISREG(self._status.st_mode)
        self._map: Array | None = None
        self._ranges_read = self._warm_reads = 0

    @property
    def fd(self) -> int:
        """The descriptor, which `keep` may close."""
        assert self._kept is not None
        return self._kept.fd

    def keep(self) -> None:
        if self._kept and self._reopen and not self._kept.may_be_kept(FILES_SHARE):
            with contextlib.suppress(OSError, ValueError):  # Not every file system can map.
                self.map()
                self._kept = None

    def map(self) -> Array:
        """Memory-map the file. Reading a page that was truncated away kills the process, so check `is_ready` first."""
        opened, status = self._inspect()
        if opened and (self._map is None or len(self._map) < status.st_size):
            self._map = system.map_file(opened.fd, status.st_size)
        return cast(Array, self._map)

    def is_ready(self, offset: int) -> bool:
        """Whether the file still covers its mapping, and the byte at `offset` seems to be in the page cache."""
        opened, status = self._inspect()
        is_whole = self._map is not None and status.st_size >= len(self._map)
        return is_whole and not (opened and self._seems_cold(opened.fd, offset, offset))

    def _inspect(self) -> tuple[_Descriptor | None, os.stat_result]:
        """The open file and its status, or None and the last known status if its path no longer leads to it."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            opened = self._kept or _Descriptor(cast(Callable[[], int], self._reopen)())
            if os.path.samestat(status := os.fstat(opened.fd), self._status):
                self._status = status
                return opened, status
        return None, self._status

    def read(self, offset: int, size: int) -> bytes:
        if self._kept is None:
            return super().read(offset, size)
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
        return _version(self._inspect()[1])

    def spans(self, offsets: Indices, sizes: Indices) -> Spans:
        (opened, status), stops, mapped = self._inspect(), offsets + sizes, self._map
        size = status.st_size if opened or mapped is None else min(status.st_size, len(mapped))
        # Touching a page that was cut off kills the process, and a damaged index can ask for anything.
        if (offsets | sizes | stops | (size - stops)).min(initial=0) < 0:
            raise self.cut_short(int(stops.max()))
        if opened and len(offsets) and self._seems_cold(opened.fd, int(offsets[0]), max(0, int(stops[-1]) - 1)):
            # Page faults wait for the disk one at a time, whereas prefetching keeps its queue full.
            apart = offsets[1:] != stops[:-1]
            for start, stop in zip(*(offsets[np.append(True, apart)], stops[np.append(apart, True)]), strict=True):
                system.prefetch(opened.fd, int(start), int(stop - start))
        if mapped is None or len(mapped) < size:
            self._ranges_read += len(offsets)
            if self._kept is None:
                mapped = self.map()
            elif self._ranges_read >= MIN_MAPPED_RANGES or sizes.sum() >= MIN_MAPPED_BYTES:
                with contextlib.suppress(OSError, ValueError):  # Not every file system can map.
                    mapped = self.map()
        if mapped is None or len(mapped) < size:
            return super().spans(offsets, sizes)
        return Spans.within(mapped, offsets, sizes)

    def _seems_cold(self, fd: int, first: int, last: int) -> bool:
        """Whether the range seems absent from the page cache. Checking takes two system calls, so it backs off."""
        self._warm_reads += 1
        if self._warm_reads > WARM_READS and self._warm_reads % WARM_READS:
            return False
        if system.is_cached(fd, first) and system.is_cached(fd, last):
            return False
        self._warm_reads = 0
        return True


def _unlock(folder: _Descriptor, owner: int) -> None:
    """Unlock explicitly, since forked children share the descriptor and would keep the lock after a close."""
    if os.getpid() == owner:
        system.unlock(folder.fd)


class LocalLocation(Location):
    """A local store. A folder is held open, so that a store that later replaces it is never read by mistake.

    Once the quota of descriptors is used up, further folders are read by path, and `Watch` detects a change.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.name, self.path, self._folder = name, path.resolve(), None
        fd = system.open_folder(self.path) if self.path.is_dir() else None
        if fd is not None and (folder := _Descriptor(fd)).may_be_kept(FOLDERS_SHARE):
            self._folder = folder
            system.try_lock(fd, shared=True)  # Tells an overwrite that these files are in use.
            weakref.finalize(self, _unlock, folder, os.getpid()).atexit = False

    def _find(self, key: str) -> tuple[Path | str, int | None]:
        return (self.path / key, None) if self._folder is None else (key or ".", self._folder.fd)

    def _open(self, key: str) -> int:
        path, folder = self._find(key)
        with system.explain_shortages():
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            return os.open(path, os.O_RDONLY | system.BINARY | getattr(os, "O_NONBLOCK", 0), dir_fd=folder)

    def file(self, key: str = "") -> Blob | None:
        try:
            file = LocalFile(f"{self.name}/{key}" if key else self.name, self._open(key), partial(self._open, key))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            if (self.path / key).is_dir():  # How Windows answers for a folder.
                return None
            raise
        return file if file.is_regular else None

    def version(self, key: str) -> Version | None:
        return file_version(*self._find(key))

    def names(self, key: str, folders_only: bool = False) -> Iterable[str]:
        with os.scandir(self.path / key) as entries:
            return [entry.name for entry in entries if not folders_only or entry.is_dir()]

    def zarr_path(self, key: str) -> Any:
        from zarr.storage import LocalStore, StorePath

        return StorePath(LocalStore(self.path / key, read_only=True))
