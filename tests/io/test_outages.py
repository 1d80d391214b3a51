"""A server that fails or stalls."""

import itertools
import pickle
import signal
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from samples import assert_same, ids_of, is_direct, numbered, read_all, write_every_kind
from serving import IMPATIENT, noise, url_of

import chunkstore
from chunkstore import ChunkstoreError, DamageError, Loader, WaitError
from chunkstore.io.remote import connection
from chunkstore.storage import grid


@pytest.fixture
def pauses(monkeypatch):
    """Retries wait no time, and their clock is the sum of their pauses."""
    taken = []
    monkeypatch.setattr(connection, "pause", taken.append)
    monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: sum(taken)))
    return taken


# Every request is retried in one place, whatever its backend, so the faults take the backends in turn.
@pytest.mark.parametrize(
    ("store_path", "fault"), [(".h5", 503), (".zarr", "dropped"), (".h5", "short")], indirect=["store_path"]
)
def test_passing_faults_are_retried(server, store_path, fault, pauses):
    expected, faults = read_all(write_every_kind(store_path, range(20))), iter([fault, None, None, None, None] * 1000)
    server.fault = lambda request: next(faults) if request.length else None
    assert_same(read_all(url_of(server, store_path)), expected)


@pytest.mark.parametrize(
    ("store_path", "fault"),
    [(".zarr", 503), (".h5", "dropped"), (".zarr", "short"), (".h5", "ignored range")],
    indirect=["store_path"],
)
def test_lasting_faults_are_errors_that_name_the_samples(server, store_path, fault):
    dataset = chunkstore.open(url_of(server, noise(store_path, 200)), fields=["image"], storage_options=IMPATIENT)
    server.fault = lambda request: fault if request.length else None
    with pytest.raises(ChunkstoreError, match="field 'image' cannot be read at sample 100") as error:
        dataset[100]
    assert fault != "ignored range" or "range" in str(error.value).lower()


@pytest.mark.parametrize(
    ("store_path", "fault"),
    [(".h5", 503), (".zarr", 500), (".zarr", 429), (".h5", "dropped"), (".zarr", "short")],
    indirect=["store_path"],
)
def test_an_epoch_outlasts_an_outage_of_most_of_a_minute(server, store_path, pauses, fault):
    batches = iter(Loader(url_of(server, noise(store_path, 200)), 20, num_workers=0))
    first = next(batches)
    server.fault = lambda request: fault if sum(pauses) < 50 else None
    assert ids_of([first, *batches]) == list(range(200)) and sum(pauses) >= 50


def test_retries_back_off_and_end_after_a_minute(server, store_path, pauses):
    dataset = chunkstore.open(url_of(server, noise(store_path, 200)), fields=["image"])
    server.fault = lambda request: 503
    with pytest.raises(ChunkstoreError, match="503"):
        dataset[100]
    assert 60 <= sum(pauses) < 66 and len(pauses) < 30 and pauses[0] < 0.2 and pauses[-1] > 2


def test_opening_outlasts_an_outage_and_so_does_opening_again_in_another_process(server, store_path, pauses):
    server.fault = lambda request: 503 if sum(pauses) < 10 else None
    copy = pickle.dumps(chunkstore.open(url_of(server, numbered(store_path, 5))))
    server.fault = lambda request: "dropped" if sum(pauses) < 50 else None
    assert pickle.loads(copy)[3]["id"] == 3 and sum(pauses) >= 50


def test_an_address_that_never_answers_is_given_up_on_early(server, pauses):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ChunkstoreError, match="cannot be read"):
            chunkstore.open(f"http://127.0.0.1:{deaf.getsockname()[1]}/store.h5")
    assert 0 < sum(pauses) < 10


@pytest.mark.parametrize(
    ("store_path", "fault"),
    [(".h5", 400), (".zarr", 403), (".h5", 412), (".zarr", "ignored range")],
    indirect=["store_path"],
)
def test_a_refusal_is_not_retried(server, store_path, pauses, fault):
    dataset = chunkstore.open(url_of(server, noise(store_path, 200)), fields=["image"])
    dataset[0]
    server.fault = lambda request: fault
    with pytest.raises(ChunkstoreError):
        dataset[100]
    assert not pauses


def test_an_outage_under_zarr_python_is_not_taken_for_damage(server, tmp_path):
    values = np.arange(600).reshape(60, 10)
    zarr.create_group(tmp_path / "f.zarr", zarr_format=2).create_array("x", data=values, chunks=(7, 5), order="F")
    dataset = chunkstore.open(f"{server.url}/f.zarr?sig=made-up", fields=["x"], storage_options=IMPATIENT)
    assert_same(dataset[0]["x"], values[0])
    server.fault = lambda request: 503
    with pytest.raises(ChunkstoreError, match="503") as error:
        dataset[30]
    assert not (is_direct(dataset) or isinstance(error.value, DamageError) or "made-up" in str(error.value))


def test_a_loader_that_timed_out_stops_retrying_and_can_go_on(server, store_path):
    loader = Loader(url_of(server, noise(store_path, 200)), 20, timeout=0.3, num_workers=2)
    server.fault = lambda request: 503
    with pytest.raises(WaitError):
        list(loader)
    for thread in threading.enumerate():
        if thread.name.startswith("chunkstore"):
            thread.join(20)
            assert not thread.is_alive()
    server.fault = lambda request: None
    assert ids_of(Loader(loader.dataset, 20)) == list(range(200))


STALLED = """
import _thread, signal, sys, threading

def pass_on():  # As when another thread takes the signal, which then wakes no wait of the main thread.
    while signal.sigwait([signal.SIGINT]):
        _thread.interrupt_main()

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
threading.Thread(target=pass_on, daemon=True).start()

import chunkstore, converters
from chunkstore.inspection.verification import Verification

for url in sys.argv[2:]:
    ways = [
        lambda: dataset[100],
        lambda: dataset[::20],
        lambda: list(chunkstore.Loader(dataset, 8, True)),
        lambda: list(chunkstore.Loader(dataset, 8, "block")),
        lambda: chunkstore.Loader(dataset, 8, preload=True),
        lambda: verification.run(int),
        lambda: converters.convert(url, sys.argv[1]),
    ]
    for way in ways:
        dataset, verification = chunkstore.open(url), Verification(url)
        try:
            input("ready\\n")
            way()
        except KeyboardInterrupt:
            print("interrupted", flush=True)
input("ready\\n")
left_running = iter(chunkstore.Loader(dataset, 8, True, persistent_workers=True))
list(chunkstore.Loader(dataset, 8, True, timeout=0.2))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_a_stalled_program_obeys_ctrl_c_and_its_timeout_and_exits(server, tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "SHARD_BYTES", 2**18)
    urls = [url_of(server, noise(tmp_path / name, 400)) for name in ("store.h5", "store.zarr")]
    stalled, ended = threading.Event(), threading.Event()

    def stall(request):
        # Images only, since a conversion must first open the store.
        if request.length >= 4096 and request.length % 4096 == 0 and request.length != 65536:
            stalled.set()
            ended.wait()

    server.fault = stall
    command = [sys.executable, "-c", STALLED, tmp_path / "copy.h5", *urls]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        # Shorter than the two waits of 30 seconds after which a request fails by itself.
        watchdog = threading.Timer(55, process.kill)
        watchdog.start()
        try:
            for way in itertools.count():
                assert process.stdout.readline() == "ready\n", process.stderr.read()
                stalled.clear()
                print(file=process.stdin, flush=True)
                if way == 14:
                    break
                assert stalled.wait(20)
                process.send_signal(signal.SIGINT)
                assert process.stdout.readline() == "interrupted\n", way
            assert "timed out" in process.stderr.read() and process.wait() == 1
        finally:
            watchdog.cancel()
            ended.set()
            process.kill()
