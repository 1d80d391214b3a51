"""From listed samples to a plan. Each option is applied here once, whether the samples are files or arrays."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import (
    PICTURE_ROLES,
    DataError,
    Field,
    Indices,
    Permutation,
    derive_key,
    listing,
    resized_size,
    scaled_boxes,
    varies,
)
from chunkstore.writing import Builder
from converters import appending, array_fields, split_field
from converters.labels import LabelTyper, Naming, Values, cast_values
from converters.layouts import Samples
from converters.pictures import PictureFiles, PictureScanner, Spread, resampling
from converters.plan import Feed, StorePlan

PROBED_ROWS = 4


def make_plan(samples: Samples, builder: Builder, spread: Spread) -> StorePlan:
    options, stored, kept = samples.options, builder.existing_fields, builder.existing_decodings
    if options.shuffle is not None:
        permutation = Permutation(len(samples), derive_key("convert", options.shuffle))
        samples = samples.reordered(permutation(np.arange(len(samples))))
    if not samples.files and not samples.arrays:
        raise DataError(f"no sample is left: {listing(f'{path}: {reason}' for path, reason in samples.skipped)}")

    # Every field is named before any image is read, so that a mistyped option is found at once.
    naming = Naming(options)
    keys = array_fields.named(samples, naming)
    feeds, encoded = array_fields.planned(samples, keys, naming, kept)
    if samples.records:
        typer = LabelTyper(options, naming, stored, samples.report, samples.classes, samples.records_elsewhere)
        feeds |= typer.typed(samples.records, samples.objects, samples.categories)
    scanner = PictureScanner(samples, naming, stored, kept)
    feeds |= split_field.planned(samples, naming, stored)
    path_name = naming.added("path") if samples.files else None
    has_sizes = samples.arrays is not None and "original_size" in samples.arrays.fields
    size_name = naming.added("original_size") if options.resize and not has_sizes else None
    naming.check_all_used()

    pictures = scanner.scan(spread, {name: feed.field for name, feed in feeds.items()})
    encoded |= {name: each.recipe.decoding for name, each in pictures.items() if each.recipe.keeps_encoded}
    if options.resize:
        sizes = next(iter(pictures.values())).sizes() if pictures else array_fields.sizes(samples, keys, feeds)
        feeds = _following_resize(feeds, sizes, options.resize, samples)
        if size_name:
            feeds[size_name] = Values(Field("int64", (2,)), sizes)
    if path_name:
        feeds[path_name] = Values(Field("text"), [file.name for file in samples.files])
    if stored:
        feeds = appending.fitted(feeds, stored, len(samples))
    fields = {name: each.field for name, each in pictures.items()} | {name: each.field for name, each in feeds.items()}
    if stored:
        appending.check(fields, encoded, stored, kept)

    work_bytes, stored_bytes = scanner.measured(pictures)
    plan = StorePlan(
        pictures,
        feeds,
        fields,
        encoded,
        _digest([(builder.compression, fields, encoded, len(samples)), *_recipe(samples, keys, pictures, feeds)]),
        scanner.stamps,
        work_bytes,
        stored_bytes,
        samples.arrays.rows_per_chunk if samples.arrays else 1,
        options.skip_bad,
        scanner.faults,
        samples.skipped,
    )
    return _with_array_bytes(plan, samples)


def _following_resize(
    feeds: Mapping[str, Feed], sizes: Indices, target: int | tuple[int, int], samples: Samples
) -> dict[str, Feed]:
    """`sizes` has the height and width of each sample's first image."""

    def scaled(feed: Feed, field: Field) -> Feed:
        def change(values: Any, rows: Indices) -> Any:
            pairs = zip(cast_values(values, np.dtype(field.dtype)), sizes[rows].tolist(), strict=True)
            boxes = [scaled_boxes(each, size, resized_size(size[0], size[1], target)) for each, size in pairs]
            return boxes if varies(field) else np.array(boxes)

        return feed.changed(field, change)

    followed, unscaled, options = dict(feeds), [], samples.options
    given_dtypes = {*options.dtype, *(options.rename.get(key) for key in options.dtype)}
    for name, feed in feeds.items():
        field = feed.field
        if field.role == "boxes":
            keeps_dtype = np.dtype(field.dtype).kind == "f" or name in given_dtypes
            followed[name] = scaled(feed, field if keeps_dtype else replace(field, dtype=np.dtype(np.float64)))
        elif field.role not in PICTURE_ROLES and field.classes is None and str(field.dtype) not in ("text", "bool"):
            unscaled += [repr(name)] * (name != "original_size")
    if unscaled:
        samples.report.note(
            f"--resize changes no label but boxes; any coordinates in {listing(unscaled)} stay in source pixels"
        )
    return followed


def _recipe(
    samples: Samples, keys: Mapping[str, str], pictures: Mapping[str, PictureFiles], feeds: Mapping[str, Feed]
) -> list[object]:
    """What decides the stored values. An earlier release's conversion resumes only while this is spelled the same."""
    options, parts = samples.options, list[object]()
    if samples.files:
        parts += [[file.name for file in samples.files], list(samples.sets.values())]
        parts += [each.recipe for each in pictures.values()]
    if samples.records:
        parts += [feed.values for feed in feeds.values() if isinstance(feed, Values)]
    if samples.arrays:
        parts += [samples.arrays.identity, keys, options.shuffle, options.resize, resampling("image", options)]
        parts += [options.mode, *options.axes.items()]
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
