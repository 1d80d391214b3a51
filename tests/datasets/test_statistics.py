"""`Dataset.statistics`, and the accumulator under it, against numpy."""

import json
import tracemalloc

import h5py
import numpy as np
import pytest
from samples import write

import chunkstore
from chunkstore import ChunkstoreError, Field
from chunkstore.core import with_metadata
from chunkstore.fields import Summary

PERCENTS = (0, 0.5, 50, 99.5, 100)


def assert_figures(found, values, rtol=1e-12):
    """`values` has a column for each channel."""
    values = values.astype(float)
    for key in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(found[key], getattr(np, f"nan{key}")(values, axis=0), rtol=1e-10)
    np.testing.assert_allclose(found["percentiles"], np.nanpercentile(values, PERCENTS, axis=0), rtol=rtol)


def scans(dtype="int16", nodata=None):
    rng = np.random.default_rng(0)
    shapes = [(9, 30, 41), (20, 70, 66), (3, 8, 8)]
    samples = [
        {"image": rng.normal([90, -300], [20, 400], (*shape, 2)).astype(dtype), "mask": rng.integers(0, 3, shape, "u1")}
        for shape in shapes
    ]
    fields = {
        "image": Field(dtype, (None, None, None, 2), axes="ZYXC", nodata=nodata),
        "mask": Field("uint8", (None,) * 3, axes="ZYX", classes=["air", "liver", "tumour"]),
    }
    return samples, fields


@pytest.mark.parametrize("dtype", ["int16", "int64", "float16", "float32"])
@pytest.mark.one_backend
def test_the_figures_are_numpys_by_channel_and_under_a_mask(store_path, dtype):
    samples, fields = scans(dtype)
    dataset = chunkstore.open(write(store_path, samples, fields))
    everything = np.concatenate([each["image"].reshape(-1, 2) for each in samples])
    assert_figures(dataset.statistics("image", PERCENTS), everything)
    marked = np.concatenate([samples[at]["image"][samples[at]["mask"] > 0] for at in (2, 0, 2)])
    joined = chunkstore.concat([dataset.subset([2, 0]), dataset.subset([2])])
    assert_figures(joined.statistics("image", PERCENTS, where="mask"), marked)
    assert dataset.statistics()["percentiles"].shape == (0, 2)


@pytest.mark.one_backend
def test_nan_infinities_and_nodata_are_left_out(store_path):
    samples, fields = scans("float32", -9999)
    image = samples[0]["image"]
    image[0], image[1, :, :, 0], image[2, 0] = np.nan, -9999, np.inf
    found = chunkstore.open(write(store_path, samples[:1], fields)).statistics("image", PERCENTS)
    assert_figures(found, np.where(np.isinf(image) | (image == -9999), np.nan, image).reshape(-1, 2))


def test_a_mask_is_matched_to_its_image_by_the_names_of_their_axes(tmp_path):
    rng = np.random.default_rng(0)
    image, planes = rng.integers(0, 99, (2, 3, 5, 6)), rng.random((4, 6, 5)) < 0.2
    fields = {"image": Field("int64", image.shape, axes="CTYX"), "mask": Field("bool", planes.shape, axes="NXY")}
    dataset = chunkstore.open(write(tmp_path / "store.h5", [{"image": image, "mask": planes}], fields))
    assert_figures(dataset.statistics("image", PERCENTS, "mask"), image[..., planes.any(axis=0).T].reshape(2, -1).T)


def test_labels_leave_out_missing_values_and_may_be_chosen_by_a_flag(tmp_path):
    columns = {"age": np.array([0, 30, 50, 70]), "age.valid": np.arange(4) > 0, "is_ill": np.arange(4) > 1}
    dataset = chunkstore.open(write(tmp_path / "store.h5", columns))
    assert dataset.statistics("age")["mean"] == 50 and dataset.statistics("age", where="is_ill")["mean"] == 60


def test_a_large_scan_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("chunkstore.core.pieces.PIECE_BYTES", 1 << 20)
    monkeypatch.setattr("chunkstore.fields.summary.STEP_VALUES", 1 << 16)
    image = np.resize(np.arange(-500, 503, dtype=np.int16), (80, 400, 400))
    sample = {"image": image, "mask": (image > 0).view(np.uint8)}
    fields = {name: Field(value.dtype, image.shape, axes="ZYX") for name, value in sample.items()}
    dataset = chunkstore.open(write(tmp_path / "store.h5", [sample], fields, compression="lz4"))
    monkeypatch.setattr("chunkstore.datasets.statistics.RUN_BYTES", 1 << 20)
    tracemalloc.start()
    found, (_, peak) = dataset.statistics("image", PERCENTS, "mask"), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < image.nbytes / 2
    assert_figures(found, image[image > 0][:, None])


@pytest.mark.parametrize("kind", ["normal", "offset", "outliers", "wide"])
def test_percentiles_of_many_floats_are_within_the_stated_error_in_any_order(kind):
    rng = np.random.default_rng(0)
    values = rng.normal(size=700_000)
    values = {"normal": values, "offset": 1e9 + values, "outliers": np.append(values, [-1e30, 1e30])}.get(
        kind, np.sign(values) * 10 ** rng.uniform(-37, 37, len(values))
    )
    whole, merged = (Summary(1, values.dtype, has_histograms=True) for _ in range(2))
    whole.add(values)
    for part in np.array_split(np.sort(values)[::-1], 3):
        summary = Summary(1, values.dtype, has_histograms=True)
        summary.add(part)
        merged.merge(summary)
    found = whole.figures(PERCENTS)["percentiles"][:, 0]
    np.testing.assert_array_equal(found, merged.figures(PERCENTS)["percentiles"][:, 0])
    np.testing.assert_allclose(found, np.percentile(values, PERCENTS), rtol=1e-12 if kind == "offset" else 0.002)


def test_what_has_no_statistics_is_refused(tmp_path):
    samples = [{"image": np.ones((4, 5)), "mask": np.zeros((4, 5), "u1"), "small": np.ones((2, 5)), "name": "a"}]
    dataset = chunkstore.open(write(tmp_path / "store.h5", samples))
    for arguments, message in (
        ({"where": "mask"}, "no values where 'mask'"),
        ({"where": "small"}, "its mask is"),
        ({"where": np.ones((4, 5))}, "names of fields"),
        ({"name": "name"}, "real numbers"),
        ({"name": "absent"}, "absent"),
        ({"percentiles": (1, 101)}, "0 to 100"),
    ):
        with pytest.raises(ChunkstoreError, match=message):
            dataset.statistics(**arguments)


def test_inspect_gives_percentiles_voxel_counts_and_the_median_spacing(tmp_path, cli):
    samples, fields = scans()
    spacings = [[5, 0.7, 0.7], [1, 0.9, 0.8], [2.5, np.nan, 0.5]]
    samples = [sample | {"spacing": np.array(each)} for sample, each in zip(samples, spacings, strict=True)]
    fields["spacing"] = with_metadata(Field("float64", (3,), "other"), geometry="spacing")
    printed = cli("inspect", write(tmp_path / "store.h5", samples, fields), "--stats", "--json").out
    stats = {name: field["stats"] for name, field in json.loads(printed)["fields"].items()}
    values = np.concatenate([each["image"].reshape(-1, 2) for each in samples])
    np.testing.assert_allclose(stats["image"]["percentiles"]["99.5"], np.percentile(values, 99.5, axis=0))
    counts = sum(np.bincount(each["mask"].ravel()) for each in samples)
    assert stats["mask"]["class_counts"] == dict(zip(["air", "liver", "tumour"], counts, strict=True))
    assert stats["spacing"]["median_spacing"] == pytest.approx([2.5, 0.8, 0.7])


def test_a_mask_without_named_axes_lies_over_all_but_the_channels(tmp_path):
    rng = np.random.default_rng(0)
    image, mask = rng.random((3, 2, 5, 6, 7)), rng.integers(0, 2, (3, 5, 6, 7))
    with h5py.File(tmp_path / "scans.h5", "w") as file:
        file["image"], file["mask"] = image, mask
    figures = chunkstore.open(tmp_path / "scans.h5", axes={"image": "CZYX"}).statistics(where="mask")
    np.testing.assert_allclose(figures["mean"], image.swapaxes(0, 1)[:, mask > 0].mean(axis=1))
