"""The part of the torchvision adapter that needs torch, and so is imported only when one runs."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torchvision import tv_tensors

from chunkstore.core import Array

_DRAWING = frozenset(
    {"rand", "randn", "randint", "randperm", "multinomial", "normal", "bernoulli", "poisson", "_sample_dirichlet"}
    | {"uniform_", "normal_", "random_", "exponential_", "bernoulli_", "_standard_gamma"}
)
_DRAWING_LIKE = {"rand_like": "uniform_", "randn_like": "normal_"}  # In older releases these take no generator.


class _Seeded(TorchFunctionMode):
    """Hands a generator to every draw in this thread. Seeding the global one would race with other threads."""

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _DRAWING and kwargs.get("generator") is None:
            return func(*args, **kwargs | {"generator": self._generator})
        if name in _DRAWING_LIKE and "generator" not in kwargs:
            return getattr(torch.empty_like(*args, **kwargs), _DRAWING_LIKE[name])(generator=self._generator)
        return func(*args, **kwargs)


def seeded(rng: np.random.Generator) -> Any:
    return _Seeded(int(rng.integers(2**63)))


def as_tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(np.require(values, values.dtype.newbyteorder("="), ["C", "W"]))


def as_targets(
    planes: Mapping[str, Array], masks: Collection[str], corners: Array | None, points: Array | None, extent: Array
) -> dict[str, Any]:
    size = {"canvas_size": (int(extent[1]), int(extent[0]))}
    targets: dict[str, Any] = {"pictures": {}}
    for name, pixels in planes.items():
        if name in masks and pixels.dtype.kind == "u" and pixels.itemsize > 1:  # torch cannot flip or pad these.
            pixels = pixels.astype(np.int64)
        tensor = as_tensor(pixels)
        targets["pictures"][name] = tv_tensors.Mask(tensor[None]) if name in masks else tv_tensors.Image(tensor)
    if corners is not None:
        # SanitizeBoundingBoxes drops labels in step, and rows of any mask that is as long as the boxes, whatever they
        # mean. So a mask is one long, and a lone box is given twice.
        numbers = np.arange(len(corners)).repeat(2 if len(corners) == 1 else 1)
        targets["boxes"] = tv_tensors.BoundingBoxes(corners[numbers], format="XYXY", **size)
        targets["labels"] = as_tensor(numbers)
    if points is not None:
        targets["points"] = tv_tensors.KeyPoints(points, **size)
    return targets
