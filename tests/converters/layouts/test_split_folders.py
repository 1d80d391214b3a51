"""Folders named train, val and test."""

import pytest
from archives import pack
from samples import column, image_numbers, save_images, save_json

import chunkstore
from chunkstore import DataError, UsageError
from converters import convert

PETS = ["Valid/dog/0.png", "train/cat/0.png", "train/dog/0.png"]


def classes_of(path, name="label"):
    with chunkstore.open(path) as dataset:
        return dataset.fields[name].classes


@pytest.mark.parametrize("suffix", [None, ".zip"])
def test_splits_make_one_store_with_one_list_of_classes(source, store_path, caplog, suffix):
    save_images(source, PETS)
    convert(pack(source, suffix) if suffix else source, store_path)
    assert column(store_path, "path") == PETS and image_numbers(store_path) == [0, 1, 2]
    assert column(store_path, "split") == ["Valid", "train", "train"]
    assert (column(store_path, "label"), classes_of(store_path)) == ([1, 0, 1], ("cat", "dog"))
    assert not caplog.messages


def test_one_split_keeps_the_classes_of_all_and_ignores_the_faults_of_others(source, store_path, cli):
    save_images(source, [*PETS, "test/0.png"])
    (source / "test/labels.json").write_text("{")
    result = cli("convert", source, store_path, "--split", "other")
    assert result.status == 2 and "'Valid', 'test', 'train'" in result.err
    assert cli("convert", source, store_path, "--split", "valid").status == 0
    assert (column(store_path, "label"), classes_of(store_path)) == ([1], ("cat", "dog"))


def test_splits_follow_a_shuffle_and_can_be_renamed_or_made_classes(source, store_path):
    save_images(source, [f"{split}/{n}.png" for split in ("train", "val") for n in range(5)])
    convert(source, store_path, shuffle=1, rename="split=part", categorical="part")
    assert column(store_path, "part") == [number // 5 for number in image_numbers(store_path)]
    assert classes_of(store_path, "part") == ("train", "val")


def test_each_split_has_its_own_label_file_or_none(source, store_path):
    save_images(source, ["test/0.png", "train/0.png", "val/0.png"])
    (source / "train/_classes.csv").write_text("file,label\n0.png,cat\n")
    (source / "val/_classes.csv").write_text("file,label\n0.png,dog\n")
    convert(source, store_path)
    assert (column(store_path, "label"), column(store_path, "label.valid")) == ([-1, 0, 1], [False, True, True])


@pytest.mark.parametrize("labels", [None, "_annotations.coco.json"])
def test_coco_in_each_split_as_roboflow_exports_it(source, store_path, labels):
    save_images(source, ["train/a.png", "valid/a.png"])
    (source / "README.roboflow.txt").write_text("About")
    for number, split in enumerate(("train", "valid")):
        document = {
            "images": [{"id": 0, "file_name": "a.png"}],
            "annotations": [{"id": 0, "image_id": 0, "category_id": number, "bbox": [number, 0, 1, 1]}],
            "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
        }
        save_json(source / split / "_annotations.coco.json", document)
    convert(source, store_path, labels=labels)
    assert column(store_path, "boxes") == [[[0, 0, 1, 1]], [[1, 0, 1, 1]]]
    assert (column(store_path, "labels"), column(store_path, "split")) == ([[0], [1]], ["train", "valid"])


@pytest.mark.parametrize("top", ["", "{part}/"])
def test_patterns_start_within_the_splits_or_above_them(source, store_path, top):
    save_images(source, [f"{split}/{kind}/0.png" for split in ("train", "val") for kind in ("img", "seg")])
    convert(source, store_path, image=f"image={top}img/{{n}}.png", mask=f"mask={top}seg/{{n}}.png")
    assert [mask[0][0] for mask in column(store_path, "mask")] == [1, 3]
    assert column(store_path, "split") == ["train", "val"]


def test_a_label_file_above_the_splits_serves_them_all(source, store_path, tmp_path):
    save_images(source, ["train/0.png", "val/0.png"])
    save_json(source / "labels.json", {"val/0.png": "dog", "train/0.png": "cat"})
    convert(source, store_path)
    assert (column(store_path, "split"), image_numbers(store_path)) == (["val", "train"], [1, 0])
    convert(source, store_path, split="val", overwrite=True)
    assert (column(store_path, "label"), image_numbers(store_path)) == ([1], [1])
    save_json(tmp_path / "val.json", {"0.png": 7})
    convert(source, store_path, split="val", labels=tmp_path / "val.json", overwrite=True)
    assert (column(store_path, "label"), image_numbers(store_path)) == ([7], [1])


def test_the_field_yields_to_a_label_by_which_split_can_also_choose(source, store_path):
    save_images(source, ["train/0.png", "train/1.png"])
    save_json(source / "labels.json", {"train/0.png": {"split": "a"}, "train/1.png": {"split": "b"}})
    convert(source, store_path)
    assert column(store_path, "split") == ["a", "b"]
    convert(source / "train", store_path, labels=source / "labels.json", split="b", overwrite=True)
    assert image_numbers(store_path) == [1]
    with pytest.raises(UsageError, match="finds no folders"):
        convert(source / "train", store_path, split="train", overwrite=True)


def test_appending_neither_adds_the_field_nor_needs_it(source, store_path, caplog):
    save_images(source, PETS)
    convert(source / "train", store_path)
    convert(source, store_path, append=True, split="Valid")
    assert column(store_path, "label") == [0, 1, 1] and "split" not in chunkstore.open(store_path).fields
    convert(source, store_path, split="Valid", overwrite=True)
    convert(source, store_path, split="train", append=True)
    convert(source / "Valid", store_path, append=True)
    convert((source / "Valid").rename(source / "more"), store_path, append=True)
    assert column(store_path, "split") == ["Valid", "train", "train", "Valid", ""] and "no split" in caplog.text


def test_an_append_does_not_mix_splits_in_a_store_that_cannot_tell_them_apart(source, store_path):
    save_images(source, PETS)
    convert(source / "train", store_path)
    with pytest.raises(DataError, match="--drop split"):
        convert(source, store_path, append=True)
    convert(source, store_path, append=True, drop="split")
    assert column(store_path, "label") == [0, 1, 1, 0, 1]


def test_sources_that_are_each_a_split_give_the_field(source, store_path):
    save_images(source, PETS)
    convert([source / "train", source / "Valid"], store_path)
    assert column(store_path, "split") == ["train", "train", "Valid"]


def test_a_folder_called_images_is_no_class_beside_the_classes_of_other_splits(source, store_path):
    save_images(source, ["test/images/0.png", "train/cat/0.png"])
    convert(source, store_path)
    assert (column(store_path, "label"), classes_of(store_path)) == ([-1, 0], ("cat",))


@pytest.mark.parametrize(
    ("folder", "named"), [("train", "val"), ("train/images", "D:/valid/images"), ("train2017", "val2017"), ("a", "b")]
)
def test_labels_of_another_folder_do_not_land_on_these_images(source, store_path, tmp_path, folder, named):
    save_images(source, [f"{folder}/0.png", f"{named.removeprefix('D:/')}/0.png"])
    (labels := tmp_path / "labels.csv").write_text(f"file,label\n{named}/0.png,7\n")
    with pytest.raises(DataError, match="give the right folder as SOURCE"):
        convert(source / folder, store_path, labels=labels)
    convert(source / named.removeprefix("D:/"), store_path, labels=labels)
    assert (image_numbers(store_path), column(store_path, "label")) == ([1], [7])


def test_an_update_does_not_take_the_labels_of_another_split(source, tmp_path, cli):
    save_images(source, ["0.png"])
    convert(source, tmp_path / "train.h5")
    (tmp_path / "val.csv").write_text("file,label\nval/0.png,7\n")
    assert "lies in val" in cli("update", tmp_path / "train.h5", "--labels", tmp_path / "val.csv").err


def test_a_class_may_be_called_train(source, store_path):
    save_images(source, ["bus/0.png", "train/0.png"])
    convert(source, store_path)
    assert classes_of(store_path) == ("bus", "train") and "split" not in chunkstore.open(store_path).fields


def test_a_split_folder_within_its_namesake_is_no_class(source, store_path):
    save_images(source, names := ["test/test/cat/0.png", "train/train/dog/0.png"])
    convert(source, store_path)
    assert (classes_of(store_path), column(store_path, "path")) == (("dog", "cat"), names)


@pytest.mark.parametrize("categorical", [None, "split"])
def test_one_split_can_be_taken_from_a_store(source, store_path, tmp_path, categorical):
    save_images(source, PETS)
    convert(source, store_path, categorical=categorical)
    convert(store_path, part := tmp_path / "part.h5", split="train")
    assert (image_numbers(part), column(part, "label"), classes_of(part)) == ([1, 2], [0, 1], ("cat", "dog"))
