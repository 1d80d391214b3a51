"""Names shared with torchvision mean what they mean there."""

import numpy as np
import pytest
from PIL import Image
from samples import assert_same, write

import chunkstore
from chunkstore import Loader
from chunkstore.transforms import CenterCrop, Letterbox, RandomCrop, RandomResizedCrop, Resize, Standardize

IMAGE = np.random.default_rng(0).integers(1, 255, (37, 53, 3), np.uint8)


def ours(transform, image=IMAGE, seed=0):
    return transform({"image": image}, np.random.default_rng(seed))["image"]


def theirs(transform, image=IMAGE):
    return np.asarray(transform(Image.fromarray(image)))


@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos", "nearest"])
@pytest.mark.parametrize("options", [{"size": 20}, {"size": (64, 31)}, {"size": 30, "max_size": 35}])
def test_resizing(torchvision, filter, options):
    mode = torchvision.transforms.InterpolationMode(filter)
    expected = theirs(torchvision.transforms.Resize(**options, interpolation=mode))
    found = ours(Resize(**options, filter=filter))
    # Both round after each direction, but take the directions in different orders.
    assert found.shape == expected.shape and np.abs(found - expected.astype(int)).mean() < 1


@pytest.mark.parametrize("size", [10, 11, (40, 20), (42, 60)])
def test_centre_crops(torchvision, size):
    assert_same(ours(CenterCrop(size)), theirs(torchvision.transforms.CenterCrop(size)))


@pytest.mark.parametrize(
    "options",
    [
        {"size": 3, "padding": 1},
        {"size": 4, "padding": (2, 1), "fill": (9, 8, 7)},
        {"size": (3, 4), "padding": (2, 0, 0, 1), "fill": 5},
        {"size": (5, 3), "pad_if_needed": True},
    ],
)
def test_padded_crops_have_the_same_outcomes(torchvision, tmp_path, options):
    import torch

    image, crop = IMAGE[:3, :4], torchvision.transforms.v2.RandomCrop(**options)
    dataset = chunkstore.open(write(tmp_path / "store.h5", [{"image": image}])).repeat(200)
    (batch,) = Loader(dataset, 200, seed=0, transforms=[RandomCrop(**options)])
    torch.manual_seed(0)
    assert {each.tobytes() for each in batch["image"]} == {theirs(crop, image).tobytes() for _ in range(80)}


@pytest.mark.parametrize(("scale", "ratio"), [((0.08, 1), (3 / 4, 4 / 3)), ((0.5, 0.9), (2, 3)), ((0.9, 1), (5, 6))])
def test_resized_crops_are_spread_alike(torchvision, tmp_path, scale, ratio):
    import torch

    # After a crop the image's first and last pixels say where it was.
    places = np.dstack(np.mgrid[:60, :80]).astype(np.uint8)
    dataset = chunkstore.open(write(tmp_path / "store.h5", [{"image": places}])).subset([0] * 1500)
    (batch,) = Loader(dataset, 1500, transforms=[RandomResizedCrop((60, 80), scale, ratio, filter="nearest")])
    first, last = batch["image"][:, 0, 0].astype(int), batch["image"][:, -1, -1]
    torch.manual_seed(0)
    choose, image = torchvision.transforms.RandomResizedCrop.get_params, torch.zeros(1, 60, 80)
    expected = [choose(image, scale, ratio) for _ in range(1500)]
    quartiles = [np.percentile(each, [25, 50, 75], axis=0) for each in (np.hstack([first, last - first + 1]), expected)]
    np.testing.assert_allclose(*quartiles, atol=2)


def test_a_letterbox_is_pillows_image_in_the_middle_of_the_fill():
    sample = {"image": IMAGE, "mask": IMAGE[..., 0] % 2, "boxes": np.array([[0.0, 0, 53, 37]])}
    boxed = Letterbox(106, fill={"image": 114, "mask": 255})(sample, None)
    assert boxed["boxes"].tolist() == [[0, 16, 106, 74]]
    expected = np.asarray(Image.fromarray(IMAGE).resize((106, 74), Image.Resampling.BILINEAR)).astype(int)
    assert np.abs(boxed["image"][16:90] - expected).max() <= 1
    assert (boxed["image"][:16] == 114).all() and (boxed["mask"][90:] == 255).all()


@pytest.mark.parametrize("percentiles", [None, (5, 90)])
def test_standardizing_is_numpys_for_each_channel(percentiles):
    image = IMAGE.astype(np.uint16) * np.uint16([1, 200, 0])
    clipped = np.clip(image, *np.percentile(image, percentiles or (0, 100), axis=(0, 1)))[..., :2]
    found = ours(Standardize(percentiles), image)
    np.testing.assert_allclose(found[..., :2], (clipped - clipped.mean((0, 1))) / clipped.std((0, 1)), atol=1e-6)
    assert found.dtype == np.float32 and not found[..., 2].any()
