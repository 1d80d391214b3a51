"""Byte ranges within a source file, or within the scratch file that holds data unpacked for random access."""

import contextlib
import errno
import io
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from imagecodecs import deflate_crc32

from chunkstore.core import DataError, StoreError, byte_size
from chunkstore.io import PathLike
from converters.report import Report

# Limits against decompression bombs. Images and labels seldom compress tenfold; blank masks do, but are small.
EXPANDED_BYTES = 256 * 1024**2
MAX_EXPANSION = 100
WHOLE_BYTES = 256 * 1024  # Up to this, one read of a whole file costs less than a few of its parts.
PIECE_BYTES = 1024 * 1024


def check_expansion(what: object, size: int, packed: int) -> None:
    if size >= EXPANDED_BYTES and size > MAX_EXPANSION * packed:
        raise DataError(
            f"{what} expands from {byte_size(packed)} to {byte_size(size)} or more, and beyond "
            f"{byte_size(EXPANDED_BYTES)} the limit is {MAX_EXPANSION} times; if that is right, unpack it first"
        )


def unreadable(reason: str) -> OSError:
    return OSError(errno.EIO, reason)


class Readable(Protocol):
    def read(self, offset: int, size: int) -> bytes: ...


class OnDisk(NamedTuple):
    path: Path

    def read(self, offset: int, size: int) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(offset)
            return file.read(size)


class Scratch:
    """One temporary file beside the destination, since the system's folder for those is often small, or in RAM.

    It has no name, so that nothing outlives a crash, unless it `is_shared` with workers on other machines.
    """

    def __init__(
        self, dest: PathLike, is_shared: bool, report: Report | None = None, encoding: str | None = None
    ) -> None:
        self.report = report or Report()  # Of what is unpacked.
        self.encoding = encoding  # Of the names in a zip that does not state theirs.
        path = Path(dest).expanduser().absolute()
        self._path, self._is_shared = path.with_name(f".{path.name}.unpacked"), is_shared
        self._file: IO[bytes] | None = None
        self._lock, self._size = threading.Lock(), 0

    def add(self, pieces: Iterable[bytes]) -> "Span":
        start = self._size
        for piece in pieces:
            try:
                with self._lock:
                    file = self._file = self._file or self._create()
                    file.seek(self._size)
                    self._size += file.write(piece)
                    file.flush()
            except OSError as error:
                raise StoreError(
                    f"a temporary file in {self._path.parent} cannot be written: {error.strerror}"
                ) from None
        return Span(self, start, self._size - start)

    def _create(self) -> IO[bytes]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.unlink(missing_ok=True)  # That of a conversion which was killed.
        return open(self._path, "x+b") if self._is_shared else tempfile.TemporaryFile(dir=self._path.parent)

    def read(self, offset: int, size: int) -> bytes:
        if self._file is None:
            return b""
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):  # It flushes again what a full disk has refused.
                self._file.close()
            self._path.unlink(missing_ok=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnDisk, (self._path,)


class Span(NamedTuple):
    file: Readable
    offset: int
    size: int

    def part(self, start: int, size: int) -> "Span":
        if not 0 <= start <= start + size <= self.size:
            raise unreadable("the archive is cut short")
        return Span(self.file, self.offset + start, size)

    def read(self) -> bytes:
        if len(data := self.file.read(self.offset, self.size)) < self.size:
            raise unreadable("the archive is cut short")
        return data

    def start(self, size: int) -> bytes:
        return self.part(0, min(size, self.size)).read()

    def open(self, crc: int | None = None) -> IO[bytes]:
        """Open the range as a file. `crc` is checked if the range is read in one go."""
        if self.size <= WHOLE_BYTES:
            return io.BytesIO(check_crc(self.read(), crc))
        return io.BufferedReader(Window(self, crc))


def check_crc(data: bytes, crc: int | None) -> bytes:
    if crc is not None and deflate_crc32(data) != crc:
        raise unreadable("it is damaged, and fails the archive's checksum")
    return data


class Window(io.RawIOBase):
    """A span as a file, which reads only what it is asked for."""

    def __init__(self, span: Span, crc: int | None = None) -> None:
        self._span, self._crc, self._at = span, crc, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._span.size)[whence]) < 0:
            raise OSError(errno.EINVAL, "a position in it is negative")
        self._at = at
        return at

    def _next(self, most: int) -> bytes:
        size = min(most, self._span.size - self._at)
        data = self._span.part(self._at, size).read() if size > 0 else b""
        self._at += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        crc = None if self._at else self._crc
        return check_crc(self._next(self._span.size), crc)
