"""NIfTI files give nibabel's values, transposed, and their masks lie on their grids."""

import gzip
import itertools
import re
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import assert_same, column, read_all, save_images, save_json
from scans import AFFINE, itk_resampled, nibabel, noise, save_nifti, sitk

import chunkstore
from chunkstore import DataError, UsageError
from chunkstore.core import metadata_of
from chunkstore.formats import nifti_bytes
from converters import convert, run

PAIRED = {"image": "image={case}.nii.gz", "mask": "mask=masks/{case}.nii.gz"}


def only(source, store, **options):
    convert(source, store, overwrite=True, **options)
    (sample,) = read_all(store)
    return sample


@pytest.mark.parametrize(
    ("name", "dtype", "axes"),
    [
        ("functional.nii", "float64", "TZYX"),
        ("resampled_anat_moved.nii", "float32", "ZYX"),
        ("example4d.nii.gz", "int16", "TZYX"),
        ("example_nifti2.nii.gz", "int16", "TZYX"),
        ("standard.nii.gz", "uint8", "ZYX"),
    ],
)
def test_real_files_read_as_in_nibabel(shared, source, store_path, caplog, name, dtype, axes):
    image = nibabel.load(shutil.copy(shared / "volumes/nifti/nibabel" / name, source))
    sample = only(source, store_path)
    np.testing.assert_array_equal(sample["image"], image.get_fdata().T.astype(dtype), strict=True)
    np.testing.assert_array_equal(sample["affine"], image.affine, strict=True)
    np.testing.assert_allclose(sample["spacing"], image.header.get_zooms()[2::-1], 1e-6)
    with chunkstore.open(store_path) as dataset:
        assert dataset.fields["image"].axes == axes
        assert [metadata_of(dataset.fields[each]).geometry for each in ("affine", "spacing")] == ["affine", "spacing"]
    assert not caplog.messages


@pytest.mark.parametrize(
    ("stored", "slope", "intercept", "dtype"),
    [
        ("uint8", 0, 5, "uint8"),
        ("uint8", 1, -128, "int8"),
        ("uint8", 2, 0, "uint16"),
        ("uint16", 1, -1024, "int32"),
        ("int32", -3, 7, "int64"),
        ("int16", 0.5, 0, "float64"),
        ("float32", 2, 0, "float64"),
    ],
)
def test_the_dtype_follows_from_the_header(source, tmp_path, stored, slope, intercept, dtype):
    header = save_nifti(source / "a.nii", noise(dtype=stored, most=256)).header.copy()
    header["scl_slope"], header["scl_inter"], header["vox_offset"] = slope, intercept, 352
    (source / "a.nii").write_bytes(header.binaryblock + (source / "a.nii").read_bytes()[348:])
    assert_same(only(source, tmp_path / "a.h5")["image"], nibabel.load(source / "a.nii").get_fdata().T.astype(dtype))


def test_a_mask_in_any_orientation_is_turned_onto_its_image(source, store_path, caplog):
    mask = noise(dtype="float32", most=4)
    turns = list(itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)))
    for number, (order, flips) in enumerate(turns):
        save_nifti(source / f"{number}.nii.gz", noise())
        turned = nibabel.Nifti1Image(mask.T, AFFINE).as_reoriented(np.transpose([order, flips]))
        turned.set_qform(turned.affine, 1)
        turned.set_sform(np.eye(4), 0)
        (source / "masks").mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(turned.dataobj, None, turned.header), source / f"masks/{number}.nii.gz")
    convert(source, store_path, **PAIRED)
    assert_same([sample["mask"] for sample in read_all(store_path)], [mask] * 48)
    (note,) = caplog.messages
    assert "some masks (47," in note and "flipped" in note


@pytest.mark.parametrize("code", ["RAS", "lps", "SLP", "AIR"])
def test_orient_agrees_with_nibabel(source, tmp_path, code):
    affine = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.3, 0.2, 1.4)) @ AFFINE
    image = save_nifti(source / "a.nii.gz", noise((2, 5, 6, 8)), affine)
    save_nifti(source / "masks/a.nii.gz", noise((2, 5, 6, 8))[0], affine)
    turns = nibabel.orientations
    image = image.as_reoriented(turns.ornt_transform(turns.io_orientation(affine), turns.axcodes2ornt(code.upper())))
    sample = only(source, tmp_path / "a.h5", orient=code, **PAIRED)
    assert_same([sample["image"], sample["mask"]], [image.dataobj.T, image.dataobj.T[0]])
    np.testing.assert_allclose(sample["affine"], image.affine, atol=1e-5)
    np.testing.assert_allclose(sample["spacing"], image.header.get_zooms()[2::-1], 1e-6)


@pytest.mark.parametrize("angle", [0, 0.2])
def test_a_mask_on_another_grid_needs_spacing_which_agrees_with_itk(source, store_path, angle):
    other = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(angle) * [-0.65, -0.7, 2], [9.43, -16.1, 30.6])
    save_nifti(source / "a.nii.gz", noise(dtype="float32"))
    save_nifti(source / "masks/a.nii.gz", noise((4, 5, 4), "uint8", most=9), other)
    with pytest.raises(DataError, match=r"a\.nii\.gz: it lies on another grid.*--spacing 2,0\.75,0\.5.*--skip-bad"):
        convert(source, store_path, **PAIRED)
    for spacing, shape in [("2,0.75,0.5", (5, 6, 8)), ((1.3, 0.4, 0.7), (8, 11, 6))]:
        sample = only(source, store_path, spacing=spacing, **PAIRED)
        for name, path in [("image", "a.nii.gz"), ("mask", "masks/a.nii.gz")]:
            expected = itk_resampled(sitk.ReadImage(source / path), shape, sample["affine"], name == "mask")
            np.testing.assert_allclose(sample[name], expected, atol=0.01)
    np.testing.assert_allclose(sample["spacing"], spacing)
    np.testing.assert_allclose(sample["affine"] @ [2.5, 5, 3.5, 1], AFFINE @ [3.5, 2.5, 2, 1])


def test_a_mask_that_misses_its_image_is_never_resampled_to_nothing(source, tmp_path):
    save_nifti(source / "a.nii.gz", noise())
    save_nifti(source / "masks/a.nii.gz", noise(), np.eye(4))
    with pytest.raises(DataError, match="do not meet"):
        convert(source, tmp_path / "a.h5", spacing="1,1,1", **PAIRED)


def test_a_mask_that_states_no_place_follows_its_image_with_a_note(source, tmp_path, caplog):
    save_nifti(source / "a.nii.gz", noise())
    save_nifti(source / "masks/a.nii.gz", noise(), None)
    sample = only(source, tmp_path / "a.h5", orient="RAS", **PAIRED)
    assert_same([sample["image"], sample["mask"]], [noise()[..., ::-1]] * 2)
    assert "voxel for voxel" in caplog.text


def test_resize_keeps_the_affine_true_from_files_and_from_a_store(source, store_path, tmp_path, caplog):
    save_nifti(source / "a.nii", noise(dtype="float32"))
    sample = only(source, store_path, resize=(12, 24), filter="bilinear")
    expected = itk_resampled(sitk.ReadImage(source / "a.nii"), (5, 12, 24), sample["affine"], False)
    np.testing.assert_allclose(sample["image"], expected, atol=0.01)
    np.testing.assert_allclose(sample["spacing"], [2, 0.375, 0.5 / 3])
    convert(source, tmp_path / "whole.h5")
    assert_same(only(tmp_path / "whole.h5", store_path, resize=(12, 24), filter="bilinear"), sample)
    assert not caplog.messages


def test_an_nnunet_folder_converts_with_its_channels(source, store_path, caplog):
    for number, case in enumerate(["BraTS_1", "la"]):
        save_nifti(source / f"imagesTr/{case}_0000.nii.gz", noise((5 + number, 6, 8)))
        second = nibabel.Nifti1Image(noise((5 + number, 6, 8), seed=1).T, AFFINE)
        nibabel.save(second.as_reoriented([[2, -1], [0, 1], [1, 1]]), source / f"imagesTr/{case}_0001.nii.gz")
        save_nifti(source / f"labelsTr/{case}.nii.gz", noise((5 + number, 6, 8), "uint8", most=3))
    save_json(source / "dataset.json", {"channel_names": {"0": "T1", "1": "T2"}, "labels": {"a": 0}, "numTraining": 2})
    patterns = {"image": "image=imagesTr/{case}_{channel}.nii.gz", "mask": "mask=labelsTr/{case}.nii.gz"}
    convert(source, store_path, stack="channel=0000,0001", **patterns)
    assert column(store_path, "case") == ["BraTS_1", "la"]
    assert_same(read_all(store_path)[0]["image"], np.stack([noise(), noise(seed=1)], -1))
    assert len(caplog.messages) == 1


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


def flip_a_bit(path):
    data = bytearray(gzip.compress(gzip.decompress(path.read_bytes()), 0))
    data[-20] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("b", cut, "cut short"),
        ("b", flip_a_bit, "CRC"),
        ("b", lambda path: path.write_bytes(b""), "empty"),
        ("masks/b", lambda path: save_nifti(path, noise(dtype="float32") / 8), "fractional.*--image"),
        ("masks/b", lambda path: save_nifti(path, np.full((5, 6, 8), np.nan, "float32")), "fractional"),
        ("masks/b", lambda path: save_nifti(path, noise((5, 6, 7), "float32")), "another grid"),
    ],
)
def test_a_bad_case_is_named_and_can_be_left_out(source, store_path, name, spoil, message):
    for case, scale in zip("abc", (2, 1, 3), strict=True):
        save_nifti(source / f"{case}.nii.gz", noise(), AFFINE * [1, 1, scale, 1])
        save_nifti(source / f"masks/{case}.nii.gz", noise(dtype="float32"), AFFINE * [1, 1, scale, 1])
    spoil(source / f"{name}.nii.gz")
    with pytest.raises(DataError, match=rf"b\.nii\.gz: .*{message}.*--skip-bad"):
        convert(source, store_path, **PAIRED)
    convert(source, store_path, skip_bad=True, overwrite=True, **PAIRED)
    assert column(store_path, "case") == ["a", "c"]
    assert column(store_path, "spacing") == [[4, 0.75, 0.5], [6, 0.75, 0.5]]


@pytest.mark.parametrize(("name", "padding"), [("a.nii", 0), ("a.nii.gz", 0), ("a.nii.gz", 300_000)])
def test_a_header_that_claims_too_much_allocates_nothing(source, tmp_path, name, padding):
    header = nibabel.Nifti1Header()
    header.set_data_shape((400, 400, 400))
    data = header.binaryblock + noise(padding, "uint8", most=256).tobytes()
    (source / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="more than the file holds"):
            convert(source, tmp_path / "a.h5")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_gzip_in_several_parts_and_upper_case_names_read_alike(source, tmp_path):
    data = nibabel.Nifti1Image(noise().T, AFFINE).to_bytes()
    (source / "A.NII.GZ").write_bytes(gzip.compress(data[:400]) + gzip.compress(data[400:]))
    (source / "labels.csv").write_text("id,age\nA,70\n")
    sample = only(source, tmp_path / "a.h5")
    assert_same([sample["image"], int(sample["age"])], [noise(), 70])


def test_files_may_be_given_themselves(source, store_path):
    for number, name in enumerate(("b.nii.gz", "a.nii")):
        save_nifti(source / name, noise(seed=number))
    convert([source / "b.nii.gz", source / "a.nii"], store_path)
    assert_same([each["image"] for each in read_all(store_path)], [noise(), noise(seed=1)])
    assert column(store_path, "path") == ["b.nii.gz", "a.nii"]


def test_geometry_yields_to_labels_and_to_a_store_without_it(source, store_path):
    save_nifti(source / "a.nii.gz", noise())
    assert only(source, store_path, drop="affine", rename="spacing=mm").keys() == {"image", "path", "mm"}
    convert(source, store_path, append=True, rename="spacing=mm")
    assert column(store_path, "mm") == [[2, 0.75, 0.5]] * 2
    only(source, store_path)
    convert(source, store_path, append=True)
    assert column(store_path, "affine") == [AFFINE.tolist()] * 2
    save_json(source / "a.json", {"spacing": "wide"})
    assert only(source, store_path, resize=4)["spacing"] == "wide"


def test_scans_beside_images_are_refused_with_advice_that_works(source, tmp_path):
    save_images(source, ["cat/a.png"])
    save_nifti(source / "cat/b.nii.gz", noise())
    with pytest.raises(DataError, match="cannot hold both") as refusal:
        only(source, tmp_path / "a.h5")
    (pattern,) = re.findall("--image '(.*)'", str(refusal.value))
    assert_same(only(source, tmp_path / "a.h5", image=pattern)["image"], noise())


def test_an_interrupted_conversion_resumes_and_other_machines_agree(source, tmp_path, monkeypatch, caplog):
    for number in range(3):
        save_nifti(source / f"{number}.nii.gz", noise(seed=number))
        save_nifti(source / f"masks/{number}.nii.gz", noise(dtype="float32") / (1 + (number == 2)))
    for name, value in {"COMMIT_SECONDS": 0, "FILES_PER_JOB": 1}.items():
        monkeypatch.setattr(run, name, value)
    options = {**PAIRED, "orient": "RAS", "spacing": "1,1,1"}
    with pytest.raises(DataError, match="fractional"):
        convert(source, tmp_path / "a.h5", **options)
    with pytest.raises(chunkstore.StoreError, match="options have changed"):
        convert(source, tmp_path / "a.h5", **options | {"orient": "LAS"})
    save_nifti(source / "masks/2.nii.gz", noise(dtype="float32"))
    convert(source, tmp_path / "a.h5", **options)
    assert "after 2 of 3" in caplog.text
    with ThreadPoolExecutor(1) as executor:
        convert(source, tmp_path / "a.zarr", executor=executor, skip_bad=True, **options)
    assert_same(read_all(tmp_path / "a.zarr"), read_all(tmp_path / "a.h5"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"orient": "RLS"}, "such as RAS"),
        ({"spacing": "1,1"}, "Z,Y,X"),
        ({"spacing": "1,0,nan"}, "Z,Y,X"),
        ({"spacing": "1e-6,1e-6,1e-6"}, "limit"),
        ({"slices": True}, "holds none"),
        ({"keep_encoded": True}, "only image files"),
        ({"axes": "image=YXC"}, "may rename only"),
    ],
)
def test_options_that_cannot_apply_are_refused(source, tmp_path, options, message):
    save_nifti(source / "a.nii", noise())
    with pytest.raises(chunkstore.ChunkstoreError, match=message):
        convert(source, tmp_path / "a.h5", **options)


def test_a_missing_extra_gives_the_install_command_even_under_skip_bad(source, tmp_path, monkeypatch):
    save_nifti(source / "a.nii", noise())
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(UsageError, match=re.escape("pip install 'chunkstore-loader[medical]'")):
        convert(source, tmp_path / "a.h5", skip_bad=True)


@pytest.mark.parametrize(
    ("axes", "dtype"),
    [("YX", "uint8"), ("ZYX", "int64"), ("TZYX", "float32"), ("ZYXC", "uint16"), ("TZYXC", "float64")],
)
def test_written_bytes_read_back_the_same(source, tmp_path, axes, dtype):
    pixels = noise(range(2, 2 + len(axes)), dtype, most=200)
    (source / "a.nii").write_bytes(nifti_bytes(pixels, axes, AFFINE))
    sample = only(source, tmp_path / "a.h5")
    assert_same([sample["image"], sample["affine"]], [pixels, AFFINE])
    if axes != "TZYXC":
        assert_same(sitk.GetArrayFromImage(sitk.ReadImage(source / "a.nii")), pixels)
