"""Stores are standard files, with the layout that docs/format.md promises."""

import json
import subprocess
import sys
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest
from samples import COMPRESSIONS, assert_same, every_kind, plain_samples, plainly, read_all, write, write_every_kind

import chunkstore
from chunkstore import ChunkstoreError, Field
from chunkstore.storage import grid
from chunkstore.storage.hdf5 import index as hdf5_index

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_plain_libraries_and_chunkstore_read_every_kind_of_field(store_path, compression):
    write_every_kind(store_path, range(120), compression=compression)  # 117 of the fixed field fill a chunk.
    expected = [every_kind(number) for number in range(120)]
    assert_same(plain_samples(store_path), expected)
    assert_same(read_all(store_path), expected)
    assert_same(read_all(store_path, preload=True), expected)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_every_dtype_is_kept_bit_for_bit(store_path, compression):
    rng = np.random.default_rng(0)
    arrays = {
        np.dtype(code).name: rng.integers(0, 2 if code == "?" else 256, (9, 3, 16), np.uint8).view(code)
        for code in DTYPES
    }
    write(store_path, arrays, compression=compression)
    assert_same(chunkstore.open(store_path)[:], arrays)
    assert_same({name: plainly(store_path)[name][...] for name in arrays}, arrays)


@pytest.mark.parametrize("compression", ["zstd", "lz4"])
@pytest.mark.parametrize("dtype", ["u2", "i4", "i8"])
def test_blosc_shuffles_bytes_and_so_packs_as_well_as_under_hdf5plugin(tmp_path, compression, dtype):
    images = np.random.default_rng(0).integers(0, 256, (2, 256, 256)).astype(dtype)
    write(tmp_path / "ours.h5", {"image": images}, compression=compression)
    with h5py.File(tmp_path / "ours.h5") as ours, h5py.File(tmp_path / "theirs.h5", "w") as theirs:
        theirs.create_dataset("image", data=images, chunks=(1, 256, 256), **hdf5plugin.Blosc(compression))
        assert ours["image"].id.get_storage_size() < 1.02 * theirs["image"].id.get_storage_size()


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_large_samples_are_tiled_within_a_mebibyte(store_path, compression):
    images = np.random.default_rng(0).integers(0, 4096, (3, 401, 503, 3), np.uint16)
    write(store_path, {"image": images}, compression=compression)
    stored = plainly(store_path)["image"]
    assert stored.chunks[0] == 1 and stored.chunks[3] == 3 and np.prod(stored.chunks) * 2 <= 2**20
    assert_same(stored[...], images)
    assert_same(chunkstore.open(store_path)[[2, 0, 2]]["image"], images[[2, 0, 2]])


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_tensorstore_reads_the_zarr_arrays(tmp_path, compression):
    tensorstore = pytest.importorskip("tensorstore")
    path = write_every_kind(tmp_path / "store.zarr", range(40), compression=compression)

    def read(array):
        return tensorstore.open({"driver": "zarr3", "kvstore": f"file://{path}/{array}/"}).result().read().result()

    assert_same(read("fixed"), np.stack([every_kind(number)["fixed"] for number in range(40)]))
    assert_same(read("image/data"), np.concatenate([every_kind(number)["image"].ravel() for number in range(40)]))
    assert read("name/data").tobytes().decode() == "".join(every_kind(number)["name"] for number in range(40))


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_h5dump_reads_without_plugins(tmp_path, program, compression):
    path = write_every_kind(tmp_path / "store.h5", range(40), compression=compression)
    subprocess.run([program("h5dump"), path], check=True, capture_output=True)
    subprocess.run(
        [program("h5dump"), "-d", "/fixed", "-b", "LE", "-o", tmp_path / "raw", path], check=True, capture_output=True
    )
    assert (tmp_path / "raw").read_bytes() == b"".join(every_kind(number)["fixed"].tobytes() for number in range(40))


def test_checksums_are_crc32_of_each_chunks_decoded_bytes(store_path):
    rows = np.arange(2500 * 5, dtype="int32").reshape(2500, 5)
    root = plainly(write(store_path, {"rows": rows}, compression="zstd"))
    manifest = json.loads(root.attrs["chunkstore"])
    (array,) = manifest["fields"][0]["arrays"]
    *full, tail = (zlib.crc32(part) for part in np.split(rows, range(array["chunks"][0], 2500, array["chunks"][0])))
    assert root[array["crc_path"][1:]][...].tolist() == full and len(full) > 1
    assert array["tail_crc"] == tail
    assert manifest.pop("crc") == zlib.crc32(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode())


def test_both_backends_and_every_codec_give_one_digest(tmp_path):
    paths = [
        write_every_kind(tmp_path / f"{codec}{suffix}", range(9), compression=codec)
        for codec in ("none", "lz4")
        for suffix in (".h5", ".zarr")
    ]
    paths.append(write_every_kind(tmp_path / "other.h5", range(1, 10)))
    digests = [json.loads(plainly(path).attrs["chunkstore"])["digest"] for path in paths]
    assert len(set(digests[:4])) == 1 and digests[4] != digests[0]


def test_any_text_may_name_a_field(store_path):
    names = [
        "a/b",
        "a\\b",
        "",
        ".",
        "..",
        "A",
        "a",
        "é",
        "e\u0301",
        "zarr.json",
        "_chunkstore",
        "__x",
        "nul",
        "x" * 400,
        "x" * 401,
        "a\0\n",
        "%2F",
        "\udc80",
        "end.",
    ]
    sample = {name: np.int64(number) for number, name in enumerate(names)}
    write(store_path, [sample])
    assert_same(read_all(store_path), [sample])
    assert_same(plain_samples(store_path), [sample])
    paths = [field["path"].casefold() for field in json.loads(plainly(store_path).attrs["chunkstore"])["fields"]]
    assert len(set(paths)) == len(names) and all(path.count("/") == 1 for path in paths)


def set_manifest(path, change):
    root = plainly(path, "r+")
    root.attrs["chunkstore"] = json.dumps(json.loads(root.attrs["chunkstore"]) | change)


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 4}, "format version 4.*upgrade"), ({"length": 2}, "manifest.*checksum")]
)
def test_a_newer_or_altered_manifest_is_refused(store_path, change, message):
    set_manifest(write_every_kind(store_path, range(3)), change)
    with pytest.raises(ChunkstoreError, match=message):
        chunkstore.open(store_path)


def test_every_zarr_chunk_is_written_even_if_all_zeros(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "SHARD_BYTES", 64 * 1024)
    path = write(tmp_path / "store.zarr", {"image": np.zeros((10, 128, 128), np.uint8)})
    assert plainly(path)["image"].nbytes_stored() > 10 * 128 * 128
    assert len(list((path / "image/c").iterdir())) == 3


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_samples_spread_over_many_shards_and_list_pages(store_path, monkeypatch, compression):
    monkeypatch.setattr(grid, "SHARD_BYTES", 1024 * 1024)
    monkeypatch.setattr(hdf5_index, "SMALL_LIST_ENTRIES", 10)
    rng = np.random.default_rng(0)
    images = rng.integers(0, 255, (600, 92, 92), np.uint8)
    write(store_path, {"image": images[:250]}, compression=compression)
    write(store_path, {"image": images[250:]}, mode="a")
    dataset = chunkstore.open(store_path)
    for indices in rng.integers(600, size=(6, 100)):
        assert_same(dataset[indices]["image"], images[indices])
    assert_same(plainly(store_path)["image"][...], images)


def test_opening_hdf5_uses_its_chunk_list_instead_of_walking_the_index(tmp_path, monkeypatch):
    path = write_every_kind(tmp_path / "store.h5", range(50), compression="gzip")
    monkeypatch.setattr(hdf5_index.WalkedIndex, "__init__", None)
    assert_same(read_all(path)[49], every_kind(49))


@pytest.mark.parametrize(
    "options", [[], ["-f", "GZIP=1"], ["-f", "NONE"], ["-l", "CONTI"], ["-l", "fixed:CHUNK=3x2x2"]]
)
def test_a_repacked_file_still_reads_and_verifies(tmp_path, program, cli, options):
    path = write_every_kind(tmp_path / "store.h5", range(40), compression="gzip")
    subprocess.run([program("h5repack"), *options, path, tmp_path / "repacked.h5"], check=True)
    assert_same(read_all(tmp_path / "repacked.h5"), read_all(path))
    assert cli("verify", tmp_path / "repacked.h5").status == 0
    with pytest.raises(ChunkstoreError, match="another tool"):
        write_every_kind(tmp_path / "repacked.h5", [1], mode="a")


def test_a_users_own_additions_to_an_hdf5_store_survive_an_append(tmp_path):
    path = write_every_kind(tmp_path / "store.h5", range(5))
    with h5py.File(path, "r+") as file:
        file["mine"] = np.arange(5000)
    write_every_kind(path, range(5, 9), mode="a")
    assert_same(read_all(path), [every_kind(number) for number in range(9)])
    assert plainly(path)["mine"][4999] == 4999


def test_an_empty_store_keeps_its_fields(store_path):
    write(store_path, [], {"image": Field("uint16", (None, 4)), "label": Field("int8"), "name": Field("text")})
    for preload in (False, True):
        dataset = chunkstore.open(store_path, preload=preload)
        assert len(dataset) == 0 and list(chunkstore.Loader(dataset, 4, True)) == []
        assert_same(dataset[:], {"image": [], "label": np.zeros(0, "int8"), "name": []})


def test_importing_loads_no_framework_or_image_codec():
    code = "import sys, chunkstore, converters; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    )
    assert not loaded & {"torch", "tensorflow", "jax", "paddle", "PIL", "imagecodecs", "tifffile", "zarr", "h5py"}


def test_a_program_that_has_imported_netcdf4_writes_compressed_hdf5(tmp_path):
    pytest.importorskip("netCDF4")
    code = """
import sys, netCDF4, chunkstore
with chunkstore.Writer(sys.argv[1], compression="zstd") as writer:
    writer.extend({"id": [0, 1, 2]})
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.h5"], check=True)
    assert plainly(tmp_path / "a.h5")["id"][:].tolist() == [0, 1, 2]
