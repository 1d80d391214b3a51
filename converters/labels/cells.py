"""Working out what a column of table cells holds."""

import ast
import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from chunkstore.core import DataError
from converters.labels.documents import check_nesting


class Cell(str):
    """Text from a table, which may turn out to be a number."""

    __slots__ = ()


class CommaSeparatedCell(Cell):
    """A cell of a comma-separated file. A comma in it was quoted, so 1,5 could be a number or a list."""

    __slots__ = ()


_MISSING = frozenset({"na", "n/a", "nan", "null", "none", "?", "-", "\u2013", "\u2014"})
_BOOLEANS = {"true": True, "false": False}
_GROUPERS = "'\u2019\u00a0\u202f"  # Apostrophes and unbreakable spaces. A plain space may as well separate a list.
_SIGN = "[-+−]?"
_NOT_A_CLASS = frozenset({"NaN", "nan"})  # Programs write these. "NA" and "None" are often real classes.
_ITEM = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|-?(?:0|[1-9]\d{0,17})(?![\d.])""", re.A)
_PRINTED_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_ITEM.pattern})\s*(?:,\s*)?)*[\])}}]", re.A)
_BOOKKEEPING_MINUS = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")
_FULL_WIDTH = {0xFEE0 + ord(each): each for each in "0123456789.,-+"}


def _number(point: str, group: str) -> re.Pattern[str]:
    """The pattern of a number with these decimal and grouping marks. Text such as 007 is an id, and does not match."""
    whole = rf"(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    return re.compile(rf"{_SIGN}(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d{{1,3}})?|inf)", re.I | re.A)


_WITH_POINT = _number(r"\.", f"[,{_GROUPERS}]")
_WITH_COMMA = _number(",", f"[.{_GROUPERS}]")
_PLAIN_DIGITS = {
    point: str.maketrans(f"{point}−", ".-", _GROUPERS + other) for point, other in ((".", ","), (",", "."))
}


def parse_cells(
    name: str, values: Sequence[Any], wanted: np.dtype[Any] | str | None, has_decimal_commas: bool
) -> list[Any]:
    """Parse a column's cells as booleans, numbers or JSON if all of them are that, and otherwise keep them as text."""
    cells = {value for value in values if isinstance(value, Cell)}
    parsed = {} if str(wanted) == "text" else _parse(name, cells, wanted, has_decimal_commas)
    parsed = {cell: str(cell) for cell in cells} | parsed
    return [parsed[value] if isinstance(value, Cell) else value for value in values]


def parse_class_cells(values: Sequence[Any], known: Collection[str]) -> list[Any]:
    """In a column of classes, parse NaN as a missing label, and lists as Python or numpy prints them."""
    cells = {value for value in values if isinstance(value, Cell) and value not in known}
    parsed: dict[str, Any] = dict.fromkeys(cells & _NOT_A_CLASS)
    lists: dict[str, list[Any]] = {cell: items for cell in cells if (items := _printed_list(cell)) is not None}
    if any(isinstance(item, str) for items in lists.values() for item in items):
        plain = {value for value in values if isinstance(value, Cell)} - lists.keys() - parsed.keys()
        if not any(cell[0] in "[{" for cell in plain):
            parsed |= lists | {cell: None if cell.lower() in _MISSING else [str(cell)] for cell in plain}
    elif lists.keys() == cells - parsed.keys() and any(len(items) > 1 for items in lists.values()):
        parsed |= lists
    return [parsed.get(value, value) if isinstance(value, Cell) else value for value in values]


def _printed_list(cell: str) -> list[Any] | None:
    if not _PRINTED_LIST.fullmatch(cell):
        return None
    try:  # Item by item, since numpy prints no commas, and Python would join such texts.
        return [json.loads(item) if item[0] == '"' else ast.literal_eval(item) for item in _ITEM.findall(cell)]
    except (ValueError, SyntaxError):
        return None


def shows_decimal_commas(values: Sequence[Any]) -> bool:
    cells = {value for value in values if type(value) is Cell and value.lower() not in _MISSING}
    return all(map(_WITH_COMMA.fullmatch, cells)) and not all(map(_WITH_POINT.fullmatch, cells))


def _parse(name: str, cells: set[Cell], wanted: np.dtype[Any] | str | None, has_decimal_commas: bool) -> dict[str, Any]:
    missing: dict[str, Any] = {cell: None for cell in cells if cell.lower() in _MISSING}
    cells = cells - missing.keys()
    if not cells:
        return {}
    if all(cell.lower() in _BOOLEANS for cell in cells):
        return missing | {cell: _BOOLEANS[cell.lower()] for cell in cells}
    if all(cell[0] in "[{" for cell in cells):
        try:
            parsed: dict[str, Any] = {cell: json.loads(cell) for cell in cells}
        except (ValueError, RecursionError):
            return {}
        check_nesting([list(parsed.values())], f"column {name!r}")
        return missing | parsed
    if any(len(cell) > 400 for cell in cells):  # Beyond every float.
        return {}
    spelled = _as_plain_numbers(cells, isinstance(wanted, np.dtype))
    if isinstance(wanted, np.dtype):  # Cells that are not numbers stay text, so that the error names just them.
        spelled = {cell: text for cell, text in spelled.items() if _is_number(text)}
    point = _decimal_mark(name, set(spelled.values()), wanted, has_decimal_commas)
    return {} if point is None else missing | {cell: _to_number(text, point) for cell, text in spelled.items()}


def _is_number(cell: str) -> bool:
    return bool(_WITH_POINT.fullmatch(cell) or _WITH_COMMA.fullmatch(cell))


def _as_plain_numbers(cells: set[Cell], are_numbers: bool) -> dict[Cell, Cell]:
    """Undo a spreadsheet's number formats: (2.5) and 2.5- for a negative number, and full-width digits."""
    spelled = {cell: cell for cell in cells}
    if all(map(_is_number, cells)) or not (are_numbers or any(map(_is_number, cells))):
        return spelled
    for cell in cells:
        text = cell.translate(_FULL_WIDTH)
        # Without a fraction, 2- could be a grade; and with a comma, (1,2) a pair.
        if (match := _BOOKKEEPING_MINUS.fullmatch(text)) and (
            are_numbers or "." in text or (text[-1] == "-" and "," in text)
        ):
            text = f"-{match[1] or match[2]}"
        spelled[cell] = type(cell)(text)
    return spelled


def _decimal_mark(
    name: str, cells: set[Cell], wanted: np.dtype[Any] | str | None, has_decimal_commas: bool
) -> str | None:
    """The column's decimal mark, or None if its cells are not all numbers. Raises if the mark is ambiguous."""
    fits = [mark for mark, pattern in ((".", _WITH_POINT), (",", _WITH_COMMA)) if all(map(pattern.fullmatch, cells))]
    if not fits:
        marks = {
            "." if _WITH_POINT.fullmatch(cell) else "," if _WITH_COMMA.fullmatch(cell) else None: cell
            for cell in sorted(cells)
        }
        if None in marks:
            return None
        raise DataError(
            f"column {name!r} has both {marks['.']!r} and {marks[',']!r}; use one decimal mark, "
            f"or pass --dtype '{name}=text'"
        )
    doubtful = [cell for cell in cells if "," in cell or ("." in cell and has_decimal_commas)]
    quoted = any(isinstance(cell, CommaSeparatedCell) for cell in doubtful)
    if not doubtful or fits == ["."] or (fits == [","] and not quoted):
        return fits[0]
    mark = "," if "," in doubtful[0] else "."
    if mark == "," and has_decimal_commas and not quoted:
        return ","
    if isinstance(wanted, np.dtype) and (wanted.kind == "f" or len(fits) == 2):
        return mark if wanted.kind == "f" else ",.".replace(mark, "")
    thousands = f", --dtype '{name}=int64' if it separates thousands" if len(fits) == 2 else ""
    raise DataError(
        f"column {name!r} has {min(doubtful)!r}, which is ambiguous; "
        f"pass --dtype '{name}=float64' if the {mark!r} is a "
        f"decimal mark{thousands}, or --dtype '{name}=text' to keep it as it is"
    )


def _to_number(cell: str, point: str) -> int | float:
    text = cell.translate(_PLAIN_DIGITS[point])
    return int(text) if text.lstrip("+-").isdecimal() else float(text)
