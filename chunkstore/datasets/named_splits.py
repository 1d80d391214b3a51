"""The splits that a data set was published with, which its field `split` names."""

import contextlib
import warnings
from collections.abc import Iterable

import numpy as np

from chunkstore.core import ChunkstoreError, Indices, UsageError, listing
from chunkstore.datasets.view import View

SPLIT_FIELD = "split"
SPLIT_NAMES = frozenset({"train", "val", "valid", "validation", "test"})

SAMPLES_AT_ONCE = 65536
# Splits lie in long runs or, in a shuffled store, everywhere. A few runs of samples show them either way.
PROBED_SAMPLES = 1024
PROBED_RUNS = 16
PROBED_REMOTE_RUNS = 2


def spellings_of(wanted: str, names: Iterable[str]) -> list[str]:
    """The names that mean this split. Letter case matters only where it tells two apart."""
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    return [wanted] if wanted in alike else alike


def _splits(view: View) -> View | None:
    """The field alone, if it has a name for each sample."""
    if (column := view.field_alone(SPLIT_FIELD)) is None:
        return None
    field = column.fields[SPLIT_FIELD]
    return column if str(field.dtype) == "text" or (field.classes is not None and not field.shape) else None


def _names(column: View, indices: Indices) -> list[str]:
    values, classes = column.read(indices)[SPLIT_FIELD], column.fields[SPLIT_FIELD].classes
    if classes is None:
        return list(values)
    return [classes[index] if 0 <= index < len(classes) else "" for index in values.tolist()]


def of_split(view: View, split: str | None) -> View:
    if split is None:
        return view
    if not isinstance(split, str):
        raise UsageError(f"split is a name, such as 'train', not {split!r:.60}")
    if (column := _splits(view)) is None:
        raise UsageError(
            f"{view.name} has no field 'split' of text or classes to find {split!r} in; "
            "for random parts, see Dataset.split"
        )
    numbers, found = dict[str, int](), np.zeros(view.length, np.int64)
    for start in range(0, view.length, SAMPLES_AT_ONCE):
        indices = np.arange(start, min(start + SAMPLES_AT_ONCE, view.length))
        found[indices] = [numbers.setdefault(name, len(numbers)) for name in _names(column, indices)]
    if not (names := spellings_of(split, numbers)):
        raise UsageError(f"{view.name} has no split {split!r}; it has {listing(map(repr, numbers), 10) or 'none'}")
    return view.subset(np.flatnonzero(np.isin(found, [numbers[name] for name in names])))


def warn_if_splits_mix(view: View, stacklevel: int) -> None:
    names: list[str] = []
    with contextlib.suppress(ChunkstoreError):  # The field need not be readable for the others to load.
        if view.length and (column := _splits(view)):
            runs = PROBED_REMOTE_RUNS if column.costs.waits else PROBED_RUNS
            length = min(view.length, PROBED_SAMPLES // runs)
            starts = np.linspace(0, view.length - length, runs).astype(np.int64)
            probed = _names(column, np.unique(np.add.outer(starts, np.arange(length))))
            names = sorted(name for name in set(probed) if name.lower() in SPLIT_NAMES)
    if len(names) > 1:
        example = next((name for name in names if name.lower() == "train"), names[0])
        warnings.warn(
            f"this loader shuffles together the splits {listing(map(repr, names))} of {view.name}; "
            f"to train on one, pass split={example!r}",
            stacklevel=stacklevel + 1,
        )
