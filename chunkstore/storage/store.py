"""Opening a store, wherever it is and whichever backend it has."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chunkstore.errors import DamageError, StoreError, UsageError
from chunkstore.storage import manifest as manifests
from chunkstore.storage import zarr_backend
from chunkstore.storage.backend import Backend, Node
from chunkstore.storage.cache import Cache
from chunkstore.storage.manifest import ArrayRecord, Manifest
from chunkstore.storage.reader import Checksums, ChunkCache, ChunkReader
from chunkstore.storage.remote import RemotePlace, shown_address
from chunkstore.storage.sources import LocalPlace, Place

PARTIAL = ".partial"
CHUNK_CACHE_BYTES = 64 * 1024 * 1024  # Holds the labels and offsets of a few million samples.

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Address:
    """Enough to open a store again, in any process."""

    name: str  # As the user gave it, but without credentials.
    path: Path | None  # None for a store on a network.
    url: str = field(default="", repr=False)
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    cache_dir: Path | None = None

    @classmethod
    def of(
        cls, path: PathLike, storage_options: Mapping[str, Any] | None = None, cache_dir: PathLike | None = None
    ) -> "Address":
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"a store is named by a path, not by a {type(path).__name__}")
        name = os.fspath(path)
        if "://" in name:
            cache = None if cache_dir is None else Path(cache_dir).expanduser().absolute()
            return cls(shown_address(name), None, name, storage_options, cache)
        if storage_options or cache_dir is not None:
            raise UsageError(f"storage_options and cache_dir are for stores on a network, and {name} is a local path")
        return cls(name, Path(name).expanduser().resolve())

    def partial(self) -> "Address":
        assert self.path is not None
        return Address(self.name.rstrip("/\\") + PARTIAL, self.path.with_name(self.path.name + PARTIAL))


class Store:
    """A store's metadata, while it is open. The readers that it makes go on working afterwards."""

    def __init__(self, place: Place, backend: Backend) -> None:
        self.name, self.is_remote, self.backend = place.name, place.is_remote, backend
        self.is_partial = place.name.rstrip("/\\").endswith(PARTIAL)
        text = backend.manifest_text
        self.manifest: Manifest | None = None if text is None else manifests.parse(text, self.name)
        self._cache: ChunkCache = Cache(
            CHUNK_CACHE_BYTES, lambda chunk: chunk.nbytes * (16 if chunk.dtype.hasobject else 1)
        )

    def readers(self, records: Sequence[ArrayRecord]) -> dict[str, ChunkReader]:
        """By path. The records may be those of an earlier, shorter version of the store."""
        assert self.manifest is not None
        current = {record.path: record for record in self.manifest.arrays}
        wanted = [*records, *(crcs for record in records if (crcs := record.crc_record()))]
        try:
            found = self.backend.own_chunks([current[record.path] for record in wanted], self.manifest)
        except DamageError as error:
            raise DamageError(f"{self.name} is damaged: {error}") from None
        chunks = {record.path: each for record, each in zip(wanted, found, strict=True)}
        return {
            record.path: ChunkReader(
                chunks[record.path],
                self._cache,
                Checksums(record, ChunkReader(chunks[str(record.crc_path)], self._cache)),
            )
            for record in records
        }

    def foreign_reader(self, node: Node) -> ChunkReader:
        return ChunkReader(self.backend.foreign_chunks(node), self._cache)


@contextlib.contextmanager
def open_store(address: Address, *, unfinished: bool = False) -> Iterator[Store]:
    """The format is told by content. A store that is still being built opens only if `unfinished`."""
    place = _place(address)
    try:
        with _backend(place) as backend:
            store = Store(place, backend)
            if not unfinished and (store.is_partial or (store.manifest and not store.manifest.complete)):
                raise StoreError(f"{store.name} is unfinished; run the command that began it again to finish it")
            yield store
    except OSError as error:
        raise place.explain(error) from None


def _place(address: Address) -> Place:
    if address.path is None:
        return RemotePlace(address.url, address.storage_options or {}, address.cache_dir)
    try:
        if address.path.exists():
            return LocalPlace(address.path, address.name)
    except OSError as error:
        raise StoreError(f"{address.name} cannot be read: {error.strerror}") from None
    if address.path.with_name(address.path.name + PARTIAL).exists():
        raise StoreError(f"{address.name} is unfinished; run the command that began it again to finish it")
    raise StoreError(f"{address.name} does not exist")


@contextlib.contextmanager
def _backend(place: Place) -> Iterator[Backend]:
    # On a network, looking for a file where there is a folder costs a request, and some servers answer it with a page.
    named_zarr = place.is_remote and place.name.rstrip("/").endswith(".zarr")
    source = None if named_zarr else place.file()
    if source is not None:
        from chunkstore.storage import hdf5_backend

        with hdf5_backend.opened(place, source) as backend:
            if backend is not None:
                yield backend
                return
    if (source is None or place.is_remote) and (backend := zarr_backend.open_backend(place)) is not None:
        yield backend
    elif source is None and place.is_remote:
        raise StoreError(f"{place.name} does not exist")
    else:
        advice = "; `chunkstore convert` makes one from a folder of images" if source is None else ""
        raise StoreError(f"{place.name} is not an HDF5 or Zarr store{advice}")
