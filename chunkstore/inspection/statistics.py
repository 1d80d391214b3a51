"""The statistics that `inspect --stats` shows for each field."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import IMAGE_ROLES, Array, Field, Indices, metadata_of
from chunkstore.datasets import FieldSummary, Stored, channel_axis, has_real_numbers, summarize, validity_field
from chunkstore.inspection.description import to_json
from chunkstore.inspection.duplicates import LABEL_NAMES

MAX_CHANNELS = 64  # More are pooled, since each is a row of the table.
PERCENTILES = (0.5, 50, 99.5)
TARGET_NAMES = ("y", "target", "targets")  # An integer with such a name is a class, or else a count or an age.
MAX_TARGET_CLASSES = 20

Observer = Callable[[str, Indices, Any], None]  # Is called with each run of each field, from any thread.


def compute_statistics(store: Stored, advance: Callable[[int], None], observe: Observer) -> dict[str, dict[str, Any]]:
    """The statistics of each field that holds real numbers. NaN, infinities and `nodata` are only counted."""
    names = [name for name, field in store.fields.items() if has_real_numbers(field)]
    advance(store.length * (len(store.fields) - len(names)))
    return {name: _describe(name, store.fields[name], _summarize(store, name, advance, observe)) for name in names}


def _summarize(store: Stored, name: str, advance: Callable[[int], None], observe: Observer) -> FieldSummary:
    table, field, valid = store.table, store.fields[name], validity_field(store.fields, name)
    channels = None if (axis := channel_axis(field)) is None else field.shape[axis]
    channels = channels if channels and channels <= MAX_CHANNELS else None
    has_histograms = _has_classes(name, field) or _is_image(name, field) or _is_spacing(field)
    start = partial(FieldSummary, field, channels, store.fields[valid] if valid else None, has_histograms)

    def read(indices: Indices) -> tuple[Any, Any]:
        observe(name, indices, values := table.values(name, indices))
        advance(len(indices))
        return values, table.values(valid, indices) if valid else None

    return summarize(store.narrow([name]), start, read, table.columns[name].samples_per_chunk)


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
