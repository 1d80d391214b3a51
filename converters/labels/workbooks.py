"""Excel workbooks, whose cells are turned into the text that a CSV file would hold."""

import datetime
import io
import re
import warnings
import zipfile
from typing import Any

from chunkstore.core import DataError, byte_size, itemize
from converters.inputs import Entry
from converters.labels.documents import read_bytes
from converters.labels.label_file import LabelFile

# openpyxl holds an object for each cell, so larger tables belong in a CSV file.
MAX_UNPACKED_BYTES, MAX_CELLS = 256 * 1024 * 1024, 5_000_000

Row = tuple[int, list[str]]  # A line number and its cells.


def read_sheet(file: LabelFile) -> list[Row]:
    """Read the non-empty rows of the one visible sheet that names images."""
    entry, data = file.entry, read_bytes(file.entry)
    values, formulas = _load(entry, data, data_only=True), _load(entry, data, data_only=False)
    sheets = {each.title: _rows(each, entry) for each in values.worksheets if each.sheet_state == "visible"}
    matches = {name: [file.matcher.find(cell) for _, row in rows for cell in row] for name, rows in sheets.items()}
    titles = [name for name, found in matches.items() if any(each.is_whole_name for each in found)]
    titles = titles or [name for name, found in matches.items() if any(each.files for each in found)] or [*sheets][:1]
    if len(titles) != 1:
        raise DataError(f"{entry} names images on several sheets ({itemize(titles)}); save the right one by itself")
    for cell in (cell for row in formulas[titles[0]].iter_rows() for cell in row if cell.data_type == "f"):
        if (saved := values[titles[0]][cell.coordinate]).value is None and saved.data_type == "n":
            raise DataError(f"{entry} has no result for its formula in {cell.coordinate}; open it and save it again")
    if others := [name for name, rows in sheets.items() if rows and name != titles[0]]:
        file.note(f"read the sheet {titles[0]!r}, and not {itemize(map(repr, others))}")
    return sheets[titles[0]]


def _load(entry: Entry, data: bytes, data_only: bool) -> Any:
    import openpyxl

    try:
        if sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {byte_size(MAX_UNPACKED_BYTES)}")
        with warnings.catch_warnings(action="ignore"):  # About styles and charts, which are of no use here.
            return openpyxl.load_workbook(io.BytesIO(data), data_only=data_only, keep_links=False)
    except Exception as error:  # A damaged workbook raises whatever its parsers do.
        raise DataError(f"{entry} cannot be read as a workbook ({error}); save it as CSV") from None


def _rows(sheet: Any, entry: Entry) -> list[Row]:
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise DataError(f"{entry} has a sheet of more than {MAX_CELLS:,} cells, which is the limit; save it as CSV")
    rows = [list(map(_text, cells)) for cells in sheet.iter_rows(min_row=1, min_col=1)]
    for area in sheet.merged_cells.ranges:  # A cell that spans rows is the value of each.
        for row in rows[area.min_row : area.max_row]:
            row[area.min_col - 1] = rows[area.min_row - 1][area.min_col - 1]
    return [(number, cells) for number, cells in enumerate(rows, start=1) if any(cells)]


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # An id that is shown with leading zeros.
        return f"{value:0{len(cell.number_format)}}"
    return "" if value is None else str(value).strip()
