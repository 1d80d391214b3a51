"""Downloaded pages on a local disk, shared by the processes of a machine."""

import contextlib
import hashlib
import os
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

from chunkstore.core import StoreError, UsageError, crc32
from chunkstore.io import system

SIZE_VARIABLE = "CHUNKSTORE_CACHE_BYTES"
KEPT_SHARE = 0.9  # Making room lists every page, so it makes room for many at once.

_COUNT = struct.Struct("<q")
_CRC_BYTES = 4


class DiskCache:
    """Drops the pages that were used longest ago. A page that cannot be read or written is simply not cached."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "chunkstore-pages"  # Of its own, so that making room never touches users' files.
        given = os.environ.get(SIZE_VARIABLE)
        if given is not None and not given.isdecimal():
            raise UsageError(f"{SIZE_VARIABLE} must be a number of bytes, not {given!r}")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._ledger() as (_, used):
                self._limit = int(given) if given else (shutil.disk_usage(self._folder).free + used) // 2
        except OSError as error:
            raise StoreError(f"cache_dir {folder} cannot be used: {error.strerror}") from None

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[tuple[int, int]]:
        """The file that counts the bytes in use, and its count, under a lock that all processes respect."""
        fd = os.open(self._folder / "used", os.O_RDWR | os.O_CREAT | system.BINARY, 0o666)
        try:
            system.lock(fd)
            yield fd, _COUNT.unpack(system.read_at(fd, _COUNT.size, 0).ljust(_COUNT.size, b"\0"))[0]
        finally:
            system.unlock(fd)  # A child forked meanwhile has the descriptor too, and would keep the lock.
            os.close(fd)

    def _path(self, key: str) -> Path:
        name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
        return self._folder / name[:2] / name[2:40]

    def get(self, key: str) -> bytes | None:
        try:
            stored = (path := self._path(key)).read_bytes()
            os.utime(path)
        except OSError:
            return None
        data = stored[_CRC_BYTES:]
        return data if data and crc32(data).to_bytes(_CRC_BYTES, "little") == stored[:_CRC_BYTES] else None

    def put(self, key: str, data: bytes) -> None:
        path, size = self._path(key), len(data) + _CRC_BYTES
        if size > self._limit * KEPT_SHARE:
            return
        # Counted before it is written, so that a kill leaves the count too high and never too low.
        with contextlib.suppress(OSError), self._ledger() as (fd, used):
            if used + size > self._limit:
                used = self._make_room(int(self._limit * KEPT_SHARE) - size)
            system.write_at(fd, _COUNT.pack(used + size), 0)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(
                crc32(data).to_bytes(_CRC_BYTES, "little") + data
            )  # Its CRC tells a reader if it is whole.

    def _make_room(self, target: int) -> int:
        pages = sorted(
            (status.st_mtime_ns, status.st_size, path) for path in self._folder.glob("??/*") for status in [path.stat()]
        )
        used = sum(size for _, size, _ in pages)
        for _, size, path in pages:
            if used <= target:
                break
            path.unlink()
            used -= size
        return used
