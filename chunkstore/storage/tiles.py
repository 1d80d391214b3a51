"""Reading regions of pictures that are stored as small tiles.

A region is cut into boxes of whole tiles. Boxes are read a run at a time and put in place while they are in the cache.
Whatever Python can be done ahead is, since it runs several times slower once a decoder has used the cache.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Indices, Region, Shape, ranges, regions_between
from chunkstore.storage.regions import packed, shape_of

RUN_BYTES = 1024 * 1024  # Less takes more turns at the GIL, and more leaves the cache.
MOST_LOCKED_ITEMS = 500  # numpy keeps the GIL for a copy of no more.
PLANNED_BYTES = 32 * 1024 * 1024  # Tiles are looked up and fetched this much at a time.

# Gives the tiles of these numbers in runs between these edges. The next run may overwrite the one before.
ReadRuns = Callable[[Indices, list[int]], Iterator[Array]]
# A place in a target, how that splits into tiles, and which tiles of a box and what of each fill it.
_Part = tuple[Region, Shape, Region]
# For one box: the shape of its tiles, what to copy where, and the target if that finishes it.
_Move = tuple[list[int], list[tuple[Array, Region]], Array | None]


class _Boxes(NamedTuple):
    owners: Indices  # The region of each.
    low: Indices  # Its part of that region, within the picture.
    high: Indices
    first: Indices  # Its tiles along each axis.
    spans: Indices


def tiled_regions(
    read_runs: ReadRuns,
    tile: Shape,
    dtype: np.dtype[Any],
    origins: Indices,
    counts: Indices,
    regions: Sequence[Region],
    targets: Iterable[Array] | None = None,
) -> Iterator[Array]:
    """Regions of pictures whose tiles are numbered in C order, each from its origin on, with `counts` along each axis.

    Each is written into its target, which may have any strides and dtype, or else into a new array.
    """
    if not regions:
        return
    low, high = np.array([[(part.start, part.stop) for part in region] for region in regions]).transpose(2, 0, 1)
    if targets is None:
        targets = (np.empty(size, dtype) for size in (high - low).tolist())
    tile_bytes = math.prod(tile) * dtype.itemsize
    boxes = _boxes(tile, max(1, RUN_BYTES // tile_bytes), low, high)
    moves, totals = _moves(tile, dtype, boxes, low, targets), boxes.spans.prod(axis=1).tolist()
    # Along the first axis, and then for each other axis by tile and within it.
    order = [len(tile) - 1, *(at for axis in range(len(tile) - 1) for at in (axis, len(tile) + axis))]
    for start, stop in itertools.pairwise(packed(totals, PLANNED_BYTES // tile_bytes)):
        owners = boxes.owners[start:stop]
        numbers = _numbers(boxes.first[start:stop], boxes.spans[start:stop], origins[owners], counts[owners])
        planned = list(itertools.islice(moves, stop - start))
        edges = list(itertools.accumulate(totals[start:stop], initial=0))
        runs = packed(totals[start:stop], RUN_BYTES // tile_bytes)
        tiles_by_run = read_runs(numbers, [edges[at] for at in runs]) if len(numbers) else [np.empty(0)]
        for (first, last), tiles in zip(itertools.pairwise(runs), tiles_by_run, strict=True):
            for at in range(first, last):
                shape, copies, finished = planned[at]
                box = tiles[edges[at] - edges[first] : edges[at + 1] - edges[first]].reshape(shape).transpose(order)
                for place, part in copies:
                    place[...] = box[part].view(place.dtype) if place.dtype.kind == "V" else box[part]
                if finished is not None:
                    yield finished


def _boxes(tile: Shape, most_tiles: int, low: Indices, high: Indices) -> _Boxes:
    """An empty region gets one box, of no tiles."""
    first = low // tile
    spans = (-(-high // tile) - first) * (high > low).all(axis=1, keepdims=True)
    if spans.prod(axis=1).max() <= most_tiles:
        return _Boxes(np.arange(len(low)), low, high, first, spans)
    # Tiles lie together along the last axis that is cut, and the first axis takes no copies of its own.
    last_cut = int(np.flatnonzero(spans.max(axis=0) > 1)[-1])
    lengths, steps, room = np.maximum(spans, 1), np.ones_like(spans), most_tiles
    for axis in dict.fromkeys([last_cut, 0, *range(last_cut, 0, -1)]):
        steps[:, axis] = -(-lengths[:, axis] // -(-lengths[:, axis] // room))
        room = room // steps[:, axis]
    owners, coordinates = _cells(-(-lengths // steps))
    steps = steps[owners]
    passed = coordinates * steps
    first, spans = first[owners] + passed, np.minimum(steps, spans[owners] - passed)
    low, high = np.maximum(low[owners], first * tile), np.minimum(high[owners], (first + steps) * tile)
    return _Boxes(owners, low, high, first, spans)


def _cells(counts: Indices) -> tuple[Indices, Indices]:
    """For grids with these counts along each axis: the grid of each cell and its coordinates, in C order."""
    totals = counts.prod(axis=1)
    owners, within = np.repeat(np.arange(len(counts)), totals), ranges(np.zeros_like(totals), totals)
    coordinates, counts = np.empty((len(owners), counts.shape[1]), np.int64), counts[owners]
    for axis in reversed(range(counts.shape[1])):
        within, coordinates[:, axis] = np.divmod(within, counts[:, axis])
    return owners, coordinates


def _numbers(first: Indices, spans: Indices, origins: Indices, counts: Indices) -> Indices:
    """Of the tiles of boxes. They vary quickest along the first axis, so that they join along it just as they lie."""
    strides = np.ones_like(counts)
    strides[:, :-1] = counts[:, :0:-1].cumprod(axis=1)[:, ::-1]
    order = [*range(1, counts.shape[1]), 0]
    owners, coordinates = _cells(spans[:, order])
    corners = origins + (first * strides).sum(axis=1)
    return np.asarray(corners[owners] + np.einsum("ij,ij->i", coordinates, strides[:, order][owners]))


def _moves(
    tile: Shape, dtype: np.dtype[Any], boxes: _Boxes, region_starts: Indices, targets: Iterable[Array]
) -> Iterator[_Move]:
    skipped, starts, sizes = boxes.low % tile, boxes.low - region_starts[boxes.owners], boxes.high - boxes.low
    heights = boxes.spans[:, :1] * tile[0]
    shapes = np.column_stack([boxes.spans[:, 1:], heights, np.tile(tile[1:], (len(heights), 1))]).astype(int).tolist()
    rows_to, rows_from = (regions_between(tops, tops + sizes[:, :1]) for tops in (starts[:, :1], skipped[:, :1]))
    across = np.stack([skipped, starts, sizes], axis=2)[:, 1:].reshape(len(sizes), -1).tolist()
    by_box = zip(shapes, rows_to, rows_from, across, strict=True)
    for target, count in zip(targets, np.bincount(boxes.owners).tolist(), strict=True):
        is_plain = len(tile) > 1 and target.dtype == dtype and target.strides[-1] == dtype.itemsize
        for left in reversed(range(count)):
            shape, row_to, row_from, numbers = next(by_box)
            parts = _parts(tile[1:], *numbers) if target.size else []
            # Splitting axes never makes a copy.
            copies = [(target[row_to + place].reshape(-1, *split), row_from + part) for place, split, part in parts]
            if is_plain:
                copies = [(_by_lines(place), part) for place, part in copies]
            yield shape, copies, None if left else target


def _by_lines(place: Array) -> Array:
    """numpy copies short lines a fifth faster as one item each."""
    width = place.shape[-1]
    return place.view(f"V{width * place.itemsize}") if place.size > MOST_LOCKED_ITEMS * width else place


@functools.lru_cache(4096)
def _parts(sides: Shape, *numbers: int) -> list[_Part]:
    """Along each axis, a box has up to three: a cut first tile, the whole ones and a cut last one.

    There are three `numbers` for each axis: where the box starts in its first tile, where in the target, and its size.
    """
    if not sides:
        return [((), (), ())]
    side, (skipped, start, size), further = sides[0], numbers[:3], _parts(sides[1:], *numbers[3:])
    end, parts = skipped + size, list[_Part]()
    edges = sorted({skipped, min(-(-skipped // side) * side, end), max(end // side * side, skipped), end})
    for low, high in itertools.pairwise(edges):
        tiles, within = slice(low // side, -(-high // side)), slice(low % side, (high - 1) % side + 1)
        place, split = slice(start + low - skipped, start + high - skipped), shape_of((tiles, within))
        parts += [((place, *places), split + splits, (tiles, within, *rest)) for places, splits, rest in further]
    # The largest goes first, and brings the target into the cache in the longest strides.
    return sorted(parts, key=lambda part: -math.prod(part[1]))
