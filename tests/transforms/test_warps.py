"""RandomAffine and the policies' warps, against torchvision and scipy, and what follows the image."""

import numpy as np
import pytest
from PIL import Image
from samples import write

import chunkstore
from chunkstore import DataError, Field, Loader
from chunkstore import transforms as T
from chunkstore.core import with_metadata
from chunkstore.pixels.sources import ArrayImages

IMAGE = np.random.default_rng(0).integers(0, 256, (31, 44, 3), np.uint8)


def batch_of(tmp_path, sample, transforms, count=1, fields=None, **options):
    dataset = chunkstore.open(write(tmp_path / f"{len(list(tmp_path.iterdir()))}.h5", [sample], fields), **options)
    return next(iter(Loader(dataset.repeat(count), count, seed=0, transforms=transforms, ragged="list")))


@pytest.mark.parametrize("filter", ["nearest", "bilinear", "bicubic"])
def test_an_affine_warp_has_torchvisions_values(torchvision, filter):
    mode = torchvision.transforms.InterpolationMode(filter)
    expected = torchvision.transforms.v2.functional.affine(
        Image.fromarray(IMAGE), 23, [0, 0], 1.2, [11, -7], mode, [1, 2, 3]
    )
    warp = T.RandomAffine((23, 23), None, (1.2, 1.2), (11, 11, -7, -7), filter=filter, fill=(1, 2, 3))
    found = warp({"image": IMAGE}, np.random.default_rng(0))["image"]
    assert (np.abs(found.astype(int) - expected) <= 1).mean() > 0.998


def test_angles_shifts_scales_and_shears_are_drawn_as_torchvision_draws_them(torchvision, tmp_path):
    import torch
    from scipy import stats

    arguments, points = (30, (0.1, 0.2), (0.8, 1.1), (-9, 9, 0, 5)), np.array([[22, 15.5], [26, 15.5], [22, 19]])
    sample = {"image": IMAGE, "keypoints": points}
    found = batch_of(tmp_path, sample, [T.RandomAffine(*arguments)], 500, roles={"keypoints": "keypoints"})["keypoints"]
    torch.manual_seed(0)
    theirs, given = (
        torchvision.transforms.v2.RandomAffine(*arguments),
        torchvision.tv_tensors.KeyPoints(points, canvas_size=(31, 44)),
    )
    expected = np.array([theirs(given).numpy() for _ in range(500)])
    for own, other in zip(
        *(np.diff(each, axis=1, prepend=0).reshape(500, -1).T.round(4) for each in (found, expected)), strict=True
    ):
        assert stats.ks_2samp(own, other, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_a_volume_has_scipys_values_on_the_grid_that_its_affine_gives(tmp_path, dtype):
    from scipy import ndimage

    rng = np.random.default_rng(0)
    sample = {
        "image": rng.normal(0, 500, (20, 24, 28)).astype(dtype),
        "mask": rng.integers(1, 9, (20, 24, 28), np.uint8),
        "affine": np.eye(4),
    }
    fields = {name: Field(sample[name].dtype, (20, 24, 28), axes="ZYX") for name in ("image", "mask")}
    fields["affine"] = with_metadata(Field("float64", (4, 4), "other"), geometry="affine")
    warp = T.RandomAffine((30, 20, (5, 40)), (0.1, 0.1, 0.1), (0.7, 1.4), filter="bilinear", fill={"image": -1000})
    batch = batch_of(tmp_path, sample, [warp, T.RandomCrop((16, 20, 19))], 4, fields)
    for image, mask, affine in zip(batch["image"], batch["mask"], batch["affine"], strict=True):
        assert np.abs(affine[2, :2]).max() > 0.05
        how = {"matrix": affine[2::-1, 2::-1], "offset": affine[2::-1, 3], "output_shape": image.shape}
        classes = ndimage.affine_transform(sample["mask"], order=0, mode="grid-constant", **how)
        values = ndimage.affine_transform(sample["image"].astype(float), order=1, mode="nearest", **how)
        np.testing.assert_array_equal(mask, classes)
        np.testing.assert_allclose(image, np.where(classes, values, -1000), atol=0.51 if dtype == "int16" else 0.01)


@pytest.mark.parametrize(
    "warp",
    [
        T.RandomAffine(180, (0.1, 0.1), (0.8, 1.2), 10),
        T.RandAugment(2, 12),
        T.TrivialAugmentWide(),
        T.TimmRandAugment("rand-m5", filter="nearest"),
    ],
    ids=str,
)
def test_masks_targets_boxes_keypoints_and_polygons_follow_every_warp(tmp_path, warp):
    mask = np.zeros((96, 96), np.uint8)
    mask[40:50, 38:58] = 1
    sample = {
        "image": np.dstack([mask * 60 + 100] * 3),
        "mask": mask,
        "depth": np.float32(mask),
        "boxes": np.array([[38.0, 40, 20, 10]]),
        "keypoints": np.array([[48.0, 45]]),
        "segmentation": [[[38, 40, 58, 40, 58, 50, 38, 50]]],
    }
    fields = {name: Field(value.dtype, value.shape) for name, value in sample.items() if name != "segmentation"}
    fields["segmentation"] = with_metadata(Field("json"), geometry="polygons")
    batch = batch_of(tmp_path, sample, [warp], 60, fields, roles={"keypoints": "keypoints", "depth": "target"})
    assert len({each.tobytes() for each in batch["mask"]}) > 8
    for row, moved in enumerate(batch["mask"]):
        y, x = np.nonzero(moved)
        if not len(x) or min(x.min(), y.min()) == 0 or max(x.max(), y.max()) == 95:
            continue
        np.testing.assert_array_equal(batch["depth"][row], moved)
        np.testing.assert_allclose(batch["keypoints"][row][0], [x.mean() + 0.5, y.mean() + 0.5], atol=0.8)
        corners, (left, top, width, height) = (
            np.reshape(batch["segmentation"][row][0][0], (-1, 2)),
            batch["boxes"][row][0],
        )
        np.testing.assert_allclose(
            [*corners.min(0), *corners.max(0)], [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1.6
        )
        assert (corners >= [left - 1e-6, top - 1e-6]).all() and (
            corners <= [left + width + 1e-6, top + height + 1e-6]
        ).all()


def test_a_target_is_interpolated_and_a_mask_is_not(tmp_path):
    values = np.float32(IMAGE[..., 0])
    batch = batch_of(
        tmp_path,
        dict.fromkeys(["image", "mask", "depth"], values),
        [T.RandomAffine(9, filter="bilinear"), T.Resize(20)],
        roles={"depth": "target"},
    )
    np.testing.assert_array_equal(batch["depth"], batch["image"])
    assert (batch["mask"][0] % 1 == 0).all() and (batch["depth"][0] % 1).any()


@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("dtype", "gap"), [("f4", np.nan), ("i2", -9999)])
def test_gaps_are_never_blended_into_their_neighbours(tmp_path, filter, dtype, gap):
    image = np.where(IMAGE[..., 0] < 40, gap, 100).astype(dtype)
    fields = {"image": Field(dtype, image.shape, nodata=None if np.isnan(gap) else gap)}
    smooth, nearest = (
        batch_of(tmp_path, {"image": image}, [T.RandomAffine(40, filter=each)], 4, fields)
        for each in (filter, "nearest")
    )
    np.testing.assert_allclose(smooth["image"], nearest["image"], rtol=1e-5)


@pytest.mark.parametrize("first", [[], [T.Clip(0, 1), T.Normalize(0, 2)], [T.RandomAffine(5), T.RandomFlip()]], ids=str)
def test_a_warp_and_then_a_crop_read_little_more_than_the_crop(tmp_path, monkeypatch, first):
    fetched, fetch = [], ArrayImages.fetch

    def recording(self, numbers, low, high):
        fetched.append((high - low).max())
        return fetch(self, numbers, low, high)

    monkeypatch.setattr(ArrayImages, "fetch", recording)
    steps = [lambda sample, rng: sample, *first, T.RandomAffine(45, filter="bilinear"), T.RandomCrop(20)]
    batch_of(tmp_path, {"image": np.zeros((400, 400), np.float32)}, steps, 8)
    assert 20 < max(fetched) < 40


def test_what_has_no_depth_is_refused_under_a_turn_about_three_axes(tmp_path):
    sample, fields = (
        {"image": np.zeros((6, 6, 6)), "boxes": np.ones((1, 4))},
        {"image": Field("f8", (6, 6, 6), axes="ZYX"), "boxes": Field("f8", (1, 4))},
    )
    with pytest.raises(DataError, match="it has no depth"):
        batch_of(tmp_path, sample, [T.RandomAffine((9, 9, 9))], fields=fields)
    assert batch_of(tmp_path, sample, [T.RandomAffine(9)], fields=fields)["boxes.visible"][0].all()


@pytest.mark.parametrize(
    "policy", [T.RandAugment(1, 20), T.TimmRandAugment("rand-m8-n1-p1", filter="nearest")], ids=str
)
def test_a_policy_warps_a_mask_exactly_as_its_image(tmp_path, policy):
    values = IMAGE[..., 0].copy()
    batch = batch_of(tmp_path, {"image": values, "mask": values}, [policy], 60)
    warped = [row for row, mask in enumerate(batch["mask"]) if (mask != values).any()]
    assert len(warped) > 10 and all((batch["image"][row] == batch["mask"][row]).all() for row in warped)
