"""NaN and a field's `nodata` are no measurements: they are left out of figures, and never blended."""

import numpy as np
import pytest
import tifffile
from samples import write

import chunkstore
from chunkstore import Field, Loader
from chunkstore.transforms import Cast, CenterCrop, ChannelsFirst, Letterbox, Normalize, Resize, Standardize
from converters import convert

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
