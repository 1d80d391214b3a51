"""Opening an HDF5 file for reading."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import h5py
import numpy as np
from h5py._objects import phil

from chunkstore.core import Array, DamageError, Region, StoreError
from chunkstore.io import Blob, BlobStream, LocalFile, LocalLocation, Location, file_version, system
from chunkstore.storage.backend import Backend, Node, Versions, check_holds, foreign_grid
from chunkstore.storage.chunks import ChunkIndex, Chunks, DirectChunks, LibraryChunks
from chunkstore.storage.codecs import Codec, hdf5_plugins
from chunkstore.storage.grid import ChunkGrid
from chunkstore.storage.hdf5 import journal
from chunkstore.storage.hdf5.index import ContiguousIndex, ListedIndex, WalkedIndex, page_count
from chunkstore.storage.hdf5.locking import lock_for_reading
from chunkstore.storage.hdf5.nodes import codec_of, describe, fill_of, is_live, walk
from chunkstore.storage.hdf5.sources import H5PY_ERRORS, is_being_written, open_by_path, source_files
from chunkstore.storage.manifest import ATTRIBUTE, ArrayRecord, Manifest


def is_hdf5(blob: Blob) -> bool:
    offset = 0
    while offset + len(journal.SIGNATURE) <= blob.size:
        if blob.read(offset, len(journal.SIGNATURE)) == journal.SIGNATURE:
            return True
        offset = max(512, offset * 2)  # A user block, such as MATLAB's, has one of these sizes.
    return False


class Hdf5Backend(Backend):
    kind = "hdf5"

    def __init__(self, location: Location, blob: Blob, metadata: Blob) -> None:
        """h5py reads through `metadata`, and chunks are read from `blob`. Both are the same file."""
        self._blob, self._metadata, self._is_remote = blob, metadata, location.is_remote
        self._version = blob.version()
        self._reopen: Callable[[], Any] = lambda: h5py.File(BlobStream(metadata), "r")
        self._stream = BlobStream(metadata)
        self.manifest_text = None
        with self._translate_errors():
            try:
                self._file = h5py.File(self._stream, "r")
                self.manifest_text = self._file.attrs.get(ATTRIBUTE)
            except OSError as error:
                # A file that grows may also seem cut short. Opening it by its path tells which it is.
                if not (isinstance(location, LocalLocation) and (is_being_written(error) or "truncated" in str(error))):
                    raise
            if self.manifest_text is None and isinstance(location, LocalLocation):
                # Links to other files, virtual sources and SWMR work only from a path.
                self._reopen = lambda: open_by_path(location.path)
                self._file = self._reopen()

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except H5PY_ERRORS as error:
            if shortage := system.explain_shortage(error):
                raise shortage from None
            if is_being_written(error):
                raise StoreError(
                    f"{self._blob.name} is marked as open for writing; if its writer has ended, run `h5clear -s` on it"
                ) from None
            state = "is cut short, so no field or sample can be read" if "truncated" in str(error) else "is damaged"
            raise DamageError(f"{self._blob.name} {state}: {error}") from None

    def close(self) -> None:
        self._file.close()

    def tree(self) -> list[Node]:
        with self._translate_errors():
            return list(walk(self._file, self._is_remote))

    def node(self, path: str) -> Node | None:
        with self._translate_errors():
            return describe(self._file, path, self._is_remote)

    def stored_bytes(self, path: str) -> int | None:
        with self._translate_errors():
            return int(self._file[path].id.get_storage_size())

    def versions(self, paths: Sequence[str]) -> tuple[Callable[[], Versions], Versions]:
        if is_live(self._file):
            return list, []  # It is meant to change, and HDF5 keeps its readers in step.
        blob, others = self._blob, self._other_files(paths)
        return lambda: [blob.version(), *map(file_version, others)], [self._version, *map(file_version, others)]

    def stamp(self, paths: Sequence[str]) -> Callable[[], Versions]:
        return [self._version, *map(file_version, self._other_files(paths))].copy

    def _other_files(self, paths: Sequence[str]) -> list[str]:
        with self._translate_errors():
            files = {file for path in paths for file in source_files(self._file[path], self._is_remote)}
            return sorted(map(os.path.abspath, files - {self._file.filename}))

    def own_chunks(self, records: Sequence[ArrayRecord], manifest: Manifest) -> list[Chunks]:
        with self._translate_errors():
            return [self._open_own(record, manifest.addresses.get(record.path, [])) for record in records]

    def _open_own(self, record: ArrayRecord, pages: list[int]) -> Chunks:
        node, grid = check_holds(self.node(record.path), record), record.grid
        if node.slow_reason or node.chunks != grid.chunks:
            return self._through_library(node, grid)
        codec = codec_of(dataset := self._file[record.path])
        index = self._read_chunk_list(dataset, grid, codec, pages)
        return DirectChunks(grid, index, codec) if index else self._walk_chunks(node, dataset, grid)

    def _read_chunk_list(self, dataset: Any, grid: ChunkGrid, codec: Codec, pages: list[int]) -> ChunkIndex | None:
        """An index from the store's own chunk list, or None if HDF5 finds the first or last chunk elsewhere."""
        index = ListedIndex(self._blob, self._metadata, pages, grid.count)
        if not grid.count:
            return index
        if len(pages) != page_count(grid.count):
            return None
        # Over a network each look costs several round trips, and a tool that moves any chunk moves the last.
        for chunk in sorted({grid.count - 1} if self._is_remote else {0, grid.count - 1}):
            try:
                listed = tuple(index.read_entries(np.array([chunk]))[0].tolist())
                with phil:  # h5py's lock, which its older versions do not take for this call.
                    skipped_steps, stored = dataset.id.read_direct_chunk(grid.corner(chunk))
            except (DamageError, *H5PY_ERRORS):
                return None
            if skipped_steps or listed != self._stream.last_read:
                return None
        if grid.count > grid.full_count and codec.steps:
            index.keep_last(stored)
        return index

    def foreign_chunks(self, node: Node) -> Chunks:
        grid = foreign_grid(node)
        with self._translate_errors():
            dataset = self._file[node.path]
            if node.slow_reason or not dataset.id.get_storage_size():
                return self._through_library(node, foreign_grid(replace(node, slow_reason="it is not read directly")))
            if node.chunks:
                return self._walk_chunks(node, dataset, grid, fill_of(dataset))
            return DirectChunks(grid, ContiguousIndex(self._blob, dataset.id.get_offset(), grid), codec_of(dataset))

    def _walk_chunks(self, node: Node, dataset: Any, grid: ChunkGrid, fill: Any = None) -> Chunks:
        index, codec = WalkedIndex(self._blob, dataset, grid), codec_of(dataset)
        if codec.steps and index.may_have_raw_edges:
            return self._through_library(node, grid)
        return DirectChunks(grid, index, codec, fill)

    def _through_library(self, node: Node, grid: ChunkGrid) -> Chunks:
        hdf5_plugins()
        reopen = self._reopen

        def open_in(process: int) -> Any:  # h5py over a Python file object gives wrong data after a fork.
            return reopen()[node.path]

        # A file that is being written is not kept open, since HDF5 would show whoever opens it next its old length.
        if not is_live(self._file):
            open_in = functools.cache(open_in)
            open_in(os.getpid())

        def read(region: Region) -> Array:
            dataset = open_in(os.getpid())
            return np.asarray((dataset.asstr("utf-8", "surrogateescape") if node.is_text else dataset)[region])

        return LibraryChunks(grid, read)


@contextlib.contextmanager
def open_hdf5(location: Location, blob: Blob) -> Iterator[Backend | None]:
    """Open a file as HDF5, or yield None if it is not HDF5. No commit can happen while the block runs."""
    with contextlib.ExitStack() as stack:
        if isinstance(blob, LocalFile) and isinstance(location, LocalLocation):
            stack.enter_context(lock_for_reading(blob, location.path))
            blob.size = os.fstat(blob.fd).st_size
        small_reads = blob.for_small_reads()
        undo = journal.undo_log(small_reads)
        if not undo and not is_hdf5(small_reads):
            yield None
            return
        # An interrupted commit changes no committed chunk's data, only what says where the chunks are.
        metadata = journal.RolledBack(blob, undo) if undo else small_reads
        with contextlib.closing(Hdf5Backend(location, blob, metadata)) as backend:
            yield backend
    blob.keep()
