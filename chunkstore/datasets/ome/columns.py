"""The fields of an OME-Zarr collection at one resolution."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from chunkstore.core import Array, Field, StoreError, UsageError, itemize, shape_text, with_metadata
from chunkstore.datasets.foreign import why_unreadable
from chunkstore.datasets.ome.metadata import Collection, Level, Pyramid, Site
from chunkstore.fields import Column, FixedColumn, SeparateColumn
from chunkstore.storage import ChunkGrid, MemoryReader, Node

OWN_NAMES = ("image", "well", "spacing")
SCALE_TOLERANCE = 0.05  # Writers round scales, or derive them from rounded shapes. Levels differ by far more.


class Source(NamedTuple):
    node: Node
    axes: str

    @property
    def extent(self) -> dict[str, int]:
        return {axis: size for axis, size in zip(self.axes, self.node.shape or (), strict=True) if axis in "ZYX"}


@dataclass(frozen=True)
class OmeFields:
    collection: Collection
    fields: Mapping[str, Field]
    sources: Mapping[str, Sequence[Source]]  # For each image or mask field, an array for each sample.
    values: Mapping[str, Array]  # The values of `well` and `spacing`.
    left_out: Mapping[str, str]  # The labels that do not fit the images, and why.

    @property
    def length(self) -> int:
        return len(self.sources["image"])

    def column(self, name: str) -> Column:
        if (values := self.values.get(name)) is not None:
            grid = ChunkGrid(values.shape, (1, *values.shape[1:]), values.dtype)
            return FixedColumn(self.fields[name], (MemoryReader(grid, values),))
        store = self.collection.store
        # Watching an array for changes costs a system call at every read, so only a plate's first is watched.
        readers = (store.whole_reader(each.node, is_watched=not at) for at, each in enumerate(self.sources[name]))
        return SeparateColumn(self.fields[name], tuple(readers))


def find_ome_fields(collection: Collection, level: int) -> OmeFields:
    sites, store_name = collection.sites, collection.store.name
    for pyramid in (collection.first, *(site.image for site in sites)):
        if not 0 <= level < len(pyramid.levels):
            raise UsageError(
                f"{store_name}{pyramid.path.rstrip('/')} has no level {level}; "
                f"its levels are {itemize(range(len(pyramid.levels)), 20)}, the finest first"
            )
    images = collection.map_items(lambda site: _open_level(collection, site.image, site.image.levels[level]), sites)
    sources, fields, left_out = {"image": images}, {"image": _make_field(store_name, images, "image")}, {}

    def mask(label: str, pair: tuple[Site, Source]) -> Source:
        site, image = pair
        if label not in site.labels:
            raise _MisfitError(f"{site.image.path} lacks it")
        return _find_mask_level(collection, site.labels[label], site.image, level, image)

    for label in dict.fromkeys(label for site in sites for label in site.labels):
        name = f"labels/{label}" if label in OWN_NAMES else label
        try:
            masks = collection.map_items(partial(mask, label), list(zip(sites, images, strict=True)))
            fields[name], sources[name] = _make_field(store_name, masks, "mask"), masks
        except _MisfitError as error:
            left_out[name] = str(error)
    values = {}
    if sites[0].well is not None:
        fields["well"], values["well"] = Field("text"), np.array([site.well for site in sites], object)
    if all(site.image.has_voxel_size for site in sites):
        fields["spacing"] = with_metadata(Field("float64", (3,), "other"), geometry="spacing")
        values["spacing"] = np.array(
            [[site.image.levels[level].scale.get(axis, 1.0) for axis in "ZYX"] for site in sites]
        )
    return OmeFields(collection, fields, sources, values, left_out)


class _MisfitError(StoreError):
    """An array that cannot be a field: an error for an image, while a label image is left out. Not a network error."""


def _open_level(collection: Collection, pyramid: Pyramid, level: Level) -> Source:
    node = collection.store.backend.node(level.path)
    fault = "it is missing" if node is None else why_unreadable(node)
    if node is not None and not fault and (len(node.shape or ()) != len(pyramid.axes) or not all(node.shape or ())):
        fault = f"its shape is {shape_text(node.shape or ())}, and its axes are said to be {pyramid.axes}"
    if node is None or fault:
        raise _MisfitError(f"{level.path} in {collection.store.name} cannot be read: {fault}")
    return Source(node, pyramid.axes)


def _find_mask_level(collection: Collection, label: Pyramid, pyramid: Pyramid, level: int, image: Source) -> Source:
    """Find the level of a label image that has the image's scale and size, whatever its number or name."""
    _, scale, origin = pyramid.levels[level]

    def has_scale(each: Level) -> bool:
        if not (label.has_voxel_size and pyramid.has_voxel_size):
            return True  # Only the shapes can tell.
        # The step along an axis of one voxel means nothing.
        steps = (axis for axis, size in image.extent.items() if size > 1)
        return all(math.isclose(each.scale.get(axis, 0), scale[axis], rel_tol=SCALE_TOLERANCE) for axis in steps)

    for each in filter(has_scale, label.levels):
        found = _open_level(collection, label, each)
        if all(found.extent.get(axis, 1) == image.extent.get(axis, 1) for axis in "ZYX"):
            if label.has_voxel_size and pyramid.has_voxel_size and any(label.levels[0].origin.values()):
                _check_origin(each, origin, [axis for axis, size in image.extent.items() if size > 1])
            return found
    raise _MisfitError(f"no level of {label.path} has the scale and the size of {image.node.path}")


def _check_origin(label: Level, origin: Mapping[str, float], axes: Sequence[str]) -> None:
    """Refuse a shift of a voxel or more. Writers disagree on whether the origin is a voxel's corner or its centre."""
    for axis in axes:
        shift, step = abs(label.origin[axis] - origin[axis]), label.scale[axis]
        if shift > (1 - SCALE_TOLERANCE) * step > 0:
            raise _MisfitError(f"{label.path} is translated {shift / step:.3g} voxels off its image in {axis}")


def _make_field(store_name: str, sources: Sequence[Source], role: str) -> Field:
    kinds = {(np.dtype(each.node.dtype).name, each.axes): each.node.path for each in sources}
    if len(kinds) > 1:
        found = itemize(f"{path} is {dtype} {axes}" for (dtype, axes), path in kinds.items())
        raise _MisfitError(f"one field cannot hold the {role}s of {store_name}, since {found}; open them one by one")
    by_axis = zip(*(each.node.shape or () for each in sources), strict=True)
    dtype, axes = next(iter(kinds))
    return Field(dtype, [sizes[0] if len(set(sizes)) == 1 else None for sizes in by_axis], role, axes)
