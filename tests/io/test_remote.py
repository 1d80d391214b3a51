"""Stores on a network, against real servers on the loopback address."""

import json
import multiprocessing
import os
import pickle
import shutil
import socket
import subprocess
import time
import traceback
import urllib.request
from datetime import timedelta

import h5py
import numpy as np
import pytest
import zarr
from samples import assert_same, ids_of, numbered, read_all, write, write_every_kind

import chunkstore
from benchmarks.server import FileServer, Handler
from chunkstore import ChunkstoreError, Loader
from chunkstore.storage import grid
from converters import convert

obstore = pytest.importorskip("obstore")

KEY, SECRET = "made-up-key", "made-up-secret"
BACKOFF = {"init_backoff": timedelta(milliseconds=1), "max_backoff": timedelta(milliseconds=5), "base": 2}
IMPATIENT = {"retry_config": {"max_retries": 3, "backoff": BACKOFF, "retry_timeout": timedelta(seconds=30)}}


class Faulty(Handler):
    def answer(self, status, headers, body):
        fault = self.server.fault(self.path) if body else None
        if fault == "ignored range":
            body = (self.server.root / self.path[1:]).read_bytes()
            super().answer(200, {"ETag": headers["ETag"], "Content-Length": str(len(body))}, body)
        elif fault == "503":
            super().answer(503, {}, b"")
        elif fault != "dropped":
            super().answer(status, headers, body[: len(body) // 2] if fault == "short" else body)
        self.close_connection = fault in ("dropped", "short")


@pytest.fixture
def server(tmp_path):
    with FileServer(tmp_path, handler=Faulty).running() as server:
        server.fault = lambda path: None
        yield server


def url_of(server, path):
    return f"{server.url}/{path.name}"


def noise(path, count=2000, **options):
    images = np.random.default_rng(0).integers(0, 255, (count, 64, 64), np.uint8)
    return write(path, {"id": np.arange(count), "image": images}, **options)


def downloaded(server):
    total = sum(size for _, size in server.sent)
    server.sent.clear()
    return total


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_http_gives_what_the_disk_does(server, store_path, cli, tmp_path, compression):
    expected = read_all(write_every_kind(store_path, range(150), compression=compression))
    url = url_of(server, store_path)
    assert_same(read_all(url), expected)
    assert_same(read_all(url, preload=True), expected)
    assert_same(*(list(Loader(each, 32, "block", ragged="list")) for each in (url, store_path)))
    remote, local = (json.loads(cli("inspect", each, "--json").out) for each in (url, store_path))
    assert remote["fields"] == local["fields"] and cli("verify", url).status == 0
    convert(url, tmp_path / "copy.h5")
    assert_same(read_all(tmp_path / "copy.h5"), expected)


def test_other_tools_stores_stream_too(server, tmp_path):
    values = np.arange(6000, dtype="uint16").reshape(60, 10, 10)
    with h5py.File(tmp_path / "a b.nc", "w") as file:
        file["contiguous"] = values
        file.create_dataset("gzip", data=values, compression="gzip")
        file.create_dataset("lzf", data=values, compression="lzf")
    assert_same(chunkstore.open(f"{server.url}/a%20b.nc")[:], dict.fromkeys(["contiguous", "gzip", "lzf"], values))
    zarr.create_group(tmp_path / "plain").create_array("x", data=values, chunks=(7, 5, 10))
    assert_same(chunkstore.open(f"{server.url}/plain", fields=["x"])[:]["x"], values)
    with pytest.raises(ChunkstoreError, match=r"cannot be listed.*fields"):
        chunkstore.open(f"{server.url}/plain")


def test_training_starts_without_downloading_the_store(server, store_path):
    next(iter(Loader(url_of(server, noise(store_path)), 8, True, num_workers=0)))
    assert downloaded(server) < 2000 * 64 * 64 / 10


@pytest.mark.parametrize("compression", ["none", "lz4"])
def test_a_block_shuffle_downloads_each_byte_about_once_over_all_ranks(server, store_path, monkeypatch, compression):
    monkeypatch.setattr(grid, "SHARD_BYTES", 2**21)
    url = url_of(server, noise(store_path, 6000, compression=compression))
    seen = [index for rank in range(3) for index in ids_of(Loader(url, 50, "block", rank=rank, world_size=3))]
    assert sorted(seen) == list(range(6000)) and len(server.sent) < 400
    assert 1 <= downloaded(server) / (6000 * 64 * 64) < 1.15


def test_a_cached_epoch_makes_no_data_request(server, store_path, tmp_path):
    url, expected = url_of(server, noise(store_path)), read_all(store_path)
    list(Loader(chunkstore.open(url, cache_dir=tmp_path / "cache"), 64, True))
    dataset = chunkstore.open(url, cache_dir=tmp_path / "cache")
    downloaded(server)
    assert sorted(ids_of(Loader(dataset, 64, True, seed=1))) == list(range(2000)) and downloaded(server) == 0
    page = next((tmp_path / "cache").glob("*/??/*"))
    page.write_bytes(page.read_bytes()[:-1] + b"\1\2")
    assert_same(read_all(url, cache_dir=tmp_path / "cache"), expected)


def test_the_cache_is_not_fooled_by_a_changed_store(server, store_path, tmp_path):
    url = url_of(server, write(store_path, {"id": np.arange(50)}))
    read_all(url, cache_dir=tmp_path / "cache")
    write(store_path, {"id": np.arange(50) + 1}, mode="w")
    assert_same(read_all(url, cache_dir=tmp_path / "cache"), read_all(store_path))


def read_through(url, cache, expected):
    assert_same(read_all(url, cache_dir=cache), read_all(expected))


def test_ranks_share_a_cache_within_its_bound(server, store_path, tmp_path, monkeypatch):
    monkeypatch.setenv("CHUNKSTORE_CACHE_BYTES", str(3 * 10**6))
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/mine").write_text("kept")
    arguments = (url_of(server, noise(store_path)), tmp_path / "cache", store_path)
    ranks = [multiprocessing.get_context("spawn").Process(target=read_through, args=arguments) for _ in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
    assert [rank.exitcode for rank in ranks] == [0, 0] and (tmp_path / "cache/mine").exists()
    assert 10**6 < sum(each.stat().st_size for each in (tmp_path / "cache").glob("*/??/*")) <= 3 * 10**6


def test_a_store_that_changes_under_a_reader_is_an_error(server, store_path, monkeypatch):
    monkeypatch.setattr(grid, "SHARD_BYTES", 2**20)
    dataset = chunkstore.open(url_of(server, noise(store_path)), fields=["image"])
    dataset[0]
    write(store_path, {"image": np.ones((2000, 64, 64), np.uint8)}, mode="w")
    for index in (100, 1900):  # In a shard that it has opened, and in one that it has not.
        with pytest.raises(ChunkstoreError, match="has changed"):
            dataset[index]


def test_torchs_workers_read_a_remote_store_if_spawned_and_say_so_if_forked(server, store_path):
    torch = pytest.importorskip("torch")
    dataset = chunkstore.open(url_of(server, numbered(store_path, 20)))
    spawned, forked = (
        torch.utils.data.DataLoader(dataset, 4, num_workers=1, timeout=60, multiprocessing_context=method)
        for method in ("spawn", "fork")
    )
    assert ids_of(spawned) == list(range(20))
    with pytest.raises(ChunkstoreError, match="spawn"):
        list(forked)


@pytest.mark.parametrize("fault", ["503", "dropped", "short"])
def test_passing_faults_are_retried(server, store_path, fault):
    expected, faults = read_all(write_every_kind(store_path, range(50))), iter([fault, None, None, None, None] * 1000)
    server.fault = lambda path: None if path.endswith(".json") and fault == "short" else next(faults)
    assert_same(read_all(url_of(server, store_path), storage_options=IMPATIENT), expected)


@pytest.mark.parametrize("fault", ["503", "dropped", "short", "ignored range"])
def test_lasting_faults_are_errors_that_name_the_samples(server, store_path, fault):
    dataset = chunkstore.open(url_of(server, noise(store_path)), fields=["image"], storage_options=IMPATIENT)
    server.fault = lambda path: fault
    with pytest.raises(ChunkstoreError, match="field 'image' cannot be read at sample 1000") as error:
        dataset[1000]
    assert fault != "ignored range" or "range" in str(error.value).lower()


def test_a_missing_object_is_an_error(server, tmp_path):
    with pytest.raises(ChunkstoreError, match="does not exist"):
        chunkstore.open(f"{server.url}/absent.h5")
    shutil.rmtree(noise(tmp_path / "store.zarr", 10) / "image/c")
    with pytest.raises(ChunkstoreError, match=r"'image' is damaged at sample 3.*missing"):
        chunkstore.open(f"{server.url}/store.zarr")[3]


def test_credentials_in_an_address_are_never_shown(server, store_path, cli):
    url = url_of(server, noise(store_path, 500)).replace("//", f"//{KEY}:{SECRET}@") + f"?signature={SECRET}"
    dataset = chunkstore.open(url, storage_options=IMPATIENT)
    shown = [repr(dataset), json.dumps(Loader(dataset).state_dict()), cli("inspect", url, "--json").out]
    server.fault = lambda path: "503"
    with pytest.raises(ChunkstoreError) as error:
        dataset[250]
    assert SECRET not in "".join(shown + traceback.format_exception(error.value, limit=0))


@pytest.fixture(scope="module")
def s3(program, tmp_path_factory):
    """The options for an S3 server that has the bucket `data`."""
    root = tmp_path_factory.mktemp("minio")
    (root / "data").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        address, console = (f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second))
    settings = {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "HOME": str(root.parent),
    }
    command = [program("minio"), "server", "--address", address, "--console-address", console, root]
    with subprocess.Popen(
        command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            deadline = time.monotonic() + 60
            while True:
                try:
                    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                        f"http://{address}/minio/health/cluster"
                    ).close()
                    break
                except OSError:
                    assert time.monotonic() < deadline and process.poll() is None
                    time.sleep(0.1)
            yield {
                "endpoint": f"http://{address}",
                "access_key_id": KEY,
                "secret_access_key": SECRET,
                "region": "us-east-1",
                "client_options": {"allow_http": True},
            }
        finally:
            process.kill()


def upload(path, options, prefix):
    bucket = obstore.store.from_url("s3://data", **options)
    for file in [each for each in path.rglob("*") if each.is_file()] if path.is_dir() else [path]:
        bucket.put(f"{prefix}/{file.relative_to(path.parent)}", file)
    return f"s3://data/{prefix}/{path.name}"


def test_s3_gives_what_the_disk_does(s3, store_path, tmp_path, cli, monkeypatch):
    expected = read_all(write_every_kind(store_path, range(150), compression="zstd"))
    url = upload(store_path, s3, "own")
    assert_same(read_all(url, storage_options=s3, cache_dir=tmp_path / "cache"), expected)
    assert_same(pickle.loads(pickle.dumps(chunkstore.open(url, storage_options=s3)))[149], expected[149])
    for name in ("endpoint", "access_key_id", "secret_access_key", "region"):
        monkeypatch.setenv(f"AWS_{name.upper()}", s3[name])
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    assert "150 samples" in cli("inspect", url).out and cli("verify", url).status == 0


def test_another_tools_zarr_group_is_listed_on_s3(s3, tmp_path):
    values = np.arange(600).reshape(60, 10)
    zarr.create_group(tmp_path / "plain.zarr", zarr_format=2).create_array("a/x", data=values, chunks=(7, 5), order="F")
    assert_same(chunkstore.open(upload(tmp_path / "plain.zarr", s3, "plain"), storage_options=s3)[:], {"a/x": values})


@pytest.mark.parametrize("name", ["a#b", "a%25b"])
def test_a_key_in_a_bucket_is_taken_as_it_is(s3, store_path, name):
    upload(write(store_path, {"id": np.arange(3)}), s3, "a%b")  # Where decoding the address would lead.
    url = upload(write(store_path, {"id": np.arange(5)}, mode="w"), s3, name)
    assert len(read_all(url, storage_options=s3)) == 5


def test_a_wrong_key_is_an_error_that_does_not_show_it(s3, store_path):
    url = upload(numbered(store_path, 3), s3, "denied")
    with pytest.raises(ChunkstoreError, match=r"cannot be read.*403") as error:
        chunkstore.open(url, storage_options=s3 | {"secret_access_key": "another-made-up-secret"})
    assert "made-up" not in "".join(traceback.format_exception(error.value, limit=0))
