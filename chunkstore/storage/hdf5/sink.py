"""Writing chunks into an HDF5 file."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py._objects import phil

from chunkstore.core import Indices, StoreError, native_attributes, run_uninterrupted
from chunkstore.io import LocalFile, system
from chunkstore.storage import codecs
from chunkstore.storage.backend import Sink, path_taken_error
from chunkstore.storage.hdf5.index import PAGE_STARTS, page_count
from chunkstore.storage.hdf5.journal import JournaledFile
from chunkstore.storage.manifest import ATTRIBUTE, BOOKKEEPING, ArrayRecord, FieldRecord, Manifest, dump
from chunkstore.storage.revisions import aside_group

# The oldest format whose chunk index has checksums; HDF5 1.10 reads it.
LIBVER = ("v110", "v110")
CHUNK_LISTS = f"/{BOOKKEEPING}/chunks"


class Hdf5Sink(Sink):
    def __init__(self, path: Path, committed: Manifest | None) -> None:
        fd = os.open(path, os.O_RDWR | system.BINARY | (0 if committed else os.O_CREAT | os.O_EXCL), 0o666)
        self._journal = JournaledFile(LocalFile(str(path), fd), path)
        self._mode = "r+" if committed else "w"
        self._pages = {name: list(pages) for name, pages in committed.addresses.items()} if committed else {}
        self._file: Any = None
        self._datasets: dict[str, Any] = {}

    def _write(self, work: Callable[[], object]) -> None:
        def with_file() -> None:
            if self._file is None:
                self._file = h5py.File(self._journal, self._mode, libver=LIBVER)
                self._mode = "r+"
            work()

        # KeyboardInterrupt inside the file object's methods would leave HDF5 unable to close the file.
        run_uninterrupted(with_file)
        self._journal.raise_failure()

    def _dataset(self, path: str) -> Any:
        if path not in self._datasets:
            self._datasets[path] = self._file[path]
        return self._datasets[path]

    def create(self, record: ArrayRecord) -> None:
        grid, filters = record.grid, dict[str, Any]()
        if record.compression == "gzip":
            filters = {"shuffle": True, "compression": "gzip", "compression_opts": codecs.LEVELS["gzip"]}
        elif record.compression != "none":
            hdf5plugin = codecs.hdf5_plugins()
            filters = hdf5plugin.Blosc(
                "zstd" if record.compression == "zstd" else "lz4",
                codecs.LEVELS[record.compression],
                hdf5plugin.Blosc.SHUFFLE,
            )
        options = {"chunks": grid.chunks, "maxshape": (None, *grid.shape[1:]), **filters}
        self._write(lambda: self._file.create_dataset(record.path, grid.shape, grid.dtype, **options).id.close())

    def revise(self, old: FieldRecord | None, new: FieldRecord) -> None:
        def revise() -> None:
            if old is None:
                if self._file.get(new.path, getlink=True) is not None:
                    raise path_taken_error(new)
                return
            # Moved and never deleted, since open readers go on reading the old chunks, whose space HDF5 would reuse.
            for prefix in ("", CHUNK_LISTS):
                if prefix + old.path in self._file:
                    aside = self._file.require_group(prefix + aside_group(old.arrays[0]))
                    self._file.move(prefix + old.path, aside.name + old.path)
            for array in old.arrays:
                self._pages.pop(array.path, None)
                self._pages.pop(str(array.crc_path), None)

        self._write(revise)

    def encode(self, record: ArrayRecord, chunk: Any) -> Any:
        return codecs.encode(chunk, record.grid.dtype.itemsize, record.compression, hdf5=True)

    def put(self, record: ArrayRecord, first: int, stored: Sequence[Any]) -> None:
        def put() -> None:
            dataset = self._dataset(record.path).id
            dataset.set_extent(record.grid.shape)
            entries = []
            for chunk, data in enumerate(stored, start=first):
                self._journal.watch_for(memoryview(data))
                with phil:  # h5py's lock, which its older versions do not take for this call.
                    dataset.write_direct_chunk(record.grid.corner(chunk), data)
                self._journal.raise_failure()
                if self._journal.watched_offset is None:
                    raise StoreError(f"HDF5 {h5py.version.hdf5_version} did not write a chunk when asked to")
                entries.append((self._journal.watched_offset, len(data)))
            self._write_chunk_list(record.path, first, np.array(entries))
            self._journal.start_sync(sum(map(len, stored)))

        self._write(put)

    def _write_chunk_list(self, path: str, first: int, entries: Indices) -> None:
        addresses, stop = self._pages.setdefault(path, []), first + len(entries)
        for page in range(page_count(first + 1) - 1, page_count(stop)):
            start, end = PAGE_STARTS[page : page + 2].tolist()
            name = f"{CHUNK_LISTS}{path}/{page}"
            if page == len(addresses):
                self._file.create_dataset(name, (end - start, 2), "<i8")
            low, high = max(first, start), min(stop, end)
            self._dataset(name)[low - start : high - start] = entries[low - first : high - first]
            if page == len(addresses):
                addresses.append(self._dataset(name).id.get_offset())

    def commit(self, manifest: Manifest) -> None:
        def commit() -> None:
            for record in manifest.fields.values():
                for name, value in native_attributes(record.field).items():
                    if name not in self._file[record.path].attrs:
                        self._file[record.path].attrs[name] = value
            # A string of fixed length has a checksum in HDF5, and its space is reused; a variable one has neither.
            self._file.attrs[ATTRIBUTE] = np.bytes_(dump(replace(manifest, addresses=self._pages)))
            self._close_file()
            self._journal.commit()

        self._write(commit)

    def _close_file(self) -> None:
        self._datasets.clear()
        if self._file is not None:
            self._file.close()
            self._file = None

    def close(self) -> None:
        # In this thread: a forgotten writer is closed by the garbage collector, perhaps under h5py's lock.
        self._close_file()
        # A rollback that fails leaves its log, from which readers and the next writer recover.
        with contextlib.suppress(OSError, StoreError):
            self._journal.roll_back()
        del self._journal  # Closes the file, which Windows could not rename otherwise.
