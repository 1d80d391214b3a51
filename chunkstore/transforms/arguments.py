"""Checking the arguments of transforms, so that a wrong one is an error as soon as it is given."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real

import numpy as np

from chunkstore.core import FILTERS, UsageError

Size = int | Sequence[int]
WindowSize = Size | Mapping[str, int]

WINDOW_AXES = ("T", "Z", "Y", "X")
MAX_SIZE = 2**31  # No sample within the limit is longer along any axis.


def parse_integers(value: Size, least: int) -> tuple[int, ...]:
    """Empty, if they are anything else."""
    values = tuple(value) if isinstance(value, Sequence | np.ndarray) else (value,)
    are_sound = all(isinstance(each, Integral) and least <= int(each) <= MAX_SIZE for each in values)
    return tuple(map(int, values)) if are_sound else ()


def parse_sizes(size: Size, most: int) -> tuple[int, ...]:
    if not 1 <= len(sizes := parse_integers(size, 1)) <= most:
        raise UsageError(
            f"size must be a positive integer or (height, width){' or (depth, height, width)' * (most > 2)}, "
            f"not {size!r}"
        )
    return sizes


def parse_square(size: Size, most: int) -> tuple[int, ...]:
    sizes = parse_sizes(size, most)
    return sizes * 2 if len(sizes) == 1 else sizes


def by_axis(size: WindowSize) -> dict[str, int]:
    """In the order of `WINDOW_AXES`."""
    if not isinstance(size, Mapping):
        sizes = parse_square(size, 3)
        return dict(zip(WINDOW_AXES[-len(sizes) :], sizes, strict=True))
    axes = [axis for axis in WINDOW_AXES if axis in size]
    sizes = parse_integers([size[axis] for axis in axes], 1)
    if not 0 < len(sizes) == len(size):
        raise UsageError(f'sizes by axis are positive integers for T, Z, Y or X, such as {{"Z": 1}}, not {size!r}')
    return dict(zip(axes, sizes, strict=True))


def parse_filter(filter: str) -> str:
    if filter not in FILTERS:
        raise UsageError(f"filter must be one of {', '.join(FILTERS)}, not {filter!r}")
    return filter


def parse_range(name: str, bounds: Sequence[float]) -> tuple[float, float]:
    is_pair = np.shape(bounds) == (2,) and all(isinstance(each, Real) for each in bounds)
    if not is_pair or not 0 <= bounds[0] <= bounds[1] < math.inf or not bounds[name == "scale"]:
        raise UsageError(f"{name} must be the least and the greatest of a positive range, not {bounds!r}")
    return float(bounds[0]), float(bounds[1])
