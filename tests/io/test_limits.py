"""The process has one budget, however many stores are open, and running out is an error that names the limit."""

import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
import zarr
from samples import assert_same, ids_of, numbered, read_all, write
from serving import noise

import chunkstore
from chunkstore import ChunkstoreError, Loader, StoreError
from chunkstore.io import Cache, local, process_budget, system

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs rlimits, /proc and cgroups")

PRELUDE = """
import os, resource, sys, numpy as np, chunkstore
resource.setrlimit(resource.RLIMIT_NOFILE, (96, 96))
"""


def run(script, *arguments):
    command = [sys.executable, "-c", PRELUDE + script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_more_stores_shards_and_addresses_than_open_files_make_one_dataset(server, tmp_path):
    for name in ("a.h5", "a.zarr"):
        noise(tmp_path / name, 10)
    values = np.arange(1000).reshape(100, 10)
    zarr.create_array(tmp_path / "shards.zarr", data=values, chunks=(1, 10), shards=(1, 10))
    script = """
folder, url = sys.argv[1:]
local, remote = ([f"{root}/{name}" for name in ("a.h5", "a.zarr")] for root in (folder, url))
signed = [f"{url}/a.h5?Signature={number}" for number in range(30)]
images = chunkstore.open(local[0])[:]["image"]
for paths in (local * 50, remote * 10 + signed):
    batches = list(chunkstore.Loader(chunkstore.concat(paths), 128, True, num_workers=4))
    assert all((batch["image"] == images[batch["id"]]).all() for batch in batches)
    print(sum(len(batch["id"]) for batch in batches))
print(chunkstore.open(f"{folder}/shards.zarr")[:]["data"].sum())
"""
    assert run(script, tmp_path, server.url).split() == ["1000", "500", str(values.sum())]


def test_running_out_of_files_threads_or_memory_names_the_limit(server, tmp_path):
    for name in ("a.h5", "a.zarr"):
        noise(tmp_path / name, 400)
    script = """
import contextlib, threading, time
folder, url = sys.argv[1:]
def report(work):
    try:
        work()
    except chunkstore.StoreError as error:
        print(error)

list(chunkstore.Loader(f"{folder}/a.h5", 8, num_workers=1, processes=True))
local, remote = chunkstore.open(f"{folder}/a.zarr"), chunkstore.open(f"{url}/a.h5")
taken = []
with contextlib.suppress(OSError):
    while True:
        taken.append(os.dup(1))
report(lambda: chunkstore.open(f"{folder}/a.h5"))
report(lambda: chunkstore.open(f"{folder}/a.zarr"))
report(lambda: local[3])
report(lambda: remote[::10])
report(lambda: list(chunkstore.Loader(local, 8, num_workers=1, processes=True)))
list(map(os.close, taken))
print(len(local[:]["id"]), len(remote[::10]["id"]))
size = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (size + 2**28, size + 2**28))
report(lambda: local[np.zeros(200_000, int)])
report(lambda: list(chunkstore.Loader(local, 8, num_workers=200)))
"""
    *files, recovered, memory, threads = run(script, tmp_path, server.url).splitlines()
    assert len(files) == 5 and all("the limit is 96 (ulimit -n)" in line for line in files) and recovered == "400 40"
    assert "memory has run out" in memory and "ulimit -v" in memory and "no more threads" in threads


@pytest.fixture
def no_descriptors_kept(monkeypatch):
    monkeypatch.setattr(local, "FILES_SHARE", 0)
    monkeypatch.setattr(local, "FOLDERS_SHARE", 0)


def test_a_store_past_the_budget_keeps_no_descriptor_and_never_reads_another(no_descriptors_kept, store_path):
    expected = read_all(noise(store_path, 50))
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    dataset = chunkstore.open(store_path)
    assert_same(dataset[7], expected[7])
    assert len(os.listdir("/proc/self/fd")) <= before
    write(store_path, [expected[0]], mode="a")
    assert_same(list(dataset), expected)
    write(store_path, expected[::-1], mode="w")
    if store_path.is_dir():
        with pytest.raises(StoreError, match="has changed"):
            dataset[7]
    else:
        assert_same(list(dataset), expected)


def test_a_closed_zarr_store_can_be_overwritten_while_forked_workers_live(tmp_path):
    dataset = chunkstore.open(numbered(tmp_path / "a.zarr", 8))
    other = Loader(numbered(tmp_path / "b.h5", 8), 4, num_workers=1, processes=True, persistent_workers=True)
    assert ids_of(other) == list(range(8))
    with pytest.raises(ChunkstoreError, match="open for reading"):
        write(tmp_path / "a.zarr", {"id": np.arange(3)}, mode="w")
    dataset.close()
    assert len(read_all(write(tmp_path / "a.zarr", {"id": np.arange(3)}, mode="w"))) == 3


def test_caches_share_a_budget_and_free_their_values_when_they_go():
    first, second = (Cache(process_budget("a test", 10), len) for _ in range(2))
    first.put("old", np.zeros(4))
    first.put("used", np.zeros(4))
    second.put("old", np.ones(4))
    assert first.get("old") is None and not first.get("used").any() and second.get("old").all()
    value = weakref.ref(second.get("old"))
    del second
    assert value() is None


V2 = {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}
V2 |= {"a/memory.max": "9000", "a/memory.current": "5000", "a/memory.stat": "anon 4000\ninactive_file 1000"}
V2 |= {"a/b/memory.max": "max", "a/b/memory.current": "10", "a/b/memory.stat": "anon 10"}
V1 = {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}
V1 |= {"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "100000"}
V1 |= {"memory/a/memory.limit_in_bytes": "9000", "memory/a/memory.usage_in_bytes": "5000"}
V1 |= {"memory/a/memory.stat": "inactive_file 1\ntotal_inactive_file 600\ntotal_active_file 400"}


@pytest.mark.parametrize(("own", "files"), [("0::/a/b", V2), ("4:memory:/a/b\n3:cpu,cpuacct:/a/b\n0::/", V1)])
def test_the_limits_of_every_enclosing_cgroup_count(tmp_path, monkeypatch, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(system, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(system, "_cpu_quotas", system._cpu_quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (system.core_count(), system.available_memory()) == (2, 5000)
