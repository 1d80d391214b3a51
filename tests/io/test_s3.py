"""Stores in a bucket of MinIO, on the loopback address."""

import os
import pickle
import traceback
from datetime import timedelta

import numpy as np
import pytest
import zarr
from samples import assert_same, ids_of, numbered, read_all, write, write_every_kind
from serving import KEY, SECRET, noise, upload

import chunkstore
from chunkstore import ChunkstoreError

obstore = pytest.importorskip("obstore")


def test_s3_gives_what_the_disk_does(s3, store_path, tmp_path, cli, monkeypatch):
    expected = read_all(write_every_kind(store_path, range(30), compression="zstd"))
    url = upload(store_path, s3, "own")
    assert_same(read_all(url, storage_options=s3, cache_dir=tmp_path / "cache"), expected)
    pickled = pickle.dumps(chunkstore.open(url, storage_options=s3))
    assert SECRET.encode() not in pickled and KEY.encode() not in pickled
    with pytest.raises(ChunkstoreError, match=r"comes from a pickle.*give credentials in the environment"):
        pickle.loads(pickled)[29]
    for name in ("endpoint", "access_key_id", "secret_access_key", "region"):
        monkeypatch.setenv(f"AWS_{name.upper()}", s3[name])
    assert_same(pickle.loads(pickled)[29], expected[29])
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    assert "30 samples" in cli("inspect", url).out and cli("verify", url).status == 0


def test_another_tools_zarr_group_is_listed_on_s3(s3, tmp_path):
    values = np.arange(600).reshape(60, 10)
    zarr.create_group(tmp_path / "plain.zarr", zarr_format=2).create_array("a/x", data=values, chunks=(7, 5), order="F")
    assert_same(chunkstore.open(upload(tmp_path / "plain.zarr", s3, "plain"), storage_options=s3)[:], {"a/x": values})


@pytest.mark.parametrize(("store_path", "name"), [(".h5", "a#b"), (".zarr", "a%25b")], indirect=["store_path"])
def test_a_key_in_a_bucket_is_taken_as_it_is(s3, store_path, name):
    upload(write(store_path, {"id": np.arange(3)}), s3, "a%b")  # Where decoding the address would lead.
    url = upload(write(store_path, {"id": np.arange(5)}, mode="w"), s3, name)
    assert len(read_all(url, storage_options=s3)) == 5


@pytest.mark.parametrize("store_path", [".zarr"], indirect=True)
def test_a_wrong_key_is_an_error_that_does_not_show_it(s3, store_path):
    url = upload(numbered(store_path, 3), s3, "denied")
    with pytest.raises(ChunkstoreError, match=r"cannot be read.*403") as error:
        chunkstore.open(url, storage_options=s3 | {"secret_access_key": "another-made-up-secret"})
    assert "made-up" not in "".join(traceback.format_exception(error.value, limit=0))


def test_a_presigned_address_opens_and_a_renewed_one_finds_its_pages(s3, tmp_path):
    path, bucket = numbered(tmp_path / "store.h5", 300), obstore.store.from_url("s3://data", **s3)
    upload(path, s3, "signed")
    held = []
    for minutes in (5, 6):
        url = obstore.sign(bucket, "GET", "signed/store.h5", timedelta(minutes=minutes))
        assert url.startswith(s3["endpoint"])
        assert_same(read_all(url, cache_dir=tmp_path / "cache"), read_all(path))
        held.append({page: page.stat().st_size for page in (tmp_path / "cache").glob("*/??/*")})
    assert held[0] and held[0] == held[1]


@pytest.mark.parametrize("store_path", [".h5"], indirect=True)
def test_a_dozen_stores_in_a_bucket_stream_within_few_open_files(s3, store_path):
    resource = pytest.importorskip("resource")
    noise(store_path, 100)
    urls = [upload(store_path, s3, f"many/{number}") for number in range(12)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, limits[1]))
    try:
        joined = chunkstore.concat([chunkstore.open(url, storage_options=s3) for url in urls])
        assert sorted(ids_of(chunkstore.Loader(joined, 64, True))) == sorted([*range(100)] * 12)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
