"""Statistics of a store's numbers, from one pass in bounded memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import PICTURE_ROLES, Array, Field, Piecewise, default_axes, in_order
from chunkstore.fields import Column, Table
from chunkstore.inspection.description import plain
from chunkstore.io import Threads

READ_BYTES = 8 * 1024 * 1024
STEP_VALUES = 1 << 16  # Their float64 copy stays in the processor's cache.
ENCODED_GROWTH = 16  # About how much larger an image is once decoded.
MAX_CHANNELS = 64
MISSING_CLASS = -1
MAX_COUNTED_VALUES = 100_000  # An integer label with more values than this is not a class.

Seer = Callable[[str, range, Any], None]  # Is shown each run of each field, from any thread.


class _Channel:
    """Merges by Chan's rule, which unlike a sum of squares keeps its precision when the mean is large."""

    def __init__(self) -> None:
        self.count = self.nans = self.infinities = self.gaps = 0
        self.mean = self.squares = 0.0
        self.least: Any = None
        self.greatest: Any = None

    def add(self, values: Array, nodata: float | None) -> None:
        for start in range(0, len(values), STEP_VALUES):
            part, step = np.ascontiguousarray(values[start : start + STEP_VALUES]), _Channel()
            if nodata is not None:
                is_measured = part != nodata
                step.gaps, part = len(part) - int(is_measured.sum()), part[is_measured]
            if part.dtype.kind == "f" and not (finite := np.isfinite(part)).all():
                step.nans, step.infinities = int(np.isnan(part).sum()), int(np.isinf(part).sum())
                part = part[finite]
            if len(part):
                wide = part.astype(np.float64)
                step.count, step.mean = len(part), float(wide.mean())
                wide -= step.mean
                step.squares, step.least, step.greatest = (
                    float(np.square(wide, out=wide).sum()),
                    part.min().item(),
                    part.max().item(),
                )
            self.merge(step)

    def merge(self, other: "_Channel") -> None:
        self.nans, self.infinities = self.nans + other.nans, self.infinities + other.infinities
        self.gaps += other.gaps
        if not other.count:
            return
        total, gap = self.count + other.count, other.mean - self.mean
        self.squares += other.squares + gap * gap * self.count * other.count / total
        self.mean += gap * other.count / total
        self.least = min(self.least, other.least) if self.count else other.least
        self.greatest = max(self.greatest, other.greatest) if self.count else other.greatest
        self.count = total


class _Tally:
    def __init__(self, name: str, field: Field) -> None:
        self._field, self._kind = field, np.dtype(field.dtype).kind
        axes = field.axes or default_axes(field.shape) or ""
        is_vector = field.role == "boxes" or (len(field.shape) == 1 and field.role not in PICTURE_ROLES)
        axis = axes.index("C") - len(axes) if "C" in axes else -1 if is_vector else None
        count = None if axis is None else field.shape[axis]
        self._axis = axis if count is not None and count <= MAX_CHANNELS else None
        self._channels = [_Channel() for _ in range(1 if self._axis is None else count or 1)]
        is_class = field.classes is not None or (
            name.rpartition("/")[2].lower() in ("label", "labels") and self._kind in "iu"
        )
        self._counts: Counter[int] | None = Counter() if is_class else None
        self._nodata = MISSING_CLASS if field.nodata is None and field.classes is not None else field.nodata

    def add(self, values: Array | Piecewise) -> None:
        if isinstance(values, Piecewise):
            for region in values.regions(whole_axis=self._axis):
                self.add(values[region])
            return
        by_channel = values.reshape(1, -1) if self._axis is None else np.moveaxis(values, self._axis, 0)
        for channel, each in zip(self._channels, by_channel, strict=True):
            channel.add(each.reshape(-1), self._nodata)
        if self._counts is not None:
            found, counts = np.unique(values, return_counts=True)
            self._counts.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))

    def merge(self, other: "_Tally") -> None:
        for channel, more in zip(self._channels, other._channels, strict=True):
            channel.merge(more)
        if self._counts is not None and other._counts is not None:
            self._counts.update(other._counts)
            self._counts = self._counts if len(self._counts) <= MAX_COUNTED_VALUES else None

    def result(self) -> dict[str, Any]:
        channels, filled = self._channels, [channel for channel in self._channels if channel.count]
        result: dict[str, Any] = {
            "min": [channel.least for channel in channels],
            "max": [channel.greatest for channel in channels],
            "mean": [channel.mean if channel.count else None for channel in channels],
            "std": [(channel.squares / channel.count) ** 0.5 if channel.count else None for channel in channels],
            "nan_count": sum(channel.nans for channel in channels),
            "inf_count": sum(channel.infinities for channel in channels),
            "nodata_count": sum(channel.gaps for channel in channels),
            "bits_used": None,
            "class_counts": None,
        }
        if self._kind in "biu" and filled:
            least, greatest = int(min(each.least for each in filled)), int(max(each.greatest for each in filled))
            result["bits_used"] = max(greatest, -least - 1, 0).bit_length() + (least < 0)
        if self._counts is not None:
            names, named = dict(enumerate(self._field.classes or ())), Counter[str]()
            for value in sorted(names.keys() | self._counts.keys()):
                if value == self._field.nodata:
                    continue
                named[names.get(value, str(value))] += self._counts[value]
            result["class_counts"] = dict(named)
        return dict(plain(result))


def _runs(column: Column, length: int) -> Iterator[range]:
    sample_bytes = max(1, column.nbytes // max(1, length)) * (ENCODED_GROWTH if column.decoding else 1)
    step = max(1, min(READ_BYTES // sample_bytes, STEP_VALUES) // column.samples_per_chunk) * column.samples_per_chunk
    return (range(start, min(start + step, length)) for start in range(0, length, step))


def _tally(table: Table, name: str, valid: str | None, see: Seer, run: range) -> _Tally:
    tally, indices = _Tally(name, table.fields[name]), np.arange(run.start, run.stop)
    parts = table.values(name, indices)
    see(name, run, parts)
    if valid:  # The stand-ins for missing values are not data.
        read = table.of([valid]).read(indices)
        parts = (
            parts[read[valid]]
            if isinstance(parts, np.ndarray)
            else [each[marks] for each, marks in zip(parts, read[valid], strict=True)]
        )
    for part in [parts] if isinstance(parts, np.ndarray) else parts:
        tally.add(part)
    return tally


def statistics(table: Table, advance: Callable[[int], None], see: Seer = lambda *_: None) -> dict[str, dict[str, Any]]:
    """By field, for those that hold real numbers. NaN, infinities and `nodata` are only counted."""
    results = {}
    with Threads(table.thread_count, "chunkstore-statistics") as pool:
        for name, field in table.fields.items():
            if isinstance(field.dtype, str) or field.dtype.kind == "c":
                advance(table.length)
                continue
            marks = table.fields.get(f"{name}.valid")
            is_marked = (
                marks is not None and str(marks.dtype) == "bool" and marks.shape == field.shape[: len(marks.shape)]
            )
            valid = f"{name}.valid" if is_marked and field.dtype.kind != "f" and field.classes is None else None
            total, runs = _Tally(name, field), list(_runs(table.columns[name], table.length))
            jobs = (partial(_tally, table, name, valid, see, run) for run in runs)
            for run, tally in zip(runs, in_order(pool, jobs, 2 * table.thread_count), strict=True):
                total.merge(tally)
                advance(len(run))
            results[name] = total.result()
    return results
