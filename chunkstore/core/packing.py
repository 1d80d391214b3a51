"""netCDF's packing attributes (scale, offset, fill value and units), applied as xarray applies them."""

import base64
import contextlib
import math
import re
import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core.errors import DataError
from chunkstore.core.schema import Array, Field, Packing, metadata_of, with_metadata

SCALING = ("scale_factor", "add_offset", "_Unsigned")
FILLS = ("_FillValue", "missing_value")
UNITS = ("units", "calendar")
RANGES = ("valid_range", "valid_min", "valid_max")  # In packed units, so kept only for packed arrays.
MEANINGS = (*SCALING, *FILLS, *UNITS, *RANGES)

_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}  # Zarr's spellings, since JSON has none.


def packing_of(attributes: Mapping[str, Any]) -> Packing | None:
    """Pick out an array's packing and unit attributes as plain values, or None if it has none."""
    attributes = with_readable_fill(attributes)
    is_packed = any(name in attributes for name in (*SCALING, *FILLS))
    names = MEANINGS if is_packed else UNITS
    return tuple((name, _plain(attributes[name])) for name in names if name in attributes) or None


def with_readable_fill(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Decode a float's `_FillValue`, which xarray writes to Zarr 3 as the base64 of a double."""
    fill = attributes.get("_FillValue")
    if isinstance(fill, str) and re.fullmatch("[A-Za-z0-9+/]{11}=", fill):
        return {**attributes, "_FillValue": _plain(struct.unpack("<d", base64.b64decode(fill)))}
    return dict(attributes)


def _plain(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list | tuple):  # netCDF stores one number as an array of one.
        return _plain(value[0]) if len(value) == 1 else tuple(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else _NOT_FINITE[str(value)]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, int | str) else str(value)


def attributes_of(field: Field) -> dict[str, Any]:
    """The field's packing and unit attributes, as values that strict JSON can hold."""
    return dict(metadata_of(field).packing or ())


def array_attributes(field: Field) -> dict[str, Any]:
    """The attributes to write on the field's array. They include `nodata` as `_FillValue`, for other tools."""
    found = attributes_of(field)
    return found if field.nodata is None or found.keys() & FILLS else found | {"_FillValue": _plain(field.nodata)}


def native_attributes(field: Field) -> dict[str, Any]:
    """As `array_attributes`, with NaN and the infinities as numbers."""

    def number(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(number, value))
        return float(value) if value in _NOT_FINITE.values() else value

    return {name: number(value) for name, value in array_attributes(field).items()}


def packing_text(field: Field) -> str:
    """List the attributes that unpacking would apply, for a message. Empty if there are none."""
    found = attributes_of(field)
    return ", ".join(f"{name}={found[name]!r}" for name in (*SCALING, *FILLS) if found.get(name, "NaN") != "NaN")


def fill_values(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> list[Any]:
    """The stored numbers that mark a missing value. Fill values that the dtype cannot hold are ignored."""
    found, unsigned = dict(packing_of(attributes) or ()), _apply_unsigned(attributes, dtype)
    fills = set()
    for value in (value for name in FILLS for value in np.ravel(found.get(name, ())).tolist()):
        with contextlib.suppress(ValueError), np.errstate(over="ignore"):
            number = float(value) if isinstance(value, str) else value
            if dtype.kind == "f" and not math.isnan(number):
                fills.add(dtype.type(number).item())
            for spelling in (dtype, unsigned) if dtype.kind in "iu" and number % 1 == 0 else ():
                if np.iinfo(spelling).min <= number <= np.iinfo(spelling).max:
                    fills.add(np.array(int(number), spelling).view(dtype).item())
    return sorted(fills)


def _apply_unsigned(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype after applying `_Unsigned`, which exists because netCDF 3 had no unsigned integers."""
    kind = {"true": "u", "false": "i"}.get(str(_plain(attributes.get("_Unsigned"))).lower())
    return np.dtype(f"{kind}{dtype.itemsize}") if kind and dtype.kind in "iu" else dtype


def with_packing(field: Field, attributes: Mapping[str, Any]) -> Field:
    """Record packing attributes on a field of packed numbers. A single fill value also becomes its `nodata`."""
    fills = [] if isinstance(field.dtype, str) else fill_values(attributes, field.dtype)
    field = replace(field, nodata=fills[0]) if len(fills) == 1 else field
    return with_metadata(field, packing=packing_of(attributes))


def is_scaled(field: Field) -> bool:
    return bool(attributes_of(field).keys() & {"scale_factor", "add_offset"})


def mark_packed(field: Field) -> Field:
    """Mark a field so that opening its store gives the packed numbers, without unpacking them."""
    return with_metadata(field, stays_packed=bool(packing_text(field)) or field.nodata is not None)


class Unpacking:
    """Applies scale, offset and fill values to stored numbers. Integers with only a fill value are unchanged."""

    def __init__(self, field: Field, attributes: Mapping[str, Any]) -> None:
        """`attributes` must keep the dtypes that they have in the file, since those decide the result's dtype."""
        stored = np.dtype(field.dtype)
        self._fills, self._numbers = fill_values(attributes, stored), _apply_unsigned(attributes, stored)
        self._scale, self._offset = (_number(attributes, name) for name in ("scale_factor", "add_offset"))
        self.dtype, nodata = self._numbers, field.nodata
        if self._scale is not None or self._offset is not None:
            self.dtype = self._scaled_dtype()
        elif stored.kind in "iu" and len(self._fills) > 1:  # No one `nodata` could stand for them.
            self.dtype = np.dtype("float32" if stored.itemsize <= 2 else "float64")
        self.rescales = self.dtype != stored or self._scale is not None or self._offset is not None
        self.changes_values = self.rescales or (stored.kind == "f" and bool(self._fills))
        if nodata is not None and self.changes_values:
            nodata = self.apply(np.array([nodata], stored)).item()
        kept = {name: attributes[name] for name in UNITS if name in attributes}
        if self.dtype.kind == "f" and attributes.keys() & FILLS:
            kept["_FillValue"] = math.nan
        classes = field.classes if self.dtype.kind in "iu" else None
        self.field = with_packing(replace(field, dtype=self.dtype, classes=classes, nodata=nodata), kept)

    def _scaled_dtype(self) -> np.dtype[Any]:
        """The CF conventions take the attributes' own dtype. xarray widens it where that would lose digits."""
        is_single = all(isinstance(each, np.float32) for each in (self._scale, self._offset) if each is not None)
        is_wide = self._offset is not None and self._numbers in (np.int32, np.uint32)
        return np.dtype("float32" if is_single and self._scale is not None and not is_wide else "float64")

    def apply(self, stored: Array) -> Array:
        """Unpack the values into a new array."""
        values = stored.view(self._numbers).astype(self.dtype, order="C")
        for fill in self._fills if self.dtype.kind == "f" else ():
            values[stored == fill] = np.nan
        if self._scale is not None:
            values *= self._scale
        if self._offset is not None:
            values += self._offset
        return values


def unpacking_of(field: Field, attributes: Mapping[str, Any]) -> Unpacking | None:
    """The `Unpacking` for a field, or None if its values are read as they are stored."""
    metadata = metadata_of(field)
    if not metadata.packing or metadata.stays_packed or isinstance(field.dtype, str) or field.dtype.kind not in "iuf":
        return None
    return Unpacking(field, attributes)


def _number(attributes: Mapping[str, Any], name: str) -> Any:
    if attributes.get(name) is None:
        return None
    with contextlib.suppress(ValueError, TypeError):
        (value,) = np.ravel(attributes[name])
        if math.isfinite(number := float(value)):
            return value if isinstance(value, np.float32) else number
    raise DataError(
        f"its {name} is {_plain(attributes[name])!r:.60}, and not one number; take its values as they are stored, "
        "with unpack=False or --stored-values"
    )
