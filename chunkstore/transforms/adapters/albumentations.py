"""The adapter for albumentations."""

import contextlib
import copy
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, UsageError, cast
from chunkstore.transforms.adapters.targets import (
    HALF_PIXEL,
    USE_BUILT_INS,
    Adapter,
    FittedWarp,
    Raster,
    Targets,
    check_range,
    make_probes,
)
from chunkstore.transforms.engine.annotations import are_inside
from chunkstore.transforms.engine.sample import Sample

# The library's name for an array, by whether it is a mask and by its axes besides Y, X and C.
KINDS = {(False, ""): "image", (True, ""): "mask", (False, "Z"): "volume", (True, "Z"): "mask3d", (True, "N"): "masks"}
REFLECTING_BORDERS, CONSTANT_BORDER = (2, 4), 0  # As OpenCV numbers them.
POINT_COLUMNS = 5  # Within the library a keypoint is x, y, z, an angle and a scale, and then what we add.
# By the names of their classes or bases: those that no matrix describes, and those that scale keypoints.
DISTORTING = {"BaseDistortion", "GridElasticDeform", "RandomGridShuffle", "Mosaic", "Transform3D"}
RESIZING = {"Resize", "RandomScale", "MaxSizeTransform"}
RESIZING |= {"_BaseRandomSizedCrop", "RandomSizedBBoxSafeCrop", "CropAndPad"}
STILL = {"ImageOnlyTransform", "BaseDropout", "MaskDropout", "Morphological", "PixelDropout", "OverlayElements"}
# The only steps on values that neither clip them nor turn them into 8 bits on the way.
ANY_RANGE = {"Normalize", "ToFloat", "FromFloat", "ToGray", "ToRGB", "ChannelShuffle", "ChannelDropout", "InvertImg"}
ANY_RANGE |= {"Blur", "GlassBlur", "SaltAndPepper"}


class Albumentations(Adapter):
    """Run albumentations on each sample, with randomness from the loader.

    Images, masks, boxes and keypoints are handed over by their roles, so it
    needs no `bbox_params`, `keypoint_params` or `additional_targets`. The
    limits in `bbox_params` hold. A box that it drops leaves every
    per-object field.

    Args:
        compose: A `Compose`, or one transform.

    >>> from chunkstore.transforms import Albumentations
    >>> import albumentations as A
    >>> flip = Albumentations(A.Compose([A.HorizontalFlip(p=1)]))
    >>> image = np.zeros((4, 8, 3), np.uint8)
    >>> sample = {"image": image, "boxes": np.array([[0, 0, 2, 2]])}
    >>> flip(sample, rng)["boxes"].tolist()
    [[6, 0, 2, 2]]
    """

    def __init__(self, compose: Any) -> None:
        if not all(hasattr(compose, name) for name in ("set_random_state", "available_keys")):
            raise UsageError(f"Albumentations takes a Compose or a transform of albumentations 2, not {compose!r:.60}")
        self._compose = compose
        # A Compose holds its generator, so each concurrent call needs its own copy.
        self._idle: dict[object, list[Any]] = {}

    def __repr__(self) -> str:
        return f"Albumentations({type(self._compose).__name__})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": {}}

    def _params(self, target: str) -> dict[str, Any]:
        processor = getattr(self._compose, "processors", {}).get(target)
        return {} if processor is None else vars(processor.params)

    def _copy(self, kinds: dict[str, str], targets: Any, is_traced: bool) -> tuple[Any, list[FittedWarp]]:
        """A patched copy of the pipeline, and a list to which its steps add their warps if it `is_traced`."""
        import albumentations

        options: dict[str, Any] = {"additional_targets": {key: kind for key, kind in kinds.items() if key != kind}}
        if "bboxes" in targets:
            options["bbox_params"] = self._params("bboxes") | {"format": "pascal_voc", "label_fields": None}
        if "keypoints" in targets:
            removes = self._params("keypoints").get("remove_invisible", True)
            options["keypoint_params"] = {"format": "xy", "remove_invisible": removes}
        compose, steps = copy.deepcopy(self._compose), list[FittedWarp]()
        _prepare(compose, steps if is_traced else None)
        return albumentations.Compose([compose], is_check_shapes=False, **options), steps

    def _run(self, sample: Sample, rng: np.random.Generator) -> Sample:
        targets = Targets(sample, moves=bool({"bboxes", "keypoints"} & self._compose.available_keys))
        given, kinds, keys = {}, dict[str, str](), {}
        for name, raster in targets.rasters.items():
            kind = KINDS.get((name in targets.masks, raster.axes.translate(dict.fromkeys(b"YXC"))))
            if kind is None:
                raise DataError(f"albumentations has no place for field {name!r}, whose axes are {raster.axes}")
            keys[name] = key = f"{kind}_{len(kinds)}" if kind in kinds else kind
            kinds[key], given[key] = kind, _to_opencv(raster.along("NZYXC").pixels, name in targets.masks)
        if (corners := targets.corners()) is not None:
            corners = np.clip(corners, 0, np.tile(targets.extent, 2))  # It refuses empty or outside boxes.
            given["bboxes"] = _add_numbers(corners)[(corners[:, 2:] > corners[:, :2]).all(axis=1)]
        if (points := targets.points()) is not None:
            given["keypoints"] = _prepare_points(points, targets.extent)

        is_traced = points is not None or bool(targets.followers)
        idle = self._idle.setdefault((*given, is_traced), [])
        try:
            compose, steps = idle.pop()
        except IndexError:
            compose, steps = self._copy(kinds, given, is_traced)
        compose.set_random_state(rng, random.Random(rng.bytes(8)))
        steps.clear()
        result, fits = compose(**given), list(steps)
        idle.append((compose, steps))

        rasters = {name: _to_raster(result[keys[name]], targets.rasters[name], name in targets.masks) for name in keys}
        targets.put_back(rasters, fits, None if points is None else _reorder_points(result["keypoints"], len(points)))
        if corners is not None:
            boxes = np.asarray(result["bboxes"], float).reshape(-1, 5)
            if len(np.unique(boxes[:, 4])) < len(boxes):
                raise DataError(
                    "it cut an object into pieces, as RandomGridShuffle does, and an object has only one box; "
                    "leave the boxes out with fields, and find them from the masks afterwards"
                )
            per_object = self._params("bboxes").get("label_fields") or ()
            targets.put_boxes(boxes[:, :4], boxes[:, 4].astype(np.int64), per_object)
        return targets.sample()


def _add_numbers(rows: Array) -> Array:
    return np.column_stack([rows, np.arange(len(rows))])


def _prepare_points(points: Array, extent: Array) -> Array:
    """Rows of x, y and a number. The library refuses a point beyond its outer pixels' centres."""
    return np.asarray(_add_numbers(np.clip(points, 0, extent - 1))[are_inside(points + HALF_PIXEL, extent)])


def _reorder_points(points: Any, count: int) -> Array:
    """The new x and y of each point, in the original order. NaN for those that the library dropped."""
    rows, found = np.asarray(points, float).reshape(-1, 3), np.full((count, 2), np.nan)
    found[rows[:, 2].astype(np.int64)] = rows[:, :2]
    return found


def _prepare(transform: Any, steps: list[FittedWarp] | None) -> None:
    """Patches our own copy of a transform, and those within it, to follow our rules for points and ranges."""
    from albumentations import BaseCompose

    if isinstance(transform, BaseCompose):
        for each in transform.transforms:
            _prepare(each, steps)
        return
    if getattr(transform, "border_mode", None) in REFLECTING_BORDERS:
        _wrap(transform, "bboxes", partial(_with_constant_border, transform))
        _wrap(transform, "keypoints", partial(_with_constant_border, transform))
    names = {kind.__name__ for kind in type(transform).__mro__ if kind.__module__.startswith("albumentations.")}
    if names & RESIZING:
        _wrap(transform, "keypoints", _scale_from_corner)
    if steps is not None and names & {"DualTransform", "NoOp", "Transform3D"} and not names & STILL:
        transform.apply_with_params = partial(_trace, transform, not names & DISTORTING, steps)
    if "ImageOnlyTransform" in names and (kind := type(transform).__name__) in names and kind not in ANY_RANGE:
        transform.apply_with_params = partial(_keep_range, transform)


def _wrap(transform: Any, target: str, wrapper: Callable[..., Array]) -> None:
    if target in transform.available_keys:
        setattr(transform, f"apply_to_{target}", partial(wrapper, getattr(transform, f"apply_to_{target}")))
        transform.add_targets({target: target})  # So that it looks the method up again.


def _scale_from_corner(apply: Callable[..., Array], points: Array, /, **params: Any) -> Array:
    """Correct keypoints by half a pixel: the library resizes them from the image's corner, unlike its flips."""
    shift = np.pad([HALF_PIXEL] * 2, (0, points.shape[-1] - 2))
    moved = apply(points + shift, **params) - shift
    # Keep points in the outer half pixel, which it would drop. Probes, which have no number, stay exact.
    return np.where((moved < 0) & (moved >= -shift) & (points.shape[-1] > POINT_COLUMNS), 0, moved)


def _trace(transform: Any, may_fit: bool, steps: list[FittedWarp], params: dict[str, Any], /, **data: Any) -> Any:
    """Run a step and record its warp. Each step gets new probes, since an earlier crop could have cut them off."""
    size = np.array(params["shape"][1::-1])
    fit, given = FittedWarp.unknown(size), np.pad(make_probes(size), ((0, 0), (0, POINT_COLUMNS - 2)))
    with contextlib.suppress(NotImplementedError):
        fit = FittedWarp.of_probes(size, transform.apply_to_keypoints(given, **params)[:, :2]) if may_fit else fit
    steps.append(fit)
    return type(transform).apply_with_params(transform, params, **data)


def _keep_range(transform: Any, params: dict[str, Any], /, **data: Any) -> Any:
    images = {key: pixels for key, pixels in data.items() if key.startswith(("image", "volume"))}
    for pixels in images.values():
        check_range(transform, pixels)
    result = type(transform).apply_with_params(transform, params, **data)
    for key, pixels in images.items():
        # Steps that work in 8 bits take any other dtype for float32, and give that.
        if pixels.dtype != np.uint8 and result[key].dtype != pixels.dtype:
            raise DataError(f"{type(transform).__name__} takes uint8 or float32, not {pixels.dtype}; {USE_BUILT_INS}")
    return result


def _with_constant_border(transform: Any, apply: Callable[..., Any], /, *arguments: Any, **params: Any) -> Any:
    """Move boxes or points with a constant border, since a reflecting one would duplicate them."""
    reflecting, transform.border_mode = transform.border_mode, CONSTANT_BORDER
    try:
        return apply(*arguments, **params)
    finally:
        transform.border_mode = reflecting


def _to_opencv(pixels: Array, is_mask: bool) -> Array:
    if not len(pixels):
        return np.zeros((1, *pixels.shape[1:]), np.uint8)  # It cannot stack zero masks.
    if is_mask and pixels.dtype.kind in "biu" and pixels.dtype not in (np.uint8, np.uint16, np.int16):
        pixels = cast(pixels, np.dtype(np.uint8 if pixels.dtype == bool else np.int32))
    return np.ascontiguousarray(pixels)


def _to_raster(result: Any, before: Raster, is_mask: bool) -> Raster:
    pixels, axes = np.asarray(result), before.along("NZYXC").axes.removesuffix("C")
    if not before.pixels.size:
        pixels = pixels[:0]
    if pixels.ndim == len(axes):
        return Raster(pixels, axes)
    # ToTensorV2 puts an image's channels first, and a mask's only on request.
    is_moved = not isinstance(result, np.ndarray) and (not is_mask or pixels.shape[-1] != before.size("C"))
    return Raster(pixels, "C" + axes if is_moved else axes + "C", keeps_order=is_moved)
