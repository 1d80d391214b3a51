"""Polygons, areas and affines follow the image through every geometry, and what cannot follow is refused."""

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from samples import write

import chunkstore
from chunkstore import DataError, Field, Loader
from chunkstore.core import with_metadata
from chunkstore.transforms import (
    Albumentations,
    CenterCrop,
    DropBoxes,
    InstanceMasks,
    Letterbox,
    RandomCrop,
    RandomFlip,
    RandomRotate90,
    Resize,
    Torchvision,
    Views,
)

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # From pycocotools.

IMAGE = np.zeros((20, 40), np.uint8)
ELL = [4, 2, 24, 2, 24, 6, 12, 6, 12, 16, 4, 16]  # 160 pixels.
CROWD = np.asfortranarray(np.arange(20 * 40).reshape(20, 40) % 7 < 3, np.uint8)
AFFINE = np.array([[0.5, 0, 0, 10], [0, 2, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1]])
FIELDS = {
    "image": Field("uint8", (20, 40)),
    "boxes": Field("float64", (None, 4)),
    "segmentation": Field("json"),
    "area": Field("int64", (None,)),
    "affine": with_metadata(Field("float64", (4, 4), "other"), geometry="affine"),
    "spacing": with_metadata(Field("float64", (3,), "other"), geometry="spacing"),
}


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    runs = {"size": [20, 40], "counts": coco_mask.encode(CROWD)["counts"].decode()}
    values = [IMAGE, [[4, 2, 20, 14], [0, 0, 40, 20]], [[ELL], runs], [160, 344], AFFINE, [3, 2, 0.5]]
    return chunkstore.open(
        write(tmp_path_factory.mktemp("a") / "a.h5", [dict(zip(FIELDS, values, strict=True))], FIELDS)
    )


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def transformed(dataset, steps, index=0):
    """One sample after these steps, with seeded draws."""
    (sample,) = Loader(dataset.subset([index]), None, seed=0, transforms=steps, num_workers=0)
    return sample


def masks_of(sample):
    return InstanceMasks()({name: sample[name] for name in ("image", "segmentation")}, None)["masks"]


@pytest.mark.parametrize(
    "steps",
    [
        [RandomFlip(vertical=True), RandomRotate90()],
        [Resize((40, 120))],
        [RandomCrop(10), RandomFlip()],
        [RandomCrop((8, 16)), Letterbox(32)],
        [RandomCrop(24, padding=6)],
    ],
)
def test_polygons_and_runs_go_where_their_masks_do(objects, steps):
    loaders = (
        Loader(objects.subset([0] * 12), 12, seed=1, transforms=each, ragged="list")
        for each in ([*steps, InstanceMasks()], [InstanceMasks(), *steps])
    )
    (drawn_last,), (drawn_first,) = loaders
    for found, expected, areas in zip(drawn_last["masks"], drawn_first["masks"], drawn_last["area"], strict=True):
        assert np.array_equal(found, expected) and areas[0] == pytest.approx(expected[0].sum())


def test_tiles_and_regions_have_their_own_polygons_and_areas(objects, tmp_path):
    whole, store_path = masks_of(objects[0]), tmp_path / "tiles.h5"
    objects.tiles(10).save(store_path)
    for tiles in (objects.tiles(10), chunkstore.open(store_path)):
        for tile in tiles:
            top, left = tile["tile.start"]
            expected = whole[:, top : top + 10, left : left + 10]
            assert np.array_equal(masks_of(tile), expected) and tile["area"][0] == pytest.approx(expected[0].sum())
    assert objects.read(0, np.s_[1:, 3:])["segmentation"][0] == [[1, 1, 21, 1, 21, 5, 9, 5, 9, 15, 1, 15]]


def test_each_view_has_its_own_polygons(objects):
    sample = transformed(objects, [Views(8, [RandomFlip()])])
    assert [each[0][0][0] for each in sample["segmentation"]] == [{4: 4, 16: 36}[x] for x in sample["boxes"][:, 0, 0]]


@pytest.fixture(params=["albumentations", "torchvision"])
def adapted(request):
    if request.param == "albumentations":
        library = pytest.importorskip("albumentations")
        steps = {
            "rigid": [library.HorizontalFlip(p=1), library.Resize(40, 120), library.CenterCrop(20, 60)],
            "padded": [library.CenterCrop(8, 24), library.PadIfNeeded(20, 40)],
            "turn": [library.Affine(rotate=(30, 30), p=1)],
            "warp": [library.ElasticTransform(alpha=50, sigma=3, p=1)],
        }
        return {name: Albumentations(library.Compose(each)) for name, each in steps.items()}
    v2 = request.getfixturevalue("torchvision").transforms.v2
    steps = {
        "rigid": [v2.RandomHorizontalFlip(1), v2.Resize((40, 120)), v2.CenterCrop((20, 60))],
        "padded": [v2.CenterCrop((8, 24)), v2.Pad((8, 6))],
        "turn": [v2.RandomRotation((30, 30))],
        "warp": [v2.RandomPerspective(1, p=1)],
    }
    return {name: Torchvision(v2.Compose(each)) for name, each in steps.items()}


def test_adapters_move_polygons_areas_and_affines(objects, adapted):
    sample = transformed(objects, [adapted["rigid"]])
    expected = masks_of(objects[0])[:, :, ::-1].repeat(2, axis=1).repeat(3, axis=2)[:, 10:30, 30:90]
    assert np.array_equal(masks_of(sample), expected) and sample["area"][0] == pytest.approx(expected[0].sum())
    # The first pixel's centre lies 30.5 / 3 from the source's right edge, and 10.5 / 2 from its top.
    np.testing.assert_allclose(sample["affine"] @ [0, 0, 0, 1], AFFINE @ [39.5 - 30.5 / 3, 4.75, 0, 1], atol=1e-5)
    np.testing.assert_allclose(sample["spacing"], [3, 1, 0.5 / 3], atol=1e-6)


def test_what_a_library_crops_away_does_not_return_in_its_padding(objects, adapted):
    expected = transformed(objects, [InstanceMasks(), adapted["padded"]])["masks"]
    assert np.array_equal(masks_of(transformed(objects, [adapted["padded"]])), expected)


def test_polygons_follow_a_librarys_rotation_as_masks_do(objects, adapted):
    found = masks_of(transformed(objects, [adapted["turn"]]))[0]
    expected = transformed(objects, [InstanceMasks(), adapted["turn"]])["masks"][0]
    assert (found & expected).sum() / (found | expected).sum() > 0.85


def test_a_warp_that_no_matrix_describes_takes_polygons_as_masks(objects, adapted):
    with pytest.raises(DataError, match=r"'segmentation' cannot move.*InstanceMasks\(\)"):
        transformed(objects, [adapted["warp"]])
    sample = transformed(objects, [InstanceMasks(), adapted["warp"]])
    assert sample["masks"].shape == (2, 20, 40) and np.isnan(sample["affine"]).all()


def test_a_warp_that_flattens_the_image_leaves_no_affine(objects, torchvision):
    class Flattening(torchvision.transforms.v2.RandomPerspective):
        def make_params(self, flat_inputs):
            return {"coefficients": [1e12, 0, 0, 0, 1e12, 0, 0, 0]}

    sample = transformed(objects, [InstanceMasks(), Torchvision(Flattening(p=1))])
    assert np.isnan(sample["affine"]).all()


def test_a_librarys_flip_needs_pairs_too(adapted, tmp_path):
    fields = {"image": FIELDS["image"], "eyes": Field("float64", (2, 2), "keypoints")}
    eyes = chunkstore.open(write(tmp_path / "a.h5", [{"image": IMAGE, "eyes": [[14, 8], [26, 9]]}], fields))
    with pytest.raises(DataError, match=r"RandomFlip\(pairs="):
        transformed(eyes, [adapted["rigid"]])
    (batch,) = Loader(eyes.subset([0] * 8), 8, transforms=[RandomFlip(pairs=[(0, 1)])])
    assert {tuple(each.ravel()) for each in batch["eyes"]} == {(14, 8, 26, 9), (14, 9, 26, 8)}


@pytest.mark.parametrize(
    "labels",
    [
        {"bbox": np.array([1, 2, 3, 4])},
        {"faceLandmarks": np.ones((5, 2))},
        {"keypoints": [[1, 2], [3, 4]]},
        {"points": "3 4 5 6"},
        {"nose_x": 1, "nose_y": 2},
        {"x1": 1, "y1": 2},
        {"XMin": 1, "YMin": 2},
        {"left": 1, "top": 2},
        {"objects": [{"name": "cat", "bbox": [1, 2, 3, 4]}]},
        {"regions": [{"shape_attributes": {"name": "point", "cx": 5, "cy": 3}}]},
    ],
)
def test_what_looks_like_coordinates_is_never_left_behind(labels, adapted, rng):
    for step in (RandomFlip(), adapted["rigid"]):
        with pytest.raises(DataError, match=f"would move without '{next(iter(labels))}'"):
            step({"image": IMAGE, **labels}, rng)


def test_other_numbers_pass(rng):
    labels = {"x": 1, "y": 2, "width": 3, "height": 4, "x1": 5, "x2": 6, "points": 7, "num_keypoints": np.ones(2)}
    labels |= {"region": "north", "landmarks": "Big Ben", "gps_coords": np.ones(2), "box_scores": np.ones(3)}
    labels |= {"spacing_x": 1, "spacing_y": 1, "state": np.ones(4), "shapes": ["round"], "segmentation": "a.png"}
    assert RandomFlip()({"image": IMAGE, **labels}, rng).keys() == {"image", *labels}


def test_roles_and_fields_are_ways_out(tmp_path):
    path = write(tmp_path / "store.h5", [{"image": IMAGE, "bbox": np.array([16, 6, 3, 4])}])
    with pytest.raises(DataError, match=r'roles=\{"bbox": ROLE\}'):
        chunkstore.open(path).tiles(10)[0]
    for role, expected in (("boxes", [1, 1, 3, 4]), ("other", [16, 6, 3, 4])):
        dataset = chunkstore.open(path, roles={"bbox": role})
        assert transformed(dataset, [CenterCrop(10)])["bbox"].tolist() == expected
    assert chunkstore.open(path, fields=["image"]).tiles(10)[0]["image"].shape == (10, 10)


@pytest.mark.parametrize("boxes", [[[0, 0, 0, 0], [0, 0, 5, 5]], [[0, 0, 0, 0]]])
@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_list_beside_dropped_boxes_must_be_placed(tmp_path, boxes, is_fixed):
    count = len(boxes) if is_fixed else None
    fields = {"boxes": Field("int64", (count, 4)), "classes": Field("int64", (count,))}
    path = write(tmp_path / "a.h5", [{"boxes": boxes, "classes": [7, 8][: len(boxes)]}], fields)
    with pytest.raises(DataError, match=r'DropBoxes\(fields=\["classes"\]\)'):
        chunkstore.open(path).with_transforms([DropBoxes()])[0]
    kept = chunkstore.open(path).with_transforms([DropBoxes(fields=["classes"])])[0]["classes"]
    whole = chunkstore.open(path, roles={"classes": "other"}).with_transforms([DropBoxes()])[0]["classes"]
    assert kept.tolist() == [8][: len(boxes) - 1] and len(whole) == len(boxes)


def test_the_lists_that_lvis_has_for_each_image_stay_whole():
    sample = {"boxes": np.array([[0, 0, 0, 0], [0, 0, 5, 5]]), "neg_category_ids": np.array([3, 4])}
    assert DropBoxes()(sample, None)["neg_category_ids"].tolist() == [3, 4]
