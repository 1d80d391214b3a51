"""The fields of samples that are arrays already, with --dtype, --mode and --resize applied as rows are read."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import (
    PICTURE_ROLES,
    Array,
    DataError,
    Decoding,
    Field,
    Indices,
    UsageError,
    cast,
    resized_size,
    varies,
    with_defaults,
)
from chunkstore.images import in_mode
from converters.inputs import ArrayInput
from converters.labels import Naming, cast_values
from converters.layouts import Samples
from converters.options import Options
from converters.pictures import resampling, resized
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
        array = samples.arrays.fields[key]
        feeds[name] = _with_options(name, array, naming.dtype(name, key), options)
        if array.decoding and array.files and (options.keep_encoded or name in kept):
            options.refuse(["mode", "resize"], "cannot change images that are already encoded")
            feeds[name], encoded[name] = ArrayInput(feeds[name].field, array.files), array.decoding
    if not any(feed.field.role == "image" for feed in feeds.values()):
        options.refuse(["resize", "mode"], "finds no image; name one with --image NAME=ARRAY")
    return feeds, encoded


def sizes(samples: Samples, keys: Mapping[str, str], feeds: Mapping[str, Feed]) -> Indices:
    """The height and width of each sample's first image, before any resizing."""
    assert samples.arrays is not None
    name = next(name for name in keys if feeds[name].field.role == "image")
    array, count = samples.arrays.fields[keys[name]], len(samples)
    field = with_defaults(name, array.field)
    shapes = np.tile([size or 0 for size in field.shape], (count, 1))
    if varies(field):
        assert array.shapes is not None
        for start in range(0, count, SHAPES_AT_ONCE):
            rows = np.arange(start, min(start + SHAPES_AT_ONCE, count))
            shapes[rows] = array.shapes(rows)
    return shapes[:, [(field.axes or "").index(axis) for axis in "YX"]]


def _with_options(name: str, array: ArrayInput, dtype: np.dtype[Any] | str | None, options: Options) -> ArrayInput:
    field = given = with_defaults(name, array.field)
    if dtype is not None:
        if isinstance(dtype, str) or isinstance(field.dtype, str):
            raise UsageError(f"--dtype cannot turn {name!r} from {field.dtype} into {dtype}")
        field = replace(field, dtype=dtype, classes=field.classes if dtype.kind in "iu" else None)
    if isinstance(field.dtype, str):
        return replace(array, field=field)
    mode = options.mode if field.role == "image" else None
    is_redrawn = field.role in PICTURE_ROLES and bool(options.resize or options.mode)
    if is_redrawn:
        field = _redrawn(name, field, mode, options.resize)

    def redraw(pixels: Array) -> Array:
        """In the order in which a file's pixels are changed."""
        if mode:
            pixels = in_mode(pixels if (given.axes or "").endswith("C") else pixels[..., None], mode)
        pixels = cast(pixels, np.dtype(field.dtype), round_floats=True)
        return resized(pixels, field.axes, options.resize, resampling(field.role, options))

    def change(values: Any, rows: Indices) -> Any:
        try:
            values = list(map(redraw, values)) if is_redrawn else cast_values(values, np.dtype(field.dtype))
        except DataError as error:
            raise DataError(f"field {name!r}, among samples {rows.min()} to {rows.max()}: {error}") from None
        return values if varies(field) else np.asarray(values)

    return array.changed(field, change)


def _redrawn(name: str, field: Field, mode: str | None, target: int | tuple[int, int] | None) -> Field:
    if field.axes is None or not {"Y", "X"} <= set(field.axes):
        raise DataError(f"the axes of {name!r} are not known, so --resize and --mode do not apply")
    sizes = dict(zip(field.axes, field.shape, strict=True))
    if mode:
        if "C" in field.axes[:-1] or sizes.pop("C", 1) not in (1, 3, 4):
            raise DataError(f"the channels of {name!r} are not colours, so --mode does not apply")
        sizes |= {"C": 3} if mode == "RGB" else {}
    if target:
        is_known = not isinstance(target, int) or None not in (sizes["Y"], sizes["X"])
        new = resized_size(sizes["Y"] or 1, sizes["X"] or 1, target) if is_known else (None, None)
        sizes |= dict(zip("YX", new, strict=True))
    return replace(field, shape=tuple(sizes.values()), axes="".join(sizes))
