"""Drawing COCO's polygons and run lengths as masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkstore.core import MAX_SAMPLE_BYTES, Array, DataError, byte_size, listing
from chunkstore.images import resize
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn
from chunkstore.transforms.engine.plan import shapes_of
from chunkstore.transforms.engine.sample import WHOLE_FRAME, Form
from chunkstore.transforms.engine.scene import picture_plans

MAX_OVERSHOOT = 10  # In pictures. pycocotools walks every edge, so a corner far outside would take all memory.


class InstanceMasks(BuiltIn):
    """Turn `segmentation` into `masks`: (objects, height, width) of 0 and 1.

    It takes COCO's polygons or run lengths, and the masks are pycocotools'
    own. Put it before any geometry, which then moves them with the image.

    >>> from chunkstore.transforms import InstanceMasks
    >>> square = [0, 0, 2, 0, 2, 2, 0, 2]
    >>> sample = {"image": np.zeros((4, 4)), "segmentation": [[square]]}
    >>> InstanceMasks()(sample, rng)["masks"].sum(axis=2).tolist()
    [[2, 2, 0, 0]]
    """

    def _add_to(self, batch: Batch) -> None:
        if (form := batch.forms.get("segmentation")) is None or "masks" in batch.forms:
            raise DataError(f"it needs a field 'segmentation' and none named 'masks', not {listing(batch.forms, 12)}")
        if form.traits.frame == WHOLE_FRAME:
            raise DataError("a tile's outlines are those of its whole picture; use RandomCrop after InstanceMasks()")
        if form.is_left_behind:
            raise DataError("geometry has moved the image without its outlines; put InstanceMasks() first")
        name, image = next(iter(picture_plans(batch).items()))
        sizes = frames = np.column_stack([image.sizes("Y"), image.sizes("X")])
        if form.traits.frame == "original":
            if "original_size" not in batch.columns or (shapes_of(batch.columns["original_size"]) != 2).any():
                raise DataError("the outlines are of the images before they were resized; read 'original_size' too")
            frames = np.array(batch.columns["original_size"])
        outlines = batch.settled("segmentation")
        del batch.columns["segmentation"], batch.forms["segmentation"]
        batch.columns["masks"] = list(map(drawn_masks, outlines, frames.tolist(), sizes.tolist()))
        extent = dict(zip(image.final_axes, batch.forms[name].shape or (), strict=True))
        batch.forms["masks"] = Form((None, extent["Y"], extent["X"]), "mask", "NYX", traits=form.traits)


def drawn_masks(outlines: Any, frame: list[int], size: list[int]) -> Array:
    """Each object's outline is drawn on a picture of the size `frame`, which then becomes `size`."""
    outlines = [] if outlines is None else outlines
    if not isinstance(outlines, list | np.ndarray):
        raise DataError(f"field 'segmentation' holds {outlines!r:.40}, and not a list with an entry for each object")
    if (needed := max(len(outlines) * size[0] * size[1], frame[0] * frame[1])) > MAX_SAMPLE_BYTES:
        raise DataError(f"the masks would take {byte_size(needed)}, and the limit is {byte_size(MAX_SAMPLE_BYTES)}")
    masks = np.zeros((len(outlines), *size), np.uint8)
    for number, outline in enumerate(outlines):
        try:
            if (mask := _drawn(outline, *frame)) is not None:
                masks[number] = resize(mask, "YX", (size[0], size[1]), "nearest")
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise DataError(f"object {number} of field 'segmentation' cannot be drawn: {error}") from None
    return masks


def _drawn(outline: Any, height: int, width: int) -> Array | None:
    from pycocotools import mask as coco

    if isinstance(outline, Mapping):  # Run lengths say for themselves how large their picture is.
        height, width = map(int, outline["size"])
        if not 0 < height * width <= MAX_SAMPLE_BYTES or height < 0:
            raise ValueError(f"its size is {outline['size']}")
        encoded: Any = dict(outline)
        if not isinstance(outline["counts"], str | bytes):
            if (total := sum(outline["counts"])) != height * width:
                raise ValueError(f"its runs cover {total} pixels of {height * width}")
            encoded = coco.frPyObjects(encoded, height, width)
    else:
        polygons = [np.asarray(each, float) for each in (() if outline is None else outline)]
        for polygon in polygons:
            if polygon.ndim != 1 or len(polygon) % 2:
                raise ValueError("it is not a list of polygons, each x, y, x, y and so on")
            if not (np.abs(polygon) <= MAX_OVERSHOOT * max(height, width)).all():
                raise ValueError("a corner lies far outside the picture")
        # Fewer than three corners enclose nothing, and pycocotools would take two for a box.
        if not (corners := [polygon.tolist() for polygon in polygons if len(polygon) >= 6]):
            return None
        encoded = coco.merge(coco.frPyObjects(corners, height, width))
    mask = np.asarray(coco.decode(encoded))
    if mask.sum() != coco.area(encoded):  # What the runs do not reach is left as it was found in memory.
        raise ValueError("its runs do not cover the picture")
    return mask
