"""Opening a store, wherever it is and whichever backend it has."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence

from chunkstore.core import DamageError, StoreError
from chunkstore.io import PARTIAL, Address, Cache, Location, locate_store, process_budget
from chunkstore.storage import manifest as manifests
from chunkstore.storage.backend import Backend, Node
from chunkstore.storage.checksums import Checksums
from chunkstore.storage.chunk_reader import ChunkCache, ChunkReader
from chunkstore.storage.manifest import ArrayRecord, Manifest
from chunkstore.storage.revisions import locate_record
from chunkstore.storage.watch import Watch, sizes_and_times
from chunkstore.storage.zarr.backend import open_zarr

CHUNK_CACHE_BYTES = 64 * 1024 * 1024  # Holds the labels and offsets of a few million samples.
SOURCE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".nii", ".dcm", ".npz")


class Store:
    """A store's metadata, while it is open. The readers that it makes go on working afterwards."""

    def __init__(self, location: Location, backend: Backend, identity: str) -> None:
        self._identity = identity
        self.name, self.is_remote, self.backend = location.name, location.is_remote, backend
        self.is_partial = location.name.rstrip("/\\").endswith(PARTIAL)
        text = backend.manifest_text
        self.manifest: Manifest | None = None if text is None else manifests.parse(text, self.name)
        self._readers: list[ChunkReader] = []
        self._paths: list[str] = []
        budget = process_budget("chunks", CHUNK_CACHE_BYTES)
        self._cache: ChunkCache = Cache(budget, lambda chunk: chunk.nbytes * (16 if chunk.dtype.hasobject else 1))

    def readers(self, records: Sequence[ArrayRecord]) -> dict[str, ChunkReader]:
        """A reader for each record, by path. The records may date from before later appends and updates."""
        assert self.manifest is not None
        current = {record.path: record for record in self.manifest.arrays}
        wanted = [*records, *(crcs for record in records if (crcs := record.crc_record()))]
        stored = [locate_record(record, current.get(record.path)) for record in wanted]
        try:
            found = self.backend.own_chunks(stored, self.manifest)
        except DamageError as error:
            raise DamageError(f"{self.name} is damaged: {error}") from None
        chunks = {record.path: each for record, each in zip(wanted, found, strict=True)}
        readers = {
            record.path: ChunkReader(
                chunks[record.path],
                self._cache,
                Checksums(record, ChunkReader(chunks[str(record.crc_path)], self._cache)),
                self._identify(record, []),
            )
            for record in records
        }
        self._readers += readers.values()
        return readers

    def foreign_reader(self, node: Node) -> ChunkReader:
        self._paths.append(node.path)
        return ChunkReader(self.backend.foreign_chunks(node), self._cache, None, self._identify(node.path, [node.path]))

    def whole_reader(self, node: Node, is_watched: bool) -> ChunkReader:
        """A reader that presents the whole of another tool's array as a single row."""
        self._paths += [node.path] if is_watched else []
        chunks = self.backend.foreign_chunks(node).as_one_row()
        return ChunkReader(chunks, self._cache, None, self._identify(node.path, [node.path]))

    def _identify(self, array: ArrayRecord | str, stamped: list[str]) -> Callable[[], str]:
        """A record has its array's checksums. Another tool's array is known by its path and its files' versions."""
        identity, stamp = self._identity, self.backend.stamp(stamped)
        return lambda: repr((identity, array, stamp()))

    def watch(self) -> Watch | None:
        """A `Watch` over the readers made so far. None for a remote store, where every request checks the version."""
        return None if self.is_remote else Watch(self.name, self.backend, self.manifest, self._readers, self._paths)

    def stamp(self, paths: Sequence[str]) -> str:
        """A digest that changes with any chunk of these arrays, computed without reading one."""
        if self.manifest is not None:
            return self.manifest.digest
        return hashlib.sha256(repr(sizes_and_times(self.backend.stamp(paths)())).encode()).hexdigest()[:32]


@contextlib.contextmanager
def open_store(address: Address, *, unfinished: bool = False) -> Iterator[Store]:
    """Open a store, telling its format by content. One that is still being built opens only with `unfinished`."""
    location = locate_store(address)
    try:
        with contextlib.ExitStack() as stack:
            store = Store(location, _open_backend(location, stack), address.identity)
            if not unfinished and (store.is_partial or (store.manifest and not store.manifest.complete)):
                raise StoreError(f"{store.name} is unfinished; run the command that began it again to finish it")
            yield store
    except OSError as error:
        raise location.explain(error) from None


def _open_backend(location: Location, stack: contextlib.ExitStack) -> Backend:
    # On a network, looking for a file where there is a folder costs a request, and some servers answer it with a page.
    named_zarr = location.is_remote and location.name.rstrip("/").endswith(".zarr")
    blob = None if named_zarr else location.file()
    if blob is not None:
        from chunkstore.storage.hdf5.backend import open_hdf5

        if backend := stack.enter_context(open_hdf5(location, blob)):
            return backend
    if (blob is None or location.is_remote) and (backend := open_zarr(location)):
        return backend
    if blob is None and location.is_remote:
        raise location.absent()
    is_source = blob is None or location.name.lower().endswith(SOURCE_SUFFIXES)
    advice = "; `chunkstore convert` makes one from a folder of images, an archive or a scan" if is_source else ""
    raise StoreError(f"{location.name} is not an HDF5 or Zarr store{advice}")
