"""A grid of samples as a picture, with their labels, masks, boxes, polygons and keypoints."""

import colorsys
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from chunkstore.core import Array, DataError, Field, default_axes, printable
from chunkstore.fields import Table
from chunkstore.inspection.centres import sample_to_show
from chunkstore.inspection.outlines import draw_outlines, is_drawn
from chunkstore.inspection.sections import PLANES, Section, is_volume, sections

CELLS = 24
COLUMNS = 6
CELL = 256  # Pixels, as are the next two.
MARGIN = 6
LINE = 15
CAPTION_LINES = 3
MASK_OPACITY = 0.25
STRETCH_PERCENTILES = (0.5, 99.5)  # A few hot pixels must not darken the rest.


def draw_grid(table: Table, name: str) -> Image.Image:
    """`name` is the field to show. Samples are spread over the store, so that a sorted one shows all its classes."""
    if not table.length:
        raise DataError(f"{table.name} holds no samples")
    views = len(PLANES) if is_volume(table.fields[name]) else 1
    indices = np.linspace(0, table.length - 1, min(CELLS // views, table.length)).round().astype(np.int64).tolist()
    count = len(indices) * views
    columns = min(count, COLUMNS if count > 9 else 3)
    width, height = CELL + MARGIN, CELL + MARGIN + LINE * CAPTION_LINES
    sheet = Image.new("RGB", (columns * width + MARGIN, math.ceil(count / columns) * height + MARGIN), (32, 32, 32))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    shown = [
        each
        for each, field in table.fields.items()
        if each == name or field.role in ("mask", "boxes") or len(field.shape) < 2 or is_drawn(each, field)
    ]
    cells = ((index, section) for index in indices for section in _views(table.of(shown), index, name))
    for position, (index, (sample, fields, stretch, place)) in enumerate(cells):
        cell = _cell(sample, fields, name, font, stretch)
        left, top = MARGIN + position % columns * width, MARGIN + position // columns * height
        sheet.paste(cell, (left + (CELL - cell.width) // 2, top + CELL - cell.height))
        caption = _caption(f"{place} #{index}".strip(), sample, fields)
        for line, text in enumerate(caption[: 1 if position % views else None]):
            while draw.textlength(text, font) > CELL:
                text = text[:-4] + "..."
            draw.text((left, top + CELL + 1 + line * LINE), text, "white", font)
    return sheet


def _views(table: Table, index: int, name: str) -> Iterator[Section]:
    if is_volume(table.fields[name]):
        yield from sections(table, index, name)
    else:
        sample, is_cut = sample_to_show(table, index)
        yield Section(sample, table.fields, place="centre of" * is_cut)


def _plane(pixels: Array, field: Field) -> Array:
    """Height, width and channels: a stack by its middle picture."""
    axes = field.axes or default_axes(pixels.shape) or ""
    if not {"Y", "X"} <= set(axes):  # The last two are the likeliest, and three before them are likely colours.
        pixels = np.atleast_2d(pixels)
        has_channels = pixels.ndim > 3 and pixels.shape[-1] <= 4
        axes = (
            "CYX"
            if pixels.ndim == 3 and pixels.shape[0] == 3
            else ("YXC" if has_channels else "YX").rjust(pixels.ndim, "Z")
        )
    pixels = pixels[
        tuple(slice(None) if axis in "YXC" else size // 2 for axis, size in zip(axes, pixels.shape, strict=True))
    ]
    kept = [axis for axis in axes if axis in "YXC"]
    return np.atleast_3d(pixels.transpose([kept.index(axis) for axis in "YXC" if axis in kept]))


def _visible(plane: Array, nodata: float | None) -> Array:
    """Eight-bit RGB. Other types are stretched, each channel by itself. Missing values are black."""
    if nodata is not None:
        plane = np.where(plane == nodata, 0 if plane.dtype == np.uint8 else np.float64("nan"), plane)
    if plane.dtype != np.uint8:
        values = np.abs(plane) if plane.dtype.kind == "c" else plane
        plane = np.stack(
            [_stretched(values[..., channel].astype(np.float64)) for channel in range(min(3, plane.shape[2]))], axis=-1
        )
    channels = {1: [0, 0, 0], 2: [0, 1, 0]}.get(plane.shape[2], [0, 1, 2])
    return plane[..., channels]


def _stretched(values: Array) -> Array:
    finite = values[np.isfinite(values)]
    if not finite.size:
        return np.zeros(values.shape, np.uint8)
    low, high = np.percentile(finite, STRETCH_PERCENTILES)
    if low == high:
        low, high = finite.min(), finite.max()
    return np.asarray(np.nan_to_num((values - low) / ((high - low) or 1)).clip(0, 1) * 255, np.uint8)


def _colour(number: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(
        (0.15 + number * 0.618034) % 1, 0.85, 1
    )  # The golden ratio spreads hues best.
    return round(255 * red), round(255 * green), round(255 * blue)


def _cell(sample: dict[str, Any], fields: Mapping[str, Field], name: str, font: Any, stretch: float) -> Image.Image:
    plane = _plane(sample[name], fields[name])
    if not plane.size:
        return Image.new("RGB", (1, 1))
    scale = CELL / max(plane.shape[0] * stretch, plane.shape[1])
    size = (max(1, round(plane.shape[1] * scale)), max(1, round(plane.shape[0] * stretch * scale)))
    is_mask = fields[name].role == "mask"
    step = max(1, int(0.25 / scale / max(stretch, 1)))  # Spares stretching pixels that cannot show.
    pixels = np.zeros((1, 1, 3), np.uint8) if is_mask else _visible(plane[::step, ::step], fields[name].nodata)
    cell = Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS)
    for other, value in sample.items():
        if fields[other].role == "mask" and (other == name or not is_mask):
            mask = _plane(value, fields[other])
            if mask.shape[:2] == plane.shape[:2]:
                mask = np.where(mask == fields[other].nodata, 0, mask) if fields[other].nodata else mask
                cell = _with_mask(cell, mask[..., 0], 1.0 if is_mask else MASK_OPACITY)
    draw = ImageDraw.Draw(cell)
    draw_outlines(draw, sample, fields, plane.shape[:2], scale, _colour)
    for boxes in (
        value for other, value in sample.items() if fields[other].role == "boxes" and value.shape[-1:] == (4,)
    ):
        boxes = boxes.reshape(-1, 4) * scale
        named = next(
            (each for each in sample if fields[each].classes and np.shape(sample[each]) == (len(boxes),)), None
        )
        for number, (left, top, width, height) in enumerate(boxes.tolist()):
            if math.isfinite(left + top) and 0 <= width < math.inf and 0 <= height < math.inf:
                colour = _colour(int(sample[named][number]) if named else 0)
                draw.rectangle((left, top, left + width, top + height), outline=colour)
                if named:
                    draw.text(
                        (left + 2, top),
                        _class_name(sample[named][number], fields[named]),
                        colour,
                        font,
                        stroke_width=1,
                        stroke_fill="black",
                    )
    return cell


def _with_mask(cell: Image.Image, mask: Array, opacity: float) -> Image.Image:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(mask.shape, cell.size[::-1], strict=True)
    )
    mask = np.nan_to_num(mask[np.ix_(rows, columns)].real.astype(np.float64))
    values, which = np.unique(mask, return_inverse=True)
    colours = np.array([_colour(int(value % 4096)) for value in values.tolist()])[which.reshape(mask.shape)]
    padded = np.pad(mask, 1, "edge")
    edge = (
        (padded[2:, 1:-1] != mask)
        | (padded[:-2, 1:-1] != mask)
        | (padded[1:-1, 2:] != mask)
        | (padded[1:-1, :-2] != mask)
    )
    weight = (np.where(edge, 1.0, opacity) * (mask != 0))[..., None]
    return Image.fromarray((np.asarray(cell) * (1 - weight) + colours * weight).astype(np.uint8))


def _class_name(index: int, field: Field) -> str:
    names = field.classes or ()
    return printable(names[index]) if 0 <= index < len(names) else str(index)


def _caption(title: str, sample: dict[str, Any], fields: Mapping[str, Field]) -> list[str]:
    def text(name: str) -> str:
        value = sample[name]
        if fields[name].classes is not None:
            return ", ".join(dict.fromkeys(_class_name(each, fields[name]) for each in np.ravel(value).tolist()))
        return (
            value
            if isinstance(value, str)
            else ", ".join(
                f"{each:.4g}" if isinstance(each, float) else str(each) for each in np.ravel(value)[:8].tolist()
            )
        )

    names = [
        name
        for name in sample
        if name != "path"
        and fields[name].role in (None, "other")
        and len(fields[name].shape) < 2
        and str(fields[name].dtype) != "json"
    ]
    names.sort(key=lambda name: (fields[name].classes is None and name.lower() != "label", None in fields[name].shape))
    lines = [
        f"{title}  {str(sample.get('path', '')).rpartition('/')[2]}",
        *(f"{name}: {text(name)}" for name in names[: CAPTION_LINES - 1]),
    ]
    return [printable(line[:120]) for line in lines]
