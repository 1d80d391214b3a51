"""The voxel size that an OME or ImageJ TIFF states."""

import math
from typing import Any
from xml.etree import ElementTree

_POWERS = {"pico": -6, "nano": -3, "micro": 0, "milli": 3, "centi": 4, "deci": 5, "": 6, "kilo": 9}
# Micrometres in each unit, under the names that OME-TIFF, OME-Zarr and ImageJ give it. ImageJ escapes its µ.
MICROMETRES = {
    **{f"{prefix}meter": 10.0**power for prefix, power in _POWERS.items()},
    **dict.fromkeys(["µm", "μm", "um", "micron", "microns", "micrometre", "\\u00b5m"], 1.0),
    "pm": 1e-6,
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
    "å": 1e-4,
    "angstrom": 1e-4,
    "in": 25400.0,
    "inch": 25400.0,
}


def voxel_size(tiff: Any) -> tuple[float, ...] | None:
    """The size along x, y and z in micrometres, or None if the file does not state it."""
    try:
        stated = _of_ome(tiff) if tiff.is_ome else _of_imagej(tiff) if tiff.is_imagej else []
        sizes = tuple(float(size) * MICROMETRES[unit.lower()] for size, unit in stated)
    except (LookupError, ValueError, TypeError, AttributeError, ZeroDivisionError, ElementTree.ParseError):
        return None  # Its pixels are sound all the same.
    return sizes if sizes and all(0 < size < math.inf for size in sizes) else None


def _of_ome(tiff: Any) -> list[tuple[Any, str]]:
    pixels = ElementTree.fromstring(tiff.ome_metadata).findall(".//{*}Pixels")[0].attrib
    return [(pixels[f"PhysicalSize{axis}"], pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "XYZ"]


def _of_imagej(tiff: Any) -> list[tuple[Any, str]]:
    stated, tags = tiff.imagej_metadata, tiff.pages.first.tags
    resolutions = [tags[f"{axis}Resolution"].value for axis in "XY"]
    sizes = [*(units / pixels for pixels, units in resolutions), stated.get("spacing", 1)]  # It leaves out a 1.
    return [(size, stated.get(f"{axis}unit", stated["unit"])) for size, axis in zip(sizes, "xyz", strict=True)]
