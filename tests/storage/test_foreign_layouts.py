"""Other tools' stores whose data is not where their metadata first seems to say."""

import json
import shutil
import subprocess
import sys
import warnings
from urllib.parse import quote

import h5py
import numpy as np
import pytest
import zarr
from samples import assert_reads_as, assert_same

import chunkstore
from benchmarks.server import FileServer
from chunkstore import ChunkstoreError

VALUES = np.arange(1, 97, dtype="uint16").reshape(6, 4, 4)

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


@pytest.fixture
def served(tmp_path):
    pytest.importorskip("obstore")
    with FileServer(tmp_path).running() as server:
        yield server.url


@pytest.fixture(params=["disk", "http"])
def root(request, tmp_path):
    return request.getfixturevalue("served") if request.param == "http" else tmp_path


def zarr_2(path, values, named, declared, **options):
    encoding = {"name": "v2", "separator": named}
    zarr.create_array(path, data=values, chunks=(2, 2, 2), zarr_format=2, chunk_key_encoding=encoding, **options)
    document = json.loads((path / ".zarray").read_bytes())
    del document["dimension_separator"]
    (path / ".zarray").write_text(json.dumps(document | ({"dimension_separator": declared} if declared else {})))


@pytest.mark.parametrize(("named", "order"), [("/", "C"), ("/", "F"), (".", "C")])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_zarr_2_chunks_are_found_without_a_dimension_separator(root, tmp_path, named, order, is_sparse):
    values = VALUES * (np.arange(6) // 2 == 1)[:, None, None] if is_sparse else VALUES
    zarr_2(tmp_path / "a.zarr", values, named, None, order=order)
    assert_same(chunkstore.open(f"{root}/a.zarr")[:]["data"], values)


@pytest.mark.parametrize(("named", "declared"), [("/", "."), (".", "/")])
def test_a_dimension_separator_that_is_wrong_is_an_error(root, tmp_path, named, declared):
    zarr_2(tmp_path / "a.zarr", VALUES, named, declared)
    with pytest.raises(ChunkstoreError, match=f'named with "{named}", so set dimension_separator'):
        chunkstore.open(f"{root}/a.zarr")
    document = tmp_path / "a.zarr/.zarray"
    document.write_text(json.dumps(json.loads(document.read_bytes()) | {"dimension_separator": named}))
    assert_same(chunkstore.open(f"{root}/a.zarr")[:]["data"], VALUES)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_arrays_own_metadata_wins_over_a_consolidated_copy(root, tmp_path, cli, zarr_format):
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=zarr_format)
    array = group.create_array("deep/x", data=VALUES[:4], chunks=(2, 4, 4))
    group.create_array("deleted", data=VALUES)
    group.create_array("only_copied", data=VALUES)
    zarr.consolidate_metadata(tmp_path / "a.zarr")
    array.append(VALUES[4:])
    shutil.rmtree(tmp_path / "a.zarr/deleted")
    (tmp_path / "a.zarr/only_copied" / {2: ".zarray", 3: "zarr.json"}[zarr_format]).unlink()
    assert_same(chunkstore.open(f"{root}/a.zarr")[:], {"deep/x": VALUES, "only_copied": VALUES})
    assert json.loads(cli("inspect", f"{root}/a.zarr", "--json").out)["length"] == 6


def test_stray_files_and_empty_filters_warn_of_nothing_and_no_filter_is_set(tmp_path, monkeypatch):
    zarr.create_group(tmp_path / "a.zarr", zarr_format=2).create_array("x", data=VALUES, order="F")
    document = tmp_path / "a.zarr/x/.zarray"
    document.write_text(json.dumps(json.loads(document.read_bytes()) | {"filters": []}))
    (tmp_path / "a.zarr/.DS_Store").touch()
    (tmp_path / "a.zarr/notes").mkdir()
    with warnings.catch_warnings(action="error"):
        monkeypatch.delattr(warnings, "catch_warnings")
        assert_same(chunkstore.open(tmp_path / "a.zarr")[:], {"x": VALUES})
        monkeypatch.undo()


def test_an_array_with_unreadable_metadata_is_marked_and_the_rest_shown(tmp_path, cli):
    group = zarr.create_group(tmp_path / "a.zarr")
    group["bad"], group["good"] = VALUES, VALUES
    (tmp_path / "a.zarr/bad/zarr.json").write_text("{")
    shown = cli("inspect", tmp_path / "a.zarr")
    assert shown.status == 0 and "bad  ! its metadata is not understood" in shown.out and "good  uint16" in shown.out


@pytest.mark.parametrize("name", ["a#b", "a%25b", "a%20b", "a?b"])
def test_names_are_not_taken_for_parts_of_an_address(root, tmp_path, name):
    group = zarr.create_group(tmp_path / f"{name}.zarr", zarr_format=2)
    for order in "CF":
        group.create_array(name + order, data=VALUES, order=order)
        address = f"{root}/{name if root == tmp_path else quote(name)}.zarr"
        assert_same(chunkstore.open(address, fields=[name + order])[:][name + order], VALUES)


@pytest.mark.parametrize("name", ["a#b", "a%25b"])
def test_an_address_that_was_not_escaped_is_taken_as_it_is(served, tmp_path, name):
    with h5py.File(tmp_path / f"{name}.h5", "w") as file:
        file["x"] = VALUES
    assert_same(chunkstore.open(f"{served}/{name}.h5")[:]["x"], VALUES)


@pytest.mark.parametrize("path", ["link", "group/x", "soft", "soft_group/x", "inner/relative", "virtual"])
def test_a_link_out_of_a_remote_file_is_never_followed_within_it(served, tmp_path, path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["data/x"] = VALUES
    with h5py.File(tmp_path / "main.h5", "w") as file:
        file["data/x"] = VALUES + 1
        file["link"], file["group"] = h5py.ExternalLink("other.h5", "data/x"), h5py.ExternalLink("other.h5", "data")
        file["soft"], file["soft_group"] = h5py.SoftLink("/link"), h5py.SoftLink("/group")
        file["inner/out"], file["inner/relative"] = h5py.ExternalLink("other.h5", "data"), h5py.SoftLink("out/x")
        layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        layout[...] = h5py.VirtualSource(".", "group/x", VALUES.shape)
        file.create_virtual_dataset("virtual", layout)
    assert_reads_as(tmp_path / "main.h5", path, VALUES)
    with pytest.raises(ChunkstoreError, match=r"other\.h5, which works only on a local disk"):
        chunkstore.open(f"{served}/main.h5", fields=[path])


def numbered_sources(folder, pattern):
    for block in range(3):
        with h5py.File(folder / pattern.replace("%b", str(block)).replace("%%", "%"), "w") as file:
            file["x"] = VALUES[2 * block : 2 * block + 2]
    space = h5py.h5s.create_simple((0, 4, 4), (h5py.h5s.UNLIMITED, 4, 4))
    space.select_hyperslab((0, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), (2, 1, 1), (2, 4, 4))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_virtual(space, pattern.encode(), b"x", h5py.h5s.create_simple((2, 4, 4)))
    with h5py.File(folder / "main.h5", "w", libver="latest") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_U16LE, space, properties)
    return folder / "main.h5"


@pytest.mark.parametrize("pattern", ["part-%b.h5", "50%%-%b.h5"])
def test_virtual_sources_that_are_numbered(tmp_path, pattern):
    assert_reads_as(numbered_sources(tmp_path, pattern), "x", VALUES)
    next(tmp_path.glob("*-1.h5")).unlink()
    with pytest.raises(ChunkstoreError, match=r"-1\.h5 is missing"):
        chunkstore.open(tmp_path / "main.h5")


SWMR_WRITER = """
import sys, h5py, numpy
with h5py.File(sys.argv[1], "w", libver="latest") as file:
    array = file.create_dataset("x", (0, 4), "int64", chunks=(4, 4), maxshape=(None, 4), compression="gzip")
    file.swmr_mode = True
    for _ in sys.stdin:
        array.resize(len(array) + 3, axis=0)
        array[-3:] = numpy.arange(array.size).reshape(-1, 4)[-3:]
        array.flush()
        print(flush=True)
"""


def test_a_file_that_is_being_written_in_swmr_mode(tmp_path, cli):
    path = tmp_path / "live.h5"
    with subprocess.Popen([sys.executable, "-c", SWMR_WRITER, path], stdin=-1, stdout=-1, bufsize=0) as writer:

        def grow():
            writer.stdin.write(b"\n")
            writer.stdout.readline()

        grow()
        with chunkstore.open(path) as early:
            grow()
            assert_same(early[:]["x"], np.arange(12).reshape(3, 4))
            assert_same(chunkstore.open(path)[:]["x"], np.arange(24).reshape(6, 4))
        assert "6 samples" in cli("inspect", path).out
