"""Converting boxes to x, y, width, height in pixels, and detecting boxes that are in another format."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, Field, Indices, UsageError, itemize, shape_text, varies, with_metadata
from converters.labels import Naming, cast_values
from converters.layouts import Samples
from converters.plan import ColumnSource

SLACK_PIXELS = 0.5  # Annotation tools round each number apart, so a box at the edge may pass it a little.
SLACK_FRACTION = 0.01
FITTING_SHARE = 0.9  # The share of boxes that must fit as xyxy to suspect that format. Real sets have a few bad ones.

_CORNER = re.compile(r"(.*?)([xy])[ _-]?(min|max)", re.I)
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.I)


def corner_columns(fields: Mapping[str, Field]) -> list[str]:
    """The columns xmin, ymin, xmax and ymax, in any spelling. Empty unless there is exactly one numeric set."""
    matches = [match for name in fields if (match := _CORNER.fullmatch(name))]
    names = {f"{match[2]}{match[3]}".lower(): match[0] for match in matches}
    is_one_set = len(matches) == len(names) == 4 and len({match[1] for match in matches}) == 1
    columns = [names[corner] for corner in ("xmin", "ymin", "xmax", "ymax")] if is_one_set else []
    return columns if all(str(fields[name].dtype) not in ("text", "json", "bool") for name in columns) else []


def as_boxes(
    columns: Mapping[str, ColumnSource], keys: Sequence[str], form: str, naming: Naming
) -> tuple[str, dict[str, ColumnSource]]:
    """Replace `keys` (one column or four) by a column of xywh boxes. Returns its name and all the columns."""
    if missing := [key for key in keys if key not in columns]:
        raise UsageError(f"--boxes finds no field {missing[0]!r}; the fields are {itemize(map(repr, columns), 20)}")
    parts = [columns[key] for key in keys]
    given = _stack_columns(parts, keys) if len(keys) > 1 else _parse_boxes(parts[0], keys[0])
    if len(keys) == 1 and given.field.role == "boxes":
        name = keys[0]
    elif (name := naming.claim_final("boxes") or "") == "":
        raise UsageError(f"--drop boxes finds none yet; drop {itemize(map(repr, keys))} instead")
    dtype = naming.dtype(name, "boxes") or given.field.dtype
    is_exact = np.dtype(dtype).kind == "f" or form != "cxcywh" or naming.dtype(name, "boxes") is not None
    field = replace(given.field, dtype=np.dtype(dtype if is_exact else float), role="boxes", axes=None)

    def change(values: Any, rows: Indices) -> Any:
        try:
            boxes = cast_values([_as_xywh(np.asarray(each, float), form) for each in values], np.dtype(field.dtype))
        except DataError as error:
            raise DataError(f"{name!r} cannot be stored as {field.dtype}: {error}; see --dtype") from None
        return boxes if varies(field) else np.array(boxes)

    marks = [f"{key}.valid" for key in keys]
    kept = {key: column for key, column in columns.items() if key not in (*keys, *marks)}
    if present := [columns[key] for key in marks if key in columns]:
        kept[f"{name}.valid"] = _combine(present, present[0].field, lambda flags: np.all(flags, axis=0))
    return name, {name: given.transform(field, change)} | kept


def _as_xywh(boxes: Array, form: str) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    corner = first - second / 2 if form == "cxcywh" else first
    return np.concatenate([corner, second - first if form == "xyxy" else second], axis=-1)


def _combine(columns: Sequence[ColumnSource], field: Field, combine: Callable[[Any], Any]) -> ColumnSource:
    def change(values: Any, rows: Indices) -> Any:
        combined = list(map(combine, zip(values, *(column.take(rows) for column in columns[1:]), strict=True)))
        return combined if varies(field) else np.array(combined)

    return columns[0].transform(field, change)


def _stack_columns(columns: Sequence[ColumnSource], keys: Collection[str]) -> ColumnSource:
    fields = [column.field for column in columns]
    if len({field.shape for field in fields}) > 1 or any(isinstance(field.dtype, str) for field in fields):
        raise DataError(f"{itemize(map(repr, keys))} are not numbers of one shape, so they cannot become boxes")
    dtype = np.result_type(*(field.dtype for field in fields))
    field = replace(fields[0], dtype=dtype, shape=(*(fields[0].shape or (1,)), 4))
    return _combine(columns, field, lambda parts: np.atleast_2d(np.stack(parts, axis=-1)))


def _parse_boxes(column: ColumnSource, key: str) -> ColumnSource:
    """A column of boxes as numbers. Text is parsed, since a table holds its lists as text."""
    if not isinstance(column.field.dtype, str):
        if column.field.shape[-1:] != (4,):
            raise DataError(f"--boxes needs four numbers for each box, and {key!r} is {shape_text(column.field.shape)}")
        return column

    def parse(value: Any) -> Array:
        numbers = _NUMBER.findall(text := str(value or ""))
        if len(numbers) % 4 or "{" in text:
            raise DataError(f"--boxes needs four numbers for each box, and {key!r} holds {value!r:.60}")
        return np.array(numbers, float).reshape(-1, 4)

    field = with_metadata(replace(column.field, dtype=np.dtype(float), shape=(None, 4)), geometry=None)
    return column.transform(field, lambda values, rows: list(map(parse, values)))


def are_fractions(values: Array) -> bool:
    known = values[np.isfinite(values)]
    return bool((np.abs(known) <= 1 + SLACK_FRACTION).all() and (known % 1).any())


def check_boxes(name: str, boxes: Array, rows: Indices, sizes: Array, is_stated: bool, samples: Samples) -> None:
    """Check that boxes lie in their images. `rows` and `sizes` are per box; `is_stated` means the format is known."""
    low, sides = np.hsplit(boxes, 2)

    def fit(high: Array) -> Array:
        return np.asarray(((low >= -SLACK_PIXELS) & (high >= low) & (high <= sizes + SLACK_PIXELS)).all(axis=1))

    strays = np.flatnonzero(~fit(low + sides))
    if not len(strays):
        return
    row, (width, height) = rows[strays[0]], sizes[strays[0]].tolist()
    where = samples.files[row] if samples.files else f"sample {row}"
    example = f"{boxes[strays[0]].tolist()} of {where}, which is {height} high and {width} wide"
    if not is_stated and 2 * len(strays) > len(boxes) and fit(sides).mean() >= FITTING_SHARE:
        raise DataError(
            f"as x, y, width, height, most of {name!r} leave their images, such as {example}, and as two corners they "
            f"fit; say which they are with --boxes {name}=xyxy or --boxes {name}=xywh"
        )
    is_elsewhere = ((low > sizes) | (low + sides < 0)).any(axis=1)
    if is_stated and not samples.options.boxes and 2 * is_elsewhere.sum() > len(boxes):
        raise DataError(
            f"the columns xmin to ymax cannot be pixels, since most lie beside their images, such as {example}; "
            "--rename one of them to keep all four as they are, or name the four in --boxes A,B,C,D=xyxy"
        )
    samples.report.note(
        f"some boxes ({len(strays):,}) lie outside their image or have a negative size, and are kept as they are, "
        f"such as {example}"
    )
