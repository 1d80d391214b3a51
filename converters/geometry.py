"""The fields `affine` and `spacing`, which say where the voxels of each sample's first image lie."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkstore.core import Field, Indices, UsageError, resized_size, traits_of, with_traits
from chunkstore.images import Grid, Known
from converters.labels import Naming, Values
from converters.layouts import Samples
from converters.pictures import PictureFiles, has_coordinates
from converters.plan import Feed

SHAPES = {"affine": (4, 4), "spacing": (3,)}


def named(samples: Samples, naming: Naming) -> dict[str, str | None]:
    """The final names of those that no label has taken. Only headers will tell whether there are such fields."""
    options = samples.options
    return {
        kind: naming.final(kind, is_label=False) if kind in options.drop or kind in options.rename else kind
        for kind in SHAPES
        if samples.files and kind not in naming.taken
    }


def planned(
    samples: Samples, names: Mapping[str, str | None], first: PictureFiles, naming: Naming, stored: Mapping[str, Field]
) -> dict[str, Feed]:
    feeds, sound = dict[str, Feed](), [row for row, header in enumerate(first.headers) if header]
    grids = {row: header.place for row, header in enumerate(first.headers) if header and header.place}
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
        if lacking := [row for row in sound if row not in known]:
            samples.report.note(
                f"some images ({len(lacking):,}, such as {samples.files[lacking[0]]}) state no {kind}, so theirs is NaN"
            )
        field = with_traits(Field("float64", SHAPES[kind], "other"), geometry=kind)
        feeds[naming.claim(name)] = Values(field, values)
    return feeds


def _value(kind: str, grid: Grid) -> Any:
    return grid.affine if kind == "affine" else grid.steps[::-1]


def check_labels(samples: Samples, labels: Mapping[str, Field]) -> None:
    """--orient and --spacing move pictures alone."""
    options = samples.options
    if moved := [name for name, field in labels.items() if field.role in ("boxes", "keypoints")]:
        options.refuse(["orient", "spacing"], f"would move the pictures without {moved[0]!r}; --drop that first")
    if options.rle:
        options.refuse(["orient", "spacing"], "would move the pictures without the masks of --rle")
    if (options.orient or options.spacing) and has_coordinates(labels):
        samples.report.note("--orient and --spacing change no label; any coordinates stay in source voxels")


def following_resize(
    feeds: Mapping[str, Feed], sizes: Indices, target: int | tuple[int, int] | None
) -> dict[str, Feed]:
    """`sizes` has the height and width of each sample's first image."""
    return {
        name: _resized(feed, sizes, target) if target and traits_of(feed.field).geometry else feed
        for name, feed in feeds.items()
    }


def _resized(feed: Feed, sizes: Indices, target: int | tuple[int, int]) -> Feed:
    def change(values: Any, rows: Indices) -> Any:
        ratios = np.ones((len(rows), 3))  # Along x, y and z.
        ratios[:, 1::-1] = sizes[rows] / np.reshape(
            [resized_size(height, width, target) for height, width in sizes[rows].tolist()], (-1, 2)
        )
        values = np.array(values, feed.field.dtype)
        if traits_of(feed.field).geometry == "spacing":
            values *= ratios[:, ::-1]
        else:  # The picture's edges stay where they are, so the centre of its first voxel moves.
            values[:, :, 3] += np.einsum("nij,nj->ni", values[:, :, :3], (ratios - 1) / 2)
            values[:, :, :3] *= ratios[:, None]
        return values

    return feed.changed(feed.field, change)
