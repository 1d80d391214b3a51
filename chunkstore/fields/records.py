"""Making a manifest's records for new fields, and opening the columns that records describe."""

import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote

from chunkstore.core import DamageError, Decoding, Field, Shape, with_defaults
from chunkstore.fields.column import Column, Part
from chunkstore.fields.encoded import IMAGE_SHAPES
from chunkstore.fields.kinds import recorded_kind
from chunkstore.fields.tiled import TiledColumn, choose_tiles
from chunkstore.storage import BOOKKEEPING, ArrayRecord, FieldRecord, Store

MAX_NAME_BYTES = 200  # File systems allow 255.

# Names that HDF5, Zarr or Windows give a meaning of their own.
_RESERVED = re.compile(rf"\..*|__.*|zarr\.json.*|{BOOKKEEPING}|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I | re.S)


def lay_out(
    fields: Mapping[str, Field],
    encoded: Mapping[str, Decoding],
    compression: str,
    shapes: Mapping[str, Sequence[Shape]],
) -> dict[str, FieldRecord]:
    """Make the records for new, empty fields. `shapes` has examples of ragged images, to choose tiles by."""
    decoded = {name: field for name, field in fields.items() if name not in encoded}
    records, taken, tiles = {}, set(), choose_tiles(decoded, shapes, compression != "none")
    for name, field in fields.items():
        path = stem = _escape(name)
        copy = 1
        while (key := unicodedata.normalize("NFD", path).casefold()) in taken:
            copy += 1
            path = f"{stem}~{copy}"
        taken.add(key)
        record = FieldRecord(field, f"/{path}", (), encoded.get(name), tile=tiles.get(name))
        records[name] = _with_arrays(record, compression)
    return records


def _escape(name: str) -> str:
    characters = []
    for position, character in enumerate(name):
        unsafe = character in '/\\<>:"|?*%' or not character.isprintable()
        unsafe |= position == 0 and _RESERVED.fullmatch(name) is not None
        unsafe |= position == len(name) - 1 and character in ". "
        if not unsafe:
            characters.append(character)
        else:
            characters.append(f"%{ord(character):02X}" if character.isascii() else quote(character, errors="replace"))
    path = "".join(characters)
    if len(path.encode()) > MAX_NAME_BYTES:
        return path.encode()[:MAX_NAME_BYTES].decode(errors="ignore") + "~"
    return path or "%"


def _parts(record: FieldRecord) -> list[Part]:
    return TiledColumn.parts(record.field, record.tile) if record.tile else recorded_kind(record).parts(record.field)


def _with_arrays(record: FieldRecord, compression: str) -> FieldRecord:
    path = record.path
    arrays = tuple(
        ArrayRecord(path + suffix, grid, compression if is_compressed else "none", f"/{BOOKKEEPING}/crc{path}{suffix}")
        for suffix, grid, is_compressed in _parts(record)
    )
    return replace(record, field=replace(record.field, tile=None), arrays=arrays)


def check_record(record: FieldRecord, length: int, store_name: str) -> None:
    kind, found = recorded_kind(record), [array.grid for array in record.arrays]
    expected = [
        (part.grid.dtype, (grid.shape[0] if rows is None else rows, *part.grid.shape[1:]))
        for part, rows, grid in zip(_parts(record), kind.row_counts(length), itertools.cycle(found))
    ]
    if record.encoded and len(found) == IMAGE_SHAPES:
        expected.pop()  # The list of shapes is optional.
    if not found or [(grid.dtype, grid.shape) for grid in found] != expected:
        raise DamageError(f"the manifest of {store_name} is damaged: a field does not match its arrays")


def open_columns(store: Store, records: Mapping[str, FieldRecord], length: int) -> dict[str, Column]:
    """Open a column for each record. The records and `length` may be those of an earlier version of the store."""
    for record in records.values():
        check_record(record, length, store.name)
    readers = store.readers(list(dict.fromkeys(array for record in records.values() for array in record.arrays)))
    return {
        name: recorded_kind(record)(
            with_defaults(name, record.field), tuple(readers[array.path] for array in record.arrays), record.encoded
        )
        for name, record in records.items()
    }
