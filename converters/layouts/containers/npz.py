"""An .npz file of images and labels: SPLIT_images and SPLIT_labels as MedMNIST has them, or x_SPLIT and y_SPLIT."""

import re
from collections.abc import Iterator, Sequence

from chunkstore.core import DataError, Decoding, itemize, shape_text
from converters.inputs import Arrays, Entry, Input, Rows, as_images, open_archive, read_rows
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
    axes = next(iter(options.axes.values()), None)  # There is only the one image field to name.
    decoding = Decoding(upright=not options.no_exif, axes=axes, as_displayed=not options.stored_values)
    if not options.keep_encoded:
        options.refuse(["no_exif"], "does not apply to an .npz file")
    parts = dict(part for given in inputs for part in _add_splits(given, into))
    if len(kinds := {(rows.dtype, rows.shape[1:]): entry for entry, rows in parts.items()}) > 1:
        described = (f"{entry} is {parts[entry].dtype} {shape_text(parts[entry].shape)}" for entry in kinds.values())
        raise DataError(f"{' but '.join(described)}; convert each with --split, or each SOURCE alone")
    images = as_images(list(parts.values()), decoding if options.keep_encoded else None)
    identity = (*(given.entry and given.entry.stat() for given in inputs), options.split)
    into.arrays = Arrays(len(into.records), {"image": images}, identity)


def _add_splits(given: Input, into: Samples) -> Iterator[tuple[Entry, Rows]]:
    """Add the labels of each split that is chosen, and yield its images."""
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
    for split in choose_splits(arrays, into.options, tree):
        image_name, label_name = arrays[split]
        images = read_rows(entry := Entry(tree, f"{image_name}.npy"), given.scratch)
        if len(images.shape) < 3:
            raise DataError(f"{entry} has the shape {shape_text(images.shape)}, so its samples are not images")
        records: list[Record] = [{}] * images.shape[0]
        if label_name in names:
            records = _records(Entry(tree, f"{label_name}.npy"), images.shape[0], given)
        into.label_rows(records, split or None)
        yield entry, images


def _records(entry: Entry, count: int, given: Input) -> list[Record]:
    labels = read_rows(entry, given.scratch)
    if labels.shape[0] != count or len(labels.shape) > 2 or labels.shape[1:] > (MAX_LABELS,):
        raise DataError(f"{entry} has the shape {shape_text(labels.shape)}, and not labels for {count:,} images")
    values = labels.read(0, count)
    # A single column becomes a scalar, which is what loss functions expect.
    return [{"label": label} for label in (values[:, 0] if labels.shape[1:] == (1,) else values).tolist()]
