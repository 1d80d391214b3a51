"""A grid of samples from across a store."""

from dataclasses import replace

import numpy as np
from PIL import Image

from chunkstore.core import DataError
from chunkstore.fields import Table
from chunkstore.previews import draw_samples, spread_indices
from chunkstore.transforms import Batch, BatchRng, specs_of

CELLS = 24
VOLUME_CELLS = 3


def draw_grid(table: Table, name: str) -> Image.Image:
    """Draw the field `name` with its annotations. Other images and large arrays are not read."""
    if not table.length:
        raise DataError(f"{table.name} holds no samples")
    field = table.fields[name]
    columns = {
        each: column
        for each, column in table.columns.items()
        if column.field.role in ("mask", "boxes", "keypoints") or len(column.field.shape) < 2
    }
    columns[name] = replace(table.columns[name], field=replace(field, role="mask" if field.role == "mask" else "image"))
    table = replace(table, columns=columns)
    is_volume = "Z" in (field.axes or "") and field.shape[(field.axes or "").index("Z")] != 1
    indices = spread_indices(table.length, CELLS // VOLUME_CELLS if is_volume else CELLS)
    specs, rng = specs_of(table.fields), BatchRng(0)
    batches = (Batch.of(table.read(one, lazy=True), specs, one, one, rng) for one in np.split(indices, len(indices)))
    return draw_samples(batches, table.fields, name=name)
