"""Finding a voxel that a mask marks, without reading the whole mask each time."""

import math
from collections.abc import Hashable, Iterable, Iterator
from functools import partial

import numpy as np

from chunkstore.core import Array, Indices, Shape, random_bits
from chunkstore.io import Cache
from chunkstore.pixels import LazyImages, read_region
from chunkstore.transforms.engine.batch import Batch

KEPT_VOXELS = 4096  # Of each mask. As many crops of one sample are then nearly all different.
KEPT_BYTES = 256 * 1024 * 1024
SLAB_VOXELS = 16 * 1024 * 1024  # Of a mask, read at a time.


class Foreground:
    """Remembers, for each stored mask that it has met, a fair sample of its non-zero voxels."""

    def __init__(self) -> None:
        self._known: Cache[Hashable, Indices] = Cache(KEPT_BYTES, lambda voxels: voxels.nbytes + 512)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Foreground, ()

    def voxels(self, batch: Batch, name: str, rows: Indices, drawn: Array) -> tuple[Array, dict[str, Indices]]:
        """For each row of the batch, whether it has a voxel; and where that is. Only `rows` are looked at."""
        plan = batch.columns[name]
        stored = plan.source if plan.is_empty else None
        masks = batch.materialize(name) if stored is None and len(rows) else None
        found, places = np.zeros(len(batch), bool), np.zeros((len(batch), len(plan.final_axes)), np.int64)
        for row in rows.tolist():
            if masks is not None:
                shape, voxels = masks[row].shape, _sampled([masks[row]])
            else:
                assert stored is not None
                shape = tuple(stored.shapes[row].tolist())
                sample = partial(_sampled, _slabs(stored, row, shape))
                voxels = sample() if (key := stored.key(row)) is None else self._known.load(key, sample)
            if len(voxels):
                found[row], places[row] = True, np.unravel_index(voxels[int(drawn[row] * len(voxels))], shape)
        return found, dict(zip(plan.final_axes, places.T, strict=True))


def _slabs(masks: LazyImages, row: int, shape: Shape) -> Iterator[Array]:
    """The mask in C order."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= SLAB_VOXELS)
    step, rest = SLAB_VOXELS // max(1, math.prod(shape[axis + 1 :])), [slice(0, size) for size in shape[axis + 1 :]]
    for before in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            region = (*(slice(at, at + 1) for at in before), slice(start, min(start + step, shape[axis])), *rest)
            yield read_region(masks, row, region)


def _sampled(slabs: Iterable[Array]) -> Indices:
    """The flat indices with the least hashes, which are the same however the mask is cut."""
    kept, start = np.zeros(0, np.int64), 0
    for slab in slabs:
        kept = np.concatenate([kept, np.flatnonzero(slab != 0) + start])
        start += slab.size
        if len(kept) > KEPT_VOXELS:
            kept = kept[np.argpartition(random_bits(0, kept), KEPT_VOXELS)[:KEPT_VOXELS]]
    return np.sort(kept)
