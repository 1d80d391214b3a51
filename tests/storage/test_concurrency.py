"""Readers and writers of one store at the same time."""

import functools
import os
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from killing import in_child
from samples import (
    COMPRESSIONS,
    EVERY_KIND,
    assert_same,
    every_kind,
    numbered,
    plain_samples,
    plainly,
    read_all,
    write,
    write_every_kind,
)

import chunkstore
from chunkstore import ChunkstoreError, Writer
from chunkstore.io import Address, system
from chunkstore.storage import grid, open_store
from chunkstore.storage.zarr import sink as zarr_sink

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

expected_sample = functools.cache(every_kind)


@pytest.mark.parametrize("mode", ["a", "w"])
def test_a_second_writer_is_refused(store_path, mode):
    def is_refused():
        with pytest.raises(ChunkstoreError, match="another writer"):
            Writer(store_path, mode=mode)

    with Writer(numbered(store_path, 3), mode="a") as writer:
        is_refused()
        assert in_child(is_refused) == 0
        writer.append(read_all(store_path)[0])
    assert len(read_all(store_path)) == 4


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_readers_see_whole_versions_while_appends_go_on(store_path, compression, exhaustive):
    def samples(numbers):  # A ragged field that fills a chunk with each append, and a fixed one that never does.
        return [{name: expected_sample(number)[name] for name in ("image", "label")} for number in numbers]

    total = 400 if exhaustive else 100
    write(
        store_path, samples(range(20)), {name: EVERY_KIND[name] for name in ("image", "label")}, compression=compression
    )
    untouched = chunkstore.open(store_path)
    with ThreadPoolExecutor(1) as pool:
        appends = [pool.submit(write, store_path, samples(range(n, n + 20)), mode="a") for n in range(20, total, 20)]
        while not appends[-1].done():
            assert_same([untouched[19]], samples([19]))
            found = read_all(store_path)
            assert len(found) % 20 == 0
            assert_same(found, samples(range(len(found))))
    assert [append.result() for append in appends] == [store_path] * len(appends)
    assert_same(list(untouched), samples(range(20)))
    assert len(read_all(store_path)) == total


def test_readers_whose_turns_overlap_do_not_shut_an_append_out(tmp_path):
    path, is_done = numbered(tmp_path / "store.h5", 3), threading.Event()
    begun = threading.Semaphore(0)

    def keep_opening(seconds):
        while not is_done.is_set():
            with open_store(Address.of(path)):
                begun.release()
                time.sleep(seconds)

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(keep_opening, seconds) for seconds in (0.05, 0.07, 0.11, 0.13)]
        try:
            assert all(begun.acquire(timeout=60) for _ in readers)
            numbered(path, 2, mode="a")
        finally:
            is_done.set()
    assert [reader.result() for reader in readers] == [None] * 4
    assert plainly(path)["id"][...].tolist() == [0, 1, 2, 0, 1] and list(tmp_path.iterdir()) == [path]


def test_a_reader_survives_an_overwrite_or_the_writer_is_refused(store_path):
    with chunkstore.open(write_every_kind(store_path, range(5))) as dataset:
        if store_path.is_dir():
            with pytest.raises(ChunkstoreError, match="open for reading"):
                write_every_kind(store_path, range(5, 10), mode="w")
        else:
            write_every_kind(store_path, range(5, 10), mode="w")
        assert_same(dataset[0], every_kind(0))
    write_every_kind(store_path, range(7, 10), mode="w")
    assert_same(read_all(store_path)[0], every_kind(7))


def test_a_store_put_in_anothers_place_is_never_read_by_mistake(tmp_path):
    dataset = chunkstore.open(write_every_kind(tmp_path / "store.zarr", range(5)))
    shutil.rmtree(tmp_path / "store.zarr")
    write_every_kind(tmp_path / "store.zarr", range(5, 10))
    with pytest.raises(ChunkstoreError, match="missing"):
        dataset[0]


def test_zarr_is_replaced_where_paths_cannot_be_swapped_in_one_step(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "exchange", lambda first, second: False)
    path = numbered(numbered(tmp_path / "store.zarr", 3), 4, mode="w")
    assert len(read_all(path)) == 4 and list(tmp_path.iterdir()) == [path]


def test_an_append_is_refused_while_h5py_reads_the_file(tmp_path):
    with h5py.File(numbered(tmp_path / "store.h5", 3)) as file:
        with pytest.raises(ChunkstoreError, match="open in another program"):
            numbered(tmp_path / "store.h5", 3, mode="a")
        assert file["id"][...].tolist() == [0, 1, 2]


COUNTS = st.sampled_from([0, 1, 2, 17, 117, 130])  # 117 of the fixed field fill a chunk.


class StoreMachine(RuleBasedStateMachine):
    def __init__(self, suffix):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / f"store{suffix}"
        self.numbers, self.readers, self.next = [], [], 0

    def fresh(self, count):
        self.next += count
        return list(range(self.next - count, self.next))

    @initialize(count=COUNTS, compression=st.sampled_from(COMPRESSIONS))
    def create(self, count, compression):
        self.numbers = self.fresh(count)
        write_every_kind(self.path, self.numbers, mode="w", compression=compression)
        self.check()

    @rule(count=COUNTS, compression=st.sampled_from(COMPRESSIONS))
    def replace(self, count, compression):
        while self.readers:
            self.readers.pop()[0].close()
        self.create(count, compression)

    @rule(count=COUNTS)
    def append(self, count):
        write_every_kind(self.path, added := self.fresh(count), mode="a")
        self.numbers = self.numbers + added
        self.check()

    @rule(count=COUNTS)
    def abandon_an_append(self, count):
        with pytest.raises(KeyError), Writer(self.path, mode="a") as writer:
            writer.extend(map(every_kind, self.fresh(count)))
            raise KeyError
        self.check()

    @rule(preload=st.booleans())
    def reopen(self, preload):
        self.readers.append((chunkstore.open(self.path, preload=preload), self.numbers))

    @precondition(lambda self: self.readers)
    @rule(data=st.data())
    def read(self, data):
        dataset, numbers = data.draw(st.sampled_from(self.readers))
        assert len(dataset) == len(numbers)
        if numbers:
            indices = [*data.draw(st.lists(st.integers(0, len(numbers) - 1), max_size=5)), -1]
            assert_same(dataset.__getitems__(indices), [every_kind(numbers[index]) for index in indices])

    def check(self):
        assert_same(read_all(self.path), [expected_sample(number) for number in self.numbers])

    def teardown(self):
        if self.path.exists():
            assert_same(plain_samples(self.path), [expected_sample(number) for number in self.numbers])
        self.folder.cleanup()


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_a_store_behaves_as_a_list(suffix, monkeypatch, exhaustive):
    monkeypatch.setattr(grid, "SHARD_BYTES", 256 * 1024)
    monkeypatch.setattr(zarr_sink, "COPIED_SHARD_BYTES", 50_000)
    monkeypatch.setattr("chunkstore.writing.builder.FLUSH_BYTES", 100_000)
    run_state_machine_as_test(
        lambda: StoreMachine(suffix),
        settings=settings(max_examples=100 if exhaustive else 3, stateful_step_count=10 if exhaustive else 7),
    )


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_small_appends_leave_little_dead_space_in_a_zarr_store(tmp_path, compression, exhaustive):
    count = 200 if exhaustive else 30
    images = np.random.default_rng(0).integers(0, 255, (1000 + count, 64, 64), np.uint8)
    path = write(tmp_path / "store.zarr", {"image": images[:1000]}, compression=compression)
    readers, files = [], set()
    for length in range(1001, len(images) + 1):
        write(path, {"image": images[length - 1 : length]}, mode="a")
        files.add((path / "image/c/0/0/0").open("rb"))  # Held, so that no inode is used twice.
        assert sum(each.stat().st_size for each in path.rglob("*") if each.is_file()) < images[:length].nbytes * 4 / 3
        if length % 7 == 0:
            readers.append(chunkstore.open(path))
            if length % 2:
                readers[-1][-1]  # Only some have opened their shard before it is replaced.
    assert len({os.fstat(file.fileno()).st_ino for file in files}) < count / 5  # Most appends copy nothing.
    for file in files:
        file.close()
    for dataset in readers:
        assert_same(dataset[:]["image"], images[: len(dataset)])
    assert_same(plainly(path)["image"][...], images)
