"""The run of a conversion: its options, its failures, and what it prints."""

import json
import os
import shutil
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from samples import (
    assert_same,
    column,
    files_of,
    image_numbers,
    manifest_of,
    read_all,
    save_images,
    save_json,
    save_png,
    write_every_kind,
)

import chunkstore
from chunkstore import ChunkstoreError
from converters import convert


def test_a_bad_file_is_named_or_skipped_and_recorded(source, store_path, cli):
    for number in range(3):
        Image.fromarray(np.random.default_rng(number).integers(0, 255, (64, 64, 3), np.uint8)).save(
            source / f"{number}.jpg"
        )
    (source / "1.jpg").write_bytes((source / "1.jpg").read_bytes()[:1500])
    save_json(source / "labels.json", {"0.jpg": 10, "1.jpg": 11, "2.jpg": 12})
    result = cli("convert", source, store_path)
    assert (
        result.status == 1
        and "1.jpg" in result.err
        and "--skip-bad" in result.err
        and os.listdir(store_path.parent) == ["source"]
    )
    save_json(source / "labels.json", {"0.jpg": 10, "1.jpg": 11, "2.jpg": 12, "3.jpg": 13})
    assert "Skipped 2" in cli("convert", source, store_path, "--skip-bad").out
    assert column(store_path, "label") == [10, 12]
    assert_same(read_all(store_path)[1]["image"], np.asarray(Image.open(source / "2.jpg")))
    skipped = {each["path"]: each["reason"] for each in json.loads(cli("inspect", store_path, "--json").out)["skipped"]}
    assert "cannot be decoded" in skipped["1.jpg"] and "no image" in skipped["3.jpg"]
    assert "1.jpg: it cannot be decoded" in cli("inspect", store_path).out


def test_each_fault_among_small_and_large_files_is_blamed_on_its_own_file(source, tmp_path):
    sides = [4, 4, 4, 4, 4, 200, 4, 4]
    images = [np.random.default_rng(n).integers(0, 256, (side, side), np.uint8) for n, side in enumerate(sides)]
    for number, image in enumerate(images):
        save_png(source / f"{number}.png", image)
    for name, kept in (("1.png", 20), ("3.png", 50), ("6.png", 0)):
        (source / name).write_bytes((source / name).read_bytes()[:kept])
    (source / "2a.png").symlink_to("absent")
    with pytest.raises(ChunkstoreError, match=r"1\.png: it cannot be decoded"):
        convert(source, path := tmp_path / "store.h5")
    convert(source, path, skip_bad=True)
    assert_same([sample["image"] for sample in read_all(path)], [images[n] for n in (0, 2, 4, 5, 7)])
    assert [each["path"] for each in manifest_of(path)["skipped"]] == ["1.png", "2a.png", "3.png", "6.png"]


def test_skipping_everything_is_an_error(source, store_path):
    (source / "a.png").write_bytes(b"no")
    with pytest.raises(ChunkstoreError, match=r"no sample is left.*a\.png"):
        convert(source, store_path, skip_bad=True)


def test_a_shuffled_conversion_keeps_labels_with_images_and_repeats_by_seed(source, store_path):
    save_images(source, [f"{number // 10}/{number:02}.png" for number in range(40)])
    orders = []
    for seed, workers in ((0, 1), (0, 3), (1, 1)):
        convert(source, store_path, shuffle=seed, workers=workers, overwrite=True)
        orders.append(image_numbers(store_path))
        assert column(store_path, "label") == [number // 10 for number in orders[-1]]
    assert orders[0] == orders[1] != orders[2] and orders[0] != sorted(orders[0]) == list(range(40))


@pytest.mark.parametrize("options", [{"compression": "zstd"}, {"keep_encoded": True}])
def test_an_append_keeps_old_classes_and_may_repeat_paths(source, store_path, cli, options):
    save_images(source, ["one/b/0.png", "one/d/0.png", "two/a/0.png", "two/d/0.png"])
    convert(source / "one", store_path, **options)
    assert "Added 2 samples" in cli("convert", source / "two", store_path, "--append").out
    assert chunkstore.open(store_path).fields["label"].classes == ("b", "d", "a")
    assert (column(store_path, "label"), image_numbers(store_path)) == ([0, 1, 2, 1], [0, 1, 2, 3])
    assert json.loads(cli("inspect", store_path, "--json").out)["compression"] == options.get("compression", "none")


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("a/0.png", np.zeros((5, 6), np.uint8), r"\(4, 6\) in the store.*\(5, 6\)"),
        ("a/0.png", np.zeros((4, 6), np.uint16), "uint8.*uint16"),
        ("0.png", np.zeros((4, 6), np.uint8), "lack 'label'"),
    ],
)
def test_samples_that_do_not_fit_are_refused_and_nothing_changes(source, store_path, name, pixels, message):
    save_images(source, ["one/a/0.png"])
    save_png(source / "two" / name, pixels)
    convert(source / "one", store_path)
    before = files_of(store_path)
    with pytest.raises(ChunkstoreError, match=message):
        convert(source / "two", store_path, append=True)
    assert files_of(store_path) == before


def test_what_cannot_fit_on_the_disk_is_refused_before_writing(source, store_path, monkeypatch):
    np.save(source / "a.npy", np.zeros((1000, 1000), np.uint16))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**6))
    with pytest.raises(ChunkstoreError, match=r"needs about 1\.9 MiB.*--compression"):
        convert(source, store_path)
    assert os.listdir(store_path.parent) == ["source"]
    convert(source, store_path, compression="zstd")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--resize", "big"],
        ["--resize", "0x4"],
        ["--resize", "4", "--keep-encoded"],
        ["--filter", "nearest"],
        ["--mode", "CMYK"],
        ["--compression", "lzma"],
        ["--append", "--overwrite"],
        ["--workers", "0"],
        ["--rename", "a"],
        ["--dtype", "image=wide"],
        ["--encoding", "klingon"],
        ["--mask", "mask=*.png"],
        ["--group-rows"],
        ["--no-such-option"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_with_2(source, store_path, cli, arguments):
    save_images(source, ["a.png"])
    result = cli("convert", source, store_path, *arguments)
    assert (result.status, result.out) == (2, "") and result.err and not store_path.exists()


def test_faults_exit_with_1_and_one_line(source, store_path, cli):
    (source / "a.psd").touch()
    for arguments, message in (
        (["convert", source / "absent", store_path], "absent does not exist"),
        (["convert", source, store_path], "holds no PNG"),
        (["convert", source / "a.psd", store_path], "not an HDF5 or Zarr store"),
        (["convert", source, source / "a.psd/store.h5"], "cannot be written"),
        (["inspect", source], "holds no PNG"),
        (["verify", store_path], "does not exist"),
    ):
        result = cli(*arguments)
        assert (result.status, result.out, len(result.err.splitlines())) == (1, "", 1) and message in result.err


def test_users_text_is_printed_as_text(source, store_path, cli):
    hostile = "[bold red]:smile:[/x]\x1b[2J\x07\u202e"
    shown = "[bold red]:smile:[/x]\\x1b[2J\\x07\\u202e"
    save_images(source, ["a.png", "b.png", hostile.replace("/", "") + ".png"])
    save_json(source / "labels.json", {"a.png": {"label": hostile, hostile: 1}, "b.png": {"label": "x"}, hostile: {}})
    results = [
        cli("convert", source, store_path),
        cli("convert", source, store_path, "--skip-bad"),
        cli("inspect", store_path, "--stats"),
    ]
    for result in results:
        assert shown in result.out + result.err and not set("\x1b\x07\u202e") & set(result.out + result.err)
    assert shown in results[1].err


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_a_store_converts_to_another_backend_and_codec(store_path, tmp_path, suffix):
    write_every_kind(store_path, range(50))
    convert(store_path, tmp_path / f"new{suffix}", compression="gzip")
    assert_same(read_all(tmp_path / f"new{suffix}"), read_all(store_path))
    assert chunkstore.open(tmp_path / f"new{suffix}").fields == chunkstore.open(store_path).fields


def test_options_apply_when_a_store_is_the_source(store_path, tmp_path):
    old = read_all(write_every_kind(store_path, range(3)))[2]
    convert(
        store_path,
        tmp_path / "new.h5",
        resize=(11, 64),
        mode="L",
        drop="notes",
        rename="name=title",
        dtype="label=int8",
    )
    new = read_all(tmp_path / "new.h5")[2]
    assert list(new) == ["image", "fixed", "label", "boxes", "title", "original_size"] and new["label"].dtype == "int8"
    assert new["image"].shape == (11, 64) and np.allclose(new["boxes"], old["boxes"] * [2, 0.5, 2, 0.5])
    with pytest.raises(ChunkstoreError, match="--skip-bad does not apply"):
        convert(store_path, tmp_path / "other.h5", skip_bad=True)


def test_encoded_images_can_be_moved_as_they_are(source, store_path, tmp_path):
    save_images(source, ["a.png", "b.png"])
    convert(source, store_path, keep_encoded=True)
    for keep_encoded in (False, True):
        convert(store_path, tmp_path / "new.h5", keep_encoded=keep_encoded, overwrite=True)
        assert_same(read_all(tmp_path / "new.h5"), read_all(store_path))


def idx(kind, shape, body):
    return struct.pack(f">HBB{len(shape)}I", 0, kind, len(shape), *shape) + body


def test_idx_files_hold_big_endian_values(tmp_path, store_path):
    (tmp_path / "images").write_bytes(idx(0x0B, (2, 1, 2), struct.pack(">4h", 1, -2, 300, 4)))
    (tmp_path / "labels").write_bytes(idx(0x08, (2,), b"\1\0"))
    convert(tmp_path / "images", store_path, labels="labels", classes=["no", "yes"])
    assert (column(store_path, "image"), column(store_path, "label")) == ([[[1, -2]], [[300, 4]]], [1, 0])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (idx(8, (3, 2, 2), bytes(12)), "holds 3 images"),
        (idx(8, (2, 2, 2), bytes(7)), "cut short"),
        (idx(8, (2, 2, 2), bytes(9)), "past its data"),
        (idx(8, (2**32 - 1, 28, 28), b""), "cut short"),
        (idx(8, (1, 2**16, 2**16), b""), "limit"),
        (idx(8, (2,), bytes(2)), "holds labels"),
    ],
)
def test_a_wrong_idx_file_is_refused(tmp_path, images, message):
    (tmp_path / "images").write_bytes(images)
    (tmp_path / "labels").write_bytes(idx(8, (2,), bytes(2)))
    with pytest.raises(ChunkstoreError, match=message):
        convert(tmp_path / "images", tmp_path / "store.h5", labels="labels")


def test_a_terminal_gets_a_progress_bar(source, store_path, cli, monkeypatch):
    save_images(source, ["a.png", "b.png"])
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    result = cli("convert", source, store_path)
    assert "Converting" in result.err and "2/2" in result.err and "\nWrote 2 samples" in result.out
