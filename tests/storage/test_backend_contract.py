"""What every `Backend` promises about the arrays that h5py and zarr-python wrote, on a disk and on a server.

The sinks are held to theirs through `Writer`, by every test that takes `store_path`: see test_concurrency.py's
`StoreMachine` for commits and abandoned appends, and test_crashes.py for kills and failed writes.
"""

import contextlib
import os

import h5py
import numpy as np
import pytest
import zarr
from samples import files_of

from benchmarks.server import FileServer
from chunkstore import StoreError
from chunkstore.io import Address
from chunkstore.storage import open_store

VALUES = np.arange(120, dtype="uint16").reshape(6, 20)

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


def make(path, kind):
    if kind == "hdf5":
        with h5py.File(path, "w") as file:
            file.create_dataset("group/x", data=VALUES, chunks=(2, 20)).attrs["unit"] = "m"
            file["names"] = ["é", "b"]
    else:
        root = zarr.create_group(path, zarr_format=int(kind[-1]))
        root.create_array("group/x", data=VALUES, chunks=(2, 20), compressors=None, attributes={"unit": "m"})
        root.create_array("names", shape=(2,), dtype=str)[:] = ["é", "b"]
        zarr.consolidate_metadata(path)  # A web server cannot list.
    for file in files_of(path):
        os.utime(file, (1, 1))
    return path


@pytest.fixture(params=["hdf5", "zarr2", "zarr3"])
def path(request, tmp_path):
    return make(tmp_path / "store", request.param)


@pytest.fixture(params=["local", "remote"])
def address(request, path):
    with contextlib.ExitStack() as stack:
        if request.param == "remote":
            pytest.importorskip("obstore")
            path = f"{stack.enter_context(FileServer(path.parent).running()).url}/{path.name}"
        yield Address.of(path)


def test_nodes_describe_the_store_and_their_readers_outlast_it(address):
    with open_store(address) as store:
        backend = store.backend
        nodes = {node.path: node for node in backend.tree()}
        assert store.manifest is None and list(nodes) == ["/", "/group", "/group/x", "/names"]
        assert all(backend.node(path) == node and not node.fault for path, node in nodes.items())
        assert backend.node("/absent") is None and backend.node("/group/x/below") is None
        x, names = nodes["/group/x"], nodes["/names"]
        assert (x.shape, x.dtype, x.chunks, x.codec, x.attributes) == (
            (6, 20),
            "uint16",
            (2, 20),
            "none",
            {"unit": "m"},
        )
        assert nodes["/group"].shape is None and not (x.is_text or x.slow_reason) and names.is_text
        assert backend.stored_bytes("/group/x") == VALUES.nbytes
        readers = store.foreign_reader(x), store.whole_reader(x, is_watched=False), store.foreign_reader(names)
    np.testing.assert_array_equal(readers[0].rows(np.array([5, 0])), VALUES[[5, 0]], strict=True)
    np.testing.assert_array_equal(readers[1].rows(np.array([0])), VALUES[None], strict=True)
    assert readers[2].rows(np.array([1, 0])).tolist() == ["b", "é"]


def stamp(address):
    with open_store(address) as store:
        return store.stamp(["/group/x"])


def test_a_stamp_changes_with_any_chunk(path, address):
    before = stamp(address)
    assert stamp(address) == before
    root = zarr.open(path, mode="r+") if path.is_dir() else h5py.File(path, "r+")
    root["group/x"][5] = 0
    del root
    assert stamp(address) != before


def test_a_watch_notices_a_change_to_a_watched_array(path):
    with open_store(Address.of(path)) as store:
        store.foreign_reader(store.backend.node("/group/x"))
        watch = store.watch()
    watch.check()
    root = zarr.open(path, mode="r+") if path.is_dir() else h5py.File(path, "r+")
    root["group/x"].resize((4, 20))
    del root
    with pytest.raises(StoreError, match="has changed since it was opened"):
        watch.check()
