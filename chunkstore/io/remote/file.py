"""One version of a file on a network, read by ranges."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chunkstore.core import DamageError, Indices
from chunkstore.io.blobs import Blob, Version
from chunkstore.io.cache import Cache, process_budget, should_evict
from chunkstore.io.remote.connection import Connection, FetchError, Meta
from chunkstore.io.remote.disk_cache import DiskCache
from chunkstore.io.remote.fetcher import FETCHER

MERGE_GAP_BYTES = 4096  # Bridges an index or a little metadata between chunks, and wastes little in a shuffle.
MERGE_GAP_SHARE = 16  # A long run also bridges this fraction of itself, such as the labels amid a block's images.
MAX_REQUEST_BYTES = 8 * 1024 * 1024
METADATA_PAGE_BYTES = 64 * 1024
METADATA_CACHE_BYTES = 32 * 1024 * 1024
DOWNLOADS_BEFORE_FOLLOWING = 4  # Learning where a server redirects to takes a request, which fewer would not repay.


def version_of(meta: Meta) -> Version:
    return Version(meta["size"], meta["e_tag"] or meta["last_modified"])


def check_cacheable(name: str, meta: Meta) -> None:
    if not meta["e_tag"] and not meta["last_modified"].timestamp():
        raise FetchError(f"{name} has neither an ETag nor a date, so cache_dir could not tell when it changes")


class RemoteFile(Blob):
    """A remote file. Every response is checked against the opened version, so an index never meets other bytes."""

    is_remote = True

    def __init__(
        self, name: str, identity: str, path: str, meta: Meta, connection: Connection, disk: DiskCache | None
    ) -> None:
        self.name, self.size, e_tag = name, meta["size"], meta["e_tag"]
        self._path, self._connection, self._disk, self._version = path, connection, disk, version_of(meta)
        self._target: Connection | None = None  # Where the server redirects to.
        self._downloads, self._following = 0, threading.Lock()
        self._conditions = {"if_match": e_tag} if e_tag and not e_tag.startswith("W/") else {}
        self._identity = repr((identity, self._version[:2]))
        self.metadata_pages: set[int] = set()  # Those that were read through `for_small_reads`.
        if disk is not None:
            check_cacheable(name, meta)

    def version(self) -> Version:
        return self._version

    def _get(self, options: dict[str, Any]) -> tuple[memoryview, Meta]:
        """Request from the redirect's target once it is known, which saves a round trip and spares the rate limit."""
        with self._following:
            self._downloads += 1
            if self._downloads == DOWNLOADS_BEFORE_FOLLOWING:
                self._target = self._connection.follow_redirects(self._path)
            target = self._target
        if target is not None:
            try:
                return target.get("", options)
            except (FetchError, FileNotFoundError):  # Signed addresses expire.
                with self._following:
                    if self._target is target:
                        self._target = self._connection.follow_redirects(self._path)
        return self._connection.get(self._path, options)

    def _download(self, start: int, stop: int) -> memoryview:
        try:
            data, meta = self._get({"range": (start, stop), **self._conditions})
        except FileNotFoundError:
            raise DamageError(f"{self.name} is missing") from None
        if version_of(meta) != self._version:
            raise self._connection.changed()
        if len(data) != stop - start:
            raise FetchError(f"{self.name} sent {len(data):,} bytes for a range of {stop - start:,}")
        return data

    def read_many(self, offsets: Indices, sizes: Indices) -> Iterable[Any]:
        order, disk = np.argsort(offsets), self._disk
        spans = np.stack([offsets, offsets + sizes], axis=1)[order].tolist()
        for start, stop in spans:
            if not 0 <= start <= stop <= self.size:
                raise self.cut_short(stop)
        if disk is not None and should_evict(self):
            # The metadata may be corrupt too. It cannot be parsed again now, but the next run must not reuse it.
            for number in list(self.metadata_pages):
                disk.drop(self._identity, number * METADATA_PAGE_BYTES, (number + 1) * METADATA_PAGE_BYTES)
        parts = (
            [None if start < stop else b"" for start, stop in spans]
            if disk is None
            else disk.get(self._identity, spans)
        )
        # Cached spans can shorten or remove a request, but never split it in two.
        requests = [lacking for run in _runs(spans) if (lacking := [at for at in run if parts[at] is None])]
        bounds = [(spans[request[0]][0], max(spans[at][1] for at in request)) for request in requests]
        downloads = FETCHER.fetch(self._download, bounds)
        for request, (first, _), data in zip(requests, bounds, downloads, strict=True):
            for at in request:
                parts[at] = data[spans[at][0] - first : spans[at][1] - first]
        if disk is not None:
            disk.put(self._identity, [(start, data) for (start, _), data in zip(bounds, downloads, strict=True)])
        return [parts[at] for at in np.argsort(order).tolist()]

    def for_small_reads(self) -> Blob:
        return _PagedFile(self)


def _runs(spans: list[list[int]]) -> Iterator[range]:
    """Group sorted spans into runs that are close enough to fetch in one request."""
    first = low = high = 0
    for at, (start, stop) in enumerate(spans):
        gap = max(MERGE_GAP_BYTES, (high - low) // MERGE_GAP_SHARE)
        if not at or start > high + gap or stop - low > MAX_REQUEST_BYTES:
            yield range(first, at)
            first, low, high = at, start, stop
        high = max(high, stop)
    yield range(first, len(spans))


class _PagedFile(Blob):
    """Reads whole pages and keeps them, since metadata comes in many small pieces that lie together."""

    is_remote = True

    def __init__(self, file: RemoteFile) -> None:
        self.name, self.size, self._file = file.name, file.size, file
        self._pages = Cache[int, bytes](process_budget("metadata pages", METADATA_CACHE_BYTES), len)

    def _load(self, numbers: list[int]) -> dict[int, bytes]:
        loaded = {number: page for number in numbers if (page := self._pages.get(number)) is not None}
        if missing := [number for number in numbers if number not in loaded]:
            starts = np.array(missing) * METADATA_PAGE_BYTES
            pages = self._file.read_many(starts, np.minimum(METADATA_PAGE_BYTES, self.size - starts))
            self._file.metadata_pages.update(missing)
            for number, page in zip(missing, map(bytes, pages), strict=True):
                self._pages.put(number, page)
                loaded[number] = page
        return loaded

    def read_many(self, offsets: Indices, sizes: Indices) -> Iterable[Any]:
        if not ((sizes > 0) & (sizes < METADATA_PAGE_BYTES) & (offsets >= 0) & (offsets <= self.size - sizes)).all():
            return self._file.read_many(offsets, sizes)
        firsts, starts = np.divmod(offsets, METADATA_PAGE_BYTES)
        pages = self._load(np.union1d(firsts, (offsets + sizes - 1) // METADATA_PAGE_BYTES).tolist())
        return [
            pages[first][start:stop]
            + (pages[first + 1][: stop - METADATA_PAGE_BYTES] if stop > METADATA_PAGE_BYTES else b"")
            for first, start, stop in zip(firsts.tolist(), starts.tolist(), (starts + sizes).tolist(), strict=True)
        ]
