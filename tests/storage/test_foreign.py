"""Stores that other tools wrote read as their own library reads them."""

import json
import math
import multiprocessing
import pickle
import shutil

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from samples import assert_reads_as, assert_same, files_of, is_direct, read_all

import chunkstore
from chunkstore import ChunkstoreError, Loader
from chunkstore.storage.chunks import DirectChunks
from converters import convert


@pytest.mark.slow
def test_every_numeric_array_of_the_public_hdf5_files(shared, exhaustive):
    files = [path for path in (shared / "hdf5").rglob("*") if path.is_file() and h5py.is_hdf5(path)]
    before, count = [files_of(path) for path in files], 0
    for path in files:
        with h5py.File(path) as file:
            arrays = []
            file.visititems(
                lambda name, item, arrays=arrays: arrays.append(item) if isinstance(item, h5py.Dataset) else None
            )
            arrays = [each for each in arrays if each.shape and each.size and each.dtype.kind in "biufc"]
            arrays = [each for each in arrays if not each.is_virtual]
            by_layout = {(each.dtype, each.ndim, each.compression, each.chunks is None): each for each in arrays}
            for array in arrays if exhaustive else by_layout.values():
                assert_reads_as(path, array.name, array[...])
            count += len(arrays)
    assert len(files) >= 12 and count > 150 and [files_of(path) for path in files] == before


def test_every_array_of_the_public_zarr_stores(shared, exhaustive):
    documents = [
        path for path in (shared / "zarr").rglob("zarr.json") if json.loads(path.read_bytes())["node_type"] == "array"
    ]
    assert len(documents) == 7
    documents.sort(key=lambda path: math.prod(json.loads(path.read_bytes())["shape"]))
    for document in documents if exhaustive else documents[:5]:  # The largest two are finer levels of the same labels.
        assert_reads_as(document.parent, "/", zarr.open(document.parent, mode="r")[...])
    root = shared / "zarr/ome-6001240.zarr"
    assert_reads_as(root, "labels/0/1", zarr.open(root, mode="r")["labels/0/1"][...], direct=True)


def test_arrays_are_chosen_by_path_or_listed(shared):
    path = next((shared / "hdf5/tomopy").glob("*.h5"))
    dataset = chunkstore.open(path, fields={"image": "/exchange/data", "angle": "/exchange/theta"})
    assert len(dataset) == 181 and dataset.fields["image"].role == "image" and is_direct(dataset)
    with pytest.raises(
        ChunkstoreError,
        match=r'(?s)fields=\{"image": "/exchange/data"\}.*/exchange/data  \(181, 2, 640\).*data_dark  \(10,',
    ):
        chunkstore.open(path)
    with pytest.raises(ChunkstoreError, match="do not share a first axis"):
        chunkstore.open(path, fields=["/exchange/data", "/exchange/data_dark"])
    with pytest.raises(ChunkstoreError, match=r"(?s)no array 'data'.*/exchange/data"):
        chunkstore.open(path, fields=["data"])


def test_a_virtual_dataset_without_its_source_is_an_error(shared):
    with pytest.raises(ChunkstoreError, match=r"Therm_6_2_000001\.h5 is missing"):
        chunkstore.open(next((shared / "hdf5/nexus").glob("*.nxs")), fields=["/entry/data/data"])


def test_hdf5s_traps_go_through_the_library(tmp_path):
    values = np.arange(24, dtype="uint16").reshape(6, 4)
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["padding"], file["far"] = np.zeros(999), values
    with h5py.File(tmp_path / "traps.h5", "w") as file:
        twelve_bits = h5py.h5t.STD_U16LE.copy()
        twelve_bits.set_precision(12)
        twelve_bits.set_offset(4)
        h5py.h5d.create(file.id, b"twelve", twelve_bits, h5py.h5s.create_simple(values.shape))
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=values, dcpl=compact)
        file.create_dataset("scaled", data=values, scaleoffset=0)
        file.create_dataset("raw_file", data=values, external=[(str(tmp_path / "raw"), 0, 48)])
        file["twelve"][...], file["linked"] = values, h5py.ExternalLink("other.h5", "far")
        layout = h5py.VirtualLayout(values.shape, values.dtype)
        layout[...] = h5py.VirtualSource("other.h5", "far", values.shape)
        file.create_virtual_dataset("virtual", layout)
    for name in ("twelve", "compact", "scaled", "raw_file", "linked", "virtual"):
        assert_reads_as(tmp_path / "traps.h5", name, values, direct=False)
    (tmp_path / "other.h5").unlink()
    for name in ("linked", "virtual"):
        with pytest.raises(ChunkstoreError, match=r"other\.h5.*missing"):
            chunkstore.open(tmp_path / "traps.h5", fields=[name])


@pytest.fixture(params=["hdf5", "zarr2", "zarr3"])
def plain_store(request, tmp_path):
    """A store whose arrays share a first axis, with chunks that span many samples."""
    images, names = (
        np.random.default_rng(0).integers(0, 99, (640, 16, 16), np.uint16),
        [f"é{number}" for number in range(640)],
    )
    if request.param == "hdf5":
        with h5py.File(tmp_path / "plain", "w") as file:
            file.create_dataset("image", data=images, chunks=(40, 4, 8), compression="gzip")
            file["label"], file["meta/name"], file["version"] = np.arange(640) % 3, names, 2
    else:
        group = zarr.create_group(tmp_path / "plain", zarr_format=int(request.param[-1]))
        group.create_array("image", data=images, chunks=(40, 4, 8))
        group.create_array("label", data=np.arange(640) % 3)
        group.create_array("meta/name", shape=(640,), dtype=str)[:] = names
    return tmp_path / "plain", [
        {"image": image, "label": np.int64(n % 3), "meta/name": names[n]} for n, image in enumerate(images)
    ]


def test_a_store_whose_arrays_agree_just_opens_pickles_and_forks(plain_store):
    path, expected = plain_store
    dataset = chunkstore.open(path)
    assert_same(list(dataset[:]["meta/name"]), [sample["meta/name"] for sample in expected])
    assert_same(pickle.loads(pickle.dumps(dataset))[7], expected[7])
    fresh = chunkstore.open(path)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_same(fresh[600], expected[600]))
    child.start()
    child.join(60)
    assert child.exitcode == 0
    with pytest.raises(ChunkstoreError, match="no checksums"):
        Loader(dataset, verify=True)


def test_a_block_shuffle_decodes_each_chunk_once(plain_store, monkeypatch):
    monkeypatch.setattr("chunkstore.storage.store.CHUNK_CACHE_BYTES", 1)
    monkeypatch.setattr("chunkstore.datasets.blocks.MAX_WINDOW_BLOCKS", 4)
    decoded, fetch = [], DirectChunks.fetch
    monkeypatch.setattr(DirectChunks, "fetch", lambda self, ids: decoded.extend(ids) or fetch(self, ids))
    images = np.concatenate([batch["image"] for batch in Loader(plain_store[0], 16, "block", fields=["image"])])
    assert sorted(map(bytes, images)) == sorted(bytes(sample["image"]) for sample in plain_store[1])
    assert len(decoded) == 16 * 4 * 2


@pytest.mark.parametrize("store_path", [".h5"], indirect=True)
def test_any_store_that_opens_can_be_rewritten(plain_store, store_path):
    convert(plain_store[0], store_path, compression="zstd")
    assert_same(read_all(store_path), plain_store[1])


def test_rewriting_takes_the_named_image_and_the_arrays_of_its_length(shared, store_path):
    path = next((shared / "hdf5/tomopy").glob("*.h5"))
    convert(path, store_path, image="image=/exchange/data", rename={"exchange/theta": "angle"})
    with h5py.File(path) as file:
        assert_same(
            chunkstore.open(store_path)[:], {"image": file["exchange/data"][...], "angle": file["exchange/theta"][...]}
        )


def test_another_tools_store_is_never_written_to(plain_store, tmp_path):
    path = shutil.move(plain_store[0], tmp_path / ("plain.zarr" if plain_store[0].is_dir() else "plain.h5"))
    before = files_of(path)
    with pytest.raises(ChunkstoreError, match="not written by chunkstore"):
        chunkstore.Writer(path, mode="a")
    assert files_of(path) == before


def test_a_pickled_zarr_array_is_never_loaded(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.arange(4), zarr_format=2, compressors=numcodecs.Pickle())
    with pytest.raises(ChunkstoreError, match="pickled"):
        convert(tmp_path / "a.zarr", tmp_path / "new.h5")
