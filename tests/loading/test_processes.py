import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from samples import assert_same, ids_of, numbered, write, write_every_kind

from benchmarks.server import FileServer
from chunkstore import ChunkstoreError, Loader, WaitError
from chunkstore.transforms import ChannelsFirst, RandomCrop, RandomFlip

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these fork, and look at /proc")

STEPS = [RandomCrop(18), lambda sample, rng: sample | {"draw": rng.random(2000)}, RandomFlip(), ChannelsFirst()]


@pytest.fixture(autouse=True)
def no_leaked_processes():
    yield
    assert not [each for each in multiprocessing.active_children() if each.name.startswith("chunkstore")]


def script(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)], text=True, **options)


@pytest.mark.parametrize("options", [{"ragged": "pad"}, {"collate_fn": list}, {"batch_size": None}], ids=str)
def test_batches_and_states_are_those_of_threads_and_stay_the_callers_own(store_path, options):
    write_every_kind(store_path, range(23))
    options = {"batch_size": 4, "shuffle": True, "seed": 0, "transforms": STEPS} | options
    threads, processes = Loader(store_path, **options), Loader(store_path, **options, processes=True)
    for _ in range(2):
        assert_same(*([[batch, each.state_dict()] for batch in each] for each in (processes, threads)))
    next(iter(threads))
    processes.load_state_dict(threads.state_dict())
    threads.load_state_dict(threads.state_dict())
    assert_same(list(processes), list(threads))


def test_functions_run_in_other_processes_which_persist_on_request(tmp_path):
    def tagged(sample, rng):
        return sample | {"pid": os.getpid(), "number": int(os.environ["WORKER"]), "global": np.random.random()}

    def initialise(number):
        os.environ["WORKER"] = str(number)

    options = {"num_workers": 2, "persistent_workers": True, "worker_init_fn": initialise, "batch_size": None}
    loader = Loader(numbered(tmp_path / "store.h5", 40), transforms=[tagged], processes=True, **options)
    samples = [*loader, *loader]
    workers = {(each["pid"], each["number"]) for each in samples}
    assert len(workers) <= 2 and os.getpid() not in dict(workers) and "WORKER" not in os.environ
    assert len({each["global"] for each in samples}) == 80


@pytest.mark.slow
def test_a_remote_store_is_read(store_path):
    pytest.importorskip("obstore")
    write_every_kind(store_path, range(9))
    with FileServer(store_path.parent).running() as server:
        found = list(Loader(f"{server.url}/{store_path.name}", 4, transforms=STEPS, ragged="list", processes=True))
    assert_same(found, list(Loader(store_path, 4, seed=0, transforms=STEPS, ragged="list")))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_lambdas_and_local_classes_work_without_fork(tmp_path, method):
    code = """
        import collections, multiprocessing, sys, chunkstore
        multiprocessing.set_start_method(sys.argv[2])
        Pair = collections.namedtuple("Pair", "id image")
        options = {"transforms": [lambda s, rng: s | {"id": s["id"] * 2}], "collate_fn": lambda each: Pair(**each)}
        batches = list(chunkstore.Loader(sys.argv[1], None, processes=True, num_workers=1, **options))
        assert [(type(each), each.id) for each in batches] == [(Pair, 0), (Pair, 2), (Pair, 4)]
    """
    assert script(code, numbered(tmp_path / "store.h5", 3), method).wait(60) == 0


def at_sample_5(action):
    return lambda sample, rng: (sample["id"] == 5 and action(), sample)[1]


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda: os._exit(3), WaitError, "exited with status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), WaitError, "ended by SIGKILL, as happens when memory runs out"),
        (lambda: {}["absent"], KeyError, "failed on sample 5"),
        (lambda: time.sleep(600), WaitError, "timed out"),
    ],
)
def test_a_worker_that_dies_fails_or_sticks_loses_only_its_batch(tmp_path, action, kind, message):
    options = {"transforms": [at_sample_5(action)], "timeout": 3 if "timed" in message else 0}
    batches = iter(Loader(numbered(tmp_path / "store.h5", 12), 2, processes=True, **options))
    assert [next(batches)["id"].tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(kind, match=message):
        next(batches)
    assert [batch["id"].tolist() for batch in batches] == [[6, 7], [8, 9], [10, 11]]


def test_a_pass_goes_on_when_another_loses_the_persistent_workers_that_they_share(tmp_path):
    (fuse := tmp_path / "fuse").touch()
    die_once = at_sample_5(lambda: fuse.exists() and (fuse.unlink(), os._exit(3)))
    options = {"num_workers": 1, "prefetch_factor": 1, "persistent_workers": True, "timeout": 30}
    loader = Loader(numbered(tmp_path / "store.h5", 8), transforms=[die_once], processes=True, **options)
    waiting = iter(loader)
    with pytest.raises(WaitError, match="exited with status 3"):
        list(loader)
    assert ids_of(waiting) == list(range(8))
    del loader, waiting
    gc.collect()  # The error's traceback holds the loader, and so its workers.


def test_a_warning_in_a_process_reaches_the_caller(tmp_path):
    warn = at_sample_5(lambda: warnings.warn("odd sample", FutureWarning, stacklevel=1))
    with pytest.warns(FutureWarning, match="odd sample"):
        list(Loader(numbered(tmp_path / "store.h5", 8), 8, transforms=[warn], processes=True, num_workers=1))


def test_a_killed_worker_is_gone_whichever_thread_would_collect_it(tmp_path, monkeypatch):
    real_waitpid = os.waitpid

    def favouring_worker_threads(pid, flags):
        in_caller = threading.current_thread() is threading.main_thread()
        time.sleep(0.1 if in_caller and not flags else 0)
        result = real_waitpid(pid, flags)
        time.sleep(0 if in_caller else 0.5)
        return result

    options = {"transforms": [lambda sample, rng: time.sleep(600)], "timeout": 0.3, "num_workers": 1}
    batches = iter(Loader(numbered(tmp_path / "store.h5", 2), processes=True, **options))
    monkeypatch.setattr(os, "waitpid", favouring_worker_threads)
    with pytest.raises(WaitError, match="timed out"):
        next(batches)
    assert not [each for each in multiprocessing.active_children() if each.name.startswith("chunkstore")]


@pytest.mark.parametrize("size", [(1024, 1024), (1, 1)], ids=["on the way out", "on the way back"])
def test_too_little_shared_memory_says_how_much_is_needed(tmp_path, size):
    code = """
        import resource, sys, chunkstore, numpy
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        enlarge = lambda sample, rng: {"image": numpy.zeros((1024, 1024), "uint8")}
        list(chunkstore.Loader(sys.argv[1], 3, transforms=[enlarge], processes=True))
    """
    path = write(tmp_path / "store.h5", {"image": np.zeros((3, *size), np.uint8)})
    _, errors = script(code, path, stderr=subprocess.PIPE).communicate(timeout=60)
    assert "too little shared memory" in errors and "needs 3.0 MiB" in errors


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"


def test_a_killed_parent_leaves_no_process_and_no_segment(tmp_path):
    code = """
        import os, sys, time, chunkstore
        stuck = lambda sample, rng: (os.write(1, b"%d\\n" % os.getpid()), time.sleep(600))
        list(chunkstore.Loader(sys.argv[1], transforms=[stuck], processes=True, num_workers=2))
    """
    segments = set(os.listdir("/dev/shm"))
    with script(code, numbered(tmp_path / "store.h5", 4), stdout=subprocess.PIPE) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        assert set(os.listdir("/dev/shm")) <= segments
        parent.kill()
    deadline = time.monotonic() + 20
    while any(map(is_running, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_forked_child_cannot_carry_on_its_parents_iterator(tmp_path):
    loader = Loader(numbered(tmp_path / "store.h5", 40), transforms=[lambda sample, rng: sample])
    batches = iter(loader)

    def in_child():
        with pytest.raises(ChunkstoreError, match=r"call iter\(loader\) again"):
            next(batches)
        assert len(list(iter(loader))) == 40

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(30)
    assert child.exitcode == 0 and len(list(batches)) == 40


@pytest.mark.parametrize("options", [{"processes": True, "num_workers": 0}, {"processes": 4}])
def test_processes_need_workers(tmp_path, options):
    with pytest.raises(ValueError, match="num_workers"):
        Loader(numbered(tmp_path / "store.h5", 1), **options)


def test_ctrl_c_stops_a_loader_whose_processes_are_stuck_and_only_the_parent_hears_it(tmp_path):
    code = """
        import multiprocessing, signal, sys, time, chunkstore

        def stick(sample, rng):
            print("stuck", flush=True)
            time.sleep(600)

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
        try:
            next(iter(chunkstore.Loader(sys.argv[1], transforms=[stick], num_workers=1, processes=True)))
        except KeyboardInterrupt:
            print(multiprocessing.active_children())
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with script(code, numbered(tmp_path / "store.h5", 4), start_new_session=True, **pipes) as parent:
        assert parent.stdout.readline() == "stuck\n"
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.communicate(timeout=60) == ("[]\n", "")
