"""How rows are cut into runs, where small jobs are run, and that no row is lost on its way to the store."""

import errno
import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import plainly

import chunkstore
from chunkstore.writing import cut_runs, run_small_jobs


def test_runs_follow_the_size_of_each_row_and_cover_all():
    runs = list(cut_runs(np.array([1] * 10 + [2**30] * 3), most_rows=4))
    assert runs == [range(4), range(4, 8), range(8, 10), range(10, 11), range(11, 12), range(12, 13)]
    assert list(cut_runs(np.ones(10, int), most_rows=4, start=1, multiple=3)) == [range(1, 6), range(6, 10)]


def test_small_jobs_stay_in_this_thread_until_they_wait():
    def job(seconds):
        return lambda: time.sleep(seconds) or threading.current_thread()

    with ThreadPoolExecutor(2) as pool:
        threads = list(run_small_jobs(pool, map(job, [0.1, 0, 0.1, 0.1, 0, 0]), ahead=2, rows_each=200))
    assert threads[:2] == [threading.current_thread()] * 2 and threading.current_thread() not in threads[4:]


def test_rows_that_are_still_being_compressed_are_stored_in_order(store_path):
    rows = np.arange(9_000_000, dtype=np.uint32).reshape(-1, 1000)  # Four rows to a chunk, and 36 MB in all.
    for mode, edges in (("x", [0, 2201, 4402, 4403]), ("a", [4403, 6700, len(rows)])):
        with chunkstore.Writer(store_path, mode=mode, compression="lz4") as writer:
            for start, stop in itertools.pairwise(edges):
                writer.extend({"values": rows[start:stop]})
    assert np.array_equal(plainly(store_path)["values"][:], rows)
    assert np.array_equal(chunkstore.open(store_path)[:]["values"], rows)


def test_a_read_only_view_of_a_buffer_that_is_reused_is_copied(store_path):
    buffer = np.zeros((256, 256), np.uint16)
    view = np.frombuffer(memoryview(buffer).toreadonly(), np.uint16).reshape(buffer.shape)
    with chunkstore.Writer(store_path) as writer:
        for number in range(3):
            buffer[:] = number
            writer.append({"image": view})
        writer.append({"image": np.frombuffer(bytes(view), np.uint16).reshape(buffer.shape)})
    assert plainly(store_path)["image"][:, -1, -1].tolist() == [0, 1, 2, 2]


def test_a_write_that_the_disk_loses_before_the_commit_is_an_error(store_path, monkeypatch):
    def fsync(fd):
        if threading.current_thread().name == "chunkstore-sync":
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(chunkstore.StoreError, match="Input/output error"), chunkstore.Writer(store_path) as writer:
        writer.extend({"image": np.zeros((2, 1000, 1000), np.uint8)})
    assert not os.listdir(store_path.parent)
