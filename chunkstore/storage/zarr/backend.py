"""Opening a Zarr store for reading."""

import contextlib
import itertools
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chunkstore.core import ChunkstoreError, DamageError, StoreError
from chunkstore.io import Cache, LocalPlace, Place, system
from chunkstore.storage.backend import Backend, Node, check_holds, foreign_grid
from chunkstore.storage.chunks import ChunkIndex, Chunks, DirectChunks, LibraryChunks
from chunkstore.storage.grid import Grid
from chunkstore.storage.manifest import ATTRIBUTE, ArrayRecord, Manifest
from chunkstore.storage.zarr import metadata
from chunkstore.storage.zarr.metadata import ZarrArray
from chunkstore.storage.zarr.shards import FileIndex, ShardCache, ShardIndex

ROOT_DOCUMENTS = ("zarr.json", ".zgroup", ".zarray")
MAX_OPEN_SHARDS = 1024
MAX_MEASURED_FILES = 100_000  # Measuring more than this would make a description slow.

_METADATA_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def open_backend(place: Place) -> "ZarrBackend | None":
    for name in ROOT_DOCUMENTS:
        if (document := place.read(name)) is not None:
            return ZarrBackend(place, document)
    return None


class ZarrBackend(Backend):
    kind = "zarr"

    def __init__(self, place: Place, root: bytes) -> None:
        self._place = place
        self._arrays: dict[str, ZarrArray] = {}
        # A mapped shard takes two descriptors, and a program may have several stores open.
        self._shards: ShardCache = Cache(min(MAX_OPEN_SHARDS, system.open_file_limit() // 8))
        with self._translated("/"):
            self.manifest_text = (json.loads(root).get("attributes") or {}).get(ATTRIBUTE)
        if isinstance(place, LocalPlace) and place.folder is not None:
            system.try_lock(place.folder, shared=True)  # Tells an overwrite that these files are in use.

    @contextlib.contextmanager
    def _translated(self, path: str) -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # zarr-python warns of every stray file and unofficial codec.
                yield
        except ChunkstoreError:
            raise
        except _METADATA_ERRORS as error:
            raise DamageError(f"the metadata of {path} in {self._place.name} cannot be read: {error}") from None
        except Exception as error:
            raise self._place.explain(error) from None

    def close(self) -> None:
        self._arrays.clear()

    def _library_node(self, path: str) -> Any:
        import zarr

        return zarr.open(self._place.zarr_store(), path=path.strip("/"), mode="r")

    def _described(self, path: str, item: Any) -> Node:
        if not hasattr(item, "shape"):
            return Node(path, dict(item.attrs))
        from zarr.buffer import default_buffer_prototype

        files = item.metadata.to_buffer_dict(default_buffer_prototype())
        document = json.loads(files.get("zarr.json", files.get(".zarray")).to_bytes()) | {"attributes": item.attrs}
        self._arrays[path] = metadata.parse(path, document, item.dtype, item.dtype.kind in "UT")
        return self._arrays[path].node

    def tree(self) -> list[Node]:
        with self._translated("/"):
            root = self._library_node("/")
            if not hasattr(root, "shape") and root.metadata.consolidated_metadata is None and not self._place.can_list:
                raise StoreError(f"{self._place.name} cannot be listed; name its arrays with fields={{NAME: PATH}}")
            members = (
                [] if hasattr(root, "shape") else sorted(root.members(max_depth=None), key=lambda m: m[0].split("/"))
            )
            return [self._described(f"/{path}", item) for path, item in [("", root), *members]]

    def node(self, path: str) -> Node | None:
        if path in self._arrays:
            return self._arrays[path].node
        with self._translated(path):
            try:
                return self._described(path, self._library_node(path))
            except FileNotFoundError:
                return None

    def stored_bytes(self, path: str) -> int | None:
        node = self.node(path)
        assert node is not None and node.shape is not None and node.chunks is not None
        counts = Grid(node.shape, node.shards or node.chunks, np.dtype("uint8")).counts
        if not counts or math.prod(counts) > MAX_MEASURED_FILES // (100 if self._place.is_remote else 1):
            return None
        sizes = []

        def measure(key: str) -> None:
            file = self._place.file(key)
            sizes.append(file.size if file else 0)

        self._place.each(measure, list(map(self._arrays[path].key, itertools.product(*map(range, counts)))))
        return sum(sizes)

    def own_chunks(self, records: Sequence[ArrayRecord], manifest: Manifest) -> list[Chunks]:
        def read_metadata(record: ArrayRecord) -> None:
            if (text := self._place.read(f"{record.path[1:]}/zarr.json")) is not None:
                documents[record.path] = text

        documents: dict[str, bytes] = {}
        self._place.each(read_metadata, records)
        return [self._own(record, documents.get(record.path), manifest) for record in records]

    def _own(self, record: ArrayRecord, text: bytes | None, manifest: Manifest) -> Chunks:
        if text is None:
            raise DamageError(f"array {record.path} is missing")
        with self._translated(record.path):
            document = json.loads(text)
            array = metadata.parse(record.path, document, np.dtype(document["data_type"]))
            node = check_holds(array.node, record)
            self._arrays[record.path] = array
            if node.slow_reason or node.chunks != record.grid.chunks:
                return self._through_library(node, record.grid)
            ends = manifest.addresses.get(record.path) or [0]
            return DirectChunks(record.grid, self._index(array, record.grid, ends[0]), array.codec)

    def foreign_chunks(self, node: Node) -> Chunks:
        array, grid = self._arrays[node.path], foreign_grid(node)
        with self._translated(node.path):
            if node.slow_reason:
                return self._through_library(node, grid)
            fill = self._library_node(node.path).fill_value
            return DirectChunks(grid, self._index(array, grid), array.codec, 0 if fill is None else fill)

    def _index(self, array: ZarrArray, grid: Grid, last_shard_end: int | None = None) -> ChunkIndex:
        if array.sharding is None:
            return FileIndex(self._place, grid, array.key, not array.codec.steps)
        return ShardIndex(self._place, grid, array.key, array.sharding, self._shards, last_shard_end)

    def _through_library(self, node: Node, grid: Grid) -> Chunks:
        array = self._library_node(node.path)
        return LibraryChunks(grid, lambda region: np.asarray(array[region]))
