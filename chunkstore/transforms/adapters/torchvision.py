"""The adapter for torchvision's transforms."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, UsageError, itemize
from chunkstore.transforms.adapters.targets import HALF_PIXEL, Adapter, FittedWarp, Raster, Targets
from chunkstore.transforms.choices import RandomApply, RandomChoice
from chunkstore.transforms.engine.pipeline import BuiltIn, Step
from chunkstore.transforms.engine.sample import Sample, to_numpy
from chunkstore.transforms.intensity.mixing import CutMix, MixUp

MIXERS = {"MixUp": MixUp, "CutMix": CutMix}
RESIZING = {"Resize", "RandomResizedCrop", "ScaleJitter", "RandomShortestSize", "RandomResize"}
TO_TENSOR = {"ToTensor", "PILToTensor", "ToImage"}
CLIPPING = {"ColorJitter", "RandomPhotometricDistort", "RandomAdjustSharpness", "RandomAutocontrast", "RandomEqualize"}
CLIPPING |= {"RandomPosterize", "GaussianNoise", "ToPILImage", "_AutoAugmentBase"}
STILL_MODULES = ("._color", "._misc", "._type_conversion", "._deprecated")  # Of v2. Their transforms move no pixel.
STILL_V1 = {"ColorJitter", "GaussianBlur", "Grayscale", "RandomGrayscale", "Normalize", "ToPILImage", *TO_TENSOR}


def _walk(transform: Any) -> Iterator[Any]:
    """The transform and all that it holds, in order."""
    yield transform
    for each in getattr(transform, "transforms", None) or ():
        yield from _walk(each)


def _class_names(transform: Any) -> set[str]:
    return {kind.__name__ for kind in type(transform).__mro__ if kind.__module__.startswith("torchvision.")}


def _is_v1(transform: Any) -> bool:
    return type(transform).__module__ in ("torchvision.transforms.transforms", "torchvision.transforms.autoaugment")


def _is_still(transform: Any) -> bool:
    if _is_v1(transform):
        return type(transform).__name__ in STILL_V1
    return type(transform).__module__.endswith(STILL_MODULES) and "Lambda" not in _class_names(transform)


def _clips(transform: Any) -> bool:
    return bool(_class_names(transform) & CLIPPING) and getattr(transform, "clip", True)


class Torchvision(Adapter):
    """Run torchvision on each sample, with randomness from the loader.

    Images, masks, boxes and keypoints are handed over by their roles, which
    needs `transforms.v2`. They come back as arrays, with their axes in the
    same order unless the transform includes `ToImage` or `ToTensor`.

    Args:
        transform: One transform, such as a `Compose`. `MixUp` and `CutMix`,
            in an adapter of their own, run as the built-in ones.

    >>> from chunkstore.transforms import Torchvision
    >>> from torchvision.transforms import v2
    >>> flip = Torchvision(v2.RandomHorizontalFlip(1))
    >>> image = np.zeros((4, 8, 3), np.uint8)
    >>> sample = {"image": image, "boxes": np.array([[0, 0, 2, 2]])}
    >>> flip(sample, rng)["boxes"].tolist()
    [[6, 0, 2, 2]]
    """

    def __init__(self, transform: Any) -> None:
        if not callable(transform) or isinstance(transform, type):
            raise UsageError(f"Torchvision takes one transform, such as a Compose, not {transform!r:.60}")
        parts = list(_walk(transform))
        leaves = [each for each in parts if not hasattr(each, "transforms")]
        names = [name for each in leaves for name in _class_names(each)]
        if any(_is_v1(each) and _class_names(each) & {"RandomChoice", "RandomOrder"} for each in parts):
            raise UsageError("RandomChoice and RandomOrder cannot be seeded; take them from torchvision.transforms.v2")
        if "ConvertBoundingBoxFormat" in names:
            raise UsageError(
                "boxes always come back as x, y, width, height; leave ConvertBoundingBoxFormat out, and end the "
                'loader\'s transforms with ConvertBoxes("xyxy") or ConvertBoxes("cxcywh")'
            )
        mixers = [each for each in leaves if _class_names(each) & MIXERS.keys()]
        if 0 < len(mixers) < len(leaves):
            raise UsageError("MixUp and CutMix take whole batches; put chunkstore's own after this adapter")
        is_altered = any(map(_clips, leaves)) or RESIZING & {*names}
        self._transform = copy.deepcopy(transform) if is_altered else transform
        self._mixer = _as_built_in(transform) if mixers else None
        self._takes_targets = "Transform" in _class_names(transform) and not any(map(_is_v1, parts))
        self._takes_points = self._takes_targets and "_AutoAugmentBase" not in names
        for each in _walk(self._transform):
            if self._takes_points and _class_names(each) & RESIZING:
                each.transform = partial(_scale_from_corner, each)
            if _clips(each) and hasattr(each, "register_forward_pre_hook"):
                from chunkstore.transforms.adapters.torch_targets import check_images

                each.register_forward_pre_hook(check_images)
        self._drops, self._drops_frames = "SanitizeBoundingBoxes" in names, "UniformTemporalSubsample" in names
        self._may_move = self._drops or not all(map(_is_still, leaves))
        conversions = [name for name in names if name in {*TO_TENSOR, "ToPILImage"}]
        self._takes_pillow = conversions[:1] in (["ToTensor"], ["PILToTensor"])
        self._gives_planes = bool(TO_TENSOR & {*conversions[-1:]})

    def __repr__(self) -> str:
        return f"Torchvision({type(self._transform).__name__})"

    def _steps(self) -> list[Step]:
        return self._mixer._steps() if self._mixer else super()._steps()

    def _run(self, sample: Sample, rng: np.random.Generator) -> Sample:
        from chunkstore.transforms.adapters.torch_targets import Seeded, as_targets, run_traced

        targets = Targets(sample, self._may_move)
        masks, corners, points = targets.masks, targets.corners(), targets.points()
        rasters = {name: each for name, each in targets.rasters.items() if self._may_move or name not in masks}
        planes = {name: _to_planes(each, name in masks) for name, each in rasters.items()}
        if self._drops_frames and any(
            (name in masks) == bool({"T", "Z"} & {*each.axes}) for name, each in targets.rasters.items()
        ):
            raise DataError("UniformTemporalSubsample takes images that have a T axis, and would leave masks whole")
        if points is None and targets.followers and self._takes_points:
            points = np.empty((0, 2))
        given = as_targets(planes, masks, corners, points, targets.extent)
        if self._takes_pillow:
            image, *others = (name for name in planes if name not in masks)
            if others:
                raise DataError("after ToTensor, torchvision passes over all images but one; use v2.ToImage instead")
            given["rasters"][image] = _to_pillow(image, planes[image])
        is_alone = len(planes) == 1 and corners is None and points is None
        if not is_alone and not self._takes_targets:
            raise DataError(
                f"only torchvision.transforms.v2 moves several fields together, and here are {itemize(sample, 12)}; "
                "use that, or leave some out with fields"
            )
        fits = [FittedWarp.unknown(targets.extent)]
        with Seeded(rng):
            if is_alone:
                result: dict[str, Any] = {"rasters": {name: self._transform(given["rasters"][name]) for name in planes}}
            elif points is None:
                result = self._transform(given)
            else:
                result, fits = run_traced(self._transform, given)
        for name, before in rasters.items():
            rasters[name] = _to_raster(name, result["rasters"][name], before, name in masks, self._gives_planes)
        if len(result.get("boxes", ())) != len(result.get("labels", ())):
            raise UsageError("leave labels_getter at its default, so that the labels follow the boxes")
        targets.put_back(rasters, fits, result.get("points"))
        if corners is not None:
            boxes, numbers = np.asarray(result["boxes"], float), np.asarray(result["labels"])
            targets.put_boxes(boxes, numbers, () if self._drops else None)
        return targets.sample()


def _as_built_in(mixer: Any) -> BuiltIn:
    """Our MixUp and CutMix give the same results as torchvision's, and need no tensors."""
    if kinds := _class_names(mixer) & MIXERS.keys():
        return MIXERS[kinds.pop()](mixer.alpha, mixer.num_classes)
    parts = list(map(_as_built_in, mixer.transforms))
    if "RandomChoice" in _class_names(mixer):
        return RandomChoice(parts, mixer.p)
    return RandomApply(parts, getattr(mixer, "p", 1))


def _scale_from_corner(transform: Any, target: Any, params: dict[str, Any]) -> Any:
    """Correct keypoints by half a pixel: the library resizes them from the image's corner, unlike its flips."""
    from torchvision import tv_tensors

    resize = partial(type(transform).transform, transform, params=params)
    if not isinstance(target, tv_tensors.KeyPoints):
        return resize(target)
    moved = resize(tv_tensors.wrap(target + HALF_PIXEL, like=target))
    return tv_tensors.wrap(moved - HALF_PIXEL, like=moved)


def _axis_order(raster: Raster) -> str:
    """The order of axes that torchvision expects, with a video's frames just before its channels."""
    return raster.axes.translate(dict.fromkeys(b"TCYX")) + ("TCYX" if "T" in raster.axes else "CYX")


def _to_planes(raster: Raster, is_mask: bool) -> Array:
    pixels = raster.along(_axis_order(raster)).pixels
    return pixels if is_mask or "C" in raster.axes else pixels[..., None, :, :]


def _to_pillow(name: str, planes: Array) -> Any:
    from PIL import Image

    if planes.dtype != np.uint8 or planes.ndim != 3 or len(planes) not in (1, 3, 4):
        raise DataError(f"ToTensor needs 8 bits, and field {name!r} is {planes.dtype}; use v2.ToImage and ToDtype")
    return Image.fromarray(planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, -1))


def _to_raster(name: str, result: Any, before: Raster, is_mask: bool, keeps_order: bool) -> Raster:
    if isinstance(result, list | tuple):
        raise DataError(f"it gave several images for field {name!r}; use Views for that")
    pixels = to_numpy(result)
    if hasattr(result, "getbands"):  # Pillow's.
        return Raster(pixels, "YXC"[: pixels.ndim])
    if is_mask:
        return Raster(pixels[0], before.along(_axis_order(before)).axes)
    if "C" in before.axes or keeps_order or pixels.shape[-3] > 1:
        return Raster(pixels, _axis_order(before), keeps_order)
    return Raster(pixels[..., 0, :, :], _axis_order(before).replace("C", ""))
