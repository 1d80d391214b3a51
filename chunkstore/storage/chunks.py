"""The two ways to get a chunk: from its bytes, or through the backend's library."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, ChunkstoreError, DamageError, Indices, Region, as_bytes
from chunkstore.io import Blob, MappedRanges, ScatteredRanges, gather
from chunkstore.storage import splicing
from chunkstore.storage.codecs import Codec
from chunkstore.storage.grid import Grid

Target = Callable[[int], Array] | None


class Located(NamedTuple):
    """Some of the chunks that were asked for, all in one file."""

    blob: Blob | None  # None for chunks that were never written.
    positions: Indices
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
    grid: Grid
    is_as_written = False
    lends_chunks = False  # Whether a chunk with no target is a view of the file, which must not be kept.

    @abstractmethod
    def decode(self, ids: Indices, target: Target, done: Callable[[int, Array], None]) -> None:
        """For each position in `ids`, fill `target(position)`, or a new array, with the chunk and pass it to `done`."""

    def as_one_row(self) -> "Chunks":
        """With a new first axis of length 1, which leaves each chunk its number and its bytes."""
        lifted = copy.copy(self)
        lifted.grid = Grid((1, *self.grid.shape), (1, *self.grid.chunks), self.grid.dtype)
        return lifted

    def spliced(self, ids: Indices) -> splicing.Spliced | None:
        """The chunks, fetched, if they are best decoded many at a time."""
        return None


class DirectChunks(Chunks):
    def __init__(self, grid: Grid, index: ChunkIndex, codec: Codec, fill: Any = None) -> None:
        """Without a `fill`, every chunk must be there."""
        self.grid, self.index, self.codec, self._fill = grid, index, codec, fill
        self.is_as_written = index.is_as_written
        self.lends_chunks = not (codec.steps or index.is_remote) and codec.stored_dtype.isnative

    def _fill_value(self) -> Any:
        if self._fill is None:
            raise DamageError("a chunk is missing")
        return self._fill

    def decode(self, ids: Indices, target: Target, done: Callable[[int, Array], None]) -> None:
        grid = self.grid

        def use(found: Located) -> None:
            blob, positions = found.blob, found.positions.tolist()
            stored = [None] * len(positions) if blob is None else blob.read_many(found.offsets, found.sizes)
            skipped = [0] * len(positions) if found.skipped_steps is None else found.skipped_steps.tolist()
            for position, data, skipped_steps in zip(positions, stored, skipped, strict=True):
                if target is None and self.lends_chunks and data is not None and len(data) == grid.chunk_bytes:
                    done(position, np.ndarray(grid.chunks, grid.dtype, data))
                    continue
                chunk = target(position) if target else np.empty(grid.chunks, grid.dtype)
                if data is None:
                    chunk[...] = self._fill_value()
                else:
                    self.codec.decode(data, as_bytes(chunk), skipped_steps)
                done(position, chunk)

        self.index.locate(ids, use)

    def spliced(self, ids: Indices) -> splicing.Spliced | None:
        codec, size = self.codec, self.grid.chunk_bytes
        is_blosc = codec.steps == ("blosc",) and codec.stored_dtype.isnative
        if not is_blosc or size > splicing.MAX_CHUNK_BYTES or len(ids) < splicing.MIN_CHUNKS:
            return None
        parts: list[MappedRanges] = []
        sizes, is_absent = np.zeros(len(ids), np.int64), np.zeros(len(ids), bool)
        unfiltered: dict[int, tuple[Any, int]] = {}

        def use(found: Located) -> None:
            blob, positions, offsets, lengths, skipped = found
            if blob is None:
                is_absent[positions] = True
                return
            if (file := blob.mapped(offsets, lengths)) is None:
                file = np.frombuffer(b"".join(blob.read_many(offsets, lengths)), np.uint8)
                offsets = np.cumsum(lengths) - lengths
            parts.append(MappedRanges(file, offsets, positions))
            sizes[positions] = lengths
            if skipped is not None:
                for at in np.flatnonzero(skipped).tolist():
                    unfiltered[positions[at]] = file[offsets[at] :][: lengths[at]], skipped[at]
                    sizes[positions[at]] = 0

        def alone(position: int, out: Array) -> None:
            if is_absent[position]:
                out.view(self.grid.dtype)[:] = self._fill_value()
            else:
                data, skipped_steps = unfiltered.get(position) or (stored[position], 0)
                codec.decode(data, out, skipped_steps)

        self.index.locate(ids, use)
        stored = ScatteredRanges(parts, sizes)
        return splicing.Spliced(stored, size, alone)

    def mapped(self, ids: Indices, starts: Indices, size: int) -> list[MappedRanges] | None:
        """Where `size` bytes of each raw chunk lie in memory, if all of them do."""
        parts: list[MappedRanges] = []

        def use(found: Located) -> None:
            offsets = found.offsets + starts[found.positions]
            if found.blob is not None and (file := found.blob.mapped(offsets, size)) is not None:
                parts.append(MappedRanges(file, offsets, found.positions))

        if self.lends_chunks:
            self.index.locate(ids, use)
        return parts if sum(len(part.offsets) for part in parts) == len(ids) else None

    def gather(self, ids: Indices, starts: Indices, size: int) -> Array:
        """`size` bytes of each raw chunk from its start, as the rows of an array of values."""
        in_memory: list[MappedRanges] = []
        out = np.empty((len(ids), size), np.uint8)  # Untouched, and so free, when every range is mapped.

        def use(found: Located) -> None:
            blob, positions = found.blob, found.positions
            if blob is None:
                out.view(self.codec.stored_dtype)[positions] = self._fill_value()
                return
            offsets = found.offsets + starts[positions]
            if (file := blob.mapped(offsets, size)) is not None:
                in_memory.append(MappedRanges(file, offsets, positions))
            else:
                blob.read_into(offsets, np.full(len(offsets), size), out.reshape(-1), positions * size)

        self.index.locate(ids, use)
        if sum(len(part.offsets) for part in in_memory) == len(ids):
            return self._made_native(gather(in_memory, size).view(self.grid.dtype))
        for part in in_memory:
            out[part.positions] = gather([MappedRanges(part.file, part.offsets)], size)
        return self._made_native(out.view(self.grid.dtype))

    def copy(self, ids: Indices, starts: Indices, sizes: Indices, out: Array, targets: Indices) -> None:
        """Copy ranges of raw chunks so that they fill `out`. Starts, sizes and targets are in bytes."""

        def use(found: Located) -> None:
            positions = found.positions
            if found.blob is not None:
                merged = _merged(found.offsets + starts[positions], sizes[positions], targets[positions])
                found.blob.read_into(merged[0], merged[1], as_bytes(out), merged[2])
                return
            for target, size in zip(targets[positions].tolist(), sizes[positions].tolist(), strict=True):
                as_bytes(out)[target : target + size].view(self.codec.stored_dtype)[:] = self._fill_value()

        self.index.locate(ids, use)
        self._made_native(out)

    def _made_native(self, values: Array) -> Array:
        return values if self.codec.stored_dtype.isnative else values.byteswap(inplace=True)


def _merged(offsets: Indices, sizes: Indices, targets: Indices) -> tuple[Indices, Indices, Indices]:
    """Ranges that follow one another both in the file and in the output become one."""
    apart = (offsets[1:] != offsets[:-1] + sizes[:-1]) | (targets[1:] != targets[:-1] + sizes[:-1])
    first = np.flatnonzero(np.concatenate([[True], apart]))
    return offsets[first], np.add.reduceat(sizes, first), targets[first]


class LibraryChunks(Chunks):
    """The plain path: h5py or zarr-python slices the array."""

    def __init__(self, grid: Grid, read: Callable[[Region], Array]) -> None:
        self.grid, self._read = grid, read

    def as_one_row(self) -> Chunks:
        return LibraryChunks(super().as_one_row().grid, lambda region: self._read(region[1:])[None])

    def decode(self, ids: Indices, target: Target, done: Callable[[int, Array], None]) -> None:
        for position, chunk_id in enumerate(ids.tolist()):
            edges = zip(self.grid.corner(chunk_id), self.grid.chunks, self.grid.shape, strict=True)
            try:
                values = self._read(tuple(slice(start, min(start + size, end)) for start, size, end in edges))
            except ChunkstoreError:
                raise
            except Exception as error:  # Each codec plug-in has errors of its own.
                raise DamageError(f"a chunk cannot be read ({error})") from error
            chunk = target(position) if target else np.empty(self.grid.chunks, self.grid.dtype)
            if values.size != chunk.size:
                chunk[...] = 0
            chunk.reshape(self.grid.chunks)[tuple(map(slice, values.shape))] = values
            done(position, chunk)
