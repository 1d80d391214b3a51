"""What HDF5 and Zarr each provide: arrays to read, and a sink for chunks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chunkstore.core import DamageError, Shape, StoreError, is_oversized, shape_text
from chunkstore.io import Version
from chunkstore.storage.chunks import Chunks
from chunkstore.storage.grid import ChunkGrid, row_chunks
from chunkstore.storage.manifest import ArrayRecord, FieldRecord, Manifest

UNCHUNKED_READ_BYTES = 64 * 1024  # How much of an array without chunks is read at a time.
LIBRARY_READ_BYTES = 16 * 1024 * 1024  # Up to this size, one library call reads all the tiles of a row.

Versions = list[Version | None]


@dataclass(frozen=True)
class Node:
    """A group or an array, as its metadata describes it."""

    path: str
    attributes: dict[str, Any] = field(default_factory=dict)
    shape: Shape | None = None  # None for a group or a broken link.
    dtype: np.dtype[Any] | None = None  # None too for an array of a type that is not known.
    is_text: bool = False
    chunks: Shape | None = None
    shards: Shape | None = None
    codec: str = "none"
    slow_reason: str | None = None  # Why h5py or zarr-python must read it, instead of the direct path.
    fault: str | None = None  # Why it cannot be read at all.


class Backend(ABC):
    """An open store. The `Chunks` that it gives go on working after `open_store`'s block has ended."""

    kind: str
    manifest_text: Any  # None in another tool's store.

    @abstractmethod
    def tree(self) -> list[Node]:
        """Every group and array."""

    @abstractmethod
    def node(self, path: str) -> Node | None: ...

    @abstractmethod
    def stored_bytes(self, path: str) -> int | None: ...

    @abstractmethod
    def own_chunks(self, records: Sequence[ArrayRecord], manifest: Manifest) -> list[Chunks]: ...

    @abstractmethod
    def foreign_chunks(self, node: Node) -> Chunks: ...

    @abstractmethod
    def versions(self, paths: Sequence[str]) -> tuple[Callable[[], Versions], Versions]:
        """A cheap function whose result changes when these local arrays are overwritten, and its result at opening."""

    def may_continue(self, manifest: Manifest) -> bool:
        """False if the store is known not to descend from this manifest any more. It works after the block too."""
        return True

    @abstractmethod
    def stamp(self, paths: Sequence[str]) -> Callable[[], Versions]:
        """A function that returns the version of every file that holds these arrays. It outlasts the block."""


class Sink(ABC):
    """A store being written. Readers see no change until `commit`."""

    @abstractmethod
    def create(self, record: ArrayRecord) -> None: ...

    @abstractmethod
    def revise(self, old: FieldRecord | None, new: FieldRecord) -> None:
        """Prepare to write a field of an update, before its arrays are created. The commit moves `old` aside."""

    @abstractmethod
    def encode(self, record: ArrayRecord, chunk: Any) -> Any:
        """The stored form of a chunk. Safe to call from several threads."""

    @abstractmethod
    def put(self, record: ArrayRecord, first: int, stored: Sequence[Any]) -> None:
        """Store consecutive chunks. Chunk `first` may replace a part-filled one, and `record` has the new shape."""

    def adopt(self, record: ArrayRecord) -> None:
        """Register chunks that other processes stored. `record` has the array's new shape."""
        raise StoreError("only a Zarr store can have several writers")

    @abstractmethod
    def commit(self, manifest: Manifest) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Drop whatever is not committed."""


def path_taken_error(record: FieldRecord) -> StoreError:
    return StoreError(f"another tool has put something at {record.path} in the store; give the field another name")


def check_holds(node: Node | None, record: ArrayRecord) -> Node:
    """Check an array against its record. Extra rows come from an unfinished append, and are ignored."""
    grid = record.grid
    if node is not None and node.fault:
        raise DamageError(f"array {record.path} cannot be read: {node.fault}")
    if node is None or node.shape is None or node.dtype is None:
        raise DamageError(f"array {record.path} is missing")
    if node.dtype.newbyteorder("=") != grid.dtype or node.shape[1:] != grid.shape[1:] or node.shape < grid.shape[:1]:
        raise DamageError(
            f"array {record.path} is {node.dtype} {shape_text(node.shape)}, "
            f"but was written as {grid.dtype} {shape_text(grid.shape)}"
        )
    return node


def foreign_grid(node: Node) -> ChunkGrid:
    assert node.shape is not None and node.dtype is not None
    dtype = np.dtype(object) if node.is_text else np.dtype(node.dtype.name)
    row = tuple(max(1, size) for size in node.shape[1:])
    row_bytes = math.prod(row) * dtype.itemsize
    chunks = node.chunks or (max(1, UNCHUNKED_READ_BYTES // row_bytes), *row)
    if node.slow_reason and chunks[0] * row_bytes <= LIBRARY_READ_BYTES:
        chunks = (chunks[0], *row)
    elif node.slow_reason and not node.chunks and is_oversized(row, dtype):
        chunks = row_chunks(row, dtype.itemsize)
    return ChunkGrid(node.shape, chunks, dtype)
