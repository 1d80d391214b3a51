"""Steps that change pixel values, encoded as the rows of numbers that kernels/adjust.h interprets.

After each step, integers are rounded and clipped to their dtype's range. Floats never are.
"""

import ctypes
from collections.abc import Iterator
from enum import IntEnum, auto
from typing import Any

import numpy as np

from chunkstore.core import Array

STEP_LENGTH = 12  # The operation, the one channel that it is for or -1, and its arguments.
# How each library converts to grey: the weight of red, and what is added before rounding an integer down.
TORCHVISION_GREY = (0.2989, 0.0)
PILLOW_GREY = (0.299, 0.5)


class Operation(IntEnum):
    """What a step does. Each comment lists the step's arguments."""

    NOTHING = 0
    CLIP = auto()  # The least and the greatest value.
    BRIGHTNESS = auto()  # A factor.
    SATURATION = auto()  # A factor, and `TORCHVISION_GREY` or `PILLOW_GREY`.
    HUE = auto()  # A fraction of a turn.
    SOLARIZE = auto()  # The value from which on values are inverted.
    ADD_BELOW = auto()  # A threshold, and what to add.
    POSTERIZE = auto()  # The distance between the values that remain.
    # Those from here on need a whole image. The earlier ones need only each pixel.
    CONTRAST = auto()  # As for saturation. Unless there are three channels, each has its own mean.
    AUTOCONTRAST = auto()
    EQUALIZE = auto()
    GAMMA = auto()  # The exponent, and whether it is applied to the inverted image.
    NOISE = auto()  # The mean, the deviation and a random key.
    ERASE = auto()  # Top, left, height and width; and the arguments of the noise that is put there.
    BLUR = auto()  # The radii along Z, Y and X, and the deviation.
    SHARPNESS = auto()  # A factor.
    LOW_RESOLUTION = auto()  # The sizes to go down to along Z, Y and X.
    WARP = auto()  # A 2×3 matrix from the result to the source, the filter's radius, and up to three bytes of fill.


def make_step(where: Array, operation: Operation | Array, *arguments: Any, channel: int = -1) -> Array:
    """One step, with a row for each image. It acts where `where` is true. Arguments are numbers or arrays by row."""
    step = np.zeros((len(where), STEP_LENGTH))
    step[:, 0], step[:, 1] = where * operation, channel
    for column, values in enumerate(arguments, 2):
        step[:, column] = values
    return step


def make_clipping_steps(where: Array, low: Array, high: Array) -> Iterator[Array]:
    """Steps that clip. Each bound is one number, one for each channel, or a row of those for each image."""
    low, high = (np.atleast_2d(each).T for each in np.broadcast_arrays(low, high))
    for channel, bounds in enumerate(zip(low, high, strict=True)):
        yield make_step(where, Operation.CLIP, *bounds, channel=channel if len(low) > 1 else -1)


class Program(ctypes.Structure):
    """Mirrors the struct of this name in kernels/resample.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in "final targets layouts steps length z_axis y_axis x_axis image spare planes".split()  # noqa: SIM905
    )
