"""The arrays of another tool's store, as fields."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence

from chunkstore.core import (
    MAX_SAMPLE_BYTES,
    Field,
    StoreError,
    UsageError,
    byte_size,
    is_numeric,
    is_oversized,
    shape_text,
    with_defaults,
    with_packing,
)
from chunkstore.datasets.unpacking import wrap_packed
from chunkstore.fields import Column, FixedColumn, Table
from chunkstore.storage import Node, Store

ROOT_ARRAY_NAME = "data"  # For a Zarr store that is one array, with no name of its own.
MAX_LISTED_ARRAYS = 40


def hash_layout(nodes: Iterable[Node], reading: str = "") -> str:
    """A hash of the arrays' paths, shapes and dtypes. Hashing their data would take as long as an epoch."""
    described = sorted((node.path, node.shape, str(node.dtype)) for node in nodes)
    return hashlib.sha256((repr(described) + reading).encode()).hexdigest()[:32]


def all_arrays(store: Store) -> dict[str, str]:
    arrays = [node for node in store.backend.tree() if node.shape or node.fault]
    if not arrays:
        raise StoreError(f"{store.name} holds no array")
    if len({node.shape and node.shape[0] for node in arrays}) > 1:
        largest = max(arrays, key=lambda node: math.prod(node.shape or (0,)))
        raise StoreError(
            f"the arrays of {store.name} do not share a first axis, so choose some, as in "
            f'fields={{"image": "{largest.path}"}}:\n{_format_arrays(arrays)}'
        )
    return {node.path.strip("/") or ROOT_ARRAY_NAME: node.path for node in arrays}


def _format_arrays(arrays: Sequence[Node]) -> str:
    shown = sorted(arrays, key=lambda node: -math.prod(node.shape or (0,)))[:MAX_LISTED_ARRAYS]
    lines = [f"  {node.path}  {shape_text(node.shape) if node.shape else node.fault}" for node in shown]
    rest = len(arrays) - len(shown)
    return "\n".join(lines + ([f"  and {rest} smaller ones, which `chunkstore inspect` lists"] if rest else []))


def foreign_table(store: Store, stored_names: Mapping[str, str], unpack: bool) -> Table:
    nodes = {name: foreign_node(store, stored_name) for name, stored_name in stored_names.items()}
    lengths = {node.shape[0] for node in nodes.values() if node.shape}
    if len(lengths) > 1:
        raise StoreError(
            f"these arrays of {store.name} do not share a first axis:\n{_format_arrays(list(nodes.values()))}"
        )
    columns: dict[str, Column] = {}
    for name, node in nodes.items():
        assert node.shape is not None and node.dtype is not None
        field = Field("text")
        if not node.is_text:
            field = with_packing(Field(node.dtype, node.shape[1:]), node.attributes)
        column = FixedColumn(with_defaults(name, field), (store.foreign_reader(node),))
        columns[name] = wrap_packed(column, node.attributes, unpack, f"{node.path} in {store.name}")
    return Table(store.name, lengths.pop(), columns, hash_layout(nodes.values()), store.is_remote)


def foreign_node(store: Store, stored_name: str) -> Node:
    node = store.backend.node("/" + stored_name.strip("/"))
    if node is None and stored_name == ROOT_ARRAY_NAME:
        node = store.backend.node("/")
    if node is None or (node.shape is None and not node.fault):
        arrays = [each for each in store.backend.tree() if each.shape]
        raise UsageError(f"{store.name} has no array {stored_name!r}; it has:\n{_format_arrays(arrays)}")
    if fault := why_unreadable(node):
        raise StoreError(f"{node.path} in {store.name} cannot be read: {fault}; choose other arrays with fields")
    return node


def why_unreadable(node: Node) -> str | None:
    """Why an array of another tool's store cannot be a field."""
    if node.fault or node.shape is None or node.dtype is None:
        return node.fault or "it is a group"
    if not node.shape or 0 in node.shape[1:]:
        return f"its shape is {shape_text(node.shape)}, so it holds no samples"
    if not (len(node.shape) == 1 if node.is_text else is_numeric(node.dtype)):
        return f"it holds {node.dtype}, and a field holds numbers or one text a sample"
    if node.chunks and is_oversized(node.chunks, node.dtype):
        size = math.prod(node.chunks) * node.dtype.itemsize
        return f"one chunk takes {byte_size(size)}, and the limit for one read is {byte_size(MAX_SAMPLE_BYTES)}"
    return None
