"""Describing the groups and datasets of an HDF5 file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from chunkstore.core import is_numeric
from chunkstore.storage.backend import Node
from chunkstore.storage.codecs import Codec

# What h5py raises for a file, link or type that it cannot make sense of.
H5PY_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)

_FILTERS = {1: "deflate", 2: "shuffle", 3: "fletcher32", 32001: "blosc", 32015: "zstd"}
_OTHER_FILTERS = {4: "szip", 5: "nbit", 6: "scaleoffset", 32000: "lzf", 32004: "lz4", 32008: "bitshuffle"}
_BLOSC_COMPRESSORS = ("blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd")


def _filters(dataset: Any) -> list[Any]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(number) for number in range(properties.get_nfilters())]


def codec_of(dataset: Any) -> Codec:
    return Codec(tuple(_FILTERS.get(code, "other") for code, *_ in _filters(dataset)), dataset.dtype)


def _codec_name(dataset: Any) -> str:
    names = []
    for code, _, options, _ in _filters(dataset):
        name = (_FILTERS | _OTHER_FILTERS).get(code, f"filter {code}")
        if name == "blosc" and len(options) > 6 and options[6] < len(_BLOSC_COMPRESSORS):
            name += f" {_BLOSC_COMPRESSORS[options[6]]}"
        names.append("gzip" if name == "deflate" else name)
    return " + ".join(names) or "none"


def walk(file: Any, is_remote: bool) -> Iterator[Node]:
    pending, seen = ["/"], set()
    while pending:
        path = pending.pop()
        if (node := describe(file, path, is_remote, with_attributes=True)) is None:
            continue
        yield node
        if node.shape is None and not node.fault and (group := file[path]).id not in seen:
            seen.add(group.id)  # Links can form a loop.
            pending += [f"{path.rstrip('/')}/{name}" for name in sorted(group, key=str, reverse=True)]


def describe(file: Any, path: str, is_remote: bool, with_attributes: bool = False) -> Node | None:
    try:
        link = None if path == "/" else file.get(path, getlink=True)
    except H5PY_ERRORS:
        return None
    if link is None and path != "/":
        return None
    if is_remote and isinstance(link, h5py.ExternalLink):
        return Node(path, fault=f"it links to another file, {link.filename}, which works only on a local disk")
    try:
        item = file[path]
    except H5PY_ERRORS:
        if isinstance(link, h5py.HardLink) or link is None:
            raise
        return Node(path, fault=f"it links to {getattr(link, 'filename', link.path)}, which is missing")
    attributes = _attributes(item) if with_attributes else {}
    if isinstance(item, h5py.Group):
        return Node(path, attributes)
    if not isinstance(item, h5py.Dataset):
        return None
    try:
        dtype = item.dtype
    except TypeError:
        return Node(path, attributes, item.shape, np.dtype("V"), fault="numpy has no such type")
    is_text = h5py.check_string_dtype(dtype) is not None
    fault = _virtual_fault(item, is_remote, depth=0) if item.is_virtual else None
    if is_remote and item.external:
        fault = "its data lies in other files, which works only on a local disk"
    slow_reason = "it holds text" if is_text else _slow_reason(item, file)
    return Node(
        path, attributes, item.shape or (), dtype, is_text, item.chunks, None, _codec_name(item), slow_reason, fault
    )


def _attributes(item: Any) -> dict[str, Any]:
    attributes = {}
    for name in item.attrs:
        try:
            attributes[name] = item.attrs[name]
        except H5PY_ERRORS:
            attributes[name] = "(unreadable)"
    return attributes


def _slow_reason(dataset: Any, file: Any) -> str | None:
    layout = dataset.id.get_create_plist().get_layout()
    unlimited = [axis for axis, size in enumerate(dataset.maxshape or ()) if size is None]
    if dataset.is_virtual:
        return "it is virtual"
    if dataset.external or dataset.id.fileno != file.id.fileno:
        return "its data lies in another file"
    if layout == h5py.h5d.COMPACT:
        return "its layout is compact"
    # A 12-bit type reports itself as uint16, so compare the HDF5 types.
    if not is_numeric(dataset.dtype) or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype, logical=True):
        return "its type is not a plain number"
    if not codec_of(dataset).is_supported:
        return f"it uses {_codec_name(dataset)}"
    if len(unlimited) == 1 and unlimited != [0]:  # HDF5 gives wrong coordinates for the chunks of these.
        return "its only unlimited axis is not the first"
    return None


def _virtual_fault(dataset: Any, is_remote: bool, depth: int) -> str | None:
    """HDF5 reads a missing source as the fill value, without a word."""
    if depth > 8:
        return "its virtual sources form a loop"
    properties = dataset.id.get_create_plist()
    sources = {
        (properties.get_virtual_filename(number), properties.get_virtual_dsetname(number))
        for number in range(properties.get_virtual_count())
    }
    for file_name, path in sorted(sources):
        if is_remote and file_name != ".":
            return f"it is virtual, with a source in {file_name}, which works only on a local disk"
        if fault := _source_fault(dataset.file, file_name, path, is_remote, depth):
            return fault
    return None


def _source_fault(home: Any, file_name: str, path: str, is_remote: bool, depth: int) -> str | None:
    try:
        file = home
        if file_name != ".":
            beside = Path(home.filename).parent
            places = (beside / file_name, beside / Path(file_name).name, Path(file_name))  # As HDF5 searches.
            file = h5py.File(next((place for place in places if place.exists()), places[0]), "r")
        link = file.get(path, getlink=True)
        file_name = link.filename if isinstance(link, h5py.ExternalLink) else file_name
        source = file[path]
        return _virtual_fault(source, is_remote, depth + 1) if source.is_virtual else None
    except (*H5PY_ERRORS, AttributeError):
        return f"it is virtual, and its source {path} in {'this file' if file_name == '.' else file_name} is missing"
