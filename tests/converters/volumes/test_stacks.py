"""Arrays within files, and the voxel sizes of TIFF stacks."""

import re

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from samples import assert_same, column, read_all

import chunkstore
from chunkstore import DataError, UsageError
from converters import convert

RAW = np.arange(5 * 6 * 8, dtype="float64").reshape(5, 6, 8)
LABEL = (RAW % 3).astype("uint8")


def test_real_hdf5_files_are_a_sample_each(shared, store_path):
    folder = shared / "volumes/per-sample-h5/plant-seg"
    convert(folder, store_path, image="image={case}.h5::raw", mask="mask={case}.h5::/label")
    assert column(store_path, "path") == ["train/1135_mini.h5", "train/1136_mini.h5", "val/1137_mini.h5"]
    for sample in read_all(store_path):
        with h5py.File(folder / sample["path"]) as file:
            assert_same([sample["image"], sample["mask"]], [file["raw"][...], file["label"][...]])
    with chunkstore.open(store_path) as dataset:
        assert dataset.fields["image"].axes == "ZYX"


def save_zarr(path):
    group = zarr.open_group(path, mode="w")
    group["raw"], group["truth/label"] = RAW, LABEL


def save_mat(path):
    pytest.importorskip("scipy.io").savemat(path, {"raw": RAW, "truth": {"label": LABEL}}, do_compression=True)


def save_mat_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values, kind in [("raw", RAW, b"double"), ("truth/label", LABEL, b"uint8")]:
            file.create_dataset(name, data=values.T).attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        (".zarr", save_zarr),
        (".mat", save_mat),
        (".mat", save_mat_73),
        (".npz", lambda path: np.savez_compressed(path, **{"raw": RAW, "truth/label": LABEL})),
    ],
)
def test_every_kind_of_holder_gives_its_arrays(source, store_path, caplog, suffix, save):
    for case in "ab":
        save(source / f"{case}{suffix}")
    with pytest.raises(DataError, match=r"no array 'image', but has 'raw'"):
        convert(source, store_path, image=f"image={{case}}{suffix}::image")
    convert(source, store_path, image=f"image={{case}}{suffix}::raw", mask=f"mask={{case}}{suffix}::truth/label")
    assert_same(read_all(store_path)[1], {"image": RAW, "mask": LABEL, "case": "b", "path": f"b{suffix}"})
    assert not caplog.messages


def test_errors_lead_to_the_pattern_and_bad_holders_can_be_left_out(source, tmp_path):
    with h5py.File(source / "a.h5", "w") as file:
        file["raw"] = RAW
    with h5py.File(source / "b.h5", "w") as file:
        file["raw"] = h5py.ExternalLink("absent.h5", "raw")
    (source / "c.h5").write_bytes((source / "a.h5").read_bytes()[:-9])
    with pytest.raises(UsageError, match="::raw"):
        convert(source, tmp_path / "out.h5", image="image={case}.h5")
    with pytest.raises(DataError) as error:
        convert(source, tmp_path / "out.h5")
    (pattern,) = re.findall("--image '(.*)ARRAY'", str(error.value))
    convert(source, tmp_path / "out.h5", image=pattern + "raw", skip_bad=True)
    assert column(tmp_path / "out.h5", "path") == ["a.h5"]


OME = {"axes": "ZYX", "PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}


@pytest.mark.parametrize(
    ("written", "spacing"),
    [
        ({"ome": True, "metadata": OME}, [2, 0.5, 0.25]),
        (
            {"imagej": True, "resolution": (4, 2), "metadata": {"axes": "ZYX", "spacing": 2, "unit": "um"}},
            [2, 0.5, 0.25],
        ),
        ({"imagej": True, "resolution": (4, 2), "metadata": {"axes": "ZYX", "unit": "\\u00B5m"}}, [1, 0.5, 0.25]),
        ({"imagej": True, "resolution": (4, 2), "metadata": {"axes": "TYX", "unit": "um"}}, None),
        ({"imagej": True, "metadata": {"axes": "ZYX"}}, None),
        ({"ome": True, "metadata": {"axes": "ZYX"}}, None),
        ({"resolution": (4, 2)}, None),
    ],
)
def test_a_tiff_stack_gives_the_voxel_size_that_it_states(source, tmp_path, caplog, written, spacing):
    tifffile.imwrite(source / "a.tif", LABEL, **written)
    convert(source, tmp_path / "a.h5")
    stated = {"spacing": np.array(spacing, float)} if spacing else {}
    assert_same(read_all(tmp_path / "a.h5"), [{"image": LABEL, "path": "a.tif", **stated}])
    assert not caplog.messages


def test_spacing_resamples_a_stack_with_a_mask_that_states_none(source, store_path):
    pytest.importorskip("scipy")
    tifffile.imwrite(source / "a.tif", RAW, ome=True, metadata=OME)
    tifffile.imwrite(source / "a.tiff", LABEL)
    convert(source, store_path, image="image={n}.tif", mask="mask={n}.tiff", spacing="1,0.5,0.25")
    (sample,) = read_all(store_path)
    assert_same([sample["mask"], sample["spacing"].tolist()], [LABEL.repeat(2, 0), [1.0, 0.5, 0.25]])
    np.testing.assert_allclose(sample["image"][1], 0.75 * RAW[0] + 0.25 * RAW[1])
    with pytest.raises(DataError, match="which way it lies"):
        convert(source, store_path, image="image={n}.tif", orient="RAS", overwrite=True)
    with pytest.raises(DataError, match="no voxel size"):
        convert(source, store_path, image="image={n}.tiff", spacing="1,1,1", overwrite=True)


def test_a_slide_is_a_tiff(shared, tmp_path):
    folder = shared / "volumes/pyramids/cmu-slide"
    convert(folder, tmp_path / "a.h5")
    assert_same(read_all(tmp_path / "a.h5")[0]["image"], tifffile.imread(next(folder.glob("*.svs"))))
