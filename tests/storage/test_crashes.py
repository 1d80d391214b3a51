"""Killed, interrupted or out of space, a writer loses nothing and leaves nothing wrong.

`pytest --exhaustive` tries every kill point, and 100 random kills of a real process.
"""

import os
import random
import re
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from killing import KILLED, dying_at, exit_status, in_child, kill_points, partial_of, reset, start_child
from samples import assert_same, plainly, read_all, save_json

import chunkstore
from chunkstore import ChunkstoreError
from chunkstore.formats import ImageFile
from chunkstore.storage import grid
from chunkstore.storage.zarr import sink as zarr_sink
from chunkstore.writing import builder
from converters import convert, run

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def make_source(folder, count, first=0, side=90):
    folder.mkdir(exist_ok=True)
    for number in range(first, first + count):
        np.save(
            folder / f"{number:04}.npy",
            np.random.default_rng(number).integers(1, 4096, (side + number % 2, side), np.uint16),
        )
    save_json(folder / "labels.json", {f"{number:04}.npy": number + 1 for number in range(first, first + count)})
    return folder


def expected_from(*folders):
    files = [file for folder in folders for file in sorted(folder.glob("*.npy"))]
    return [{"image": np.load(file), "label": np.int64(int(file.stem) + 1), "path": file.name} for file in files]


@pytest.fixture
def small_steps(monkeypatch):
    """So that a few samples make several commits and shards, some of which grow in place."""
    monkeypatch.setattr(run, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(run, "FILES_PER_JOB", 4)
    monkeypatch.setattr(builder, "FLUSH_BYTES", 1)
    monkeypatch.setattr(grid, "SHARD_BYTES", 128 * 1024)
    monkeypatch.setattr(zarr_sink, "COPIED_SHARD_BYTES", 1000)


def assert_no_wrong_row(path, *versions):
    """Plain h5py and zarr may refuse the store, but whatever rows they show are those of one version of it."""
    for array, rows in (
        ("label", lambda sample: [sample["label"]]),
        ("image/data", lambda sample: sample["image"].ravel()),
    ):
        try:
            found = plainly(path)[array][...]
        except (OSError, KeyError, ValueError):
            continue
        assert any(
            np.array_equal(found, np.concatenate([rows(each) for each in version])[: len(found)])
            for version in versions
        )


def assert_only_the_store_is_left(path):
    assert [name for name in os.listdir(path.parent) if path.name in name] == [path.name]
    assert not list(path.rglob("*.staged"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store_path", "compression", "stride"),
    [(".h5", "none", 70), (".h5", "zstd", 60), (".zarr", "none", 120), (".zarr", "zstd", 100)],
    indirect=["store_path"],
)
def test_a_conversion_killed_at_any_write_resumes_to_the_same_data(
    source, store_path, small_steps, exhaustive, compression, stride
):
    expected = expected_from(make_source(source, 11))
    resumed = 0
    for point in kill_points(exhaustive, stride):
        reset(store_path)
        if in_child(dying_at(point, lambda: convert(source, store_path, compression=compression))) != KILLED:
            break
        if not store_path.exists():
            for path in (store_path, partial_of(store_path)):
                with pytest.raises(ChunkstoreError):
                    chunkstore.open(path)
            assert_no_wrong_row(partial_of(store_path), expected)
            convert(source, store_path, compression=compression)
            assert_only_the_store_is_left(store_path)
            resumed += 1
        assert_same(read_all(store_path, preload=True), expected)
    assert resumed > 2
    assert_same(read_all(store_path), expected)


# An append changes the store in place, so its kills lie closest. An overwrite only moves what it has written.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("store_path", "option", "compression", "stride"),
    [
        (".h5", "append", "none", 20),
        (".h5", "append", "zstd", 4),
        (".zarr", "append", "none", 30),
        (".zarr", "append", "zstd", 14),
        (".h5", "overwrite", "none", 100),
        (".h5", "overwrite", "zstd", 120),
        (".zarr", "overwrite", "none", 70),
        (".zarr", "overwrite", "zstd", 250),
    ],
    indirect=["store_path"],
)
def test_a_change_killed_at_any_write_is_all_or_nothing(
    tmp_path, store_path, small_steps, exhaustive, option, compression, stride
):
    first, second = make_source(tmp_path / "first", 5), make_source(tmp_path / "second", 7, first=5)
    convert(first, original := tmp_path / f"original{store_path.suffix}", compression=compression)
    old, new = expected_from(first), expected_from(first, second) if option == "append" else expected_from(second)

    def change():
        convert(second, store_path, compression=compression, **{option: True})

    for point in kill_points(exhaustive, stride):
        reset(store_path, original)
        if in_child(dying_at(point, change)) != KILLED:
            break
        assert_no_wrong_row(store_path, old, new)
        found = read_all(store_path, preload=True)
        assert_same(found, old if len(found) == len(old) else new)
        if len(found) == len(old):
            change()
            assert_same(read_all(store_path, preload=True), new)
            assert_only_the_store_is_left(store_path)
            assert plainly(store_path)["label"].shape == (len(new),)
    assert point > 10
    assert_same(read_all(store_path), new)


@pytest.mark.slow
@pytest.mark.parametrize("append", [False, True])
def test_writes_that_fail_are_an_error_and_lose_nothing(
    tmp_path, store_path, small_steps, monkeypatch, exhaustive, append
):
    monkeypatch.setattr(grid, "SHARD_BYTES", 2**28)
    first, second = make_source(tmp_path / "first", 5), make_source(tmp_path / "second", 14, first=5)
    convert(first, original := tmp_path / f"original{store_path.suffix}")
    old = expected_from(first) if append else []
    failures = 0
    for limit in range(0, 600_000, 5003 if exhaustive else 70_001):

        def limited(limit=limit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            convert(second, store_path, append=append)

        reset(store_path, original if append else None)
        status = in_child(limited)
        assert status in (0, 1)
        if status:
            failures += 1
            assert_same(read_all(store_path) if store_path.exists() else [], old)
            convert(second, store_path, append=append)
        assert_same(read_all(store_path, preload=True), old + expected_from(second))
        if not status:
            break
    assert failures > 3


@pytest.mark.slow
def test_a_real_process_killed_at_random_carries_on(source, store_path, monkeypatch, exhaustive):
    expected, rng, kills = expected_from(make_source(source, 60)), random.Random(0), 0
    monkeypatch.setattr(run, "COMMIT_SECONDS", 0.02)
    monkeypatch.setattr(run, "FILES_PER_JOB", 4)
    load = run.StorePlan.load

    def convert_slowly():
        run.StorePlan.load = lambda plan, rows: time.sleep(0.03) or load(plan, rows)
        convert(source, store_path, compression="lz4", workers=2)

    while kills < (100 if exhaustive else 3):
        child = start_child(convert_slowly)
        time.sleep(rng.uniform(0.05, 0.5))
        os.kill(child, signal.SIGKILL)
        status = exit_status(child)
        assert status in (0, -signal.SIGKILL)
        kills += status != 0
        assert_no_wrong_row(partial_of(store_path), expected)
        if store_path.exists():
            assert_same(read_all(store_path, preload=True), expected)
            reset(store_path)
    convert(source, store_path, compression="lz4")
    assert_same(read_all(store_path, preload=True), expected)


INTERRUPTED_CONVERSION = """
import signal, threading
from chunkstore.cli import main
from converters import run
run.COMMIT_SECONDS, run.FILES_PER_JOB, load = 0, 4, run.StorePlan.load
def interrupting(plan, rows):
    if 32 in rows:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    return load(plan, rows)
run.StorePlan.load = interrupting
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


@pytest.mark.slow
def test_ctrl_c_keeps_the_work_and_inspect_says_how_far_it_got(source, store_path, cli):
    expected = expected_from(make_source(source, 60))
    arguments = ["convert", source, store_path, "--compression", "lz4", "--workers", "2"]
    done = subprocess.run([sys.executable, "-c", INTERRUPTED_CONVERSION, *arguments], capture_output=True, timeout=120)
    assert b"Traceback" not in done.stderr and done.returncode == 130
    assert "of 60 samples are written" in cli("inspect", store_path).out
    assert re.search("resuming.* after [1-9]", cli(*arguments).err)
    assert_same(read_all(store_path), expected)


@pytest.fixture
def stopped(source, store_path, small_steps):
    """A conversion that a cut file stopped after eight samples. Gives that file's true content."""
    content = (make_source(source, 12) / "0009.npy").read_bytes()
    (source / "0009.npy").write_bytes(content[:-9])
    with pytest.raises(ChunkstoreError, match="0009"):
        convert(source, store_path)
    return content


@pytest.mark.parametrize("repair", [True, False])
def test_repairing_or_skipping_a_later_file_resumes_without_decoding_again(
    source, store_path, stopped, monkeypatch, repair
):
    if repair:
        (source / "0009.npy").write_bytes(stopped)
    decoded, pixels = [], ImageFile.pixels
    monkeypatch.setattr(ImageFile, "pixels", lambda self: decoded.append(self) or pixels(self))
    convert(source, store_path, skip_bad=not repair, workers=1)
    (source / "0009.npy").write_bytes(stopped)
    assert len(decoded) == 4
    assert_same(read_all(store_path), [each for each in expected_from(source) if repair or each["path"] != "0009.npy"])


@pytest.mark.parametrize(
    ("store_path", "change"), [(".h5", "option"), (".zarr", "label"), (".h5", "stored file")], indirect=["store_path"]
)
def test_changed_sources_or_options_need_overwrite(source, store_path, stopped, change):
    (source / "0009.npy").write_bytes(stopped)
    options = {"compression": "gzip"} if change == "option" else {}
    expected = expected_from(source)
    if change == "label":
        save_json(source / "labels.json", {each["path"]: 5 for each in expected})
        expected = [each | {"label": np.int64(5)} for each in expected]
    elif change == "stored file":
        expected[0]["image"] += 1
        np.save(source / "0000.npy", expected[0]["image"])
    with pytest.raises(ChunkstoreError, match=r"changed.*--overwrite"):
        convert(source, store_path, **options)
    with pytest.raises(ChunkstoreError, match="unfinished"):
        chunkstore.Writer(store_path)
    convert(source, store_path, overwrite=True, **options)
    assert_same(read_all(store_path), expected)


def test_overwrite_starts_afresh_unless_the_stopped_command_had_it_too(source, store_path, stopped, caplog):
    for resumes in (False, True):
        with pytest.raises(ChunkstoreError, match="0009"):
            convert(source, store_path, overwrite=True)
        assert ("resuming" in caplog.text) == resumes
