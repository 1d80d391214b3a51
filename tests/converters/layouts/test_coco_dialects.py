"""COCO files as other programs write them."""

import json
import math
import re

import pytest
from samples import assert_same, column, read_all, save_images, save_json

from chunkstore import ChunkstoreError
from converters import convert


@pytest.fixture
def document(source):
    save_images(source, ["images/a.png", "images/b.png"])
    return {
        "images": [
            {"id": n, "file_name": name, "width": 6, "height": 4}
            for n, name in ((1, "images/a.png"), (2, "images/b.png"))
        ],
        "annotations": [{"id": 7, "image_id": 1, "category_id": 1, "bbox": [1, 1, 5.01, 3], "area": 15, "iscrowd": 0}],
        "categories": [{"id": 1, "name": "cat"}],
    }


@pytest.fixture
def converted(source, store_path):
    def run(document, **options):
        save_json(source / "coco.json", document)
        convert(source, store_path, overwrite=True, **options)
        return read_all(store_path)

    return run


@pytest.mark.parametrize("spell", [str, float, "{:.1f}".format], ids=["text", "float", "both"])
def test_numbers_of_another_type_give_the_same_store(document, converted, spell, caplog):
    expected = converted(document)
    everywhere = json.loads(json.dumps(document), parse_int=lambda text: spell(int(text)))
    assert_same(converted(everywhere), expected)
    document["annotations"][0] |= {"image_id": spell(1), "category_id": spell(1)}
    assert_same(converted(document), expected)
    assert not caplog.messages


@pytest.mark.parametrize("spell", [str, float])
def test_polygons_points_and_run_lengths_may_be_of_that_type_too(document, converted, spell):
    masks = [[[1, 1, 5, 1, 5, 3]], {"size": [4, 6], "counts": [4, 20]}, {"size": [4, 6], "counts": "48"}]
    document["annotations"] = [{"image_id": 1, "keypoints": [2, 3, 1], "segmentation": each} for each in masks]
    first, _ = converted(json.loads(json.dumps(document), parse_int=spell))
    assert first["keypoints"].tolist() == [[2, 3, 1]] * 3 and first["segmentation"] == masks
    assert_same(first["segmentation"][1:], masks[1:])


def test_ids_that_are_text_stay_apart(document, converted):
    document["images"][0]["id"], document["images"][1]["id"] = "01", "1"
    document["annotations"][0]["image_id"] = "1"
    assert [(each["image_id"], len(each["boxes"])) for each in converted(document)] == [("01", 0), ("1", 1)]
    document["annotations"][0]["image_id"] = 1
    with pytest.raises(ChunkstoreError, match="its image id, 1,"):
        converted(document)


@pytest.mark.parametrize("key", ["coco_url", "filename", "path"])
def test_images_may_be_named_by_another_key(document, converted, store_path, key):
    for image in document["images"]:
        name = image.pop("file_name")
        image[key] = name.replace("images", "http://images.cocodataset.org/val2017") if key == "coco_url" else name
    if key != "coco_url":
        with pytest.raises(ChunkstoreError, match=f"no 'file_name'; pass --path-key with one of .*{key}"):
            converted(document)
    converted(document, path_key=None if key == "coco_url" else key)
    assert column(store_path, "boxes") == [[[1, 1, 5.01, 3]], []] and column(store_path, "labels") == [[0], []]


def test_an_address_tells_equal_names_apart(source, document, converted):
    save_images(source, ["train2017/x.png", "val2017/x.png"])
    document["images"] = [{"id": 1, "coco_url": "http://images.cocodataset.org/val2017/x.png"}]
    assert converted(document)[0]["path"] == "val2017/x.png"


@pytest.mark.parametrize("size", [{"width": 600.0}, {"width": "600"}, {"width": 600, "height": None}])
def test_a_declared_size_is_checked_in_any_type(document, converted, size):
    document["images"][0] |= size
    with pytest.raises(ChunkstoreError, match=r"a\.png.* 6 wide, but its label says 4 high and 600"):
        converted(document)


@pytest.mark.parametrize("box", [[math.nan, 0, 1, 1], [3, 1, -2, 1], [2, 1, 7, 3], [-2, 0, 3, 3], [0, 0, 1, math.inf]])
def test_boxes_outside_their_image_are_kept_and_counted(document, converted, caplog, box):
    document["annotations"] += [{"id": n, "image_id": 2, "category_id": 1, "bbox": box} for n in (8, 9)]
    del document["images"][1]["width"]
    assert converted(document)[1]["boxes"][0].tolist() == pytest.approx(box, nan_ok=True)
    assert re.search(r"boxes \(2\) lie outside.*b\.png", caplog.text)


def test_both_images_with_one_id_are_named(document, converted):
    document["images"].append({"id": 2, "file_name": "images/c.png"})
    with pytest.raises(ChunkstoreError, match=r"id 2 is repeated.*b\.png.*c\.png.*--skip-bad"):
        converted(document)
    assert [each["path"] for each in converted(document, skip_bad=True)] == ["images/a.png"]
