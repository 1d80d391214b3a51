"""Random sizes, padding, the forms of boxes, and the way back to the stored image."""

import numpy as np
import pytest
from PIL import Image
from samples import assert_same, write

import chunkstore
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore import transforms as T

IMAGE = np.random.default_rng(0).integers(1, 255, (37, 53, 3), np.uint8)
BOXES = np.array([[20.0, 12, 10, 9], [24, 15, 5, 4]])
SAMPLE = {"image": IMAGE, "mask": IMAGE[..., 0] % 3, "boxes": BOXES}


def apply(steps, sample=SAMPLE):
    rng = np.random.default_rng(0)
    for step in steps:
        sample = step(sample, rng)
    return sample


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return chunkstore.open(write(tmp_path_factory.mktemp("steps") / "store.h5", [SAMPLE]))


@pytest.mark.parametrize(("name", "arguments"), [("ScaleJitter", ((40, 20), (0.5, 2))), ("RandomResize", (20, 24))])
def test_random_sizes_are_spread_as_torchvisions(torchvision, dataset, name, arguments):
    import torch

    theirs, image = getattr(torchvision.transforms.v2, name)(*arguments), Image.fromarray(IMAGE)
    torch.manual_seed(0)
    expected = np.array([theirs(image).size[::-1] for _ in range(1000)])
    (batch,) = Loader(dataset.repeat(1000), 1000, transforms=[getattr(T, name)(*arguments)], ragged="list")
    found = np.array([each.shape for each in batch["mask"]])
    np.testing.assert_allclose(found.mean(axis=0), expected.mean(axis=0), rtol=0.04)
    np.testing.assert_allclose(found.std(axis=0), expected.std(axis=0), rtol=0.08)
    assert np.array_equal([found.min(axis=0), found.max(axis=0)], [expected.min(axis=0), expected.max(axis=0)])
    for pixels, boxes, size in zip(batch["image"][:20], batch["boxes"], found, strict=False):
        resized = np.asarray(image.resize(tuple(size[::-1]), Image.Resampling.BILINEAR), int)
        assert np.abs(pixels - resized).max() <= 1
        np.testing.assert_allclose(boxes, BOXES * np.tile(size[::-1] / [53, 37], 2))


@pytest.mark.parametrize("step", [T.ScaleJitter(40), T.RandomResize(5, 50)])
def test_a_batch_of_one_random_size_is_still_ragged(dataset, step):
    (batch,) = Loader(dataset, 1, transforms=[step], ragged="pad")
    assert batch["mask.shape"].tolist() == [list(batch["mask"].shape[1:])]


@pytest.mark.parametrize(
    ("options", "shape"),
    [({"size": 64}, (64, 64)), ({"size": 40}, (40, 53)), ({"size": (9, 70), "multiple": 16}, (48, 80))],
)
def test_padding_is_numpys_and_moves_nothing(options, shape):
    outside = SAMPLE | {"boxes": np.array([[-3.0, 30, 99, 99]])}
    padded = apply([T.Pad(**options, fill={"image": 7, "mask": 255})], outside)
    widths = [(0, shape[0] - 37), (0, shape[1] - 53)]
    expected = {
        "image": np.pad(IMAGE, [*widths, (0, 0)], constant_values=7),
        "mask": np.pad(SAMPLE["mask"], widths, constant_values=255),
    }
    assert_same(dict(padded), outside | expected)


def test_a_volume_is_padded_in_depth_only_on_request(tmp_path):
    fields = {"image": Field("int16", (5, 6, 7), axes="ZYX")}
    volumes = chunkstore.open(write(tmp_path / "store.h5", [{"image": np.ones((5, 6, 7), "i2")}], fields))
    assert volumes.with_transforms([T.Pad(multiple=4)])[0]["image"].shape == (5, 8, 8)
    assert volumes.with_transforms([T.Pad(9, multiple=(4, 2, 1))])[0]["image"].shape == (8, 10, 9)
    with pytest.raises(ChunkstoreError, match="Z axis"):
        apply([T.Pad((4, 4, 4))])


@pytest.mark.parametrize("format", ["xyxy", "cxcywh"])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("boxes", [BOXES, BOXES.astype(np.int32), BOXES[:0]])
def test_boxes_are_converted_as_torchvision_does(torchvision, format, normalize, boxes):
    import torch

    expected = torchvision.ops.box_convert(torch.tensor(boxes * 2.0), "xywh", format).numpy()
    found = apply([T.Resize(74), T.ConvertBoxes(format, normalize)], SAMPLE | {"boxes": boxes})["boxes"]
    np.testing.assert_allclose(found, expected / ([106, 74, 106, 74] if normalize else 1), rtol=1e-6)


@pytest.mark.parametrize("later", [T.RandomFlip(), T.Resize(9), T.Pad(99), T.DropBoxes(), T.ConvertBoxes("xyxy")])
def test_what_would_misread_converted_boxes_is_refused(dataset, later):
    with pytest.raises(ChunkstoreError, match="ConvertBoxes after"):
        list(Loader(dataset, transforms=[T.ConvertBoxes("xyxy"), lambda sample, rng: dict(sample), later]))


def test_converted_boxes_pass_through_what_moves_nothing(dataset):
    (batch,) = Loader(dataset, transforms=[T.ConvertBoxes("xyxy"), T.Normalize(0, 1), T.ChannelsFirst()])
    assert batch["boxes"].tolist() == [[[20, 12, 30, 21], [24, 15, 29, 19]]]


def test_to_source_names_the_pixel_that_each_came_from(tmp_path):
    places = chunkstore.open(write(tmp_path / "store.h5", [{"image": np.dstack(np.mgrid[:40, :60][::-1]) + 0.5}]))
    steps = [T.TrackGeometry(), T.RandomRotate90(), T.RandomResize(30, 90), T.RandomFlip(), T.RandomCrop(24), T.Pad(32)]
    (batch,) = Loader(places.repeat(16), 16, transforms=steps)
    np.testing.assert_allclose((batch["to_source"] @ [12.5, 9.5, 1])[:, :2], batch["image"][:, 9, 12], atol=0.1)


def test_to_source_follows_an_adapter_or_becomes_unknown():
    A = pytest.importorskip("albumentations")
    flipped = apply([T.TrackGeometry(), T.Albumentations(A.HorizontalFlip(p=1))])
    assert flipped["to_source"].tolist() == [[-1, 0, 53], [0, 1, 0], [0, 0, 1]]
    assert np.isnan(apply([T.TrackGeometry(), T.Albumentations(A.GridDistortion(p=1))])["to_source"]).all()


def rename_in_place(sample, rng):
    sample["y"], sample["crowd"] = sample.pop("labels"), sample.pop("iscrowd")
    return sample


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (rename_in_place, "y"),
        (lambda sample, rng: {"y": sample["labels"].astype("u1"), "crowd": sample["iscrowd"]}, "y"),
        (lambda sample, rng: {**sample, "y": sample["labels"], "crowd": sample["iscrowd"].copy()}, "y"),
        (lambda sample, rng: {**sample, "class_ids": +sample["labels"], "crowd": +sample["iscrowd"]}, "class_ids"),
    ],
)
def test_labels_under_a_new_name_are_not_padded_with_class_0(tmp_path, function, name):
    fields = {"labels": Field("int64", (None,), classes=["a", "b"]), "iscrowd": Field("int64", (None,))}
    samples = [dict.fromkeys(fields, np.array(values)) for values in ([1], [0, 1])]
    (batch,) = Loader(write(tmp_path / "store.h5", samples, fields), 2, transforms=[function], ragged="pad")
    assert (batch[name].tolist(), batch["crowd"].tolist()) == ([[1, -1], [0, 1]], [[1, 0], [0, 1]])
