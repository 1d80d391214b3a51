"""Keypoints, dropping boxes, and outlines as masks."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from samples import assert_same, write

import chunkstore
import converters
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.transforms import CenterCrop, DropBoxes, InstanceMasks, RandomFlip, Resize

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # From pycocotools.

IMAGE = np.zeros((20, 30), np.uint8)


def with_points(path, points, shape=None):
    fields = {"image": Field("uint8", (20, 30)), "keypoints": Field("int32", shape or points.shape, role="keypoints")}
    return chunkstore.open(write(path, [{"image": IMAGE, "keypoints": points}], fields)).subset([0] * 16)


@pytest.mark.parametrize("shape", [(1, 9), (1, 3, 3), (3, 3), (9,)])
def test_keypoints_keep_their_shape_and_those_that_leave_become_zero(tmp_path, shape):
    dataset = with_points(tmp_path / "store.h5", np.reshape([11, 7, 2, 0, 0, 0, 2, 3, 1], shape))
    found = dataset.with_transforms([CenterCrop(10), Resize(15)])[0]["keypoints"]
    assert_same(found, np.reshape([1.5, 3, 2, 0, 0, 0, 0, 0, 0], shape))


def test_a_flip_swaps_the_pairs_and_two_flips_do_not(tmp_path):
    dataset = with_points(tmp_path / "store.h5", np.array([[1, 2], [0, 0], [5, 6]]))
    (batch,) = Loader(dataset, 16, transforms=[RandomFlip(vertical=True, pairs=[(0, 1)])])
    assert {tuple(each.ravel()) for each in batch["keypoints"]} == {
        (1, 2, 0, 0, 5, 6),
        (0, 0, 29, 2, 25, 6),
        (0, 0, 1, 18, 5, 14),
        (29, 18, 0, 0, 25, 14),
    }
    with pytest.raises(ChunkstoreError, match="pairs name point 3"):
        list(Loader(dataset, transforms=[RandomFlip(pairs=[(0, 3)])]))


def test_a_flip_with_no_pairs_known_is_refused(tmp_path):
    dataset = with_points(tmp_path / "store.h5", np.ones((2, 17, 3)), (None, 17, 3))
    with pytest.raises(ChunkstoreError, match=r"pairs=\[\]"):
        next(iter(Loader(dataset, 2, transforms=[RandomFlip()])))
    separate = with_points(tmp_path / "separate.h5", np.ones((5, 2)), (None, 2))
    for points, pairs in ((dataset, []), (separate, None)):
        (batch,) = Loader(points, 16, transforms=[RandomFlip(pairs=pairs)])
        assert set(batch["keypoints"][..., 0].ravel()) == {1, 29}


def test_boxes_are_dropped_from_the_fields_that_are_named():
    sample = {"boxes": np.array([[0, 0, 4, 4], [0, 0, 9, 2], [0, 0, np.nan, 9]]), "score": np.array([1, 2, 3])}
    assert DropBoxes(3, fields=["score"])(sample, None)["score"].tolist() == [1]
    del sample["score"]
    with pytest.raises(ChunkstoreError, match="'labels' does not have one entry for each of the 3"):
        DropBoxes()(sample | {"labels": np.arange(2)}, None)


@pytest.fixture(scope="module")
def coco(shared, tmp_path_factory):
    path = tmp_path_factory.mktemp("coco") / "store.h5"
    converters.convert(shared / "coco/images", path, labels=shared / "coco/instances.json", keep_encoded=True)
    return path, COCO(shared / "coco/instances.json")


def test_instance_masks_are_those_of_pycocotools(coco, exhaustive):
    path, truth = coco
    dataset = chunkstore.open(path).with_transforms([InstanceMasks()])
    crowded = {each["image_id"] for each in truth.anns.values() if each["iscrowd"]}  # These have run lengths.
    ids = chunkstore.open(path, fields=["image_id"])[:]["image_id"]
    for sample in dataset.subset([at for at, each in enumerate(ids) if exhaustive or at < 8 or each in crowded]):
        expected = [truth.annToMask(each) for each in truth.loadAnns(sample["annotation_id"].tolist())]
        assert_same(sample["masks"], np.array(expected, np.uint8).reshape(-1, *sample["image"].shape[:2]))
        assert "segmentation" not in sample


def test_after_a_crop_each_box_that_is_kept_has_its_own_label_and_mask(coco):
    path, truth = coco
    steps, count = [InstanceMasks(), CenterCrop(200), DropBoxes(8)], 0
    for batch in Loader(path, 9, transforms=steps, ragged="list"):
        for ids, masks, seen in zip(*map(batch.get, ["annotation_id", "masks", "boxes.visible"]), strict=True):
            objects = truth.loadAnns(ids.tolist())
            expected = [CenterCrop(200)({"image": truth.annToMask(each)}, None)["image"] for each in objects]
            assert_same(masks, np.array(expected, np.uint8).reshape(-1, 200, 200))
            assert seen.tolist() == [True] * len(ids)
            count += len(ids)
    assert 0 < count < len(truth.anns)


def test_polygons_in_source_pixels_are_drawn_at_their_original_size(source, tmp_path):
    Image.fromarray(IMAGE).save(source / "a.png")
    objects = [{"id": 1, "image_id": 1, "bbox": [0, 0, 10, 10], "segmentation": [[0, 0, 10, 0, 10, 10, 0, 10]]}]
    (source / "coco.json").write_text(json.dumps({"images": [{"id": 1, "file_name": "a.png"}], "annotations": objects}))
    converters.convert(
        source, tmp_path / "store.h5", labels=source / "coco.json", resize=(10, 15), source_pixels="segmentation"
    )
    expected = np.zeros((1, 10, 15), np.uint8)
    expected[:, :5, :5] = 1
    assert_same(chunkstore.open(tmp_path / "store.h5").with_transforms([InstanceMasks()])[0]["masks"], expected)
    with pytest.raises(ChunkstoreError, match="'original_size'"):
        list(Loader(tmp_path / "store.h5", fields=["image", "segmentation"], transforms=[InstanceMasks()]))


@pytest.mark.parametrize(
    "outline",
    [
        [[0, 0, 1e12, 0, 5, 5]],
        [[0, 0, 1]],
        [0, 0, 1, 1, 2, 2],
        {"size": [20, 30], "counts": [5]},
        {"size": [9, 10**9]},
        "a",
    ],
)
def test_a_malformed_outline_is_an_error(outline):
    with pytest.raises(ChunkstoreError, match="object 0 of field 'segmentation' cannot be drawn"):
        InstanceMasks()({"image": IMAGE, "segmentation": [outline]}, None)
