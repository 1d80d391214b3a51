"""Arrays as chunks: codecs, the manifest and commits. Nothing outside this package knows which backend is in use."""

from chunkstore.storage import codecs
from chunkstore.storage.appender import ArrayAppender
from chunkstore.storage.backend import Node, Sink
from chunkstore.storage.chunk_reader import ChunkReader
from chunkstore.storage.codecs import COMPRESSIONS
from chunkstore.storage.destination import SUFFIXES, Destination, backend_for
from chunkstore.storage.grid import (
    MAX_CHUNK_BYTES,
    MAX_TILE_BYTES,
    PIXEL_RUN_BYTES,
    SMALL_CHUNK_BYTES,
    TILE_BYTES,
    ChunkGrid,
    row_chunks,
)
from chunkstore.storage.manifest import BOOKKEEPING, REMEMBERED_VERSIONS, ArrayRecord, FieldRecord, Manifest
from chunkstore.storage.memory import MemoryReader, check_fits, preloading
from chunkstore.storage.merged import merge_readers
from chunkstore.storage.reader import ArrayReader
from chunkstore.storage.regions import flat_pieces, row_pieces, tile_pieces
from chunkstore.storage.revisions import with_update_paths
from chunkstore.storage.store import Store, open_store
from chunkstore.storage.watch import Watch
from chunkstore.storage.zarr.hierarchy import ROOT_DOCUMENTS
from chunkstore.storage.zarr.staging import Receipt, Staging

__all__ = [
    "BOOKKEEPING",
    "COMPRESSIONS",
    "MAX_CHUNK_BYTES",
    "MAX_TILE_BYTES",
    "PIXEL_RUN_BYTES",
    "REMEMBERED_VERSIONS",
    "ROOT_DOCUMENTS",
    "SMALL_CHUNK_BYTES",
    "SUFFIXES",
    "TILE_BYTES",
    "ArrayAppender",
    "ArrayReader",
    "ArrayRecord",
    "ChunkGrid",
    "ChunkReader",
    "Destination",
    "FieldRecord",
    "Manifest",
    "MemoryReader",
    "Node",
    "Receipt",
    "Sink",
    "Staging",
    "Store",
    "Watch",
    "backend_for",
    "check_fits",
    "codecs",
    "flat_pieces",
    "merge_readers",
    "open_store",
    "preloading",
    "row_chunks",
    "row_pieces",
    "tile_pieces",
    "with_update_paths",
]
