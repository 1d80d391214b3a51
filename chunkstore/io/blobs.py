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
    """A file's size and timestamps, which tell whether it has changed."""

    size: int
    written: object  # The modification time, or an ETag.
    touched: object = None  # The ctime, which renames and chmod also change, and which no copy can preserve.


class Blob:
    """One version of one file. A read gives every byte that was asked for, or raises.

    A subclass defines whichever of `read`, `read_many` and `spans` suits it, and the others follow.
    """

    name: str
    size: int
    is_remote = False

    def read(self, offset: int, size: int) -> bytes:
        return self.spans(np.array([offset]), np.array([size])).view(0).tobytes()

    def read_many(self, offsets: Indices, sizes: Indices) -> Iterable[Any]:
        return map(self.read, offsets.tolist(), sizes.tolist())

    def spans(self, offsets: Indices, sizes: Indices) -> Spans:
        """Fetch these ranges if need be, and return where they lie in memory."""
        return Spans.of(list(self.read_many(offsets, sizes)))

    def version(self) -> Version:
        """The file's current version, which differs from the opened one if a local file has been changed."""
        return Version(self.size, None)

    def keep(self) -> None:
        """Call once before holding the blob for long, so that it can stay within the limit on open files."""

    def for_small_reads(self) -> "Blob":
        """The same bytes, from a blob that suits many tiny reads."""
        return self

    def cut_short(self, end: int) -> DamageError:
        return DamageError(f"{self.name} is cut short: it ends before byte {end:,}")


class MemoryBlob(Blob):
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.size, self._data = name, len(data), data

    def read(self, offset: int, size: int) -> bytes:
        if not 0 <= offset <= offset + size <= self.size:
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
        """Turn an error from the system or a library into a `StoreError`."""
        cause = system.explain_shortage(error) or getattr(error, "strerror", None) or error
        return StoreError(f"{self.name} cannot be read: {cause}")

    def absent(self) -> StoreError:
        """The error to raise when no store is found here."""
        return StoreError(f"{self.name} does not exist")

    @abstractmethod
    def file(self, key: str = "") -> Blob | None:
        """The file under `key`, or with no key the location itself. None if there is no such file."""

    @abstractmethod
    def version(self, key: str) -> Version | None:
        """The version of the file under `key`, or None if there is no such file."""

    @abstractmethod
    def names(self, key: str, folders_only: bool = False) -> Iterable[str]:
        """List a folder. It works only if `can_list` is true."""

    @abstractmethod
    def zarr_path(self, key: str) -> Any:
        """A folder as a zarr-python `StorePath`."""

    def through_library(self, read: Callable[[], T]) -> T:
        """Run a zarr-python read, so that it can be interrupted and raises chunkstore's errors."""
        return read()

    def each(self, work: Callable[[T], object], items: Sequence[T]) -> None:
        """Call `work` on each item, concurrently if the location is remote."""
        for item in items:
            work(item)

    def whole_file(self, key: str) -> Blob | None:
        """As `file`, for a file that is likely to be read once, from end to end."""
        return self.file(key)

    def read(self, key: str) -> bytes | None:
        file = self.whole_file(key)
        return None if file is None else file.read(0, file.size)
