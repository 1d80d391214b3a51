"""Statistics by channel of values that arrive piece by piece, in bounded memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.core import Array

# With this many, a bin is at most 0.2% of its value wide, unless the magnitudes span more than 75 powers of ten.
MAX_BINS = 1 << 18
STEP_VALUES = 1 << 20  # Bounds the temporary arrays.


class Histogram:
    """Counts each distinct value. Past `MAX_BINS` values, it drops just enough of their low bits to fit.

    The result is therefore the same however the values were divided or ordered.
    """

    def __init__(self) -> None:
        self.dropped_bits = 0  # Low bits dropped from each value's float64 mantissa.
        self._parts: list[tuple[Array, Array]] = []  # Values and their counts.
        self._unmerged = 0

    def add(self, values: Array) -> None:
        if values.dtype.kind in "iu" and values.itemsize <= 2 and len(values) >> 8 * values.itemsize:
            counts = np.bincount(values.view(f"u{values.itemsize}"))  # Several times faster than sorting.
            found = np.flatnonzero(counts)
            self._append(found.astype(values.dtype), counts[found])
        elif len(values):
            self._append(*np.unique(self._truncate(values), return_counts=True))

    def merge(self, other: "Histogram") -> None:
        self.dropped_bits = max(self.dropped_bits, other.dropped_bits)
        for part in other._parts:
            self._append(*part)

    def _append(self, values: Array, counts: Array) -> None:
        self._parts.append((values, counts))
        self._unmerged += len(values) + 64  # A part has its own overhead.
        if self._unmerged > MAX_BINS:
            self.bins()

    def _truncate(self, values: Array) -> Array:
        if not self.dropped_bits:
            return values
        return (values.astype(np.float64).view(np.int64) & -(1 << self.dropped_bits)).view(np.float64)

    def bins(self) -> tuple[Array, Array]:
        """The values in rising order, and how often each was seen."""
        if not self._parts:
            return np.zeros(0), np.zeros(0, np.int64)
        values, counts = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.argsort(values, kind="stable")  # It makes use of the parts being sorted.
        values, counts = values[order], counts[order]
        if len(values) > MAX_BINS:
            # Neighbours stay apart only while a bit in which they differ is kept.
            bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # The addition makes -0.0 zero.
            needed = int(np.partition(bits[1:] ^ bits[:-1], -MAX_BINS)[-MAX_BINS]).bit_length()
            self.dropped_bits = max(self.dropped_bits, needed)
        values = self._truncate(values)
        starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
        self._parts, self._unmerged = [(values[starts], np.add.reduceat(counts, starts))], 0
        return self._parts[0]

    def percentiles(self, percents: Array) -> Array:
        """Percentiles, interpolated linearly as numpy's are."""
        values, counts = self.bins()
        if not len(values):
            return np.full(len(percents), np.nan)
        ends = counts.cumsum()
        ranks = percents / 100 * (ends[-1] - 1)
        low, high = (values[ends.searchsorted(rank, "right")].astype(float) for rank in (ranks // 1, np.ceil(ranks)))
        return np.asarray(low + (high - low) * (ranks % 1))


class Summary:
    """Running statistics for each channel. NaN, infinities and `nodata` are counted, and otherwise left out."""

    def __init__(self, channels: int, dtype: Any, nodata: float | None = None, has_histograms: bool = False) -> None:
        self._dtype, self._nodata = np.dtype(np.uint8 if dtype == np.dtype(bool) else dtype).newbyteorder("="), nodata
        limits = (np.finfo if self._dtype.kind == "f" else np.iinfo)(self._dtype)
        self._lowest, self._highest = limits.min, limits.max
        self.least, self.greatest = (np.full(channels, each, self._dtype) for each in (limits.max, limits.min))
        self.count, self._mean, self._squares = np.zeros(channels, np.int64), np.zeros(channels), np.zeros(channels)
        self.left_out = {"nan": 0, "inf": 0, "nodata": 0}
        self.histograms = [Histogram() for _ in range(channels if has_histograms else 0)]

    def add(self, values: Array, channel_axes: Sequence[int] = (), where: Array | None = None) -> None:
        """Add values. Each index along `channel_axes` is a channel, and `where` is a mask that broadcasts to them."""

        def as_lines(array: Array) -> Array:
            return np.moveaxis(array, channel_axes, range(len(channel_axes))).reshape(len(self.count), -1)

        if not values.size:
            return
        lines, chosen = as_lines(values), None if where is None else as_lines(np.broadcast_to(where, values.shape))
        step = max(1, STEP_VALUES // len(lines))
        for start in range(0, lines.shape[1], step):
            part = np.ascontiguousarray(lines[:, start : start + step], self._dtype)
            mask = True if chosen is None else chosen[:, start : start + step]
            self._add_lines(part, self._find_measured(part, mask))

    def _find_measured(self, lines: Array, chosen: Any) -> Any:
        """Remove missing values from the mask `chosen` (True means all), and count them in `left_out`."""
        gaps = {} if self._nodata is None else {"nodata": lines == self._nodata}
        if lines.dtype.kind == "f" and not np.isfinite(lines).all():
            gaps |= {"nan": np.isnan(lines), "inf": np.isinf(lines) & (lines != self._nodata)}
        for kind, is_gap in gaps.items():
            if count := int(np.count_nonzero(is_gap & chosen)):
                self.left_out[kind] += count
                chosen = chosen & ~is_gap
        return chosen

    def _add_lines(self, lines: Array, chosen: Any) -> None:
        for at, histogram in enumerate(self.histograms):
            histogram.add(lines[at] if chosen is True else lines[at][chosen[at]])
        self.least = np.minimum(self.least, lines.min(axis=1, where=chosen, initial=self._highest))
        self.greatest = np.maximum(self.greatest, lines.max(axis=1, where=chosen, initial=self._lowest))
        count = np.full(len(lines), lines.shape[1]) if chosen is True else np.count_nonzero(chosen, axis=1)
        wide = (lines if chosen is True else np.where(chosen, lines, 0)).astype(np.float64)
        mean = wide.sum(axis=1) / np.maximum(count, 1)
        np.subtract(wide, mean[:, None], out=wide, where=chosen)
        self._add_moments(count, mean, np.square(wide, out=wide).sum(axis=1))

    def _add_moments(self, count: Array, mean: Array, squares: Array) -> None:
        """Merge by Chan's rule, which unlike a sum of squares keeps its precision when the mean is large."""
        share, gap = count / np.maximum(self.count + count, 1), mean - self._mean
        self._squares += squares + gap * (self.count * share) * gap
        self._mean += gap * share
        self.count += count

    def merge(self, other: "Summary") -> None:
        self._add_moments(other.count, other._mean, other._squares)
        self.least, self.greatest = np.minimum(self.least, other.least), np.maximum(self.greatest, other.greatest)
        self.left_out = {kind: count + other.left_out[kind] for kind, count in self.left_out.items()}
        for histogram, more in zip(self.histograms, other.histograms, strict=True):
            histogram.merge(more)

    def figures(self, percents: Sequence[float] = ()) -> dict[str, Array]:
        """The statistics in float64, NaN for an empty channel. The percentiles have a row for each of `percents`."""
        least, greatest = (np.where(self.count, each.astype(float), np.nan) for each in (self.least, self.greatest))
        wanted, found = np.array(percents, float), np.zeros((len(percents), len(self.count)))
        for at, histogram in enumerate(self.histograms):
            found[:, at] = histogram.percentiles(wanted)
        found[wanted == 0], found[wanted == 100] = least, greatest
        return {
            "mean": np.clip(self._mean, least, greatest),  # A flat channel then has its own value, despite rounding.
            "std": np.where(least == greatest, 0, np.sqrt(self._squares / np.where(self.count, self.count, np.nan))),
            "min": least,
            "max": greatest,
            "percentiles": np.clip(found, least, greatest),
        }
