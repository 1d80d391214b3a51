"""What an OME-Zarr store's attributes say of its images."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from chunkstore.core import StoreError, run_in_order
from chunkstore.fields import NETWORK_THREADS
from chunkstore.formats import MICROMETRES
from chunkstore.io import Threads
from chunkstore.storage import Node, Store

T = TypeVar("T")

AXIS_TYPES = {"channel": "C", "time": "T"}


class Level(NamedTuple):
    path: str
    scale: dict[str, float]  # By spatial axis, in micrometres if there is a unit.
    origin: dict[str, float]  # Likewise.


class Pyramid(NamedTuple):
    """An image or a label image."""

    path: str
    axes: str
    levels: list[Level]  # The finest first.
    has_voxel_size: bool  # Without a voxel size, its scales only relate its levels to one another.


class Site(NamedTuple):
    """An image, or one field of view of a plate."""

    well: str | None
    image: Pyramid
    labels: dict[str, Pyramid]


@dataclass
class Collection:
    """An OME-Zarr image, well or plate. Metadata is read on demand, since a plate has thousands of files of it."""

    store: Store
    wells: Sequence[str] | None  # Their paths, or None for a lone image.

    def map_items(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        if not self.store.is_remote or len(items) < 2:
            return list(map(work, items))
        with Threads(NETWORK_THREADS, "chunkstore-metadata") as pool:
            return list(run_in_order(pool, (partial(work, item) for item in items), len(items)))

    @cached_property
    def first(self) -> Pyramid:
        paths = ["/"] if self.wells is None else (path for well in self.wells for path in self._list_images(well))
        if (path := next(iter(paths), None)) is None:
            raise StoreError(f"{self.store.name} is an OME-Zarr plate without images")
        return self._read_pyramid(path)

    @cached_property
    def sites(self) -> list[Site]:
        if self.wells is None:
            return [self._read_site((None, "/"))]
        by_well = zip(self.wells, self.map_items(self._list_images, self.wells), strict=True)
        return self.map_items(self._read_site, [(well[1:] or None, path) for well, paths in by_well for path in paths])

    def arrays(self) -> list[Node]:
        """The arrays of every level, found without listing any folder."""
        pyramids = [pyramid for site in self.sites for pyramid in (site.image, *site.labels.values())]
        paths = [level.path for pyramid in pyramids for level in pyramid.levels]
        nodes = zip(paths, self.map_items(self.store.backend.node, paths), strict=True)
        return [node or Node(path, fault="it is missing") for path, node in nodes]

    @contextlib.contextmanager
    def _parse_group(self, path: str) -> Iterator[dict[str, Any]]:
        """Yield a group's attributes. An error in parsing them within the block becomes a `StoreError`."""
        node = self.store.backend.node(path)
        if node is None or node.fault:
            fault = node.fault if node else "it is missing"
            raise StoreError(f"{self.store.name} lists the OME-Zarr group {path}, but {fault}; {_BY_PATH}")
        try:
            yield _attributes(node)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            found = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise StoreError(
                f"the OME-Zarr metadata of {path} in {self.store.name} is not understood ({found}); {_BY_PATH}"
            ) from None

    def _list_images(self, well: str) -> list[str]:
        with self._parse_group(well) as attributes:
            if "well" in attributes:
                return [_join(well, image["path"]) for image in attributes["well"]["images"]]
        # Some writers leave out a well's own list. They number its images from 0.
        numbered = (_join(well, number) for number in itertools.count())
        with self._parse_group(well):
            if not (paths := list(itertools.takewhile(self.store.backend.node, numbered))):
                raise KeyError("well")
        return paths

    def _read_site(self, well_and_path: tuple[str | None, str]) -> Site:
        well, path = well_and_path
        labels, folder = {}, _join(path, "labels")
        if self.store.backend.node(folder):
            with self._parse_group(folder) as attributes:
                labels = {str(name): _join(folder, name) for name in attributes.get("labels", ())}
        return Site(well, self._read_pyramid(path), {name: self._read_pyramid(each) for name, each in labels.items()})

    def _read_pyramid(self, path: str) -> Pyramid:
        with self._parse_group(path) as attributes:
            described = attributes["multiscales"][0]
            axes = _parse_axes(described["axes"])
            units = [axis.get("unit") for axis in described["axes"]]
            micrometres, levels = [MICROMETRES.get(unit, 1.0) for unit in units], []
            for dataset in described["datasets"]:
                grid = _compose_transformations([dataset, described], len(axes)) * micrometres
                scale, origin = (
                    {axis: value for axis, value in zip(axes, row, strict=True) if axis in "ZYX"}
                    for row in grid.tolist()
                )
                levels.append(Level(_join(path, dataset["path"]), scale, origin))
            sizes = levels[0].scale.values()
            has_unit = any(unit for axis, unit in zip(axes, units, strict=True) if axis in "ZYX")
            is_stated = (has_unit or set(sizes) != {1}) and all(0 < size < math.inf for size in sizes)
            return Pyramid(path, axes, levels, is_stated)


_BY_PATH = "to read its arrays as they are, name their paths with fields"


def find_collection(store: Store) -> Collection | None:
    """The store's OME-Zarr collection. None if it has none, or is older than 0.4 and so does not name its axes."""
    root = store.backend.node("/") if store.backend.kind == "zarr" and store.manifest is None else None
    if root is None or root.shape is not None:
        return None
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
        attributes = _attributes(root)
        if "plate" in attributes:
            return Collection(store, [_join("/", well["path"]) for well in attributes["plate"]["wells"]])
        if "well" in attributes or "bioformats2raw.layout" in attributes:  # The latter numbers its images from 0.
            return Collection(store, ["/"])
        if isinstance(attributes["multiscales"][0]["axes"][0], dict):
            return Collection(store, None)
    return None


def _attributes(node: Node) -> dict[str, Any]:
    """A group's attributes. Version 0.5 nests them under "ome", though not every writer does so for labels."""
    return dict(node.attributes | node.attributes.get("ome", {}))


def _join(group: str, name: object) -> str:
    parts = str(name).strip("/").split("/")  # Some writers give a level's path as a number.
    if {"", ".", ".."} & set(parts) or "\\" in str(name):
        raise ValueError(f"the path {name!r} does not lie within its group")
    return "/".join([group.rstrip("/"), *parts])


def _parse_axes(axes: Sequence[Any]) -> str:
    """A letter for each axis. Spatial axes with other names than z, y and x are taken to be those, in that order."""
    names = [str(axis["name"]).upper() for axis in axes]
    defaults = ["space" if name in ("Z", "Y", "X") else None for name in names]
    spatial = [at for at, axis in enumerate(axes) if axis.get("type", defaults[at]) == "space"]
    if not {names[at] for at in spatial} <= {*"ZYX"}:
        for at, letter in zip(spatial, "ZYX"[-len(spatial) :], strict=True):
            names[at] = letter
    letters = "".join(
        name if at in spatial else AXIS_TYPES.get(axis.get("type")) or (name if name in ("C", "T") else "Q")
        for at, (name, axis) in enumerate(zip(names, axes, strict=True))
    )
    if len(set(letters)) < len(letters):
        raise ValueError("two of its axes are of one kind")
    return letters


def _compose_transformations(descriptions: Sequence[Any], dimensions: int) -> Any:
    """The voxel size and the origin, as two rows, after applying each description's transformations in turn."""
    grid = np.array([np.ones(dimensions), np.zeros(dimensions)])
    for described in descriptions:
        for step in described.get("coordinateTransformations") or ():
            if step["type"] == "scale":
                grid *= np.array(step["scale"], float).reshape(dimensions)
            elif np.shape(step.get("translation")) == (dimensions,):  # It may instead name a file.
                grid[1] += np.array(step["translation"], float)
    return grid
