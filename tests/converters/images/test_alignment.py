"""Masks lie on their images' grids, or the conversion is refused."""

import os
import shutil

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import assert_same, column, read_all, write

from chunkstore import ChunkstoreError
from converters import convert, run

PAIRED = {"image": "image={id}.jpg", "mask": "mask={id}.png"}


def save(path, shape):
    Image.fromarray((np.arange(np.prod(shape)) // 8 % 200).astype(np.uint8).reshape(shape)).save(path)


def test_a_transposed_mask_is_an_error_that_names_both(source, store_path):
    for name, shape in (("a.jpg", (32, 48)), ("a.png", (48, 32)), ("b.jpg", (32, 48)), ("b.png", (32, 48))):
        save(source / name, shape)
    with pytest.raises(ChunkstoreError, match=r"a\.png.*\(48, 32\).*a\.jpg is \(32, 48\).*--skip-bad"):
        convert(source, store_path, **PAIRED, resize=(8, 8))
    convert(source, store_path, **PAIRED, skip_bad=True)
    assert column(store_path, "path") == ["b.jpg"]


@pytest.mark.parametrize("resize", [None, (8, 8)])
@pytest.mark.parametrize("shape", [(6, 32, 32), (6, 31, 48), (5, 32, 48)])
def test_a_mask_that_is_no_scaled_copy_is_refused(source, store_path, shape, resize):
    tifffile.imwrite(source / "a.tif", np.ones((6, 32, 48), np.uint8))
    tifffile.imwrite(source / "a.tiff", np.ones(shape, np.uint8), metadata={"axes": "ZYX"})
    with pytest.raises(ChunkstoreError, match=r"a\.tiff: it is.*a\.tif is \(6, 32, 48\).*--image"):
        convert(source, store_path, image="image={id}.tif", mask="mask={id}.tiff", resize=resize)
    convert(source, store_path, image=["image={id}.tif", "other={id}.tiff"])
    assert read_all(store_path)[0]["other"].shape == shape


def test_a_scaled_mask_needs_the_resize_that_is_advised(source, store_path):
    save(source / "a.jpg", (33, 48))
    save(source / "a.png", (16, 24))
    for resize in (None, 16):
        with pytest.raises(ChunkstoreError, match="--resize 33x48"):
            convert(source, store_path, **PAIRED, resize=resize)
    convert(source, store_path, **PAIRED, resize="33x48")
    expected = Image.open(source / "a.png").resize((48, 33), Image.Resampling.NEAREST)
    assert_same(read_all(store_path)[0]["mask"], np.asarray(expected))


def test_a_store_whose_masks_have_another_size_takes_more_of_them(source, store_path):
    save(source / "a.jpg", (32, 48))
    save(source / "a.png", (16, 24))
    write(store_path, [{"image": np.ones((32, 48), "u1"), "mask": np.ones((16, 24), "u1"), "path": "b.jpg"}])
    convert(source, store_path, **PAIRED, drop="id", append=True)
    assert column(store_path, "path") == ["b.jpg", "a.jpg"]


def test_a_stores_masks_are_checked_as_files_are(tmp_path, store_path, caplog):
    with h5py.File(tmp_path / "theirs.h5", "w") as file:
        file["x"], file["turned"], file["half"] = np.ones((2, 32, 48)), np.ones((2, 48, 32)), np.ones((2, 16, 24))
    with pytest.raises(ChunkstoreError, match=r"'mask'.* is \(48, 32\).*'image'.* is \(32, 48\).*--axes mask="):
        convert(tmp_path / "theirs.h5", store_path, image="image=x", mask="mask=turned")
    convert(tmp_path / "theirs.h5", store_path, image="image=x", mask="mask=turned", axes="mask=XY")
    assert not caplog.messages
    with pytest.raises(ChunkstoreError, match=r"'mask'.* is \(16, 24\).*--resize 32x48"):
        convert(tmp_path / "theirs.h5", store_path, image="image=x", mask="mask=half", overwrite=True)
    convert(tmp_path / "theirs.h5", store_path, image="image=x", mask="mask=half", overwrite=True, resize="32x48")


def rewrite_pair(source):
    for name in ("0.image.npy", "0.mask.npy"):
        np.save(source / name, np.full((4, 4), 99))
        os.utime(source / name, ns=(7, 7))


def swap(first, second):
    def change(source):
        for old, new in ((first, "spare"), (second, first), ("spare", second)):
            (source / old).rename(source / new)

    return change


def copy_with_times(source):
    shutil.copytree(source.rename(source.with_name("old")), source)


@pytest.mark.parametrize(
    "change", [rewrite_pair, swap("0.image.npy", "0.mask.npy"), swap("0.image.npy", "1.image.npy"), copy_with_times]
)
def test_resuming_notices_changes_among_files_of_one_size_and_time(source, store_path, monkeypatch, change):
    monkeypatch.setattr(run, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(run, "FILES_PER_JOB", 1)
    names = [f"{number}.{role}.npy" for number in range(3) for role in ("image", "mask")]
    for value, name in enumerate(names):
        np.save(source / name, np.full((4, 4), value))
        os.utime(source / name, ns=(5, 5))
    options = {"image": "image={id}.image.npy", "mask": "mask={id}.mask.npy"}
    content = (source / names[-1]).read_bytes()
    (source / names[-1]).write_bytes(content[:-8])
    with pytest.raises(ChunkstoreError, match="cut short"):
        convert(source, store_path, **options)
    (source / names[-1]).write_bytes(content)
    change(source)
    if change is not copy_with_times:
        with pytest.raises(ChunkstoreError, match=r"changed.*--overwrite"):
            convert(source, store_path, **options)
    convert(source, store_path, **options, overwrite=change is not copy_with_times)
    found = [sample[role] for sample in read_all(store_path) for role in ("image", "mask")]
    assert_same(found, [np.load(source / name) for name in names])
