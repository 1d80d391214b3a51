"""What every `ArrayReader` promises, whoever wrote the array and wherever it is held. numpy gives the answers."""

import contextlib

import h5py
import hdf5plugin
import numpy as np
import pytest
import zarr
from samples import write

from benchmarks.server import FileServer
from chunkstore.io import Address
from chunkstore.pixels import assemble
from chunkstore.storage import MemoryReader, chunk_reader, open_store, regions, row_pieces

VALUES = np.random.default_rng(0).integers(0, 4096, (40, 9, 30, 31), np.uint16)


def by_h5py(dtype="<u2", **options):
    def make(folder):
        with h5py.File(folder / "a.h5", "w") as file:
            file.create_dataset("x", data=VALUES.astype(dtype), **options)
        return folder / "a.h5"

    return make


def by_zarr(**options):
    def make(folder):
        group = zarr.open_group(folder / "a.zarr", mode="w")
        group.create_array("x", shape=VALUES.shape, dtype=VALUES.dtype, **options)[...] = VALUES
        return folder / "a.zarr"

    return make


WRITERS = {
    "ours, raw HDF5": lambda folder: write(folder / "a.h5", {"x": VALUES}),
    "ours, raw Zarr": lambda folder: write(folder / "a.zarr", {"x": VALUES}),
    "ours, zstd": lambda folder: write(folder / "a.zarr", {"x": VALUES}, compression="zstd"),
    "ours, gzip": lambda folder: write(folder / "a.h5", {"x": VALUES}, compression="gzip"),
    "contiguous": by_h5py(),
    "big-endian": by_h5py(">u2"),
    "raw tiles": by_h5py(chunks=(1, 4, 16, 16)),
    "raw bands": by_h5py(">u2", chunks=(7, 9, 30, 31)),
    "Blosc tiles": by_h5py(chunks=(1, 4, 16, 16), **hdf5plugin.Blosc()),
    "thin chunks": by_h5py(chunks=(16, 2, 7, 5), compression="gzip"),
    "through h5py": by_h5py(chunks=(3, 9, 16, 31), compression="lzf"),
    "a file to a chunk": by_zarr(chunks=(6, 9, 30, 31)),
    "shards": by_zarr(chunks=(2, 9, 15, 16), shards=(8, 9, 30, 32)),
}


@pytest.fixture(scope="module", params=WRITERS)
def path(request, tmp_path_factory):
    return WRITERS[request.param](tmp_path_factory.mktemp("array"))


@pytest.fixture(params=["local", "in small steps", "remote", "in memory"])
def reader(request, path, monkeypatch):
    if request.param == "in small steps":
        limits = {
            chunk_reader: ["RUN_BYTES", "FETCHED_BYTES", "SLAB_BYTES"],
            regions: ["SLAB_BYTES", "MAX_CHUNK_BYTES"],
        }
        for module, names in limits.items():
            for number, name in enumerate(names):
                monkeypatch.setattr(module, name, [3000, 10_000, 500][number])
        monkeypatch.setattr(regions, "MAX_PIECES", 50)
        monkeypatch.setattr(regions, "PIXEL_RUN_BYTES", 100)
    with contextlib.ExitStack() as stack:
        if request.param == "remote":
            pytest.importorskip("obstore")
            path = f"{stack.enter_context(FileServer(path.parent).running()).url}/{path.name}"
        with open_store(Address.of(path, None, None)) as store:
            if store.manifest:
                (found,) = store.readers(store.manifest.fields["x"].arrays).values()
            else:
                found = store.foreign_reader(store.backend.node("/x"))
        if request.param == "in memory":
            found = MemoryReader.of(found, np.array([0]), np.array([len(VALUES)]), None, map)
        yield found


def test_a_reader_gives_numpys_rows_windows_and_ranges(reader):
    rng = np.random.default_rng(0)
    for check in (None, None, True, False):
        for indices in (rng.integers(40, size=12), np.arange(5, 23), np.arange(0)):
            rows = reader.rows(indices, check)
            np.testing.assert_array_equal(rows, VALUES[indices], strict=True)
            rows[...] = 0  # It is the caller's own.

        indices, corners = rng.integers(40, size=7), np.sort(rng.integers(0, VALUES.shape[1:], (2, 7, 3)), axis=0)
        low, high = corners[0], corners[1] + 1
        expected = [
            VALUES[row][tuple(map(slice, *ends))].ravel() for row, *ends in zip(indices, low, high, strict=True)
        ]
        out = np.zeros(sum(map(len, expected)), np.uint16)
        assemble(row_pieces(reader, indices, low, high, check), low, high, out)
        np.testing.assert_array_equal(out, np.concatenate(expected))

        if reader.grid.holds_whole_rows:
            starts = rng.integers(VALUES.size - 20_000, size=6)
            stops = starts + np.array([1, 9, 9000, 20_000, 2, 300])
            expected = [VALUES.ravel()[start:stop] for start, stop in zip(starts, stops, strict=True)]
            np.testing.assert_array_equal(reader.runs(starts, stops, check), np.concatenate(expected), strict=True)
            assert not len(reader.runs(starts, starts, check))
            found = {
                position: spans.view(at).tobytes()
                for positions, spans in reader.spans(starts, stops, check)
                for at, position in enumerate(np.arange(6)[positions].tolist())
            }
            assert found == {position: each.tobytes() for position, each in enumerate(expected)}
