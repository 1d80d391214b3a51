"""The part of the torchvision adapter that needs torch, and so is imported only when one runs."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torchvision import tv_tensors
from torchvision.transforms import v2

from chunkstore.core import Array, UsageError
from chunkstore.transforms.adapters.targets import HALF_PIXEL, PROBES, FittedWarp, check_range, make_probes
from chunkstore.transforms.engine.annotations import are_inside
from chunkstore.transforms.engine.sample import to_numpy

_DRAWING = frozenset(
    {"rand", "randn", "randint", "randperm", "multinomial", "normal", "bernoulli", "poisson", "_sample_dirichlet"}
    | {"uniform_", "normal_", "random_", "exponential_", "bernoulli_", "_standard_gamma"}
)
_DRAWING_LIKE = {"rand_like": "uniform_", "randn_like": "normal_"}  # In older releases these take no generator.


class Seeded(TorchFunctionMode):
    """Hands a generator to every draw in this thread. Seeding the global one would race with other threads."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._generator = torch.Generator().manual_seed(int(rng.integers(2**63)))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _DRAWING and kwargs.get("generator") is None:
            return func(*args, **kwargs | {"generator": self._generator})
        if name in _DRAWING_LIKE and "generator" not in kwargs:
            return getattr(torch.empty_like(*args, **kwargs), _DRAWING_LIKE[name])(generator=self._generator)
        return func(*args, **kwargs)


def as_tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(np.require(values, values.dtype.newbyteorder("="), ["C", "W"]))


def as_targets(
    planes: Mapping[str, Array], masks: Collection[str], corners: Array | None, points: Array | None, extent: Array
) -> dict[str, Any]:
    size = {"canvas_size": (int(extent[1]), int(extent[0]))}
    targets: dict[str, Any] = {"rasters": {}}
    for name, pixels in planes.items():
        if name in masks and pixels.dtype.kind == "u" and pixels.itemsize > 1:  # torch cannot flip or pad these.
            pixels = pixels.astype(np.int64)
        tensor = as_tensor(pixels)
        kind = tv_tensors.Image if tensor.ndim == 3 else tv_tensors.Video
        targets["rasters"][name] = tv_tensors.Mask(tensor[None]) if name in masks else kind(tensor)
    if corners is not None:
        # SanitizeBoundingBoxes drops rows from any mask whose length equals the number of boxes. To prevent that,
        # masks get a leading axis of length 1, and a lone box is given twice.
        numbers = np.arange(len(corners)).repeat(2 if len(corners) == 1 else 1)
        targets["boxes"] = tv_tensors.BoundingBoxes(corners[numbers], format="XYXY", **size)
        targets["labels"] = as_tensor(numbers)
    if points is not None:
        targets["points"] = tv_tensors.KeyPoints(points, **size)
    return targets


def check_images(step: Any, arguments: tuple[Any, ...]) -> None:
    """A hook for steps that clip. They are given what `as_targets` made, or a lone image."""
    for image in arguments[0]["rasters"].values() if isinstance(arguments[0], dict) else arguments:
        if isinstance(image, torch.Tensor) and image.is_signed() and not isinstance(image, tv_tensors.Mask):
            check_range(step, to_numpy(image))


def _steps_of(transform: Any) -> Iterator[Any]:
    if type(transform) is v2.Compose:
        for each in transform.transforms:
            yield from _steps_of(each)
    else:
        yield transform


def run_traced(transform: Any, targets: dict[str, Any]) -> tuple[dict[str, Any], list[FittedWarp]]:
    """Run step by step and fit each warp, so that a point that a crop cut off cannot reappear in later padding.

    Keypoints that have left the image come back as NaN.
    """
    points, fits = targets["points"], []
    are_lost = np.zeros(len(points), bool)
    for step in _steps_of(transform):
        size = np.array(points.canvas_size[::-1])
        given = tv_tensors.wrap(torch.cat([points, as_tensor(make_probes(size))]), like=points)
        targets = step(targets | {"points": given})
        if len(moved := targets["points"]) != len(given):
            raise UsageError("leave SanitizeKeyPoints out: points that leave the image are set to zero")
        points = tv_tensors.wrap(moved[: -len(PROBES)], like=moved)
        fits.append(FittedWarp.of_probes(size, np.asarray(moved[-len(PROBES) :], float)))
        are_lost |= ~are_inside(np.asarray(points) + HALF_PIXEL, np.array(points.canvas_size[::-1]))
    return targets | {"points": np.where(are_lost[:, None], np.nan, np.asarray(points, float))}, fits
