"""Files as ranges of bytes, and the locations that hold them."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from chunkstore.core import DamageError, Indices, StoreError
from chunkstore.io import system
from chunkstore.pixels import Spans

T = TypeVar("T")


class Version(NamedTuple):
    """Of a file."""

    size: int
    written: object  # A time or an ETag.
    touched: object = None  # A time that also changes with its name or permissions, and that no copy can keep.


class Blob:
    """One version of one file. A read gives every byte that was asked for, or raises.

    A subclass defines whichever of `read`, `read_many` and `spans` suits it, and the others follow.
    """

    name: str
    size: int

    def read(self, offset: int, size: int) -> bytes:
        return self.spans(np.array([offset]), np.array([size])).view(0).tobytes()

    def read_many(self, offsets: Indices, sizes: Indices) -> Iterable[Any]:
        return map(self.read, offsets.tolist(), sizes.tolist())

    def spans(self, offsets: Indices, sizes: Indices) -> Spans:
        """Where these ranges lie in memory, once any that are not there have been fetched."""
        return Spans.of(list(self.read_many(offsets, sizes)))

    def version(self) -> Version:
        """As it is now, where the file can change under its reader."""
        return Version(self.size, None)

    def keep(self) -> None:
        """Call it once, before the blob is held for long, so that it stays within the process's limits."""

    def for_small_reads(self) -> "Blob":
        """The same bytes, from a blob that suits many tiny reads."""
        return self

    def cut_short(self, end: int) -> DamageError:
        return DamageError(f"{self.name} is cut short: it ends before byte {end:,}")


class MemoryBlob(Blob):
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.size, self._data = name, len(data), data

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise self.cut_short(offset + size)
        return self._data[offset : offset + size]


class BlobStream(io.RawIOBase):
    """A blob as the read-only file object that h5py takes."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = 0
        self.last_read = (0, 0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._blob.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        size = max(0, min(len(view), self._blob.size - start))
        view[:size] = self._blob.read(start, size) if size else b""
        self.last_read = (start, size)
        self._position += size
        return size


class Location(ABC):
    """Where a store is: a file, or a folder of files."""

    name: str
    is_remote = False
    can_list = True

    def explain(self, error: Exception) -> StoreError:
        """An error from the system or a library, as one of ours."""
        cause = system.explain_shortage(error) or getattr(error, "strerror", None) or error
        return StoreError(f"{self.name} cannot be read: {cause}")

    def absent(self) -> StoreError:
        """What to say when nothing was found here."""
        return StoreError(f"{self.name} does not exist")

    @abstractmethod
    def file(self, key: str = "") -> Blob | None:
        """The file under `key`, or with no key the location itself. None if there is no such file."""

    @abstractmethod
    def version(self, key: str) -> Version | None:
        """None if there is no such file."""

    @abstractmethod
    def names(self, key: str, folders_only: bool = False) -> Iterable[str]:
        """What is in a folder, where `can_list`."""

    @abstractmethod
    def zarr_path(self, key: str) -> Any:
        """A folder as zarr-python takes it."""

    def through_library(self, read: Callable[[], T]) -> T:
        """Run a read of zarr-python's, so that it waits and fails as ours do."""
        return read()

    def each(self, work: Callable[[T], object], items: Sequence[T]) -> None:
        """Do some work for each of several files, at once where that saves waiting."""
        for item in items:
            work(item)

    def whole_file(self, key: str) -> Blob | None:
        """As `file`, for a file that is likely to be read once, from end to end."""
        return self.file(key)

    def read(self, key: str) -> bytes | None:
        file = self.whole_file(key)
        return None if file is None else file.read(0, file.size)
