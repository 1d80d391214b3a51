"""Data sets as they are published: each is read in its own format, or refused with the commands that read it."""

import io
import json
import shlex
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from archives import png_bytes, write_tar
from PIL import Image
from samples import column, image_numbers, save_images, save_json

import chunkstore
from chunkstore import DataError, UsageError
from converters import convert


def classes_of(path, name="label"):
    with chunkstore.open(path) as dataset:
        return dataset.fields[name].classes


def mask_numbers(path):
    return [mask[0][0] for mask in column(path, "mask")]


def offered(refusal):
    """The arguments of each command that a refusal lists."""
    assert refusal.status == 1
    return [shlex.split(line.partition(": chunkstore ")[2]) for line in refusal.err.splitlines()[1:]]


def save_coco(path, name, category):
    path.parent.mkdir(parents=True, exist_ok=True)
    objects = [{"id": 1, "image_id": 1, "category_id": category, "bbox": [category, 0, 1, 1]}]
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    save_json(path, {"images": [{"id": 1, "file_name": name}], "annotations": objects, "categories": categories})


@pytest.mark.parametrize("within", ["", "images/"])
def test_coco_as_it_is_published(source, store_path, cli, within):
    save_images(source, [f"{within}{split}2017/a.png" for split in ("train", "val", "test")])
    for category, split in enumerate(("train", "val"), start=1):
        save_coco(source / f"annotations/instances_{split}2017.json", "a.png", category)
        save_coco(source / f"annotations/person_keypoints_{split}2017.json", "a.png", 1)
    result = cli("convert", source, store_path)
    assert "as COCO" in result.out.splitlines()[0] and "left out 1 image" in result.err
    assert (column(store_path, "boxes"), column(store_path, "labels")) == ([[[1, 0, 1, 1]], [[2, 0, 1, 1]]], [[0], [1]])
    assert column(store_path, "split") == ["train2017", "val2017"]
    convert(source, store_path, split="val", format="coco", overwrite=True)
    assert (image_numbers(store_path), column(store_path, "labels")) == ([1], [[1]])


def test_coco_of_which_one_split_was_downloaded(source, store_path):
    save_images(source, ["val2017/b.png"])
    save_coco(source / "annotations/instances_train2017.json", "a.png", 1)
    save_coco(source / "annotations/instances_val2017.json", "b.png", 2)
    convert(source, store_path)
    assert column(store_path, "labels") == [[1]]


def test_tiny_imagenet_has_its_classes_in_validation_too(source, store_path):
    names = ["test/images/t_0.png", "train/n01/images/n01_0.png", "train/n02/images/n02_0.png"]
    save_images(source, [*names, "val/images/val_0.png", "val/images/val_1.png"])
    (source / "wnids.txt").write_text("n02\nn01\n")
    for name in ("n01", "n02"):
        (source / f"train/{name}/{name}_boxes.txt").write_text(f"{name}_0.png\t0\t1\t2\t3\n")
    (source / "val/val_annotations.txt").write_text("val_0.png\tn02\t0\t1\t2\t3\nval_1.png\tn01\t0\t1\t2\t3\n")
    convert(source, store_path)
    assert (column(store_path, "label"), classes_of(store_path)) == ([-1, 0, 1, 1, 0], ("n01", "n02"))
    convert(source / "val", store_path, overwrite=True)
    assert column(store_path, "label") == [1, 0]


def test_kaggles_tables_each_label_their_split_and_its_sample_submission_none(source, store_path):
    save_images(source, ["test_images/0.png", "train_images/0.png"])
    (source / "sample_submission.csv").write_text("id,label\n0.png,made up\n")
    (source / "train.csv").write_text("id,label,age\n0.png,cat,1\n")
    (source / "test.csv").write_text("id,age\n0.png,2\n")
    convert(source, store_path)
    assert (column(store_path, "label"), column(store_path, "age"), classes_of(store_path)) == (
        [-1, 0],
        [2, 1],
        ("cat",),
    )


def test_a_lone_sample_submission_does_not_outrank_class_folders(source, store_path):
    save_images(source, ["test/0.png", "train/cat/1.png", "train/dog/2.png"])
    (source / "sample_submission.csv").write_text("id,label\n0.png,cat\n")
    convert(source, store_path)
    assert column(store_path, "label") == [-1, 0, 1]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("data/img/{}.png", "data/gt/{}_mask.png"),
        ("scans/frame_{}_raw.png", "labels/seg{}.png"),
        ("train/images/{}.png", "train/annotations/{}.png"),
        ("images/train/{}.png", "masks/train/{}.png"),
        ("raw/{}.png", "ground_truth/{}.png"),
        ("test/{}.png", "testannot/{}.png"),
        ("imagesTr/liver_{}_0000.png", "labelsTr/liver_{}.png"),
    ],
)
def test_images_are_paired_with_the_masks_beside_them(source, store_path, cli, image, mask):
    save_images(source, [*map(image.format, (1, 10, 2)), *map(mask.format, (2, 1, 10))])
    result = cli("convert", source, store_path)
    assert not result.err and "(--format pairs)" in result.out
    assert dict(zip(image_numbers(store_path), mask_numbers(store_path), strict=True)) == {0: 4, 1: 5, 2: 3}
    fields = chunkstore.open(store_path).fields
    assert fields["mask"].role == "mask" and ("split" in fields) == ("train" in image) and "label" not in fields


def test_an_image_or_a_mask_without_its_partner_is_not_lost_in_silence(source, store_path):
    save_images(source, ["images/a.png", "images/b.png", "images/c.png", "masks/a.png", "masks/b.png", "masks/d.png"])
    with pytest.raises(DataError, match=r"d\.png: no image in images has its name.*--skip-bad"):
        convert(source, store_path)
    convert(source, store_path, skip_bad=True)
    assert mask_numbers(store_path) == [3, 4]


@pytest.mark.parametrize(
    "names",
    [
        ["images/a.png", "masks/x.png", "masks/y.png", "masks/z.png"],
        ["gtFine/train/a_color.png", "gtFine/train/a_ids.png", "gtFine/train/a_mesh.png", "leftImg8bit/train/a.png"],
        ["a/images/a.png", "a/masks/x.png", "b/images/b.png", "b/masks/y.png"],
    ],
)
def test_masks_that_cannot_be_paired_are_neither_a_class_nor_a_split(source, store_path, cli, names):
    save_images(source, names)
    assert cli(*offered(cli("convert", source, store_path))[0]).status == 0 and column(store_path, "path") == names


def test_cityscapes_is_refused_with_a_command_for_each_kind_of_mask(source, store_path, cli):
    cases = [f"{split}/{city}/{city}_000000_000019" for split, city in (("train", "aachen"), ("val", "lindau"))]
    kinds = ["color", "instanceIds", "labelIds"]
    masks = [f"gtFine/{case}_gtFine_{kind}.png" for kind in kinds for case in cases]
    save_images(source, [*(f"leftImg8bit/{case}_leftImg8bit.png" for case in cases), *masks])
    for case in cases:
        save_json(source / f"gtFine/{case}_gtFine_polygons.json", {"objects": []})
    instances, classes, *_ = offered(cli("convert", source, store_path, "--overwrite"))
    for arguments, expected in ((instances, [4, 5]), (classes, [6, 7])):
        assert cli(*arguments).status == 0
        assert (image_numbers(store_path), mask_numbers(store_path), column(store_path, "split")) == (
            [0, 1],
            expected,
            ["train", "val"],
        )


@pytest.mark.parametrize("objects", [["bottle/", "cable/"], [""]])
def test_mvtec_is_refused_with_commands_for_its_masks_and_for_all_its_images(source, store_path, cli, objects):
    names = ["ground_truth/crack/000_mask.png", "test/crack/000.png", "test/good/000.png", "train/good/000.png"]
    save_images(source, [top + name for top in objects for name in names])
    with_masks, without, *_ = offered(cli("convert", source, store_path, "--overwrite"))
    assert cli(*with_masks).status == 0
    assert (mask_numbers(store_path), image_numbers(store_path)) == ([0, 4][: len(objects)], [1, 5][: len(objects)])
    assert cli(*without).status == 0 and "mask" not in chunkstore.open(store_path).fields
    assert column(store_path, "split") == ["test", "test", "train"] * len(objects)
    assert (column(store_path, "label"), classes_of(store_path)) == ([1, 0, 0] * len(objects), ("good", "crack"))


def test_a_mask_is_offered_with_the_image_of_its_own_folder(source, store_path, cli):
    save_images(source, ["set/x.png", "set/x_mask.png", "set/old/x.png"])
    assert cli(*offered(cli("convert", source, store_path))[0]).status == 0
    assert (image_numbers(store_path), mask_numbers(store_path)) == ([0], [1])


def test_masks_within_class_folders_are_offered_with_their_classes(source, store_path, cli):
    save_images(source, [f"{name}/{name} 1{end}.png" for name in ("benign", "normal") for end in ("", "_mask")])
    assert cli(*offered(cli("convert", source, store_path))[0]).status == 0
    assert (column(store_path, "label"), mask_numbers(store_path)) == ([0, 1], [1, 3])


@pytest.mark.parametrize("classes", [("Camaro", "Mustang GT"), ("gloves", "helmets", "masks")])
def test_a_class_may_have_a_word_for_masks_in_its_name(source, store_path, classes):
    save_images(source, [f"{name}/0.png" for name in classes])
    convert(source, store_path)
    assert classes_of(store_path) == classes


def test_a_split_without_masks_names_the_way_out(source, store_path):
    save_images(source, ["test/images/a.png", "train/images/a.png", "train/masks/a.png"])
    with pytest.raises(DataError, match="--split"):
        convert(source, store_path)
    convert(source, store_path, split="train")
    assert mask_numbers(store_path) == [2]


def test_two_formats_are_refused_with_a_command_for_each(source, store_path, cli):
    save_images(source, ["images/a.png"])
    save_coco(source / "annotations/all.json", "a.png", 2)
    (source / "labels").mkdir()
    (source / "labels/a.txt").write_text("0 0.5 0.5 1 1\n")
    found = []
    for arguments in offered(cli("convert", source, store_path, "--overwrite")):
        assert cli(*arguments).status == 0
        found.append(column(store_path, "boxes") if "boxes" in chunkstore.open(store_path).fields else None)
    assert found == [[[[2, 0, 1, 1]]], [[[0, 0, 6, 4]]], None]
    assert "not in the format voc" in cli("convert", source, store_path, "--overwrite", "--format", "voc").err


def test_format_chooses_folders_over_a_label_file_and_no_labels_over_folders(source, store_path):
    save_images(source, ["cat/0.png", "dog/1.png"])
    (source / "ages.csv").write_text("file,age\n0.png,3\n1.png,4\n")
    for format, label in ((None, {"age"}), ("folders", {"label"}), ("images", set())):
        convert(source, store_path, format=format, overwrite=True)
        assert chunkstore.open(store_path).fields.keys() == {"image", "path"} | label


@pytest.mark.parametrize(
    "names", [["train/all/cat/0.png", "train/all/dog/0.png"], ["test_b/cat/0.png", "train_a/dog/0.png"]]
)
def test_folders_that_may_be_no_classes_are_refused(source, store_path, cli, names):
    save_images(source, names)
    assert cli(*offered(cli("convert", source, store_path))[0]).status == 0
    assert set(classes_of(store_path)) == {"cat", "dog"}


@pytest.mark.parametrize("names", [["n01440764", "n01443537"], ["bus", "train"]])
def test_a_tar_of_one_tar_for_each_class(tmp_path, store_path, names):
    inner = [write_tar(tmp_path / f"{name}.tar", [(f"{name}_1.JPEG", png_bytes(1))]) for name in names]
    convert(write_tar(tmp_path / "all.tar", [(each.name, each.read_bytes()) for each in inner]), store_path)
    assert (column(store_path, "label"), classes_of(store_path)) == ([0, 1], tuple(names))


def test_numbered_shards_of_images_alone_are_no_classes(source, store_path):
    for number in (0, 7):
        write_tar(source / f"part-{number:05}.tar", [(f"{number}.png", png_bytes(number))])
    convert(source, store_path)
    assert chunkstore.open(store_path).fields.keys() == {"image", "path"}


def test_the_members_of_a_sample_may_lie_apart(tmp_path, store_path):
    members = [("a.png", png_bytes(0)), ("b.png", png_bytes(1)), ("b.txt", b"two"), ("a.txt", b"one")]
    convert(write_tar(tmp_path / "a.tar", members), store_path)
    assert column(store_path, "text") == ["one", "two"]


def test_a_shards_boxes_are_moved_and_not_resampled(tmp_path, store_path):
    np.save(boxes := io.BytesIO(), np.array([[2, 2, 4, 4], [0, 0, 2, 2]], np.float32))
    members = [("a.png", png_bytes(0, (8, 8))), ("a.boxes.npy", boxes.getvalue()), ("a.cls", b"1")]
    convert(write_tar(tmp_path / "a.tar", members), store_path, resize=4)
    assert column(store_path, "boxes") == [[[1, 1, 2, 2], [0, 0, 1, 1]]]


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_a_group_for_each_sample(tmp_path, store_path, cli, suffix):
    theirs, pixels = tmp_path / f"theirs{suffix}", np.arange(60, dtype=np.uint16).reshape(2, 5, 6)
    root = h5py.File(theirs, "w") if suffix == ".h5" else zarr.open_group(theirs, mode="w")
    for number, name in enumerate(["ann", "bob"]):
        root[f"{name}/raw"], root[f"{name}/seg"] = pixels[number], pixels[number] % 2
        create = root.create_dataset if suffix == ".h5" else root.create_array
        create(f"{name}/label", data=np.array(number + 5))
        root[name].attrs["site"] = name.upper()
    if suffix == ".h5":
        root.close()
    by_groups, by_rows = sorted(offered(cli("convert", theirs, store_path)), key=len, reverse=True)
    assert by_groups[3:] == ["--image", "image={case}/raw", "--mask", "mask={case}/seg"] and "store" in by_rows
    assert not cli(*by_groups).err
    assert (column(store_path, "image"), column(store_path, "mask")) == (pixels.tolist(), (pixels % 2).tolist())
    assert [column(store_path, name) for name in ("case", "label", "site")] == [["ann", "bob"], [5, 6], ["ANN", "BOB"]]


@pytest.mark.parametrize("names", [["0", "1"], ["all/a.png", "all/b.png", "all/c.png"], ["cat/1", "dog/2"]])
def test_an_array_for_each_sample(tmp_path, store_path, cli, names):
    with h5py.File(theirs := tmp_path / "theirs.h5", "w") as file:
        for number, name in enumerate(names):
            file[name] = np.full((4, 6, 3), number, np.uint8)
    assert cli(*max(offered(cli("convert", theirs, store_path)), key=lambda each: "--image" in each)).status == 0
    assert [image[0][0][0] for image in column(store_path, "image")] == list(range(len(names)))


@pytest.mark.parametrize("names", [("images", "labels"), ("x_train", "y_train")])
def test_an_npz_may_have_other_names(tmp_path, store_path, names):
    np.savez(tmp_path / "a.npz", **dict(zip(names, [np.ones((2, 4, 6), np.uint8), [3, 4]], strict=True)))
    convert(tmp_path / "a.npz", store_path)
    assert column(store_path, "label") == [3, 4] and np.shape(column(store_path, "image")) == (2, 4, 6)


def test_one_image_file_is_one_sample(tmp_path, store_path):
    pixels = np.arange(90, dtype=np.uint16).reshape(3, 5, 6)
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, photometric="minisblack", metadata={"axes": "ZYX"})
    convert(tmp_path / "a.ome.tif", store_path)
    assert column(store_path, "image") == [pixels.tolist()]


def test_inspect_and_a_dry_run_say_how_a_folder_would_be_read_and_write_nothing(source, store_path, cli, tmp_path):
    save_images(source, ["train/cat/0.png"])
    (source / "val/dog").mkdir(parents=True)
    Image.new("L", (9, 4)).save(source / "val/dog/0.png")
    shown = cli("inspect", source).out
    assert shown == cli("convert", source, "--dry-run").out == cli("convert", source, store_path, "--dry-run").out
    for words in ("for each class (--format folders)", "train 1, val 1", "(4, 6..9), axes YX", "classes cat, dog"):
        assert words in shown and words in cli("convert", source, store_path, "--overwrite").out
    (shutil.rmtree if store_path.is_dir() else Path.unlink)(store_path)
    found = json.loads(
        cli("convert", source, store_path, "--dry-run", "--json", "--resize", "2x3", "--split", "val").out
    )
    assert (found["length"], found["fields"]["image"]["shape"]) == (1, [2, 3])
    assert json.loads(cli("inspect", source, "--json").out)["length"] == 2
    assert [each.name for each in tmp_path.iterdir()] == [source.name]


def test_a_missing_destination_is_asked_for(source, cli):
    result = cli("convert", source)
    assert result.status == 2 and "name the store to write" in result.err


@pytest.mark.parametrize("options", [{"format": "folders", "labels": "a.csv"}, {"mask": "mask=key"}, {"rle": "key"}])
def test_no_option_for_a_label_file_is_ignored_without_one(source, store_path, options):
    save_images(source, ["cat/0.png", "dog/1.png"])
    with pytest.raises(UsageError, match=f"--{[*options][-1]} "):
        convert(source, store_path, **options)


def test_the_names_of_class_folders_can_be_split(source, store_path):
    save_images(source, ["a_b/0.png", "a_b/1.png", "b/2.png"])
    convert(source, store_path, multi_label="label=_")
    assert column(store_path, "label") == [[0, 1], [0, 1], [1]]


def test_boxes_can_be_named_while_one_split_is_converted(source, store_path):
    save_images(source, ["train/0.png", "val/0.png"])
    for split in ("train", "val"):
        save_json(source / split / "labels.json", {"0.png": {"bbox": [1, 1, 3, 2], "label": split}})
    convert(source, store_path, split="val", boxes="bbox=xyxy")
    assert (np.ravel(column(store_path, "boxes")).tolist(), column(store_path, "label")) == ([1, 1, 2, 1], [1])
