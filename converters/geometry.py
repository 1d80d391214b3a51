"""Where the voxels of each sample's first image lie: the fields `affine` and `spacing`, and how options move them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkstore.core import Field, UsageError, resized_size, traits_of, with_traits
from chunkstore.formats import Known, VoxelGrid
from chunkstore.transforms import Move
from converters.labels import Naming, Values
from converters.layouts import Samples
from converters.options import Options
from converters.pictures import ImageField
from converters.plan import Feed

SHAPES = {"affine": (4, 4), "spacing": (3,)}
DECIMALS = 12  # So that a flip or a transposition is exactly that.


def named(samples: Samples, naming: Naming) -> dict[str, str | None]:
    """The final names of those that no label has taken. Only headers will tell whether there are such fields."""
    options = samples.options
    return {
        kind: naming.final(kind, is_label=False) if kind in options.drop or kind in options.rename else kind
        for kind in SHAPES
        if samples.files and kind not in naming.taken
    }


def planned(
    samples: Samples, names: Mapping[str, str | None], first: ImageField, naming: Naming, stored: Mapping[str, Field]
) -> dict[str, Feed]:
    feeds, headers = dict[str, Feed](), first.headers
    placed = np.flatnonzero(headers.tabulate(lambda header: header.place is not None))
    grids = {row: header.place for row, header in zip(placed.tolist(), headers.take(placed), strict=True)}
    for kind, name in names.items():
        known = {row: grid for row, grid in grids.items() if kind == "spacing" or grid.known > Known.SPACING}
        if name != kind and not known and not stored:
            option = "rename" if name else "drop"
            raise UsageError(f"--{option} {kind} finds nothing to apply to, since no image states one")
        is_stored = name in stored and traits_of(stored[name or ""]).geometry == kind
        if name is None or not (is_stored if stored else known):
            continue
        values = np.full((len(samples), *SHAPES[kind]), np.nan)
        for row, grid in known.items():
            values[row] = _value(kind, grid)
        if lacking := [row for row, header in enumerate(headers) if header and row not in known]:
            samples.report.note(
                f"some images ({len(lacking):,}, such as {samples.files[lacking[0]]}) state no {kind}, so theirs is NaN"
            )
        field = with_traits(Field("float64", SHAPES[kind], "other"), geometry=kind)
        feeds[naming.claim(name)] = Values(field, values)
    return feeds


def _value(kind: str, grid: VoxelGrid) -> Any:
    return grid.affine if kind == "affine" else grid.steps[::-1]


def moving_option(options: Options) -> str | None:
    """What makes the stored images' pixels other than the source's."""
    if options.rle:
        options.refuse(["orient", "spacing"], "would move the images without the masks of --rle")
    given = [name for name in ("orient", "spacing", "resize") if getattr(options, name)]
    return f"--{given[0]} moves the images" if given else None


def image_moves(first: ImageField, options: Options) -> tuple[Move, Move]:
    """From each sample's first image to the stored one; and the last part of that, which --resize makes."""
    sizes = first.sizes()
    new = [resized_size(height, width, options.resize) for height, width in sizes.tolist()] if options.resize else sizes
    resize = Move.scaling(sizes[:, ::-1], np.reshape(new, (-1, 2))[:, ::-1])
    if not (options.orient or options.spacing):
        return resize, resize
    matrices, old_sizes = resize.matrices.copy(), resize.old_sizes.copy()
    for row, header in enumerate(first.headers):
        if header and header.move:
            source = header.move.sources[0]
            matrix = np.linalg.solve(header.move.target.affine, source.affine)
            matrix[:3, 3] += (1 - matrix[:3, :3].sum(axis=1)) / 2  # An affine counts from the first voxel's centre.
            matrices[row], old_sizes[row] = matrices[row] @ matrix.round(DECIMALS), source.shape[:2]
    return Move(matrices, old_sizes, resize.new_sizes), resize
