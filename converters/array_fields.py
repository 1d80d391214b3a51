"""The fields of samples that are arrays already, with the options for pictures applied as rows are read."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import (
    PICTURE_ROLES,
    Array,
    DataError,
    Decoding,
    Field,
    Indices,
    Piecewise,
    UsageError,
    cast,
    resized_size,
    shape_text,
    traits_of,
    varies,
    with_defaults,
)
from chunkstore.formats import Picture, has_transparent_pixels, in_mode, may_end_in_channels
from converters.inputs import ArrayInput
from converters.labels import Naming, cast_values
from converters.layouts import Samples
from converters.pictures import TRANSPARENT, Fit, check_limit, fit, misfit, naming_axes, resampling, resized
from converters.plan import Feed

SHAPES_AT_ONCE = 256  # Encoded images are read to learn their shapes.


def named(samples: Samples, naming: Naming) -> dict[str, str]:
    """By field, the key of its array."""
    keys = samples.arrays.fields if samples.arrays else ()
    return {naming.claim(name): key for key in keys if (name := naming.final(key)) is not None}


def planned(
    samples: Samples, keys: Mapping[str, str], naming: Naming, kept: Mapping[str, Decoding]
) -> tuple[dict[str, Feed], dict[str, Decoding]]:
    """The fields, and how to decode those that stay encoded. `kept` are such in the store that is appended to."""
    options, feeds, encoded = samples.options, dict[str, Feed](), {}
    if not samples.arrays:
        return {}, {}
    for name, key in keys.items():
        array = replace(samples.arrays.fields[key], field=_field(samples, name, key))
        naming.axes(name, key)
        feeds[name] = changed = _with_options(name, array, naming.dtype(name, key), samples)
        if array.decoding and array.files and (options.keep_encoded or name in kept):
            options.refuse(["resize"], "cannot change images that are already encoded")
            feeds[name], encoded[name] = _still_encoded(name, array, changed, options.mode)
            if name in kept and encoded[name].as_displayed != kept[name].as_displayed:
                encoded[name] = replace(encoded[name], as_displayed=kept[name].as_displayed)
                feeds[name] = feeds[name].changed(changed.field, partial(_check_displayed_as_stored, encoded[name]))
    if options.mask or options.resize:  # Otherwise a store is copied as it is.
        _check_masks(samples, keys)
    if not any(feed.field.role == "image" for feed in feeds.values()):
        options.refuse(["resize", "mode"], "finds no image; name one with --image NAME=ARRAY")
    return feeds, encoded


def sizes(samples: Samples, keys: Mapping[str, str], feeds: Mapping[str, Feed]) -> Indices:
    """The height and width of each sample's first image, before any resizing."""
    assert samples.arrays is not None
    name = next(name for name in keys if feeds[name].field.role == "image")
    axes = _field(samples, name, keys[name]).axes or ""
    return _shapes(samples, keys[name])[:, [axes.index(axis) for axis in "YX"]]


def _field(samples: Samples, name: str, key: str) -> Field:
    """As the source has it, with its role and axes."""
    assert samples.arrays is not None
    field, named = samples.arrays.fields[key].field, samples.options.axes
    if axes := named.get(name) or named.get(key):
        if len(axes) != len(field.shape):
            raise UsageError(f"the shape of {name!r} is {shape_text(field.shape)}, but --axes names {len(axes)} axes")
        field = replace(field, axes=axes)
    return with_defaults(name, field)


def _shapes(samples: Samples, key: str) -> Indices:
    assert samples.arrays is not None
    array, count = samples.arrays.fields[key], len(samples)
    shapes = np.tile([size or 0 for size in array.field.shape], (count, 1))
    if varies(array.field):
        assert array.shapes is not None
        for start in range(0, count, SHAPES_AT_ONCE):
            rows = np.arange(start, min(start + SHAPES_AT_ONCE, count))
            shapes[rows] = array.shapes(rows)
    return shapes


def _check_masks(samples: Samples, keys: Mapping[str, str]) -> None:
    fields = {name: _field(samples, name, key) for name, key in keys.items()}
    images, masks = ([name for name in fields if fields[name].role == role] for role in ("image", "mask"))
    if not images or not masks:
        return
    grids = {
        name: [(tuple(shape), fields[name].axes) for shape in _shapes(samples, keys[name]).tolist()]
        for name in images + masks
    }
    for name in masks:
        by_row = zip(grids[name], zip(*(grids[image] for image in images), strict=True), strict=True)
        fits = [fit(mask, own, samples.options.resize) for mask, own in by_row]
        if (worst := max(fits, default=Fit.SAME)) != Fit.SAME:
            row = fits.index(worst)
            text = (
                f"in sample {row}, {name!r} {misfit(worst, grids[name][row], grids[images[0]][row], repr(images[0]))}"
            )
            if worst == Fit.TRANSPOSED:
                text += f"; if its axes are in another order, name them with --axes {name}=AXES"
            raise DataError(text)


def _still_encoded(name: str, array: ArrayInput, changed: ArrayInput, mode: str | None) -> tuple[ArrayInput, Decoding]:
    """`changed` gives the pixels that the files are to stand for."""
    files, decoding, axes = array.files, array.decoding, array.field.axes
    assert files and decoding
    if not mode or array.field.role != "image" or mode == decoding.mode:
        return ArrayInput(changed.field, files), decoding
    if decoding.mode == "L":
        raise UsageError(
            f"--mode {mode} would bring back colours that the store's {name!r} drops; leave out --keep-encoded"
        )

    def checked_files(rows: Indices) -> list[bytes]:
        changed.take(rows)  # Which finds transparent pixels.
        return files(rows)

    named = axes if axes not in ("YX", "YXC") and not decoding.mode else decoding.axes
    return ArrayInput(changed.field, checked_files), replace(decoding, mode=mode, axes=named)


def _check_displayed_as_stored(decoding: Decoding, files: list[bytes], rows: Indices) -> list[bytes]:
    """For encoded images that go into a store which treats inverted and YCbCr values in the other way."""
    for file, row in zip(files, rows.tolist(), strict=True):
        if Picture.of_bytes(file, decoding).differs_from_display:
            raise DataError(
                f"sample {row} stores inverted or YCbCr values, which only one of the two stores converts; "
                "convert all their files anew, as SOURCEs of one conversion"
            )
    return files


def _with_options(name: str, array: ArrayInput, dtype: np.dtype[Any] | str | None, samples: Samples) -> ArrayInput:
    field, axes, options, sightings = array.field, array.field.axes or "", samples.options, samples.report.sightings
    if dtype is not None:
        if isinstance(dtype, str) or isinstance(field.dtype, str):
            raise UsageError(f"--dtype cannot turn {name!r} from {field.dtype} into {dtype}")
        field = replace(field, dtype=dtype, classes=field.classes if dtype.kind in "iu" else None)
    if isinstance(field.dtype, str):
        return replace(array, field=field)
    mode = options.mode if field.role == "image" else None
    is_redrawn = field.role in PICTURE_ROLES and bool(options.resize or mode)
    if is_redrawn:
        field = _redrawn(name, field, mode, options.resize, _has_alpha(array, len(samples)))
        known = [size or 0 for size in array.field.shape]
        # A conversion that records how it read its files does not guess at such axes.
        is_guess = axes.endswith("ZYX") and not (options.axes or traits_of(field).as_displayed)
        if is_guess and known[-1] and may_end_in_channels(known):
            raise DataError(f"{name!r} is {axes}, but its last axis may be channels; {naming_axes(name, known, axes)}")

    def redraw(pixels: Array, row: int) -> Array:
        """In the order in which a file's pixels are changed."""
        if mode:
            pixels = np.moveaxis(pixels, axes.index("C"), -1) if "C" in axes else pixels[..., None]
            if TRANSPARENT not in sightings and has_transparent_pixels(pixels):
                sightings.add(TRANSPARENT, f"{name!r} of sample {row}")
            pixels = in_mode(pixels, mode)
        pixels = cast(pixels, np.dtype(field.dtype), round_floats=True)
        return resized(pixels, field.axes, options.resize, resampling(field.role, options), field.nodata)

    def change(values: Any, rows: Indices) -> Any:
        if isinstance(values, np.ndarray) or not any(isinstance(each, Piecewise) for each in values):
            return changed_arrays(values, rows)
        if is_redrawn:
            raise DataError(f"field {name!r} has a picture that is too large for --resize and --mode; leave them out")
        return [
            each.changed(partial(changed_piece, row), np.dtype(field.dtype))
            if isinstance(each, Piecewise)
            else changed_piece(row, each)
            for each, row in zip(values, rows[:, None], strict=True)
        ]

    def changed_piece(row: Indices, pixels: Array) -> Any:
        return changed_arrays(pixels[None], row)[0]

    def changed_arrays(values: Any, rows: Indices) -> Any:
        try:
            values = list(map(redraw, values, rows)) if is_redrawn else cast_values(values, np.dtype(field.dtype))
        except DataError as error:
            raise DataError(f"field {name!r}, among samples {rows.min()} to {rows.max()}: {error}") from None
        return values if varies(field) else np.asarray(values)

    return array.changed(field, change)


def _has_alpha(array: ArrayInput, count: int) -> bool:
    """A file that is kept encoded says what its second channel is, and an array does not."""
    if not (array.files and array.decoding and count):
        return False
    return Picture.of_bytes(array.files(np.arange(1))[0], array.decoding).has_alpha


def _redrawn(name: str, field: Field, mode: str | None, target: int | tuple[int, int] | None, has_alpha: bool) -> Field:
    if field.axes is None or not {"Y", "X"} <= set(field.axes):
        raise DataError(
            f"the axes of {name!r} are not known, which --resize and --mode need; "
            + naming_axes(name, field.shape, None)
        )
    sizes = dict(zip(field.axes, field.shape, strict=True))
    if mode:
        if sizes.pop("C", 1) not in (1, 3, 4, *[2] * has_alpha):
            raise DataError(f"the channels of {name!r} are not colours, so --mode does not apply")
        sizes |= {"C": 3} if mode == "RGB" else {}
    if target:
        is_known = not isinstance(target, int) or None not in (sizes["Y"], sizes["X"])
        new = resized_size(sizes["Y"] or 1, sizes["X"] or 1, target) if is_known else (None, None)
        sizes |= dict(zip("YX", new, strict=True))
        try:
            least = math.prod(
                size or (target if isinstance(target, int) and axis in "YX" else 1) for axis, size in sizes.items()
            )
            check_limit(least * np.dtype(field.dtype).itemsize)
        except DataError as error:
            raise DataError(f"field {name!r}: {error}") from None
    return replace(field, shape=tuple(sizes.values()), axes="".join(sizes))
