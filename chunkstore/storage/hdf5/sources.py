"""The other files that an HDF5 dataset's values come from. HDF5 reads a missing virtual source as the fill value."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

# What h5py raises for a file, link or type that it cannot make sense of.
H5PY_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)
MAX_DEPTH = 16  # Of links or sources within others. HDF5 follows as many links.


class SourceError(Exception):
    """Its text says why the dataset cannot be read."""


def open_by_path(path: Path) -> Any:
    """Open a file for reading, in SWMR mode only if it is being written, since most files refuse that mode."""
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if not is_being_written(error):
            raise
    return h5py.File(path, "r", swmr=True)


def is_being_written(error: Exception) -> bool:
    return "already open for write" in str(error)


def linked_file(group: Any, path: str, depth: int = 0) -> str | None:
    """The external file that a path links into, if any. Given a file object, HDF5 would follow the link wrongly."""
    if depth > MAX_DEPTH:
        return None
    group = group.file if path.startswith("/") else group
    for name in filter(None, path.split("/")):
        link = group.get(name, getlink=True) if isinstance(group, h5py.Group) and name != "." else None
        if isinstance(link, h5py.ExternalLink):
            return str(link.filename)
        if isinstance(link, h5py.SoftLink) and (other := linked_file(group, link.path, depth + 1)):
            return other
        group = group if link is None else group.get(name)
    return None


def source_files(dataset: Any, is_remote: bool, depth: int = 0) -> Iterator[str]:
    """Yield every file that holds some of the dataset's values."""
    yield dataset.file.filename
    if is_remote and dataset.external:
        raise SourceError("its data lies in other files, which works only on a local disk")
    prefix = os.environ.get("HDF5_EXTFILE_PREFIX", "").replace("${ORIGIN}", os.path.dirname(dataset.file.filename))
    yield from (os.path.join(prefix, name) for name, _, _ in dataset.external or ())
    if depth > MAX_DEPTH:
        raise SourceError("its virtual sources form a loop")
    for file_name, path in sorted(set(_virtual_sources(dataset))) if dataset.is_virtual else ():
        if is_remote and (other := linked_file(dataset.file, path) if file_name == "." else file_name):
            raise SourceError(f"it is virtual, with a source in {other}, which works only on a local disk")
        try:
            file = _open_source(file_name, dataset.file)
            file_name = linked_file(file, path) or file_name
            yield from source_files(file[path], is_remote, depth + 1)
        except (*H5PY_ERRORS, AttributeError):
            where = "this file" if file_name == "." else file_name
            raise SourceError(f"it is virtual, and its source {path} in {where} is missing") from None


def _virtual_sources(dataset: Any) -> Iterator[tuple[str, str]]:
    """Yield each source's file and dataset name, with %b replaced by each block's number and %% by %."""
    properties = dataset.id.get_create_plist()
    for number in range(properties.get_virtual_count()):
        names, blocks = (properties.get_virtual_filename(number), properties.get_virtual_dsetname(number)), 1
        if any("%b" in name.replace("%%", "") for name in names):
            starts, strides, counts, _ = properties.get_virtual_vspace(number).get_regular_hyperslab()
            axis = counts.index(h5py.h5s.UNLIMITED)
            # HDF5 ends the dataset at the first block that is missing, so one more that exists shows a gap.
            blocks = max(1, len(range(starts[axis], dataset.shape[axis], strides[axis])))
            blocks += _exists(dataset.file, *(_for_block(name, blocks + 1) for name in names))
        for block in range(blocks):
            yield _for_block(names[0], block), _for_block(names[1], block)


def _exists(home: Any, file_name: str, path: str) -> bool:
    try:
        return path in _open_source(file_name, home)
    except H5PY_ERRORS:
        return False


def _for_block(name: str, block: int) -> str:
    return re.sub("%[%b]", lambda match: "%" if match[0] == "%%" else str(block), name)


def _open_source(file_name: str, home: Any) -> Any:
    """Find a source file as HDF5 does: by absolute path, HDF5_VDS_PREFIX, the dataset's folder, then the cwd."""
    if file_name == ".":
        return home
    name, beside = Path(file_name), os.path.dirname(home.filename)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", beside).split(os.pathsep)
    folders = [*filter(None, prefixes), beside, ""]
    if name.is_absolute():
        paths = [name, *(Path(folder, name.name) for folder in folders)]
    else:
        paths = [Path(folder, name) for folder in folders]
    return open_by_path(next(filter(Path.exists, paths), name))
