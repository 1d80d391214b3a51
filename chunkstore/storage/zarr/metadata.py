"""Reading a Zarr array's metadata document, against a list of what the direct path understands.

Whatever is not on that list is left to zarr-python. Other arrays avoid importing it, which is slower than opening.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkstore.core import Shape, is_numeric, with_readable_fill
from chunkstore.storage.backend import Node
from chunkstore.storage.codecs import BLOSC_COMPRESSORS, Codec
from chunkstore.storage.zarr.shards import Sharding

Document = dict[str, Any]

_COMMON_KEYS = {"zarr_format", "shape", "fill_value", "attributes"}
_V2_KEYS = _COMMON_KEYS | {"chunks", "dtype", "order", "filters", "compressor", "dimension_separator"}
_V3_KEYS = _COMMON_KEYS | {"node_type", "data_type", "chunk_grid", "chunk_key_encoding", "codecs", "dimension_names"}
_PLAIN_INDEX = {"name": "bytes", "configuration": {"endian": "little"}}
_NAMED_FLOATS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}

# By its name in Zarr or numcodecs, a codec's step and the options that make no difference to decoding it.
_CODECS: dict[str, tuple[str, set[str]]] = {
    "blosc": ("blosc", {"clevel", "shuffle", "blocksize", "typesize"}),
    "zstd": ("zstd", {"level", "checksum"}),
    "gzip": ("gzip", {"level"}),
    "zlib": ("deflate", {"level"}),
    "shuffle": ("shuffle", set()),
    "crc32c": ("crc32c", set()),
}


@dataclass(frozen=True)
class ZarrArray:
    node: Node  # Its dtype is None where only zarr-python can tell it.
    document: Document
    key: Callable[[Shape], str]  # The key of a chunk or shard file, given its coordinates.
    # How the direct path finds and decodes chunks. All are None for an array that goes through zarr-python.
    codec: Codec | None = None
    sharding: Sharding | None = None
    fill: Any = None

    def with_node(self, **changes: Any) -> "ZarrArray":
        return replace(self, node=replace(self.node, **changes))

    @property
    def file_counts(self) -> Shape:
        """The number of chunk or shard files along each axis."""
        sizes = zip(self.node.shape or (), self.node.shards or self.node.chunks or (), strict=False)
        return tuple(-(-size // part) for size, part in sizes)


class _UnknownError(Exception):
    """The direct path cannot read this array. The message completes the sentence "since ..."."""


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise _UnknownError(reason)


def parse(path: str, document: Document, dtype: np.dtype[Any] | None = None) -> ZarrArray:
    """Parse an array's metadata. Pass `dtype` if it is already known."""
    is_v2 = {2: True, 3: False}[document["zarr_format"]]
    dtype = _plain_dtype(document, is_v2) if dtype is None else dtype
    shards, chunks, codecs = _parse_chunking(document, is_v2)
    names = [f"blosc {options.get('cname')}" if name == "blosc" else name for name, options in codecs]
    node = Node(
        path,
        with_readable_fill(document.get("attributes") or {}),
        _sizes(document["shape"], least=0),
        dtype,
        chunks=chunks,
        shards=shards,
        codec=" + ".join(name for name in names if name != "bytes") or "none",
    )
    if "pickle" in str([document.get(key) for key in ("codecs", "filters", "compressor")]).lower():
        node = replace(node, fault="it is pickled, and unpickling could run any code")
    array = ZarrArray(node, document, _key(path, document, is_v2))
    try:
        return _add_layout(array, codecs, is_v2)
    except _UnknownError as unknown:
        return array.with_node(slow_reason=str(unknown))


def _sizes(values: Any, least: int = 1) -> Shape:
    if not all(type(value) is int and value >= least for value in values):
        raise ValueError(f"{values} is not a shape")
    return tuple(values)


def _plain_dtype(document: Document, is_v2: bool) -> np.dtype[Any] | None:
    name = document["dtype" if is_v2 else "data_type"]
    plain = r"\|[biu]1|[<>](b1|[iu][1248]|f[248]|c8|c16)"
    if not is_v2:
        plain = "bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)"
    return np.dtype(name) if isinstance(name, str) and re.fullmatch(plain, name) else None


def _parse_extension(entry: Any) -> tuple[str, Document]:
    """The name and options of a Zarr 3 extension. Any other key that it has counts as an option."""
    if isinstance(entry, str):
        return entry, {}
    others = {key: value for key, value in entry.items() if key not in ("name", "configuration")}
    return entry["name"].removeprefix("numcodecs."), (entry.get("configuration") or {}) | others


def _parse_chunking(document: Document, is_v2: bool) -> tuple[Shape | None, Shape | None, list[tuple[str, Document]]]:
    """The shapes of shards and chunks, and the codecs of a chunk."""
    if is_v2:
        codecs = [dict(codec) for codec in [*(document.get("filters") or ()), document["compressor"]] if codec]
        return None, _sizes(document["chunks"]), [(codec.pop("id"), codec) for codec in codecs]
    grid, options = _parse_extension(document["chunk_grid"])
    named = list(map(_parse_extension, document["codecs"]))
    if grid != "regular":
        return None, None, named
    if [name for name, _ in named] != ["sharding_indexed"]:
        return None, _sizes(options["chunk_shape"]), named
    inner = named[0][1]
    return _sizes(options["chunk_shape"]), _sizes(inner["chunk_shape"]), list(map(_parse_extension, inner["codecs"]))


def _allow_keys(options: Mapping[str, Any], known: Collection[str]) -> None:
    unknown = sorted(options.keys() - known)
    _require(not unknown, f"its metadata has {', '.join(unknown)}")


def _add_layout(array: ZarrArray, codecs: list[tuple[str, Document]], is_v2: bool) -> ZarrArray:
    node, document = array.node, array.document
    _require(node.dtype is not None and is_numeric(node.dtype), "its type is not a plain number")
    assert node.dtype is not None and node.shape is not None
    _require(node.chunks is not None and len(node.chunks) == len(node.shape), "its chunks are not a regular grid")
    stored, sharding = node.dtype, None
    if is_v2:
        _allow_keys(document, _V2_KEYS)
        _require(document["order"] == "C", "its chunks are in Fortran order")
    else:
        _allow_keys(document, _V3_KEYS | (set() if document.get("storage_transformers") else {"storage_transformers"}))
        _allow_keys(_parse_extension(document["chunk_grid"])[1], ["chunk_shape"])
        encoding, options = _parse_extension(document["chunk_key_encoding"])
        _allow_keys(options, ["separator"])
        _require(encoding in ("default", "v2"), "its chunks are named in an unusual way")
        (serializer, options), *codecs = codecs
        _require(serializer == "bytes", f"it uses {node.codec}")
        _allow_keys(options, ["endian"])
        endian = options.get("endian", "little" if stored.itemsize == 1 else None)
        _require(endian in ("little", "big"), "it does not give its byte order")
        stored = stored.newbyteorder(">" if endian == "big" else "<")
        sharding = _parse_sharding(node, _parse_extension(document["codecs"][0])[1]) if node.shards else None
    _require(_separator(document, is_v2) in (".", "/"), "its chunks are named in an unusual way")
    codec = Codec(tuple(_step(name, options, stored) for name, options in codecs), stored)
    _require(codec.is_supported, f"it uses {node.codec}")
    fill = 0 if is_v2 and document["fill_value"] is None else _parse_fill(document["fill_value"], stored)
    return replace(array, codec=codec, sharding=sharding, fill=fill)


def _parse_sharding(node: Node, options: Document) -> Sharding:
    _allow_keys(options, ["chunk_shape", "codecs", "index_codecs", "index_location"])
    assert node.shards is not None and node.chunks is not None
    pairs = list(zip(node.shards, node.chunks, strict=True))
    _require(not any(shard % chunk for shard, chunk in pairs), "its chunks do not divide its shards")
    first, *checks = options["index_codecs"]
    location = options.get("index_location", "end")
    is_plain = first == _PLAIN_INDEX and list(map(_parse_extension, checks)) in ([], [("crc32c", {})])
    _require(is_plain and location in ("start", "end"), "its shard index is encoded in an unusual way")
    return Sharding(tuple(shard // chunk for shard, chunk in pairs), location == "end", bool(checks))


def _step(name: str, options: Document, stored: np.dtype[Any]) -> str:
    step, harmless = _CODECS.get(name, ("other", set()))
    rest = {key: value for key, value in options.items() if key not in harmless}
    allowed: dict[str, list[Document]] = {
        "blosc": [{"cname": compressor} for compressor in BLOSC_COMPRESSORS],
        "shuffle": [{"elementsize": stored.itemsize}],
        "crc32c": [{}, {"location": "end"}],
    }
    return step if rest in allowed.get(name, [{}]) else "other"


def _parse_fill(value: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "c" and isinstance(value, list) and len(value) == 2:
        return complex(*(_parse_fill(part, np.dtype(float)) for part in value))
    if dtype.kind == "f" and isinstance(value, str) and value in _NAMED_FLOATS:
        return _NAMED_FLOATS[value]
    if dtype.kind in "iu":
        is_plain = type(value) is int and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    else:
        is_plain = (dtype.kind, type(value)) in (("b", bool), ("f", float), ("f", int))
    _require(is_plain, "its fill value is written in an unusual way")
    return value


def _separator(document: Document, is_v2: bool) -> Any:
    if is_v2:
        return document.get("dimension_separator") or "."
    encoding, options = _parse_extension(document["chunk_key_encoding"])
    return options.get("separator", "/" if encoding == "default" else ".")


def _key(path: str, document: Document, is_v2: bool) -> Callable[[Shape], str]:
    separator = str(_separator(document, is_v2))
    prefix = "" if is_v2 or _parse_extension(document["chunk_key_encoding"])[0] != "default" else f"c{separator}"
    start = f"{path}/{prefix}".lstrip("/")
    return lambda coordinates: start + separator.join(map(str, coordinates))
