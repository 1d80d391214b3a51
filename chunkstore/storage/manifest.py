"""The JSON document that says what a store holds. docs/format.md specifies it."""

import hashlib
import json
import zlib
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from chunkstore.core import (
    MAX_SAMPLE_BYTES,
    ORIGINAL_SIZE,
    DamageError,
    Decoding,
    Field,
    Shape,
    StoreError,
    attributes_of,
    is_numeric,
    metadata_of,
    with_implied_metadata,
    with_metadata,
    with_packing,
)
from chunkstore.storage.codecs import COMPRESSIONS
from chunkstore.storage.grid import MAX_TILE_BYTES, ChunkGrid

ATTRIBUTE = "chunkstore"
BOOKKEEPING = "_chunkstore"
VERSION = 3
CRC_CHUNK_ROWS = 1024
REMEMBERED_VERSIONS = 256  # A pickled dataset can still be reopened after this many appends.

T = TypeVar("T")


@dataclass(frozen=True)
class ArrayRecord:
    path: str
    grid: ChunkGrid
    compression: str
    crc_path: str | None = None  # None for an array of CRCs, which has none itself.
    tail_crc: int = 0  # The CRC of the rows in the last, part-filled chunk.
    chained_crc: int = 0  # The CRC of the whole array of CRCs.

    def crc_record(self) -> "ArrayRecord | None":
        if self.crc_path is None:
            return None
        grid = ChunkGrid((self.grid.full_count,), (CRC_CHUNK_ROWS,), np.dtype("uint32"))
        return ArrayRecord(self.crc_path, grid, "none")


@dataclass(frozen=True)
class FieldRecord:
    field: Field
    path: str
    arrays: tuple[ArrayRecord, ...]  # The arrays that hold the field, with the values first.
    encoded: Decoding | None = None
    shape_range: tuple[Shape, Shape] | None = None  # The least and the greatest size along each axis.
    tile: Shape | None = None  # For a field that is stored in tiles.
    names: tuple[str, ...] | None = None  # The distinct values of the text field `split`, where they are known.


@dataclass(frozen=True)
class Manifest:
    length: int
    compression: str
    fields: dict[str, FieldRecord]
    complete: bool = False
    earlier: tuple[str, ...] = ()  # Digests from before the latest appends.
    skipped: tuple[tuple[str, str], ...] = ()  # Source files that were left out, and why.
    progress: dict[str, Any] | None = None  # What a conversion needs to resume.
    # By array path. HDF5: where the pages of its chunk list start. Zarr: the committed size of its last shard.
    addresses: dict[str, list[int]] = field(default_factory=dict)
    appended_at: tuple[int, ...] = ()  # The store's length before each append, so that splits can outlast it.
    version: int = VERSION  # The format version that was read. Every commit writes the newest.
    first_version: int = VERSION  # The format version of the first samples, which may lack newer metadata.

    @property
    def arrays(self) -> list[ArrayRecord]:
        """Every array, those of CRCs included."""
        data = [array for record in self.fields.values() for array in record.arrays]
        return data + [crcs for array in data if (crcs := array.crc_record())]

    @property
    def digest(self) -> str:
        content = [
            [name, str(record.field.dtype), record.field.classes]
            + [[array.grid.shape, array.chained_crc, array.tail_crc] for array in record.arrays]
            for name, record in self.fields.items()
        ]
        return hashlib.sha256(_canonical(content)).hexdigest()[:32]


def _canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def dump(manifest: Manifest) -> str:
    document = {
        "version": VERSION,
        **({"first_version": manifest.first_version} if manifest.first_version < VERSION else {}),
        "length": manifest.length,
        "digest": manifest.digest,
        "complete": manifest.complete,
        "compression": manifest.compression,
        "fields": [_dump_field(name, record) for name, record in manifest.fields.items()],
        "earlier": manifest.earlier,
        "appended_at": manifest.appended_at,
        "skipped": [{"path": path, "reason": reason} for path, reason in manifest.skipped],
        "progress": manifest.progress,
        "addresses": manifest.addresses,
    }
    return json.dumps(document | {"crc": zlib.crc32(_canonical(document))})


def _dump_field(name: str, record: FieldRecord) -> dict[str, Any]:
    field = record.field
    metadata = {key: value for key, value in metadata_of(field)._asdict().items() if value not in (None, False)}
    if "packing" in metadata:
        metadata["packing"] = attributes_of(field)
    return {
        "name": name,
        "path": record.path,
        "dtype": str(field.dtype),
        "shape": field.shape,
        "role": field.role,
        "axes": field.axes,
        "classes": field.classes,
        # As text, since JSON has no infinity, and many readers round its integers.
        **({} if field.nodata is None else {"nodata": repr(field.nodata)}),
        **({"traits": metadata} if metadata else {}),
        "encoded": record.encoded and vars(record.encoded),
        "shape_range": record.shape_range,
        **({"tile": record.tile} if record.tile else {}),
        **({} if record.names is None else {"names": record.names}),
        "arrays": [
            {
                "path": array.path,
                "dtype": str(array.grid.dtype),
                "shape": array.grid.shape,
                "chunks": array.grid.chunks,
                "compression": array.compression,
                "crc_path": array.crc_path,
                "tail_crc": array.tail_crc,
                "chained_crc": array.chained_crc,
            }
            for array in record.arrays
        ],
    }


def parse(text: Any, store_name: str) -> Manifest:
    try:
        document = json.loads(text)
        version = _check_type(document["version"], int)
        if version > VERSION:
            raise StoreError(
                f"{store_name} has format version {version}, and this chunkstore reads up to version {VERSION}; "
                "upgrade chunkstore-loader"
            )
        _require(document.pop("crc") == zlib.crc32(_canonical(document)), "it fails its checksum")
        length = _count(document["length"])
        records = {_check_type(entry["name"], str): _parse_field(entry) for entry in document["fields"]}
        fields = with_implied_metadata(
            {name: record.field for name, record in records.items()}, version < 3 and ORIGINAL_SIZE in records
        )
        return Manifest(
            length,
            _compression(document["compression"]),
            {name: replace(record, field=fields[name]) for name, record in records.items()},
            _check_type(document["complete"], bool),
            tuple(_check_type(digest, str) for digest in document["earlier"]),
            tuple(
                (_check_type(entry["path"], str), _check_type(entry["reason"], str)) for entry in document["skipped"]
            ),
            None if document["progress"] is None else _check_type(document["progress"], dict),
            {path: list(map(_count, offsets)) for path, offsets in _check_type(document["addresses"], dict).items()},
            tuple(map(_count, document.get("appended_at", ()))),
            version,
            _count(document.get("first_version", version)),
        )
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError) as error:
        raise DamageError(f"the manifest of {store_name} is damaged: {error}") from None


def _parse_field(entry: Any) -> FieldRecord:
    metadata = _check_type(entry.get("traits", {}), dict)
    role = metadata.get("role", entry["role"])  # Versions 1 and 2 have the role "keypoints" among the traits.
    pairs, dtype, nodata = metadata.get("pairs"), _check_type(entry["dtype"], str), entry.get("nodata")
    if nodata is not None:
        nodata = float(nodata) if dtype.startswith("float") else int(nodata)
    field = with_metadata(
        Field(dtype, entry["shape"], role, entry["axes"], entry["classes"], nodata=nodata),
        per_object=_check_type(metadata.get("per_object", False), bool),
        pairs=None if pairs is None else tuple((_count(one), _count(other)) for one, other in pairs),
        frame=metadata.get("frame"),
        regridded=_check_type(metadata.get("regridded", False), bool),
        geometry=metadata.get("geometry"),
        stays_packed=_check_type(metadata.get("stays_packed", False), bool),
        as_displayed=_check_type(metadata.get("as_displayed", False), bool),
    )
    field = with_packing(field, _check_type(metadata.get("packing", {}), dict))
    encoded = None if entry["encoded"] is None else Decoding(**entry["encoded"])
    _require(encoded is None or encoded.mode in (None, "RGB", "L"), "it names an unknown colour mode")
    _require(encoded is None or bool(field.shape), "an encoded field has no dimensions")
    arrays = tuple(_parse_array(array) for array in entry["arrays"])
    shape_range = None
    if entry["shape_range"] is not None:
        least, greatest = (tuple(map(_count, shape)) for shape in entry["shape_range"])
        _require(len(least) == len(greatest) == len(field.shape), "a field does not match its range of shapes")
        shape_range = (least, greatest)
    tile = tuple(map(_count, entry["tile"])) if "tile" in entry else None
    _require(tile is None or (len(tile) == len(field.shape) > 0 and not encoded), "a field does not match its tiles")
    names = tuple(_check_type(name, str) for name in entry["names"]) if "names" in entry else None
    return FieldRecord(field, _path(entry["path"]), arrays, encoded, shape_range, tile, names)


def _parse_array(entry: Any) -> ArrayRecord:
    shape, chunks = tuple(map(_count, entry["shape"])), tuple(map(_count, entry["chunks"]))
    grid = ChunkGrid(shape, chunks, np.dtype(_check_type(entry["dtype"], str)))
    _require(is_numeric(grid.dtype) and len(shape) == len(chunks) > 0, "an array has no usable type or shape")
    _require(0 < grid.chunk_bytes <= MAX_TILE_BYTES and 0 < grid.row_bytes <= MAX_SAMPLE_BYTES, "a size is absurd")
    crcs = (_count(entry[key], 2**32) for key in ("tail_crc", "chained_crc"))
    return ArrayRecord(_path(entry["path"]), grid, _compression(entry["compression"]), _path(entry["crc_path"]), *crcs)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _check_type(value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"a {type(value).__name__} stands where a {kind.__name__} belongs")
    return value


def _count(value: Any, limit: int = 2**62) -> int:
    _require(type(value) is int and 0 <= value < limit, "a count is out of range")
    return int(value)


def _compression(value: Any) -> str:
    _require(value in COMPRESSIONS, "it names an unknown compression")
    return str(value)


def _path(value: Any) -> str:
    path = _check_type(value, str)
    parts = path.split("/")
    inside = len(parts) > 1 and not parts[0] and not {"", ".", ".."} & set(parts[1:]) and "\\" not in path
    _require(inside and path.isprintable(), "a path leads out of the store")
    return path
