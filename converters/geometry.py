"""The fields `affine` and `spacing` of each sample's first image, and how options change its voxel grid."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import Array, Field, UsageError, metadata_of, resized_size, with_metadata
from chunkstore.formats import SOURCE_AFFINE, SOURCE_SHAPE, Known
from chunkstore.transforms import Move
from converters.images import Header, ImageField
from converters.labels import Naming, Values
from converters.layouts import Samples
from converters.options import Options
from converters.plan import ColumnSource

FIELDS = {
    "affine": with_metadata(Field("float64", (4, 4), "other"), geometry="affine"),
    "spacing": with_metadata(Field("float64", (3,), "other"), geometry="spacing"),
    SOURCE_AFFINE: Field("float64", (4, 4), "other"),
    SOURCE_SHAPE: Field("int64", (3,), "other"),
}
DECIMALS = 12  # Rounding makes the matrix of a flip or a transposition exact.


def name_fields(samples: Samples, naming: Naming) -> dict[str, str | None]:
    """Name the geometry fields that no label's name shadows. The headers later decide which of them exist."""
    options = samples.options
    return {
        kind: naming.final_name(kind, is_label=False) if kind in options.drop or kind in options.rename else kind
        for kind in FIELDS
        if samples.files and kind not in naming.taken
    }


def plan_fields(
    samples: Samples, names: Mapping[str, str | None], first: ImageField, naming: Naming, stored: Mapping[str, Field]
) -> dict[str, ColumnSource]:
    columns, headers = dict[str, ColumnSource](), first.headers
    with_grid = np.flatnonzero(headers.tabulate(lambda header: header.grid is not None))
    stated = dict(zip(with_grid.tolist(), map(_read_geometry, headers.take(with_grid)), strict=True))
    for kind, name in names.items():
        field, is_of_source = FIELDS[kind], kind in (SOURCE_AFFINE, SOURCE_SHAPE)
        known = {row: values[kind] for row, values in stated.items() if kind in values}
        if is_of_source and not (stored or describe_move(samples.options)):
            known = {}
        if name != kind and not known and not stored:
            option = "rename" if name else "drop"
            raise UsageError(f"--{option} {kind} finds nothing to apply to, since no image states one")
        is_stored = name in stored and (is_of_source or metadata_of(stored[name or ""]).geometry == kind)
        if name is None or not (is_stored if stored else known):
            continue
        values = np.full((len(samples), *(size or 0 for size in field.shape)), 0 if kind == SOURCE_SHAPE else np.nan)
        for row, value in known.items():
            values[row] = value
        if not is_of_source and (lacking := [row for row, each in enumerate(headers) if each and row not in known]):
            samples.report.note(
                f"some images ({len(lacking):,}, such as {samples.files[lacking[0]]}) state no {kind}, so theirs is NaN"
            )
        columns[naming.claim(name)] = Values(field, values)
    return columns


def source_grid(columns: Mapping[str, ColumnSource], first: ImageField) -> dict[str, ColumnSource]:
    """The fields that record the grid of arrays before --resize. Empty if an earlier grid is already recorded."""
    affine = next((column for column in columns.values() if metadata_of(column.field).geometry == "affine"), None)
    if affine is None or SOURCE_AFFINE in columns or SOURCE_SHAPE in columns:
        return {}
    axes = first.field.axes or ""
    shapes = first.headers.tabulate(lambda each: [(*each.shape, 1)[axes.find(axis)] for axis in "ZYX"], [1, 1, 1])
    return {
        SOURCE_AFFINE: replace(affine, field=FIELDS[SOURCE_AFFINE]),
        SOURCE_SHAPE: Values(FIELDS[SOURCE_SHAPE], shapes),
    }


def _read_geometry(header: Header) -> dict[str, Any]:
    assert header.grid is not None
    grid, source = header.grid, header.move.sources[0] if header.move else header.grid
    located = {"affine": grid.affine, SOURCE_AFFINE: source.affine, SOURCE_SHAPE: source.shape[::-1]}
    return {"spacing": grid.steps[::-1], **(located if grid.known > Known.SPACING else {})}


def matrix_between(old_affine: Array, new_affine: Array) -> Array:
    """The matrix from one grid's x, y, z to another's, with the origin at a corner. Affines may be stacked."""
    matrix = np.linalg.solve(new_affine, old_affine)
    matrix[..., :3, 3] += (1 - matrix[..., :3, :3].sum(axis=-1)) / 2  # An affine counts from the first voxel's centre.
    return matrix.round(DECIMALS)


def describe_move(options: Options) -> str | None:
    """A phrase for messages, naming the option that moves the images' pixels. None if no option does."""
    if options.rle:
        options.refuse(["orient", "spacing"], "would move the images without the masks of --rle")
    given = [name for name in ("orient", "spacing", "resize") if getattr(options, name)]
    return f"--{given[0]} moves the images" if given else None


def image_moves(first: ImageField, options: Options) -> tuple[Move, Move]:
    """Two transforms to each sample's stored image: from the source image, and from the image before --resize."""
    sizes = first.sizes()
    new = [resized_size(height, width, options.resize) for height, width in sizes.tolist()] if options.resize else sizes
    resize = Move.scaling(sizes[:, ::-1], np.reshape(new, (-1, 2))[:, ::-1])
    if not (options.orient or options.spacing):
        return resize, resize
    matrices, old_sizes = resize.matrices.copy(), resize.old_sizes.copy()
    for row, header in enumerate(first.headers):
        if header and header.move:
            source = header.move.sources[0]
            matrices[row] = matrices[row] @ matrix_between(source.affine, header.move.target.affine)
            old_sizes[row] = source.shape[:2]
    return Move(matrices, old_sizes, resize.new_sizes), resize
