"""The two ways to get a chunk: from its bytes, or through the backend's library."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, ChunkstoreError, DamageError, Indices, Region, as_bytes
from chunkstore.io import Blob
from chunkstore.pixels import Spans
from chunkstore.storage.codecs import Codec
from chunkstore.storage.codecs.splicing import Decode, Splicer
from chunkstore.storage.grid import ChunkGrid


class Located(NamedTuple):
    """Where some of the requested chunks lie within one file."""

    blob: Blob | None  # None for chunks that were never written.
    positions: Indices  # Their positions in the request, in rising order.
    offsets: Indices
    sizes: Indices
    skipped_steps: Indices | None = None


class ChunkIndex(ABC):
    """Knows where each chunk's bytes are."""

    is_remote = False
    is_as_written = False  # Whether the chunks are laid out as chunkstore left them, so that it can add more.
    pads_chunks = True  # Whether the last chunk is stored at full size.

    @abstractmethod
    def locate(self, ids: Indices, use: Callable[[Located], None]) -> None:
        """Call `use` for each file, possibly from several threads at once."""


class Chunks(ABC):
    grid: ChunkGrid
    is_as_written = False

    @abstractmethod
    def fetch(self, ids: Indices) -> Decode:
        """Get the chunks' bytes, all at once, so that they can be decoded a run at a time."""

    def as_one_row(self) -> "Chunks":
        """The same chunks with a new first axis of length 1, so that the whole array is one row."""
        lifted = copy.copy(self)
        lifted.grid = ChunkGrid((1, *self.grid.shape), (1, *self.grid.chunks), self.grid.dtype)
        return lifted


class DirectChunks(Chunks):
    def __init__(self, grid: ChunkGrid, index: ChunkIndex, codec: Codec, fill: Any = None) -> None:
        """`fill` is the value of chunks that were never written. Without it, a missing chunk is damage."""
        self.grid, self.index, self.codec, self._fill = grid, index, codec, fill
        self.is_as_written = index.is_as_written

    def _fill_value(self) -> Any:
        if self._fill is None:
            raise DamageError("a chunk is missing")
        return self._fill

    def spans(self, ids: Indices, starts: Indices, sizes: Indices) -> Spans:
        """Ranges of the bytes of raw chunks."""
        parts = []

        def use(found: Located) -> None:
            positions, stored = found.positions, self.codec.stored_dtype
            own: Any = positions if len(positions) < len(ids) else slice(None)
            if found.blob is None:
                filled = np.full(int(sizes[own].max()) // stored.itemsize, self._fill_value(), self.grid.dtype)
                spans = Spans.within(filled, np.zeros_like(positions), sizes[own])
            else:
                spans = found.blob.spans(found.offsets + starts[own], sizes[own])
                if not stored.isnative:
                    spans = Spans.end_to_end(spans.join().view(stored).byteswap(inplace=True), spans.sizes)
            parts.append((positions, spans))

        self.index.locate(ids, use)
        return parts[0][1] if len(parts) == 1 else Spans.merge(parts, len(ids))

    def fetch(self, ids: Indices) -> Decode:
        size, parts = self.grid.chunk_bytes, []
        is_absent, skipped = np.zeros(len(ids), bool), np.zeros(len(ids), np.int64)

        def use(found: Located) -> None:
            if found.blob is None:
                is_absent[found.positions] = True
                return
            parts.append((found.positions, found.blob.spans(found.offsets, found.sizes)))
            if found.skipped_steps is not None:
                skipped[found.positions] = found.skipped_steps

        self.index.locate(ids, use)
        stored = Spans.merge(parts, len(ids))

        def decode_each(run: slice, out: Array) -> None:
            for position, chunk in enumerate(out, run.start):
                if is_absent[position]:
                    chunk[...] = self._fill_value()
                else:
                    self.codec.decode(stored.view(position), as_bytes(chunk), int(skipped[position]))

        if not self.codec.stored_dtype.isnative:
            return decode_each
        if self.codec.steps == ("blosc",):
            return Splicer(stored, size, skipped == 0, decode_each).decode
        if not self.codec.steps and (stored.sizes == size).all():
            offsets = np.arange(len(ids)) * size
            return lambda run, out: stored[run].copy_into(out, offsets[: len(out)])
        return decode_each


class LibraryChunks(Chunks):
    """The plain path: h5py or zarr-python slices the array."""

    def __init__(self, grid: ChunkGrid, read: Callable[[Region], Array]) -> None:
        self.grid, self._read = grid, read

    def as_one_row(self) -> Chunks:
        return LibraryChunks(super().as_one_row().grid, lambda region: self._read(region[1:])[None])

    def fetch(self, ids: Indices) -> Decode:
        return lambda run, out: self._decode(ids[run], out)

    def _decode(self, ids: Indices, out: Array) -> None:
        for chunk_id, chunk in zip(ids.tolist(), out, strict=True):
            edges = zip(self.grid.corner(chunk_id), self.grid.chunks, self.grid.shape, strict=True)
            try:
                values = self._read(tuple(slice(start, min(start + size, end)) for start, size, end in edges))
            except ChunkstoreError:
                raise
            except Exception as error:  # Each codec plug-in has errors of its own.
                raise DamageError(f"a chunk cannot be read ({error})") from error
            if values.size != chunk.size:
                chunk[...] = 0
            chunk[tuple(map(slice, values.shape))] = values
