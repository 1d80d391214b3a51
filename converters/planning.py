"""From listed samples to a plan. Each option is applied here once, whether the samples are files or arrays."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from chunkstore.core import DataError, Field, Indices, Permutation, derive_key, listing
from chunkstore.writing import Builder
from converters import appending, array_fields, geometry, split_field
from converters.labels import BadLabelsError, LabelTyper, Naming, Values, check_appended_labels
from converters.layouts import Samples
from converters.pictures import PictureFiles, PictureScanner, Spread, resampling
from converters.plan import Feed, StorePlan
from converters.targets import Coordinates, RunMasks, ragged_labels, split_labels

PROBED_ROWS = 4


def make_plan(samples: Samples, builder: Builder, spread: Spread) -> StorePlan:
    while True:
        try:
            return _plan(samples, builder, spread)
        except BadLabelsError as error:  # Found before any image is read.
            faults = error.args[0]
        order = _order(samples)
        samples.leave_out({int(order[row]): reason for row, reason in faults.items()})


def _order(samples: Samples) -> Indices:
    rows, seed = np.arange(len(samples)), samples.options.shuffle
    return rows if seed is None else Permutation(len(rows), derive_key("convert", seed))(rows)


def _plan(samples: Samples, builder: Builder, spread: Spread) -> StorePlan:
    options, stored, kept = samples.options, builder.existing_fields, builder.existing_decodings
    if options.shuffle is not None:
        samples = samples.reordered(_order(samples))
    if samples.arrays:
        builder.appended_at = samples.arrays.appended_at
    if not samples.files and not samples.arrays:
        raise DataError(f"no sample is left: {listing(f'{path}: {reason}' for path, reason in samples.skipped)}")

    # Every field is named before any image is read, so that a mistyped option is found at once.
    naming = Naming(options)
    keys = array_fields.named(samples, naming)
    feeds, encoded = array_fields.planned(samples, keys, naming, kept)
    if samples.records:
        split_labels(samples)
        typer = LabelTyper(options, naming, stored, samples.report, samples.classes, samples.records_elsewhere)
        labels = typer.typed(samples.records, samples.objects, samples.categories, samples.targets.fields)
        feeds |= ragged_labels(labels, options)
    coordinates, masks = Coordinates(samples, stored), RunMasks(samples, naming, stored) if options.rle else None
    scanner = PictureScanner(samples, naming, stored, kept)
    feeds |= split_field.planned(samples, naming, stored)
    path_name = naming.added("path") if samples.files and samples.has_paths else None
    has_sizes = samples.arrays is not None and "original_size" in samples.arrays.fields
    size_name = naming.added("original_size") if options.resize and not has_sizes else None
    geometry_names = geometry.named(samples, naming)
    naming.check_all_used()
    geometry.check_labels(samples, {name: feed.field for name, feed in feeds.items()})

    # Fractions are of the upright image by definition, so they leave no doubt about its orientation.
    pictures = scanner.scan(
        spread, {name: each.field for name, each in feeds.items() if not samples.targets.fractional}
    )
    encoded |= {name: each.recipe.decoding for name, each in pictures.items() if each.recipe.keeps_encoded}
    if pictures:
        feeds |= geometry.planned(samples, geometry_names, next(iter(pictures.values())), naming, stored)
    mask_bytes = np.zeros(len(samples), np.int64)
    if coordinates.need_sizes or masks:
        sizes = _sizes(pictures) if pictures else array_fields.sizes(samples, keys, feeds)
        feeds = geometry.following_resize(coordinates.in_pixels(feeds, sizes), sizes, options.resize)
        if masks:
            feeds[masks.name], mask_bytes = masks.feed(next(iter(pictures.values())), scanner.fault)
        if size_name:
            feeds[size_name] = Values(Field("int64", (2,)), sizes)
    if path_name:
        feeds[path_name] = Values(Field("text"), [file.name for file in samples.files])
    if stored:
        feeds = appending.fitted(coordinates.appended(feeds), stored, len(samples))
    fields = {name: each.field for name, each in pictures.items()} | {name: each.field for name, each in feeds.items()}
    if stored:
        appending.check(fields, encoded, stored, kept)
        check_appended_labels(feeds, builder.name)

    work_bytes, stored_bytes = scanner.measured(pictures)
    plan = StorePlan(
        pictures,
        feeds,
        coordinates.recorded(fields),
        encoded,
        _digest([(builder.compression, fields, encoded, len(samples)), *_recipe(samples, keys, pictures, feeds)]),
        scanner.stamps,
        work_bytes + mask_bytes,
        stored_bytes + mask_bytes,
        samples.arrays.rows_per_chunk if samples.arrays else 1,
        options.skip_bad,
        scanner.faults,
        samples.skipped,
    )
    return _with_array_bytes(plan, samples)


def _sizes(pictures: Mapping[str, PictureFiles]) -> Indices:
    """The height and width of each sample's first image, before any resizing."""
    name, first = next(iter(pictures.items()))
    if not {"Y", "X"} <= set(first.field.axes or ""):
        raise DataError(f"the labels need the height and width of {name!r}, whose axes are not known; see --axes")
    return first.sizes()


def _recipe(
    samples: Samples, keys: Mapping[str, str], pictures: Mapping[str, PictureFiles], feeds: Mapping[str, Feed]
) -> list[object]:
    """What decides the stored values. An earlier release's conversion resumes only while this is spelled the same."""
    options, parts = samples.options, list[object]()
    if samples.files:
        parts += [[file.name for file in samples.files], list(samples.sets.values())]
        parts += [each.recipe for each in pictures.values()]
        parts += filter(None, [options.orient, options.spacing])
    if samples.records:
        parts += [feed.values for feed in feeds.values() if isinstance(feed, Values)]
        parts += [[each.bounds for each in runs] for runs in samples.targets.runs.values()]
    if samples.arrays:
        parts += [samples.arrays.identity, keys, options.shuffle, options.resize, resampling("image", options)]
        parts += [options.mode, *options.axes.items(), *["resize_labels"] * options.resize_labels]
    return parts


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        for item in part if isinstance(part, list) else [part]:
            digest.update(
                repr(item.shape).encode() + item.tobytes() if isinstance(item, np.ndarray) else ascii(item).encode()
            )
    return digest.hexdigest()[:32]


def _with_array_bytes(plan: StorePlan, samples: Samples) -> StorePlan:
    """Arrays tell only their size in all, so a few rows show what the options make of it."""
    if not samples.arrays or not len(plan):
        return plan
    options, read = samples.options, samples.arrays.nbytes // len(plan)
    size, is_encoded = read, any(array.decoding for array in samples.arrays.fields.values())
    if options.resize or options.mode or options.dtype or options.drop or is_encoded:
        first = plan.fed(np.arange(min(len(plan), PROBED_ROWS)))
        size = sum(value.nbytes for values in first.values.values() for value in values) // first.count
    return replace(plan, work_bytes=plan.work_bytes + max(read, size), stored_bytes=plan.stored_bytes + size)
