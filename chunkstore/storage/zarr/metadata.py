"""What the direct path needs from a Zarr array's metadata document.

Reading the document here spares opening a store the import of zarr-python, which takes longer than all the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkstore.core import Shape, is_numeric
from chunkstore.storage.backend import Node
from chunkstore.storage.codecs import Codec
from chunkstore.storage.zarr.shards import Sharding

# By their names in Zarr 3, and in Zarr 2 or numcodecs.
_STEPS = {"blosc": "blosc", "zstd": "zstd", "gzip": "gzip", "zlib": "deflate", "shuffle": "shuffle", "crc32c": "crc32c"}
_PLAIN_INDEX = {"name": "bytes", "configuration": {"endian": "little"}}


@dataclass(frozen=True)
class ZarrArray:
    node: Node
    codec: Codec
    sharding: Sharding | None
    key: Callable[[Shape], str]


def parse(path: str, document: dict[str, Any], dtype: np.dtype[Any], is_text: bool = False) -> ZarrArray:
    shape = tuple(map(int, document["shape"]))
    node = Node(path, dict(document.get("attributes") or {}), shape, dtype, is_text)
    array = (_parse_v3 if document["zarr_format"] == 3 else _parse_v2)(node, document)
    reason = array.node.slow_reason
    if is_text or not is_numeric(dtype):
        reason = "it holds text" if is_text else "its type is not a plain number"
    elif not array.codec.is_supported:
        reason = f"it uses {array.node.codec}"
    codecs = str([document.get(key) for key in ("codecs", "filters", "compressor")])
    fault = "it is pickled, and unpickling could run any code" if "pickle" in codecs.lower() else None
    return replace(array, node=replace(array.node, slow_reason=reason, fault=fault))


def _parse_v2(node: Node, document: dict[str, Any]) -> ZarrArray:
    codecs = [codec for codec in [*(document["filters"] or ()), document["compressor"]] if codec]
    reason = "its chunks are in Fortran order" if document["order"] != "C" else None
    assert node.dtype is not None
    codec, name = _codec([(codec["id"], codec) for codec in codecs], node.dtype)
    node = replace(node, chunks=tuple(document["chunks"]), codec=name, slow_reason=reason)
    return ZarrArray(node, codec, None, _key(node.path, "", document.get("dimension_separator") or "."))


def _parse_v3(node: Node, document: dict[str, Any]) -> ZarrArray:
    assert node.dtype is not None
    chunks, shards = tuple(map(int, document["chunk_grid"]["configuration"]["chunk_shape"])), None
    codecs, sharding, reason = list(document["codecs"]), None, None
    if [codec["name"] for codec in codecs] == ["sharding_indexed"]:
        options = codecs[0]["configuration"]
        chunks, shards, codecs = tuple(map(int, options["chunk_shape"])), chunks, list(options["codecs"])
        first, *checks = options["index_codecs"]
        if first != _PLAIN_INDEX or [check["name"] for check in checks] not in ([], ["crc32c"]):
            reason = "its shard index is encoded in an unusual way"
        counts = tuple(shard // chunk for shard, chunk in zip(shards, chunks, strict=True))
        sharding = Sharding(counts, options.get("index_location", "end") == "end", bool(checks))
    named = [(codec["name"].removeprefix("numcodecs."), codec.get("configuration", {})) for codec in codecs]
    stored = node.dtype
    if named[0][0] == "bytes":  # Only this codec tells the byte order.
        stored = stored.newbyteorder(">" if named.pop(0)[1].get("endian") == "big" else "<")
    codec, name = _codec(named, stored)
    encoding = document["chunk_key_encoding"]
    is_default = encoding["name"] == "default"
    if document.get("storage_transformers") or encoding["name"] not in ("default", "v2"):
        reason = "its chunks are named in an unusual way"
    separator = encoding.get("configuration", {}).get("separator", "/" if is_default else ".")
    node = replace(node, chunks=chunks, shards=shards, codec=name, slow_reason=reason)
    return ZarrArray(node, codec, sharding, _key(node.path, f"c{separator}" if is_default else "", separator))


def _codec(named: list[tuple[str, dict[str, Any]]], stored: np.dtype[Any]) -> tuple[Codec, str]:
    steps, names = [], []
    for name, options in named:
        unusual = options.get("elementsize", stored.itemsize) != stored.itemsize or options.get("location") == "start"
        unusual |= name == "shuffle" and "elementsize" not in options
        steps.append("other" if unusual else _STEPS.get(name, "other"))
        names.append(f"blosc {options['cname']}" if name == "blosc" and "cname" in options else name)
    return Codec(tuple(steps), stored), " + ".join(names) or "none"


def _key(path: str, prefix: str, separator: str) -> Callable[[Shape], str]:
    start = f"{path}/{prefix}".lstrip("/")
    return lambda coordinates: start + separator.join(map(str, coordinates))
