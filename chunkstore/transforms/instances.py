"""Drawing COCO's polygons and run lengths as masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkstore.core import MAX_SAMPLE_BYTES, Array, DataError, byte_size, itemize
from chunkstore.pixels import PixelPlan, render
from chunkstore.transforms.engine.annotations import original_sizes
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn
from chunkstore.transforms.engine.polygons import decode_runs, list_objects, parse_polygons
from chunkstore.transforms.engine.sample import FieldSpec
from chunkstore.transforms.engine.spatial import plan_images

MAX_OVERSHOOT = 10  # In image sizes. pycocotools walks every edge, so a far corner would exhaust memory.


class InstanceMasks(BuiltIn):
    """Turn `segmentation` into `masks`: (objects, height, width) of 0 and 1.

    It takes COCO's polygons or run lengths, and the masks are pycocotools'
    own. Geometry before it moves the polygons, and after it the masks.

    >>> from chunkstore.transforms import InstanceMasks
    >>> square = [0, 0, 2, 0, 2, 2, 0, 2]
    >>> sample = {"image": np.zeros((4, 4)), "segmentation": [[square]]}
    >>> InstanceMasks()(sample, rng)["masks"].sum(axis=2).tolist()
    [[2, 2, 0, 0]]
    """

    def _add_to(self, batch: Batch) -> None:
        if (spec := batch.specs.get("segmentation")) is None or "masks" in batch.specs:
            raise DataError(f"it needs a field 'segmentation' and none named 'masks', not {itemize(batch.specs, 12)}")
        name, image = next(iter(plan_images(batch).items()))
        sizes = frames = np.column_stack([image.sizes("Y"), image.sizes("X")])
        if spec.is_stale:
            raise DataError(
                "the polygons are those of the whole image, from before it was cut or moved; put InstanceMasks() "
                "first, and cut with RandomCrop"
            )
        if spec.metadata.frame == "original":
            frames = original_sizes("segmentation", batch.columns, batch.specs)[:, ::-1]
        segmentations = batch.materialize("segmentation")
        del batch.columns["segmentation"], batch.specs["segmentation"]
        batch.columns["masks"] = list(map(draw_masks, segmentations, frames.tolist(), sizes.tolist()))
        extent = batch.specs[name].sizes
        metadata = spec.metadata._replace(geometry=None, frame=None)
        batch.specs["masks"] = FieldSpec((None, extent["Y"], extent["X"]), "mask", "NYX", metadata=metadata)


def draw_masks(segmentations: Any, frame: list[int], size: list[int]) -> Array:
    """Draws each object on an image of the size `frame`, and resizes that to `size`."""
    try:
        segmentations = list_objects(segmentations)
    except DataError as error:
        raise DataError(f"field 'segmentation' cannot be drawn: {error}") from None
    if (needed := max(len(segmentations) * size[0] * size[1], frame[0] * frame[1])) > MAX_SAMPLE_BYTES:
        raise DataError(f"the masks would take {byte_size(needed)}, and the limit is {byte_size(MAX_SAMPLE_BYTES)}")
    masks = np.zeros((len(segmentations), *size), np.uint8)
    for number, segmentation in enumerate(segmentations):
        try:
            if (mask := _draw_mask(segmentation, *frame)) is not None:
                masks[number] = render(PixelPlan.of([mask], "YX").resize(np.array([size]), "nearest"))[0]
        except DataError as error:
            raise DataError(f"object {number} of field 'segmentation' cannot be drawn: {error}") from None
    return masks


def _draw_mask(segmentation: Any, height: int, width: int) -> Array | None:
    from pycocotools import mask as coco

    if isinstance(segmentation, Mapping):
        return decode_runs(segmentation)
    polygons = parse_polygons(segmentation)
    if not all((np.abs(polygon) <= MAX_OVERSHOOT * max(height, width)).all() for polygon in polygons):
        raise DataError("a corner lies far outside the image")
    # Fewer than three corners enclose nothing, and pycocotools would take two for a box.
    corners = [polygon.ravel().tolist() for polygon in polygons if len(polygon) > 2]
    return np.asarray(coco.decode(coco.merge(coco.frPyObjects(corners, height, width)))) if corners else None
