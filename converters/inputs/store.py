"""Another store, ours or another tool's."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from chunkstore.core import Field, Indices, UsageError
from chunkstore.datasets import open_table, packing_note, stamp_of, with_overrides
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


def store_arrays(name: PathLike, images: Mapping[str, str], masks: Mapping[str, str]) -> Arrays:
    """In another tool's store, `images` and `masks` map fields to the paths of their arrays."""
    address = Address.of(name)
    table, origin = open_table(address, _with_others(address, {**images, **masks}) if images else None)
    table = with_overrides(table, dict.fromkeys(images, "image") | dict.fromkeys(masks, "mask"), None)
    return Arrays(
        table.length,
        {name: _array(table, name) for name in table.fields},
        table.nbytes,
        (table.identity, None if origin.manifest else stamp_of(origin)),
        max(table.columns.values(), key=lambda column: column.nbytes).samples_per_chunk,
        origin.manifest.skipped if origin.manifest else (),
        "; ".join(filter(None, (packing_note(table), *origin.notes))),
    )


def _array(table: Table, name: str) -> ArrayInput:
    column = table.columns[name]

    def shapes(rows: Indices) -> Any:
        unread = column.unread(rows, True)
        return [each.shape for each in array.take(rows)] if unread is None else unread.shapes

    array = ArrayInput(table.fields[name], lambda rows: table.values(name, rows, check=True), shapes)
    return replace(array, decoding=column.decoding, files=column.files) if isinstance(column, EncodedColumn) else array


def _with_others(address: Address, paths: Mapping[str, str]) -> dict[str, str]:
    """Every other array of the same length comes along."""
    chosen = {name: "/" + path.strip("/") for name, path in paths.items()}
    length = open_table(address, chosen)[0].length
    with open_store(address) as store:
        if store.manifest is not None:
            raise UsageError(f"{store.name} has its fields already, so --image does not apply; see --rename")
        others = [node.path for node in store.backend.tree() if node.shape and node.shape[0] == length]
    return chosen | {path[1:]: path for path in others if path not in chosen.values() and path[1:] not in chosen}
