"""Stores on a network, through obstore."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlsplit

import numpy as np

from chunkstore.core import DamageError, Indices, StoreError, UsageError
from chunkstore.io.blobs import Blob, MemoryBlob, Place, Version
from chunkstore.io.cache import Cache
from chunkstore.io.disk_cache import DiskCache

T = TypeVar("T")

SCHEMES = ("s3", "s3a", "gs", "az", "abfs", "abfss", "http", "https")
MERGE_GAP_BYTES = 4096  # Bridges an index or a little metadata between chunks, and wastes little in a shuffle.
MAX_REQUEST_BYTES = 8 * 1024 * 1024
REQUESTS_FOR_ONE_CALL = 32
REQUESTS_IN_ALL = 128  # Roughly. More threads than this mostly queue for the interpreter's lock.
METADATA_PAGE_BYTES = 64 * 1024
METADATA_CACHE_BYTES = 32 * 1024 * 1024
DISK_PAGE_BYTES = 256 * 1024

# obstore's own policy retries for three minutes, which makes a wrong address look like a hang.
RETRY_CONFIG = {"max_retries": 8, "retry_timeout": timedelta(seconds=60)}

_SECRET_NAME = re.compile("key|secret|token|password|credential|signature|authorization|sas|proxy_url", re.I)


def shown_address(url: str) -> str:
    """Without a password or a signed query."""
    return re.sub(r"^(\w+://)[^/]*:[^/]*@", r"\1", url.partition("?")[0])


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value) if name != "default_headers" else map(str, value.values())
        elif isinstance(value, str) and _SECRET_NAME.search(name):
            yield value


@functools.cache
def _first_process() -> int:
    """The process in which obstore started its threads. They do not survive a fork, and it never starts others."""
    return os.getpid()


def _version(meta: Mapping[str, Any]) -> Version:
    return Version(meta["size"], meta["e_tag"] or meta["last_modified"])


class RemotePlace(Place):
    is_remote = True

    def __init__(self, url: str, options: Mapping[str, Any], cache_dir: Path | None) -> None:
        parts = urlsplit(url)
        self.name, self.can_list = shown_address(url), not parts.scheme.startswith("http")
        if parts.scheme not in SCHEMES:
            raise UsageError(f"{self.name} has an unknown scheme; use a path, or s3://, gs://, az:// or https://")
        # The last component is a key under its parent, whether it names a file or a folder.
        parent, _, last = parts.path.rstrip("/").rpartition("/")
        self._base, self._key = parts._replace(path=parent).geturl(), unquote(last)
        self._options = {"retry_config": RETRY_CONFIG, **options}
        if parts.scheme == "http":
            self._options["client_options"] = {"allow_http": True, **(options.get("client_options") or {})}
        ambient = {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))}
        hidden = [*_secrets(options), *_secrets(ambient), parts.password or "", parts.query]
        self._hidden = sorted((each for each in hidden if len(each) > 3), key=len, reverse=True)
        self._root: object = None  # The version of a Zarr store's root document.
        self._callers: list[None] = []  # A count that needs no lock.
        self.disk = None if cache_dir is None else DiskCache(cache_dir)
        self.pages: Cache[tuple[str, int], bytes] = Cache(METADATA_CACHE_BYTES, len)

    @property
    def _store(self) -> Any:
        if _first_process() != os.getpid():
            raise StoreError(
                "obstore hangs in a process that was forked after it was used; give torch's DataLoader "
                'multiprocessing_context="spawn", or use chunkstore.Loader, whose workers are threads'
            )
        return self._connection

    @functools.cached_property
    def _connection(self) -> Any:
        try:
            import obstore.store
        except ImportError:
            raise UsageError(f"{self.name} needs obstore; install chunkstore-loader with its remote extra") from None
        with self._translated():
            return obstore.store.from_url(self._base, **self._options)

    def changed(self) -> StoreError:
        return StoreError(f"{self.name} has changed since it was opened; open it again")

    def explain(self, error: Exception) -> StoreError:
        # What follows the first paragraph is obstore's debugging dump.
        text = " ".join(str(error).split("\n\nDebug source")[0].split())
        for secret in self._hidden:
            text = text.replace(secret, "***")
        return StoreError(f"{self.name} cannot be read: {re.sub(r'[?][^ ]+', '', text)[:600]}")

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
            return
        except (FileNotFoundError, UsageError, StoreError):
            raise
        except Exception as error:
            ours = self.changed() if type(error).__name__ == "PreconditionError" else self.explain(error)
        raise ours from None

    def _path(self, key: str) -> str:
        return "/".join(filter(None, [self._key, key]))

    def file(self, key: str = "") -> Blob | None:
        if not self._path(key):
            return None
        try:
            with self._translated():
                found = self._store.head(self._path(key))
                # A file that is opened late must still belong to the store that was opened.
                if self._root and _version(self._store.head(self._path("zarr.json"))) != self._root:
                    raise self.changed()
        except FileNotFoundError:
            return None
        return RemoteFile(self, key, found)

    def whole_file(self, key: str) -> Blob | None:
        if self.disk is not None and not key.endswith(("zarr.json", ".zarray", ".zgroup")):
            return self.file(key)  # Its version decides whether the cached copy still holds.
        try:
            with self._translated():
                result = self._store.get(self._path(key))
                if key == "zarr.json":
                    self._root = _version(result.meta)
                return MemoryBlob(f"{self.name}/{key}", bytes(result.bytes()))
        except FileNotFoundError:
            return None

    def get(
        self, key: str, start: int, stop: int, conditions: Mapping[str, Any]
    ) -> tuple[memoryview, Mapping[str, Any]]:
        """A range of bytes, and the metadata of the object that they came from."""
        try:
            with self._translated():
                result = self._store.get(self._path(key), options={"range": (start, stop), **conditions})
                meta = result.meta
                return memoryview(result.bytes()), meta
        except FileNotFoundError:
            raise DamageError(f"{self.name}/{key} is missing") from None

    def each(self, work: Callable[[T], object], items: Sequence[T]) -> None:
        if len(items) < 2:
            super().each(work, items)
            return
        self._callers.append(None)
        try:
            share = max(1, REQUESTS_IN_ALL // len(self._callers))
            # Threads that end with the call cost little beside a round trip, and can neither leak nor outlive a fork.
            with ThreadPoolExecutor(min(len(items), REQUESTS_FOR_ONE_CALL, share), "chunkstore-fetch") as pool:
                list(pool.map(work, items))
        finally:
            self._callers.pop()

    def version(self, key: str) -> Version | None:
        try:
            with self._translated():
                return _version(self._store.head(self._path(key)))
        except FileNotFoundError:
            return None

    def names(self, key: str, folders_only: bool = False) -> Iterable[str]:
        with self._translated():
            found = self._store.list_with_delimiter(self._path(key) or None)
        files = [] if folders_only else [each["path"] for each in found["objects"]]
        return [path.rpartition("/")[2] for path in [*found["common_prefixes"], *files]]

    def zarr_path(self, key: str) -> Any:
        from zarr.storage import ObjectStore, StorePath

        return StorePath(ObjectStore(self._store, read_only=True), self._path(key))

    def holds_something(self) -> bool:
        return any(self._path(key) and self.version(key) for key in ("zarr.json", ".zgroup", ".zarray", ""))


def remote_place(url: str, options: Mapping[str, Any], cache_dir: Path | None) -> RemotePlace:
    """In a bucket, # and % are ordinary characters, and on the web they are not. Either is tried if the other fails."""
    place = RemotePlace(url, options, cache_dir)
    address, mark, query = url.partition("?")
    *start, path = address.split("/", 3)
    if len(start) < 3 or not re.search("[#%]", path):
        return place
    literal = RemotePlace("/".join([*start, quote(path)]) + mark + query, options, cache_dir)
    literal.name = place.name
    first, second = (literal, place) if place.can_list else (place, literal)
    with contextlib.suppress(StoreError):  # Some servers answer 403 for what is not there. Opening reports the rest.
        if first.holds_something():
            return first
    with contextlib.suppress(StoreError):
        if second.holds_something():
            return second
    return place


class RemoteFile(Blob):
    """Every request names the version that was opened, so that an index is never used with other bytes."""

    def __init__(self, place: RemotePlace, key: str, meta: Mapping[str, Any]) -> None:
        self.name, self.size, e_tag = "/".join(filter(None, [place.name, key])), meta["size"], meta["e_tag"]
        self._place, self._key, self._version = place, key, _version(meta)
        self._conditions = {"if_match": e_tag} if e_tag and not e_tag.startswith("W/") else {}
        self.identity = repr((self.name, self._version[:2]))
        if place.disk is not None and not e_tag and not meta["last_modified"].timestamp():
            raise StoreError(f"{self.name} has neither an ETag nor a date, so cache_dir could not tell when it changes")

    def version(self) -> Version:
        return self._version

    def _download(self, start: int, stop: int) -> memoryview:
        data, meta = self._place.get(self._key, start, stop, self._conditions)
        if _version(meta) != self._version:
            raise self._place.changed()
        if len(data) != stop - start:
            raise StoreError(f"{self.name} sent {len(data):,} bytes for a range of {stop - start:,}")
        return data

    def _fetch(self, start: int, stop: int) -> memoryview:
        disk = self._place.disk
        if disk is None:
            return self._download(start, stop)
        first = start // DISK_PAGE_BYTES
        pages = [disk.get(f"{self.identity} {page}") for page in range(first, -(-stop // DISK_PAGE_BYTES))]
        if missing := [first + at for at, page in enumerate(pages) if page is None]:
            data = self._download(missing[0] * DISK_PAGE_BYTES, min((missing[-1] + 1) * DISK_PAGE_BYTES, self.size))
            for page in missing:
                pages[page - first] = content = bytes(data[(page - missing[0]) * DISK_PAGE_BYTES :][:DISK_PAGE_BYTES])
                disk.put(f"{self.identity} {page}", content)
        return memoryview(b"".join(filter(None, pages)))[start - first * DISK_PAGE_BYTES :][: stop - start]

    def read(self, offset: int, size: int) -> bytes:
        return bytes(next(iter(self.read_many(np.array([offset]), np.array([size])))))

    def read_many(self, offsets: Indices, sizes: Indices) -> Iterable[Any]:
        gap = MERGE_GAP_BYTES if self._place.disk is None else DISK_PAGE_BYTES
        requests: list[list[int]] = []  # A start and a stop, then the positions of the ranges within.
        starts, stops = offsets.tolist(), (offsets + sizes).tolist()
        for position in np.argsort(offsets).tolist():
            start, stop = starts[position], stops[position]
            if not 0 <= start <= stop <= self.size:
                raise self.cut_short(stop)
            if not requests or start > requests[-1][1] + gap or stop - requests[-1][0] > MAX_REQUEST_BYTES:
                requests.append([start, stop])
            requests[-1][1] = max(requests[-1][1], stop)
            requests[-1].append(position)
        parts: list[Any] = [b""] * len(starts)

        def fetch(request: list[int]) -> None:
            start, stop, *positions = request
            if stop > start:
                data = self._fetch(start, stop)
                for position in positions:
                    parts[position] = data[starts[position] - start : stops[position] - start]

        self._place.each(fetch, requests)
        return parts

    def for_small_reads(self) -> Blob:
        return _PagedFile(self, self._place)


class _PagedFile(Blob):
    """Reads whole pages and keeps them, since metadata comes in many small pieces that lie together."""

    def __init__(self, file: RemoteFile, place: RemotePlace) -> None:
        self.name, self.size, self._file, self._place = file.name, file.size, file, place

    def _page(self, number: int) -> bytes:
        start = number * METADATA_PAGE_BYTES
        size = min(METADATA_PAGE_BYTES, self.size - start)
        return self._place.pages.load((self._file.identity, number), lambda: self._file.read(start, size))

    def read(self, offset: int, size: int) -> bytes:
        if size >= METADATA_PAGE_BYTES or not 0 <= offset <= offset + size <= self.size:
            return self._file.read(offset, size)
        first, start = divmod(offset, METADATA_PAGE_BYTES)
        data = self._page(first)[start : start + size] if size else b""
        return data if len(data) == size else data + self._page(first + 1)[: size - len(data)]

    def read_many(self, offsets: Indices, sizes: Indices) -> Iterable[Any]:
        def load(number: int) -> None:
            self._page(number)

        pages = np.unique(offsets[(offsets >= 0) & (offsets < self.size)] // METADATA_PAGE_BYTES).tolist()
        self._place.each(load, [page for page in pages if self._place.pages.get((self._file.identity, page)) is None])
        return super().read_many(offsets, sizes)
