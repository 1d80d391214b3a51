"""Files as ranges of bytes, and the places that hold them."""

import contextlib
import io
import mmap
import os
import stat
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from chunkstore.errors import DamageError, StoreError
from chunkstore.schema import Array, Indices
from chunkstore.storage import system
from chunkstore.storage.mapped import MappedRanges, gather

T = TypeVar("T")

MIN_MAPPED_RANGES = 32  # A file that is closed again after fewer ranges than this does not repay mapping.
WARM_READS = 16
TINY_RANGE_BYTES = 128  # Up to this size, indexing each byte costs less than a call for each range.


class Source(ABC):
    """One version of one file. A read gives every byte that was asked for, or raises."""

    name: str
    size: int

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes: ...

    def read_many(self, offsets: Indices, sizes: Indices) -> Iterable[Any]:
        return map(self.read, offsets.tolist(), sizes.tolist())

    def read_into(self, offsets: Indices, sizes: Indices, out: Array, starts: Indices) -> None:
        """Copy each range into the bytes `out`, at its start."""
        view = out.data
        for start, data in zip(starts.tolist(), self.read_many(offsets, sizes), strict=True):
            view[start : start + len(data)] = data

    def gather(self, offsets: Indices, size: int) -> Array:
        """Ranges of one size, as the rows of a new array of bytes."""
        if (file := self.mapped(offsets, size)) is not None:
            return gather([MappedRanges(file, offsets)], size)
        out = np.empty((len(offsets), size), np.uint8)
        self.read_into(offsets, np.full(len(offsets), size), out.reshape(-1), np.arange(len(offsets)) * size)
        return out

    def mapped(self, offsets: Indices, sizes: Indices | int) -> Array | None:
        """The whole file in memory, if it holds these ranges and is best read that way."""
        return None

    def for_small_reads(self) -> "Source":
        """The same bytes, from a source that suits many tiny reads."""
        return self

    def cut_short(self, end: int) -> DamageError:
        return DamageError(f"{self.name} is cut short: it ends before byte {end:,}")


class MemorySource(Source):
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.size, self._data = name, len(data), data

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise self.cut_short(offset + size)
        return self._data[offset : offset + size]


class LocalFile(Source):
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

    def read_many(self, offsets: Indices, sizes: Indices) -> Iterable[Any]:
        if (mapped := self.mapped(offsets, sizes)) is None:
            return super().read_many(offsets, sizes)
        view = mapped.data
        return [view[start:stop] for start, stop in zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True)]

    def read_into(self, offsets: Indices, sizes: Indices, out: Array, starts: Indices) -> None:
        mapped, total = self.mapped(offsets, sizes), int(sizes.sum())
        if mapped is not None and total <= TINY_RANGE_BYTES * len(offsets):
            within = np.arange(total) - np.repeat(np.cumsum(sizes) - sizes, sizes)
            out[np.repeat(starts, sizes) + within] = mapped[np.repeat(offsets, sizes) + within]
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


class SourceFile(io.RawIOBase):
    """A source as the read-only file object that h5py takes."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._position = 0
        self.last_read = (0, 0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        size = max(0, min(len(view), self._source.size - start))
        view[:size] = self._source.read(start, size) if size else b""
        self.last_read = (start, size)
        self._position += size
        return size


class Place(ABC):
    """Where a store is: a file, or a folder of files."""

    name: str
    is_remote = False
    can_list = True

    def explain(self, error: Exception) -> StoreError:
        """An error from the system or a library, as one of ours."""
        return StoreError(f"{self.name} cannot be read: {getattr(error, 'strerror', None) or error}")

    @abstractmethod
    def file(self, key: str = "") -> Source | None:
        """The file under `key`, or with no key the place itself. None if there is no such file."""

    @abstractmethod
    def zarr_store(self) -> Any:
        """The place as zarr-python takes it."""

    def each(self, work: Callable[[T], None], items: Sequence[T]) -> None:
        """Do some work for each of several files, at once where that saves waiting."""
        for item in items:
            work(item)

    def whole_file(self, key: str) -> Source | None:
        """As `file`, for a file that is likely to be read once, from end to end."""
        return self.file(key)

    def read(self, key: str) -> bytes | None:
        file = self.whole_file(key)
        return None if file is None else file.read(0, file.size)


class LocalPlace(Place):
    """A folder is held by its descriptor, so that a store put in its place later is never read by mistake."""

    def __init__(self, path: Path, name: str) -> None:
        self.name, self.path = name, path.resolve()
        self.folder = system.open_folder(self.path) if self.path.is_dir() else None
        if self.folder is not None:
            weakref.finalize(self, os.close, self.folder).atexit = False

    def file(self, key: str = "") -> Source | None:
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

    def zarr_store(self) -> Any:
        return self.path
