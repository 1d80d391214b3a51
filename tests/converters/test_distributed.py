"""Converting on a Dask cluster of two worker processes."""

import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import assert_same, plain_samples, read_all, save_json, save_png

from chunkstore import ChunkstoreError
from chunkstore.storage import grid
from converters import convert, pictures


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(grid, "SHARD_BYTES", 128 * 1024)


def make_source(folder, count=40, shape=lambda number: (90 + number % 3, 100)):
    for number in range(count):
        np.save(folder / f"{number:03}.npy", np.random.default_rng(number).integers(0, 4096, shape(number), np.uint16))
    save_json(
        folder / "labels.json",
        {f"{number:03}.npy": {"label": "abc"[number % 3], "tags": [number] * (number % 3)} for number in range(count)},
    )
    return folder


def assert_equals_local(source, path, cli, **options):
    convert(source, local := path.with_name("local.zarr"), **options)
    assert_same(read_all(path, preload=True), read_all(local))
    assert_same(plain_samples(path), plain_samples(local))
    ours, theirs = (json.loads(cli("inspect", each, "--json").out) for each in (path, local))
    assert [ours[key] for key in ("digest", "skipped")] == [theirs[key] for key in ("digest", "skipped")]
    assert sorted(os.listdir(path)) == sorted(os.listdir(local))


@pytest.mark.parametrize(
    "options",
    [{}, {"resize": (64, 64), "compression": "zstd", "shuffle": 1}, {"keep_encoded": True}, {"resize": (800, 700)}],
)
def test_the_result_equals_a_local_conversions_and_no_pixel_passes_the_driver(
    client, source, tmp_path, cli, monkeypatch, options
):
    make_source(source)
    with monkeypatch.context() as patch:
        patch.setattr("chunkstore.formats.Picture.pixels", None)
        convert(source, tmp_path / "out.zarr", executor=client.get_executor(), **options)
    assert_equals_local(source, tmp_path / "out.zarr", cli, **options)


def test_the_command_line_takes_a_scheduler_and_skips_bad_files(client, source, tmp_path, cli):
    (make_source(source) / "007.npy").write_bytes((source / "007.npy").read_bytes()[:-5])
    command = ["convert", source, tmp_path / "out.zarr", "--scheduler", client.scheduler.address]
    result = cli(*command)
    assert result.status == 1 and "007.npy" in result.err
    assert cli(*command, "--skip-bad").status == 0
    assert_equals_local(source, tmp_path / "out.zarr", cli, skip_bad=True)


def test_masks_and_stacks_are_written_by_workers_too(client, source, tmp_path, cli):
    for name in (f"{sample}_{part}" for sample in range(9) for part in "abm"):
        save_png(
            source / f"{name}.png", np.random.default_rng(list(name.encode())).integers(0, 255, (150, 150), np.uint8)
        )
    options = {"image": "image={n}_{c}.png", "stack": "c=a,b", "mask": "mask={n}_m.png"}
    convert(source, tmp_path / "out.zarr", executor=client.get_executor(), **options)
    assert_equals_local(source, tmp_path / "out.zarr", cli, **options)


def test_a_killed_worker_changes_nothing(client, source, tmp_path, cli):
    make_source(source, 600)
    client.wait_for_workers(2)
    victim, staged = next(iter(client.run(os.getpid).values())), []

    def kill_once_work_has_begun():
        deadline = time.monotonic() + 60
        while not staged and time.monotonic() < deadline:
            staged.extend(tmp_path.glob("out.zarr.partial/.shards/*.shard"))
            time.sleep(0.001)
        os.kill(victim, signal.SIGKILL)

    killer = threading.Thread(target=kill_once_work_has_begun)
    killer.start()
    convert(source, tmp_path / "out.zarr", executor=client.get_executor())
    killer.join()
    assert 0 < len(staged) < len(list((tmp_path / "out.zarr/image/data/c").iterdir()))
    assert_equals_local(source, tmp_path / "out.zarr", cli)


def test_a_stopped_conversion_resumes_without_redoing_its_shards(source, tmp_path, cli, monkeypatch):
    content = (make_source(source) / "035.npy").read_bytes()
    (source / "035.npy").write_bytes(content[:-5])
    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(ChunkstoreError, match=r"035\.npy"):
            convert(source, tmp_path / "out.zarr", executor=executor)
        (source / "035.npy").write_bytes(content)
        decoded, load = [], pictures.PictureRecipe.load
        monkeypatch.setattr(
            pictures.PictureRecipe, "load", lambda self, files, shape: decoded.append(files) or load(self, files, shape)
        )
        convert(source, tmp_path / "out.zarr", executor=executor)
    assert 0 < len(decoded) < 15
    assert_equals_local(source, tmp_path / "out.zarr", cli)


def test_hdf5_is_refused_with_the_way_round(source, tmp_path, cli):
    result = cli("convert", make_source(source, 1), tmp_path / "out.h5", "--scheduler", "tcp://127.0.0.1:1")
    assert result.status == 2 and "one writer" in result.err and "convert out.zarr out.h5" in result.err
    assert cli("convert", source, tmp_path / "out.zarr").status == 0
    assert cli("convert", tmp_path / "out.zarr", tmp_path / "out.h5").status == 0
