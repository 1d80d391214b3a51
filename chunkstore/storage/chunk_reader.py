"""Reading rows, regions and runs of an array from its chunks, a whole batch at a time."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import (
    Array,
    Indices,
    Region,
    StoreError,
    as_bytes,
    groups,
    part_of,
    ranges,
)
from chunkstore.io import Cache, MappedRanges, is_suspect, lent
from chunkstore.storage.checksums import Checksums
from chunkstore.storage.chunks import Chunks, DirectChunks, Target
from chunkstore.storage.grid import MAX_CHUNK_BYTES
from chunkstore.storage.reader import ArrayReader, Filler, in_runs
from chunkstore.storage.regions import SLAB_BYTES, flat_regions, shape_of, slabs
from chunkstore.storage.tiles import tiled_regions

NARROW_ROW_BYTES = 256  # Over a network, rows this small are not worth a request each.
# Finding a batch's labels or checksums costs as much as decoding a sample, so short lists that are in use are kept.
KEPT_BYTES = 1024 * 1024
KEPT_AFTER_READS = 8
MAX_STACKED_TILE_BYTES = 256 * 1024  # A larger tile is copied out by itself, which spares a second copy.

ChunkCache = Cache[tuple[object, int], Array]


class ChunkReader(ArrayReader):
    """Reads from a store's chunks."""

    def __init__(self, chunks: Chunks, cache: ChunkCache, checksums: Checksums | None = None) -> None:
        self.grid, self.chunks, self.checksums = chunks.grid, chunks, checksums
        self._cache, self._identity = cache, object()
        self._reads = itertools.count(1)
        self._kept: Array | None = None
        self._raw = None
        if isinstance(chunks, DirectChunks) and not chunks.codec.steps and self.grid.holds_whole_rows:
            narrow = chunks.index.is_remote and self.grid.row_bytes <= NARROW_ROW_BYTES and chunks.index.pads_chunks
            self._raw = None if narrow else chunks

    def _unchecked(self, check: bool | None) -> DirectChunks | None:
        """The chunks, if any range of their bytes can be copied straight from the file."""
        return None if check and self.checksums else self._raw

    def rows(self, indices: Indices, check: bool | None = None) -> Array:
        if (kept := self._kept) is not None:
            if not is_suspect(self):
                return kept.take(indices, axis=0)
            self._kept = None
        grid = self.grid
        is_short = grid.row_bytes <= NARROW_ROW_BYTES and grid.shape[0] * grid.row_bytes <= KEPT_BYTES
        if is_short and next(self._reads) == KEPT_AFTER_READS:
            with contextlib.suppress(StoreError, OSError):  # Damage must fail only the samples that it touches.
                self._kept = self._read_rows(np.arange(grid.shape[0]), check=True)
        return self._read_rows(indices, check)

    def _read_rows(self, indices: Indices, check: bool | None) -> Array:
        grid = self.grid
        shape = (len(indices), *grid.shape[1:])
        if not len(indices) or not grid.row_bytes:
            return np.empty(shape, grid.dtype)
        if raw := self._unchecked(check):
            ids, within = np.divmod(indices, grid.chunks[0])
            return raw.gather(ids, within * grid.row_bytes, grid.row_bytes).reshape(shape)
        if grid.chunks[0] == 1 and grid.holds_whole_rows:
            return self._stacked(indices).reshape(shape)
        out = np.empty(shape, grid.dtype)
        if self._has_small_tiles:
            list(self._from_small_tiles(indices, [grid.whole_row] * len(indices), out))
        else:
            self._assemble(indices, out)
        return out

    def _stacked(self, ids: Indices) -> Array:
        """Chunks of one row each, decoded and checked."""
        out, size = np.empty((len(ids), *self.grid.chunks), self.grid.dtype), self.grid.chunk_bytes
        if (spliced := self.chunks.spliced(ids)) is None:
            self.decode(ids, out.__getitem__)
            return out[:, 0]
        edges, view = [*range(0, len(ids), SLAB_BYTES // size), len(ids)], as_bytes(out).data
        outs = [view[start * size : stop * size] for start, stop in itertools.pairwise(edges)]
        list(self._checked(spliced.decode(edges, outs), ids, edges))
        return out[:, 0]

    def row_runs(self, indices: Indices, edges: list[int], check: bool | None = None) -> Iterator[Array]:
        if self.grid.chunks[0] == 1 and self.grid.holds_whole_rows and not self._unchecked(check):
            return self._chunk_runs(indices, edges)
        return super().row_runs(indices, edges, check)

    def _chunk_runs(self, ids: Indices, edges: list[int]) -> Iterator[Array]:
        """As `row_runs`, of chunks of one row each."""
        if (spliced := self.chunks.spliced(ids)) is None:
            return in_runs(self._stacked, self.grid.chunk_bytes, ids, edges)
        counts = [stop - start for start, stop in itertools.pairwise(edges)]
        room = np.empty((max(counts), *self.grid.chunks[1:]), self.grid.dtype)
        view, runs = as_bytes(room).data, [room[:count] for count in counts]
        filled = self._checked(spliced.decode(edges, [view[: run.nbytes] for run in runs]), ids, edges)
        return (run for run, _ in zip(runs, filled, strict=True))

    def _checked(self, runs: Iterator[memoryview], ids: Indices, edges: list[int]) -> Iterator[memoryview]:
        return self.checksums.checked(runs, ids, edges) if self.checksums else runs

    @property
    def _has_small_tiles(self) -> bool:
        return self.grid.chunks[0] == 1 and self.grid.tiles > 1 and self.grid.chunk_bytes <= MAX_STACKED_TILE_BYTES

    def _from_small_tiles(
        self, indices: Indices, regions: Sequence[Region], targets: Iterable[Array] | None = None
    ) -> Iterator[Array]:
        grid, counts = self.grid, np.tile(self.grid.counts[1:], (len(indices), 1))
        origins = indices * grid.tiles
        return tiled_regions(self._chunk_runs, grid.chunks[1:], grid.dtype, origins, counts, regions, targets)

    @property
    def filler(self) -> Filler | None:
        return self._from_small_tiles if self._has_small_tiles else None

    def mapped(self, indices: Indices, check: bool | None = None) -> list[MappedRanges] | None:
        if not (raw := self._unchecked(check)):
            return None
        ids, within = np.divmod(indices, self.grid.chunks[0])
        return raw.mapped(ids, within * self.grid.row_bytes, self.grid.row_bytes)

    def regions(self, indices: Indices, regions: Sequence[Region], check: bool | None = None) -> Iterator[Array]:
        grid, itemsize = self.grid, self.grid.dtype.itemsize
        # A cold page is fetched with its whole row, so larger rows are better read by their regions.
        if grid.row_bytes <= MAX_CHUNK_BYTES and (in_memory := self.mapped(indices, check)):
            return map(part_of, lent(in_memory, grid.shape[1:], grid.dtype), regions)
        if self._has_small_tiles:
            return self._from_small_tiles(indices, regions)
        if raw := self._unchecked(check):
            origins, shapes = indices * (grid.row_bytes // itemsize), [grid.shape[1:]] * len(indices)
            return flat_regions(partial(_raw_runs, raw), itemsize, origins, shapes, regions)
        return (part for slab in slabs(regions, itemsize) for part in self._from_tiles(indices[slab], regions[slab]))

    def _from_tiles(self, indices: Indices, regions: Sequence[Region]) -> list[Array]:
        grid = self.grid
        parts = [np.empty(shape_of(region), grid.dtype) for region in regions]
        ids, copies = [], []
        for index, region, part in zip(indices.tolist(), regions, parts, strict=True):
            band, row = divmod(index, grid.chunks[0])
            for tile, in_tile, in_region in grid.overlaps(region):
                ids.append(band * grid.tiles + tile)
                copies.append((part[in_region], (row, *in_tile)))

        def use(position: int, chunk: Array) -> None:
            copies[position][0][...] = chunk[copies[position][1]]

        self._visit(ids, use)
        return parts

    def runs(self, starts: Indices, stops: Indices, check: bool | None = None) -> Array:
        if raw := self._unchecked(check):
            return _raw_runs(raw, starts, stops)
        out = np.empty(int((stops - starts).sum()), self.grid.dtype)
        _, ids, within, sizes = _pieces(starts, stops, self.grid.chunks[0])
        targets = np.cumsum(sizes) - sizes
        whole = (sizes == self.grid.chunks[0]) & (not self.chunks.lends_chunks)  # These decode straight into place.
        whole_targets = targets[whole].tolist()
        self.decode(ids[whole], lambda position: out[whole_targets[position] :][: self.grid.chunks[0]])
        parts: dict[int, list[list[int]]] = {}
        for chunk_id, *piece in np.stack([ids, within, sizes, targets], axis=1)[~whole].tolist():
            parts.setdefault(chunk_id, []).append(piece)
        pieces = list(parts.values())

        def use(position: int, chunk: Array) -> None:
            for start, size, target in pieces[position]:
                out[target : target + size] = chunk[start : start + size]

        self._visit(list(parts), use)
        return out

    def checked_runs(self, starts: Indices, stops: Indices) -> list[bytes]:
        runs, ids, within, sizes = _pieces(starts, stops, self.grid.chunks[0])
        needed, places = np.unique(ids, return_inverse=True)
        chunks: dict[int, Array] = {}
        self._visit(needed.tolist(), chunks.__setitem__)
        pieces: list[list[Any]] = [[] for _ in starts]
        for run, place, start, stop in np.stack([runs, places, within, within + sizes], axis=1).tolist():
            pieces[run].append(chunks[place][start:stop])
        return list(map(b"".join, pieces))

    def _assemble(self, indices: Indices, out: Array) -> None:
        bands, within = np.divmod(indices, self.grid.chunks[0])
        overlaps = list(self.grid.overlaps(self.grid.whole_row))
        ids, copies = [], []
        for band, positions in groups(bands):
            # Plain integers index faster than arrays of one.
            target, row = (
                (positions[0], within[positions[0]]) if len(positions) == 1 else (positions, within[positions])
            )
            for tile, in_tile, in_region in overlaps:
                ids.append(band * self.grid.tiles + tile)
                copies.append(((target, *in_region), (row, *in_tile)))

        def use(position: int, chunk: Array) -> None:
            out[copies[position][0]] = chunk[copies[position][1]]

        self._visit(ids, use)

    def _visit(self, ids: list[int], use: Callable[[int, Array], None]) -> None:
        """Hand each decoded chunk to `use`. Chunks that hold several rows are kept, since other batches need them."""
        shared = self.grid.chunks[0] > 1 and not self.chunks.lends_chunks
        missing = []
        for position, chunk_id in enumerate(ids):
            if shared and (chunk := self._cache.get((self._identity, chunk_id))) is not None:
                use(position, chunk)
            else:
                missing.append(position)

        def keep(position: int, chunk: Array) -> None:
            if shared:
                self._cache.put((self._identity, ids[missing[position]]), chunk)
            use(missing[position], chunk)

        self.decode(np.array(ids, np.int64)[missing], done=keep)

    def check_chunks(self, ids: Indices) -> None:
        """Read chunks afresh, and raise if any is damaged."""
        if self._raw and not self._raw.index.pads_chunks:
            rows = self.grid.chunks[0]
            indices = [np.arange(chunk * rows, min((chunk + 1) * rows, self.grid.shape[0])) for chunk in ids]
            self._read_rows(np.concatenate(indices), check=False)
        else:
            self.decode(ids)

    def decode(
        self,
        ids: Indices,
        target: Target = None,
        done: Callable[[int, Array], None] | None = None,
    ) -> None:
        """Decode and check chunks, each into its `target` or a new array. The callbacks take a position in `ids`."""
        if not len(ids):
            return
        checksums, numbers = self.checksums, ids.tolist()
        expected = checksums.expected(ids).tolist() if checksums else []

        def finish(position: int, chunk: Array) -> None:
            if checksums:
                checksums.check(numbers[position], chunk, expected[position])
            if done:
                done(position, chunk)

        self.chunks.decode(ids, target, finish)


def _raw_runs(raw: DirectChunks, starts: Indices, stops: Indices) -> Array:
    """Ranges of the values in C order, end to end."""
    out = np.empty(int((stops - starts).sum()), raw.grid.dtype)
    if len(out):
        _, ids, within, sizes = _pieces(starts * out.itemsize, stops * out.itemsize, raw.grid.chunk_bytes)
        raw.copy(ids, within, sizes, out, np.cumsum(sizes) - sizes)
    return out


def _pieces(starts: Indices, stops: Indices, chunk: int) -> tuple[Any, Any, Any, Any]:
    """Runs cut at chunk boundaries: each piece's run, its chunk, its start within that chunk, and its length."""
    first = starts // chunk
    counts = np.where(stops > starts, (stops - 1) // chunk - first + 1, 0)
    run = np.repeat(np.arange(len(starts)), counts)
    ids = ranges(first, counts)
    low, high = np.maximum(starts[run], ids * chunk), np.minimum(stops[run], (ids + 1) * chunk)
    return run, ids, low - ids * chunk, high - low
