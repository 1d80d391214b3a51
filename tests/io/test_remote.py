"""Stores on a network, against real servers on the loopback address."""

import json
import shutil
import threading
import traceback

import h5py
import numpy as np
import pytest
import zarr
from killing import in_child
from samples import assert_same, ids_of, numbered, read_all, write, write_every_kind
from serving import IMPATIENT, KEY, SECRET, downloaded, noise, url_of

import chunkstore
from chunkstore import ChunkstoreError, Loader
from chunkstore.io.remote import clients
from chunkstore.storage import grid
from converters import convert

pytest.importorskip("obstore")


@pytest.mark.parametrize(("store_path", "compression"), [(".h5", "zstd"), (".zarr", "none")], indirect=["store_path"])
def test_http_gives_what_the_disk_does(server, store_path, cli, tmp_path, compression):
    expected = read_all(write_every_kind(store_path, range(40), compression=compression))
    url = url_of(server, store_path)
    assert_same(read_all(url), expected)
    assert_same(read_all(url, preload=True), expected)
    assert_same(*(list(Loader(each, 32, "block", seed=0, ragged="list")) for each in (url, store_path)))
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


@pytest.mark.parametrize(("store_path", "compression"), [(".h5", "none"), (".zarr", "lz4")], indirect=["store_path"])
def test_a_block_shuffle_downloads_each_byte_about_once_over_all_ranks(server, store_path, monkeypatch, compression):
    monkeypatch.setattr(grid, "SHARD_BYTES", 2**21)
    url = url_of(server, noise(store_path, 6000, compression=compression))
    seen = [index for rank in range(3) for index in ids_of(Loader(url, 50, "block", rank=rank, world_size=3))]
    assert sorted(seen) == list(range(6000)) and len(server.sent) < 400
    assert 1 <= downloaded(server) / (6000 * 64 * 64) < 1.15


def test_a_store_that_changes_under_a_reader_is_an_error(server, store_path, monkeypatch):
    monkeypatch.setattr(grid, "SHARD_BYTES", 2**20)
    dataset = chunkstore.open(url_of(server, noise(store_path)), fields=["image"])
    dataset[0]
    write(store_path, {"image": np.ones((2000, 64, 64), np.uint8)}, mode="w")
    for index in (100, 1900):  # In a shard that it has opened, and in one that it has not.
        with pytest.raises(ChunkstoreError, match="has changed"):
            dataset[index]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_says_that_it_must_be_spawned(server, store_path):
    dataset = chunkstore.open(url_of(server, numbered(store_path, 20)))

    def is_refused():
        with pytest.raises(ChunkstoreError, match='multiprocessing_context="spawn"'):
            dataset[:]

    assert in_child(is_refused) == 0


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
    server.fault = lambda request: 503
    with pytest.raises(ChunkstoreError) as error:
        dataset[250]
    assert SECRET not in "".join(shown + traceback.format_exception(error.value, limit=0))


def converted_like(path, count=6400):
    """With the fields that a conversion gives."""
    rows = np.arange(count)
    images = np.random.default_rng(0).integers(0, 255, (count, 32, 32), np.uint8)
    return write(path, {"image": images, "label": rows % 7, "path": [f"class/{row:06}.png" for row in rows]})


@pytest.mark.slow
def test_a_block_takes_about_one_request_whatever_small_fields_it_has(server, store_path):
    loader = Loader(url_of(server, converted_like(store_path)), 64, "block", seed=0)
    server.delay, expected = 0.01, list(Loader(store_path, 64, "block", seed=0))
    server.requests.clear()
    assert_same(list(loader), expected)
    assert len(server.requests) < 1.5 * len(loader._stream.sampling.blocks.sizes)


@pytest.mark.slow
@pytest.mark.parametrize("store_path", [".h5"], indirect=True)
def test_a_full_shuffle_fills_its_connections_and_takes_under_a_request_a_sample(server, store_path):
    images = np.random.default_rng(0).integers(0, 255, (2048, 128, 80), np.uint8)  # Twice what the threads ask for.
    loader = Loader(url_of(server, write(store_path, {"id": np.arange(2048), "image": images})), 64, True)
    # Nothing is answered until the limit is reached, and then everything is.
    is_full, waiting = threading.Event(), []

    def gate(request):
        if request.length % images[0].nbytes == 0:
            waiting.append(request)
            if len(waiting) >= clients.request_limit() or not is_full.wait(30):
                is_full.set()

    loader.dataset[0]
    server.fault = gate
    downloaded(server)
    for batch in loader:
        assert_same(batch["image"], images[batch["id"]])
    # obstore opens another connection when the last one is not back in its pool yet.
    connections = len({request.client_address for request in waiting})
    assert clients.request_limit() <= connections < 1.5 * clients.request_limit()
    assert len(waiting) < 0.95 * 2048 and downloaded(server) < 1.05 * images.nbytes


@pytest.mark.parametrize(
    ("store_path", "refusal"), [(".h5", 403), (".zarr", 403), (".zarr", 405), (".h5", 501)], indirect=["store_path"]
)
def test_an_address_that_allows_only_get_opens(server, store_path, tmp_path, refusal):
    expected = read_all(numbered(store_path, 30))
    server.fault = lambda request: refusal if request.command == "HEAD" else None
    assert_same(read_all(f"{url_of(server, store_path)}?X-Amz-Signature=1", cache_dir=tmp_path / "cache"), expected)
    assert all(path.endswith("?X-Amz-Signature=1") for _, path in server.requests)


def test_403_for_what_is_missing_gives_both_causes_and_hides_no_store(server, tmp_path):
    server.fault = lambda request: 403 if request.status == 404 else None
    for name in ("absent.h5", "absent.zarr"):
        with pytest.raises(ChunkstoreError, match=r"403.*permission.*does not exist"):
            chunkstore.open(f"{server.url}/{name}")
    numbered(tmp_path / "store.zarr", 5).rename(tmp_path / "unnamed")
    assert len(read_all(f"{server.url}/unnamed")) == 5
    zarr.create_group(tmp_path / "sparse.zarr").create_array("x", shape=(4, 4), dtype="uint8")
    with pytest.raises(ChunkstoreError, match=r"403.*permission.*does not exist"):  # It may be there, and not zeros.
        chunkstore.open(f"{server.url}/sparse.zarr", fields=["x"])[0]
