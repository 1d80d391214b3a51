"""What a store holds, from its metadata alone, as plain JSON values."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import (
    DataError,
    Field,
    StoreError,
    attributes_of,
    byte_size,
    is_numeric,
    unpacking_of,
    with_packing,
)
from chunkstore.datasets import ROOT_ARRAY_NAME, nodes_of, open_ome, why_unreadable
from chunkstore.fields import open_columns
from chunkstore.io import Address, PathLike
from chunkstore.storage import MAX_CHUNK_BYTES, FieldRecord, Manifest, Node, Store, open_store

MAX_ATTRIBUTE_ITEMS = 64
WASTEFUL_CHUNK_BYTES = 64 * 1024  # Below this, decoding a chunk costs little more than the call itself.


def describe(path: PathLike) -> dict[str, Any]:
    address = Address.of(path)
    if address.path is not None and not address.path.exists() and Path(str(address.partial().path)).exists():
        address = address.partial()
    with open_store(address, unfinished=True) as store:
        described = _describe_foreign(store) if store.manifest is None else _describe_own(store, store.manifest)
        return {"path": store.name, "backend": store.backend.kind, **described}


def _sum_sizes(sizes: list[int | None]) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def _describe_own(store: Store, manifest: Manifest) -> dict[str, Any]:
    open_columns(store, manifest.fields, manifest.length)  # Raises if an array is missing.
    fields = {name: _describe_field(store, record) for name, record in manifest.fields.items()}
    progress = manifest.progress or {}
    return {
        "format_version": manifest.version,
        "length": manifest.length,
        "complete": manifest.complete and not store.is_partial,
        "planned_length": progress.get("total") if not manifest.complete or store.is_partial else None,
        "compression": manifest.compression,
        "digest": manifest.digest,
        "stored_bytes": _sum_sizes([field["stored_bytes"] for field in fields.values()]),
        "fields": fields,
        "skipped": [{"path": path, "reason": reason} for path, reason in manifest.skipped],
    }


def _describe_field(store: Store, record: FieldRecord) -> dict[str, Any]:
    field, data = record.field, record.arrays[0]
    node = store.backend.node(data.path)
    assert node is not None
    return {
        "dtype": str(field.dtype),
        "shape": list(field.shape),
        "min_shape": record.shape_range and list(record.shape_range[0]),
        "max_shape": record.shape_range and list(record.shape_range[1]),
        "role": field.role,
        "axes": field.axes,
        "classes": None if field.classes is None else list(field.classes),
        "encoded": record.encoded is not None,
        **_describe_packing(field, attributes_of(field)),
        "attributes": to_json(attributes_of(field)),
        "path": record.path,
        **({"tile": list(record.tile)} if record.tile else {}),
        "chunks": node.chunks and list(node.chunks),
        "shards": node.shards and list(node.shards),
        "codec": data.compression,
        "decoded_bytes": sum(array.grid.shape[0] * array.grid.row_bytes for array in record.arrays),
        "stored_bytes": _sum_sizes([store.backend.stored_bytes(array.path) for array in record.arrays]),
    }


def _describe_packing(field: Field, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The nodata value and the dtype that `open` gives, after any scale and offset."""
    unpacking = unpacking_of(field, attributes)
    return {
        "nodata": to_json((unpacking.field if unpacking else field).nodata),
        "unpacked_dtype": str(unpacking.dtype) if unpacking and unpacking.changes_values else None,
    }


def _describe_foreign(store: Store) -> dict[str, Any]:
    nodes = nodes_of(store)
    arrays = {node.path: _describe_array(store, node) for node in nodes if node.shape is not None}
    with_samples = {path: array for path, array in arrays.items() if array["shape"]}
    lengths = {array["shape"][0] for array in with_samples.values()}
    opens = len(lengths) == 1 and not any(node.fault for node in nodes)
    return {
        "length": lengths.pop() if opens else None,
        "complete": not store.is_partial,
        "stored_bytes": _sum_sizes([array["stored_bytes"] for array in arrays.values()]),
        "fields": {
            path.strip("/") or ROOT_ARRAY_NAME: {
                "dtype": array["unpacked_dtype"] or array["dtype"],
                "nodata": array["nodata"],
                "shape": array["shape"][1:],
                "classes": None,
                "path": path,
            }
            for path, array in (with_samples.items() if opens else ())
        },
        "arrays": arrays,
        "groups": {
            node.path: {"attributes": to_json(node.attributes)}
            for node in nodes
            if node.shape is None and not node.fault
        },
        "broken_links": {node.path: node.fault for node in nodes if node.shape is None and node.fault},
    } | _describe_ome(store)


def _describe_ome(store: Store) -> dict[str, Any]:
    """The samples of an OME-Zarr store, as `open` gives them."""
    try:
        ome = open_ome(store)
    except StoreError as error:
        return {"length": None, "fields": {}, "ome": {"levels": [], "notes": [str(error)]}}
    if ome is None:
        return {}
    fields = {
        name: {
            "dtype": str(field.dtype),
            "shape": list(field.shape),
            "role": field.role,
            "axes": field.axes,
            "classes": None,
            "path": ome.sources[name][0].node.path if name in ome.sources else None,
        }
        for name, field in ome.fields.items()
    }
    notes = [f"the label image {name!r} is left out: {reason}" for name, reason in ome.left_out.items()]
    levels = [level.path for level in ome.collection.first.levels]
    return {"length": ome.length, "fields": fields, "ome": {"levels": levels, "notes": notes}}


def _describe_array(store: Store, node: Node) -> dict[str, Any]:
    meaning = {"nodata": None, "unpacked_dtype": None}
    if node.dtype is not None and is_numeric(node.dtype):
        try:
            meaning = _describe_packing(with_packing(Field(node.dtype), node.attributes), node.attributes)
        except DataError as error:
            node = replace(node, fault=str(error))
    assert node.shape is not None
    decoded = None if node.dtype is None else math.prod(node.shape) * node.dtype.itemsize
    stored = store.backend.stored_bytes(node.path)
    return {
        "dtype": _dtype_name(node),
        "shape": list(node.shape),
        "chunks": node.chunks and list(node.chunks),
        "shards": node.shards and list(node.shards),
        "codec": node.codec,
        "decoded_bytes": decoded,
        "stored_bytes": stored,
        "compression_ratio": round(decoded / stored, 2)
        if decoded is not None and stored and not node.is_text
        else None,
        **meaning,
        "attributes": to_json(node.attributes),
        "readable": why_unreadable(node) is None,
        "direct": not (node.slow_reason or node.fault),
        "advice": _advise(node),
    }


def _dtype_name(node: Node) -> str:
    if node.dtype is None:
        return "unknown"
    return "text" if node.is_text else node.dtype.name if is_numeric(node.dtype) else str(node.dtype)


def _advise(node: Node) -> list[str]:
    if node.fault:
        return [f"cannot be read: {node.fault}"]
    if not node.shape or node.dtype is None or not is_numeric(node.dtype):
        return []
    advice = []
    if node.slow_reason:
        advice.append(
            f"takes the slow path, since {node.slow_reason}; `chunkstore convert` rewrites it into a fast store"
        )
    if node.chunks and (rows := min(node.chunks[0], node.shape[0])) > 1:
        band = rows * math.prod(node.shape[1:]) * node.dtype.itemsize
        is_sliced = node.codec == "none" and node.chunks[1:] == node.shape[1:] and not node.slow_reason
        if band > (WASTEFUL_CHUNK_BYTES if len(node.shape) > 1 else MAX_CHUNK_BYTES) and not is_sliced:
            advice.append(
                f"is badly chunked for shuffling: reading one sample decodes {rows:,} ({byte_size(band)}); "
                'load it with shuffle="block", or rewrite it with `chunkstore convert`'
            )
    return advice


def to_json(value: Any) -> Any:
    """An attribute or a statistic as strict JSON."""
    if isinstance(value, np.ndarray) and value.size > MAX_ATTRIBUTE_ITEMS:
        return f"{value.dtype} array of shape {value.shape}"
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    is_json = value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)
