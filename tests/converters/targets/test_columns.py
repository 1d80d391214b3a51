"""Columns that hold several classes, or run lengths."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from samples import column, read_all, save_images, save_json

import chunkstore
from chunkstore import DataError, UsageError
from chunkstore.transforms import CenterCrop
from converters import convert
from converters.layouts.tables.run_lengths import parse_runs


def table(source, *rows):
    save_images(source, dict.fromkeys(row.split(",")[0] for row in rows[1:]))
    (source / "train.csv").write_text("\ufeff" + "\r\n".join(rows) + "\r\n", "utf-8", newline="")


def named(path, name):
    with chunkstore.open(path) as dataset:
        field = dataset.fields[name]
    assert field.shape == (None,) and field.dtype == np.int64
    return [[field.classes[index] for index in each] for each in column(path, name)]


@pytest.mark.parametrize(
    ("option", "cells"),
    [
        ("tags", ["haze  water", "", "water"]),
        ("tags=|", ["haze | water|", "", "water"]),
        ("tags=,", ['"haze,water"', "", "water"]),
        ("tags", ["\"['haze', 'water']\"", "[]", "['water']"]),
    ],
)
def test_a_cell_gives_any_number_of_classes(source, store_path, cli, option, cells):
    table(source, "file,tags", *(f"{number}.png,{cell}" for number, cell in enumerate(cells)))
    result = cli("convert", source, store_path, "--multi-label", option)
    assert (result.status, result.err) == (0, "")
    assert named(store_path, "tags") == [["haze", "water"], [], ["water"]]


def test_classes_stay_ragged_when_counts_agree_and_an_append_matches_them_by_name(source, store_path):
    table(source, "file,tags", "0.png,b c", "1.png,c d")
    convert(source, store_path, multi_label="tags", rename="tags=kinds")
    table(source, "file,tags", "0.png,a d c", "1.png,")
    convert(source, store_path, multi_label="kinds", rename="tags=kinds", append=True)
    assert named(store_path, "kinds") == [["b", "c"], ["c", "d"], ["a", "d", "c"], []]


def test_numbers_are_indices_into_the_classes_given(source, store_path):
    table(source, "file,Target", "0.png,2 0", "1.png,1")
    convert(source, store_path, multi_label="Target", classes=["z", "y", "x"])
    assert named(store_path, "Target") == [["x", "z"], ["y"]]


def test_the_rows_of_an_image_add_up_and_nested_keys_are_found(source, tmp_path, store_path):
    table(source, "file,tags", "0.png,a b", "0.png,c", "1.png,a")
    convert(source, store_path, multi_label="tags", group_rows=True)
    assert named(store_path, "tags") == [["a", "b", "c"], ["a"]]
    save_json(source / "more.json", {"0.png": {"meta": {"tags": "a b"}}, "1.png": {"meta": {"tags": ["b"]}}})
    convert(source, tmp_path / "nested.h5", labels="more.json", multi_label="meta.tags")
    assert named(tmp_path / "nested.h5", "meta.tags") == [["a", "b"], ["b"]]


@pytest.mark.parametrize("options", [{"multi_label": "tag"}, {"multi_label": "tags="}, {"rle": "tag"}])
def test_a_key_that_is_not_there_is_refused(source, store_path, options):
    table(source, "file,tags", "0.png,a")
    with pytest.raises(UsageError, match=r"--multi-label|--rle"):
        convert(source, store_path, **options)


def kaggle(mask):
    """A pixel at a time, by the competitions' own description."""
    runs = []
    for place, is_set in enumerate(mask.T.flat, start=1):
        if is_set and runs and sum(runs[-1]) == place:
            runs[-1][1] += 1
        elif is_set:
            runs.append([place, 1])
    return " ".join(f"{start} {length}" for start, length in runs)


@pytest.mark.parametrize("options", [{}, {"keep_encoded": True}, {"resize": (8, 3)}, {"shuffle": 1}])
def test_run_lengths_become_masks(source, store_path, caplog, options):
    masks = [*np.random.default_rng(0).integers(0, 2, (3, 4, 6), np.uint8), *np.arange(2).repeat(24).reshape(2, 4, 6)]
    table(source, "id,rle,depth", *(f"{number}.png,{kaggle(mask)},{number}" for number, mask in enumerate(masks)))
    convert(source, store_path, rle="rle", **options)
    for sample in read_all(store_path):
        mask = Image.fromarray(masks[sample["depth"]].astype(np.uint8))
        expected = mask.resize(sample["image"].shape[::-1], Image.Resampling.NEAREST)
        assert sample["mask"].dtype == np.uint8 and np.array_equal(sample["mask"], expected) and "rle" not in sample
    assert chunkstore.open(store_path).fields["mask"].role == "mask"
    assert "resize" in options or not caplog.text


@pytest.mark.parametrize("store_path", [".h5", ".zarr"], indirect=True)
def test_several_rows_number_their_pixels_and_keep_their_other_columns(source, store_path, caplog):
    table(source, "id,ClassId,runs", "0.png,4,1 3", "1.png,1,", "0.png,2,4 2")
    convert(source, store_path, rle="runs")
    convert(source, store_path, rle="runs", append=True)
    assert [np.transpose(each).ravel()[:6].tolist() for each in column(store_path, "mask")] == [
        [1, 1, 1, 2, 2, 0],
        [0] * 6,
    ] * 2
    assert column(store_path, "ClassId") == [[4, 2], [1]] * 2
    assert "1 for the first row" in caplog.text
    table(source, "id,ClassId,runs", "0.png,4,1 3", "0.png,2,3 3")
    with pytest.raises(DataError, match="convert all the sources together"):
        convert(source, store_path, rle="runs", append=True)


@pytest.mark.parametrize("options", [{}, {"resize": (8, 12)}])
def test_rows_that_overlap_get_a_plane_each(source, store_path, options):
    masks = np.random.default_rng(0).integers(0, 2, (3, 4, 6), np.uint8)
    rows = [f"{name}.png,{number},{kaggle(masks[number])}" for number, name in enumerate("001")]
    table(source, "id,ClassId,runs", *rows)
    convert(source, store_path, rle="runs", **options)
    table(source, "id,ClassId,runs", rows[2])
    convert(source, store_path, rle="runs", group_rows=True, append=True, **options)
    masks = masks.repeat(2, 1).repeat(2, 2) if options else masks
    assert column(store_path, "masks") == [masks[:2].tolist(), masks[2:].tolist(), masks[2:].tolist()]
    (batch,) = chunkstore.Loader(store_path, 3, transforms=[CenterCrop(2)], ragged="pad")
    top, left = (size // 2 - 1 for size in masks.shape[1:])
    assert np.array_equal(batch["masks"][0], masks[:2, top : top + 2, left : left + 2])


def test_splits_in_an_archive_keep_their_masks_and_share_their_classes(source, tmp_path):
    table(source / "train", "id,rle,tags", "0.png,1 2,a b")
    table(source / "val", "id,rle,tags", "0.png,1 5,c")
    packed = shutil.make_archive(tmp_path / "packed", "zip", source)
    with ThreadPoolExecutor(1) as executor:
        convert(packed, tmp_path / "all.zarr", rle="rle", multi_label="tags", executor=executor)
    convert(packed, tmp_path / "val.h5", rle="rle", multi_label="tags", split="val")
    assert [np.sum(each) for each in column(tmp_path / "all.zarr", "mask")] == [2, 5]
    assert column(tmp_path / "val.h5", "tags") == column(tmp_path / "all.zarr", "tags")[1:] == [[2]]


@pytest.mark.parametrize("runs", ["1 2 3", "0 2", "1 x", "24 2", "5 3 6 1", "1.5 2", "1 " + "9" * 30, "1 99999999999"])
def test_bad_runs_are_told_by_file_and_line_or_skipped(source, store_path, runs):
    table(source, "id,rle", "0.png,1 24", f"1.png,{runs}")
    with pytest.raises(DataError, match=r"train\.csv, line 3.*--skip-bad"):
        convert(source, store_path, rle="rle")
    convert(source, store_path, rle="rle", skip_bad=True)
    assert column(store_path, "path") == ["0.png"]


@settings(max_examples=200)
@given(st.text("0123456789 -,[].e\n٣", max_size=30) | st.lists(st.integers(-1, 30)))
def test_any_text_gives_runs_in_order_or_an_error(value):
    try:
        bounds = parse_runs(value).ravel().tolist()
    except ValueError as error:
        assert "run" in str(error)
    else:
        assert bounds == sorted(bounds) and min(bounds, default=0) >= 0
