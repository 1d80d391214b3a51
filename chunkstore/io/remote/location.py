"""Where a store is on a network: an object, or a folder of them."""

import contextlib
import gzip
import hashlib
import io
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote, urlsplit

from chunkstore.core import DamageError, StoreError, UsageError
from chunkstore.io.blobs import Blob, Location, MemoryBlob, Version
from chunkstore.io.remote.access import Access
from chunkstore.io.remote.clients import request_limit
from chunkstore.io.remote.connection import Connection, Contact, FetchError, Meta, check_not_forked
from chunkstore.io.remote.disk_cache import DiskCache
from chunkstore.io.remote.fetcher import FETCHER
from chunkstore.io.remote.file import RemoteFile, check_cacheable, version_of
from chunkstore.io.remote.settings import SCHEMES, identity_of, shown_address, split_address
from chunkstore.io.waiting import run_concurrently

T = TypeVar("T")

FILES_AT_ONCE = 32  # For one caller.
MAX_DOCUMENT_BYTES = 256 * 1024 * 1024  # The most that a compressed JSON document may expand to.

_ROOTS = ("zarr.json", ".zgroup", ".zarray", "")  # One of these is in any store.
_DOCUMENTS = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
_STAMP = struct.Struct("<q16s")  # Before the cached copy of a whole file: its size, and a hash of its version.


class RemoteLocation(Location):
    is_remote = True
    _callers: ClassVar[list[None]] = []  # An entry for each running `each`. A list can count without a lock.

    def __init__(self, url: str, options: Mapping[str, Any], disk: DiskCache | None, contact: Contact) -> None:
        parts = urlsplit(url)
        self.name, self.can_list = shown_address(url), not parts.scheme.startswith("http")
        if parts.scheme not in SCHEMES:
            raise UsageError(f"{self.name} has an unknown scheme; use a path, or s3://, gs://, az:// or https://")
        root, self._key = split_address(url)
        self._identity, self._disk = identity_of(url, options), disk
        self._connection = Connection(self.name, root, options, contact)
        self._root: tuple[str, Version | None] | None = None  # The key and version of a Zarr store's root document.
        self._refusal: FetchError | None = None

    def explain(self, error: Exception) -> StoreError:
        return self._connection.explain(error)

    def absent(self) -> StoreError:
        return self._refusal or super().absent()

    def _path(self, key: str) -> str:
        return "/".join(filter(None, [self._key, key]))

    def _find(self, key: str, request: Callable[[str], T]) -> T | None:
        try:
            return FETCHER.call(partial(request, self._path(key)))
        except FileNotFoundError:
            return None
        except FetchError as error:
            # Without permission to list, S3 answers 403 for a missing object. Never assume that for a chunk.
            if error.status != 403 or (key and not key.endswith(_DOCUMENTS)):
                raise
            if self._root is None:
                self._refusal = self._refusal or error  # Another of the roots may yet be found.
            elif key == self._root[0]:
                raise
            else:
                self._find(self._root[0], self._get_document)  # Raises if it is the permission that has expired.
            return None

    def _get_document(self, path: str) -> tuple[bytes, Version | None]:
        """Fetch a JSON document. Servers may gzip it unasked and omit the Content-Length that obstore requires."""
        try:
            body, meta = self._connection.get(path, {})
            data, version = bytes(body), version_of(meta)
        except FetchError as error:
            answer = self._connection.ask(path, MAX_DOCUMENT_BYTES) if "Content-Length" in str(error) else None
            if answer is None or answer.status != 200:
                raise
            data, version = answer.body, None
        if not data.startswith(b"\x1f\x8b"):
            return data, version
        try:  # A HEAD may describe the uncompressed document, so a gzipped one has no usable version.
            return gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_DOCUMENT_BYTES), None
        except (OSError, EOFError, zlib.error) as error:
            raise DamageError(f"{self.name} has a gzipped document that cannot be read: {error}") from None

    def version(self, key: str) -> Version | None:
        meta = self._find(key, self._connection.head)
        return None if meta is None else version_of(meta)

    def file(self, key: str = "") -> Blob | None:
        if not self._path(key) or (meta := self._find(key, self._connection.head)) is None:
            return None
        # A file that is opened late must still belong to the store that was opened.
        if self._root and self._root[1] and self.version(self._root[0]) != self._root[1]:
            raise self._connection.changed()
        name = "/".join(filter(None, [self.name, key]))
        return RemoteFile(name, f"{self._identity} {key}", self._path(key), meta, self._connection, self._disk)

    def whole_file(self, key: str) -> Blob | None:
        """Fetch a whole file in one request. If it is in the disk cache, that request only checks its version."""
        name, identity = f"{self.name}/{key}", f"{self._identity} {key} whole"
        if key.endswith(_DOCUMENTS):  # So short that a copy would save nothing.
            if (document := self._find(key, self._get_document)) and key in _ROOTS and self._root is None:
                self._root = key, document[1]
            return None if document is None else MemoryBlob(name, document[0])
        disk = self._disk
        if disk is not None and (stamp := disk.get(identity, [(0, _STAMP.size)])[0]) is not None:
            end = _STAMP.size + _STAMP.unpack(stamp)[0]
            copy = disk.get(identity, [(0, end)])[0]
            if copy is not None and copy.startswith(stamp) and _stamp(self.version(key)) == stamp:
                return MemoryBlob(name, copy[_STAMP.size :])
        found: tuple[memoryview, Meta] | None = self._find(key, partial(self._connection.get, options={}))
        if found is None:
            return None
        data, meta = bytes(found[0]), found[1]
        if disk is not None:
            check_cacheable(name, meta)
            disk.drop(identity, 0, _STAMP.size + len(data))
            disk.put(identity, [(0, memoryview(_stamp(version_of(meta)) + data))])
        return MemoryBlob(name, data)

    def each(self, work: Callable[[T], object], items: Sequence[T]) -> None:
        if len(items) < 2:
            super().each(work, items)
            return
        self._callers.append(None)
        try:
            run_concurrently(work, items, min(len(items), FILES_AT_ONCE, max(1, request_limit() // len(self._callers))))
        finally:
            self._callers.pop()

    def names(self, key: str, folders_only: bool = False) -> Iterable[str]:
        found = FETCHER.call(partial(self._connection.listing, self._path(key)))
        files = [] if folders_only else [each["path"] for each in found["objects"]]
        return [path.rpartition("/")[2] for path in [*found["common_prefixes"], *files]]

    def zarr_path(self, key: str) -> Any:
        from zarr.storage import ObjectStore, StorePath

        check_not_forked()
        return StorePath(ObjectStore(self._connection.client(retries_itself=True), read_only=True), self._path(key))

    def through_library(self, read: Callable[[], T]) -> T:
        try:
            return FETCHER.call(read)
        except Exception as error:
            if "obstore" not in type(error).__module__:
                raise
            raise self.explain(error) from None

    def holds_something(self) -> bool:
        return any(self._path(key) and self.version(key) for key in _ROOTS)


def _stamp(version: Version | None) -> bytes:
    return _STAMP.pack(version.size, hashlib.sha256(repr(version).encode()).digest()) if version else b""


def remote_location(access: Access, cache_dir: Path | None) -> RemoteLocation:
    """Locate a remote store. # and % are literal in a bucket's keys but special in URLs, so both are tried."""
    access.check_usable()
    url, options, contact = access.url, access.options, access.contact
    disk = None if cache_dir is None else DiskCache(cache_dir)
    location = RemoteLocation(url, options, disk, contact)
    address, mark, query = url.partition("?")
    *start, path = address.split("/", 3)
    if len(start) < 3 or not re.search("[#%]", path):
        return location
    literal = RemoteLocation("/".join([*start, quote(path)]) + mark + query, options, disk, contact)
    literal.name = location.name
    for each in (literal, location) if location.can_list else (location, literal):
        with contextlib.suppress(StoreError):  # Opening reports it.
            if each.holds_something():
                return each
    return location
