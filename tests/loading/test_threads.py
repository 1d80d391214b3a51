"""However a loop ends, no thread is left and nothing hangs."""

import signal
import subprocess
import sys
import threading
import time

import pytest
from samples import ids_of, numbered

from chunkstore import ChunkstoreError, Loader


@pytest.fixture
def path(tmp_path):
    return numbered(tmp_path / "store.h5", 200)


def workers():
    return {thread for thread in threading.enumerate() if thread.name.startswith("chunkstore-worker")}


@pytest.mark.parametrize("num_workers", [0, 3])
@pytest.mark.parametrize(
    "kind", [ZeroDivisionError, KeyError, StopIteration, lambda _: UnicodeDecodeError("utf-8", b"", 0, 0, "")]
)
def test_an_error_reaches_the_caller_in_its_place_and_names_the_sample(path, num_workers, kind):
    def fail(sample, rng):
        if sample["id"] == 17:
            raise kind("boom")
        return sample

    seen = []
    with pytest.raises(ChunkstoreError, match="fail failed on sample 17") as error:
        for batch in Loader(path, 4, transforms=[fail], num_workers=num_workers):
            seen += ids_of([batch])
    assert seen == list(range(16)) and not workers()
    assert isinstance(error.value, kind) if kind in (ZeroDivisionError, KeyError) else error.value.__cause__


def test_a_transform_that_returns_nothing_is_told_so(path):
    with pytest.raises(ChunkstoreError, match="must return the sample"):
        list(Loader(path, transforms=[lambda sample, rng: None]))


def test_break_and_exhaustion_stop_the_threads_at_once(path):
    loader = Loader(path, 2, num_workers=3)
    for _ in loader:
        assert len(workers()) == 3
        break
    assert not workers()
    kept = iter(loader)
    list(kept)
    assert not workers()


def test_a_thread_that_is_stopped_does_not_finish_its_batch(path):
    begun, made = threading.Event(), []

    def slow(sample, rng):
        begun.set()
        time.sleep(0.02)
        made.append(sample)
        return sample

    batches = iter(Loader(path, 200, transforms=[slow], num_workers=1))
    assert begun.wait(30)
    batches.close()
    assert not workers() and len(made) < 200


def test_persistent_workers_last_as_long_as_their_loader(path):
    started = []
    loader = Loader(path, 2, num_workers=3, persistent_workers=True, worker_init_fn=started.append)
    next(iter(loader))
    threads = workers()
    assert ids_of(loader) == list(range(200)) and workers() == threads and sorted(started) == [0, 1, 2]
    del loader
    assert not workers()


def test_a_failing_worker_init_fn_reaches_the_caller(path):
    with pytest.raises(ZeroDivisionError):
        list(Loader(path, 200, num_workers=2, worker_init_fn=lambda number: 1 / (number - 1)))


def test_prefetching_runs_ahead_but_only_so_far(path):
    made = []
    batches = iter(Loader(path, 2, num_workers=2, prefetch_factor=3, transforms=[lambda s, rng: made.append(1) or s]))
    next(batches)
    deadline = time.monotonic() + 10
    while len(made) < 14 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.1)
    assert len(made) == 2 * (1 + 2 * 3)


def test_a_timeout_does_not_wait_for_the_stuck_thread(path):
    release = threading.Event()
    with pytest.raises(RuntimeError, match="timed out"):
        list(Loader(path, timeout=0.05, transforms=[lambda sample, rng: release.wait() and sample]))
    assert workers()
    release.set()


SCRIPT = """
import sys, time, threading, chunkstore
def slow(sample, rng):
    time.sleep(0.01)
    return sample
loader = chunkstore.Loader(sys.argv[1], 4, transforms=[slow], persistent_workers=sys.argv[2] == "exit")
if sys.argv[2] == "exit":
    batches = iter(loader)
    next(batches)
    sys.exit(0)
try:
    while True:
        for batch in loader:
            print("running", flush=True)
except KeyboardInterrupt:
    pass
print("threads", threading.active_count())
"""


def test_the_interpreter_exits_with_an_iterator_still_open(path):
    result = subprocess.run([sys.executable, "-c", SCRIPT, path, "exit"], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")


def test_ctrl_c_stops_the_threads(path):
    process = subprocess.Popen(
        [sys.executable, "-c", SCRIPT, path, "interrupt"],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0].endswith("threads 1\n")  # The signal can cut a line short.
    finally:
        process.kill()
