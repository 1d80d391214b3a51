"""Where the chunks of an HDF5 dataset are."""

import array
from collections.abc import Callable
from typing import Any

import numpy as np

from chunkstore.core import DamageError, Indices
from chunkstore.io import Blob, MemoryBlob
from chunkstore.storage.chunks import ChunkIndex, Located
from chunkstore.storage.grid import ChunkGrid
from chunkstore.storage.reader import SMALL_ARRAYS_BYTES, small_arrays

ENTRY_BYTES = 16  # An offset and a size, as little-endian int64.
SMALL_LIST_ENTRIES = 65536  # A local list up to this long (1 MiB) is read whole, once.

# Each page of a chunk list is four times the last, so that a list of any length has few pages and none ever moves.
PAGE_STARTS = np.cumsum([0] + [256 * 4**page for page in range(24)])


def page_count(entries: int) -> int:
    return int(np.searchsorted(PAGE_STARTS, entries))


class ListedIndex(ChunkIndex):
    """Reads chunk offsets from the list that chunkstore wrote beside the dataset."""

    is_as_written = True

    def __init__(self, blob: Blob, metadata: Blob, pages: list[int], count: int) -> None:
        self._blob, self._metadata, self._count, self.is_remote = blob, metadata, count, blob.is_remote
        self._pages = np.array(pages, np.int64)
        self._whole: Indices | None = None
        self._may_keep = count <= SMALL_LIST_ENTRIES and not blob.is_remote
        self._last: MemoryBlob | None = None

    def keep_last(self, stored: bytes) -> None:
        """Keep a copy of the part-filled last chunk, since an append moves it and reuses its space."""
        if not self.is_remote:  # A remote version never changes, and a corrupt download must not be kept.
            self._last = MemoryBlob(self._blob.name, stored)

    def read_entries(self, ids: Indices) -> Indices:
        pages = np.searchsorted(PAGE_STARTS, ids, side="right") - 1
        addresses = self._pages[pages] + (ids - PAGE_STARTS[pages]) * ENTRY_BYTES
        return self._metadata.spans(addresses, np.full(len(ids), ENTRY_BYTES)).join().view("<i8").reshape(-1, 2)

    def locate(self, ids: Indices, use: Callable[[Located], None]) -> None:
        positions = np.arange(len(ids))
        if self._last is not None and (last := ids == self._count - 1).any():
            zeros = np.zeros(np.count_nonzero(last), np.int64)
            use(Located(self._last, positions[last], zeros, zeros + self._last.size))
            ids, positions = ids[~last], positions[~last]
            if not len(ids):
                return
        if self._may_keep:
            self._may_keep = False
            if small_arrays.take(self, self._count * ENTRY_BYTES, SMALL_ARRAYS_BYTES):
                self._whole = self.read_entries(np.arange(self._count))
        entries = self.read_entries(ids) if self._whole is None else self._whole.take(ids, axis=0)
        if entries.min() <= 0:
            raise DamageError("the list of chunks is damaged")
        use(Located(self._blob, positions, entries[:, 0], entries[:, 1]))


class WalkedIndex(ChunkIndex):
    """Asks HDF5 for the offset of every chunk, once, when it is made."""

    def __init__(self, blob: Blob, dataset: Any, grid: ChunkGrid) -> None:
        self._blob, self.is_remote = blob, blob.is_remote
        found = array.array("q")
        dataset.id.chunk_iter(
            lambda info: found.extend((info.byte_offset, info.size, info.filter_mask, *info.chunk_offset))
        )
        table = np.array(found, np.int64).reshape(-1, 3 + len(grid.shape))
        table = table[(table[:, 3:] < grid.shape).all(axis=1)]
        ids = np.ravel_multi_index(tuple((table[:, 3:] // grid.chunks).T), grid.counts) if len(table) else table[:, 0]
        order = np.argsort(ids)
        self._ids = np.append(ids[order], grid.count)  # So that every search lands on an id.
        self._entries = table[order, :3]
        # A dataset may leave its part-filled chunks unfiltered, and h5py does not tell; their size is the only sign.
        is_edge = (table[:, 3:] + grid.chunks > grid.shape).any(axis=1)
        self.may_have_raw_edges = bool((is_edge & (table[:, 1] == grid.chunk_bytes) & (table[:, 2] == 0)).any())

    def locate(self, ids: Indices, use: Callable[[Located], None]) -> None:
        slots = np.searchsorted(self._ids, ids)
        present = self._ids[slots] == ids
        if not present.all():
            use(Located(None, np.flatnonzero(~present), ids[:0], ids[:0]))
        if present.any():
            use(Located(self._blob, np.flatnonzero(present), *self._entries[slots[present]].T))


class ContiguousIndex(ChunkIndex):
    """Treats a dataset that has no chunks as raw chunks, end to end."""

    pads_chunks = False

    def __init__(self, blob: Blob, start: int, grid: ChunkGrid) -> None:
        self._blob, self._start, self._size, self.is_remote = blob, start, grid.chunk_bytes, blob.is_remote

    def locate(self, ids: Indices, use: Callable[[Located], None]) -> None:
        use(Located(self._blob, np.arange(len(ids)), self._start + ids * self._size, np.full(len(ids), self._size)))
