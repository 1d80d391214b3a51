"""What a preview reads of a sample whose pictures may be too large to read whole."""

from typing import Any

import numpy as np

from chunkstore.core import PICTURE_ROLES, Array, Piecewise
from chunkstore.fields import Table

SHOWN_VALUES = 2048 * 2048
SHORT_AXIS = 16  # Up to this size an axis is kept whole, as channels must be.


def sample_to_show(table: Table, index: int) -> tuple[dict[str, Any], bool]:
    """The sample, and whether its pictures were cut to their centres. Then it has no boxes or other coordinates."""
    sample = {name: table.values(name, np.array([index]))[0] for name in table.fields}
    if not any(isinstance(value, Piecewise) for value in sample.values()):
        return sample, False
    shown = {}
    for name, value in sample.items():
        if isinstance(value, Piecewise) or table.fields[name].role in PICTURE_ROLES:
            shown[name] = _centre(value)
        elif table.fields[name].role in (None, "other") and str(table.fields[name].dtype) != "json":
            shown[name] = value
    return shown, True


def _centre(picture: Array | Piecewise) -> Array:
    side = round(SHOWN_VALUES ** (1 / max(2, sum(size > SHORT_AXIS for size in picture.shape))))
    starts = [max(0, (size - side) // 2) for size in picture.shape]
    return picture[
        tuple(slice(start, min(start + side, size)) for start, size in zip(starts, picture.shape, strict=True))
    ]
