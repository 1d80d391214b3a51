"""Another store, ours or another tool's."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from chunkstore.core import Field, Indices, StoreError, UsageError, listing, shape_text
from chunkstore.datasets import as_ome, open_table, stamp_of, why_unreadable, with_overrides
from chunkstore.fields import EncodedColumn, Table
from chunkstore.io import Address, PathLike
from chunkstore.storage import ROOT_DOCUMENTS, SUFFIXES, open_store
from converters.inputs.arrays import ArrayInput, Arrays


def is_zarr(folder: Path) -> bool:
    return any((folder / name).exists() for name in ROOT_DOCUMENTS)


def is_store(name: PathLike) -> bool:
    """Whether an option that takes a store or a text file was given a store."""
    path = Path(name).expanduser()
    return "://" in str(name) or path.is_dir() or path.suffix.lower() in SUFFIXES


def store_fields(name: PathLike) -> dict[str, Field]:
    """None for another tool's store."""
    with open_store(Address.of(name)) as store:
        return {name: record.field for name, record in store.manifest.fields.items()} if store.manifest else {}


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
    table = with_overrides(table, dict.fromkeys(images, "image") | dict.fromkeys(masks, "mask"), None)
    return Arrays(
        table.length,
        {name: _array(table, name) for name in table.fields},
        table.nbytes,
        (table.identity, None if origin.manifest else stamp_of(origin)),
        max(table.columns.values(), key=lambda column: column.nbytes).samples_per_chunk,
        origin.manifest.skipped if origin.manifest else (),
        "; ".join((*origin.notes, *left_out)),
        origin.manifest.appended_at if origin.manifest else (),
    )


def _array(table: Table, name: str) -> ArrayInput:
    column = table.columns[name]

    def shapes(rows: Indices) -> Any:
        return column.images(rows, True).shapes

    array = ArrayInput(table.fields[name], lambda rows: table.values(name, rows, check=True), shapes)
    return replace(array, decoding=column.decoding, files=column.files) if isinstance(column, EncodedColumn) else array


def _with_others(address: Address, paths: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Every other array of the same length comes along. The list says which cannot."""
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
    """If another tool's store cannot be taken whole, and naming an array would help."""
    with open_store(address) as store:
        if store.manifest or as_ome(store):
            return
        nodes = [node for node in store.backend.tree() if node.shape or node.fault]
    if sound := [node for node in nodes if not why_unreadable(node)]:
        odd = next((f"{node.path} cannot be read: {fault}" for node in nodes if (fault := why_unreadable(node))), None)
        sound.sort(key=lambda node: -math.prod(node.shape or ()))
        if odd or len({node.shape and node.shape[0] for node in sound}) > 1:
            arrays = listing(f"{node.path} {shape_text(node.shape or ())}" for node in sound)
            raise StoreError(
                f"in {address.name}, {odd or f'the arrays do not share a first axis: {arrays}'}; name the pictures, "
                f"as in --image {shlex.quote(f'image={sound[0].path}')}, and the arrays of that length come along"
            ) from None
