"""Values as users' functions leave them, at the limits of their types, and missing ones."""

import numpy as np
import pytest
import tifffile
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
    Normalize,
    RandomFlip,
    Resize,
    Standardize,
    Views,
)
from converters import convert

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


HEIGHTS = np.random.default_rng(0).integers(900, 1000, (24, 24)).astype(np.int16)
IS_GAP = np.add.outer(np.arange(24) < 8, np.arange(24) >= 20)


def loaded(tmp_path, steps, dtype="int16", nodata=-9999):
    image = np.where(IS_GAP, np.nan if nodata is None else nodata, HEIGHTS).astype(dtype)
    path = write(tmp_path / "store.h5", [{"image": image}], {"image": Field(dtype, (24, 24), nodata=nodata)}, mode="w")
    return next(iter(Loader(path, transforms=steps)))["image"][0].squeeze()


@pytest.mark.parametrize("percentiles", [None, (5, 95)])
@pytest.mark.parametrize(("dtype", "nodata"), [("int16", -9999), ("float32", -3.4e38), ("float32", None)])
def test_standardize_takes_its_figures_from_the_measurements(tmp_path, percentiles, dtype, nodata):
    measured = HEIGHTS[~IS_GAP].astype(float)
    measured = measured.clip(*np.percentile(measured, percentiles or (0, 100)))
    found = loaded(tmp_path, [Standardize(percentiles)], dtype, nodata)
    np.testing.assert_allclose(found[~IS_GAP], (measured - measured.mean()) / measured.std(), atol=1e-5)
    np.testing.assert_array_equal(found[IS_GAP], np.nan if nodata is None else 0)


def test_standardize_leaves_an_image_of_nothing_but_gaps(tmp_path):
    assert np.isnan(Standardize()({"image": np.full((3, 3), np.nan)}, np.random.default_rng(0))["image"]).all()


@pytest.mark.parametrize("before", [[], [ChannelsFirst()], [Cast({"image": "float64"})], [lambda sample, rng: sample]])
def test_normalize_makes_nodata_zero(tmp_path, before):
    found = loaded(tmp_path, [*before, Normalize(950, 25)])
    np.testing.assert_array_equal(found, np.where(IS_GAP, 0, (np.float32(HEIGHTS) - 950) / 25))


def test_padding_with_nodata_is_nodata_too(tmp_path):
    found = loaded(tmp_path, [CenterCrop(28, fill=-9999), Normalize(950, 25)])
    np.testing.assert_array_equal(found, np.pad(np.where(IS_GAP, 0, (np.float32(HEIGHTS) - 950) / 25), 2))


@pytest.mark.parametrize("step", [Resize(6), Resize(48, filter="bicubic"), Letterbox(12)])
def test_resizing_blends_no_gap(tmp_path, step):
    found = loaded(tmp_path, [step])
    side = len(found)
    is_gap = np.add.outer(np.arange(side) < side // 3, np.arange(side) >= side * 5 // 6)
    assert (found[is_gap] == -9999).all() and (abs(found[~is_gap] - 950) < 75).all()
    np.testing.assert_array_equal(loaded(tmp_path, [step, Normalize(1, 1)]), np.where(is_gap, 0, found - 1))


def test_a_conversion_that_resizes_blends_no_gap(source, tmp_path):
    tifffile.imwrite(source / "a.tif", np.where(IS_GAP, -9999, HEIGHTS), extratags=[(42113, "s", 0, "-9999")])
    convert(source, tmp_path / "whole.h5")
    for number, each in enumerate([source, tmp_path / "whole.h5"]):
        convert(each, tmp_path / f"{number}.h5", resize=6)
        found = chunkstore.open(tmp_path / f"{number}.h5")[0]["image"]
        assert (found[:2] == -9999).all() and (found[:, 5] == -9999).all() and (abs(found[2:, :5] - 950) < 50).all()
