"""Downloaded bytes on a local disk, shared by the processes of a machine."""

import bisect
import contextlib
import hashlib
import os
import shutil
import struct
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from chunkstore.core import UsageError, crc32
from chunkstore.io import system
from chunkstore.io.cache import should_evict

SIZE_VARIABLE = "CHUNKSTORE_CACHE_BYTES"
PAGE_BYTES = 256 * 1024
MAX_PIECES = 1024  # Of one page. Each costs time whenever the page is opened.
KEPT_SHARE = 0.9  # Making room lists every page, so it makes room for many at once.

_COUNT = struct.Struct("<q")
_HEADER = struct.Struct("<III")  # A piece's start within its page, its size, and its CRC.


class _Piece(NamedTuple):
    start: int
    stop: int
    position: int  # In the page's file.
    crc: int


class _Page:
    """Those pieces of one stretch of a remote file that have been downloaded, in the order in which they came."""

    def __init__(self, path: Path) -> None:
        self.path, self.pieces, self.end = path, list[_Piece](), 0
        try:
            self._stored = stored = memoryview(path.read_bytes())
        except OSError:
            return
        while (position := self.end + _HEADER.size) <= len(stored):
            start, size, crc = _HEADER.unpack_from(stored, self.end)
            if not size or position + size > len(stored):  # Its writer is still at work, or was killed.
                break
            self.pieces.append(_Piece(start, start + size, position, crc))
            self.end = position + size
        self.pieces.sort()
        self._checked: set[_Piece] = set()

    def _within(self, start: int, stop: int) -> Sequence[_Piece]:
        first = bisect.bisect_right(self.pieces, start, key=lambda piece: piece.stop)
        return self.pieces[first : bisect.bisect_left(self.pieces, stop, key=lambda piece: piece.start)]

    def gaps(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        for piece in self._within(start, stop):
            if piece.start > start:
                yield start, piece.start
            start = max(start, piece.stop)
        if start < stop:
            yield start, stop

    def read(self, start: int, stop: int) -> list[memoryview] | None:
        parts = []
        for piece in self._within(start, stop):
            data = self._stored[piece.position :][: piece.stop - piece.start]
            if piece not in self._checked and _crc(piece.start, data) != piece.crc:
                self.drop()
            if piece.start > start or not self.pieces:
                return None
            self._checked.add(piece)
            parts.append(data[start - piece.start : stop - piece.start])
            start = max(start, piece.stop)
        return parts if start >= stop else None

    def contradicts(self, start: int, data: memoryview) -> bool:
        """If so, one of two responses was corrupt."""
        for piece in self._within(start, start + len(data)):
            low, high = max(start, piece.start), min(start + len(data), piece.stop)
            held = self._stored[piece.position + low - piece.start :][: high - low]
            if bytes(held) != bytes(data[low - start : high - start]):
                return True
        return False

    def drop(self) -> None:
        self.pieces, self.end = [], 0
        with contextlib.suppress(OSError):
            self.path.unlink()


def _crc(start: int, data: memoryview) -> int:
    return crc32(data) ^ start


def _by_page(start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Each page of a range, and the range's bounds within it."""
    for number in range(start // PAGE_BYTES, -(-stop // PAGE_BYTES)):
        yield number, max(0, start - number * PAGE_BYTES), min(PAGE_BYTES, stop - number * PAGE_BYTES)


class DiskCache:
    """Keeps exactly the bytes that it is given, so that nothing is ever downloaded for its sake.

    It drops the pages that were used longest ago. What cannot be read or written is simply not cached.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "chunkstore-pages"  # Of its own, so that making room never touches users' files.
        given = os.environ.get(SIZE_VARIABLE)
        if given is not None and not given.isdecimal():
            raise UsageError(f"{SIZE_VARIABLE} must be a number of bytes, not {given!r}")
        self._limit, self._has_warned = 0, False
        self._turn = threading.Lock()  # Not every file system has locks.
        with self._warning_of_failure():
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._ledger() as (_, used):
                self._limit = int(given) if given else (shutil.disk_usage(self._folder).free + used) // 2

    @contextlib.contextmanager
    def _warning_of_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"cache_dir {self._folder.parent} cannot be written ({error.strerror}), "
                    "so what it lacks is downloaded each time",
                    stacklevel=1,
                )

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[tuple[int, int]]:
        """The file that counts the bytes in use, and its count, under a lock that all processes respect."""
        with self._turn:
            fd = os.open(self._folder / "used", os.O_RDWR | os.O_CREAT | system.BINARY, 0o666)
            try:
                system.lock(fd)
                yield fd, _COUNT.unpack(system.read_at(fd, _COUNT.size, 0).ljust(_COUNT.size, b"\0"))[0]
            finally:
                system.unlock(fd)  # A child forked meanwhile has the descriptor too, and would keep the lock.
                os.close(fd)

    def _path(self, file: str, number: int) -> Path:
        name = hashlib.sha256(f"{file} {number}".encode(errors="surrogatepass")).hexdigest()
        return self._folder.joinpath(name[:2], name[2:40])

    def drop(self, file: str, start: int, stop: int) -> None:
        for number, _, _ in _by_page(start, stop):
            with contextlib.suppress(OSError):
                self._path(file, number).unlink()

    def get(self, file: str, spans: Iterable[Sequence[int]]) -> list[Any]:
        """The bytes of each span, or None where any of them is lacking. Spans in rising order open each page once."""
        found: list[Any] = []
        opened: tuple[int, _Page] | None = None
        for start, stop in spans:
            parts: list[memoryview] | None = []
            for number, low, high in _by_page(start, stop):
                if opened is None or opened[0] != number:
                    opened = number, self._used(file, number)
                more = opened[1].read(low, high)
                parts = None if parts is None or more is None else parts + more
            # Joining copies, so that a small range does not keep a whole page in memory.
            found.append(None if parts is None else b"".join(parts))
        return found

    def _used(self, file: str, number: int) -> _Page:
        page = _Page(self._path(file, number))
        if should_evict(self, file, number):
            page.drop()
        elif page.pieces:
            with contextlib.suppress(OSError):
                os.utime(page.path)
        return page

    def put(self, file: str, downloads: Iterable[tuple[int, memoryview]]) -> None:
        """Keep each run of bytes, given with its start."""
        by_page: dict[int, list[tuple[int, memoryview]]] = {}
        for start, data in downloads:
            for number, low, high in _by_page(start, start + len(data)):
                by_page.setdefault(number, []).append((low, data[number * PAGE_BYTES + low - start :][: high - low]))
        if not by_page or not self._limit:
            return
        with self._warning_of_failure(), self._ledger() as (ledger, used):
            for number, runs in by_page.items():
                most = sum(_HEADER.size + len(data) for _, data in runs)
                if most > self._limit * KEPT_SHARE:
                    continue
                if used + most > self._limit:
                    used = self._make_room(int(self._limit * KEPT_SHARE) - most)
                page = _Page(self._path(file, number))
                if any(page.contradicts(*run) for run in runs):
                    page.drop()
                added = b"".join(_records(page, runs))
                used += len(added)
                # Counted before it is written, so that a kill leaves the count too high and never too low.
                system.write_at(ledger, _COUNT.pack(used), 0)
                if not page.end:
                    page.path.parent.mkdir(exist_ok=True)
                fd = os.open(page.path, os.O_WRONLY | os.O_CREAT | system.BINARY, 0o666)
                try:
                    system.write_at(fd, added, page.end)
                finally:
                    os.close(fd)

    def _make_room(self, target: int) -> int:
        pages = []
        for path in self._folder.glob("??/*"):
            with contextlib.suppress(FileNotFoundError):  # A reader drops a damaged page without the lock.
                pages.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        used = sum(size for _, size, _ in pages)
        for _, size, path in sorted(pages):
            if used <= target:
                break
            path.unlink(missing_ok=True)
            used -= size
        return used


def _records(page: _Page, runs: list[tuple[int, memoryview]]) -> Iterator[bytes | memoryview]:
    """What to add to a page's file for the parts of these runs that it lacks."""
    for first, data in runs:
        for start, stop in list(page.gaps(first, first + len(data))) if len(page.pieces) < MAX_PIECES else ():
            part = data[start - first : stop - first]
            bisect.insort(page.pieces, _Piece(start, stop, 0, 0))
            yield _HEADER.pack(start, len(part), _crc(start, part))
            yield part
