"""Converting on a Dask cluster of two worker processes."""

import contextlib
import gzip
import itertools
import json
import os
import signal
import struct
from concurrent.futures import Executor, ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from archives import pack, write_tar
from samples import assert_same, plain_samples, plainly, read_all, save_json, save_png
from scans import save_nifti, save_series

from chunkstore import ChunkstoreError
from chunkstore.formats import ImageFile
from chunkstore.storage import grid
from converters import convert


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
    make_source(source, 6 if options.get("resize") == (800, 700) else 40)  # Images of that size are cut into tiles.
    with monkeypatch.context() as patch:
        patch.setattr("chunkstore.formats.ImageFile.pixels", None)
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


class Fatal(Executor):
    """The first worker that finishes a shard is killed before it can say so."""

    def __init__(self, client, store):
        self._executor, self._shards = client.get_executor(pure=False), store.with_suffix(".zarr.partial") / ".shards"
        self.mark = store.with_name("killed")

    def submit(self, job):
        shards, mark = self._shards, self.mark

        def work():
            result = job()
            if any(shards.glob("*.shard")):
                with contextlib.suppress(FileExistsError):
                    mark.touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
            return result

        return self._executor.submit(work)


FRAMES = np.random.default_rng(0).integers(0, 256, (40, 90, 100), np.uint8)


def folder_of_pngs(folder):
    for number, frame in enumerate(FRAMES):
        save_png(folder / f"{number // 20}/{number:02}.png", frame)
    return folder


def webdataset(folder):
    files = sorted(folder_of_pngs(folder / "files").glob("*/*"))
    for shard in range(2):
        pairs = [((each.name, each.read_bytes()), (f"{each.stem}.cls", b"1")) for each in files[20 * shard :][:20]]
        write_tar(folder.parent / f"shards/{shard}.tar", itertools.chain(*pairs))
    return folder.parent / "shards"


def parquet(folder):
    import pyarrow.parquet

    images = [{"bytes": each.read_bytes()} for each in sorted(folder_of_pngs(folder).glob("*/*"))]
    pyarrow.parquet.write_table(pyarrow.table({"image": images}), path := folder.with_suffix(".parquet"))
    return path


def npz(folder):
    np.savez_compressed(path := folder / "set.npz", train_images=FRAMES, train_labels=np.arange(40))
    return path


def idx(folder):
    (folder / "images.gz").write_bytes(gzip.compress(struct.pack(">HBB3I", 0, 8, 3, *FRAMES.shape) + FRAMES.tobytes()))
    return folder / "images.gz"


def hdf5(folder):
    with h5py.File(path := folder / "theirs.h5", "w") as file:
        file.create_dataset("image", data=FRAMES, chunks=(3, 50, 50), compression="gzip")
        file["label"] = np.arange(40)
    return path


def encoded_store(folder):
    convert(folder_of_pngs(folder), path := folder.with_suffix(".h5"), keep_encoded=True)
    return path


def nifti(folder):
    for number in range(8):
        save_nifti(folder / f"{number}.nii.gz", FRAMES[5 * number :][:5])
    return folder


def dicom(folder):
    for number in range(2):
        save_series(folder / str(number), FRAMES[20 * number :][:20].astype("int16"), series=f"1.2.{number + 1}")
    return folder


SOURCES = {
    "folder": folder_of_pngs,
    "zip": lambda folder: pack(folder_of_pngs(folder), ".zip"),
    "tar.gz": lambda folder: pack(folder_of_pngs(folder), ".tar.gz"),
    **{make.__name__: make for make in (webdataset, parquet, npz, idx, hdf5, encoded_store, nifti, dicom)},
}
ALWAYS_KILLED = ("tar.gz",)  # A worker takes seconds to come back.


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_converts_and_a_killed_worker_changes_nothing(client, source, tmp_path, cli, exhaustive, kind):
    (tmp_path / "shards").mkdir()
    given, executor = SOURCES[kind](source), Fatal(client, store := tmp_path / "out.zarr")
    if not (exhaustive or kind in ALWAYS_KILLED):
        executor.mark.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("converters.images.ImageField.load", None)  # No pixel passes the driver.
        convert(given, store, executor=executor)
    assert executor.mark.exists() and len(list((store / "image/c").iterdir())) > 1
    np.testing.assert_array_equal(plainly(store)["image"][:].reshape(FRAMES.shape), FRAMES)
    assert_equals_local(given, store, cli)


@pytest.mark.parametrize(
    "options", [{"resize": 64, "mode": "RGB", "dtype": "image=uint16", "shuffle": 1}, {"keep_encoded": True}], ids=str
)
def test_options_apply_to_a_store_on_the_workers(client, source, tmp_path, cli, options):
    convert(given := encoded_store(source), tmp_path / "out.zarr", executor=client.get_executor(), **options)
    assert_equals_local(given, tmp_path / "out.zarr", cli, **options)


def test_a_stopped_conversion_resumes_without_redoing_its_shards(source, tmp_path, cli, monkeypatch):
    content = (make_source(source) / "035.npy").read_bytes()
    (source / "035.npy").write_bytes(content[:-5])
    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(ChunkstoreError, match=r"035\.npy"):
            convert(source, tmp_path / "out.zarr", executor=executor)
        (source / "035.npy").write_bytes(content)
        decoded, pixels = [], ImageFile.pixels
        monkeypatch.setattr(ImageFile, "pixels", lambda self: decoded.append(self) or pixels(self))
        convert(source, tmp_path / "out.zarr", executor=executor)
    assert 0 < len(decoded) < 15
    assert_equals_local(source, tmp_path / "out.zarr", cli)


def test_hdf5_is_refused_with_the_way_round(source, tmp_path, cli):
    result = cli("convert", make_source(source, 1), tmp_path / "out.h5", "--scheduler", "tcp://127.0.0.1:1")
    assert result.status == 2 and "one writer" in result.err and "convert out.zarr out.h5" in result.err
    assert cli("convert", source, tmp_path / "out.zarr").status == 0
    assert cli("convert", tmp_path / "out.zarr", tmp_path / "out.h5").status == 0
