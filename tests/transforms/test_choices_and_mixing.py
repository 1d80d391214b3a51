"""RandomApply, RandomChoice, MixUp, CutMix and named views."""

import imagecodecs
import numpy as np
import pytest
import simplejpeg
from samples import write

import chunkstore
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore import transforms as T

COUNT = 6
IMAGES = np.random.default_rng(0).integers(0, 256, (COUNT, 20, 30, 3), np.uint8)
LABELS = np.array([0, 1, 2, 3, 1, 0])
FIELDS = {"image": Field("uint8", (20, 30, 3)), "label": Field("int64", classes=list("abcd"))}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    samples = [{"image": image, "label": label} for image, label in zip(IMAGES, LABELS, strict=True)]
    return chunkstore.open(write(tmp_path_factory.mktemp("mixing") / "store.h5", samples, FIELDS))


def first_batch(dataset, transforms, size=COUNT, **options):
    return next(iter(Loader(dataset, size, seed=0, transforms=transforms, **options)))


def add_one(sample, rng):
    return sample | {"image": sample["image"] + 1}


@pytest.mark.parametrize("last", [T.Clip(0, 9), add_one], ids=["built-in", "function"])
def test_choices_are_drawn_for_each_sample_with_their_probabilities(dataset, last):
    def fill(value):
        return T.Clip(value, value) if last is not add_one else lambda sample, rng: {"image": np.full((1, 1, 3), value)}

    steps = [fill(0), T.RandomApply([fill(1), T.RandomChoice([fill(2), [fill(3), last]], [1, 3])], 0.8)]
    _, counts = np.unique(first_batch(dataset.repeat(200), steps, 1200)["image"][:, 0, 0, 0], return_counts=True)
    assert counts / 1200 == pytest.approx([0.2, 0.2, 0.6], abs=0.04)


def test_a_branch_may_crop_what_only_it_has_made_large_enough(tmp_path):
    path = write(tmp_path / "store.h5", [{"image": image, "boxes": np.array([[3.0, 2, 9, 8]])} for image in IMAGES])
    either = T.RandomChoice([T.RandomFlip(False), [T.Resize(60), T.RandomCrop((60, 90))]])
    batch = first_batch(chunkstore.open(path).repeat(4), [either], 24, ragged="list")
    found = {(image.shape, *boxes[0]) for image, boxes in zip(batch["image"], batch["boxes"], strict=True)}
    assert found == {((20, 30, 3), 3, 2, 9, 8), ((60, 90, 3), 9, 6, 27, 24)}


@pytest.mark.parametrize("before", [[T.Normalize(9, 50), T.ChannelsFirst()], [T.Cast({"image": "f2"})], [], [add_one]])
def test_mixup_blends_images_and_labels_with_one_weight(dataset, before):
    plain, mixed = first_batch(dataset, before)["image"], first_batch(dataset, [*before, T.MixUp(4)])
    weight, one_hot = float(mixed["label"][1, 1]), np.eye(4)[LABELS]
    assert 0.05 < weight < 0.95 and (mixed["label"].dtype, mixed["image"].dtype) == (np.float32, plain.dtype)
    np.testing.assert_allclose(mixed["label"], weight * one_hot + (1 - weight) * np.roll(one_hot, 1, 0), atol=1e-6)
    expected = weight * plain.astype(float) + (1 - weight) * np.roll(plain, 1, 0).astype(float)
    np.testing.assert_allclose(mixed["image"], expected, atol={1: 0.501, 2: 0.07, 4: 1e-5}[plain.itemsize])


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_weights_are_drawn_as_torchvision_draws_them(torchvision, dataset, name):
    import torch
    from scipy import stats

    torch.manual_seed(0)
    theirs = getattr(torchvision.transforms.v2, name)(alpha=0.8, num_classes=2)
    expected = [float(theirs(torch.zeros(2, 1, 20, 30), torch.arange(2))[1][0, 0]) for _ in range(200)]
    pairs = Loader(dataset.subset([0, 1] * 200), 2, seed=0, transforms=[getattr(T, name)(0.8)], num_workers=0)
    found = [batch["label"][0, 0] for batch in pairs]
    assert stats.ks_2samp(np.round(found, 5), np.round(expected, 5), method="asymp").pvalue > 0.001


def test_one_mixer_is_chosen_for_each_batch_and_labels_are_shares_even_unmixed(dataset):
    steps = [T.RandomApply([T.RandomChoice([T.MixUp(9), T.CutMix(9)])], 0.7), T.Cast({"image": "float16"})]
    kinds = set()
    for batch in Loader(dataset.subset(np.tile(np.arange(COUNT), 30)), COUNT, seed=0, transforms=steps):
        is_own, is_other = ((batch["image"] == each).all(axis=(0, 3)) for each in (IMAGES, np.roll(IMAGES, 1, 0)))
        kinds.add(kind := "neither" if is_own.all() else "cut" if (is_own | is_other).all() else "blend")
        assert batch["image"].dtype == np.float16 and batch["label"].sum(axis=1) == pytest.approx(1)
        assert kind == "blend" or batch["label"][1, 1] == pytest.approx(is_own.mean())
    assert kinds == {"neither", "cut", "blend"}


@pytest.mark.parametrize("dtypes", [{"image": "bfloat16"}, {"image": "float32", "label": "float32"}], ids=str)
def test_a_cast_may_come_before_mixing_or_after_it(dataset, dtypes):
    steps = [T.Normalize(9, 99), T.MixUp(4), T.Cast(dtypes)]
    after, before = first_batch(dataset, steps), first_batch(dataset, [steps[0], steps[2], steps[1]])
    assert before["image"].dtype == after["image"].dtype
    for name in FIELDS:
        np.testing.assert_allclose(before[name].astype(float), after[name].astype(float), atol=0.02)


def test_mixing_leaves_a_preloaded_store_as_it_was(dataset):
    loader = Loader(dataset, COUNT, seed=0, preload=True, transforms=[T.CutMix(9), T.MixUp(9)])
    (first,) = (batch["image"].copy() for batch in loader)
    loader.set_epoch(0)
    np.testing.assert_array_equal(first, next(iter(loader))["image"])


@pytest.mark.parametrize(
    ("sample", "steps", "message"),
    [
        ({"label": 1}, [T.MixUp()], "needs num_classes"),
        ({"label": -1}, [T.MixUp(num_classes=3)], "is -1 in sample 0"),
        ({"label": 1, "mask": IMAGES[0, ..., 0]}, [T.CutMix(num_classes=3)], "cannot mix field 'mask'"),
        ({"label": 1, "boxes": np.ones((1, 4))}, [T.CutMix(num_classes=3)], "cannot mix field 'boxes'"),
        ({"age": 1}, [T.MixUp(num_classes=3)], "the one label"),
        ({"label": 1}, [T.Views(2, []), T.MixUp(num_classes=3)], "cannot follow Views"),
    ],
)
def test_what_cannot_be_mixed_is_refused(tmp_path, sample, steps, message):
    with pytest.raises(ChunkstoreError, match=message):
        first_batch(write(tmp_path / "store.h5", [sample | {"image": IMAGES[0]}]), steps)


@pytest.mark.parametrize("more", [[], [lambda sample, rng: sample]], ids=["built-in", "function"])
def test_named_views_have_their_own_transforms_and_share_the_later_ones(dataset, more):
    first, second, small = [T.CenterCrop(10)], [T.CenterCrop(10), T.Clip(7, 7), *more], T.RandomCrop(4)
    steps = [
        T.Views({"global": [first, second], "local": [small] * 8}),
        T.RandomFlip(),
        T.Normalize(7, 1),
        T.ChannelsFirst(),
    ]
    batch = first_batch(dataset, steps)
    assert {name: each.shape for name, each in batch.items()} == {
        "image.global": (COUNT, 2, 3, 10, 10),
        "image.local": (COUNT, 8, 3, 4, 4),
        "label": (COUNT,),
    }
    middles = np.moveaxis(IMAGES[:, 5:15, 10:20], 3, 1) - 7.0
    np.testing.assert_array_equal(np.sort(batch["image.global"][:, 0]), np.sort(middles))
    assert not batch["image.global"][:, 1].any() and len({each.tobytes() for each in batch["image.local"][0]}) == 8
    np.testing.assert_array_equal(
        first_batch(dataset, steps, 2, num_workers=0)["image.local"], batch["image.local"][:2]
    )


def test_named_views_move_their_own_masks_and_boxes(tmp_path):
    path = write(
        tmp_path / "store.h5", [{"image": IMAGES[0], "mask": IMAGES[0, ..., 0], "boxes": np.array([[12.0, 9, 2, 2]])}]
    )
    batch = first_batch(
        path, [T.Views({"a": [T.CenterCrop(10), [T.CenterCrop(20), T.Resize(10)]], "b": [T.CenterCrop(2)]})]
    )
    assert batch["boxes.a"].tolist() == [[[[2, 4, 2, 2]], [[3.5, 4.5, 1, 1]]]]
    assert batch["boxes.b.visible"].tolist() == [[[False]]]
    np.testing.assert_array_equal(batch["mask.b"], batch["image.b"][..., 0])


@pytest.mark.parametrize(("name", "dtypes"), [("image", ["f2", "f2"]), ("image.b", ["u1", "f2"])])
def test_a_cast_after_named_views_names_all_of_them_or_one(dataset, name, dtypes):
    batch = first_batch(dataset, [T.Views({"a": [T.RandomFlip()], "b": [T.RandomFlip()]}), T.Cast({name: "f2"})])
    assert [batch["image.a"].dtype, batch["image.b"].dtype] == dtypes


def test_views_that_differ_slightly_stay_apart_whatever_numpy_prints(dataset):
    with np.printoptions(precision=1, suppress=True):
        batch = first_batch(dataset, [T.Views({"a": [T.Normalize(0, 0.01), T.Normalize(0, 0.02)]})])
    np.testing.assert_allclose(batch["image.a"][:, 0], 2 * batch["image.a"][:, 1])


def test_views_of_one_name_have_one_size(dataset):
    with pytest.raises(ChunkstoreError, match="a name of its own"):
        first_batch(dataset, [T.Views({"a": [T.CenterCrop(4), T.CenterCrop(5)]})])


def test_named_views_decode_a_jpeg_once(tmp_path, monkeypatch):
    fields = {"image": Field("uint8", (None, None, 3), encoded=True)}
    path = write(tmp_path / "store.h5", [{"image": simplejpeg.encode_jpeg(each)} for each in IMAGES], fields)
    loader = Loader(
        path, COUNT, transforms=[T.Views({"a": [T.RandomCrop(9)] * 2, "b": [T.RandomCrop(4)] * 3})], num_workers=0
    )
    list(loader)
    calls, decode = [], imagecodecs.jpeg8_decode
    monkeypatch.setattr(imagecodecs, "jpeg8_decode", lambda *given, **more: calls.append(1) or decode(*given, **more))
    list(loader)
    assert len(calls) == COUNT


def test_named_views_cannot_differ_in_a_field_that_they_share(tmp_path):
    sample = {"image": IMAGES[0], "boxes": np.array([[0.0, 0, 2, 2], [14, 9, 2, 2]]), "labels": np.array([7, 8])}
    path = write(tmp_path / "store.h5", [sample])
    views = {"all": [[]], "middle": [[T.CenterCrop(4), T.DropBoxes()]]}
    with pytest.raises(ChunkstoreError, match="different values for field 'labels'; put those under a new name"):
        first_batch(path, [T.Views(views)])

    def rename(sample, rng):
        return {"kept" if name == "labels" else name: value for name, value in sample.items()}

    batch = first_batch(path, [T.Views(views), rename])
    assert (batch["kept.all"].tolist(), batch["kept.middle"].tolist()) == ([[[7, 8]]], [[[8]]])


def test_a_choice_may_be_between_torchvisions_mixers(torchvision, dataset):
    theirs = [T.Torchvision(getattr(torchvision.transforms.v2, name)(num_classes=4)) for name in ("MixUp", "CutMix")]
    expected = first_batch(dataset, [T.RandomChoice([T.MixUp(), T.CutMix()])])
    np.testing.assert_array_equal(first_batch(dataset, [T.RandomChoice(theirs)])["image"], expected["image"])


def test_a_choice_may_fit_a_bucket(dataset):
    batch = first_batch(dataset, [T.RandomChoice([T.FitBucket(), T.FitBucket(random=True)])], buckets=[(8, 8)])
    assert batch["image"].shape == (COUNT, 8, 8, 3)


def test_geometry_after_converted_boxes_is_refused_when_the_loader_is_built(tmp_path):
    path = write(tmp_path / "store.h5", [{"image": IMAGES[0], "boxes": np.ones((1, 4))}])
    with pytest.raises(ChunkstoreError, match=r"RandomFlip: field 'boxes'.*ConvertBoxes after"):
        Loader(path, transforms=[T.ConvertBoxes("XYXY"), T.RandomApply([T.RandomFlip()])])
