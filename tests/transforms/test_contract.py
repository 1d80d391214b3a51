"""What every public transform promises. A new one must be added to one of the lists here."""

import copy
import pickle

import numpy as np
import pytest
from samples import assert_same, write

import chunkstore
from chunkstore import ChunkstoreError, Field, Loader, UsageError
from chunkstore import transforms as T

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # From pycocotools.

GEOMETRY = [
    T.Resize((30, 160)),
    T.Resize(45),
    T.RandomResize(40, 90),
    T.ScaleJitter(80, (0.6, 1.5)),
    T.Letterbox(64),
    T.FitBucket(random=True),
    T.Pad(multiple=32),
    T.CenterCrop(40),
    T.CenterCrop((70, 91)),
    T.RandomCrop((50, 60)),
    T.RandomResizedCrop(64),
    T.RandomFlip(vertical=True),
    T.RandomRotate90(),
    T.RandomAffine(0, (0.1, 0.1), (0.8, 1.2)),
    T.RandomApply([T.RandomCrop(50)]),
    T.RandomChoice([T.RandomFlip(), T.Resize(40)]),
]
VALUES = [
    T.ColorJitter(0.5, 0.5, 0.5, 0.3),
    T.RandomGrayscale(1),
    T.RandomSolarize(50, 1),
    T.GaussianBlur(sigma=1),
    T.GaussianNoise(sigma=30),
    T.RandomGamma(3),
    T.RandomLowResolution(0.6),
    T.Clip(50, 150),
    T.RandomErasing(1, value=9),
    T.Normalize(1, 2),
    T.Standardize(),
]
OTHERS = [
    T.RandAugment(),
    T.TrivialAugmentWide(),
    T.TimmRandAugment(),
    T.ChannelsFirst(),
    T.Cast({"image": "float16"}),
    T.DropBoxes(3),
    T.InstanceMasks(),
    T.ConvertBoxes("cxcywh"),
    T.TrackGeometry(),
    T.Views(2, [T.RandomCrop(9)]),
    T.Views({"large": [T.RandomCrop(20)], "small": [T.RandomCrop(9)] * 2}),
]
EVERY = [*GEOMETRY, *VALUES, *OTHERS]
MIXERS = [T.MixUp(), T.CutMix()]  # They take whole batches, and test_choices_and_mixing has their promises.
ADAPTERS = [T.Albumentations, T.Torchvision]  # test_adapters runs one suite over both.
COUNT = 5


def name_of(transform):
    return type(transform).__name__


def scene(dtype):
    """One bright rectangle, which is also the mask, the target and the first box."""
    mask = np.zeros((60, 80), np.uint8)
    mask[10:40, 16:36] = 7
    image = np.where(mask[..., None], [100, 90, 80], np.arange(80)[:, None] // 20).astype(dtype)
    boxes = np.array([[16.0, 10, 20, 30], [78, 58, 2, 2]])
    return {"image": image, "mask": mask, "depth": np.float32(mask), "boxes": boxes, "label": np.int64(3)}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """For each dtype, a dataset that repeats one scene."""
    folder, found = tmp_path_factory.mktemp("scenes"), {}
    for dtype in ("uint8", "uint16", "int16", "float32", "float64"):
        sample = scene(dtype) | {"segmentation": [[[16, 10, 36, 10, 36, 40]], []]}
        found[dtype] = chunkstore.open(write(folder / f"{dtype}.h5", [sample]), roles={"depth": "target"}).repeat(COUNT)
    return found


def results_of(dataset, transform, batch_size=COUNT, **options):
    buckets = [(48, 48)] if isinstance(transform, T.FitBucket) else None
    options = {"seed": 0, "ragged": "list", "buckets": buckets, "num_workers": 0} | options
    batches = Loader(dataset, batch_size, transforms=[transform], **options)
    return [{name: batch[name][row] for name in batch} for batch in batches for row in range(len(batch["label"]))]


def test_every_public_transform_is_listed():
    assert {kind.__name__ for kind in [*map(type, EVERY + MIXERS), *ADAPTERS]} == set(T.__all__)


@pytest.mark.parametrize("transform", EVERY, ids=name_of)
def test_a_seed_gives_the_same_results_at_any_batch_size_and_after_pickling(scenes, transform):
    expected = results_of(scenes["uint8"], transform)
    assert_same(results_of(scenes["uint8"], pickle.loads(pickle.dumps(transform)), 3, num_workers=2), expected)
    assert [sample["label"] for sample in expected] == [3] * COUNT


@pytest.mark.parametrize("transform", [each for each in EVERY if not isinstance(each, T.FitBucket)], ids=name_of)
def test_a_direct_call_draws_from_its_generator_and_leaves_its_sample_as_it_was(scenes, transform):
    sample = scenes["uint8"][0]
    del sample["depth"]  # A plain dict cannot say that it is a target.
    before = copy.deepcopy(sample)
    assert_same(*(dict(transform(sample, np.random.default_rng(1))) for _ in range(2)))
    assert_same(sample, before)


def test_no_transform_can_be_changed():
    for transform in EVERY + MIXERS:
        with pytest.raises(AttributeError, match="make a new one"):
            transform.p = 0


@pytest.fixture(scope="module")
def overhanging(tmp_path_factory):
    """Its box, its point and its polygon reach outside the image."""
    sample = scene("uint8") | {"boxes": np.array([[-5.0, 9, 20, 70], [1, 1, 9, 9]]), "keypoints": np.array([[90.0, 3]])}
    sample |= {"area": np.array([700.0, 81]), "segmentation": [[[-5.0, 9.0, 15.0, 9.0, 15.0, 79.0]], []]}
    path = write(tmp_path_factory.mktemp("overhanging") / "store.h5", [sample])
    return chunkstore.open(path, roles={"depth": "target", "keypoints": "keypoints"})


@pytest.mark.parametrize(
    "transform", [each for each in EVERY if not isinstance(each, T.FitBucket | T.Views)], ids=name_of
)
def test_a_sample_that_a_transform_is_not_applied_to_stays_as_it_was(overhanging, transform):
    (found,) = results_of(overhanging, T.RandomApply([transform], p=0))
    assert all(found.pop("boxes.visible", []))
    assert_same(found, overhanging[0])


def bounds(marked):
    rows, columns = np.nonzero(marked)
    return [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]


@pytest.mark.parametrize("transform", GEOMETRY, ids=name_of)
def test_image_mask_and_boxes_move_together_in_their_dtypes(scenes, transform):
    for dtype, dataset in scenes.items():
        for moved in results_of(dataset, transform, fields=["image", "mask", "boxes", "label"]):
            assert [moved[name].dtype for name in ("image", "mask", "boxes")] == [dtype, "uint8", "float64"]
            assert set(np.unique(moved["mask"])) <= {0, 7} and len(moved["boxes"]) == 2
            if moved["mask"].any():
                assert np.allclose(bounds(moved["mask"]), moved["boxes"][0], atol=1)
                assert np.allclose(bounds(moved["image"][..., 0] >= 50), moved["boxes"][0], atol=1)
            assert moved.get("boxes.visible", [True])[0] == moved["mask"].any()


@pytest.mark.parametrize("transform", VALUES, ids=name_of)
def test_a_change_of_values_touches_only_the_image(scenes, transform):
    sample = scene("uint8")
    for found in results_of(scenes["uint8"], transform):
        assert [name for name in sample if not np.array_equal(found[name], sample[name])] == ["image"]


@pytest.mark.parametrize(
    ("dtype", "channels", "wrong", "advice", "right"),
    [
        ("u2", 3, [T.RandAugment()], "RandAugment needs uint8", [T.ColorJitter(0.1)]),
        (
            "u1",
            3,
            [T.Normalize(9, 9), T.TrivialAugmentWide()],
            "before Normalize",
            [T.TrivialAugmentWide(), T.Normalize(9, 9)],
        ),
        ("u1", 3, [T.Standardize(), T.RandomSolarize(9)], "RandomSolarize needs integers", [T.RandomSolarize(9)]),
        ("u1", 3, [T.RandomSolarize(0.5)], "own units", [T.RandomSolarize(128)]),
        ("u2", 1, [T.RandomApply([T.GaussianNoise()])], "GaussianNoise needs a sigma", [T.GaussianNoise(sigma=9)]),
        ("u2", 5, [T.Views(2, [T.ColorJitter(hue=0.1)])], "5 channels, and ColorJitter", [T.ColorJitter(0.1, 0.1)]),
        ("u1", 4, [T.Views({"a": [T.TimmRandAugment()]})], "grey or RGB", []),
        ("u1", 3, [T.Cast({"image": "f2"}), T.RandAugment()], "float16", []),
        ("u1", 3, [T.RandomErasing(value=0.5)], "this dtype holds", [T.Normalize(9, 9), T.RandomErasing(value=0.5)]),
        (
            "u1",
            3,
            [T.Normalize(0.45, 0.22)],
            "scale=1 / 255",
            [T.Normalize(0.45, 0.22, 1 / 255), T.Normalize(0.4, 0.2)],
        ),
        ("u1", 3, [T.RandomAffine((9, 9, 9))], "RandomAffine's three ranges", [T.RandomAffine(9)]),
        ("c8", 1, [T.GaussianBlur()], "real numbers", []),
        ("c8", 1, [T.Standardize()], "real numbers", []),
        ("u1", 1, [T.Clip(0.2, 0.8)], "after Normalize", [T.Normalize(0, 255), T.Clip(0.2, 0.8)]),
        ("u1", 3, [T.RandomAffine(9, fill=(1, 2))], "RandomAffine: fill is for 2", [T.RandomAffine(9, fill=(1, 2, 3))]),
        ("u1", 3, [T.RandAugment(fill=0.5)], "RandAugment: fill does not suit", [T.RandAugment(fill=128)]),
        ("u1", 3, [T.Pad(9, fill=-1)], "Pad: fill does not suit", [T.Normalize(0, 255), T.Pad(9, fill=-1)]),
    ],
)
def test_an_image_that_a_transform_cannot_take_is_refused_when_the_loader_is_built(
    tmp_path, dtype, channels, wrong, advice, right
):
    path = write(
        tmp_path / "store.h5",
        [{"image": np.ones((8, 8, channels), dtype)}],
        {"image": Field(dtype, (8, 8, channels), axes="YXC")},
    )
    with pytest.raises(ChunkstoreError, match=advice) as error:
        Loader(path, transforms=wrong)
    assert "'image'" in str(error.value)
    with pytest.raises(ChunkstoreError):  # After a function, it shows only with the first batch.
        list(Loader(path, transforms=[lambda sample, rng: sample, *wrong]))
    assert len(list(Loader(path, transforms=right))) == 1


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: T.ColorJitter(-1), "brightness"),
        (lambda: T.ColorJitter(hue=0.6), "hue"),
        (lambda: T.ColorJitter(contrast=(2, 1)), "contrast"),
        (lambda: T.RandomGrayscale(2), "p must"),
        (lambda: T.GaussianBlur(4), "kernel_size"),
        (lambda: T.GaussianBlur(sigma=0), "sigma"),
        (lambda: T.GaussianNoise(sigma=float("nan")), "sigma"),
        (lambda: T.RandomGamma("x"), "gamma"),
        (lambda: T.RandomLowResolution((0.5, 2)), "scale"),
        (lambda: T.Clip(2, 1), "low"),
        (lambda: T.Clip("a", 1), "low"),
        (lambda: T.RandAugment(magnitude=31), "magnitude"),
        (lambda: T.RandAugment(1.5), "num_ops"),
        (lambda: T.TrivialAugmentWide(filter="lanczos"), "filter"),
        (lambda: T.TimmRandAugment("augmix-m5"), "config"),
        (lambda: T.TimmRandAugment("rand-m9-t3a"), "config"),
        (lambda: T.RandomErasing(value="pixel"), "value"),
        (lambda: T.RandomAffine(-1), "degrees"),
        (lambda: T.RandomAffine(1, 0.1), "translate"),
        (lambda: T.RandomAffine(1, scale=(0, 1)), "scale"),
        (lambda: T.RandomAffine(1, shear=90), "shear"),
        (lambda: T.MixUp(0), "^MixUp: alpha"),
        (lambda: T.Normalize(np.nan, 1), "^Normalize: mean"),
        (lambda: T.Normalize(0, np.inf), "finite"),
        (lambda: T.RandomErasing(value=()), "^RandomErasing: value"),
        (lambda: T.RandomResizedCrop(224, 224), "^RandomResizedCrop: scale"),
        (lambda: T.RandomFlip(np.array([1, 0])), "^RandomFlip: horizontal"),
        (lambda: T.RandomApply([]), "at least one"),
        (lambda: T.RandomChoice([T.Clip(0, 1)], [1, 2]), "weight"),
        (lambda: T.RandomChoice([T.MixUp(), T.Clip(0, 1)]), "whole batch"),
        (lambda: T.Views({"a": []}), "named views"),
        (lambda: T.ScaleJitter(0), "target_size"),
        (lambda: T.ScaleJitter(9, (2, 1)), "scale_range"),
        (lambda: T.RandomResize(9, 9), "max_size"),
        (lambda: T.RandomResize(1.5, 9), "min_size"),
        (T.Pad, "size or a multiple"),
        (lambda: T.Pad((1, 2, 3, 4)), "size"),
        (lambda: T.Pad(multiple=0), "multiple"),
        (lambda: T.ConvertBoxes("XYWH"), "xyxy"),
        (lambda: T.Resize(0), "^Resize: size"),
        (lambda: T.Resize((1, 2, 3, 4)), "size"),
        (lambda: T.Resize(8, max_size=8), "max_size"),
        (lambda: T.RandomCrop(2.5), "size"),
        (lambda: T.RandomCrop({"C": 1}), "sizes by axis"),
        (lambda: T.CenterCrop(4, fill="black"), "fill"),
        (lambda: T.RandomFlip(0.5), "always one half"),
        (lambda: T.RandomFlip(pairs=[(0, 1), (1, 2)]), "no point twice"),
        (lambda: T.Normalize(0, 0), "zero"),
        (lambda: T.Standardize((5, 5)), "percentiles"),
        (lambda: T.Cast("uint8"), "by field"),
        (lambda: T.Cast({"image": "text"}), "numeric"),
        (lambda: T.DropBoxes(fields="score"), "list of names"),
        (lambda: T.Views(2), "comes with transforms"),
        (lambda: T.RandomApply([T.RandomFlip]), "called as"),
        (lambda: T.Albumentations(len), "takes a Compose"),
        (lambda: T.Torchvision(3), "one transform"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(make, name):
    with pytest.raises(UsageError, match=name):
        make()
