"""Opening a Zarr store for reading."""

import contextlib
import itertools
import json
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from chunkstore.core import ChunkstoreError, DamageError, StoreError
from chunkstore.io import Cache, LocalLocation, Location, Version, process_budget
from chunkstore.storage import manifest as manifests
from chunkstore.storage.backend import Backend, Node, Versions, check_holds, foreign_grid
from chunkstore.storage.chunks import Chunks, DirectChunks, LibraryChunks
from chunkstore.storage.grid import ChunkGrid
from chunkstore.storage.manifest import ATTRIBUTE, REMEMBERED_VERSIONS, ArrayRecord, Manifest
from chunkstore.storage.zarr.hierarchy import METADATA_ERRORS, ROOT_DOCUMENTS, Hierarchy, key_of
from chunkstore.storage.zarr.metadata import ZarrArray
from chunkstore.storage.zarr.moving import MovingFiles
from chunkstore.storage.zarr.shards import FileIndex, ShardCache, ShardIndex

SHARD_CACHE_BYTES = 128 * 1024 * 1024  # For shard indexes. Reopening a remote shard takes three round trips.
MAX_MAPPED_SHARDS = 8192  # Linux allows a process 65,530 mappings.
REMOTE_SHARD_BYTES = 4096  # What an open shard takes beside its index.
MAX_MEASURED_FILES = 100_000  # Measuring more than this would make a description slow.


def open_zarr(location: Location) -> "ZarrBackend | None":
    for name in ROOT_DOCUMENTS:
        version = None if location.is_remote else location.version(name)  # First, so that no later change is missed.
        if (document := location.read(name)) is not None:
            return ZarrBackend(location, name, document, version)
    return None


class ZarrBackend(Backend):
    kind = "zarr"

    def __init__(self, location: Location, root_name: str, root: bytes, root_version: Version | None) -> None:
        self._location, self._root_name, self._root_version = location, root_name, root_version
        budget = process_budget("shards", SHARD_CACHE_BYTES)
        least = REMOTE_SHARD_BYTES if location.is_remote else SHARD_CACHE_BYTES // MAX_MAPPED_SHARDS
        self._shards: ShardCache = Cache(budget, lambda shard: max(least, shard[1].nbytes))
        with self._translate_errors():
            document = json.loads(root)
            self.manifest_text = (document.get("attributes") or {}).get(ATTRIBUTE)
        self._files = MovingFiles(location.is_remote)
        self._hierarchy = Hierarchy(location, self._files, root_name, document)

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except ChunkstoreError:
            raise
        except METADATA_ERRORS as error:
            raise DamageError(f"the metadata of {self._location.name} cannot be read: {error}") from None
        except Exception as error:
            raise self._location.explain(error) from None

    def tree(self) -> list[Node]:
        with self._translate_errors():
            if not self._hierarchy.can_walk:
                raise StoreError(f"{self._location.name} cannot be listed; name its arrays with fields={{NAME: PATH}}")
            return list(self._hierarchy.walk())

    def node(self, path: str) -> Node | None:
        with self._translate_errors():
            return self._hierarchy.node(path)

    def _array(self, path: str) -> ZarrArray:
        self.node(path)
        return self._hierarchy.arrays[path]

    def _chunk_files(self, path: str) -> list[str]:
        array = self._array(path)
        return list(map(array.key, itertools.product(*map(range, array.file_counts))))

    def _document_key(self, path: str) -> str:
        return key_of(path, ".zarray" if self._hierarchy.is_v2 else "zarr.json")

    def _versions(self, keys: Sequence[str]) -> Versions:
        found = {}
        self._location.each(lambda key: found.update({key: self._files.find(self._location.version, key)}), keys)
        return [found[key] for key in keys]

    def stored_bytes(self, path: str) -> int | None:
        counts = self._array(path).file_counts
        if not counts or math.prod(counts) > MAX_MEASURED_FILES // (100 if self._location.is_remote else 1):
            return None
        return sum(version.size for version in self._versions(self._chunk_files(path)) if version)

    def stamp(self, paths: Sequence[str]) -> Callable[[], Versions]:
        return lambda: self._versions(
            [key for path in paths for key in (self._document_key(path), *self._chunk_files(path))]
        )

    def versions(self, paths: Sequence[str]) -> tuple[Callable[[], Versions], Versions]:
        location = self._location
        assert isinstance(location, LocalLocation)
        keys = [self._root_name, *map(self._document_key, paths)]
        # zarr-python reads by path, where another store may be put, so watch those arrays by absolute path too.
        keys += [str(location.path / self._document_key(path)) for path in paths if self._array(path).node.slow_reason]
        return lambda: list(map(location.version, keys)), [self._root_version, *map(location.version, keys[1:])]

    def may_continue(self, manifest: Manifest) -> bool:
        # A folder is copied file by file, so its chunks may still be the old ones when its manifest is not.
        with self._translate_errors():
            text = json.loads(self._location.read(self._root_name) or b"")["attributes"][ATTRIBUTE]
        now = manifests.parse(text, self._location.name)
        return manifest.digest in (now.digest, *now.earlier) or len(now.earlier) >= REMEMBERED_VERSIONS

    def own_chunks(self, records: Sequence[ArrayRecord], manifest: Manifest) -> list[Chunks]:
        self._files.follow(records)
        self._location.each(self.node, [record.path for record in records])
        return [self._open_own(record, manifest) for record in records]

    def _open_own(self, record: ArrayRecord, manifest: Manifest) -> Chunks:
        node = check_holds(self.node(record.path), record)
        array = self._array(record.path)
        if node.slow_reason or node.chunks != record.grid.chunks:
            return self._through_library(array, record.grid)
        return self._open_direct(array, record.grid, (manifest.addresses.get(record.path) or [0])[0])

    def foreign_chunks(self, node: Node) -> Chunks:
        array, grid = self._array(node.path), foreign_grid(node)
        return self._through_library(array, grid) if node.slow_reason else self._open_direct(array, grid)

    def _open_direct(self, array: ZarrArray, grid: ChunkGrid, last_shard_end: int | None = None) -> Chunks:
        """`last_shard_end` is given for chunkstore's own arrays, which have every chunk."""
        assert array.codec is not None
        index = (
            FileIndex(self._location, grid, array.key, not array.codec.steps)
            if array.sharding is None
            else ShardIndex(self._location, self._files, grid, array.key, array.sharding, self._shards, last_shard_end)
        )
        return DirectChunks(grid, index, array.codec, array.fill if last_shard_end is None else None)

    def _through_library(self, array: ZarrArray, grid: ChunkGrid) -> Chunks:
        with self._translate_errors():
            opened = self._hierarchy.library_array(array)
        run = self._location.through_library
        return LibraryChunks(grid, lambda region: np.asarray(run(lambda: opened[region])))
