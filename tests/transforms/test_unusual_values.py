"""Values as users' functions leave them, and at the limits of their types."""

import numpy as np
import pytest
from PIL import Image
from samples import assert_same, write

import chunkstore
from chunkstore import ChunkstoreError, DataError, Field, Loader
from chunkstore.transforms import (
    Cast,
    CenterCrop,
    ChannelsFirst,
    DropBoxes,
    InstanceMasks,
    Letterbox,
    RandomFlip,
    Resize,
    Standardize,
    Views,
)

torch = pytest.importorskip("torch")

IMAGE = np.arange(8 * 12 * 3).reshape(8, 12, 3).astype(np.uint8)
FLOATS = np.random.default_rng(0).normal(0, 99, (4, 5, 6)).astype(np.float32)
BOXES = [[1.0, 2.0, 3.0, 4.0], [9.0, 0.0, 2.0, 2.0]]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("back", [False, True])
def test_what_a_function_leaves_as_lists_or_as_pillows_still_moves(tmp_path, back):
    fields = {"image": Field("uint8", (8, 12, 3)), "mask": Field("uint8", (8, 12)), "boxes": Field("f8", (None, 4))}
    samples = [{"image": IMAGE, "mask": IMAGE[..., 0], "boxes": np.array(BOXES)[:count]} for count in (2, 0, 1) * 3]
    path = write(tmp_path / "store.h5", samples, fields)

    def loosen(sample, rng):
        images = {name: Image.fromarray(sample[name]) for name in ("image", "mask")}
        return images | {"boxes": sample["boxes"].tolist()}

    def tighten(sample, rng):
        return {name: np.asarray(value) for name, value in sample.items()} | {
            "boxes": np.reshape(sample["boxes"], (-1, 4))
        }

    steps = [RandomFlip(), CenterCrop(6), DropBoxes()]
    found, expected = (
        next(iter(Loader(path, 9, transforms=first + steps, ragged="pad")))
        for first in ([loosen] + [tighten] * back, [])
    )
    assert_same({name: found[name] for name in expected}, expected)


def test_a_direct_call_takes_boxes_in_a_list(rng):
    assert Resize(16)({"image": IMAGE, "boxes": BOXES}, rng)["boxes"].tolist() == [[2, 4, 6, 8], [18, 0, 4, 4]]
    with pytest.raises(DataError, match="field 'boxes' has the role 'boxes', but"):
        Resize(16)({"image": IMAGE, "boxes": [{"x": 1}]}, rng)


def test_boxes_in_json_are_refused_until_a_function_makes_an_array_of_them(tmp_path):
    fields = {"image": Field("uint8", (8, 12, 3)), "boxes": Field("json")}
    dataset = chunkstore.open(write(tmp_path / "store.h5", [{"image": IMAGE, "boxes": BOXES}], fields))
    with pytest.raises(DataError, match="would move without 'boxes'"):
        dataset.with_transforms([Resize(16)])[0]
    steps = [lambda sample, rng: sample | {"boxes": np.array(sample["boxes"])}, Resize(16)]
    assert dataset.with_transforms(steps)[0]["boxes"][0].tolist() == [2, 4, 6, 8]


def test_boxes_never_wrap_around_in_their_dtype(rng):
    sample = {"image": np.zeros((200, 200), np.uint8), "boxes": np.uint8([[150, 0, 2, 2]])}
    with pytest.raises(DataError, match=r"300\.0 does not fit uint8.*put Cast"):
        Resize(400)(sample, rng)
    assert Resize(400)(Cast({"boxes": "float32"})(sample, rng), rng)["boxes"].tolist() == [[300, 0, 4, 4]]


@pytest.fixture
def outlined(tmp_path):
    samples = [{"image": IMAGE, "segmentation": [[[0, 0, 2, 0, 2, 2, 0, 2]]] * count} for count in (1, 2)]
    fields = {"image": Field("uint8", (8, 12, 3)), "segmentation": Field("json")}
    return chunkstore.open(write(tmp_path / "store.h5", samples, fields))


def test_the_masks_of_objects_take_a_fill_only_by_name(outlined):
    steps = [InstanceMasks(), Letterbox(12, fill=114)]
    batch = next(iter(Loader(outlined, 2, transforms=steps, ragged="pad", fill=114)))
    assert (batch["image"][0, 0, 0, 0], batch["masks"].sum()) == (114, 12)
    assert outlined.with_transforms([InstanceMasks(), Letterbox(12, fill={"masks": 9})])[0]["masks"].max() == 9


def test_views_of_views_stay_apart_in_direct_calls(rng):
    sample = Views(4, [])(Views(2, [])({"image": IMAGE}, rng), rng)
    assert ChannelsFirst()(sample, rng)["image"].shape == (4, 2, 3, 8, 12)
    sample["image"][0] //= 2
    np.testing.assert_allclose(Standardize()(sample, rng)["image"].mean(axis=(2, 3)), 0, atol=1e-6)


def test_a_collate_fn_cannot_end_the_epoch_unnoticed(outlined):
    with pytest.raises(DataError, match="collate_fn raised StopIteration"):
        list(Loader(outlined, collate_fn=lambda samples: next(iter(()))))


@pytest.fixture(scope="module")
def floats_path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("halves") / "store.h5", {"image": FLOATS})


def in_bfloat16(sample, rng):
    return {"image": torch.from_numpy(sample["image"]).bfloat16()}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", torch.bfloat16])
def test_floats_are_rounded_as_torch_rounds_them(floats_path, dtype):
    (batch,) = Loader(floats_path, 4, transforms=[Cast({"image": dtype})], to="torch")
    expected = torch.from_numpy(FLOATS).to(torch.float16 if dtype == "float16" else torch.bfloat16)
    torch.testing.assert_close(batch["image"], expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options", [{}, {"processes": True, "num_workers": 1}, {"ragged": {"image": "pad"}, "fill": 2}]
)
def test_a_function_may_return_bfloat16(floats_path, options):
    (batch,) = Loader(floats_path, 4, transforms=[in_bfloat16], to="torch", **options)
    torch.testing.assert_close(batch["image"], torch.from_numpy(FLOATS).bfloat16(), rtol=0, atol=0)


def test_bfloat16_can_be_cast_back(floats_path):
    (batch,) = Loader(floats_path, 4, transforms=[in_bfloat16, Cast({"image": "float32"}), ChannelsFirst()])
    np.testing.assert_array_equal(batch["image"][:, 0], torch.from_numpy(FLOATS).bfloat16().float())


@pytest.mark.parametrize(("value", "dtype"), [(np.int16(257), "bfloat16"), (3.4e38, "bfloat16"), (7e4, "float16")])
def test_integers_are_not_rounded_and_nothing_overflows(value, dtype):
    with pytest.raises(ChunkstoreError, match=f"does not fit {dtype}"):
        Cast({"x": dtype})({"x": np.array([0, value])}, None)


def test_built_ins_after_bfloat16_are_refused(floats_path):
    with pytest.raises(ChunkstoreError, match="not bfloat16"):
        list(Loader(floats_path, 4, transforms=[Cast({"image": "bfloat16"}), ChannelsFirst()]))
