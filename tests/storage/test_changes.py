"""A store that changes under its readers, or cannot be replaced."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from killing import in_child
from samples import assert_same, files_of, numbered, read_all, write

import chunkstore
from chunkstore import ChunkstoreError, Loader, StoreError
from chunkstore.datasets import open_table, stamp_of
from chunkstore.io import Address, local
from chunkstore.pixels import Spans
from chunkstore.pixels.drawing import Painter
from chunkstore.storage import watch
from chunkstore.storage.watch import Watch
from chunkstore.transforms import CenterCrop, ChannelsFirst
from chunkstore.writing import Builder
from converters import convert

CHANGED = "has changed since it was opened"


def columns(seed, count=40, side=128):
    rng = np.random.default_rng(seed)
    return {"image": rng.integers(0, 255, (count, side, side), np.uint8), "label": rng.integers(0, 9, count)}


def foreign(path, arrays):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        group = zarr.create_group(path)
        for name, values in arrays.items():
            group.create_array(name, data=values, chunks=(8, *values.shape[1:]), compressors=None)
    return path


def cp(source, target):
    """Into the same files, and keeping the times of modification."""
    shutil.copytree(source, target, dirs_exist_ok=True) if source.is_dir() else shutil.copy2(source, target)


def other(path):
    return path.with_stem("other")


def compressed(path, arrays):
    return write(path, arrays, compression="zstd")


@pytest.mark.parametrize(
    ("make", "count"), [(write, 20), (write, 40), (compressed, 40), (compressed, 60), (foreign, 40), (foreign, 60)]
)
def test_a_store_copied_over_an_open_one_is_an_error(store_path, make, count):
    make(other(store_path), columns(1, count))
    dataset = chunkstore.open(make(store_path, columns(0)))
    for _ in range(10):
        dataset[:5]
    cp(other(store_path), store_path)
    for read in (
        lambda: dataset[3],
        lambda: dataset[30:],
        lambda: list(Loader(dataset, 8, transforms=[CenterCrop(8)])),
        lambda: list(Loader(dataset, 8, "block")),
        lambda: list(Loader(dataset, 8, preload=True)),
    ):
        with pytest.raises(StoreError, match=CHANGED):
            read()
    assert_same(chunkstore.open(store_path)[:], columns(1, count))


@pytest.mark.parametrize(
    ("read", "owner", "copier"),
    [
        (lambda dataset: dataset[:], Painter, "place"),
        (lambda dataset: next(iter(Loader(dataset, 8, num_workers=0, transforms=[CenterCrop(9)]))), Painter, "place"),
        (lambda dataset: next(iter(Loader(dataset, 8, num_workers=0))), Spans, "copy_into"),
    ],
)
def test_a_concat_notices_a_change_while_it_copies_the_images(store_path, monkeypatch, read, owner, copier):
    write(other(store_path), columns(1, side=200))
    dataset = chunkstore.concat([write(store_path, columns(0, side=200))] * 2)
    read(dataset)  # From now on, no checksum would tell.
    copy = getattr(owner, copier)

    def overtaken(*arguments):
        cp(other(store_path), store_path)
        return copy(*arguments)

    monkeypatch.setattr(owner, copier, overtaken)
    with pytest.raises(StoreError, match=CHANGED):
        read(dataset)


@pytest.mark.parametrize(
    "read",
    [
        lambda dataset: dataset.read(2, np.s_[:50, :50]),
        lambda dataset: next(iter(Loader(dataset, 3, transforms=[CenterCrop(99)], num_workers=0))),
        lambda dataset: next(iter(Loader(dataset, 3, transforms=[CenterCrop(99), ChannelsFirst()], num_workers=0))),
    ],
)
def test_pixels_are_copied_before_the_last_check_for_a_change(store_path, monkeypatch, read):
    for seed, path in enumerate([store_path, other(store_path)]):
        write(path, {"image": np.random.default_rng(seed).integers(0, 255, (3, 128, 128, 3), np.uint8)})
    dataset, check, checks = chunkstore.open(store_path), Watch.check, []
    dataset[[0, 1] * local.MIN_MAPPED_RANGES]

    def overtaken(*arguments):
        check(*arguments)
        checks.append(None)
        if len(checks) == last:
            cp(other(store_path), store_path)

    last = None
    monkeypatch.setattr(Watch, "check", overtaken)
    expected = read(dataset)
    last = 2 * len(checks)
    assert_same(read(dataset), expected)
    assert len(checks) == last


def test_a_copy_with_the_same_size_and_time_is_noticed(store_path):
    for seed, path in enumerate([store_path, other(store_path)]):
        for file in files_of(write(path, columns(seed))):
            os.utime(file, (1, 1))
    dataset = chunkstore.open(store_path)
    cp(other(store_path), store_path)
    with pytest.raises(StoreError, match=CHANGED):
        dataset[3]


def test_the_same_samples_laid_out_otherwise_are_never_misread(tmp_path, program):
    dataset = chunkstore.open(write(tmp_path / "store.h5", columns(0)))
    dataset[:]
    subprocess.run([program("h5repack"), tmp_path / "store.h5", tmp_path / "other.h5"], check=True)
    cp(tmp_path / "other.h5", tmp_path / "store.h5")
    with pytest.raises(StoreError, match=CHANGED):
        dataset[3]


def test_what_is_preloaded_outlives_its_store(store_path):
    dataset = chunkstore.open(write(store_path, columns(0)), preload=True)
    cp(write(other(store_path), columns(1)), store_path)
    assert_same(dataset[:], columns(0))


@pytest.mark.parametrize("make", [write, foreign])
def test_moving_a_store_or_protecting_it_is_no_change(store_path, make):
    dataset = chunkstore.open(make(store_path, columns(0)))
    for file in files_of(store_path.rename(other(store_path))):
        file.chmod(0o444)
    assert_same(dataset[:], columns(0))


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_appends_are_no_change_and_are_looked_into_once(store_path, monkeypatch, compression):
    for module in ("writing.builder", "storage.zarr.backend"):
        monkeypatch.setattr(f"chunkstore.{module}.REMEMBERED_VERSIONS", 2)
    dataset = chunkstore.open(write(store_path, columns(0, side=30), compression=compression))
    looks, look = [], watch.reads_as_opened
    monkeypatch.setattr(watch, "reads_as_opened", lambda reader: looks.append(1) or look(reader))
    for appends in (1, 4):
        for seed in range(appends):
            write(store_path, columns(seed, 7, side=30), mode="a")
        for _ in range(3):
            assert_same(dataset[:], columns(0, side=30))
    assert len(looks) == 2 * len(dataset.fields)


def stamp(path):
    return stamp_of(open_table(Address.of(path), None)[1])


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_a_conversion_does_not_resume_from_a_source_store_that_changed(store_path, monkeypatch, suffix):
    source = foreign(store_path.with_name(f"source{suffix}"), columns(0))
    for file in files_of(source):
        os.utime(file, (1, 1))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Builder, "finish", lambda builder, progress: builder.commit(progress) or interrupt())
        convert(source, store_path)
    root = zarr.open(source, mode="r+") if source.is_dir() else h5py.File(source, "r+")
    root["image"][17] = 0
    del root
    with pytest.raises(ChunkstoreError, match=r"sources or options have changed.*--overwrite"):
        convert(source, store_path)
    convert(source, store_path, overwrite=True)
    assert not read_all(store_path)[17]["image"].any()


def interrupt():
    raise KeyboardInterrupt


def test_a_stamp_changes_with_a_file_that_is_linked_to(tmp_path):
    os.utime(foreign(tmp_path / "far.h5", columns(0)), (1, 1))
    with h5py.File(tmp_path / "near.h5", "w") as file:
        file["image"] = h5py.ExternalLink("far.h5", "image")
    before = stamp(tmp_path / "near.h5")
    foreign(tmp_path / "far.h5", columns(1))
    assert stamp(tmp_path / "near.h5") != before


@pytest.fixture
def open_folder():
    """One that a process without privileges can reach and write to, unlike pytest's."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def without_privileges(work):
    def drop_and_work():
        if os.getuid() == 0:
            os.setuid(65534)
        work()

    return in_child(drop_and_work)


def allow_writing(path):
    for each in [path, *path.rglob("*")]:
        each.chmod(0o777)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("protected", ["", "image/c"])
def test_a_write_protected_zarr_store_is_refused_before_anything_moves(open_folder, protected):
    path = numbered(open_folder / "store.zarr", 5)
    allow_writing(path)
    (path / protected).chmod(0o555)
    before = files_of(path)

    def is_refused():
        with pytest.raises(StoreError, match=re.escape(f"{path / protected} is write-protected")):
            numbered(path, 2, mode="w")

    assert without_privileges(is_refused) == 0
    assert files_of(path) == before and os.listdir(open_folder) == ["store.zarr"]
    allow_writing(path)
    assert without_privileges(lambda: numbered(path, 2, mode="w")) == 0
    assert len(read_all(path)) == 2 and os.listdir(open_folder) == ["store.zarr"]


def test_what_is_left_of_a_replaced_store_is_named_and_stops_only_another_overwrite(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    path = numbered(tmp_path / "store.zarr", 5)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match=r"\.store\.zarr\.removed is left.*delete it"):
        patch.setattr(shutil, "rmtree", refuse)
        numbered(numbered(path, 2, mode="w"), 1, mode="a")
        with pytest.raises(StoreError, match=r"\.store\.zarr\.removed is left.*delete it"):
            numbered(path, 4, mode="w")
    assert len(read_all(path)) == 3
    shutil.rmtree(tmp_path / ".store.zarr.removed")
    assert len(read_all(numbered(path, 4, mode="w"))) == 4
