"""Pascal VOC, and folders of annotations that no layout understands."""

import re
import shlex
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from samples import assert_same, column, read_all, save_images

import chunkstore
from chunkstore import DataError, UsageError
from chunkstore.transforms import CenterCrop, DropBoxes
from converters import convert


def thing(name="cat", corners=(2, 1, 4, 3), more=""):
    box = "".join(
        f"<{tag}>{value}</{tag}>" for tag, value in zip(["xmin", "ymin", "xmax", "ymax"], corners, strict=True)
    )
    return f"<object>{more}<name>{name}</name><bndbox>{box}</bndbox></object>"


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def annotate(path, *things):
    size = "<filename>stale.jpg</filename><size><width>6</width><height>4</height></size>"
    save(path, "\n".join(["<annotation>", size, *things, "</annotation>"]))


def save_mask(path, number):
    path.parent.mkdir(exist_ok=True)
    mask = Image.fromarray(np.array([[number, 255, 0] * 2] * 4, np.uint8))
    mask.putpalette(bytes(range(255, -1, -1)) * 3)
    mask.save(path)


def lay_out(source):
    save_images(source / "JPEGImages", ["a.png", "b.png", "c.png"])
    annotate(source / "Annotations/a.xml", thing("dog", more="<difficult>1</difficult>"), thing("émeu", (6, 4, 6, 4)))
    annotate(source / "Annotations/b.xml", thing())
    annotate(source / "Annotations/c.xml")
    save(source / "ImageSets/Main/train.txt", "a\r\nc\r\n")
    save(source / "ImageSets/Main/val.txt", "\ufeffb")
    save(source / "ImageSets/Main/dog_train.txt", "a  1\nc -1\n")
    return source


@pytest.fixture
def voc(source):
    return lay_out(source)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    convert(lay_out(folder / "voc"), folder / "plain.h5", drop="path")
    return read_all(folder / "plain.h5")


def test_real_boxes_count_from_one_and_include_both_ends(shared, store_path, caplog):
    root = shared / "layouts/voc/bccd"
    convert(root, store_path, keep_encoded=True)
    with chunkstore.open(store_path) as dataset:
        assert len(dataset) == 6 and not caplog.text
        for sample in dataset:
            objects = ElementTree.parse(root / "Annotations" / f"{sample['path'][11:-4]}.xml").findall("object")
            corners = np.array([[int(each.text) for each in one.find("bndbox")] for one in objects])
            assert np.array_equal(sample["boxes"], np.hstack([corners[:, :2] - 1, corners[:, 2:] - corners[:, :2] + 1]))
            names = [dataset.fields["labels"].classes[index] for index in sample["labels"]]
            assert names == [each.findtext("name") for each in objects]
            assert sample["truncated"].tolist() == [int(each.findtext("truncated")) for each in objects]


def test_flags_are_of_each_object_and_go_with_its_box(voc, store_path, caplog):
    convert(voc, store_path, resize=(8, 12))
    assert column(store_path, "boxes") == [[[2, 0, 6, 6], [10, 6, 2, 2]], [[2, 0, 6, 6]], []] and not caplog.text
    assert column(store_path, "difficult") == [[1, 0], [0], []]
    (batch,) = chunkstore.Loader(store_path, 3, transforms=[CenterCrop(4), DropBoxes()], ragged="pad")
    assert (batch["difficult"].tolist(), batch["labels"].tolist()) == ([[1], [0], [0]], [[0], [2], [-1]])


@pytest.mark.parametrize("corner", [0, 1.5])
def test_a_zero_or_a_fraction_anywhere_shows_edges(voc, store_path, caplog, corner):
    annotate(voc / "Annotations/c.xml", thing(corners=(corner, 1, 2, 2)))
    convert(voc, store_path, split="val")
    assert column(store_path, "boxes") == [[[2, 1, 2, 2]]] and "edges from 0" in caplog.text


def test_names_that_differ_in_an_unbreakable_space_are_noted(voc, store_path, caplog):
    annotate(voc / "Annotations/b.xml", thing("sea lion"), thing("sea\u00a0lion"))
    (voc / "Annotations/b.xml").rename(voc / "Annotations/b.XML")
    convert(voc, store_path)
    assert "stay apart" in caplog.text


def test_a_part_is_no_object(voc, store_path, caplog):
    annotate(voc / "Annotations/b.xml", thing(more=thing("hand", (0, 0, 1, 1)).replace("object", "part")))
    convert(voc, store_path, split="val")
    assert column(store_path, "boxes") == [[[1, 0, 3, 3]]] and "<part>" in caplog.text


def test_image_sets_give_the_field_split(voc, store_path, caplog):
    save_images(voc / "JPEGImages", ["d.png", "e.png", "f.png"])
    for name in "def":
        annotate(voc / f"Annotations/{name}.xml", thing("ant"))
    save(voc / "ImageSets/Main/trainval.txt", "a\nb\nc\nd\n")
    save(voc / "ImageSets/Main/test.txt", "e\nnot_downloaded\n")
    convert(voc, store_path)
    assert column(store_path, "split") == ["train", "val", "train", "trainval", "test", ""] and not caplog.text
    assert chunkstore.open(store_path).fields["labels"].classes == ("dog", "émeu", "ant", "cat")
    with pytest.raises(UsageError, match="split="):
        chunkstore.Loader(store_path, 2, shuffle=True)


def test_image_sets_are_splits_with_the_same_classes(voc, store_path):
    convert(voc, store_path, split="val")
    assert chunkstore.open(store_path).fields["labels"].classes == ("dog", "émeu", "cat")
    for split in ("train", "dog_train"):
        convert(voc, store_path, split=split, append=True)
    assert column(store_path, "labels") == [[2], [0, 1], [], [0, 1]]
    with pytest.raises(UsageError, match="train, val"):
        convert(voc, store_path, split="test", overwrite=True)
    save(voc / "ImageSets/Main/val.txt", "b\ngone\n")
    with pytest.raises(DataError, match=r"val\.txt, line 2"):
        convert(voc, store_path, split="val", overwrite=True)


@pytest.mark.parametrize(("options", "has_boxes"), [({}, True), ({"keep_encoded": True}, False)])
def test_masks_keep_their_indices(voc, store_path, options, has_boxes):
    for number, name in enumerate("abc"):
        save_mask(voc / f"SegmentationClass/{name}.png", number)
    if not has_boxes:
        shutil.rmtree(voc / "Annotations")
    convert(voc, store_path, **options)
    assert [mask[0][:3] for mask in column(store_path, "mask")] == [[number, 255, 0] for number in range(3)]
    assert ("boxes" in read_all(store_path)[0]) == has_boxes


def test_masks_of_only_some_images_need_a_choice(voc, store_path, caplog):
    save_mask(voc / "SegmentationClass/a.png", 7)
    with pytest.raises(DataError, match="--drop mask"):
        convert(voc, store_path)
    convert(voc, store_path, drop="mask")
    assert [("mask" in sample) for sample in read_all(store_path)] == [False] * 3
    save(voc / "ImageSets/Segmentation/train.txt", "a")
    convert(voc, store_path, split="train", overwrite=True)
    assert "--split with Segmentation/train" in caplog.text and len(read_all(store_path)) == 2
    convert(voc, store_path, split="Segmentation/train", overwrite=True)
    assert [mask[0][0] for mask in column(store_path, "mask")] == [7]


@pytest.mark.parametrize("way", ["zip", "utf-8-sig", "utf-16", "cp1252", "declared", "entity", "beside", "deeper"])
def test_every_way_to_save_it_gives_the_same_objects(voc, plain, tmp_path, way):
    source, file, options = voc, voc / "Annotations/a.xml", {}
    text = file.read_text("utf-8")
    if way == "zip":
        source = shutil.make_archive(tmp_path / "packed", way, tmp_path, voc.name)
    elif way == "declared":
        file.write_bytes(f'<?xml version="1.0" encoding="windows-1252"?>{text}'.encode("cp1252"))
    elif way == "entity":
        save(file, '<!DOCTYPE annotation [<!ENTITY pet "dog">]>' + text.replace("dog", "&pet;"))
    elif way == "beside":
        for each in [*voc.glob("*/*.xml"), *voc.glob("*/*.png")]:
            each.rename(voc / each.name)
    elif way == "deeper":
        shutil.copytree(voc, (source := tmp_path / "VOCdevkit") / "VOC2012")
    else:
        file.write_bytes(text.replace("\n", "\r\n").encode(way))
        if way == "cp1252":
            with pytest.raises(DataError, match=r"line 4.*--encoding"):
                convert(source, tmp_path / "other.h5")
            options = {"encoding": way}
    convert(source, tmp_path / "other.h5", drop="path", **options)
    assert_same(read_all(tmp_path / "other.h5"), plain)


def test_split_folders_with_xml_beside_the_images(source, store_path):
    save_images(source, ["train/0.png", "valid/0.png"])
    annotate(source / "train/0.xml", thing("dog"))
    annotate(source / "valid/0.xml", thing("cat"))
    convert(source, store_path)
    assert (column(store_path, "split"), column(store_path, "labels")) == (["train", "valid"], [[0], [1]])
    convert(source / "valid", store_path, overwrite=True)
    assert column(store_path, "labels") == [[1]]


BAD_OBJECTS = [
    thing().replace("</name>", ""),
    thing(""),
    thing(corners=(1, 1, "x", 2)),
    thing(corners=(1, 1, "nan", 2)),
    thing(corners=(3, 1, 2, 2)),
    thing().replace("bndbox", "box"),
    thing(more="<difficult>very</difficult>"),
    thing(more="<name>again</name>"),
    f"<objects>{thing()}</objects>",
    "&unknown;",
]


@pytest.mark.parametrize("text", BAD_OBJECTS)
def test_a_bad_file_is_told_by_its_place(voc, store_path, text):
    annotate(voc / "Annotations/b.xml", thing(), text)
    with pytest.raises(DataError, match=r"b\.xml(, object 2: | .*line 4| has an <object>).*--skip-bad"):
        convert(voc, store_path)


def test_the_samples_of_bad_files_can_be_skipped(voc, store_path):
    for number, text in enumerate(BAD_OBJECTS):
        save_images(voc / "JPEGImages", [f"{number}.png"])
        annotate(voc / f"Annotations/{number}.xml", thing(), text)
    convert(voc, store_path, skip_bad=True)
    assert column(store_path, "path") == [f"JPEGImages/{name}.png" for name in "abc"]


def test_an_image_of_another_size_or_none_is_refused(voc, store_path):
    Image.new("L", (12, 8)).save(voc / "JPEGImages/b.png")
    with pytest.raises(DataError, match="its label says 4 high and 6 wide"):
        convert(voc, store_path)
    (voc / "JPEGImages/b.png").unlink()
    with pytest.raises(DataError, match=r"b\.xml: there is no image"):
        convert(voc, store_path)


@pytest.mark.parametrize(
    ("images", "annotation", "text"),
    [
        ("images", "labels/a.txt", "Car 0.00 0 -1.57 614.24 181.78"),
        ("images", "gt/a.mat", ""),
        ("images", "ann/a.png.json", "{}"),
        ("images", "annotations/a.xml", "<page/>"),
        ("Images/pug", "Annotation/pug/a", "text"),
        ("train/img", "train/notes/a.txt", "text"),
    ],
)
def test_a_sister_folder_that_is_not_understood_stops_the_conversion(source, tmp_path, cli, images, annotation, text):
    save_images(source / images, ["a.png"])
    save(source / annotation, text)
    result = cli("convert", source, tmp_path / "out.h5")
    folder = annotation.removeprefix("train/").split("/")[0]
    assert result.status == 1 and folder in result.err and "--format " in result.err
    assert cli(*shlex.split(re.search(": chunkstore (.* --format (images|folders))", result.err)[1])).status == 0
    assert cli("convert", source, tmp_path / "out.h5", "--labels", "none", "--overwrite").status == 0


@pytest.mark.parametrize("other", ["cat/0.txt", "cat/0.xml", "cat/meta/0.xml", "docs/licence.txt"])
def test_class_folders_with_other_files_stay_class_folders(source, tmp_path, caplog, other):
    save_images(source, ["cat/0.png", "dog/1.png"])
    save(source / "classes.txt", "cat\ndog")
    save(source / other, f"<annotation>{thing()}</annotation>" if "xml" in other else "0 .5 .5 .1 .1")
    convert(source, tmp_path / "out.h5")
    assert column(tmp_path / "out.h5", "label") == [0, 1] and "passed over" in caplog.text


def test_a_label_file_at_the_top_still_wins(voc, tmp_path):
    save(voc / "labels.csv", "file,age\na.png,3")
    convert(voc, tmp_path / "out.h5")
    assert read_all(tmp_path / "out.h5")[0].keys() == {"image", "age", "path"}
