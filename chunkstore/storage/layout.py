"""Which arrays hold a field, and what they are called."""

import re
import unicodedata
from collections.abc import Mapping
from urllib.parse import quote

import numpy as np

from chunkstore.schema import PICTURE_ROLES, Field, Shape
from chunkstore.storage.grid import PIXEL_RUN_BYTES, SMALL_CHUNK_BYTES, Grid, row_chunks
from chunkstore.storage.manifest import ArrayRecord, Decoding, FieldRecord, is_ragged

BOOKKEEPING = "_chunkstore"
MAX_NAME_BYTES = 200  # File systems allow 255.

# Names that HDF5, Zarr or Windows give a meaning of their own.
_RESERVED = re.compile(rf"\..*|__.*|zarr\.json.*|{BOOKKEEPING}|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I | re.S)


def lay_out(fields: Mapping[str, Field], encoded: Mapping[str, Decoding], compression: str) -> dict[str, FieldRecord]:
    """Records for fields that hold no samples yet."""
    records, taken = {}, set()
    for name, field in fields.items():
        path = stem = _escape(name)
        copy = 1
        while (key := unicodedata.normalize("NFD", path).casefold()) in taken:
            copy += 1
            path = f"{stem}~{copy}"
        taken.add(key)
        records[name] = _empty_record(f"/{path}", field, encoded.get(name), compression)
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


def _empty_record(path: str, field: Field, encoded: Decoding | None, compression: str) -> FieldRecord:
    def array(
        suffix: str, row: Shape, dtype: object, chunks: Shape | None = None, codec: str = compression
    ) -> ArrayRecord:
        parsed = np.dtype(str(dtype))
        grid = Grid((0, *row), chunks or row_chunks(row, parsed.itemsize), parsed)
        return ArrayRecord(path + suffix, grid, codec, f"/{BOOKKEEPING}/crc{path}{suffix}")

    if not is_ragged(field, encoded):
        return FieldRecord(field, path, (array("", tuple(size or 0 for size in field.shape), field.dtype),))
    if encoded or isinstance(field.dtype, str):
        dimensions = 1
        size = PIXEL_RUN_BYTES if encoded else SMALL_CHUNK_BYTES
        data = array("/data", (), "uint8", (size,), "none" if encoded else compression)
    else:
        dimensions = len(field.shape)
        large = field.role in PICTURE_ROLES or field.shape.count(None) > 1
        data = array(
            "/data", (), field.dtype, ((PIXEL_RUN_BYTES if large else SMALL_CHUNK_BYTES) // field.dtype.itemsize,)
        )
    return FieldRecord(
        field, path, (data, array("/offsets", (), "int64"), array("/shapes", (dimensions,), "int64")), encoded
    )
