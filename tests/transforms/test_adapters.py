import pickle
import random

import numpy as np
import pytest
from PIL import Image
from samples import assert_same, write

import chunkstore
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.core import with_metadata
from chunkstore.transforms import Albumentations, ChannelsFirst, FieldSpec, Normalize, RandomCrop, Sample, Torchvision

A = pytest.importorskip("albumentations")

FIELDS = {
    "image": Field("uint8", (40, 60, 3)),
    "mask": Field("int64", (40, 60)),
    "masks": Field("uint8", (None, 40, 60), role="mask", axes="NYX"),
    "boxes": Field("float64", (None, 4)),
    "labels": Field("int64", (None,), classes=["a", "b"]),
    "keypoints": with_metadata(Field("float64", (None, 2, 3), role="keypoints"), pairs=((0, 1),)),
    "label": Field("int64"),
}


def spatial(count):
    boxes = np.array([[2.0, 4, 10, 20], [40, 10, 16, 8]])[:count]
    masks = np.zeros((count, 40, 60), np.uint8)
    for mask, (x, y, width, height) in zip(masks, boxes.astype(int), strict=True):
        mask[y : y + height, x : x + width] = 1
    points = np.array([[[3.5, 5.5, 2], [0, 0, 0]], [[41.5, 11.5, 2], [54.5, 16.5, 1]]])[:count]
    image = np.random.default_rng(count).integers(0, 255, (40, 60, 3), np.uint8)
    values = [image, masks.sum(axis=0, dtype=int) * 70_000, masks, boxes, np.arange(count), points, count]
    return dict(zip(FIELDS, values, strict=True))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return chunkstore.open(write(tmp_path_factory.mktemp("scenes") / "store.h5", map(spatial, range(3)), FIELDS))


def transformed(dataset, steps, index=0):
    """One sample after these steps, with seeded draws."""
    (sample,) = Loader(dataset.subset([index]), None, seed=0, transforms=steps, num_workers=0)
    return sample


@pytest.fixture
def v2(torchvision):
    return torchvision.transforms.v2


@pytest.fixture(params=["albumentations", "torchvision"])
def adapted(request):
    """The same things, as each library spells them."""
    if request.param == "albumentations":
        made = {
            "flip": [A.HorizontalFlip(p=1)],
            "right half": [A.Crop(30, 0, 60, 40)],
            "random": [A.RandomResizedCrop((16, 16)), A.ColorJitter(p=1), A.GaussNoise(), A.Affine(rotate=(-9, 9))],
        }
        return {name: Albumentations(A.Compose(each)) for name, each in made.items()}
    v2 = request.getfixturevalue("v2")
    made = {
        "flip": [v2.RandomHorizontalFlip(1)],
        "right half": [v2.Pad((0, 0, 30, 0)), v2.CenterCrop((40, 30)), v2.SanitizeBoundingBoxes()],
        "random": [v2.RandomResizedCrop(16), v2.ColorJitter(1, 1), v2.GaussianNoise(), v2.RandomRotation(9)],
    }
    return {name: Torchvision(v2.Compose(each)) for name, each in made.items()}


@pytest.mark.parametrize("count", range(3))
def test_a_flip_moves_everything_and_swaps_left_for_right(dataset, adapted, count):
    found, expected = transformed(dataset, [adapted["flip"]], count), spatial(count)
    np.testing.assert_allclose(found["boxes"], np.array([[48, 4, 10, 20], [4, 10, 16, 8]])[:count], atol=1e-4)
    points = np.array([[[0, 0, 0], [56.5, 5.5, 2]], [[5.5, 16.5, 1], [18.5, 11.5, 2]]])
    np.testing.assert_allclose(found["keypoints"], points[:count], atol=1e-4)
    for name, axis in (("image", 1), ("mask", 1), ("masks", 2)):
        assert_same(found[name], np.flip(expected[name], axis))


@pytest.mark.parametrize("count", range(3))
def test_a_box_that_is_dropped_leaves_every_per_object_field(dataset, adapted, count):
    found, expected = transformed(dataset, [adapted["right half"]], count), spatial(count)
    np.testing.assert_allclose(found["boxes"], expected["boxes"][1:] - [30, 0, 0, 0], atol=1e-4)
    np.testing.assert_allclose(found["keypoints"], expected["keypoints"][1:] - [30, 0, 0], atol=1e-4)
    assert_same([found["labels"], found["masks"]], [expected["labels"][1:], expected["masks"][1:, :, 30:]])
    assert_same(found["mask"], expected["mask"][:, 30:])


def test_results_repeat_at_any_worker_count_and_differ_between_samples(dataset, adapted):
    options = {"transforms": [adapted["random"]], "ragged": "list"}
    repeated = dataset.subset([2] * 6)
    expected = list(Loader(repeated, 3, seed=0, num_workers=0, **options))
    assert len({image.tobytes() for batch in expected for image in batch["image"]}) == 6
    assert_same(list(Loader(repeated, 3, seed=0, num_workers=4, **options)), expected)
    assert_same(list(Loader(repeated, 3, seed=0, processes=True, num_workers=1, **options)), expected)
    assert_same(list(pickle.loads(pickle.dumps(Loader(repeated, 3, seed=0, **options)))), expected)


def test_channels_may_come_first_or_be_absent(adapted):
    image, rng = spatial(0)["image"], np.random.default_rng(0)
    planes = adapted["flip"](ChannelsFirst()({"image": image}, rng), rng)
    assert_same(planes["image"], image[:, ::-1].transpose(2, 0, 1))
    assert_same(adapted["flip"]({"image": image[..., 0]}, rng)["image"], image[:, ::-1, 0])


@pytest.mark.filterwarnings("ignore:RandomErasing")
def test_torchs_global_generator_is_left_alone(dataset, v2):
    import torch

    state = torch.get_rng_state()
    transformed(dataset, [Torchvision(v2.Compose([v2.RandomPhotometricDistort(), v2.RandomErasing(1)]))], 2)
    assert torch.equal(torch.get_rng_state(), state)


def test_colour_alone_touches_no_box(v2):
    sample = {"image": spatial(0)["image"], "mask": np.ones((40, 60)), "boxes": np.array([[-5.0, 0, 0, 99]])}
    for transform in (Albumentations(A.InvertImg(p=1)), Torchvision(v2.RandomInvert(1))):
        assert_same(dict(transform(sample, np.random.default_rng(0))), sample | {"image": 255 - sample["image"]})


def test_the_limits_and_label_fields_of_bbox_params_hold():
    limits = A.BboxParams("yolo", label_fields=["names"], min_area=150)
    transform = Albumentations(A.Compose([A.NoOp()], bbox_params=limits))
    sample = {"image": spatial(2)["image"], "boxes": spatial(2)["boxes"], "names": ["large", "small"]}
    assert transform(sample, np.random.default_rng(0))["names"] == ["large"]


def test_pipelines_that_end_in_tensors_give_what_they_give_alone(torchvision, v2):
    import torch

    image, rng, v1 = spatial(0)["image"], np.random.default_rng(0), torchvision.transforms
    for library in (v1, v2):
        compose = library.Compose([library.Resize(20), library.PILToTensor(), library.ConvertImageDtype(torch.float32)])
        assert_same(Torchvision(compose)({"image": image}, rng)["image"], compose(Image.fromarray(image)).numpy())
    compose = A.Compose([A.Normalize(), A.pytorch.ToTensorV2()])
    cropped = RandomCrop((40, 60))(Albumentations(compose)({"image": image}, rng), rng)
    assert_same(cropped["image"], compose(image=image)["image"].numpy())


@pytest.mark.parametrize("more", [{}, {"processes": True, "num_workers": 1}])
def test_mixup_blends_each_image_and_its_label_by_one_share(tmp_path, v2, more):
    ids = np.arange(8)
    path = write(tmp_path / "store.h5", {"image": np.ones((8, 4, 5, 3), "u1") * ids[:, None, None, None], "label": ids})
    steps = [Normalize(0, 1), Torchvision(v2.RandomChoice([v2.MixUp(num_classes=8), v2.CutMix(num_classes=8)]))]
    batches = list(Loader(path, 4, seed=0, transforms=steps, **more))
    for batch in batches:
        assert batch["image"].shape == (4, 4, 5, 3) and batch["label"].shape == (4, 8)
        np.testing.assert_allclose(batch["image"].mean(axis=(1, 2, 3)), batch["label"] @ ids, atol=1e-5)
    assert any(batch["label"].max() < 1 for batch in batches)
    assert_same(list(Loader(path, 4, seed=0, transforms=steps, num_workers=0)), batches)
    with pytest.raises(ChunkstoreError, match="whole batches"):
        chunkstore.open(path).with_transforms(steps)[0]


def test_what_would_go_wrong_is_refused(dataset, torchvision, v2):
    for unwrapped in (
        A.Compose([A.NoOp()]),
        [A.NoOp()],
        [v2.Compose([v2.Identity()])],
        torchvision.transforms.ToTensor(),
    ):
        with pytest.raises(ChunkstoreError, match="Albumentations and Torchvision"):
            Loader(dataset, transforms=unwrapped)
    with pytest.raises(ChunkstoreError, match="own after this adapter"):
        Torchvision(v2.Compose([v2.RandomCrop(3), v2.MixUp()]))
    with pytest.raises(ChunkstoreError, match=r"only torchvision\.transforms\.v2"):
        transformed(dataset, [Torchvision(torchvision.transforms.RandomCrop(3))])


@pytest.mark.parametrize("kind", [A.PadIfNeeded, A.Affine, A.Rotate])
def test_a_reflecting_border_leaves_boxes_and_points_on_their_objects(dataset, kind):
    options = {
        A.PadIfNeeded: {"min_height": 100, "min_width": 130},
        A.Affine: {"scale": 0.5},
        A.Rotate: {"limit": (30, 30)},
    }[kind]
    constant, reflecting = (
        next(iter(Loader(dataset.subset([2]), transforms=[Albumentations(kind(**options, border_mode=mode, p=1))])))
        for mode in (0, 4)
    )
    assert reflecting["mask"].sum() > constant["mask"].sum()
    for name in ("boxes", "keypoints", "labels"):
        assert_same(reflecting[name], constant[name])
    if kind is A.PadIfNeeded:
        np.testing.assert_allclose(reflecting["boxes"][0], spatial(2)["boxes"] + [35, 30, 0, 0], atol=1e-4)
        np.testing.assert_allclose(reflecting["keypoints"][0, 1], [[76.5, 41.5, 2], [89.5, 46.5, 1]], atol=1e-4)


@pytest.mark.parametrize(
    ("steps", "is_mirrored"),
    [
        ([A.RandomGridShuffle(p=1)], False),
        ([A.Crop(38, 8, 58, 20), A.HorizontalFlip(p=1), A.GridDistortion(distort_limit=(0, 0), p=1)], True),
        ([A.SafeRotate((-180, 180), p=1), A.Transpose(p=1)], True),
        ([A.HorizontalFlip(p=1), A.VerticalFlip(p=1), A.RandomRotate90(p=1)], False),
    ],
)
def test_pairs_are_swapped_after_a_mirror_and_after_nothing_else(dataset, steps, is_mirrored):
    options = {"fields": ["image", "keypoints"], "transforms": [Albumentations(A.Compose(steps))]}
    for sample in Loader(dataset.subset([2] * 8), None, **options):
        assert sample["keypoints"][-1, :, 2].tolist() == ([1, 2] if is_mirrored else [2, 1])


def test_a_point_that_a_crop_has_cut_off_does_not_return_in_the_padding(dataset):
    steps = A.Compose([A.Crop(0, 0, 50, 40), A.PadIfNeeded(40, 70)])
    points = transformed(dataset, [Albumentations(steps)], 2)["keypoints"]
    assert points[1].tolist() == [[51.5, 11.5, 2], [0, 0, 0]]


def test_boxes_in_a_list_are_moved(adapted):
    sample = {"image": Image.new("RGB", (60, 40)), "boxes": [[2, 4, 10, 20]]}
    assert adapted["flip"](sample, np.random.default_rng(0))["boxes"].tolist() == [[48, 4, 10, 20]]


def test_what_torchvision_would_hand_back_misread_is_refused(v2):
    for format in ("CXCYWH", "XYXY"):
        with pytest.raises(ChunkstoreError, match=r"leave ConvertBoundingBoxFormat out.*ConvertBoxes"):
            Torchvision(v2.Compose([v2.ConvertBoundingBoxFormat(format), v2.ToPureTensor()]))
    sample = {"image": spatial(0)["image"], "mask": spatial(0)["image"]}
    sample = Sample(sample, dict.fromkeys(sample, FieldSpec((40, 60, 3), "image", "YXC")))
    with pytest.raises(ChunkstoreError, match=r"use v2\.ToImage"):
        Torchvision(v2.PILToTensor())(sample, np.random.default_rng(0))
    assert Torchvision(v2.ToImage())(sample, np.random.default_rng(0))["mask"].shape == (3, 40, 60)


def test_what_draws_from_a_global_generator_is_refused(dataset, v2):
    timm = pytest.importorskip("timm")
    for transform in (
        Torchvision(timm.data.create_transform(32, is_training=True, auto_augment="rand-m9-mstd0.5-inc1")),
        Torchvision(v2.Lambda(lambda image: image * random.random())),
        Albumentations(A.Lambda(image=lambda image, **_: image * np.random.rand())),
    ):
        with pytest.raises(ChunkstoreError, match=r"global generator.*TimmRandAugment"):
            list(Loader(dataset, 3, fields=["image"], transforms=[transform]))
    validation = timm.data.create_transform(32)
    (batch,) = Loader(dataset, 3, fields=["image"], transforms=[Torchvision(validation)])
    assert_same(batch["image"][0], validation(Image.fromarray(spatial(0)["image"])).numpy())


def test_global_draws_that_change_no_result_are_allowed(v2):
    """As when another thread draws."""
    steps = v2.Compose([v2.Lambda(lambda image: (random.random(), image)[1]), v2.RandomCrop(9)])
    found, expected = (
        Torchvision(each)({"image": spatial(0)["image"]}, np.random.default_rng(0))
        for each in (steps, v2.RandomCrop(9))
    )
    assert_same(found["image"], expected["image"])


def test_an_object_that_is_cut_into_pieces_is_refused():
    sample = {"image": spatial(0)["image"], "boxes": np.array([[15.0, 10, 30, 20]])}
    with pytest.raises(ChunkstoreError, match="into pieces"):
        Albumentations(A.RandomGridShuffle((4, 4), p=1))(sample, np.random.default_rng(1))


@pytest.mark.parametrize(("axes", "shape"), [("TYXC", (7, 4, 5, 3)), ("TYX", (7, 4, 5)), ("TZYX", (7, 2, 4, 5))])
def test_frames_are_taken_from_a_clip(v2, axes, shape):
    clip, subsample = np.random.default_rng(0).random(shape), Torchvision(v2.UniformTemporalSubsample(3))
    specs = {"image": FieldSpec(shape, "image", axes), "mask": FieldSpec(shape, "mask", axes)}
    found = subsample(Sample({"image": clip}, {"image": specs["image"]}), np.random.default_rng(0))
    assert_same(found["image"], clip[[0, 3, 6]])
    with pytest.raises(ChunkstoreError, match="leave masks whole"):
        subsample(Sample(dict.fromkeys(specs, clip), specs), np.random.default_rng(0))


def test_steps_that_would_clip_values_are_refused(torchvision, v2):
    rng, image = np.random.default_rng(0), spatial(0)["image"]
    noises = [Albumentations(A.GaussNoise(p=1)), Torchvision(v2.GaussianNoise())]
    colours = [Torchvision(v2.ColorJitter(0.4)), Torchvision(torchvision.transforms.ColorJitter(0.4))]
    for transform in [*noises, *colours, Albumentations(A.RandomBrightnessContrast(p=1))]:
        assert transform({"image": image / np.float32(255)}, rng)["image"].max() <= 1
        for pixels in (image.astype(np.float32), image / np.float32(255) - 0.5):
            with pytest.raises(ChunkstoreError, match=r"would clip.*chunkstore's ColorJitter"):
                transform({"image": pixels}, rng)
    for transform in (
        Albumentations(A.Compose([A.Normalize(), A.ColorJitter(p=1)])),
        Torchvision(v2.Compose([v2.ToDtype(pytest.importorskip("torch").float32), v2.ColorJitter(0.4)])),
    ):
        with pytest.raises(ChunkstoreError, match="would clip"):
            transform({"image": image, "mask": image[..., 0]}, rng)
    with pytest.raises(ChunkstoreError, match="would clip"):
        colours[0]({"image": image.astype(np.int16) - 99}, rng)
    with pytest.raises(ChunkstoreError, match="not uint16"):
        Albumentations(A.Downscale(p=1))({"image": image * np.uint16(16)}, rng)


def test_steps_that_keep_values_take_any(v2):
    sample, rng = {"image": np.full((9, 9), -7, np.float32)}, np.random.default_rng(0)
    for transform in (Albumentations(A.Blur(p=1)), Torchvision(v2.GaussianNoise(sigma=0.001, clip=False))):
        np.testing.assert_allclose(transform(sample, rng)["image"], -7, atol=0.01)


@pytest.mark.parametrize("library", ["monai.transforms.spatial.dictionary", "timm.data.transforms"])
def test_transforms_that_would_take_the_generator_for_an_option_are_refused(dataset, library):
    def call(self, data, lazy=None):
        return data

    call.__module__ = library
    with pytest.raises(ChunkstoreError, match="function of your own"):
        Loader(dataset, transforms=[type("RandFlipd", (), {"__call__": call})()])


def test_a_target_moves_with_the_image_and_keeps_its_values(v2):
    image = spatial(0)["image"]
    specs = {"image": FieldSpec((40, 60, 3), "image", "YXC"), "depth": FieldSpec((40, 60), "target", "YX")}
    sample = Sample({"image": image, "depth": image[..., 0] * np.float32(-1.5)}, specs)
    for transform in (
        Albumentations(A.Compose([A.HorizontalFlip(p=1), A.InvertImg(p=1)])),
        Torchvision(v2.Compose([v2.RandomHorizontalFlip(1), v2.RandomInvert(1)])),
    ):
        found = transform(sample, np.random.default_rng(0))
        assert_same(dict(found), {"image": 255 - image[:, ::-1], "depth": sample["depth"][:, ::-1]})
