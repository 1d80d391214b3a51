"""What a GeoTIFF adds to a TIFF: where on Earth it lies, and the value that stands for no measurement."""

import math
from typing import Any, NamedTuple

import numpy as np

PIXEL_SCALE_TAG, TIE_POINT_TAG, TRANSFORMATION_TAG, NODATA_TAG = 33550, 33922, 34264, 42113
PIXEL_IS_POINT, USER_DEFINED = 2, 32767
TOLERANCE = 0.51  # In pixels. Tools differ on whether a position is a pixel's corner or its centre.


class Footprint(NamedTuple):
    epsg: int | None  # The code of its coordinate system.
    corners: tuple[tuple[float, float], ...]  # Top left, top right and bottom left.
    pixel_size: float

    def coincides(self, other: "Footprint") -> bool:
        if self.epsg and other.epsg and self.epsg != other.epsg:
            return False
        distance = np.abs(np.subtract(self.corners, other.corners)).max()
        return bool(distance <= TOLERANCE * max(self.pixel_size, other.pixel_size))

    def __str__(self) -> str:
        corners = ", ".join(f"({x:.10g}, {y:.10g})" for x, y in self.corners)
        return f"the corners {corners} in EPSG:{self.epsg}" if self.epsg else f"the corners {corners}"


def read_footprint(page: Any) -> Footprint | None:
    matrix, tie, scale = map(page.tags.valueof, (TRANSFORMATION_TAG, TIE_POINT_TAG, PIXEL_SCALE_TAG))
    if np.size(matrix) == 16:
        affine = np.reshape(matrix, (4, 4))[:2, [0, 1, 3]]
    elif np.size(tie) == 6 and np.size(scale) >= 2:
        column, row, _, x, y, _ = tie
        affine = np.array([[scale[0], 0, x - column * scale[0]], [0, -scale[1], y + row * scale[1]]])
    else:
        return None
    keys = page.geotiff_tags or {}
    edge = -0.5 if keys.get("GTRasterTypeGeoKey") == PIXEL_IS_POINT else 0
    corners = np.array([[edge, edge, 1], [edge + page.imagewidth, edge, 1], [edge, edge + page.imagelength, 1]])
    code = keys.get("ProjectedCSTypeGeoKey") or keys.get("GeographicTypeGeoKey")
    epsg = int(code) if code and code != USER_DEFINED else None
    return Footprint(epsg, tuple(map(tuple, (corners @ affine.T).tolist())), float(np.abs(affine[:, :2]).max()))


def read_nodata(page: Any, dtype: np.dtype[Any]) -> float | None:
    """GDAL's nodata value. None if it is absent, is NaN (which is always missing), or does not fit the dtype."""
    try:
        text = page.tags[NODATA_TAG].value.replace(",", ".").strip()
        value = int(text) if text.isdecimal() else float(text)  # A float would round a 64-bit integer.
    except (KeyError, ValueError, AttributeError):
        return None
    if dtype.kind == "f" and not math.isnan(value):
        largest = float(np.finfo(dtype).max)  # Written with few digits, it may come out larger.
        return value if math.isinf(value) else float(dtype.type(min(max(value, -largest), largest)))
    fits = dtype.kind in "iu" and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value % 1 == 0
    return int(value) if fits else None
