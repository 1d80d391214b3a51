"""Tables as pandas writes them to JSON, where that is not a list or a map of records already."""

from collections.abc import Sequence
from typing import Any

from converters.labels.documents import Record, probe
from converters.labels.keys import FRAME_INDEX
from converters.labels.matching import Matcher


def frame_records(document: Any, matcher: Matcher) -> list[Record] | None:
    """The rows of a pandas frame, with any index under `FRAME_INDEX`. None if the document is not a frame."""
    if isinstance(document, list):
        return _from_values(document, matcher)
    if not isinstance(document, dict) or not document:
        return None
    if document.keys() - {"index"} == {"columns", "data"}:
        return _from_split(document)
    if document.keys() == {"schema", "data"}:
        return _from_table(document["schema"], document["data"])
    if any(matcher.find(key).files for key in probe(document)):
        return None
    return _from_columns(document, matcher) or _from_lists(document, matcher)


def _are_rows(rows: Any) -> bool:
    return isinstance(rows, list) and all(isinstance(row, list) for row in rows) and len(set(map(len, rows))) == 1


def _all_name_images(values: Sequence[Any], matcher: Matcher) -> bool:
    """Whether at least half of a sample of the values name images. The rest may name missing files."""
    return 2 * sum(bool(matcher.find(value).files) for value in probe(values)) >= len(probe(values)) > 0


def _from_values(rows: list[Any], matcher: Matcher) -> list[Record] | None:
    """Read `orient="values"`, whose columns have no names. Of two columns, one is the file and one the label."""
    if not _are_rows(rows):
        return None
    names = [f"column {number}" for number in range(1, len(rows[0]) + 1)]
    if len(names) == 2:
        names = ["label", "file"] if matcher.find(rows[0][1]).is_whole_name else ["file", "label"]
    return [dict(zip(names, row, strict=True)) for row in rows]


def _from_split(document: Record) -> list[Record] | None:
    names, rows, index = document["columns"], document["data"], document.get("index")
    if not (_are_rows(rows) and _are_rows([names, rows[0]]) and len(set(map(str, names))) == len(names)):
        return None
    if index is not None:
        if not _are_rows([index, rows]):
            return None
        names, rows = [*names, FRAME_INDEX], [[*row, key] for row, key in zip(rows, index, strict=True)]
    return [dict(zip(map(str, names), row, strict=True)) for row in rows]


def _from_table(schema: Any, rows: Any) -> list[Record] | None:
    if not (isinstance(schema, dict) and "fields" in schema and isinstance(rows, list)):
        return None
    if not all(isinstance(row, dict) for row in rows):
        return None
    if schema.get("primaryKey") == ["index"]:  # What an index without a name is called.
        for row in rows:
            row[FRAME_INDEX] = row.pop("index", None)
    return rows


def _from_columns(document: Record, matcher: Matcher) -> list[Record] | None:
    first, *others = columns = list(document.values())
    if not all(isinstance(column, dict) and column.keys() == first.keys() for column in columns) or not first:
        return None
    if _all_name_images(list(first), matcher) and not all(key.isdecimal() for key in first):
        is_frame = bool(others)  # Alone, it is a map of labels under one key.
    elif all(key.isdecimal() for key in first):
        is_frame = bool(others) or any(matcher.find(value).is_whole_name for value in probe(first.values()))
    else:  # A map of records has a file name in each value, and a frame has them all in one.
        counts = [sum(matcher.find(value).is_whole_name for value in each.values()) for each in probe(columns)]
        is_frame = max(counts) == len(first) > 1 and min(counts) == 0 and counts.count(0) >= len(counts) / 2
    if not is_frame:
        return None
    return [{name: column[key] for name, column in document.items()} | {FRAME_INDEX: key} for key in first]


def _from_lists(document: Record, matcher: Matcher) -> list[Record] | None:
    """Read a dict of equally long lists, as `to_dict("list")` gives."""
    columns = list(document.values())
    if not _are_rows(columns) or any(isinstance(value, dict) for column in columns for value in column[:1]):
        return None
    if sum(_all_name_images(column, matcher) for column in columns) in (0, len(columns)):  # Or lists by class.
        return None
    return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
