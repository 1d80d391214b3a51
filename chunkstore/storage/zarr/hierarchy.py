"""Finding the groups and arrays of a Zarr store, each from its own metadata.

zarr-python would trust consolidated metadata that is out of date, give up on a group at its first unknown array, and
warn of every stray file.
"""

import json
import math
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from chunkstore.io import Location
from chunkstore.storage.backend import Node
from chunkstore.storage.grid import coordinates
from chunkstore.storage.zarr import metadata
from chunkstore.storage.zarr.metadata import Document, ZarrArray
from chunkstore.storage.zarr.moving import MovingFiles

ROOT_DOCUMENTS = ("zarr.json", ".zgroup", ".zarray")
PROBED_CHUNKS = 64  # Where a folder cannot be listed, this many names are tried for a sign of its chunks.
MAX_DEPTH = 32  # Links to folders can form a loop.

NO_SEPARATOR = "no chunk of it was found, and its .zarray gives no dimension_separator; add one"
METADATA_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def key_of(path: str, name: str) -> str:
    return f"{path.rstrip('/')}/{name}".lstrip("/")


class Hierarchy:
    def __init__(self, location: Location, files: MovingFiles, root_name: str, root: Document) -> None:
        self._location, self._files, self._root_name, self._root = location, files, root_name, root
        self.is_v2 = root_name != "zarr.json"
        self.arrays: dict[str, ZarrArray] = {}
        self._nodes: dict[str, Node | None] = {}

    @property
    def can_walk(self) -> bool:
        return self._location.can_list or "shape" in self._root or bool(self._consolidated)

    def walk(self, path: str = "/") -> Iterator[Node]:
        if (node := self.node(path)) is None:
            return
        yield node
        if node.shape is None and not node.fault and path.count("/") < MAX_DEPTH:
            start = f"{path.rstrip('/')}/"
            if self._location.can_list:
                names = set(self._location.names(path[1:], folders_only=True))
            else:
                names = {each[len(start) :].partition("/")[0] for each in self._consolidated if each.startswith(start)}
            children = [start + name for name in sorted(names - {""})]
            self._location.each(self.node, children)
            for child in children:
                yield from self.walk(child)

    def node(self, path: str) -> Node | None:
        if path not in self._nodes:
            try:
                self._nodes[path] = self._describe(path)
            except METADATA_ERRORS as error:
                self._nodes[path] = Node(path, fault=f"its metadata is not understood ({error})")
        return self._nodes[path]

    def _json(self, path: str, name: str) -> Any:
        if (path, name) == ("/", self._root_name):
            return self._root
        text = self._files.find(self._location.read, key_of(path, name))
        return None if text is None else json.loads(text)

    def _own_document(self, path: str) -> Document | None:
        for name in [self._root_name] if path == "/" else [".zarray", ".zgroup"] if self.is_v2 else ["zarr.json"]:
            if (document := self._json(path, name)) is not None:
                return dict(document | ({"attributes": self._json(path, ".zattrs")} if self.is_v2 else {}))
        return None

    @cached_property
    def _consolidated(self) -> dict[str, Document]:
        """The consolidated metadata by path, which may be out of date."""
        if not self.is_v2:
            copies = (self._root.get("consolidated_metadata") or {}).get("metadata") or {}
            return {f"/{path}": document for path, document in copies.items()}
        copies = (self._json("/", ".zmetadata") or {}).get("metadata") or {}
        return {
            f"/{key.rpartition('/')[0]}": document | {"attributes": copies.get(f"{key.rpartition('.')[0]}.zattrs")}
            for key, document in copies.items()
            if key.endswith((".zarray", ".zgroup"))
        }

    def _describe(self, path: str) -> Node | None:
        own = self._own_document(path)
        document = self._consolidated.get(path) if own is None else own
        if document is None:
            return None
        if "shape" not in document and document.get("node_type", "group") == "group":
            return Node(path, dict(document.get("attributes") or {}))
        array = metadata.parse(path, document)
        if self.is_v2 and len(array.file_counts) > 1 and all(array.file_counts):
            array = self._detect_separator(array)
        if own is None and not self._has_chunks(array, PROBED_CHUNKS):
            return None  # It has been deleted since the copy was made.
        if array.codec is None and not array.node.fault:
            array = self._ask_library(array)
        if self.is_v2 and self._fill_is_nodata(array):
            array = array.with_node(attributes={"_FillValue": document["fill_value"]} | array.node.attributes)
        self.arrays[path] = array
        return array.node

    def _fill_is_nodata(self, array: ZarrArray) -> bool:
        """Whether `fill_value` is xarray's `_FillValue`. Not if it is 0, the default, or OME-Zarr's background."""
        if "_ARRAY_DIMENSIONS" not in array.node.attributes or not array.document.get("fill_value"):
            return False
        groups = (self.node(str(parent)) for parent in PurePosixPath(array.node.path).parents)
        pyramids = (group.attributes.get("multiscales") for group in groups if group)
        # Pyramids of maps use the same key, and have no `axes` in it.
        return not any("axes" in str(each) for each in pyramids)

    def _has_chunks(self, array: ZarrArray, tries: int) -> bool:
        counts, found = array.file_counts, list[object]()
        total = math.prod(counts)
        steps = sorted({(total - 1) * step // (tries - 1) for step in range(tries)}) if total else []
        keys = [array.key(coordinates(step, counts)) for step in steps]
        for some in (keys[:1], keys[1:]):
            if not any(found):
                self._location.each(lambda key: found.append(self._files.find(self._location.version, key)), some)
        return any(found)

    def _detect_separator(self, array: ZarrArray) -> ZarrArray:
        """Detect whether chunks are named 0.0 or 0/0. Early Zarr 2 did not say, and a wrong guess reads as all fill."""
        declared = array.document.get("dimension_separator")
        separator = "." if declared == "/" else "/"
        other = metadata.parse(array.node.path, array.document | {"dimension_separator": separator})
        if self._has_chunks(array, 2):
            return array
        if self._location.can_list:
            names = list(self._location.names(array.node.path[1:]))
            pattern = r"\d+" if separator == "/" else r"\d+(\.\d+)+"
            is_other = any(re.fullmatch(pattern, name) for name in names)
        else:
            is_other = self._has_chunks(other, PROBED_CHUNKS)
            if not (is_other or declared or self._has_chunks(array, PROBED_CHUNKS)):
                return array.with_node(fault=NO_SEPARATOR)
        if is_other and declared:
            return array.with_node(
                fault=f'its chunks are named with "{separator}", so set dimension_separator to that in its .zarray'
            )
        return other if is_other else array

    def _ask_library(self, array: ZarrArray) -> ZarrArray:
        try:
            dtype = self.library_array(array).dtype
        except (*METADATA_ERRORS, ImportError, NotImplementedError) as error:
            return array.with_node(fault=f"zarr-python does not understand its metadata ({error})")
        if dtype.kind in "UT":
            return array.with_node(dtype=dtype, is_text=True, slow_reason="it holds text")
        return array.with_node(dtype=dtype)

    def library_array(self, array: ZarrArray) -> Any:
        import zarr

        # zarr-python warns of an empty list of filters, which many tools write.
        document = array.document | ({"filters": array.document.get("filters") or None} if self.is_v2 else {})
        return zarr.Array.from_dict(self._location.zarr_path(array.node.path[1:]), document)
