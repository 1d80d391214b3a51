"""What depends on how Python was built. `make test-conda` runs it on conda-forge's newest."""

import os
import subprocess
import sys

import numpy as np
import pytest
from samples import assert_same, read_all, write

from chunkstore import Loader
from chunkstore.io import system
from chunkstore.loading.parallel.channel import Channel

IMAGES = np.random.default_rng(0).integers(0, 300, (40, 96, 96), np.uint16)


@pytest.fixture(autouse=True)
def built_for_an_old_glibc(monkeypatch):
    for name in ("memfd_create", "RWF_NOWAIT"):
        monkeypatch.delattr(os, name, raising=False)


@pytest.mark.parametrize("preload", [False, True])
def test_worker_processes_give_the_batches(store_path, preload):
    write(store_path, {"image": IMAGES}, compression="zstd")
    steps = [lambda sample, rng: {"image": sample["image"] + 1, "pid": os.getpid()}]
    batches = list(Loader(store_path, 8, transforms=steps, num_workers=1, processes=True, preload=preload))
    assert_same(np.concatenate([batch["image"] for batch in batches]), IMAGES + 1)
    assert os.getpid() not in batches[0]["pid"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these calls")
def test_batches_go_through_shared_memory_and_a_cold_file_is_known(tmp_path):
    for end in Channel.pair():
        assert "memfd" in os.readlink(f"/proc/self/fd/{end.segment.fileno()}")
        end.close()
    with (tmp_path / "file").open("w+b", buffering=0) as file:
        file.write(bytes(2**20))
        assert system.is_cached(file.fileno(), 2**19)
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        resident = subprocess.run(["fincore", "-nbo", "RES", file.name], capture_output=True, check=True).stdout
        assert system.is_cached(file.fileno(), 2**19) == bool(int(resident))  # A tmpfs drops nothing.


def test_zstd_stores_are_read_and_written_without_pythons_zstd(tmp_path):
    script = """
import sys
sys.modules["compression.zstd"] = sys.modules["backports.zstd"] = None
import chunkstore
chunkstore.open(sys.argv[1]).save(sys.argv[2], compression="zstd")
"""
    paths = [write(tmp_path / "a.zarr", {"image": IMAGES}, compression="zstd"), tmp_path / "b.zarr"]
    subprocess.run([sys.executable, "-c", script, *paths], check=True)
    assert_same([sample["image"] for sample in read_all(paths[1])], list(IMAGES))
