"""CSV and TSV files and workbooks, as people and spreadsheets save them."""

import importlib.util
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from chunkstore.core import DataError
from chunkstore.formats import SUFFIXES
from converters.inputs import Entry, suffix_of
from converters.labels.cells import Cell, CommaSeparatedCell
from converters.labels.documents import Record, Unreadable, lines_of, probe, read_text
from converters.labels.label_file import LabelFile, ReadNamed
from converters.labels.matching import Matcher
from converters.labels.records import name_records
from converters.labels.workbooks import Row, read_sheet
from converters.report import count_text

SEPARATORS = ("\t", ";", ",", "|")
SHARED_CELLS = 4096  # Labels repeat, so recent cells are held once for all their rows.
PROBED_ROWS = 200  # The header, and a row that names an image, must be among these.


def _load_csv_module() -> Any:
    """Load a private copy of `_csv`, to allow long cells such as polygons without changing the process's limit."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(2**31 - 1)
    return parser


_CSV = _load_csv_module()


def read_table(file: LabelFile) -> ReadNamed:
    read_rows: Callable[[], Iterator[Row]]
    if suffix_of(file.entry.name) == ".xlsx":
        separator, read_rows = "", partial(iter, read_sheet(file))
    else:
        text = read_text(file.entry, file.options.encoding)
        separator = max(SEPARATORS, key=lambda each: _score_separator(text, each, file.matcher))
        read_rows = _choose_quoting(text, separator, file)
    if not (first_rows := list(islice(read_rows(), PROBED_ROWS))):
        raise DataError(f"{file} is empty")
    at = _header_position(first_rows, file.matcher, file.entry)
    header_line, header = first_rows[at]
    if at:
        file.note(f"ignored {count_text(at, 'row')} above the header, which is line {header_line}")
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise DataError(f"{file} has two columns called {repeated[0]!r}; rename one in line {header_line}")
    names = [name or f"column {number}" for number, name in enumerate(header, start=1)]
    kind = lru_cache(SHARED_CELLS)(CommaSeparatedCell if separator == "," else Cell)

    def read_body() -> Iterator[Row]:  # Files that were joined end to end repeat the header.
        return (row for row in islice(read_rows(), at, None) if row[1] != header)

    def to_record(cells: list[str]) -> Record | Unreadable:
        if any(cells[len(header) :]):
            reason = f"has {len(cells)} cells and the header has {len(header)}"
            return Unreadable(f"{reason}; put quotes around a value that holds {separator!r}", cells)
        return {name: kind(cell) for name, cell in zip(names, cells, strict=False) if cell}

    def read_records() -> Iterator[tuple[str, Record | Unreadable]]:
        # The first record has every named column, so that they keep their order, and those that are empty exist.
        blanks: Record = dict.fromkeys(name for name, given in zip(names, header, strict=True) if given)
        for line, cells in read_body():
            if isinstance(record := to_record(cells), dict) and blanks:
                record, blanks = {name: record.get(name) for name in names if name in blanks or name in record}, {}
            yield f"line {line}", record

    return name_records(read_records, [to_record(cells) for _, cells in probe(read_body())], file)


def _choose_quoting(text: str, separator: str, file: LabelFile) -> Callable[[], Iterator[Row]]:
    """Check the quotes, and return a function that reads the rows."""
    try:
        for line, cells in _rows(text, separator, file.entry) if '"' in text else ():
            if _holds_other_rows(cells, separator, file.matcher):
                raise DataError(
                    f"{file}, line {line}, opens a quote that takes in the rows after it; "
                    'write a quote that is part of a value as "", and put quotes around that value'
                )
        return partial(_rows, text, separator, file.entry)
    except DataError:
        # Many programs write tab-separated text without any quoting.
        unquoted = partial(_rows, text, separator, None, _CSV.QUOTE_NONE)
        widths = {len(cells) for _, cells in unquoted()}
        if separator != "\t" or len(widths) > 1 or widths == {1}:
            raise
    file.note("its quotes do not enclose cells, so each is kept as part of its text")
    return unquoted


def _holds_other_rows(cells: list[str], separator: str, matcher: Matcher) -> bool:
    """Whether a stray quote has swallowed later rows: several lines of this row name images in the same column."""
    if not any(separator in cell and ("\n" in cell or "\r" in cell) for cell in cells):
        return False

    def likeness(cell: str) -> int:
        return 2 if _has_image_suffix(cell.strip()) else bool(matcher.find(cell).files)

    column = max(range(len(cells)), key=lambda at: likeness(cells[at]))
    lines = [line.split(separator) for line in lines_of(separator.join(cells)) if separator in line]
    # Counted from the side on which the line breaks are not.
    at = column - len(cells) if any("\n" in cell or "\r" in cell for cell in cells[:column]) else column
    return (
        sum(-len(line) <= at < len(line) and likeness(line[at]) >= max(1, likeness(cells[column])) for line in lines)
        > 1
    )


def _has_image_suffix(cell: str) -> bool:
    return suffix_of(cell) in SUFFIXES


def _rows(text: str, separator: str, entry: Entry | None, quoting: int = _CSV.QUOTE_MINIMAL) -> Iterator[Row]:
    """Yield the rows that are not empty. Bad quoting is an error only if `entry` is given."""
    reader = _CSV.reader(
        lines_of(text), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=entry is not None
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


def _score_separator(text: str, separator: str, matcher: Matcher) -> tuple[bool, int]:
    """Score a separator: whether a cell then names an image, and how many rows have the commonest width."""
    rows = [cells for _, cells in islice(_rows(text, separator, None), PROBED_ROWS)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    names_images = any(match.is_whole_name for cells in rows for match in map(matcher.find, cells))
    return names_images, max(widths.values(), default=0)


def _header_position(rows: list[Row], matcher: Matcher, entry: Entry) -> int:
    probed = [cells for _, cells in rows]
    matches = [(at, column, matcher.find(cell)) for at, cells in enumerate(probed) for column, cell in enumerate(cells)]
    found = [(not match.has_suffix, at, column) for at, column, match in matches if match.files]
    if not found:
        return 0
    lacks_suffix, first, column = min(found)
    # A title does not reach the column of names, or is alone in its row. Earlier rows may name missing images.
    wide = sum(map(bool, probed[first])) > 1

    def is_of_pandas(cells: list[str]) -> bool:
        """Whether this is a header as pandas writes it, with an empty first cell above the index."""
        return len(cells) == len(probed[first]) > 1 and not cells[0] and all(cells[1:]) and cells is probed[0]

    above = [
        at
        for at, cells in enumerate(probed[:first])
        if (
            len(cells) > column
            and cells[column]
            and not _has_image_suffix(cells[column])
            and sum(map(bool, cells)) > wide
        )
        or is_of_pandas(cells)
    ]
    if not above:
        raise DataError(f"{entry} has no header above line {rows[first][0]}; add a line that names the columns")
    widest = max(sum(map(bool, probed[at])) for at in above)
    return next(at for at in (above if lacks_suffix else reversed(above)) if sum(map(bool, probed[at])) == widest)
