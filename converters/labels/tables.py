"""CSV and TSV files, as people and spreadsheets save them."""

import importlib.util
import io
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from chunkstore.core import DataError
from chunkstore.images import SECONDARY_SUFFIXES, SUFFIXES
from converters.inputs import Entry, suffix_of
from converters.labels.cells import Cell, CommaSeparatedCell
from converters.labels.documents import Record, read_text
from converters.labels.matching import Matcher
from converters.report import Report, counted

SEPARATORS = ("\t", ";", ",", "|")
PROBED_ROWS = 200  # The header, and a row that names an image, must be among these.

Row = tuple[int, list[str]]  # A line number and its cells.


def _own_parser() -> Any:
    """A polygon can be longer than `csv` lets a cell be, and that limit is the process's. This instance has its own."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(2**31 - 1)
    return parser


_CSV = _own_parser()


def read_table(entry: Entry, encoding: str | None, matcher: Matcher, report: Report) -> tuple[list[Record], list[int]]:
    """The records, and the line of each."""
    text = read_text(entry, encoding)
    separator = max(SEPARATORS, key=lambda each: _fitness(text, each, matcher))
    rows = list(_rows(text, separator, entry))
    if not rows:
        raise DataError(f"{entry} is empty")
    at = _header_position(rows, matcher, entry)
    if at:
        report.note(f"{entry}: ignored {counted(at, 'row')} above the header, which is line {rows[at][0]}")
    header = rows[at][1]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise DataError(f"{entry} has two columns called {repeated[0]!r}; rename one in line {rows[at][0]}")
    names = [name or f"column {number}" for number, name in enumerate(header, start=1)]
    kind = CommaSeparatedCell if separator == "," else Cell
    records, lines = list[Record](), []
    for line, cells in rows[at + 1 :]:
        if any(cells[len(header) :]):
            raise DataError(
                f"{entry}, line {line}, has {len(cells)} cells and the header has {len(header)}; "
                f"put quotes around a value that holds {separator!r}"
            )
        if cells != header:  # Files that were joined end to end repeat it.
            records.append({name: kind(cell) for name, cell in zip(names, cells, strict=False) if cell})
            lines.append(line)
    # In the header's order, and with the columns that are empty throughout.
    used = set().union(*records)
    if records:
        records[0] = {
            name: records[0].get(name) for name, given in zip(names, header, strict=True) if given or name in used
        }
    return records, lines


def _rows(text: str, separator: str, entry: Entry | None) -> Iterator[Row]:
    """The rows that are not empty. Without an `entry` to blame, bad quoting is let pass."""
    reader = _CSV.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=entry is not None
    )
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except _CSV.Error as error:
        raise DataError(f"{entry}, line {line}, has a quote that is not closed where its cell ends ({error})") from None


def _fitness(text: str, separator: str, matcher: Matcher) -> tuple[bool, int]:
    """Whether this separator sets an image's name apart, and how many rows it cuts into equally many cells."""
    rows = [cells for _, cells in itertools.islice(_rows(text, separator, None), PROBED_ROWS)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    names_images = any(match.files and match.has_suffix for cells in rows for match in map(matcher.find, cells))
    return names_images, max(widths.values(), default=0)


def _header_position(rows: list[Row], matcher: Matcher, entry: Entry) -> int:
    probed = [cells for _, cells in rows[:PROBED_ROWS]]
    matches = [(at, column, matcher.find(cell)) for at, cells in enumerate(probed) for column, cell in enumerate(cells)]
    found = [(not match.has_suffix, at, column) for at, column, match in matches if match.files]
    if not found:
        return 0
    lacks_suffix, first, column = min(found)
    # A title does not reach the column of names, or is alone in its row. Earlier rows may name missing images.
    wide = sum(map(bool, probed[first])) > 1
    above = [
        at
        for at, cells in enumerate(probed[:first])
        if len(cells) > column
        and cells[column]
        and suffix_of(cells[column]) not in SUFFIXES | SECONDARY_SUFFIXES
        and sum(map(bool, cells)) > wide
    ]
    if not above:
        raise DataError(f"{entry} has no header above line {rows[first][0]}; add a line that names the columns")
    widest = max(sum(map(bool, probed[at])) for at in above)
    return next(at for at in (above if lacks_suffix else reversed(above)) if sum(map(bool, probed[at])) == widest)
