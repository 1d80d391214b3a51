"""Processes that preload the same samples share one copy."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from samples import assert_same, read_all, write

import chunkstore
from chunkstore import StoreError
from chunkstore.io import shared_memory, system

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares a preloaded copy")

IMAGES = np.random.default_rng(0).integers(0, 4000, (61, 100, 100), np.uint16)

RANK = """
import sys, chunkstore
from chunkstore.storage.chunks import DirectChunks

def fetch(self, ids, fetch=DirectChunks.fetch):
    if self.grid.shape[1:] == (100, 100):
        input("decoding\\n")
    return fetch(self, ids)

DirectChunks.fetch = fetch
dataset = chunkstore.open(sys.argv[1], preload=True)
while True:
    input(f"{dataset[:]['image'].sum()}\\n")
"""


def segments_made_by(*pids):
    """The mode of each that the kernel lists."""
    rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines()[1:])
    return [row[2] for row in rows if int(row[4]) in pids]


def mappings():
    """The mode and segment of each that this process has attached."""
    rows = map(str.split, Path("/proc/self/maps").read_text().splitlines())
    return [(row[1], row[4]) for row in rows if row[5:] and row[5].startswith("/SYSV")]


@pytest.mark.slow
def test_one_rank_decodes_and_the_copy_lasts_exactly_as_long_as_some_rank_does(tmp_path):
    path, total = write(tmp_path / "a.h5", {"image": IMAGES}, compression="zstd"), f"{IMAGES.sum()}\n"
    with contextlib.ExitStack() as stack:

        def start():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            rank = stack.enter_context(subprocess.Popen([sys.executable, "-c", RANK, path], **pipes))
            stack.callback(rank.kill)
            return rank

        def step(rank):
            print(file=rank.stdin, flush=True)
            return rank.stdout.readline()

        doomed = start()
        assert doomed.stdout.readline() == "decoding\n"
        maker = start()
        doomed.kill()  # In the middle of its copy.
        assert maker.stdout.readline() == "decoding\n"
        waiter = start()
        assert step(maker) == total and waiter.stdout.readline() == total
        maker.kill()
        maker.wait()
        with chunkstore.open(path, preload=True) as late:
            assert step(waiter) == total and (late[:]["image"] == IMAGES).all()
            assert segments_made_by(doomed.pid, maker.pid, waiter.pid, os.getpid()) == ["1600"]
    assert not segments_made_by(doomed.pid, maker.pid, waiter.pid)


def test_the_copy_is_read_only_and_only_the_same_samples_share_it(store_path):
    dataset, before = chunkstore.open(write(store_path, {"image": IMAGES})), set(mappings())
    choices = [range(30), range(30), range(1, 31)]
    loaders = [chunkstore.Loader(dataset.subset(rows), 30, preload=True) for rows in choices]
    assert [mode for mode, _ in set(mappings()) - before] == ["r--s"] * 2
    for loader, rows in zip(loaders * 2, choices * 2, strict=True):
        (batch,) = loader
        assert_same(batch["image"], IMAGES[rows])
        batch["image"][:] = 0


@pytest.mark.parametrize("writer", ["chunkstore", "other"])
def test_a_rewritten_store_never_gets_the_old_copy(store_path, writer):
    def rewrite(images):
        if writer == "chunkstore":
            write(store_path, {"image": images}, mode="w")
        elif store_path.suffix == ".h5":
            with h5py.File(store_path, "a") as file:
                file.require_dataset("image", images.shape, images.dtype)[:] = images
        else:
            zarr.open_group(store_path).require_array("image", shape=images.shape, dtype=images.dtype)[:] = images
        return chunkstore.open(store_path, preload=True)

    old, new = rewrite(IMAGES), rewrite(IMAGES[::-1])
    assert (old[:]["image"] == IMAGES).all() and (new[:]["image"] == IMAGES[::-1]).all()


def test_a_copy_that_is_there_already_needs_no_free_memory(store_path, monkeypatch):
    first = chunkstore.open(write(store_path, {"image": IMAGES}), preload=True)
    monkeypatch.setattr(system, "available_memory", lambda: 1000)
    assert_same(read_all(store_path, preload=True), list(first))
    with pytest.raises(StoreError, match=r"needs .* of memory to preload"):
        chunkstore.Loader(chunkstore.open(store_path).subset(range(50)), preload=True)


def test_where_nothing_can_be_shared_the_ranks_are_counted(store_path, monkeypatch):
    write(store_path, {"image": IMAGES})
    monkeypatch.setattr(shared_memory, "_create", lambda size: (-1, None))
    monkeypatch.setattr(system, "available_memory", lambda: 3 * IMAGES.nbytes)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    with pytest.raises(StoreError, match="in each of 8 ranks"):
        chunkstore.open(store_path, preload=True)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert (chunkstore.open(store_path, preload=True)[:]["image"] == IMAGES).all()


def test_a_concat_is_judged_as_a_whole_before_any_part_is_loaded(tmp_path, monkeypatch):
    joined = chunkstore.concat([write(tmp_path / f"{part}.h5", {"image": IMAGES}) for part in range(3)])
    monkeypatch.setattr("chunkstore.datasets.stored.count_shared_bytes", lambda: 0)
    monkeypatch.setattr(system, "available_memory", lambda: 2 * IMAGES.nbytes)
    with pytest.raises(StoreError, match=r"needs 3\.5 MiB of memory to preload"):
        chunkstore.Loader(joined, preload=True)
    assert len(list(chunkstore.Loader(joined.subset(range(0, 183, 2)), 100, preload=True))) == 1
