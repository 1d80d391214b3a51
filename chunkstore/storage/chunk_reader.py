"""Reading rows and ranges of an array from its chunks, a whole batch at a time.

Uncompressed ("raw") chunks that need no check are read in place. All others are fetched, decoded and checked in runs.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from chunkstore.core import Array, Indices, StoreError, ranges, runs_within
from chunkstore.io import Cache, should_evict
from chunkstore.pixels import Spans, allocate, assemble
from chunkstore.storage.checksums import CheckedChunks, Checksums
from chunkstore.storage.chunks import Chunks, DirectChunks
from chunkstore.storage.reader import SLAB_BYTES, SMALL_ARRAYS_BYTES, ArrayReader, Fetched, small_arrays
from chunkstore.storage.regions import tile_pieces

NARROW_ROW_BYTES = 256  # Over a network, rows this small are not worth a request each.
# Finding a batch's labels or checksums costs as much as decoding a sample, so short lists that are in use are kept.
KEPT_BYTES = 1024 * 1024
KEPT_AFTER_READS = 8
RUN_BYTES = 4 * 1024 * 1024  # Decoded, checked and copied at a time. Smaller runs take the GIL more often.
FETCHED_BYTES = 32 * 1024 * 1024  # Chunks are looked up and fetched this much at a time.

ChunkCache = Cache[tuple[object, int], Array]


class ChunkReader(ArrayReader):
    def __init__(
        self,
        chunks: Chunks,
        cache: ChunkCache,
        checksums: Checksums | None = None,
        identify: Callable[[], str] | None = None,
    ) -> None:
        grid = self.grid = chunks.grid
        self.chunks, self.checksums, self.identify = chunks, checksums, identify
        self.cache, self._identity = cache, object()
        self._reads = itertools.count(1)
        self._kept: Array | None = None
        self._was_kept = False
        self._raw: DirectChunks | None = None
        self._checked: CheckedChunks | None = None
        # Cache chunks that hold several rows, since other batches need them. The page cache has local raw ones.
        self._caches_chunks = grid.chunks[0] > 1
        if isinstance(chunks, DirectChunks) and not chunks.codec.steps:
            is_shared = self._caches_chunks and (grid.row_bytes <= NARROW_ROW_BYTES or not grid.holds_whole_rows)
            self._raw = None if chunks.index.is_remote and is_shared and chunks.index.pads_chunks else chunks
            if not chunks.index.is_remote:  # Any download may be corrupt, so remote checks are not remembered.
                self._checked, self._caches_chunks = CheckedChunks(grid.count) if checksums else None, False

    def rows(self, indices: Indices, check: bool | None = None) -> Array:
        if (kept := self._kept) is not None:
            if not should_evict(self):
                return kept.take(indices, axis=0)
            self._kept = None
        grid = self.grid
        is_short = grid.row_bytes <= NARROW_ROW_BYTES and grid.shape[0] * grid.row_bytes <= KEPT_BYTES
        # A read of many more rows than there are chunks would fetch most of them anyway.
        if (
            is_short
            and not self._was_kept
            and (next(self._reads) >= KEPT_AFTER_READS or len(indices) > 16 * grid.count)
        ):
            self._was_kept = True
            with contextlib.suppress(StoreError, OSError):  # Damage must fail only the samples that it touches.
                if small_arrays.take(self, grid.shape[0] * grid.row_bytes, SMALL_ARRAYS_BYTES):
                    self._kept = kept = self._read_all()
                    return kept.take(indices, axis=0)
        return self._read_rows(indices, check)

    def _read_all(self) -> Array:
        grid = self.grid
        if not grid.holds_whole_rows or grid.dtype.hasobject:
            return self._read_rows(np.arange(grid.shape[0]), check=True).copy()
        # Copy out of the buffer pool, which is for short-lived arrays.
        return self.runs(np.array([0]), np.array([math.prod(grid.shape)]), check=True).reshape(grid.shape).copy()

    def _read_rows(self, indices: Indices, check: bool | None) -> Array:
        grid = self.grid
        out = allocate((len(indices), *grid.shape[1:]), grid.dtype)
        if not out.size:
            return out
        if not grid.holds_whole_rows:
            self._assemble(indices, check, out)
        elif grid.dtype.hasobject:  # Another tool's text.
            ids, within = np.divmod(indices, grid.chunks[0])
            for positions, chunks, numbers in self._decode_distinct(ids):
                out[positions] = [chunks[number][row] for number, row in zip(numbers, within[positions], strict=True)]
        elif grid.chunks[0] == 1 and not self._is_trusted(indices, check):
            for _ in self._decode_runs(indices, out[:, None]):
                pass
        else:
            ids, within = np.divmod(indices, grid.chunks[0])
            self._copy(ids, within * grid.row_bytes, np.full(len(ids), grid.row_bytes), check, out)
        return out

    def _assemble(self, indices: Indices, check: bool | None, out: Array) -> None:
        """Read rows that span several tiles. Consecutive rows are read as one window, since they may share chunks."""
        grid, firsts = self.grid, np.flatnonzero(np.append(True, np.diff(indices) != 1))
        low, high = np.zeros((len(firsts), out.ndim), np.int64), np.tile(grid.shape, (len(firsts), 1))
        low[:, 0], high[:, 0] = indices[firsts], indices[firsts] + np.diff(firsts, append=len(indices))
        origins, counts = np.zeros_like(firsts), np.array([grid.counts])
        assemble(tile_pieces(self, grid.chunks, origins, counts, low, high, check), low, high, out)

    def runs(self, starts: Indices, stops: Indices, check: bool | None = None) -> Array:
        itemsize, size = self.grid.dtype.itemsize, self.grid.chunk_bytes
        out = allocate((int((stops - starts).sum()),), self.grid.dtype)
        if len(out):
            starts, stops = starts * itemsize, stops * itemsize
            counts = np.where(stops > starts, (stops - 1) // size - starts // size + 1, 0)
            ids = ranges(starts // size, counts)
            low = np.maximum(np.repeat(starts, counts) - ids * size, 0)
            self._copy(ids, low, np.minimum(np.repeat(stops, counts) - ids * size, size) - low, check, out)
        return out

    def spans(self, starts: Indices, stops: Indices, check: bool | None = None) -> Fetched:
        itemsize, size = self.grid.dtype.itemsize, self.grid.chunk_bytes
        (ids, within), sizes = np.divmod(starts * itemsize, size), (stops - starts) * itemsize
        if (within + sizes).max() <= size:
            yield from self._locate(ids, within, sizes, check)
            return
        for run in runs_within(sizes, SLAB_BYTES):
            yield run, Spans.end_to_end(self.runs(starts[run], stops[run], check), sizes[run])

    def _copy(self, ids: Indices, starts: Indices, sizes: Indices, check: bool | None, out: Array) -> None:
        offsets = sizes.cumsum() - sizes
        for positions, spans in self._locate(ids, starts, sizes, check):
            spans.copy_into(out, offsets[positions])

    def _is_trusted(self, ids: Indices, check: bool | None) -> bool:
        """Whether these chunks can be read in place, with no decoding or check."""
        if self._raw is None or not self.checksums or check is False:
            return self._raw is not None
        return check is None and self._checked is not None and not len(self._checked.lacks(ids))

    def _locate(self, ids: Indices, starts: Indices, sizes: Indices, check: bool | None) -> Fetched:
        """Fetch ranges of bytes, each of which lies within one chunk."""
        if check is None and self._checked is not None:
            self._check_first_reads(self._checked, ids)
            check = False
        if self._raw is not None and self._is_trusted(ids, check):
            for run in runs_within(sizes, FETCHED_BYTES):
                yield run, self._raw.spans(ids[run], starts[run], sizes[run])
            return
        # A chunk that one range takes whole is of no use to other batches.
        unshared = (
            ids[sizes == self.grid.chunk_bytes] if self._caches_chunks and self.grid.holds_whole_rows else ids[:0]
        )
        for positions, chunks, numbers in self._decode_distinct(ids, unshared):
            whole = Spans.of(chunks) if isinstance(chunks, list) else Spans.of_rows(chunks)
            yield positions, whole[numbers].narrow(starts[positions], sizes[positions])

    def _check_first_reads(self, checked: CheckedChunks, ids: Indices) -> None:
        if not len(unchecked := checked.lacks(ids)):
            return
        # Shuffled batches of small rows need the same chunks, so each thread begins elsewhere and skips what is done.
        ordered = np.sort(unchecked)
        distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]  # Several times quicker than `np.unique`.
        distinct = np.roll(distinct, -int(distinct.searchsorted(unchecked[0])))
        step = max(1, SLAB_BYTES // self.grid.chunk_bytes)
        for start in range(0, len(distinct), step):
            self.check_chunks(checked.lacks(distinct[start : start + step]))

    def _decode_distinct(
        self, ids: Indices, unshared: Indices | None = None
    ) -> Iterator[tuple[Indices, Array | list[Array], Indices]]:
        """Decode each chunk once. Yield positions in `ids`, some chunks, and the index of each position's chunk."""
        distinct, numbers = np.unique(ids, return_inverse=True)
        cached, is_missing = [], np.ones(len(distinct), bool)
        if self._caches_chunks:
            found = [self.cache.get((self._identity, chunk_id)) for chunk_id in distinct.tolist()]
            cached = [each for each in found if each is not None]
            is_missing = np.array([each is None for each in found])
        missing = distinct[is_missing]
        # Cached chunks get the negative numbers, and so come first.
        numbers = np.where(is_missing, is_missing.cumsum() - 1, (~is_missing).cumsum() - 1 - len(cached))[numbers]
        order = np.argsort(numbers, kind="stable")
        numbers = numbers[order]
        edges = numbers.searchsorted(np.arange(len(missing) + 1))
        if cached:
            yield order[: edges[0]], cached, numbers[: edges[0]]
        left_out = set(() if unshared is None else unshared.tolist())
        for run, chunks in self._decode_runs(missing):
            for chunk_id, chunk in zip(missing[run].tolist(), chunks, strict=True) if self._caches_chunks else ():
                if chunk_id not in left_out:
                    self.cache.put((self._identity, chunk_id), chunk.copy())
            own = slice(edges[run.start], edges[run.stop])
            yield order[own], chunks, numbers[own] - run.start

    def _decode_runs(self, ids: Indices, out: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Decode and check chunks a run at a time, into `out` or else into one buffer that each run overwrites."""
        grid = self.grid
        step = max(1, RUN_BYTES // grid.chunk_bytes)
        fetched = max(1, FETCHED_BYTES // (step * grid.chunk_bytes)) * step
        room = allocate((min(step, len(ids)), *grid.chunks), grid.dtype) if out is None else out
        for first in range(0, len(ids), fetched):
            some = ids[first : first + fetched]
            # The CRC of a part-filled last chunk covers only its rows, so that chunk is a run by itself.
            tails = np.flatnonzero(some >= grid.full_count).tolist() if self.checksums else []
            edges = sorted({*range(0, len(some), step), len(some), *tails, *(tail + 1 for tail in tails)})
            decode = self.chunks.fetch(some)
            crcs = self.checksums.of_runs(some, edges) if self.checksums else []
            for number, (start, stop) in enumerate(itertools.pairwise(edges)):
                run = slice(first + start, first + stop)
                chunks = room[: stop - start] if out is None else out[run]
                decode(slice(start, stop), chunks)
                if self.checksums:
                    self.checksums.check_run(ids[run], chunks, crcs[number])
                yield run, chunks
            if self._checked is not None:
                self._checked.add(some)

    def decode(self, ids: Indices) -> Array:
        """Read, decode and check chunks, bypassing the chunk cache."""
        out = np.empty((len(ids), *self.grid.chunks), self.grid.dtype)
        for _ in self._decode_runs(ids, out):
            pass
        return out

    def check_chunks(self, ids: Indices) -> None:
        """Read chunks, bypassing the chunk cache, and raise if any is damaged."""
        if self._raw and not self._raw.index.pads_chunks:
            rows = self.grid.chunks[0]
            self._read_rows(ranges(ids * rows, np.minimum(rows, self.grid.shape[0] - ids * rows)), check=False)
        else:
            for _ in self._decode_runs(ids):
                pass
