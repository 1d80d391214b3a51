"""An .npz file as MedMNIST publishes them: SPLIT_images and SPLIT_labels for each split."""

from collections.abc import Sequence
from functools import partial

from chunkstore.core import DataError, Field, default_axes, listing, shape_text
from converters.inputs import ArrayInput, Arrays, Entry, Input, Rows, open_archive, read_rows, rows_as_files, take_rows
from converters.labels import Record
from converters.layouts.containers import shards
from converters.layouts.samples import Samples
from converters.layouts.splits import chosen
from converters.options import Options

MAX_LABELS = 4096  # Of one sample. More are a picture.


def suits(given: Input, options: Options) -> bool:
    return given.entry is not None and given.entry.name.lower().endswith(".npz")


def suits_as_files(given: Input, options: Options) -> bool:
    return suits(given, options) and (options.keep_encoded or options.is_distributed)


def add(inputs: Sequence[Input], into: Samples) -> None:
    (given,), options = inputs, into.options
    assert given.entry is not None
    options.refuse(["no_exif"], "does not apply to an .npz file")
    parts = []
    for _, images, records, split in _splits(given, into):
        parts.append(images)
        into.records += records
        into.objects += [[]] * len(records)
        into.splits += [split] * len(records)
    shape = parts[0].shape[1:]
    field = Field(parts[0].dtype.newbyteorder("="), shape, "image", default_axes(shape))
    nbytes, identity = sum(part.span.size for part in parts), (given.entry.stat(), options.split)
    into.arrays = Arrays(len(into.records), {"image": ArrayInput(field, partial(take_rows, parts))}, nbytes, identity)


def add_as_files(inputs: Sequence[Input], into: Samples) -> None:
    into.has_paths = False  # The store has the same fields either way.
    for given in inputs:
        for entry, images, records, split in _splits(given, into):
            for file, record in zip(rows_as_files(entry, images), records, strict=True):
                into.add(file, record, split=split)


def _splits(given: Input, into: Samples) -> list[tuple[Entry, Rows, list[Record], str]]:
    assert given.entry is not None
    into.options.refuse(shards.FOR_FOLDERS, "does not apply to an .npz file")
    tree = open_archive(given.entry, given.scratch).whole
    names = [name.removesuffix(".npy") for name in tree.in_own_order]
    splits = [name.removesuffix("_images") for name in names if name.endswith("_images")]
    if not splits:
        raise DataError(
            f"{tree} holds {listing(names, 20) or 'nothing'}, and no arrays such as train_images and train_labels; "
            "save them under such names"
        )
    known = {f"{split}_{kind}" for split in splits for kind in ("images", "labels")}
    if others := [name for name in names if name not in known]:
        into.report.note(f"{tree}: passed over the arrays {listing(others)}")
    found: list[tuple[Entry, Rows, list[Record], str]] = []
    for split in chosen(splits, into.options, tree):
        images = read_rows(entry := Entry(tree, f"{split}_images.npy"), given.scratch)
        if len(images.shape) < 3:
            raise DataError(f"{entry} has the shape {shape_text(images.shape)}, so its samples are not images")
        if found and (found[0][1].dtype, found[0][1].shape[1:]) != (images.dtype, images.shape[1:]):
            described = (
                f"{at} is {rows.dtype} {shape_text(rows.shape)}" for at, rows in (found[0][:2], (entry, images))
            )
            raise DataError(f"{' but '.join(described)}; convert each with --split")
        records: list[Record] = [{}] * images.shape[0]
        if f"{split}_labels" in names:
            records = _records(Entry(tree, f"{split}_labels.npy"), images.shape[0], given)
        found.append((entry, images, records, split))
    return found


def _records(entry: Entry, count: int, given: Input) -> list[Record]:
    labels = read_rows(entry, given.scratch)
    if labels.shape[0] != count or len(labels.shape) > 2 or labels.shape[1:] > (MAX_LABELS,):
        raise DataError(f"{entry} has the shape {shape_text(labels.shape)}, and not labels for {count:,} images")
    values = labels.read(0, count)
    # A column of one is a class index, as losses want it.
    return [{"label": label} for label in (values[:, 0] if labels.shape[1:] == (1,) else values).tolist()]
