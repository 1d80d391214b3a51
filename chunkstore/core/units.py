"""Whether the same number means the same thing in two fields."""

import re

import numpy as np

from chunkstore.core.packing import SCALING, attributes_of, fill_values
from chunkstore.core.schema import Field

FIRST_GREGORIAN_YEAR = 1583

_TIME = re.compile(r"(\w+?)s? since (-?\d+)-(\d+)-(\d+)(?:[ T]+(\d+)(?::(\d+))?(?::(\d+\.?\d*))?)? *(.*)")
_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_SPELLINGS = {
    "K": "kelvin|degK",
    "degC": "celsius|°C|deg(rees?)?_?C(elsius)?",
    "m": "met(er|re)s?",
    "degrees_north": "degrees?_?N(orth)?",
    "degrees_east": "degrees?_?E(ast)?",
}


def meaning_difference(one: Field, other: Field) -> tuple[str, str] | None:
    """Describe how two fields differ in packing, missing values or units, with a phrase for each. None if alike."""
    for describe in (_scaling_text, _nodata_text):
        if describe(one) != describe(other):
            return describe(one), describe(other)
    if None not in (units := (_units(one), _units(other))) and units[0] != units[1]:
        return _units_text(one), _units_text(other)
    return None


def _scaling_text(field: Field) -> str:
    found = {name: value for name, value in attributes_of(field).items() if name in SCALING}
    return ", ".join(f"{name}={value!r}" for name, value in found.items()) or "no packing"


def _nodata_text(field: Field) -> str:
    fills = fill_values(attributes_of(field), field.dtype) if isinstance(field.dtype, np.dtype) else []
    values = fills if field.nodata is None else [field.nodata]
    return f"nodata {' and '.join(map(str, values))}" if values else "no nodata"


def _units_text(field: Field) -> str:
    found = attributes_of(field)
    return f"units {found['units']!r}" + (f" in the calendar {found['calendar']!r}" if "calendar" in found else "")


def _units(field: Field) -> object:
    """The field's units, normalised so that the usual spellings compare equal. None if it has no units."""
    found = attributes_of(field)
    units = " ".join(str(found.get("units", "")).split())
    if not (time := _TIME.fullmatch(units)):
        usual = (name for name, others in _SPELLINGS.items() if re.fullmatch(others, units, re.IGNORECASE))
        return next(usual, re.sub(r"\*\*|\^", "", units)) or None
    step, *origin, zone = time.groups("0")
    calendar = str(found.get("calendar", "standard")).lower()
    if calendar == "proleptic_gregorian" and int(origin[0]) >= FIRST_GREGORIAN_YEAR:
        calendar = "standard"
    zone = "" if re.fullmatch(r"Z|UTC|GMT|[+-]?[0:]+", zone) else zone
    return step.lower(), [float(part) for part in origin], zone, _CALENDARS.get(calendar, calendar)
