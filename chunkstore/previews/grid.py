"""A grid of samples as one image."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from chunkstore.core import Array, DataError, Field, Indices, itemize, printable
from chunkstore.pixels import LazyImages
from chunkstore.previews.annotations import draw_boxes, draw_points_and_polygons, tint
from chunkstore.previews.captions import describe_labels
from chunkstore.previews.panels import Panel, Specs, Values, make_panels
from chunkstore.previews.undoing import restore_bytes
from chunkstore.transforms import Batch

COLUMNS = 6
MAX_COLUMNS = 12  # Up to this many panels of one sample stay in one row.
CELL = 256  # Pixels, as are the next two.
MARGIN = 6
LINE = 15
CAPTION_LINES = 3
MASK_OPACITY = 0.25
STRETCH_PERCENTILES = (0.5, 99.5)  # A few hot pixels must not darken the rest.


def spread_indices(length: int, count: int) -> Indices:
    """Evenly spaced indices, so that a store that is sorted by class shows every class."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(np.int64)


def draw_samples(
    batches: Iterable[Batch], fields: Mapping[str, Field], transforms: Sequence[Any] = (), name: str | None = None
) -> Image.Image:
    """Draw batches that have been through `transforms`, from a store with `fields`. `name` picks one image field."""
    groups: list[list[Panel]] = []
    captions: list[list[str]] = []
    for number, values, specs in itertools.chain.from_iterable(map(_split_samples, batches)):
        names = [name] if name else _choose_fields(specs)
        groups.append([panel for each in names for panel in make_panels(each, values, specs)])
        for at, panel in enumerate(groups[-1]):
            file = str(values.get("path", "")).rpartition("/")[2] if not at else ""
            title = "  ".join(filter(None, [f"#{number}", panel.name if len(names) > 1 else "", panel.title, file]))
            captions.append([title, *(() if at else describe_labels(values, specs, fields))])
    panels = list(itertools.chain(*groups))
    for panel in panels:
        stored = fields.get(panel.name) or fields.get(panel.name.rpartition(".")[0])
        if stored and stored.dtype == np.uint8:
            panel.pixels = restore_bytes(panel.pixels, transforms)
    # Transformed images share one contrast stretch, since separate ones would hide changes of brightness.
    alike = {each.name: [other for other in panels if other.name == each.name] for each in panels if transforms}
    shared = {each: _find_range(own) for each, own in alike.items()}
    cells = [_draw_cell(each, shared.get(each.name), fields, transforms) for each in panels]
    return _lay_out(cells, captions, _count_columns(len(groups), len(groups[0])))


def _split_samples(batch: Batch) -> Iterator[tuple[int, Values, Specs]]:
    batch.make_arrays(("image", "mask", "boxes", "keypoints"))
    for row, number in enumerate(batch.numbers.tolist()):
        columns = batch.columns.items()
        values = {name: each[row : row + 1] if isinstance(each, LazyImages) else each[row] for name, each in columns}
        yield number, values, batch.specs


def may_be_image(role: str | None, shape: Sequence[int | None] | None) -> bool:
    """The arrays of another tool's store have no roles, so their shapes decide."""
    return role in ("image", "mask", None) and len(shape or ()) > 1


def _choose_fields(specs: Specs) -> list[str]:
    """The images; or else a mask, or the first field that could be an image."""
    images = [name for name, spec in specs.items() if spec.role in ("image", "target")]
    others = [name for name, spec in specs.items() if may_be_image(spec.role, spec.shape)]
    if not images and not others:
        raise DataError(f"there is no image to show; the fields are {itemize(map(repr, specs), 12)}")
    return images or others[:1]


def _count_columns(samples: int, panels_each: int) -> int:
    if panels_each > 1:
        return min(panels_each * max(1, min(samples, COLUMNS // panels_each)), MAX_COLUMNS)
    return min(samples, next((count for count in range(COLUMNS, 3, -1) if samples % count == 0), COLUMNS))


def _to_floats(panel: Panel) -> Array:
    """Its pixels as floats, with NaN where there is no data."""
    pixels, nodata = panel.pixels, panel.specs[panel.name].nodata
    values = (np.abs(pixels) if pixels.dtype.kind == "c" else pixels).astype(np.float64)
    return values if nodata is None else np.where(pixels == nodata, np.nan, values)


def _find_range(panels: Sequence[Panel]) -> Array:
    """For each of three channels, the values that are shown as black and as full."""
    ranges = np.tile([0.0, 1.0], (3, 1))
    stretched = [_to_floats(each) for each in panels if each.pixels.dtype != np.uint8]
    for channel in range(3):
        planes = [each[..., channel].ravel() for each in stretched if channel < each.shape[2]]
        values = np.concatenate([[], *planes])
        if len(finite := values[np.isfinite(values)]):
            low, high = np.percentile(finite, STRETCH_PERCENTILES)
            ranges[channel] = (low, high) if low < high else (finite.min(), finite.max())
    return ranges


def _to_rgb(panel: Panel, ranges: Array | None) -> Array:
    """The panel as 8-bit RGB. Any dtype but uint8 gets a contrast stretch, and missing values are black."""
    channels = {1: [0, 0, 0], 2: [0, 1, 0]}.get(panel.pixels.shape[2], [0, 1, 2])
    values = _to_floats(panel)[..., channels]
    if panel.pixels.dtype != np.uint8:
        low, high = (_find_range([panel]) if ranges is None else ranges)[channels].T
        values = (values - low) / np.where(high > low, high - low, 1) * 255
    return np.asarray(np.nan_to_num(values).clip(0, 255), np.uint8)


def _draw_cell(
    panel: Panel, ranges: Array | None, fields: Mapping[str, Field], transforms: Sequence[Any]
) -> Image.Image:
    if not panel.pixels.size:
        return Image.new("RGB", (1, 1))
    height, width = panel.size[0] * panel.pixel_ratio, panel.size[1]
    scale, is_mask = CELL / max(height, width), panel.specs[panel.name].role == "mask"
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    cell = Image.fromarray(np.zeros((1, 1, 3), np.uint8) if is_mask else _to_rgb(panel, ranges))
    cell = cell.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS)
    for mask in panel.masks:
        cell = tint(cell, mask, 1.0 if is_mask else MASK_OPACITY)
    draw = ImageDraw.Draw(cell)
    draw.font = ImageFont.load_default(12)
    draw_points_and_polygons(draw, panel, scale)
    draw_boxes(draw, panel, scale, fields, transforms)
    return cell


def _lay_out(cells: Sequence[Image.Image], captions: Sequence[Sequence[str]], columns: int) -> Image.Image:
    width, height = CELL + MARGIN, CELL + MARGIN + LINE * CAPTION_LINES
    rows = math.ceil(len(cells) / columns)
    sheet = Image.new("RGB", (columns * width + MARGIN, rows * height + MARGIN), (32, 32, 32))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for position, (cell, caption) in enumerate(zip(cells, captions, strict=True)):
        left, top = MARGIN + position % columns * width, MARGIN + position // columns * height
        sheet.paste(cell, (left + (CELL - cell.width) // 2, top + CELL - cell.height))
        for line, text in enumerate(printable(each[:120]) for each in caption[:CAPTION_LINES]):
            while draw.textlength(text, font) > CELL:
                text = text[:-4] + "..."
            draw.text((left, top + CELL + 1 + line * LINE), text, "white", font)
    return sheet
