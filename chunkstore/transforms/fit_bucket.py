"""Bringing images to the size of their aspect-ratio bucket."""

import numpy as np

from chunkstore.core import UsageError
from chunkstore.transforms.arguments import parse_filter
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn
from chunkstore.transforms.engine.scene import SpatialFields


class FitBucket(BuiltIn):
    """Resize to cover the batch's bucket, keeping the aspect ratio, and crop.

    It needs a `Loader` with `buckets`. Masks and coordinates follow.

    Args:
        random: Crop at a random place, instead of in the middle.
        filter: "bilinear", "bicubic" or "lanczos", all with antialiasing,
            or "nearest", which masks always get.

    >>> from chunkstore.transforms import FitBucket
    >>> options = {"buckets": [(32, 32), (24, 48)], "transforms": [FitBucket()]}
    >>> next(iter(chunkstore.Loader("cells.h5", 8, **options)))["image"].shape
    (8, 32, 32)
    """

    def __init__(self, random: bool = False, *, filter: str = "bilinear") -> None:
        if random not in (True, False):
            raise UsageError(f"random must be True or False, not {random!r}; the sizes go in Loader(buckets=...)")
        self._random, self._filter = bool(random), parse_filter(filter)

    def _add_to(self, batch: Batch) -> None:
        if batch.bucket is None:
            raise UsageError("it needs a Loader with buckets, such as buckets=[(512, 512), (448, 576), (576, 448)]")
        fields, size = SpatialFields(batch), dict(zip("YX", batch.bucket, strict=True))
        scale = np.maximum(size["Y"] / fields.extent["Y"], size["X"] / fields.extent["X"])
        covering = {axis: np.rint(fields.extent[axis] * scale).astype(np.int64) for axis in size}
        spare = np.array([covering[axis] - size[axis] for axis in size])
        starts = batch.draw(2) * (spare + 1) if self._random else np.rint(spare / 2)
        fields.resize(covering, self._filter)
        fields.crop(dict(zip(size, starts.astype(np.int64), strict=True)), size)
