"""`chunkstore update` joins a label file on `path`."""

import numpy as np
import pytest
from samples import column, files_of, save_images, save_json, write

import chunkstore
from chunkstore import Field
from converters import convert


@pytest.fixture
def pets(source, store_path):
    save_images(source, ["cat/a.png", "cat/b.png", "dog/b.png", "dog/c.png"])
    convert(source, store_path)
    return store_path


@pytest.fixture
def update(cli, tmp_path):
    def run(store, text, *options, name="fix.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return cli("update", store, "--labels", tmp_path / name, *options)

    return run


def test_named_rows_change_and_classes_are_extended(pets, update):
    fix = "\ufeffFile;label\r\nphotos\\dog\\c.png;bird\r\nA.PNG;dog\r\n"
    assert "--replace" in update(pets, fix).err
    result = update(pets, fix, "--replace")
    assert result.status == 0 and "2 samples" in result.out and "new classes bird" in result.out
    with chunkstore.open(pets) as dataset:
        assert list(dataset.fields) == ["image", "label", "path"]
        assert dataset.fields["label"].classes == ("cat", "dog", "bird")
        assert dataset.column("label").tolist() == [1, 0, 1, 2]


def test_missing_values_are_marked_until_they_are_filled(pets, update):
    assert "2 samples that no row names" in update(pets, "path,age,label2\na.png,3,x\nc.png,,y\n").err
    assert np.array_equal(column(pets, "age"), [3, np.nan, np.nan, np.nan], equal_nan=True)
    assert list(column(pets, "age.valid")) == [True, False, False, False]
    assert list(column(pets, "label2")) == ["x", "", "", "y"]
    assert update(pets, "path,age,label\ndog/b.png,5,\n", "--replace").status == 0
    assert np.array_equal(column(pets, "age"), [3, np.nan, 5, np.nan], equal_nan=True)
    assert list(column(pets, "age.valid")) == [True, False, True, False]
    assert list(column(pets, "label")) == [0, 0, -1, 1]
    assert list(column(pets, "label.valid")) == [True, True, False, True]
    with pytest.raises(chunkstore.DataError, match="together"):
        chunkstore.update(pets, {"age": [1, 2, 3, 4]}, replace=True)


def test_a_file_that_does_not_fit_changes_nothing(pets, update):
    chunkstore.update(pets, {"age": np.arange(4, dtype="uint8")})
    before = files_of(pets)
    for text, message in [
        ("path,label\na.png,dog\nz.png,cat\n", "line 3: there is no image 'z.png'"),
        ("path,label\nz.png,cat\n", "names an image"),
        ("path,label\nb.png,dog\n", "could be"),
        ("path,label\na.png,dog\na.png,cat\n", "both name"),
        ("path,age\na.png,1\nc.png,300\n", "'age' of dog/c.png does not fit"),
        ("path,age\na.png,old\n", "does not fit"),
        ("path,label\na.png,2\n", "not an index"),
        ("path,image\na.png,1\n", "leaves 'path' and the images"),
    ]:
        result = update(pets, text, "--replace")
        assert result.status == 1 and message in result.err, result.err
        assert "--skip-bad" not in result.err and "--labels none" not in result.err
    assert files_of(pets) == before


def test_numbers_are_names_where_the_classes_are_numbers(store_path, update):
    fields = {"path": Field("text"), "label": Field("int64", classes=["1", "5", "7"]), "x": Field("float32")}
    write(store_path, {"path": ["a.png", "b.png"], "label": [0, 0], "x": [0, 0]}, fields)
    assert update(store_path, "path,label,x\na.png,2,0.1\nb.png,5,2\n", "--replace").status == 0
    with chunkstore.open(store_path) as dataset:
        assert [dataset.fields["label"].classes[each] for each in dataset.column("label")] == ["2", "5"]
        assert dataset.column("x").tolist() == [np.float32(0.1), 2]


def test_objects_are_added_from_coco_and_stay_in_step(pets, update, cli, tmp_path):
    images, categories = [{"id": 1, "file_name": "dog/c.png"}], [{"id": 4, "name": "ear"}, {"id": 9, "name": "eye"}]
    objects = [{"id": 1, "image_id": 1, "category_id": 9, "bbox": [0, 1, 2, 1]}]
    save_json(tmp_path / "coco.json", {"images": images, "categories": categories, "annotations": objects})
    assert cli("update", pets, "--labels", tmp_path / "coco.json").status == 0
    with chunkstore.open(pets) as dataset:
        assert dataset.fields["boxes"].role == "boxes" and dataset.fields["labels"].classes == ("ear", "eye")
        assert [each.tolist() for each in dataset.column("boxes")] == [[], [], [], [[0, 1, 2, 1]]]
    result = update(pets, '{"path": "c.png", "labels": ["ear", "ear"]}', "--replace", name="fix.jsonl")
    assert "would have 2 objects in 'labels' and 1" in result.err
    assert update(pets, '{"path": "c.png", "labels": ["nose"]}', "--replace", name="fix.jsonl").status == 0
    assert column(pets, "labels")[3] == [2]


def test_an_exported_label_file_can_be_edited_and_joined(source, store_path, update, cli, tmp_path):
    batch = {"image": np.zeros((2, 2, 2), "uint8"), "path": ["a.jpg", "b.jpg"], "age": [1, 2]}
    cli("export", write(store_path, batch), source)
    edited = (source / "labels.jsonl").read_text().replace('"age": 2', '"age": 7')
    assert "--drop path" in update(store_path, edited, "--replace", name="fix.jsonl").err
    assert update(store_path, edited, "--replace", "--drop", "path", name="fix.jsonl").status == 0
    assert column(store_path, "age") == [1, 7]


def test_a_store_without_paths_points_to_python(store_path, update):
    assert "chunkstore.update" in update(write(store_path, {"id": [1]}), "path,x\na.png,1\n").err
