"""Arrays of several local stores, read as one, so that a batch costs little more for each store that it touches."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from chunkstore.core import Indices, Shape, StoreError, as_bytes, crc32
from chunkstore.io import Blob, Cache, LocalFile
from chunkstore.pixels import Spans
from chunkstore.storage.checksums import Checksums
from chunkstore.storage.chunk_reader import ChunkReader
from chunkstore.storage.chunks import ChunkIndex, DirectChunks, Located
from chunkstore.storage.codecs import Codec
from chunkstore.storage.grid import ChunkGrid
from chunkstore.storage.manifest import ArrayRecord
from chunkstore.storage.memory import MemoryReader
from chunkstore.storage.reader import SMALL_ARRAYS_BYTES, ArrayReader, small_arrays

ENTRY_BYTES = 24  # For each chunk: its address, its size, its file and its CRC.


class _MappedChunks(ChunkIndex, Blob):
    """An index of chunks by memory address. It also acts as the blob, whose offsets are those addresses."""

    def __init__(self, count: int) -> None:
        self._addresses, self._sizes = np.zeros((2, count), np.int64)
        self._numbers = np.full(count, -1, np.int32)  # Each chunk's position in `_files`, or -1.
        self._files: list[tuple[LocalFile, int]] = []  # Each with the address of its mapping.
        self._buffers: list[object] = []

    def add(self, ids: Indices, spans: Spans, file: int = -1) -> None:
        self._addresses[ids], self._sizes[ids], self._numbers[ids] = spans.addresses, spans.sizes, file
        self._buffers.append(spans.buffers)

    def add_stored(self, first: int, tail: int, found: Located) -> None:
        """Add an array's chunks from number `first`. The part-filled `tail` is copied, as an append may change it."""
        file, ids = found.blob, first + found.positions
        if file is None or found.skipped_steps is not None:
            raise StoreError("the chunks are not as they were written")
        if isinstance(file, LocalFile):
            self.add(ids, spans := Spans.within(file.map(), found.offsets, found.sizes), len(self._files))
            self._files.append((file, int(spans.addresses[0] - found.offsets[0])))
        if found.positions[-1] == tail:
            self.add(ids[-1:], Spans.of([file.read(int(found.offsets[-1]), int(found.sizes[-1]))]))

    def locate(self, ids: Indices, use: Callable[[Located], None]) -> None:
        numbers, addresses, sizes = self._numbers[ids], self._addresses[ids], self._sizes[ids]
        samples = dict(zip(numbers.tolist(), addresses.tolist(), strict=True))  # One address in each file.
        for number in samples.keys() - {-1}:
            file, start = self._files[number]
            if not file.is_ready(samples[number] - start):
                file.spans(addresses[numbers == number] - start, sizes[numbers == number])  # Prefetches, or raises.
        use(Located(self, np.arange(len(ids)), addresses, sizes))

    def spans(self, offsets: Indices, sizes: Indices) -> Spans:
        return Spans(self._buffers, offsets, sizes)

    def are_all_of(self, size: int) -> bool:
        return bool((self._sizes == size).all())


def merge_readers(readers: Sequence[ArrayReader]) -> tuple[ChunkReader, Indices] | None:
    """Merge readers into one, and return it with each array's first row. None unless all are local and alike."""
    grid = readers[0].grid
    if len(kinds := set(map(_describe, readers))) > 1 or (kind := kinds.pop()) is None:
        return None
    _, chunks, codec = kind
    starts = np.cumsum([0, *(-(-each.grid.shape[0] // chunks[0]) * chunks[0] for each in readers)])  # Whole chunks.
    grid = ChunkGrid((int(starts[-1]), *grid.shape[1:]), chunks, grid.dtype)
    if not small_arrays.take(grid, grid.count * ENTRY_BYTES, SMALL_ARRAYS_BYTES):
        return None
    index, crcs = _MappedChunks(grid.count), np.zeros(grid.count, np.uint32)
    for reader, first in zip(readers, (starts // chunks[0] * grid.tiles).tolist(), strict=False):
        if isinstance(reader, MemoryReader):
            index.add(first + np.arange(len(reader.values)), Spans.of_rows(reader.values))
        elif count := reader.grid.count:
            assert isinstance(reader, ChunkReader) and isinstance(reader.chunks, DirectChunks) and reader.checksums
            full = reader.grid.full_count
            tails = reader.decode(np.arange(full, count))
            reader.chunks.index.locate(np.arange(count), partial(index.add_stored, first, full))
            crcs[first : first + full] = reader.checksums.crcs.rows(np.arange(full))
            crcs[first + full : first + count] = [crc32(as_bytes(tail)) for tail in tails]
    if not (codec.steps or index.are_all_of(grid.chunk_bytes)):  # A damaged list could lead outside a mapping.
        return None
    checksums = Checksums(ArrayRecord("", grid, ""), MemoryReader(ChunkGrid(crcs.shape, (1,), crcs.dtype), crcs))
    cache = readers[0].cache if isinstance(readers[0], ChunkReader) else Cache(0)
    return ChunkReader(DirectChunks(grid, index, codec), cache, None if readers[0].is_in_memory else checksums), starts


def _describe(reader: ArrayReader) -> tuple[tuple[Shape, bool], Shape, Codec] | None:
    """What must match for readers to merge. None for one that is remote, another tool's, or partly preloaded."""
    grid, row = reader.grid, (reader.grid.shape[1:], reader.is_in_memory)
    if isinstance(reader, MemoryReader) and reader.values.shape == grid.shape and not grid.dtype.hasobject:
        return row, (1, *grid.shape[1:]), Codec((), grid.dtype)
    if isinstance(reader, ChunkReader) and reader.checksums and isinstance(reader.chunks, DirectChunks):
        return None if reader.chunks.index.is_remote else (row, grid.chunks, reader.chunks.codec)
    return None
