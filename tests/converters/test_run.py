"""One pipeline: an option does to a store what it does to files, and the call leaves its process alone."""

import csv
import inspect
import tracemalloc

import h5py
import numpy as np
import pytest
from samples import assert_same, column, read_all, save_images, save_json, save_png

import chunkstore
from chunkstore import DataError, Field, UsageError
from converters import convert
from converters.checkpoint import Checkpoint
from converters.options import Options
from converters.report import Report
from converters.run import dry_run


@pytest.fixture
def labelled(source):
    for number in range(3):
        save_png(source / f"{number}.png", np.random.default_rng(number).integers(0, 255, (8, 8 + number, 3), np.uint8))
    save_json(source / "labels.json", {f"{n}.png": {"boxes": [[1, 3, 5, 1]] * (n + 1), "age": n} for n in range(3)})
    return source


def test_integer_boxes_of_a_store_become_floats_under_resize(labelled, store_path, tmp_path):
    convert(labelled, store_path)
    assert chunkstore.open(store_path).fields["boxes"].dtype == "int64"
    convert(store_path, tmp_path / "small.h5", resize=(4, 4))
    assert_same(read_all(tmp_path / "small.h5")[0]["boxes"], np.array([[0.5, 1.5, 2.5, 0.5]]))


def test_boxes_keep_the_dtype_that_is_asked_for_under_their_old_name(labelled, store_path):
    convert(labelled, store_path, resize=(16, 16), rename="boxes=regions", dtype="boxes=int32")
    assert_same(read_all(store_path)[0]["regions"], np.array([[2, 6, 10, 2]], np.int32))


@pytest.mark.parametrize("keep_encoded", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"resize": 4, "shuffle": 1},
        {"resize": (5, 3), "filter": "nearest", "dtype": "boxes=int32"},
        {"mode": "L", "dtype": "image=float32"},
        {"drop": "age", "rename": "boxes=regions", "resize": 4},
    ],
    ids=str,
)
def test_an_option_does_to_a_store_what_it_does_to_files(labelled, store_path, tmp_path, caplog, options, keep_encoded):
    convert(labelled, store_path, keep_encoded=keep_encoded)
    results = []
    for given in (labelled, store_path):
        caplog.clear()
        convert(given, path := tmp_path / f"from-{given.stem}.h5", **options)
        samples = [dict(sorted(sample.items())) for sample in read_all(path)]
        kinds = {name: (field.dtype, field.role, field.axes) for name, field in chunkstore.open(path).fields.items()}
        results.append((samples, kinds, caplog.messages))
    assert_same(results[1][0], results[0][0])
    assert results[1][1:] == results[0][1:]


def test_an_appended_store_is_fitted_as_files_are(labelled, store_path, tmp_path):
    convert(labelled, store_path, dtype="age=int8", keep_encoded=True)
    convert(labelled, tmp_path / "more.h5", keep_encoded=True)
    convert(tmp_path / "more.h5", store_path, append=True)
    assert column(store_path, "age") == [0, 1, 2, 0, 1, 2]
    assert_same(read_all(store_path)[3:], read_all(store_path)[:3])


def test_options_are_keywords_and_an_unknown_one_is_wrong_usage(source, store_path):
    assert inspect.signature(convert).parameters["skip_bad"].annotation is bool
    with pytest.raises(UsageError, match=r"no option 'size'.*resize"):
        convert(source, store_path, size=4)


def test_a_long_cell_is_read_without_changing_the_process(source, store_path, monkeypatch):
    save_images(source, ["a.png"])
    (source / "labels.csv").write_text(f"file,note\na.png,{'x' * 200_000}\n")
    limit = csv.field_size_limit()
    with monkeypatch.context() as patch:
        patch.setattr(csv, "field_size_limit", None)
        convert(source, store_path)
    assert column(store_path, "note") == ["x" * 200_000] and csv.field_size_limit() == limit


def test_a_conversion_that_an_earlier_release_left_unfinished_starts_afresh(labelled, store_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "record", lambda self: {"plan": "f7fc548e", "files": 0, "done": 1, "total": 2})
        patch.setattr("converters.run.COMMIT_SECONDS", 0)
        patch.setattr("chunkstore.writing.Builder.finish", None)
        with pytest.raises(TypeError):
            convert(labelled, store_path)
    with pytest.raises(chunkstore.StoreError, match="an earlier release began it; pass --overwrite"):
        convert(labelled, store_path)
    convert(labelled, store_path, overwrite=True)
    assert len(column(store_path, "path")) > 0


def test_a_sample_with_no_masks_is_resized_like_the_others(tmp_path, store_path):
    fields = {"image": Field("uint8", (4, 6)), "masks": Field("uint8", (None, 4, 6), "mask", "NYX")}
    with chunkstore.Writer(tmp_path / "a.h5", fields) as writer:
        writer.extend({"image": np.ones((2, 4, 6), "uint8"), "masks": [np.ones((n, 4, 6), "uint8") for n in (0, 2)]})
    convert(tmp_path / "a.h5", store_path, resize=2, dtype="masks=int16")
    assert_same([each["masks"] for each in read_all(store_path)], [np.ones((n, 2, 3), "int16") for n in (0, 2)])


def test_a_store_with_no_samples_is_copied(tmp_path, store_path):
    chunkstore.Writer(tmp_path / "a.h5", {"image": Field("uint8", (None, None, 3)), "label": Field("int64")}).close()
    convert(tmp_path / "a.h5", store_path, resize=(4, 4), mode="L")
    assert (len(dataset := chunkstore.open(store_path)), dataset.fields["image"].shape) == (0, (4, 4))


def test_a_value_that_a_dtype_would_change_names_its_sample(tmp_path, store_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["image"] = np.arange(3)[:, None, None] * np.full((2, 2), 200)
    with pytest.raises(DataError, match=r"'image' of sample 2: .*400"):
        convert(tmp_path / "a.h5", store_path, dtype="image=uint8")


@pytest.mark.slow
def test_a_plan_holds_under_300_bytes_a_file(source):
    for number in range(500):
        save_png(source / f".files/{number:08}.png", np.zeros((2, 2), np.uint8))
    peaks = []
    for classes in (range(2), range(2, 4), range(4, 14)):  # The first only warms the caches.
        for label in classes:
            (source / f"n{label:08}").symlink_to(".files")
        tracemalloc.start()
        try:
            dry_run([source], None, Options(), Report())
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 5000 < 300
