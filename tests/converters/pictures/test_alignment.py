"""Masks and coordinates stay on their images' grids, or the user is told."""

import os
import shutil

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import assert_same, column, read_all, save_json

from chunkstore import ChunkstoreError
from converters import convert, run

PAIRED = {"image": "image={id}.jpg", "mask": "mask={id}.png"}


def save(path, shape, orientation=1):
    tags = Image.Exif()
    tags[274] = orientation
    pixels = (np.arange(np.prod(shape)) // 8 % 200).astype(np.uint8).reshape(shape)
    Image.fromarray(pixels).save(path, exif=tags)
    return np.asarray(Image.open(path))


@pytest.mark.parametrize(("shape", "orientation"), [((32, 48), 3), ((32, 48), 2), ((32, 32), 6)])
def test_a_turn_that_sizes_cannot_show_gets_a_note_whose_advice_works(source, store_path, caplog, shape, orientation):
    image, mask = save(source / "a.jpg", shape, orientation), save(source / "a.png", shape)
    convert(source, store_path, **PAIRED)
    (note,) = caplog.messages
    assert "a.jpg" in note and "--no-exif" in note
    convert(source, store_path, **PAIRED, no_exif=True, overwrite=True)
    (sample,) = read_all(store_path)
    assert_same([sample["image"], sample["mask"]], [image, mask])
    assert len(caplog.messages) == 1


@pytest.mark.parametrize(
    ("image", "mask", "named"),
    [
        (((32, 48), 6), ((48, 32), 1), None),
        (((32, 48), 3), ((32, 48), 3), None),
        (((32, 48), 1), ((32, 48), 1), None),
        (((32, 48), 1), ((32, 48), 3), "a.png"),
        (((32, 48), 6), ((32, 48), 8), "a.jpg"),
    ],
)
def test_there_is_no_note_where_sizes_or_tags_agree(source, tmp_path, caplog, image, mask, named):
    save(source / "a.jpg", *image)
    save(source / "a.png", *mask)
    convert(source, tmp_path / "a.h5", **PAIRED)
    assert named in caplog.text if named else not caplog.messages


@pytest.mark.parametrize(
    ("orientation", "labels", "is_noted"),
    [
        (3, {"boxes": [[1, 2, 3, 4]], "height": 32, "width": 48}, True),
        (6, {"boxes": [[1, 2, 3, 4]]}, True),
        (6, {"boxes": [[1, 2, 3, 4]], "height": 48, "width": 32}, False),
        (3, {"xmin": 1, "xmax": 2}, True),
        (3, {"label": "cat", "age": 2, "region": "north"}, False),
    ],
)
def test_coordinates_of_a_turned_image_get_the_note(source, tmp_path, caplog, orientation, labels, is_noted):
    save(source / "a.jpg", (32, 48), orientation)
    save_json(source / "labels.json", {"a.jpg": labels})
    convert(source, tmp_path / "a.h5")
    assert ("a.jpg" in caplog.text and "--no-exif" in caplog.text) if is_noted else not caplog.messages
    caplog.clear()
    convert(source, tmp_path / "stored.h5", no_exif=True)
    assert not caplog.messages


def test_a_transposed_mask_is_an_error_that_names_both(source, store_path):
    for name, shape in (("a.jpg", (32, 48)), ("a.png", (48, 32)), ("b.jpg", (32, 48)), ("b.png", (32, 48))):
        save(source / name, shape)
    with pytest.raises(ChunkstoreError, match=r"a\.png.*\(48, 32\).*a\.jpg is \(32, 48\).*--skip-bad"):
        convert(source, store_path, **PAIRED, resize=(8, 8))
    convert(source, store_path, **PAIRED, skip_bad=True)
    assert column(store_path, "path") == ["b.jpg"]


def test_a_mask_of_the_stored_pixels_names_no_exif(source, store_path):
    image = save(source / "a.jpg", (32, 48), 6)
    save(source / "a.png", (32, 48))
    with pytest.raises(ChunkstoreError, match="pass --no-exif"):
        convert(source, store_path, **PAIRED)
    convert(source, store_path, **PAIRED, no_exif=True)
    assert_same(read_all(store_path)[0]["image"], image)


@pytest.mark.parametrize(("shape", "is_noted"), [((6, 16, 24), True), ((5, 32, 48), True), ((32, 48), False)])
def test_any_other_size_gets_a_note(source, store_path, caplog, shape, is_noted):
    tifffile.imwrite(source / "a.tif", np.ones((6, 32, 48), np.uint8))
    tifffile.imwrite(source / "a.tiff", np.ones(shape, np.uint8))
    convert(source, store_path, image="image={id}.tif", mask="mask={id}.tiff")
    assert read_all(store_path)[0]["mask"].shape == shape
    assert (f"a.tiff is {shape}" in caplog.text and "a.tif is (6, 32, 48)" in caplog.text) == is_noted


def test_a_stores_masks_are_checked_as_files_are(tmp_path, store_path, caplog):
    with h5py.File(tmp_path / "theirs.h5", "w") as file:
        file["x"], file["turned"], file["half"] = np.ones((2, 32, 48)), np.ones((2, 48, 32)), np.ones((2, 16, 24))
    with pytest.raises(ChunkstoreError, match=r"'mask' is \(48, 32\).*'image' is \(32, 48\).*--axes mask="):
        convert(tmp_path / "theirs.h5", store_path, image="image=x", mask="mask=turned")
    convert(tmp_path / "theirs.h5", store_path, image="image=x", mask="mask=turned", axes="mask=XY")
    assert not caplog.messages
    convert(tmp_path / "theirs.h5", store_path, image="image=x", mask="mask=half", overwrite=True)
    assert "'mask' is (16, 24)" in caplog.text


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
