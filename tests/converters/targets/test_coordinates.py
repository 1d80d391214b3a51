"""What a conversion records of keypoints and outlines, and how --resize and the transforms then treat them."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from samples import assert_same, column, read_all, save_json, save_png, write

import chunkstore
from chunkstore import DataError, Field, UsageError
from chunkstore.core import metadata_of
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
    shared = {
        "image_id": 1,
        "category_id": 1,
        "bbox": [4, 2, 16, 8],
        "area": 64,
        "keypoints": [10, 4, 2, 0, 0, 0, 30, 6, 1],
    }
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
    with chunkstore.open(store_path) as dataset:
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


@pytest.mark.parametrize("store_path", [".h5", ".zarr"], indirect=True)
def test_every_field_of_objects_is_marked_and_sides_are_paired(tiny, store_path):
    convert(tiny, store_path, rename={"keypoints": "joints"})
    fields = fields_of(store_path)
    marked = {name for name, field in fields.items() if metadata_of(field).per_object}
    assert marked == set(fields) - {"image", "image_id", "path"}
    assert (fields["joints"].role, metadata_of(fields["joints"]).pairs) == ("keypoints", ((0, 2),))


@pytest.mark.parametrize("first", [None, {}, {"resize": (40, 40)}])
def test_resize_scales_points_polygons_run_lengths_and_areas(tiny, tmp_path, store_path, first):
    if first is not None:
        convert(tiny, tiny := tmp_path / "first.h5", **first)
    convert(tiny, store_path, resize=(10, 10))
    fields, (sample,) = fields_of(store_path), read_all(store_path)
    assert (fields["keypoints"].role, metadata_of(fields["keypoints"]).pairs) == ("keypoints", ((0, 2),))
    assert sample["area"].tolist() == [8] * 3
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


def test_an_append_cannot_mix_source_and_stored_pixels(tiny, tmp_path, store_path):
    convert(tiny, store_path, resize=10, source_pixels="keypoints")
    with pytest.raises(DataError, match=r"convert it anew.*--source-pixels keypoints"):
        convert(tiny, store_path, resize=10, append=True)
    convert(tiny, store_path, resize=10, source_pixels="keypoints", append=True)
    assert [each[0][:2] for each in column(store_path, "keypoints")] == [[10, 4]] * 2
    convert(tiny, tmp_path / "moved.h5", resize=10)
    with pytest.raises(DataError, match="leave out --source-pixels"):
        convert(tiny, tmp_path / "moved.h5", resize=10, source_pixels="keypoints", append=True)


def test_source_pixels_stay_through_transforms_until_they_are_given_a_role(tiny, store_path):
    convert(tiny, store_path, resize=10, source_pixels=["keypoints", "segmentation"])
    for roles, expected in (({}, [10, 4]), ({"keypoints": "keypoints"}, [4, 1])):
        dataset = chunkstore.open(store_path, roles=roles).with_transforms([CenterCrop((8, 18))])
        assert dataset[0]["keypoints"][0, :2].tolist() == expected
    with pytest.raises(DataError, match="from before it was cut or moved"):
        dataset.with_transforms([InstanceMasks()])[0]
    assert chunkstore.open(store_path).with_transforms([InstanceMasks()])[0]["masks"][2].sum() == 50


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


def test_source_pixels_needs_a_field_and_images_that_move(tiny, store_path):
    with pytest.raises(UsageError, match="applies only where --resize"):
        convert(tiny, store_path, source_pixels="keypoints")
    with pytest.raises(UsageError, match="finds no field 'eyes'"):
        convert(tiny, store_path, resize=10, source_pixels="eyes")


@pytest.mark.parametrize("options", [{}, {"resize": (10, 20)}])
def test_a_preview_draws_polygons_and_points_where_they_are(tiny, tmp_path, store_path, cli, options):
    convert(tiny, store_path, drop="boxes", **options)
    assert cli("preview", store_path, "-o", tmp_path / "grid.png").status == 0
    cell = np.asarray(Image.open(tmp_path / "grid.png"))[134:262, 6:262]

    def is_drawn(x, y):
        return cell[round(y * 6.4) - 1 : round(y * 6.4) + 2, round(x * 6.4) - 1 : round(x * 6.4) + 2].any()

    assert is_drawn(12, 2) and is_drawn(20, 6) and is_drawn(12, 6) and not is_drawn(16, 4) and not is_drawn(0.2, 0.2)
    assert is_drawn(30, 6)


def labelled(source, labels):
    save_png(source / "a.png", np.zeros((20, 40), np.uint8))
    save_json(source / "labels.json", [{"file": "a.png", **labels}])
    return source


@pytest.mark.parametrize("points", [[[10, 4], [30, 6]], [[10, 4, 2], [30, 6, 1]], [10, 4, 2, 30, 6, 1]])
def test_keypoints_in_records_follow_resize(source, store_path, points):
    convert(labelled(source, {"keypoints": points, "x": 3, "y": 4, "width": 40, "height": 20}), store_path, resize=10)
    (sample,) = read_all(store_path)
    assert sample["keypoints"].reshape(2, -1)[:, :2].tolist() == [[5, 2], [15, 3]] and sample["x"] == 3


@pytest.mark.parametrize("through_store", [False, True])
@pytest.mark.parametrize(
    "labels",
    [
        {"landmarks": [[10, 4], [30, 6]]},
        {"keypoints": [10, 4, 30, 6, 20, 9]},
        {"keypoints": [[0.5, 0.25]]},
        {"objects": [{"bbox": [1, 2, 3, 4], "name": "a"}]},
        {"nose_x": 3, "nose_y": 4},
        {"boxes": [[1, 2, 3, 4, 7]]},
        {"segmentation": [{"points": [1, 2]}]},
    ],
)
def test_coordinates_of_unknown_form_stay_only_when_asked(source, tmp_path, labels, through_store):
    labelled(source, labels)
    if through_store:
        convert(source, source := tmp_path / "plain.h5")
    with pytest.raises(DataError, match=" ".join(f"--source-pixels {name}" for name in labels)):
        convert(source, tmp_path / "a.h5", resize=10)
    convert(source, tmp_path / "a.h5", resize=10, source_pixels=list(labels), overwrite=True)
    (sample,) = read_all(tmp_path / "a.h5")
    assert {name: np.asarray(sample[name]).tolist() for name in labels} == labels


def test_labelme_shapes_follow_resize_and_transforms(source, store_path):
    save_png(source / "a.png", np.zeros((20, 40), np.uint8))
    kinds = {"polygon": [[4, 2], [20, 2], [20, 10]], "rectangle": [[4, 2], [20, 10]], "circle": [[20, 10], [28, 10]]}
    shapes = [{"label": "a", "shape_type": kind, "points": points} for kind, points in kinds.items()]
    save_json(source / "a.json", {"version": "5", "shapes": shapes, "imageHeight": 20, "imageWidth": 40})
    convert(source, store_path, resize=(10, 10))
    polygon, rectangle, ellipse = read_all(store_path)[0]["shapes"]
    assert polygon["points"] == [[1, 1], [5, 1], [5, 5]] and rectangle["points"] == [[1, 1], [5, 5]]
    assert np.allclose(np.linalg.norm((np.array(ellipse["points"]) - 5) / [2, 4], axis=1), 1)
    cropped = chunkstore.open(store_path).with_transforms([CenterCrop(6)])[0]["shapes"]
    assert cropped[1] == shapes[1] | {"points": [[0, 0], [3, 3]]}


@pytest.mark.parametrize(
    "options", [{"orient": "RAS"}, {"orient": "PLS"}, {"spacing": "1,0.5,0.25"}, {"orient": "RPI", "resize": (24, 24)}]
)
def test_boxes_and_points_stay_on_their_voxels_under_orient_and_spacing(source, tmp_path, options):
    nibabel = pytest.importorskip("nibabel")
    volume = np.zeros((12, 8, 3), np.uint8)
    volume[2:6, 1:3] = 200
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([-1.0, 1, 1, 1])), source / "a.nii")
    save_json(source / "labels.json", [{"file": "a.nii", "boxes": [[2, 1, 4, 2]], "keypoints": [[4, 2]]}])
    convert(source, tmp_path / "a.h5", **options)
    (sample,) = read_all(tmp_path / "a.h5")
    rows, columns = np.nonzero(sample["image"][0] > 100)
    box = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
    assert sample["boxes"].tolist() == [box]
    assert sample["keypoints"].tolist() == [[box[0] + box[2] / 2, box[1] + box[3] / 2]]


def test_what_orient_cannot_move_is_refused_also_in_an_update(source, store_path, cli):
    nibabel = pytest.importorskip("nibabel")
    nibabel.save(nibabel.Nifti1Image(np.zeros((12, 8, 3), np.uint8), np.eye(4)), source / "a.nii")
    save_json(source / "labels.json", [{"file": "a.nii", "boxes": [[2, 1, 4, 2]]}])
    with pytest.raises(DataError, match=r"would become z.*--source-pixels boxes"):
        convert(source, store_path, orient="SAR")
    convert(source, store_path, orient="SAR", drop="boxes")
    update = ("update", store_path, "--labels", source / "labels.json")
    assert "--source-pixels boxes" in cli(*update).err
    assert cli(*update, "--source-pixels", "boxes").status == 0 and column(store_path, "boxes") == [[[2, 1, 4, 2]]]


@pytest.mark.parametrize("size", [10, (10, 10)])
def test_an_update_of_a_resized_store_gives_what_a_conversion_does(tiny, tmp_path, store_path, cli, size):
    save_png(tiny / "0.png", np.zeros((30, 30), np.uint8))
    convert(tiny, store_path, resize=size, labels="none")
    convert(tiny, tmp_path / "whole.h5", resize=size)
    names = ["boxes", "keypoints", "segmentation", "area"]
    (expected,) = read_all(tmp_path / "whole.h5", fields=names)
    for options in ((), ("--replace",)):
        assert cli("update", store_path, "--labels", tiny / "labels.json", *options).status == 0
        assert_same(read_all(store_path, fields=names)[1], expected)


def test_an_update_takes_boxes_in_other_forms_and_refuses_unknown_points(source, tmp_path, store_path, cli):
    convert(labelled(source, {"label": 1}), store_path, resize=10)
    (labels := tmp_path / "more.csv").write_text("path,xmin,ymin,xmax,ymax,eye_x,eye_y\na.png,4,2,24,10,5,5\n")
    assert "--source-pixels eye_x --source-pixels eye_y" in cli("update", store_path, "--labels", labels).err
    assert cli("update", store_path, "--labels", labels, "--drop", "eye_x", "--drop", "eye_y").status == 0
    assert column(store_path, "boxes") == [[[2, 1, 10, 4]]]


def test_real_labelme_masks_follow_resize(shared, tmp_path):
    def drawn(shapes, size):
        (shape,), canvas = [each for each in shapes if each.get("mask")], Image.new("L", size)
        canvas.paste(Image.open(io.BytesIO(base64.b64decode(shape["mask"]))), tuple(map(int, shape["points"][0])))
        return canvas

    convert(shared / "labels/labelme", tmp_path / "a.h5", resize=(128, 256), filter="nearest")
    (sample,) = [each for each in read_all(tmp_path / "a.h5") if each["path"] == "primitives.jpg"]
    given = json.loads((shared / "labels/labelme/primitives.json").read_text())
    expected = drawn(given["shapes"], (given["imageWidth"], given["imageHeight"]))
    expected = np.asarray(expected.resize((256, 128), Image.Resampling.NEAREST))
    assert expected.any() and np.array_equal(drawn(sample["shapes"], (256, 128)), expected)
