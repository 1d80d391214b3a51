"""The statistics that `inspect --stats` shows for each field."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import IMAGE_ROLES, Array, Field, metadata_of, run_in_order
from chunkstore.datasets import FieldSummary, channel_axis, has_real_numbers, sample_runs, validity_field
from chunkstore.fields import Table
from chunkstore.inspection.description import to_json
from chunkstore.inspection.duplicates import LABEL_NAMES
from chunkstore.io import Threads

MAX_CHANNELS = 64  # More are pooled, since each is a row of the table.
PERCENTILES = (0.5, 50, 99.5)
TARGET_NAMES = ("y", "target", "targets")  # An integer with such a name is a class, or else a count or an age.
MAX_TARGET_CLASSES = 20

Observer = Callable[[str, range, Any], None]  # Is called with each run of each field, from any thread.


def compute_statistics(table: Table, advance: Callable[[int], None], observe: Observer) -> dict[str, dict[str, Any]]:
    """The statistics of each field that holds real numbers. NaN, infinities and `nodata` are only counted."""
    results = {}
    with Threads(table.thread_count, "chunkstore-statistics") as pool:
        for name, column in table.columns.items():
            if not has_real_numbers(column.field):
                advance(table.length)
                continue
            sample_bytes = column.nbytes // max(1, table.length)
            runs = list(sample_runs(table.length, sample_bytes, bool(column.decoding), column.samples_per_chunk))
            total, jobs = _new_summary(table, name), (partial(_summarize, table, name, observe, run) for run in runs)
            for run, summary in zip(runs, run_in_order(pool, jobs, 2 * table.thread_count), strict=True):
                total.merge(summary)
                advance(len(run))
            results[name] = _describe(name, column.field, total)
    return results


def _is_target(name: str, field: Field) -> bool:
    return name.rpartition("/")[2].lower() in TARGET_NAMES and not field.shape and field.classes is None


def _has_classes(name: str, field: Field) -> bool:
    is_label = field.role == "mask" or name.rpartition("/")[2].lower() in LABEL_NAMES or _is_target(name, field)
    return field.classes is not None or (is_label and np.dtype(field.dtype).kind in "biu")


def _is_image(name: str, field: Field) -> bool:
    """The arrays of another tool's store have no roles, so their shapes decide."""
    is_image = field.role in IMAGE_ROLES or (field.role is None and len(field.shape) > 1)
    return is_image and not _has_classes(name, field)


def _is_spacing(field: Field) -> bool:
    return metadata_of(field).geometry == "spacing"


def _new_summary(table: Table, name: str) -> FieldSummary:
    field, valid = table.fields[name], validity_field(table.fields, name)
    channels = None if (axis := channel_axis(field)) is None else field.shape[axis]
    has_histograms = _has_classes(name, field) or _is_image(name, field) or _is_spacing(field)
    channels = channels if channels and channels <= MAX_CHANNELS else None
    return FieldSummary(field, channels, table.fields[valid] if valid else None, has_histograms)


def _summarize(table: Table, name: str, observe: Observer, run: range) -> FieldSummary:
    summary, indices = _new_summary(table, name), np.arange(run.start, run.stop)
    values, valid = table.values(name, indices), validity_field(table.fields, name)
    observe(name, run, values)
    summary.add_samples(values, table.values(valid, indices) if valid else None)
    return summary


def _describe(name: str, field: Field, summary: FieldSummary) -> dict[str, Any]:
    def by_channel(values: Array) -> list[Any]:
        return [value if count else None for value, count in zip(values.tolist(), summary.count, strict=True)]

    figures, bits = summary.figures(PERCENTILES), None
    percentiles = dict(zip(map(str, PERCENTILES), map(by_channel, figures["percentiles"]), strict=True))
    if summary.least.dtype.kind != "f" and summary.count.any():
        least, greatest = int(summary.least.min()), int(summary.greatest.max())
        bits = max(greatest, -least - 1, 0).bit_length() + (least < 0)
    described = {
        "min": by_channel(summary.least),
        "max": by_channel(summary.greatest),
        "mean": by_channel(figures["mean"]),
        "std": by_channel(figures["std"]),
        "percentiles": percentiles if _is_image(name, field) else None,
        **{f"{kind}_count": count for kind, count in summary.left_out.items()},
        "bits_used": bits,
        "class_counts": _count_classes(name, field, summary) if _has_classes(name, field) else None,
        "median_spacing": percentiles["50"] if _is_spacing(field) and summary.count.any() else None,
    }
    return dict(to_json(described))


def _count_classes(name: str, field: Field, summary: FieldSummary) -> dict[str, int] | None:
    """The count of each class by name, or None if there are too many values for them to be classes."""
    counts, names, named = Counter[int](), dict(enumerate(field.classes or ())), Counter[str]()
    for histogram in summary.histograms:
        values, found = histogram.bins()
        if histogram.dropped_bits:
            return None
        counts.update(dict(zip(values.tolist(), found.tolist(), strict=True)))
    if _is_target(name, field) and len(counts) > MAX_TARGET_CLASSES:
        return None
    if field.nodata is None and field.classes is not None and summary.left_out["nodata"]:
        counts[-1] = summary.left_out["nodata"]  # Missing labels.
    for value in sorted((names.keys() | counts.keys()) - {field.nodata}):
        named[names.get(value, str(value))] += counts[value]
    return dict(named)
