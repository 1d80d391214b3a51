"""From listed samples to a plan. Each option is applied here once, whether the samples are files or arrays."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from chunkstore.core import ORIGINAL_SIZE, DataError, Field, Indices, Permutation, derive_key, listing, with_traits
from chunkstore.writing import Builder
from converters import appending, array_fields, geometry, split_field
from converters.labels import BadLabelsError, LabelTyper, Naming, Values, check_appended_labels
from converters.layouts import Samples
from converters.pictures import PictureFiles, PictureScanner, Spread
from converters.plan import StorePlan, plan_key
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
    cause = geometry.moving_option(options)
    coordinates = Coordinates(samples, stored, cause)
    feeds = coordinates.recognise(feeds, naming)
    masks = RunMasks(samples, naming, stored) if options.rle else None
    scanner = PictureScanner(samples, naming, stored, kept)
    feeds |= split_field.planned(samples, naming, stored)
    path_name = naming.added("path") if samples.files and samples.has_paths else None
    has_sizes = samples.arrays is not None and ORIGINAL_SIZE in samples.arrays.fields
    size_name = naming.added(ORIGINAL_SIZE) if options.resize and not has_sizes else None
    geometry_names = geometry.named(samples, naming)
    naming.check_all_used()

    pictures = scanner.scan(spread, has_coordinates=bool(coordinates.names))
    encoded |= {name: each.recipe.decoding for name, each in pictures.items() if each.recipe.keeps_encoded}
    if pictures:
        feeds |= geometry.planned(samples, geometry_names, next(iter(pictures.values())), naming, stored)
    mask_bytes = np.zeros(len(samples), np.int64)
    images = [each.field for each in (*pictures.values(), *feeds.values()) if each.field.role == "image"]
    is_planar = bool(images) and {"Y", "X"} <= set(images[0].axes or "")
    is_needed = cause or options.boxes or samples.targets.fractional
    if options.resize or masks or options.source_pixels or (coordinates.names and (is_planar or is_needed)):
        sizes = _sizes(pictures) if pictures else array_fields.sizes(samples, keys, feeds)
        feeds = coordinates.in_pixels(feeds, *geometry.image_moves(next(iter(pictures.values()), None), sizes, options))
        if masks:
            feeds[masks.name], mask_bytes = masks.feed(next(iter(pictures.values())), scanner.fault)
        if size_name:
            feeds[size_name] = Values(Field("int64", (2,)), sizes)
    if path_name:
        feeds[path_name] = Values(Field("text"), [file.name for file in samples.files])
    if stored:
        coordinates.check_against_store(feeds)
        feeds = appending.fitted(coordinates.with_empty_polygons(feeds), stored, len(samples))
    fields = {name: each.field for name, each in pictures.items()} | {name: each.field for name, each in feeds.items()}
    if stored:
        appending.check(fields, encoded, stored, kept)
        check_appended_labels(feeds, builder.name)
    elif options.orient or options.spacing or (options.resize and ORIGINAL_SIZE not in feeds):
        fields |= {name: with_traits(each, regridded=True) for name, each in fields.items() if each.role == "image"}

    work_bytes, stored_bytes = scanner.measured(pictures)
    plan = StorePlan(
        pictures,
        feeds,
        fields,
        encoded,
        plan_key(samples, fields, feeds, builder.compression),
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
