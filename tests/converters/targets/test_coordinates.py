"""What a conversion records of keypoints and outlines, and how --resize and the transforms then treat them."""

import json
import warnings

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from samples import assert_same, read_all, save_json, save_png, write

import chunkstore
from chunkstore import DataError, Field, UsageError
from chunkstore.core import traits_of
from chunkstore.transforms import CenterCrop, DropBoxes, InstanceMasks, RandomFlip
from converters import convert

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")

FLIP_ORDER = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]  # COCO's, as in torchvision's references.
CROWD = np.asfortranarray(np.arange(20 * 40).reshape(20, 40) % 7 < 3, np.uint8)


@pytest.fixture
def tiny(source):
    """One image, 20 high and 40 wide, with a polygon and both forms of run lengths."""
    save_png(source / "a.png", np.zeros((20, 40), np.uint8))
    packed = coco_mask.encode(CROWD)
    outlines = [
        [[4, 2, 20, 2, 20, 10]],
        {"size": [20, 40], "counts": packed["counts"].decode()},
        {"size": [20, 40], "counts": [0, 200, 600]},
    ]
    shared = {"image_id": 1, "category_id": 1, "bbox": [4, 2, 16, 8], "keypoints": [10, 4, 2, 0, 0, 0, 30, 6, 1]}
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "face", "keypoints": ["L_eye", "nose", "R_eye"]}],
        "annotations": [shared | {"id": number, "segmentation": each} for number, each in enumerate(outlines)],
    }
    save_json(source / "labels.json", document)
    return source


def fields_of(path):
    with chunkstore.open(path) as dataset:
        return dataset.fields


def test_real_keypoints_and_masks_follow_a_flip_and_a_crop(shared, store_path):
    labels = shared / "layouts/coco-keypoints/person_keypoints.json"
    convert(shared / "coco", store_path, labels=labels, keep_encoded=True)
    truth, flips, drops = COCO(labels), 0, 0
    with chunkstore.open(store_path) as dataset, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        dataset = dataset.subset(
            [at for at, each in enumerate(read_all(store_path, fields=["labels"])) if len(each["labels"])][:8]
        )
        steps = [InstanceMasks(), RandomFlip(), CenterCrop(200), DropBoxes()]
        for plain, batch in zip(dataset, chunkstore.Loader(dataset, 1, transforms=steps), strict=True):
            height, width = plain["image"].shape[:2]
            top, left = round((height - 200) / 2), round((width - 200) / 2)
            window = np.s_[top : top + 200, left : left + 200]
            is_flipped = not np.array_equal(batch["image"][0], plain["image"][window])
            kept = truth.loadAnns(batch["annotation_id"][0].tolist())
            flips, drops = flips + is_flipped, drops + len(plain["labels"]) - len(kept)
            assert batch["num_keypoints"][0].tolist() == [each["num_keypoints"] for each in kept]
            for each, mask, found in zip(kept, batch["masks"][0], batch["keypoints"][0], strict=True):
                drawn, points = truth.annToMask(each), np.reshape(each["keypoints"], (17, 3))
                if is_flipped:
                    drawn, points = drawn[:, ::-1], points[FLIP_ORDER] * [-1, 1, 1] + [width, 0, 0]
                points = points - [left, top, 0]
                points[(points[:, 2] == 0) | (points[:, :2] < 0).any(1) | (points[:, :2] > 200).any(1)] = 0
                assert np.array_equal(mask, drawn[window]) and found.tolist() == points.ravel().tolist()
    assert 0 < flips < 8 and drops


def test_every_field_of_objects_is_marked_and_sides_are_paired(tiny, store_path):
    convert(tiny, store_path, rename={"keypoints": "joints"})
    fields = fields_of(store_path)
    marked = {name for name, field in fields.items() if traits_of(field).per_object}
    assert marked == set(fields) - {"image", "image_id", "path"}
    assert (fields["joints"].role, traits_of(fields["joints"]).pairs) == ("keypoints", ((0, 2),))


def test_resize_alone_leaves_points_and_outlines_and_says_how_to_scale_them(tiny, store_path, caplog):
    convert(tiny, store_path, resize=(10, 10))
    fields, (sample,) = fields_of(store_path), read_all(store_path)
    assert fields["keypoints"].role is None and traits_of(fields["segmentation"]).frame == "original"
    assert sample["keypoints"][0, :3].tolist() == [10, 4, 2] and sample["keypoints"].dtype == np.int64
    assert "--resize-labels scales" in caplog.text


@pytest.mark.parametrize("first", [None, {}, {"resize": (5, 8)}, {"resize": (40, 40), "resize_labels": True}])
def test_resize_labels_scales_points_polygons_and_run_lengths(tiny, tmp_path, store_path, first):
    if first is not None:
        convert(tiny, tiny := tmp_path / "first.h5", **first)
    convert(tiny, store_path, resize=(10, 10), resize_labels=True)
    fields, (sample,) = fields_of(store_path), read_all(store_path)
    assert (fields["keypoints"].role, traits_of(fields["keypoints"]).pairs) == ("keypoints", ((0, 2),))
    assert traits_of(fields["segmentation"]).frame == "stored"
    assert sample["keypoints"][0].tolist() == [2.5, 2, 2, 0, 0, 0, 7.5, 3, 1]
    polygon, packed, listed = sample["segmentation"]
    assert polygon == [[1, 1, 5, 1, 5, 5]] and listed == {"size": [10, 10], "counts": [0, 20, 80]}
    assert np.array_equal(coco_mask.decode(packed), Image.fromarray(CROWD).resize((10, 10), Image.Resampling.NEAREST))


def test_a_stores_points_follow_resize_as_they_would_from_its_files(tiny, tmp_path, store_path):
    convert(tiny, tmp_path / "plain.h5")
    convert(tmp_path / "plain.h5", tmp_path / "second.h5", resize=10)
    convert(tiny, store_path, resize=10)
    assert_same(read_all(tmp_path / "second.h5"), read_all(store_path))
    assert fields_of(tmp_path / "second.h5") == fields_of(store_path)


def test_points_that_a_writer_declared_always_follow_resize(tmp_path, store_path):
    fields = {"image": Field("uint8", (20, 40)), "eyes": Field("int32", (2, 2), role="keypoints")}
    write(tmp_path / "own.h5", [{"image": np.zeros((20, 40), np.uint8), "eyes": [[10, 4], [30, 6]]}], fields)
    convert(tmp_path / "own.h5", store_path, resize=(10, 10))
    assert read_all(store_path)[0]["eyes"].tolist() == [[2.5, 2], [7.5, 3]]


@pytest.mark.parametrize("scaled", [False, True])
def test_an_append_cannot_mix_source_and_stored_pixels(tiny, store_path, scaled):
    convert(tiny, store_path, resize=10, resize_labels=scaled)
    with pytest.raises(DataError, match="--resize-labels"):
        convert(tiny, store_path, resize=10, resize_labels=not scaled, append=True)
    convert(tiny, store_path, resize=10, resize_labels=scaled, append=True)
    assert_same(*read_all(store_path))


def test_an_append_cannot_change_which_points_are_paired(tiny, store_path):
    convert(tiny, store_path)
    document = json.loads((tiny / "labels.json").read_text())
    document["categories"][0]["keypoints"] = ["left", "right", "nose"]
    save_json(tiny / "labels.json", document)
    with pytest.raises(DataError, match="swaps other points"):
        convert(tiny, store_path, append=True)


@pytest.mark.parametrize("options", [{}, {"resize": 10}])
def test_a_store_without_traits_takes_an_append_and_keeps_its_fields(tiny, tmp_path, store_path, options):
    convert(tiny, tmp_path / "new.h5", **options)
    fields = {
        name: Field(field.dtype, field.shape, None if name == "keypoints" else field.role, field.axes, field.classes)
        for name, field in fields_of(tmp_path / "new.h5").items()
    }
    write(store_path, read_all(tmp_path / "new.h5"), fields)
    convert(tiny, store_path, append=True, **options)
    assert_same(*read_all(store_path))
    assert fields_of(store_path) == fields


def test_resize_labels_needs_resize_and_something_to_scale(tiny, store_path):
    with pytest.raises(UsageError, match="needs --resize"):
        convert(tiny, store_path, resize_labels=True)
    with pytest.raises(UsageError, match="finds no"):
        convert(tiny, store_path, resize=10, resize_labels=True, labels="none")


@pytest.mark.parametrize("options", [{}, {"resize": (10, 20)}, {"resize": (10, 20), "resize_labels": True}])
def test_a_preview_draws_polygons_and_points_where_they_are(tiny, tmp_path, store_path, cli, options):
    convert(tiny, store_path, drop="boxes", **options)
    assert cli("preview", store_path, "-o", tmp_path / "grid.png").status == 0
    cell = np.asarray(Image.open(tmp_path / "grid.png"))[134:262, 6:262]

    def is_drawn(x, y):
        return cell[round(y * 6.4) - 1 : round(y * 6.4) + 2, round(x * 6.4) - 1 : round(x * 6.4) + 2].any()

    assert is_drawn(12, 2) and is_drawn(20, 6) and is_drawn(12, 6) and not is_drawn(16, 4) and not is_drawn(0.2, 0.2)
    assert is_drawn(30, 6) == (options != {"resize": (10, 20)})  # Points without a role may be anything.
