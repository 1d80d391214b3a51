"""Parts of samples: one region for `Dataset.read`, or the covering windows for `Dataset.tiles`."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from chunkstore.core import IMAGE_ROLES, ORIGINAL_SIZE, DataError, Field, Indices, UsageError, itemize, metadata_of
from chunkstore.datasets.opening import FieldChoice, parse_field_choice
from chunkstore.datasets.shapes import read_shapes
from chunkstore.datasets.view import Derived, ReadProfile, StorageSettings, View
from chunkstore.transforms import (
    Batch,
    BatchRng,
    ChannelsFirst,
    Clip,
    Normalize,
    Standardize,
    Transform,
    check_fill,
    cut_windows,
    extent_of,
    specs_of,
    take_rows,
    window_fields,
)

SAMPLE, START = "tile.sample", "tile.start"
VALUE_TRANSFORMS = (ChannelsFirst, Clip, Normalize, Standardize)


def lazy_batch(view: View, indices: Indices, check: bool | None = None) -> Batch:
    """A batch whose images are not read yet. A sample that is asked for several times is read once."""
    distinct, rows = np.unique(indices, return_inverse=True)
    columns = {name: take_rows(column, rows) for name, column in view.read(distinct, check, lazy=True).items()}
    return Batch.of(
        columns, specs_of(view.fields), view.stored_indices(indices), np.arange(len(indices)), BatchRng.fresh()
    )


def cut_region(batch: Batch, region: Any, first: Sequence[Transform]) -> None:
    """Cut a batch of one to `region`, which is a map of slices by axis, or a numpy index over the spatial axes."""
    extent = {axis: int(sizes[0]) for axis, sizes in extent_of(batch).items()}
    if isinstance(region, Mapping):
        axes, parts = list(region), list(region.values())
    else:
        axes, parts = [axis for axis in extent if axis != "T"], list(region) if isinstance(region, tuple) else [region]
        gap = next((at for at, part in enumerate(parts) if part is ...), len(parts))
        parts[gap : gap + 1] = [slice(None)] * (len(axes) - len(parts) + (gap < len(parts)))
    are_slices = all(isinstance(part, slice) and part.step in (None, 1) for part in parts)
    if len(parts) != len(axes) or not set(axes) <= extent.keys() or not are_slices:
        raise UsageError(
            f'a region is slices with no step, as in np.s_[10:11, :64] or {{"Y": slice(10, 11)}}, not {region!r:.60}; '
            f"this image can be cut along {', '.join(extent)}"
        )
    spans = {axis: range(extent[axis])[part] for axis, part in zip(axes, parts, strict=True)}
    if empty := [axis for axis, span in spans.items() if not span]:
        raise DataError(f"the region holds nothing along {empty[0]}, where the sample is {extent[empty[0]]} long")
    start, size = {axis: span.start for axis, span in spans.items()}, {axis: len(span) for axis, span in spans.items()}
    cut_windows(batch, start, size, 0, first)


def split_transforms(transforms: Sequence[Transform]) -> tuple[list[Transform], list[Transform]]:
    """Split off the transforms up to a leading `Standardize`, which must see the whole sample before it is cut."""
    leading = list(itertools.takewhile(lambda each: type(each) in VALUE_TRANSFORMS, transforms))
    count = max((at + 1 for at, each in enumerate(leading) if type(each) is Standardize), default=0)
    first = [each for each in leading[:count] if type(each) is not ChannelsFirst]
    return first, [each for each in leading[:count] if type(each) is ChannelsFirst] + list(transforms[count:])


class Tiles(Derived):
    """Windows of one size, sample by sample and in C order of the image's axes. The last along each moves inward.

    `first` are transforms that make float32 of each image before it is cut.
    """

    def __init__(
        self, parent: View, size: Mapping[str, int], overlap: float, fill: Any, first: Sequence[Transform]
    ) -> None:
        if not isinstance(overlap, int | float | np.number) or not 0 <= float(overlap) < 1:
            raise UsageError(f"overlap must be a share of a window, from 0 to less than 1, not {overlap!r}")
        if clash := [name for name in (SAMPLE, START) if name in parent.fields]:
            raise UsageError(f"there is a field {clash[0]!r} already; rename it with fields")
        roles = {name: field.role for name, field in parent.fields.items() if field.role in IMAGE_ROLES}
        if not isinstance(check_fill(fill, by_channel=True), Mapping):
            fill = {name: fill for name, role in roles.items() if role == "image"}
        if unknown := fill.keys() - roles.keys():
            raise UsageError(f"fill names {min(unknown)!r}, and the images and masks are {itemize(map(repr, roles))}")
        image = _find_image(parent, size)
        columns = zip(parent.fields[image].axes or "", read_shapes(parent, image).T, strict=True)
        self.sample_sizes = {axis: sizes for axis, sizes in columns if axis in "TZYX"}  # Uncut axes too.
        self.axes = "".join(axis for axis in self.sample_sizes if axis in size)
        self.size, self._fill, self._first = np.array([size[axis] for axis in self.axes]), fill, first
        self._step = np.maximum(1, np.floor(self.size * (1 - overlap) + 1e-9).astype(np.int64))
        self._extents = np.column_stack([self.sample_sizes[axis] for axis in self.axes])
        self._counts = 1 + np.maximum(0, -((self.size - self._extents) // self._step))
        self._ends = np.cumsum(self._counts.prod(axis=1))
        super().__init__(parent, int(self._ends[-1]) if parent.length else 0)
        fields = window_fields(parent.fields, size)
        for name in (name for name, field in fields.items() if first and field.role == "image"):
            fields[name] = replace(fields[name], dtype=np.dtype(np.float32), nodata=None)
        self.fields = fields | {SAMPLE: Field("int64", (), "other"), START: Field("int64", (len(size),), "other")}
        self._names = {name: name for name in self.fields}

    def _sources(self, indices: Indices) -> Indices:
        return np.searchsorted(self._ends, indices, side="right")

    def starts(self, sample: int) -> list[Indices]:
        """Where a sample's windows start, along each axis."""
        lasts = np.maximum(0, self._extents[sample] - self.size)
        along = zip(self._counts[sample], self._step, lasts, strict=True)
        return [np.minimum(np.arange(count) * step, last) for count, step, last in along]

    @property
    def _choice(self) -> str:
        axes = "" if set(self.axes) in ({*"YX"}, {*"ZYX"}) else f" {self.axes}"
        return f"tiles {self.size.tolist()} {self._step.tolist()}{axes}"

    @property
    def costs(self) -> ReadProfile:
        longest = {axis: int(sizes.max(initial=1)) for axis, sizes in self.sample_sizes.items()}
        sizes = [
            math.prod(size or longest.get(axis, 1) for axis, size in zip(field.axes, field.shape, strict=True))
            * np.dtype(field.dtype).itemsize
            for field in self.fields.values()
            if field.role in IMAGE_ROLES and field.axes
        ]
        return self._parent.costs._replace(sample_bytes=max(1, sum(sizes)), decodes=True)

    @property
    def keeping(self) -> StorageSettings:
        return self._parent.keeping._replace(decodings={})

    def read(self, indices: Indices, check: bool | None = None, lazy: bool = False) -> dict[str, Any]:
        samples, starts = self._sources(indices), np.zeros((len(indices), len(self.size)), np.int64)
        counts = self._counts[samples]
        within = indices - (self._ends[samples] - counts.prod(axis=1))
        for axis in reversed(range(len(self.size))):
            within, starts[:, axis] = np.divmod(within, counts[:, axis])
        starts = np.minimum(starts * self._step, np.maximum(0, self._extents[samples] - self.size))
        columns: dict[str, Any] = {SAMPLE: samples, START: starts}
        if len(indices) and any(name not in columns for name in self._names.values()):
            batch = lazy_batch(self._parent, samples, check)
            if any(spec.role == "image" for spec in batch.specs.values()):
                size = dict(zip(self.axes, self.size.tolist(), strict=True))
                fill = {name: value for name, value in self._fill.items() if name in batch.columns}
                cut_windows(batch, dict(zip(self.axes, starts.T, strict=True)), size, fill, self._first)
            columns |= batch.columns
        return {name: _stack_or_list(columns.get(old, []), self.fields[name]) for name, old in self._names.items()}

    def narrow(self, fields: FieldChoice | None, preload: bool = False, among: Indices | None = None) -> Self:
        names = {name: name for name in self.fields} if fields is None else parse_field_choice(fields)
        if unknown := [old for old in names.values() if old not in self.fields]:
            raise UsageError(f"the tiles have no field {unknown[0]!r}; they have {itemize(map(repr, self.fields), 20)}")
        wanted, stored = {self._names[old] for old in names.values()}, self._parent.fields
        wanted |= {name.removesuffix(".visible") for name in wanted}
        moving = [stored[name] for name in wanted & stored.keys() if _follows_image(stored[name])]
        if moving and not any(field.role == "image" for field in moving):  # Coordinates need an image's size.
            wanted.add(next(name for name, field in stored.items() if field.role == "image"))
        if any(metadata_of(field).frame == "original" for field in moving):
            wanted.add(ORIGINAL_SIZE)
        if any(metadata_of(field).geometry == "area" for field in moving):  # An area needs its object's shape.
            wanted |= {
                name for name, field in stored.items() if _follows_image(field) and field.role not in IMAGE_ROLES
            }
        tiles = super().narrow([name for name in stored if name in wanted] or None, preload, among)
        tiles.fields = {new: self.fields[old] for new, old in names.items()}
        tiles._names = {new: self._names[old] for new, old in names.items()}
        return tiles

    def without_repeats(self) -> View:
        return self._parent.without_repeats()

    def describe(self) -> str:
        return f"{self.length:,} tiles of {self._parent.describe()}"


def _follows_image(field: Field) -> bool:
    has_frames = field.role is None and "T" in (field.axes or "")
    return field.role not in (None, "other") or bool(metadata_of(field).geometry) or has_frames


def _stack_or_list(column: Any, field: Field) -> Any:
    """An array where the field's shape is fixed, and otherwise a list."""
    if isinstance(field.dtype, str) or None in field.shape:
        return list(column)
    return np.asarray(column, field.dtype).reshape(-1, *(size or 0 for size in field.shape))


def _find_image(view: View, axes: Collection[str]) -> str:
    name = next((name for name, field in view.fields.items() if field.role == "image"), None)
    if name is None or not set(axes) <= set(view.fields[name].axes or ""):
        raise DataError(
            f"tiles along {', '.join(axes)} need an image with those axes; say which with "
            'open(..., roles={NAME: "image"}, axes={NAME: "ZYX"})'
        )
    return name
