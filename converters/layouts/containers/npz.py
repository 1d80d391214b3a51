"""An .npz file of images and labels: SPLIT_images and SPLIT_labels as MedMNIST has them, or x_SPLIT and y_SPLIT."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from chunkstore.core import DataError, Field, default_axes, itemize, shape_text
from converters.inputs import ArrayInput, Arrays, Entry, Input, Rows, open_archive, read_rows, rows_as_files, take_rows
from converters.labels import Record
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source
from converters.layouts.splits import choose_splits

MAX_LABELS = 4096  # For one sample. A longer array is not taken for labels.

_IMAGES = re.compile(r"(?:(.+)_)?images|[xX](_(.+))?")


def rate(source: Source) -> Iterator[Reading]:
    if source.suffix == ".npz":
        yield Reading(source, "npz", Confidence.CERTAIN, "arrays with a row for each sample")


def add(readings: Sequence[Reading], into: Samples) -> None:
    inputs, options = [each.source.given for each in readings], into.options
    found = [part for given in inputs for part in _splits(given, into)]
    if options.keep_encoded:
        into.has_paths = False  # The store has the same fields either way.
        for entry, images, records, split in found:
            for file, record in zip(rows_as_files(entry, images), records, strict=True):
                into.add(file, record, split=split)
        return
    options.refuse(["no_exif"], "does not apply to an .npz file")
    for _, _, records, split in found:
        into.label_rows(records, split)
    parts = [images for _, images, _, _ in found]
    field = Field(parts[0].dtype.newbyteorder("="), parts[0].shape[1:], "image", default_axes(parts[0].shape[1:]))
    identity = (inputs[0].entry and inputs[0].entry.stat(), options.split)
    into.arrays = Arrays(len(into.records), {"image": ArrayInput(field, partial(take_rows, parts))}, identity)


def _splits(given: Input, into: Samples) -> list[tuple[Entry, Rows, list[Record], str | None]]:
    assert given.entry is not None
    tree = open_archive(given.entry, given.scratch).whole
    names = [name.removesuffix(".npy") for name in tree.in_archive_order]
    matches = [match for name in names if (match := _IMAGES.fullmatch(name))]
    if not matches:
        raise DataError(
            f"{tree} holds {itemize(names, 20) or 'nothing'}, and no arrays such as images and labels, or train_images "
            "and train_labels; save them under such names"
        )
    arrays = {
        m[1] or m[3] or "": (m[0], f"y{m[2] or ''}" if "images" not in m[0] else f"{m[0][:-6]}labels") for m in matches
    }
    if others := [name for name in names if not any(name in pair for pair in arrays.values())]:
        into.report.note(f"{tree}: passed over the arrays {itemize(others)}")
    found: list[tuple[Entry, Rows, list[Record], str | None]] = []
    for split in choose_splits(arrays, into.options, tree):
        image_name, label_name = arrays[split]
        images = read_rows(entry := Entry(tree, f"{image_name}.npy"), given.scratch)
        if len(images.shape) < 3:
            raise DataError(f"{entry} has the shape {shape_text(images.shape)}, so its samples are not images")
        if found and (found[0][1].dtype, found[0][1].shape[1:]) != (images.dtype, images.shape[1:]):
            described = (
                f"{at} is {rows.dtype} {shape_text(rows.shape)}" for at, rows in (found[0][:2], (entry, images))
            )
            raise DataError(f"{' but '.join(described)}; convert each with --split")
        records: list[Record] = [{}] * images.shape[0]
        if label_name in names:
            records = _records(Entry(tree, f"{label_name}.npy"), images.shape[0], given)
        found.append((entry, images, records, split or None))
    return found


def _records(entry: Entry, count: int, given: Input) -> list[Record]:
    labels = read_rows(entry, given.scratch)
    if labels.shape[0] != count or len(labels.shape) > 2 or labels.shape[1:] > (MAX_LABELS,):
        raise DataError(f"{entry} has the shape {shape_text(labels.shape)}, and not labels for {count:,} images")
    values = labels.read(0, count)
    # A single column becomes a scalar, which is what loss functions expect.
    return [{"label": label} for label in (values[:, 0] if labels.shape[1:] == (1,) else values).tolist()]
