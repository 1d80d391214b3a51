"""Kaggle's run-length masks: pairs of a start and a length, with pixels numbered from 1 down the columns."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.core import Indices, UsageError, itemize
from converters.inputs import Entry
from converters.labels import Named
from converters.layouts.samples import Samples
from converters.layouts.target_facts import Runs

_NO_RUNS = frozenset({"", "-", "-1", "nan", "na", "n/a", "none", "null"})
_NUMBER = re.compile(r"[0-9]{1,15}")


def parse_runs(value: Any) -> Indices:
    words = str(value).lower().translate(str.maketrans("[],", "   ")).split()
    if len(words) < 2 and "".join(words) in _NO_RUNS:
        words = []
    if len(words) % 2 or not all(map(_NUMBER.fullmatch, words)):
        raise ValueError(f"{str(value)[:60]!r} is not run lengths, which are pairs of a start and a length")
    starts, lengths = np.array(list(map(int, words)), np.int64).reshape(-1, 2).T
    bounds = np.column_stack([starts - 1, starts - 1 + lengths])[lengths > 0]
    if (bounds < 0).any():
        raise ValueError("a run starts at 0, and Kaggle's run lengths count from 1")
    if (np.diff(bounds.ravel()) < 0).any():
        raise ValueError("its runs overlap or are out of order, so they are not Kaggle's starts and lengths")
    return bounds


def add(rows: Mapping[Entry, Sequence[Named]], labels: object, into: Samples) -> None:
    """Add each image with the run lengths in its rows. The other columns remain as labels."""
    key = into.options.rle or ""
    keys = dict.fromkeys(name for group in rows.values() for row in group for name in row.record)
    if rows and key not in keys:
        raise UsageError(f"{labels} has no key {key!r} for --rle; it has {itemize(map(repr, keys), 12)}")
    is_grouped = into.options.group_rows or any(len(group) > 1 for group in rows.values())
    if is_grouped and not into.options.group_rows:
        into.report.note(
            f"{labels} has several rows for an image, so as with --group-rows its mask is 1 for the first row's "
            "pixels, 2 for the second's, and so on; or, if any rows overlap, 'masks' has a plane for each"
        )
    for file, group in rows.items():
        runs = []
        try:
            for row in group:
                runs.append(Runs(parse_runs(row.record.pop(key, None)), f"{labels}, {row.where}"))
        except ValueError as error:
            into.reject(file.name, str(error), f"{labels}, {group[len(runs)].where}")
            continue
        into.targets.runs[str(file)] = runs
        records = [row.record for row in group]
        into.add(file, {} if is_grouped else records[0], records if is_grouped else None)
