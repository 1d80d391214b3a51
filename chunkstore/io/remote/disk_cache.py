"""Downloaded bytes on a local disk, shared by the processes of a machine."""

import bisect
import contextlib
import hashlib
import os
import shutil
import struct
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from chunkstore.core import UsageError, crc32
from chunkstore.io import system
from chunkstore.io.cache import should_evict

SIZE_VARIABLE = "CHUNKSTORE_CACHE_BYTES"
PAGE_BYTES = 256 * 1024
MAX_PIECES = 1024  # Per page. Each piece costs time whenever the page is opened.
KEPT_SHARE = 0.9  # Eviction lists every page, so it frees a tenth of the cache at once.

_HEADER = struct.Struct("<III")  # A piece's start within its page, its size, and its CRC.
_MAX_FILE_BYTES = PAGE_BYTES + MAX_PIECES * _HEADER.size


class _Piece(NamedTuple):
    start: int
    stop: int
    position: int  # In the page's file.
    crc: int


class _Page:
    """A cache file: the downloaded pieces of one `PAGE_BYTES` stretch of a remote file, in order of arrival."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path, self.pieces, self.end = path, list[_Piece](), 0
        self._stored = stored = memoryview(content)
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
        if any(self.gaps(start, stop)):
            return None
        parts = []
        for piece in self._within(start, stop):
            data = self._stored[piece.position :][: piece.stop - piece.start]
            if piece not in self._checked and _crc(piece.start, data) != piece.crc:
                self.drop()
                return None
            if not self._checked:
                with contextlib.suppress(OSError):
                    os.utime(self.path)  # Marks it as used.
            self._checked.add(piece)
            parts.append(data[start - piece.start : stop - piece.start])
            start = max(start, piece.stop)
        return parts

    def contradicts(self, start: int, data: memoryview) -> bool:
        """Whether `data` differs from bytes already cached, which means that one of two responses was corrupt."""
        for piece in self._within(start, start + len(data)):
            low, high = max(start, piece.start), min(start + len(data), piece.stop)
            held = self._stored[piece.position + low - piece.start :][: high - low]
            if bytes(held) != bytes(data[low - start : high - start]):
                return True
        return False

    def drop(self) -> None:
        self.pieces, self.end = [], 0
        with contextlib.suppress(OSError):
            os.unlink(self.path)


def _crc(start: int, data: memoryview) -> int:
    return crc32(data) ^ start


def _by_page(start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Each page of a range, and the range's bounds within it."""
    for number in range(start // PAGE_BYTES, -(-stop // PAGE_BYTES)):
        yield number, max(0, start - number * PAGE_BYTES), min(PAGE_BYTES, stop - number * PAGE_BYTES)


@contextlib.contextmanager
def _open_locked(path: str) -> Iterator[int]:
    fd = os.open(path, os.O_RDWR | os.O_CREAT | system.BINARY, 0o666)
    try:
        system.lock(fd)
        yield fd
    finally:
        system.unlock(fd)  # A child forked meanwhile has the descriptor too, and would keep the lock.
        os.close(fd)


def _read_count(ledger: int) -> int:
    return int.from_bytes(system.read_at(ledger, 8, 0), "little")


class DiskCache:
    """Caches exactly the byte ranges that it is given, so it never causes an extra download.

    It evicts the least recently used pages. What cannot be read or written is simply not cached.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "chunkstore-pages"  # A subfolder, so that eviction never touches users' files.
        self._ledger = str(self._folder / "used")  # Counts the bytes in use, for all processes.
        given = os.environ.get(SIZE_VARIABLE)
        if given is not None and not given.isdecimal():
            raise UsageError(f"{SIZE_VARIABLE} must be a number of bytes, not {given!r}")
        self._limit, self._has_warned, self._folders = 0, False, set[str]()
        with self._warn_on_failure():
            self._folder.mkdir(parents=True, exist_ok=True)
            with _open_locked(self._ledger) as ledger:
                used = _read_count(ledger)
            self._limit = int(given) if given else (shutil.disk_usage(self._folder).free + used) // 2

    @contextlib.contextmanager
    def _warn_on_failure(self) -> Iterator[None]:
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

    def _path(self, file: str, number: int) -> str:
        name = hashlib.sha256(f"{file} {number}".encode(errors="surrogatepass")).hexdigest()
        return f"{self._folder}/{name[:2]}/{name[2:40]}"

    def drop(self, file: str, start: int, stop: int) -> None:
        for number, _, _ in _by_page(start, stop):
            with contextlib.suppress(OSError):
                os.unlink(self._path(file, number))

    def get(self, file: str, spans: Iterable[Sequence[int]]) -> list[Any]:
        """The bytes of each span, or None for one that is not fully cached. Sorted spans open each page once."""
        found: list[Any] = []
        opened: tuple[int, _Page] | None = None
        for start, stop in spans:
            parts: list[memoryview] | None = []
            for number, low, high in _by_page(start, stop):
                if opened is None or opened[0] != number:
                    opened = number, self._read_page(file, number)
                more = opened[1].read(low, high)
                parts = None if parts is None or more is None else parts + more
            # Joining copies, so that a small range does not keep a whole page in memory.
            found.append(None if parts is None else b"".join(parts))
        return found

    def _read_page(self, file: str, number: int) -> _Page:
        path, content = self._path(file, number), b""
        with contextlib.suppress(OSError):
            fd = os.open(path, os.O_RDONLY | system.BINARY)
            try:
                content = os.read(fd, _MAX_FILE_BYTES)
            finally:
                os.close(fd)
        page = _Page(path, content)
        if should_evict(self, file, number):
            page.drop()
        return page

    def put(self, file: str, downloads: Iterable[tuple[int, memoryview]]) -> None:
        """Cache downloads, each given as its offset and its bytes."""
        by_page: dict[int, list[tuple[int, memoryview]]] = {}
        for start, data in downloads:
            for number, low, high in _by_page(start, start + len(data)):
                by_page.setdefault(number, []).append((low, data[number * PAGE_BYTES + low - start :][: high - low]))
        if not by_page or not self._limit:
            return
        with self._warn_on_failure():
            # Each page has its own lock. Under one for all, a thread that waited for the GIL would hold up the others.
            added = sum(self._add(self._path(file, number), runs) for number, runs in by_page.items())
            with _open_locked(self._ledger) as ledger:
                if (used := _read_count(ledger) + added) > self._limit:
                    used = self._make_room(int(self._limit * KEPT_SHARE))
                system.write_at(ledger, used.to_bytes(8, "little"), 0)

    def _add(self, path: str, runs: list[tuple[int, memoryview]]) -> int:
        if (folder := os.path.dirname(path)) not in self._folders:
            os.makedirs(folder, exist_ok=True)
            self._folders.add(folder)
        with _open_locked(path) as fd:
            page = _Page(path, system.read_at(fd, _MAX_FILE_BYTES, 0))
            if any(page.contradicts(*run) for run in runs):
                os.ftruncate(fd, 0)
                page = _Page(path, b"")
            system.write_at(fd, added := b"".join(_records(page, runs)), page.end)
        return len(added)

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
    """The headers and bytes to append to a page's file, for the parts of these runs that it lacks."""
    for first, data in runs:
        for start, stop in list(page.gaps(first, first + len(data))) if len(page.pieces) < MAX_PIECES else ():
            part = data[start - first : stop - first]
            bisect.insort(page.pieces, _Piece(start, stop, 0, 0))
            yield _HEADER.pack(start, len(part), _crc(start, part))
            yield part
