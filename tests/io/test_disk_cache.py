"""`cache_dir`: it never costs more than it saves, and never gives other bytes."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import assert_same, ids_of, numbered, read_all, write
from serving import downloaded, noise, url_of

import chunkstore
from chunkstore import DamageError, Loader
from chunkstore.io import system
from chunkstore.io.remote import disk_cache
from chunkstore.io.remote.settings import identity_of


def test_a_cached_epoch_makes_no_data_request(server, store_path, tmp_path):
    url, expected = url_of(server, noise(store_path, 300)), read_all(store_path)
    list(Loader(chunkstore.open(url, cache_dir=tmp_path / "cache"), 64, True))
    dataset = chunkstore.open(url, cache_dir=tmp_path / "cache")
    downloaded(server)
    assert sorted(ids_of(Loader(dataset, 64, True, seed=1))) == list(range(300)) and downloaded(server) == 0
    page = next((tmp_path / "cache").glob("*/??/*"))
    page.write_bytes(page.read_bytes()[:-1] + b"\1\2")
    assert_same(read_all(url, cache_dir=tmp_path / "cache"), expected)


def test_the_cache_is_not_fooled_by_a_changed_store(server, store_path, tmp_path):
    url = url_of(server, write(store_path, {"id": np.arange(50)}))
    read_all(url, cache_dir=tmp_path / "cache")
    write(store_path, {"id": np.arange(50) + 1}, mode="w")
    assert_same(read_all(url, cache_dir=tmp_path / "cache"), read_all(store_path))


RANK = (
    "import sys, chunkstore; sys.stdout.buffer.write(chunkstore.open(sys.argv[1], cache_dir=sys.argv[2])[:]['image'])"
)


def test_ranks_share_a_cache_within_its_bound(server, tmp_path, monkeypatch):
    monkeypatch.setenv("CHUNKSTORE_CACHE_BYTES", str(3 * 10**6))
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/mine").write_text("kept")
    command = [sys.executable, "-c", RANK, url_of(server, path := noise(tmp_path / "store.h5")), tmp_path / "cache"]
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(subprocess.check_output, [command] * 2))
    assert found == [chunkstore.open(path)[:]["image"].tobytes()] * 2 and (tmp_path / "cache/mine").exists()
    assert 10**6 < sum(each.stat().st_size for each in (tmp_path / "cache").glob("*/??/*")) <= 3 * 10**6


def cost(server, url, **options):
    """The requests and bytes of one shuffled epoch."""
    server.requests.clear()
    downloaded(server)
    for _ in Loader(chunkstore.open(url, **options), 16, True, seed=0, num_workers=0):
        pass
    return np.array([len(server.requests), downloaded(server)])


def test_a_small_cold_or_unwritable_cache_costs_no_more_than_none(server, store_path, tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(0, 255, (60, 128, 160), np.uint8)
    url = url_of(server, write(store_path, {"id": np.arange(60), "image": images}))
    without = cost(server, url)
    assert (cost(server, url, cache_dir=tmp_path / "ample") <= without).all()
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="cache_dir .* cannot be written"):
        assert (cost(server, url, cache_dir=tmp_path / "file") <= without).all()
    monkeypatch.setenv("CHUNKSTORE_CACHE_BYTES", str(images.nbytes // 5))
    for _ in range(2):
        assert (cost(server, url, cache_dir=tmp_path / "small") <= without).all()


def test_a_disk_that_fills_gives_one_warning(server, store_path, tmp_path, monkeypatch):
    expected = read_all(noise(store_path, 200))
    dataset = chunkstore.open(url_of(server, store_path), cache_dir=tmp_path / "cache")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(system, "write_at", full)
    with pytest.warns(UserWarning, match="No space left") as warned:
        assert_same([dataset[index] for index in range(0, 200, 20)], expected[::20])
    assert len(warned) == 1


def test_a_file_for_each_chunk_is_cached_without_further_requests(server, tmp_path):
    values = np.arange(6400).reshape(64, 100)
    array = zarr.create_group(tmp_path / "plain.zarr").create_array("x", data=values, chunks=(1, 100))
    url, options = f"{server.url}/plain.zarr", {"fields": ["x"], "cache_dir": tmp_path / "cache"}
    without, cold, warm = cost(server, url, fields=["x"]), cost(server, url, **options), cost(server, url, **options)
    assert (cold == without).all() and warm[0] == without[0] and warm[1] < without[1] / 5
    array[3] = values[3] = 7
    assert_same(chunkstore.open(url, **options)[:]["x"], values)


@pytest.mark.parametrize("preload", [False, True])
def test_whichever_response_is_corrupt_the_next_run_is_sound(server, store_path, tmp_path, preload):
    images = np.random.default_rng(0).integers(0, 255, (20, 100, 100), np.uint8)
    expected = read_all(write(store_path, {"id": np.arange(20), "image": images}, compression="zstd"))
    url = url_of(server, store_path)
    for bad in itertools.count():
        responses, options = itertools.count(), {"cache_dir": tmp_path / f"cache{bad}", "preload": preload}
        server.fault = lambda request, bad=bad, responses=responses: (
            "corrupt" if request.length and next(responses) == bad else None
        )
        assert_same(read_all(url, **options), expected)
        if next(responses) <= bad:
            break
        assert_same(read_all(url, **options), expected)
    assert bad > 2


def test_raw_data_that_came_corrupt_is_mended_and_real_damage_is_still_found(server, store_path, tmp_path):
    expected, cache = read_all(noise(store_path, 200)), tmp_path / "cache"
    unchecked = chunkstore.open(url_of(server, store_path), fields=["image"], cache_dir=cache).subset([100])
    server.fault = lambda request: "corrupt" if request.length == 64 * 64 else None
    assert (next(iter(Loader(unchecked, verify=False)))["image"] == ~expected[100]["image"]).all()
    server.fault = lambda request: None
    assert_same(read_all(url_of(server, store_path), cache_dir=cache), expected)
    file = max(store_path.rglob("*"), key=lambda each: each.stat().st_size) if store_path.is_dir() else store_path
    file.write_bytes(file.read_bytes().replace(expected[50]["image"].tobytes(), bytes(64 * 64)))
    with pytest.raises(DamageError, match="50"):
        list(Loader(chunkstore.open(url_of(server, store_path), cache_dir=cache), 200))


def test_addresses_that_differ_in_their_query_have_their_own_pages(server, store_path, tmp_path):
    """As from a server whose ETag does not tell them apart."""
    paths = [write(tmp_path / f"{first}{store_path.suffix}", {"id": np.arange(50) + first}) for first in (1, 2)]
    handler = server.RequestHandlerClass

    class ByQuery(handler):
        def do_GET(self):
            self.path = self.path.replace("/data.", f"/{self.path.partition('id=')[2][0]}.")
            del self.headers["If-Match"]
            super().do_GET()

        def answer(self, status, headers, body):
            super().answer(status, headers | {"ETag": '"same"'}, body)

    server.RequestHandlerClass = ByQuery
    for path in paths:
        url = f"{server.url}/data{path.suffix}?id={path.stem}&Signature=a&Expires=1"
        assert_same(read_all(url, cache_dir=tmp_path / "cache"), read_all(path))
    server.sent.clear()
    assert_same(read_all(url.replace("=a&Expires=1", "=b&Expires=2"), cache_dir=tmp_path / "cache"), read_all(path))
    assert all("zarr.json" in sent for sent, _ in server.sent)


@pytest.mark.parametrize(
    "signed",
    [
        "X-Amz-Date={0}&X-Amz-Credential={0}&X-Amz-Signature={0}",
        "X-Goog-Expires={0}&X-Goog-Signature={0}",
        "Policy={0}&Signature={0}&Key-Pair-Id={0}",
        "sv={0}&se={0}&sp=r&sig={0}",
    ],
)
def test_only_a_signature_is_left_out_of_what_names_the_data(signed):
    def identity(version, renewal):
        return identity_of(f"https://data.example/a.h5?versionId={version}&{signed.format(renewal)}", {})

    assert identity(1, 1) == identity(1, 2) != identity(2, 2)
    assert identity_of("https://data.example/a.h5?se=1", {}) != identity_of("https://data.example/a.h5?se=2", {})
    assert len({identity_of("s3://data/a.h5", {"endpoint": f"http://127.0.0.1:{port}"}) for port in (1, 2)}) == 2


SPANS = st.lists(st.tuples(st.integers(0, 200), st.integers(1, 56)), max_size=8)


@settings(max_examples=30)
@given(st.lists(SPANS, max_size=3), SPANS)
def test_the_cache_gives_back_just_what_it_was_given(tmp_path, monkeypatch, puts, asked):
    monkeypatch.setattr(disk_cache, "PAGE_BYTES", 40)
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    cache, data, held = disk_cache.DiskCache(tmp_path / "cache"), bytes(range(256)), set()
    for spans in puts:
        cache.put("file", [(start, memoryview(data)[start : start + size]) for start, size in spans])
        held.update(*(range(start, start + size) for start, size in spans))
    asked = [(start, start + size) for start, size in asked]
    assert cache.get("file", asked) == [data[slice(*span)] if held >= set(range(*span)) else None for span in asked]


@pytest.mark.parametrize(
    ("store_path", "code"),
    [(".h5", errno.ENOSYS), (".zarr", errno.ENOTSUP), (".h5", errno.EINVAL)],
    indirect=["store_path"],
)
def test_writing_and_caching_need_neither_flock_nor_fsync_of_folders(server, store_path, tmp_path, monkeypatch, code):
    fcntl, fsync = pytest.importorskip("fcntl"), os.fsync

    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(os, "fsync", lambda fd: unsupported() if os.path.isdir(fd) else fsync(fd))
    numbered(store_path, 3)
    numbered(numbered(store_path, 4, mode="w"), 2, mode="a")
    for _ in range(2):
        server.sent.clear()
        assert_same(read_all(url_of(server, store_path), cache_dir=tmp_path / "cache"), read_all(store_path))
    assert all("zarr.json" in sent for sent, _ in server.sent)
