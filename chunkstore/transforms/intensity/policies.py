"""RandAugment and its relatives, which draw each step from a list of changes of colour and of small warps."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkstore.core import Array, UsageError
from chunkstore.pixels import PILLOW_GREY, RADII, TORCHVISION_GREY, Operation, make_step
from chunkstore.transforms.arguments import WARP_FILTERS, parse_choice, parse_count, parse_fill
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import FieldType
from chunkstore.transforms.engine.spatial import Fill, Geometric, SpatialFields
from chunkstore.transforms.intensity.adjustment import Adjustment, require_colour

MAX_STEPS = 100
TOP_MAGNITUDE = 30  # torchvision's magnitudes go from 0 to this.
TIMM_TOP_MAGNITUDE = 10
OPERATIONS = {
    "identity": Operation.NOTHING,
    **dict.fromkeys(("shear x", "shear y", "shift x", "shift y", "rotate"), Operation.WARP),
    "brightness": Operation.BRIGHTNESS,
    "saturation": Operation.SATURATION,
    "contrast": Operation.CONTRAST,
    "sharpness": Operation.SHARPNESS,
    "posterize": Operation.POSTERIZE,
    "solarize": Operation.SOLARIZE,
    "autocontrast": Operation.AUTOCONTRAST,
    "equalize": Operation.EQUALIZE,
    "invert": Operation.SOLARIZE,
    "solarize add": Operation.ADD_BELOW,
}
ENHANCEMENTS = ("brightness", "saturation", "contrast", "sharpness")


class Policy(Adjustment, Geometric):
    _grey = TORCHVISION_GREY
    _probability = 1.0  # The chance that a drawn operation is applied.

    def __init__(self, count: int, filter: str, fill: Fill) -> None:
        self._num_ops = parse_count("num_ops", count, 0, MAX_STEPS)
        self._filter, self._fill = parse_choice("filter", filter, WARP_FILTERS), parse_fill(fill)

    def _draw_amounts(self, drawn: Array, sign: Array, width: Array, height: Array) -> Mapping[str, Any]:
        """For each operation, its argument in each row. `drawn` has two random numbers for each row."""
        raise NotImplementedError

    def _requirement(self, field: FieldType) -> str | None:
        if field.dtype != np.uint8:
            return "uint8; put it before Normalize, or use ColorJitter and RandomAffine, which take any dtype"
        return require_colour(field)

    def _add_to(self, batch: Batch) -> None:
        fields, images = SpatialFields(batch), list(self._plan_images(batch))
        for _ in range(self._num_ops):
            self._add_step(batch, fields, images)

    def _add_step(self, batch: Batch, fields: SpatialFields, images: list[str]) -> None:
        drawn, width, height = batch.draw(5), fields.extent["X"], fields.extent["Y"]
        amounts = self._draw_amounts(drawn[3:], np.where(drawn[2] < 0.5, -1, 1), width, height)
        rows, chosen = batch.choose(drawn[1] < self._probability), (drawn[0] * len(amounts)).astype(np.int64)
        table = np.zeros((len(amounts), len(batch)))
        for number, amount in enumerate(amounts.values()):
            table[number] = amount
        table *= rows & (chosen == np.arange(len(amounts))[:, None])
        matrices = _warp_matrices(dict(zip(amounts, table, strict=True)), width, height)
        operations, amount = np.array([OPERATIONS[name] for name in amounts])[chosen], table.sum(axis=0)
        colour = make_step(rows, operations, amount, *self._grey)
        adds, warps = operations == Operation.ADD_BELOW, operations == Operation.WARP
        colour[adds, 2], colour[adds, 3] = 128, amount[adds]
        # Images are warped as one of their steps, while they are in the CPU's cache. Masks and coordinates follow.
        for name in images:
            planar, fill = matrices[:, :2, [0, 1, 3]].reshape(-1, 6).T, fields.fill_of(name, self._fill)
            warp = make_step(rows, operations, *planar, RADII[self._filter], *np.broadcast_to(fill, 3))
            batch.columns[name] = batch.columns[name].adjust(np.where(warps[:, None], warp, colour))
        fields.warp(matrices, self._filter, self._fill, roles=("mask", "target"))


def _warp_matrices(amounts: Mapping[str, Array], width: Array, height: Array) -> Array:
    """Matrices from the result to the source. Each row has at most one warp. Shears keep the top left corner still."""
    angle, matrices = np.radians(amounts["rotate"]), np.tile(np.eye(4), (len(width), 1, 1))
    cos, sin = np.cos(angle), np.sin(angle)
    matrices[:, 0, 0] = matrices[:, 1, 1] = cos
    matrices[:, 0, 1], matrices[:, 1, 0] = amounts["shear x"] - sin, amounts["shear y"] + sin
    matrices[:, 0, 3] = amounts["shift x"] + ((1 - cos) * width + sin * height) / 2
    matrices[:, 1, 3] = amounts["shift y"] + ((1 - cos) * height - sin * width) / 2
    return matrices


def _torchvision_amounts(
    level: Any, sign: Array, shear: float, shifts: tuple[Any, Any], degrees: float, factor: float, bits: int
) -> dict[str, Any]:
    """`level` goes from 0 to 1, and the last arguments are what each choice does at 1."""
    signed = sign * level
    return {
        "identity": 0,
        **dict.fromkeys(("shear x", "shear y"), shear * signed),
        "shift x": np.trunc(shifts[0] * signed),
        "shift y": np.trunc(shifts[1] * signed),
        "rotate": degrees * signed,
        **dict.fromkeys(ENHANCEMENTS, 1 + factor * signed),
        "posterize": 2 ** np.rint(bits * level),
        "solarize": 255 * (1 - level),
        "autocontrast": 0,
        "equalize": 0,
    }


class RandAugment(Policy):
    """torchvision's RandAugment, for uint8 images.

    Masks, boxes and keypoints follow its shears, shifts and rotations.

    Args:
        num_ops: How many of its 14 operations to draw.
        magnitude: Their strength, from 0 to 30.
        filter: For the warps: "nearest", "bilinear" or "bicubic".
        fill: What the warps uncover: a number, one for each channel, or a
            map by field such as `{"mask": 255}`.

    >>> from chunkstore.transforms import RandAugment
    >>> sample = {"image": np.zeros((8, 8, 3), np.uint8)}
    >>> RandAugment()(sample, rng)["image"].shape
    (8, 8, 3)
    """

    def __init__(self, num_ops: int = 2, magnitude: int = 9, *, filter: str = "nearest", fill: Fill = 0) -> None:
        super().__init__(num_ops, filter, fill)
        self._magnitude = parse_count("magnitude", magnitude, 0, TOP_MAGNITUDE)

    def _draw_amounts(self, drawn: Array, sign: Array, width: Array, height: Array) -> Mapping[str, Any]:
        shifts = 150 / 331 * width, 150 / 331 * height
        return _torchvision_amounts(self._magnitude / TOP_MAGNITUDE, sign, 0.3, shifts, 30, 0.9, 4)


class TrivialAugmentWide(Policy):
    """torchvision's TrivialAugmentWide, for uint8 images.

    It draws one of 14 operations, and its strength. Masks, boxes and
    keypoints follow its shears, shifts and rotations.

    Args:
        filter: For the warps: "nearest", "bilinear" or "bicubic".
        fill: What the warps uncover: a number, one for each channel, or a
            map by field such as `{"mask": 255}`.

    >>> from chunkstore.transforms import TrivialAugmentWide
    >>> sample = {"image": np.zeros((8, 8, 3), np.uint8)}
    >>> TrivialAugmentWide()(sample, rng)["image"].shape
    (8, 8, 3)
    """

    def __init__(self, *, filter: str = "nearest", fill: Fill = 0) -> None:
        super().__init__(1, filter, fill)

    def _draw_amounts(self, drawn: Array, sign: Array, width: Array, height: Array) -> Mapping[str, Any]:
        level = np.floor(drawn[0] * (TOP_MAGNITUDE + 1)) / TOP_MAGNITUDE
        shift = np.where(level < 1, 31.9999, 32)  # In torchvision's float32, half of 32 is rounded down to 15.
        return _torchvision_amounts(level, sign, 0.99, (shift, shift), 135, 0.99, 6)


class TimmRandAugment(Policy):
    """timm's RandAugment, for uint8 images.

    Masks, boxes and keypoints follow its shears, shifts and rotations.

    Args:
        config: As timm's `auto_augment`: "rand", and then any of `m`, the
            magnitude out of 10; `mstd`, its deviation; `mmax`, its limit;
            `n`, the number of operations; `p`, the probability of each; and
            `inc1`, for operations that all grow with the magnitude.
        filter: For the warps: "nearest", "bilinear" or "bicubic".
        fill: What the warps uncover: a number, one for each channel, or a
            map by field. timm takes the mean colour, (124, 116, 104).

    >>> from chunkstore.transforms import TimmRandAugment
    >>> sample = {"image": np.zeros((8, 8, 3), np.uint8)}
    >>> TimmRandAugment("rand-m9-mstd0.5-inc1")(sample, rng)["image"].shape
    (8, 8, 3)
    """

    _grey = PILLOW_GREY

    def __init__(self, config: str = "rand-m9-mstd0.5-inc1", *, filter: str = "bicubic", fill: Fill = 0) -> None:
        part = r"-(mstd|mmax|inc|m|n|p)(\d+\.?\d*|(?<=mstd)inf)"
        given = {key: float(value) for key, value in re.findall(part, str(config))}
        settings = {"m": TIMM_TOP_MAGNITUDE, "mstd": 0, "mmax": 0, "n": 2, "p": 0.5, "inc": 0} | given
        if not re.fullmatch(f"rand({part})*", str(config)) or settings["p"] > 1 or settings["n"] % 1:
            raise UsageError(f'config must be like "rand-m9-mstd0.5-mmax10-n2-p0.5-inc1", not {config!r}')
        super().__init__(int(settings["n"]), filter, fill)
        self._config, self._probability, self.__settings = config, settings["p"], settings

    def _draw_amounts(self, drawn: Array, sign: Array, width: Array, height: Array) -> Mapping[str, Any]:
        magnitude, deviation, limit, grows = (self.__settings[key] for key in ("m", "mstd", "mmax", "inc"))
        normal = np.sqrt(-2 * np.log1p(-drawn[0])) * np.cos(2 * math.pi * drawn[1])
        magnitudes = magnitude * drawn[0] if deviation > 100 else magnitude + deviation * normal  # That is timm's rule.
        level = np.clip(magnitudes, 0, limit or TIMM_TOP_MAGNITUDE) / TIMM_TOP_MAGNITUDE
        signed, bits, threshold = sign * level, np.floor(4 * level), np.minimum(256, np.floor(256 * level))
        return {
            **dict.fromkeys(("shear x", "shear y"), 0.3 * signed),
            "shift x": 0.45 * width * signed,
            "shift y": 0.45 * height * signed,
            "rotate": 30 * signed,
            **dict.fromkeys(ENHANCEMENTS, np.maximum(0.1, 1 + 0.9 * signed) if grows else 0.1 + 1.8 * level),
            "posterize": 2 ** np.clip(4 + bits if grows else 8 - bits, 0, 8),
            "solarize": 256 - threshold if grows else threshold,
            "solarize add": np.minimum(128, np.floor(110 * level)),
            **dict.fromkeys(("autocontrast", "equalize", "invert"), 0),
        }
