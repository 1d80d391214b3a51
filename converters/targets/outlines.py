"""Scaling `segmentation`, which has for each object a list of polygons, or run lengths."""

from typing import Any

import numpy as np

from chunkstore.core import Array, DataError
from chunkstore.transforms import InstanceMasks


def scaled_outlines(outlines: Any, factors: Array, size: Array) -> Any:
    """Of one sample. `factors` are for x and y, and `size` is the new height and width."""
    if outlines is not None and not isinstance(outlines, list):
        raise DataError(f"it holds {outlines!r:.40}, and not a list with an entry for each object")
    return outlines and [_scaled(each, factors, size) for each in outlines]


def _scaled(outline: Any, factors: Array, size: Array) -> Any:
    if isinstance(outline, dict):
        return outline | _resized_runs(outline, size)
    try:
        return outline and [(np.reshape(each, (len(each) // 2, 2)) * factors).ravel().tolist() for each in outline]
    except (ValueError, TypeError):
        raise DataError(f"{outline!r:.40} is not a list of polygons, each x, y, x, y and so on") from None


def _resized_runs(runs: dict[str, Any], size: Array) -> dict[str, Any]:
    """In the form that they had: a list of counts, or COCO's compressed text."""
    from pycocotools import mask as coco

    sample = {"image": np.empty(size, np.uint8), "segmentation": [runs]}
    mask = InstanceMasks()(sample, np.random.default_rng(0))["masks"][0]
    if isinstance(runs["counts"], str):
        return {"size": size.tolist(), "counts": coco.encode(np.asfortranarray(mask))["counts"].decode()}
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0))
    return {"size": size.tolist(), "counts": np.diff([0, *changes, mask.size]).tolist()}
