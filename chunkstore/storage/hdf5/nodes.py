"""Describing the groups and datasets of an HDF5 file."""

from collections.abc import Iterator
from typing import Any

import h5py

from chunkstore.core import Shape, is_numeric
from chunkstore.storage.backend import Node
from chunkstore.storage.codecs import BLOSC_COMPRESSORS, Codec
from chunkstore.storage.hdf5.sources import H5PY_ERRORS, SourceError, linked_file, source_files

COUNTS_USER_BLOCK = (1, 14, 4)  # The first HDF5 whose offsets of chunks are from the start of the file.
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"  # It has a length, and no values.

_FILTERS = {1: "deflate", 2: "shuffle", 3: "fletcher32", 32001: "blosc", 32015: "zstd"}
_OTHER_FILTERS = {4: "szip", 5: "nbit", 6: "scaleoffset", 32000: "lzf", 32004: "lz4", 32008: "bitshuffle"}
_BLOSC_CODES = ("blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd")


def _filters(dataset: Any) -> list[Any]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(number) for number in range(properties.get_nfilters())]


def _blosc_compressor(options: Shape) -> str:
    return dict(enumerate(_BLOSC_CODES)).get(options[6] if len(options) > 6 else 0, "unknown")


def _step(code: int, options: Shape, itemsize: int) -> str:
    step = _FILTERS.get(code, "other")
    is_known = {"shuffle": options == (itemsize,), "blosc": _blosc_compressor(options) in BLOSC_COMPRESSORS}
    return step if is_known.get(step, True) else "other"


def codec_of(dataset: Any) -> Codec:
    dtype = dataset.dtype
    return Codec(tuple(_step(code, options, dtype.itemsize) for code, _, options, _ in _filters(dataset)), dtype)


def _codec_name(dataset: Any) -> str:
    names = []
    for code, _, options, _ in _filters(dataset):
        name = (_FILTERS | _OTHER_FILTERS).get(code, f"filter {code}")
        names.append({"deflate": "gzip", "blosc": f"blosc {_blosc_compressor(options)}"}.get(name, name))
    return " + ".join(names) or "none"


def walk(file: Any, is_remote: bool) -> Iterator[Node]:
    pending, seen = ["/"], set()
    while pending:
        path = pending.pop()
        if (node := describe(file, path, is_remote)) is None or BARE_DIMENSION in str(node.attributes.get("NAME")):
            continue
        yield node
        if node.shape is None and not node.fault and (group := file[path]).id not in seen:
            seen.add(group.id)  # Links can form a loop.
            pending += [f"{path.rstrip('/')}/{name}" for name in sorted(group, key=str, reverse=True)]


def describe(file: Any, path: str, is_remote: bool) -> Node | None:
    try:
        if is_remote and (other := linked_file(file, path)):
            return Node(path, fault=f"it links to another file, {other}, which works only on a local disk")
    except H5PY_ERRORS:
        return None
    try:
        item = file[path]
    except H5PY_ERRORS:
        if isinstance(link := _find_link(file, path), h5py.HardLink) or path == "/":
            raise
        return link and Node(path, fault=f"it links to {getattr(link, 'filename', link.path)}, which is missing")
    attributes = _attributes(item)
    if isinstance(item, h5py.Group):
        return Node(path, attributes)
    if not isinstance(item, h5py.Dataset):
        return None
    try:
        dtype = item.dtype
    except (TypeError, ValueError):
        return Node(path, attributes, item.shape or (), fault="numpy has no such type")
    is_text = h5py.check_string_dtype(dtype) is not None
    fault = None
    try:
        if item.external or item.is_virtual:
            list(source_files(item, is_remote))
    except SourceError as error:
        fault = str(error)
    slow_reason = "it holds text" if is_text else _slow_reason(item, file)
    return Node(
        path, attributes, item.shape or (), dtype, is_text, item.chunks, None, _codec_name(item), slow_reason, fault
    )


def _find_link(file: Any, path: str) -> Any:
    try:
        return file.get(path, getlink=True)
    except H5PY_ERRORS:
        return None


def _attributes(item: Any) -> dict[str, Any]:
    attributes = {}
    for name in item.attrs:
        try:
            attributes[name] = item.attrs[name]
        except H5PY_ERRORS:
            attributes[name] = "(unreadable)"
    return attributes


def _slow_reason(dataset: Any, file: Any) -> str | None:
    """Why h5py must read this dataset, or None if chunkstore can read and decode its bytes directly."""
    layout = dataset.id.get_create_plist().get_layout()
    if is_live(file):
        return "the file is being written"
    if layout not in (h5py.h5d.CONTIGUOUS, h5py.h5d.CHUNKED):
        return "it is virtual" if dataset.is_virtual else "its layout is neither contiguous nor chunked"
    if dataset.external or dataset.id.fileno != file.id.fileno:
        return "its data lies in another file"
    # A 12-bit type reports itself as uint16, so compare the HDF5 types.
    if not is_numeric(dataset.dtype) or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype, logical=True):
        return "its type is not a plain number"
    if not codec_of(dataset).is_supported:
        return f"it uses {_codec_name(dataset)}"
    unlimited = [axis for axis, size in enumerate(dataset.maxshape or ()) if size is None]
    if len(unlimited) == 1 and unlimited != [0]:  # HDF5 gives wrong coordinates for the chunks of these.
        return "its only unlimited axis is not the first"
    if layout == h5py.h5d.CHUNKED and file.userblock_size and h5py.version.hdf5_version_tuple < COUNTS_USER_BLOCK:
        return f"HDF5 {h5py.version.hdf5_version} misplaces chunks behind a user block"
    if layout == h5py.h5d.CHUNKED and not hasattr(dataset.id, "chunk_iter"):
        return f"HDF5 {h5py.version.hdf5_version} cannot list chunks"
    return None


def is_live(file: Any) -> bool:
    """Whether it is open for SWMR writing, here or in another program."""
    return bool(file.id.get_intent() & (h5py.h5f.ACC_SWMR_READ | h5py.h5f.ACC_SWMR_WRITE))


def fill_of(dataset: Any) -> Any:
    """What h5py gives for a chunk that was never written."""
    properties = dataset.id.get_create_plist()
    is_undefined = properties.fill_value_defined() == h5py.h5d.FILL_VALUE_UNDEFINED
    return 0 if is_undefined or properties.get_fill_time() == h5py.h5d.FILL_TIME_NEVER else dataset.fillvalue
