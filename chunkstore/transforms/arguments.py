"""Checking the arguments of transforms, so that a wrong one is an error as soon as it is given."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from chunkstore.core import FILTERS, Array, UsageError
from chunkstore.transforms.engine.collation import check_fill

Size = int | Sequence[int]
WindowSize = Size | Mapping[str, int]
Range = float | Sequence[float]

WINDOW_AXES = ("T", "Z", "Y", "X")
WARP_FILTERS = ("nearest", "bilinear", "bicubic")
MAX_SIZE = 2**31  # No sample within the limit is longer along any axis.
LEAST_POSITIVE = 1e-6


def parse_integers(value: Size, least: int) -> tuple[int, ...]:
    """One integer or several, as a tuple. It is empty if any of them is out of range or not an integer."""
    values = tuple(value) if isinstance(value, Sequence | np.ndarray) else (value,)
    are_valid = all(isinstance(each, Integral) and least <= int(each) <= MAX_SIZE for each in values)
    return tuple(map(int, values)) if are_valid else ()


def parse_sizes(size: Size, most: int, name: str = "size") -> tuple[int, ...]:
    if not 1 <= len(sizes := parse_integers(size, 1)) <= most:
        raise UsageError(f"{name} must be a positive integer, or up to {most} of them, not {size!r}")
    return sizes


def by_axis(size: WindowSize) -> dict[str, int]:
    """A size for each axis, in the order of `WINDOW_AXES`. One number is for both height and width."""
    if not isinstance(size, Mapping):
        sizes = parse_sizes(size, 3)
        sizes = sizes * 2 if len(sizes) == 1 else sizes
        return dict(zip(WINDOW_AXES[-len(sizes) :], sizes, strict=True))
    axes = [axis for axis in WINDOW_AXES if axis in size]
    sizes = parse_integers([size[axis] for axis in axes], 1)
    if not 0 < len(sizes) == len(size):
        raise UsageError(f'sizes by axis are positive integers for T, Z, Y or X, such as {{"Z": 1}}, not {size!r}')
    return dict(zip(axes, sizes, strict=True))


def parse_choice(name: str, value: str, choices: Collection[str] = FILTERS) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def parse_fill(fill: Any) -> Any:
    return check_fill(0 if fill is None else fill, by_channel=True)


def parse_flag(name: str, value: object, advice: str = "") -> bool:
    if not np.isscalar(value) or value not in (True, False):
        raise UsageError(f"{name} must be True or False, not {value!r}{advice}")
    return bool(value)


def parse_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value) and low <= float(value) <= high:
        return float(value)
    bounds = "" if low == -math.inf else f" of at least {low:g}" if high == math.inf else f" from {low:g} to {high:g}"
    raise UsageError(f"{name} must be a number{bounds}, not {value!r}")


def parse_count(name: str, value: object, low: int, high: int = MAX_SIZE) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not low <= int(value) <= high:
        raise UsageError(f"{name} must be an integer from {low} to {high}, not {value!r}")
    return int(value)


def parse_range(name: str, value: Any, low: float, high: float = math.inf) -> tuple[float, float]:
    pair = value if isinstance(value, Sequence | np.ndarray) else ()
    if len(bounds := [parse_number(name, each, low, high) for each in pair]) != 2 or bounds[0] > bounds[1]:
        raise UsageError(f"{name} must be the least and the greatest of a range, not {value!r}")
    return bounds[0], bounds[1]


def parse_number_or_range(name: str, value: Range, low: float, high: float = math.inf) -> tuple[float, float]:
    return parse_range(name, (value, value) if np.isscalar(value) else value, low, high)


def parse_spread(name: str, value: Range, middle: float, low: float, high: float = math.inf) -> tuple[float, float]:
    """A range, or one number for how far it reaches on either side of `middle`."""
    if np.isscalar(value):
        distance = parse_number(name, value, 0, high)
        value = max(low, middle - distance), middle + distance
    return parse_range(name, value, low, high)


def parse_channels(**values: Any) -> Array:
    """A row for each argument. Each is a number, or has one for each channel."""
    try:
        rows = np.array(np.broadcast_arrays(*map(np.atleast_1d, values.values()))).astype(float, casting="same_kind")
        if rows.ndim == 2 and rows.size and not np.isnan(rows).any():
            return rows
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{' and '.join(values)} must be a number or one for each channel, not {[*values.values()]}")
