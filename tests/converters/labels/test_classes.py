"""A class has one index, whichever part of a data set is converted."""

import io
import re
import shlex
import shutil
import tarfile

import pytest
from samples import column, save_images, save_json

import chunkstore
from chunkstore import DataError, Field
from converters import convert

TRAINING = ("cat", "dog", "emu")
ALL = (*TRAINING, "ant", "bee")


def classes_of(path, name="label"):
    with chunkstore.open(path) as dataset:
        return dataset.fields[name].classes


@pytest.fixture
def pets(source):
    save_images(source, ["train/cat/0.png", "train/emu/0.png", "val/bee/0.png", "val/emu/0.png", "test/ant/0.png"])
    (source / "train/dog").mkdir()
    return source


def test_the_training_splits_classes_come_first_however_it_is_converted(pets, store_path):
    for source, options, classes in [
        (pets, {}, ALL),
        (pets, {"split": "val"}, ALL),
        (pets / "train", {}, TRAINING),
        (pets / "test", {}, ALL),
        ([pets / "val", pets / "train"], {}, (*TRAINING, "bee")),
        (pets / "val", {}, ALL),
    ]:
        convert(source, store_path, overwrite=True, **options)
        assert classes_of(store_path) == classes
    assert column(store_path, "label") == [4, 2]


def test_siblings_are_found_in_an_archive_beside_it_and_from_within(pets, tmp_path, monkeypatch):
    whole = shutil.make_archive(tmp_path / "pets", "zip", pets)
    apart = [shutil.make_archive(tmp_path / name, "tar", pets, name) for name in ("val", "train", "test")]
    monkeypatch.chdir(pets / "val")
    for source in (f"{whole}/val", apart[0], "."):
        convert(source, tmp_path / "val.h5", overwrite=True)
        assert classes_of(tmp_path / "val.h5") == ALL


@pytest.mark.parametrize(("train", "val"), [("Training", "Validation"), ("seg_train", "seg_test")])
def test_siblings_may_have_other_names_and_numbers_for_classes(source, tmp_path, train, val):
    save_images(source, [f"{train}/0/0.png", f"{train}/1/0.png", f"{val}/1/0.png"])
    convert(source / val, tmp_path / "val.h5")
    assert column(tmp_path / "val.h5", "label") == [1]


@pytest.mark.parametrize(
    ("images", "labels", "given"),
    [("{}", "{}/labels.csv", False), ("{}", "{}.csv", True), ("images", "{}.csv", True)],
)
def test_the_label_file_of_the_training_split_is_read_too(source, tmp_path, images, labels, given):
    for split, rows in {"train": "a.png,dog\nb.png,#N/A\nc.png,cat", "val": "d.png,dog\ne.png,ant"}.items():
        save_images(source / images.format(split), [row[:5] for row in rows.split()])
        (source / labels.format(split)).write_text(f"file,label\n{rows}")
    file = source / labels.format("val") if given else None
    convert(source / images.format("val"), tmp_path / "val.h5", labels=file)
    assert (classes_of(tmp_path / "val.h5"), column(tmp_path / "val.h5", "label")) == (("cat", "dog", "ant"), [1, 2])


@pytest.mark.parametrize("split", [None, "val"])
def test_a_label_called_split_tells_which_classes_come_first(planned, split):
    records = [{"split": "val", "pet": {"class": "ant"}}, {"split": "train", "pet": {"class": "dog"}}]
    assert planned(records, split=split)["pet.class"][0].classes == ("dog", "ant")


def test_one_split_of_grouped_rows_keeps_its_lists_of_classes(source, tmp_path):
    save_images(source, ["train/0.png", "val/0.png"])
    (source / "labels.csv").write_text("file,tags\ntrain/0.png,b c\nval/0.png,a\nval/0.png,c")
    convert(source, tmp_path / "val.h5", split="val", group_rows=True, multi_label="tags")
    assert column(tmp_path / "val.h5", "tags") == [[2, 1]]


def test_one_split_of_shards_whose_classes_are_names_has_the_indices_of_training(source, tmp_path):
    save_images(tmp_path, ["0.png"])
    for split, label in {"train": b"dog", "val": b"ant"}.items():
        with tarfile.open(source / f"{split}-0.tar", "w") as tar:
            tar.add(tmp_path / "0.png", "0.png")
            (member := tarfile.TarInfo("0.cls")).size = len(label)
            tar.addfile(member, io.BytesIO(label))
    for given, split in ((source, "val"), (source / "val-0.tar", None)):
        convert(given, tmp_path / "val.h5", split=split, overwrite=True)
        assert classes_of(tmp_path / "val.h5") == ("dog", "ant")


def save_coco(source, names):
    save_images(source, ["0.png"])
    categories = [{"id": number + 1, "name": name} for number, name in enumerate(names)]
    objects = [{"id": each["id"], "image_id": 0, "category_id": each["id"]} for each in categories]
    document = {"images": [{"id": 0, "file_name": "0.png"}], "annotations": objects, "categories": categories}
    save_json(source / "coco.json", document)


def test_a_stores_classes_keep_their_indices_where_names_repeat(source, store_path, tmp_path):
    save_coco(source, ["crane", "dog", "crane"])
    convert(source, store_path)
    convert(source, val := tmp_path / "val.h5", classes=store_path)
    assert column(store_path, "labels") == column(val, "labels") == [[0, 1, 2]]
    save_coco(source, ["dog", "crane"])
    with pytest.raises(DataError, match="several of those given"):
        convert(source, val, classes=store_path, overwrite=True)
    convert(source, val, classes=["crane", "dog", "crane (machine)"], overwrite=True)
    assert column(val, "labels") == [[1, 0]]


def test_folders_that_a_map_gives_one_name_are_one_class(source, store_path, tmp_path):
    save_images(source, ["a/0.png", "b/0.png", "c/0.png"])
    save_json(tmp_path / "names.json", {"a": "dog", "b": "cat", "c": "dog"})
    convert(source, store_path, classes=tmp_path / "names.json")
    assert (classes_of(store_path), column(store_path, "label")) == (("dog", "cat"), [0, 1, 0])


@pytest.mark.parametrize("joined", ["rust scab", "rust|scab", '"rust, scab"', "rust;scab"])
def test_cells_that_join_others_are_refused_with_both_ways_out(stored, joined):
    text = f"file,label\n0.png,rust\n1.png,scab\n2.png,{joined}"
    with pytest.raises(DataError, match="--categorical 'label'") as refusal:
        stored(text)
    (option,) = shlex.split(re.search(r"--multi-label ('.*?')", str(refusal.value))[1])
    assert stored(text, multi_label=option)["label"] == (
        Field("int64", (None,), classes=["rust", "scab"]),
        [[0], [1], [0, 1]],
    )
    assert len(stored(text, categorical="label")["label"][0].classes) == 3
    assert len(stored(text, append=True)["label"][1]) == 6


def test_folders_and_names_of_several_words_are_single_classes(planned, source, tmp_path):
    assert len(planned("file,label\n0.png,dog\n1.png,hot dog")["label"][0].classes) == 2
    save_images(source / "food", ["dog/0.png", "hot/0.png", "hot dog/0.png"])
    convert(source / "food", tmp_path / "food.h5")
    assert classes_of(tmp_path / "food.h5") == ("dog", "hot", "hot dog")
