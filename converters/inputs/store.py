"""Reading an existing HDF5 or Zarr store as a source, whichever tool wrote it."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import Field, Indices, StoreError, UsageError, itemize, shape_text
from chunkstore.datasets import Stored, open_ome, open_table, override_fields, stamp_of, why_unreadable
from chunkstore.io import Address, PathLike
from chunkstore.storage import ROOT_DOCUMENTS, SUFFIXES, Manifest, open_store
from converters.inputs.arrays import ArrayInput, Arrays


def is_zarr(folder: Path) -> bool:
    return any((folder / name).exists() for name in ROOT_DOCUMENTS)


def is_store(name: PathLike) -> bool:
    """Whether an option that takes a store or a text file was given a store."""
    path = Path(name).expanduser()
    return "://" in str(name) or path.is_dir() or path.suffix.lower() in SUFFIXES


def store_manifest(name: PathLike) -> Manifest | None:
    """The store's manifest, or None if another tool wrote it."""
    with open_store(Address.of(name)) as store:
        return store.manifest


def store_fields(name: PathLike) -> dict[str, Field]:
    manifest = store_manifest(name)
    return {name: record.field for name, record in manifest.fields.items()} if manifest else {}


def store_arrays(name: PathLike, images: Mapping[str, str], masks: Mapping[str, str], unpack: bool = True) -> Arrays:
    """In another tool's store, `images` and `masks` map fields to the paths of their arrays."""
    address = Address.of(name)
    paths, left_out = _with_others(address, {**images, **masks}) if images else (None, [])
    try:
        table, origin = open_table(address, paths, unpack=unpack)
    except StoreError:
        if not images:
            _ask_for_image(address)
        raise
    table = override_fields(table, dict.fromkeys(images, "image") | dict.fromkeys(masks, "mask"), None)
    view = Stored.of(table, origin)  # It pickles, and opens the store again on a worker.
    return Arrays(
        table.length,
        {name: _array(view, name) for name in table.fields},
        (table.identity, None if origin.manifest else stamp_of(origin)),
        max(table.columns.values(), key=lambda column: column.nbytes).samples_per_chunk,
        origin.manifest.skipped if origin.manifest else (),
        "; ".join((*origin.notes, *left_out)),
        origin.manifest.appended_at if origin.manifest else (),
    )


def _array(view: Stored, name: str) -> ArrayInput:
    take, shapes, sizes = (partial(read, view, name) for read in (_values, _shapes, _sizes))
    decoding = view.keeping.decodings.get(name)
    return ArrayInput(view.fields[name], take, shapes, sizes, decoding, partial(view.files, name) if decoding else None)


def _values(view: Stored, name: str, rows: Indices) -> Any:
    return view.table.values(name, rows, check=True)


def _shapes(view: Stored, name: str, rows: Indices) -> Indices:
    column = view.table.columns[name]
    as_image = replace(column, field=replace(column.field, role="image"))
    return np.asarray(replace(view.table, columns={name: as_image}).read(rows, check=True, lazy=True)[name].shapes)


def _sizes(view: Stored, name: str, rows: Indices) -> Indices:
    return view.table.sizes(name, rows)


def _with_others(address: Address, paths: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Add every other array of the same length to `paths`. Also returns a note for each that is unreadable."""
    chosen = {name: "/" + path.strip("/") for name, path in paths.items()}
    length = open_table(address, chosen, unpack=False)[0].length
    with open_store(address) as store:
        if store.manifest is not None:
            raise UsageError(f"{store.name} has its fields already, so --image does not apply; see --rename")
        nodes = [node for node in store.backend.tree() if node.shape and node.shape[0] == length]
    faults = {node.path: why_unreadable(node) for node in nodes if node.path not in chosen.values()}
    others = {path[1:]: path for path, fault in faults.items() if not fault and path[1:] not in chosen}
    return chosen | others, [f"left out {path}, since {fault}" for path, fault in faults.items() if fault]


def _ask_for_image(address: Address) -> None:
    """Raise with advice to pass --image, if another tool's store has unreadable arrays or arrays of unequal length."""
    with open_store(address) as store:
        if store.manifest or open_ome(store):
            return
        nodes = [node for node in store.backend.tree() if node.shape or node.fault]
    if good := [node for node in nodes if not why_unreadable(node)]:
        odd = next((f"{node.path} cannot be read: {fault}" for node in nodes if (fault := why_unreadable(node))), None)
        good.sort(key=lambda node: -math.prod(node.shape or ()))
        if odd or len({node.shape and node.shape[0] for node in good}) > 1:
            arrays = itemize(f"{node.path} {shape_text(node.shape or ())}" for node in good)
            raise StoreError(
                f"in {address.name}, {odd or f'the arrays do not share a first axis: {arrays}'}; name the images, "
                f"as in --image {shlex.quote(f'image={good[0].path}')}, and the arrays of that length come along"
            ) from None
