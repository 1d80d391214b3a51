"""Servers that are slow, redirect, limit their rate, hide what is absent, or compress documents."""

import email.utils
import gzip
import time
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from samples import assert_same, ids_of, numbered, read_all
from serving import SECRET, Faulty, noise, url_of

import chunkstore
from benchmarks.server import FileServer, Handler
from chunkstore import ChunkstoreError, Loader
from chunkstore.io.remote import clients, connection
from chunkstore.io.remote.settings import split_address


@pytest.fixture
def clock(monkeypatch):
    """Pauses take no time, but move the clock that retries go by."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(connection, "pause", lambda seconds: setattr(clock, "now", clock.now + seconds))
    monkeypatch.setattr(connection, "time", clock)
    return clock


@pytest.mark.parametrize("stalls", [False, True])
def test_only_a_stall_times_out_however_long_a_response_takes(server, tmp_path, monkeypatch, stalls):
    class Slow(Faulty):
        def answer(self, status, headers, body):
            if len(body) != 64 * 64:
                return super().answer(status, headers, body)
            super().answer(status, headers, b"")
            for start in range(0, len(body), 256):
                self.wfile.write(body[start : start + 256])
                time.sleep(3 if stalls else 0.08)
            return None

    monkeypatch.setattr(clients, "STALL_SECONDS", 1)
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0)
    server.RequestHandlerClass, path = Slow, noise(tmp_path / "store.h5", 50)
    dataset = chunkstore.open(url_of(server, path))
    if stalls:
        with pytest.raises(ChunkstoreError, match="sample 20"):
            dataset[20]
    else:
        assert_same(dataset[20], read_all(path)[20])


@pytest.fixture
def hub(server, tmp_path):
    """Redirects each request to a signed address on `server`, which takes only the latest signature."""

    class Redirecting(Handler):
        def do_GET(self):
            hub.asked.append(self.headers["Authorization"])
            if len(hub.asked) in hub.throttled:
                self.answer(429, {}, b"")
                return
            self.answer(302, {"Location": f"{server.url}{self.path}?Signature={hub.signature}"}, b"")

    def check(request):
        hub.forwarded.add(request.headers["Authorization"])
        return None if request.path.endswith(f"={hub.signature}") else 403

    with FileServer(tmp_path, handler=Redirecting).running() as hub:
        hub.asked, hub.forwarded, hub.signature, server.fault = [], set(), 1, check
        hub.throttled = ()
        yield hub


def test_a_redirect_is_reused_until_it_expires_and_gets_no_credentials(hub, store_path):
    options = {"client_options": {"default_headers": {"Authorization": SECRET}}}
    dataset = chunkstore.open(url_of(hub, noise(store_path, 200)), storage_options=options)
    expected = read_all(store_path)
    for hub.signature in (1, 2):
        hub.throttled = range(len(hub.asked) + 1, len(hub.asked) + 3)  # Just as the redirect is asked for.
        assert_same([dataset[index] for index in range(0, 200, 2)], expected[::2])
    assert len(hub.asked) < 40 and set(hub.asked) == {SECRET} and hub.forwarded == {None}


@pytest.mark.parametrize(
    "header",
    [
        lambda seconds: {"Retry-After": str(seconds)},
        lambda seconds: {"Retry-After": email.utils.formatdate(time.time() + seconds + 2, usegmt=True)},
        lambda seconds: {"RateLimit": f'"resolvers";r=0;t={seconds}'},
    ],
)
@pytest.mark.parametrize("seconds", [300, 5000])
def test_a_server_is_left_alone_for_as_long_as_it_asks(server, tmp_path, clock, header, seconds):
    refused = []

    class Limiting(Faulty):
        def answer(self, status, headers, body):
            if server.is_limited and clock.now < seconds:
                refused.append(clock.now)
                status, headers, body = 429, header(seconds), b""
            super().answer(status, headers, body)

    server.RequestHandlerClass, server.is_limited = Limiting, False
    batches = iter(Loader(url_of(server, noise(tmp_path / "store.h5", 200)), 20, num_workers=0))
    first, server.is_limited = next(batches), True
    if seconds > connection.LONGEST_DEMANDED_SECONDS:
        with pytest.raises(ChunkstoreError, match=r"limits its rate.* 5,00\d s"):
            next(batches)
    else:
        assert ids_of([first, *batches]) == list(range(200)) and clock.now < seconds + 5
    assert max(refused) < 1


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_zarr_without_labels_opens_where_absent_keys_answer_403(server, tmp_path, zarr_format):
    pixels = np.arange(600, dtype="uint16").reshape(20, 30)
    described = {"axes": [{"name": name, "type": "space"} for name in "yx"], "datasets": [{"path": "0"}]}
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=zarr_format, attributes={"multiscales": [described]})
    group.create_array("0", data=pixels, chunks=(10, 10))
    server.fault = lambda request: 403 if request.status == 404 else None
    assert_same(chunkstore.open(f"{server.url}/a.zarr")[0]["image"], pixels)

    expired = []  # From the moment that the labels are looked for, 403 is no sign of absence.
    server.fault = lambda request: (
        403 if expired or ("labels" in request.path and not expired.append(1)) or request.status == 404 else None
    )
    with pytest.raises(ChunkstoreError, match="403"):
        chunkstore.open(f"{server.url}/a.zarr")


@pytest.mark.parametrize("states_length", [True, False])
def test_documents_may_come_gzipped(server, tmp_path, states_length):
    class Compressing(Faulty):
        def answer(self, status, headers, body):
            if not (body and self.path.endswith(".json")):
                return super().answer(status, headers, body)
            body = gzip.compress(body)
            self.send_response(200)
            self.send_header("Content-Encoding", "gzip")
            self.send_header(*(("Content-Length", len(body)) if states_length else ("Transfer-Encoding", "chunked")))
            self.end_headers()
            return self.wfile.write(body if states_length else b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))

    server.RequestHandlerClass, path = Compressing, numbered(tmp_path / "store.zarr", 30)
    assert_same(read_all(url_of(server, path)), read_all(path))


@pytest.mark.parametrize(
    ("url", "root", "key"),
    [
        ("s3://bucket/a/b/c.h5", "s3://bucket", "a/b/c.h5"),
        ("s3://bucket", "s3://bucket", ""),
        ("https://data.example/refs%2Fmain/a/b%20c.zarr/?x=1", "https://data.example/refs%2Fmain?x=1", "a/b c.zarr"),
        ("https://me.blob.core.windows.net/box/a/b.h5", "https://me.blob.core.windows.net/box", "a/b.h5"),
    ],
)
def test_stores_of_one_server_share_the_client_at_its_root(url, root, key):
    assert split_address(url) == (root, key)
