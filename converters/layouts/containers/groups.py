"""Another tool's HDF5 or Zarr store that has a group, or an array, for each sample."""

import contextlib
import math
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.core import DataError, StoreError
from chunkstore.formats import ARRAY_FILE_SUFFIXES
from chunkstore.inspection import describe
from converters.inputs import Entry, local_entry, store_fields, suffix_of
from converters.labels import Record
from converters.layouts.folder_names import MASK_WORD, split_in
from converters.layouts.patterns import Pattern, gather_sets
from converters.layouts.samples import ARRAY_MARK, Samples
from converters.layouts.source import Confidence, Reading, Source

MAX_LABELS = 4096  # In one array of a sample's group. A larger one is read only if a pattern names it.
MOST_COLOURS = 4


def rate(source: Source) -> Iterator[Reading]:
    name, patterns, text = source.given.name, source.options.image, "a store with a group or an array for each sample"
    if source.given.tree or "://" in name or suffix_of(name.rstrip("/")) not in ARRAY_FILE_SUFFIXES - {".npz"}:
        return
    if any(re.search(r"[{*]", pattern) for pattern in patterns.values()):
        yield Reading(source, "store", Confidence.STATED, text)
    elif not patterns and not source.options.format:
        with contextlib.suppress(StoreError):  # Reading it as a plain store reports that.
            if not store_fields(name) and "ome" not in (store := describe(name)) and (flags := _patterns(store)):
                yield Reading(source, "store", Confidence.MATCHED, text, flags)


def _patterns(store: Mapping[str, Any]) -> list[str]:
    """The --image and --mask flags that make each group or array a sample. Empty if the arrays look like fields."""
    images = {path[1:]: array["shape"] for path, array in store["arrays"].items() if len(array["shape"]) > 1}
    lengths = {array["shape"][0] for array in store["arrays"].values() if array["shape"]}
    if len(images) < 2 or (len(lengths) == 1 and any(len(array["shape"]) == 1 for array in store["arrays"].values())):
        return []
    parents, names = (list(dict.fromkeys(parts)) for parts in zip(*map(posixpath.split, images), strict=True))
    is_numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1 < len(names)
    kinds = {(store["arrays"][f"/{path}"]["dtype"], *shape[2:]) for path, shape in images.items()}
    are_planes = len(names) > 2 and len(kinds) == 1 and math.prod(min(kinds)[1:]) <= MOST_COLOURS
    above = "/".join(_captures(parents))
    if len(parents) > 1 and len(images) >= 2 * len(names) and not is_numbered:
        if any(split_in(posixpath.basename(parent)) == posixpath.basename(parent) for parent in parents):
            return []
        found = {name: f"{above}/{name}" for name in names}
    elif is_numbered or are_planes:
        found = {posixpath.basename(parent) or "image": f"{parent}/{{name}}".lstrip("/") for parent in parents}
        if len(parents) > 1 and not any(map(MASK_WORD.search, parents)):
            found = {"image": f"{above}/{{name}}"}
    else:
        return []
    masks = [name for name in found if MASK_WORD.search(name)] if len(found) > 1 else []
    others = [name for name in found if name not in masks]
    return [
        part
        for group, field in ((others, "image"), (masks, "mask"))
        for name in group
        for part in (f"--{field}", f"{field if len(group) == 1 else name}={found[name]}")
    ]


def _captures(paths: list[str]) -> list[str]:
    """Pattern parts for these paths: {case} at the last level where they differ, and {groupN} at earlier ones."""
    levels = [set(level) for level in zip(*(path.split("/") for path in paths), strict=False)]
    last = max((at for at, level in enumerate(levels) if len(level) > 1), default=None)
    return [
        min(level) if len(level) == 1 else "{case}" if at == last else f"{{group{at + 1}}}"
        for at, level in enumerate(levels)
    ]


def add(readings: Sequence[Reading], into: Samples) -> None:
    for source in (each.source for each in readings):
        file, options = local_entry(source.given.name), into.options
        store = describe(source.given.name)
        if "arrays" not in store:
            raise DataError(f"{source} has its fields already, so --image does not apply; see --rename")
        prefix = f"{file.name}{ARRAY_MARK}/"
        shapes = {prefix + path[1:]: array["shape"] for path, array in store["arrays"].items()}
        texts = options.image | options.mask
        patterns = [Pattern(field, text.lstrip("/"), options.stack, prefix) for field, text in texts.items()]
        images = [name for name, shape in shapes.items() if len(shape) > 1]
        if not images:
            raise DataError(f"{source} has no array of two dimensions or more")
        small = [name for name, shape in shapes.items() if len(shape) < 2 and math.prod(shape) <= MAX_LABELS]
        found = gather_sets(file.tree, images, patterns, into, lambda name: (name,))
        groups = {entry: "/" + posixpath.dirname(entry.name.removeprefix(prefix)) for entry in found}
        is_group_each = len(set(groups.values())) == len(groups)
        labels = _read_labels(file, [name.removeprefix(prefix) for name in small]) if is_group_each else {}
        for entry, captures in found.items():
            attributes = dict(store["arrays"]["/" + entry.name.removeprefix(prefix)]["attributes"])
            if is_group_each:
                attributes |= store["groups"].get(groups[entry], {}).get("attributes", {})
            record = {key: value for key, value in attributes.items() if not key.startswith("_")}
            into.add(entry, record | labels.get(groups[entry], {}) | captures)
        if unread := [name for name, shape in shapes.items() if len(shape) < 2 and not (labels and name in small)]:
            into.report.note(f"passed over arrays that belong to no one sample, or are too long, such as {unread[0]}")


def _read_labels(file: Entry, paths: Sequence[str]) -> dict[str, Record]:
    """Read small arrays as labels, into one record for each group."""
    import h5py
    import zarr

    labels: dict[str, Record] = {}
    is_zarr = suffix_of(file.name) == ".zarr"
    opened: Any = contextlib.nullcontext(zarr.open_group(file.real, mode="r")) if is_zarr else h5py.File(file.real)
    with opened as root:
        for path in paths:
            group, name = posixpath.split(f"/{path}")
            try:
                values = np.asarray(root[path][()]).tolist()
                labels.setdefault(group, {})[name] = _decode(values)
            except (OSError, ValueError) as error:
                raise DataError(f"{file}: the array {path} cannot be read as a label: {error}") from None
    return labels


def _decode(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_decode, value))
    return value.decode() if isinstance(value, bytes) else value
