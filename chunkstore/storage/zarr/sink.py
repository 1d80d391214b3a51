"""Writing chunks into a Zarr store: whole shards first, then the arrays' shapes, then the manifest."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import Array, DamageError, StoreError, array_attributes, crc32, rewritten
from chunkstore.io import BackgroundSync, LocalFile, system
from chunkstore.storage import codecs
from chunkstore.storage.appender import cut
from chunkstore.storage.backend import Sink, path_taken_error
from chunkstore.storage.grid import ChunkGrid, shard_shape
from chunkstore.storage.manifest import ATTRIBUTE, ArrayRecord, FieldRecord, Manifest, dump, parse
from chunkstore.storage.zarr import metadata
from chunkstore.storage.zarr.moving import aside_folder, finish_moves, move
from chunkstore.storage.zarr.shards import ABSENT, Sharding, pack_index, read_committed_index

STAGED = ".staged"
WRITE_BYTES = 8 * 1024 * 1024
COPIED_SHARD_BYTES = 2 * 1024 * 1024  # A smaller shard is copied to be extended, which drops its dead bytes.
# Growing in place leaves the old index and last chunk behind. Copying once they pass this share of the live bytes
# costs an append, on average, five times what it leaves.
MAX_DEAD_SHARE = 1 / 5


def sharding_of(grid: ChunkGrid) -> Sharding:
    """The sharding that a new array gets."""
    return Sharding(tuple(size // chunk for size, chunk in zip(shard_shape(grid), grid.chunks, strict=True)))


def shard_path(root: Path, record: ArrayRecord, number: int) -> Path:
    return root.joinpath(record.path[1:], "c", str(number), *["0"] * (len(record.grid.shape) - 1))


def _stage(path: Path) -> Path:
    return path.with_name(path.name + STAGED)


@contextlib.contextmanager
def _open(path: Path, flags: int) -> Iterator[int]:
    fd = os.open(path, flags | system.BINARY, 0o666)
    try:
        yield fd
    finally:
        os.close(fd)


def replace_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _open(_stage(path), os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
            system.write_at(fd, data, 0)
            os.fsync(fd)
        os.replace(_stage(path), path)
    finally:
        _stage(path).unlink(missing_ok=True)
    system.sync_folder(path.parent)


class ShardWriter:
    """Adds chunks to a shard, and never touches its committed bytes.

    A large shard grows in place, past its committed index, until too much of it is dead. Any other is built under
    another name.
    """

    def __init__(self, path: Path, sharding: Sharding, kept: int = 0, committed_end: int | None = None) -> None:
        self.path, self._target, self._sync = path, _stage(path), BackgroundSync()
        self._entries = np.full((sharding.count, 2), ABSENT)
        self._end = self._committed_end = self.size = 0
        copied: list[bytes] = []
        if kept:
            blob = LocalFile(str(path), os.open(path, os.O_RDONLY | system.BINARY))
            index, end = read_committed_index(blob, sharding, committed_end)
            live = int(index[:kept, 1].sum())
            if end == committed_end and live > COPIED_SHARD_BYTES and end - live <= live * MAX_DEAD_SHARE:
                self._entries[:kept] = index[:kept]
                self._target, self._end, self._committed_end = path, end, end
                return
            copied = list(blob.read_many(*index[:kept].T))
        path.parent.mkdir(parents=True, exist_ok=True)
        self._target.write_bytes(b"")
        step = max(1, WRITE_BYTES // max([1, *map(len, copied)]))
        for first in range(0, max(1, kept), step):
            self.put(first, copied[first : first + step])

    def put(self, first: int, stored: Sequence[Any]) -> None:
        sizes = np.array([len(data) for data in stored], np.int64)
        self._entries[first : first + len(stored)] = np.stack([self._end + np.cumsum(sizes) - sizes, sizes], axis=1)
        # With an index at its end after every write, a shard that grows in place stays valid for other readers.
        data = b"".join([*stored, pack_index(self._entries)])
        with _open(self._target, os.O_WRONLY) as fd:
            system.write_at(fd, data, self._end)
            self._sync.start(fd, len(data))
        self.size = self._end + len(data)
        self._end += int(sizes.sum())

    def commit(self) -> None:
        self._sync.finish()
        with _open(self._target, os.O_WRONLY) as fd:
            os.fsync(fd)
        if self._target != self.path:
            os.replace(self._target, self.path)

    def discard(self) -> None:
        self._sync.wait()
        if self._target == self.path:
            os.truncate(self.path, self._committed_end)
        else:
            self._target.unlink(missing_ok=True)


def write_whole_shard(path: Path, record: ArrayRecord, sharding: Sharding, rows: Array) -> tuple[list[int], int]:
    """Write rows as one shard. Return the CRCs of its full chunks, and the CRC of the remaining rows."""
    grid, crcs, shard = record.grid, list[int](), ShardWriter(path, sharding)
    chunks = cut(rows, grid)
    while some := list(itertools.islice(chunks, max(1, WRITE_BYTES // grid.chunk_bytes))):
        shard.put(len(crcs), [_encode(record, chunk) for chunk in some])
        crcs += map(crc32, some)
    shard.commit()
    return crcs[: grid.full_count], crc32(rows[len(rows) - len(rows) % grid.chunks[0] :].tobytes())


def _encode(record: ArrayRecord, chunk: Array) -> Any:
    return codecs.encode(chunk, record.grid.dtype.itemsize, record.compression, hdf5=False)


class ZarrSink(Sink):
    def __init__(self, root: Path, committed: Manifest | None) -> None:
        self._root = root
        self._ends = dict(committed.addresses) if committed else {}
        self._grids = {record.path: record.grid for record in committed.arrays} if committed else {}
        self._shards: dict[str, dict[int, ShardWriter]] = {}
        self._shardings: dict[str, Sharding] = {}  # As each array's own metadata gives it.
        self._committing = False
        self._staged_roots: dict[str, Path] = {}  # The temporary root of each field being updated, by folder name.
        self._replaced_fields: list[FieldRecord] = []
        if committed:
            finish_moves(root, committed)
            for record in committed.arrays:
                self._trim(record)
        else:
            root.mkdir()
            self._create_group(root)

    def _root_of(self, path: str) -> Path:
        return self._staged_roots.get(path.split("/")[1], self._root)

    def revise(self, old: FieldRecord | None, new: FieldRecord) -> None:
        if old is None and os.path.lexists(self._root / new.path[1:]):
            raise path_taken_error(new)
        self._staged_roots[new.path[1:]] = aside_folder(self._root, new).parent
        if old is not None:
            self._replaced_fields.append(old)
            for array in old.arrays:
                self._ends.pop(array.path, None)
                self._ends.pop(str(array.crc_path), None)

    def _create_parents(self, folder: Path) -> None:
        for parent in reversed(folder.relative_to(self._root).parents):
            if not (self._root / parent / "zarr.json").exists():
                self._create_group(self._root / parent)

    def _create_group(self, folder: Path) -> None:
        import zarr

        files: dict[str, Any] = {}
        zarr.create_group(files, zarr_format=3)
        replace_file(folder / "zarr.json", files["zarr.json"].to_bytes())

    def create(self, record: ArrayRecord) -> None:
        import zarr
        from zarr.codecs import BloscCodec, GzipCodec

        grid, compression = record.grid, record.compression
        compressor: Any = None
        if compression == "gzip":
            compressor = GzipCodec(level=codecs.LEVELS["gzip"])
        elif compression != "none":
            name: Any = compression
            compressor = BloscCodec(
                typesize=grid.dtype.itemsize, cname=name, clevel=codecs.LEVELS[name], shuffle="shuffle"
            )
        # zarr-python builds the metadata in memory, and we write it, because zarr-python never calls fsync.
        files: dict[str, Any] = {}
        zarr.create_array(
            files,
            shape=grid.shape,
            dtype=grid.dtype,
            chunks=grid.chunks,
            shards=shard_shape(grid),
            filters=None,
            compressors=compressor,
            zarr_format=3,
        )
        self._create_parents(folder := self._root_of(record.path) / record.path[1:])
        replace_file(folder / "zarr.json", files["zarr.json"].to_bytes())
        self._grids[record.path], self._shardings[record.path] = grid, sharding_of(grid)

    def _set_shape(self, record: ArrayRecord) -> None:
        path = self._root_of(record.path) / record.path[1:] / "zarr.json"
        document = json.loads(path.read_bytes())
        sharding = metadata.parse(record.path, document, record.grid.dtype).sharding
        if sharding is None or sharding != Sharding((sharding.counts[0], *record.grid.counts[1:])):
            raise rewritten(self._root)
        self._shardings[record.path] = sharding
        if tuple(document["shape"]) != record.grid.shape:
            replace_file(path, json.dumps(document | {"shape": record.grid.shape}, indent=2).encode())

    def _add_attributes(self, node: str, attributes: dict[str, Any]) -> None:
        path = self._root_of(node) / node[1:] / "zarr.json"
        document = json.loads(path.read_bytes())
        if attributes.keys() - (present := document.get("attributes", {})).keys():
            replace_file(path, json.dumps(document | {"attributes": attributes | present}, indent=2).encode())

    def _trim(self, record: ArrayRecord) -> None:
        """Remove what an unfinished append left."""
        self._set_shape(record)
        sharding = self._shardings[record.path]
        number = -(-record.grid.count // sharding.count)
        if number:
            last = shard_path(self._root, record, number - 1)
            _stage(last).unlink(missing_ok=True)
            if not last.exists():
                raise DamageError(f"{last} is missing")
            blob = LocalFile(str(last), os.open(last, os.O_RDONLY | system.BINARY))
            end = read_committed_index(blob, sharding, self._committed_end(record.path))[1]
            if end < blob.size:
                os.truncate(last, end)
        folder = self._root / record.path[1:] / "c"
        while leftovers := [path for path in (folder / str(number), folder / f"{number}{STAGED}") if path.exists()]:
            for path in leftovers:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            number += 1

    def _committed_end(self, path: str) -> int | None:
        return next(iter(self._ends.get(path, [])), None)

    def encode(self, record: ArrayRecord, chunk: Any) -> Any:
        return _encode(record, chunk)

    def put(self, record: ArrayRecord, first: int, stored: Sequence[Any]) -> None:
        sharding, shards = self._shardings[record.path], self._shards.setdefault(record.path, {})
        while stored:
            number, within = divmod(first, sharding.count)
            if number not in shards:
                path = shard_path(self._root_of(record.path), record, number)
                shards[number] = ShardWriter(path, sharding, within, self._committed_end(record.path))
            part, stored = stored[: sharding.count - within], stored[sharding.count - within :]
            shards[number].put(within, part)
            first += len(part)

    def adopt(self, record: ArrayRecord) -> None:
        last = shard_path(self._root, record, (record.grid.count - 1) // self._shardings[record.path].count)
        self._ends[record.path] = [last.stat().st_size]
        for folder, _, _ in os.walk(self._root / record.path[1:]):
            system.sync_folder(Path(folder))

    def commit(self, manifest: Manifest) -> None:
        self._committing = True
        folders = set()
        for path, shards in self._shards.items():
            for shard in shards.values():
                shard.commit()
                folders |= {self._root / parent for parent in shard.path.relative_to(self._root).parents}
                self._ends[path] = [shard.size]
        for folder in folders:
            system.sync_folder(folder)
        self._shards.clear()
        for record in manifest.arrays:
            if record.grid != self._grids[record.path]:
                self._set_shape(record)
                self._grids[record.path] = record.grid
        for field in manifest.fields.values():
            if attributes := array_attributes(field.field):
                self._add_attributes(field.path, attributes)
        document = json.loads((self._root / "zarr.json").read_bytes())
        document.setdefault("attributes", {})[ATTRIBUTE] = dump(replace(manifest, addresses=self._ends))
        document.pop("consolidated_metadata", None)  # It would hold the old shapes.
        # Old fields leave before the manifest changes and new ones come after, so no usual path ever contradicts it.
        for old in self._replaced_fields:
            self._create_parents(aside := aside_folder(self._root, old))
            move(self._root / old.path[1:], aside)
        replace_file(self._root / "zarr.json", json.dumps(document, indent=2).encode())
        self._committing = False
        if self._staged_roots:
            finish_moves(self._root, manifest)
            self._staged_roots, self._replaced_fields = {}, []

    def close(self) -> None:
        # Once shapes may have grown, their shards must stay until the next writer trims both.
        for shards in () if self._committing else self._shards.values():
            for shard in reversed(shards.values()):
                with contextlib.suppress(OSError):
                    shard.discard()
        self._shards.clear()
        if self._staged_roots:
            with contextlib.suppress(OSError, StoreError):  # If this fails, the next writer does it.
                text = json.loads((self._root / "zarr.json").read_bytes())["attributes"][ATTRIBUTE]
                finish_moves(self._root, parse(text, str(self._root)))
