"""--multi-label: a column whose cells each name any number of classes."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from chunkstore.core import DataError
from converters.labels import Record, Values, is_spreadsheet_error
from converters.layouts import Samples
from converters.options import Options
from converters.plan import ColumnSource

_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")


def split_labels(samples: Samples) -> None:
    """Split the cells into lists of classes, in place. An image that has several rows gets the classes of them all."""
    if not samples.records:
        return
    options = samples.options
    for given, separator in options.multi_label.items():
        key = next((old for old, new in options.rename.items() if new == given), given)
        is_grouped = options.group_rows or bool(options.rle)
        # Other splits count too, so that all have the same classes.
        records, groups = [*samples.records, *samples.records_elsewhere], [*samples.objects]
        groups += [[]] * len(samples.records_elsewhere)
        rows = [[record, *group] if is_grouped else [record] for record, group in zip(records, groups, strict=True)]
        if not any(_find_holder(row, key) for each in rows for row in each):
            if any(key in each for group in samples.objects for each in group):
                raise DataError(f"--multi-label {given} names a label of each object, and not of each image")
            continue  # Naming reports an option that finds nothing.
        lists = [[label for row in each for label in _split_cell(row, key, separator)] for each in rows]
        # Numbers are indices into --classes, as they are in a column of single labels.
        found = (label for each in lists if not _is_missing(each) for label in each)
        are_indices = all(isinstance(label, str) and _INDEX.fullmatch(label) for label in found)
        for record, labels in zip(records, lists, strict=True):
            holder, name = _find_holder(record, key) or (record, key)
            holder[name] = None if _is_missing(labels) else list(map(int, labels)) if are_indices else labels
        for each in (each for group in samples.objects for each in group if is_grouped):
            each.pop(key, None)


def _is_missing(labels: list[Any]) -> bool:
    """Whether a cell held a spreadsheet error, so that its classes are unknown. A blank cell means no classes."""
    return any(map(is_spreadsheet_error, labels))


def _find_holder(record: Record, key: str) -> tuple[Record, str] | None:
    if key in record:
        return record, key
    outer, _, inner = key.partition(".")
    return _find_holder(record[outer], inner) if isinstance(record.get(outer), dict) else None


def _split_cell(record: Record, key: str, separator: str | None) -> list[Any]:
    holder, name = _find_holder(record, key) or ({}, key)
    value = holder.get(name)
    if isinstance(value, str):
        if (text := value.strip()).startswith("[") and text.endswith("]"):  # A list, as pandas or JSON writes it.
            items = re.findall(r"""'([^']*)'|"([^"]*)"|([^\s,'"]+)""", text[1:-1])
            return [label for item in items if (label := "".join(item).strip())]
        return [label for part in text.split(separator) if (label := part.strip())]
    labels = value if isinstance(value, list) else [value]
    return [str(label) if type(label) is int else label for label in labels if label is not None and label == label]


def make_ragged(columns: Mapping[str, ColumnSource], options: Options) -> dict[str, ColumnSource]:
    """Make the --multi-label fields ragged, even if all samples happen to have equally many classes."""
    names = {options.rename.get(key, key) for key in options.multi_label}
    return {
        name: Values(replace(column.field, shape=(None,)), list(column.values))
        if name in names and isinstance(column, Values) and len(column.field.shape) == 1
        else column
        for name, column in columns.items()
    }
