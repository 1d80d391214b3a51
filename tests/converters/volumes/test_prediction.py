"""A prediction goes back onto the grid of the file that its sample came from."""

import numpy as np
import pytest
from samples import save_images, save_json
from scans import AFFINE, itk_affine, itk_resampled, itk_series, nibabel, noise, save_nifti, sitk

import chunkstore
from chunkstore import DataError, UsageError
from chunkstore.transforms import ChannelsFirst
from converters import convert

LIVER = 5
# Its axes run posterior, superior and left, a little obliquely.
OBLIQUE = np.array([[0, 0.28, -1.92, 5], [-0.8, 0, 0, -7], [0, 0.96, 0.56, 11], [0, 0, 0, 1]])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "prediction.nii.gz"


@pytest.fixture
def converted(source, tmp_path):
    def convert_scan(pixels, affine=AFFINE, **options):
        save_nifti(source / "a.nii", pixels, affine)
        convert(source, tmp_path / "scans.h5", **options)
        return chunkstore.open(tmp_path / "scans.h5")

    return convert_scan


def read_nifti(path):
    return np.asarray(nibabel.load(path).dataobj).T


@pytest.mark.slow
def test_the_liver_of_a_real_ct_comes_back_on_the_grid_of_its_series(shared, tmp_path, out):
    folder, store = shared / "volumes/dicom/totalsegmentator", tmp_path / "ct.h5"
    patterns = {"image": "image={case}_ct_dicom", "mask": "mask={case}_seg_dicom.nii.gz"}
    convert(folder, store, **patterns, orient="RAS", spacing="3,1.5,1.5")
    sample = chunkstore.open(store, fields=["image", "mask", "affine"])[0]
    chunkstore.save_prediction(out, sample["mask"], like=sample)

    series, saved = itk_series(folder / "example_ct_dicom"), sitk.ReadImage(out)
    assert saved.GetSize() == series.GetSize()
    np.testing.assert_allclose(itk_affine(saved), itk_affine(series), atol=1e-3)
    mask = sitk.ReadImage(folder / "example_seg_dicom.nii.gz")
    true = itk_resampled(mask, series.GetSize()[::-1], itk_affine(series), nearest=True) == LIVER
    found = sitk.GetArrayFromImage(saved) == LIVER

    def dice(slices):
        return 2 * (true & found)[slices].sum() / (true[slices].sum() + found[slices].sum())

    assert dice(...) >= 0.98
    assert min(dice(0), dice(-1)) >= 0.95


@pytest.mark.parametrize(
    ("options", "dtype"), [({}, "uint8"), ({"orient": "RAS"}, "int64"), ({"orient": "ILA"}, "float32")]
)
def test_flips_and_transpositions_are_undone_exactly(converted, out, options, dtype):
    sample = converted(pixels := noise(dtype=dtype, most=200), OBLIQUE, **options)[0]
    chunkstore.save_prediction(out, sample["image"], like=sample)
    np.testing.assert_array_equal(read_nifti(out), pixels, strict=True)
    np.testing.assert_allclose(nibabel.load(out).affine, OBLIQUE, atol=1e-6)


@pytest.mark.parametrize("options", [{"spacing": "0.9,0.7,0.35", "orient": "RAS"}, {"resize": "13x19"}])
def test_probabilities_go_back_linearly_and_labels_by_nearest_neighbour(converted, out, options):
    sample = converted(noise(), OBLIQUE, **options)[0]
    probabilities = np.random.default_rng(0).random((3, *sample["image"].shape), np.float32)
    for prediction in (probabilities, probabilities[0], (probabilities[0] * 9).astype(np.uint8)):
        chunkstore.save_prediction(out, prediction, like=sample)
        saved = sitk.ReadImage(out)
        np.testing.assert_allclose(itk_affine(saved), OBLIQUE, atol=1e-5)
        classes = np.moveaxis(sitk.GetArrayFromImage(saved).reshape(5, 6, 8, -1), -1, 0)
        for found, given in zip(classes, prediction.reshape(-1, *sample["image"].shape), strict=True):
            save_nifti(moved := out.with_name("moved.nii"), given, sample["affine"])
            expected = itk_resampled(sitk.ReadImage(moved), (5, 6, 8), OBLIQUE, nearest=given.dtype == np.uint8)
            np.testing.assert_allclose(found, expected, atol=1e-4)


def test_edge_slices_survive_a_grid_that_was_rounded_short_of_them(converted, out):
    sample = converted(noise((22, 6, 8)), np.eye(4), spacing="5,1,1")[0]  # Four slices, which span 20 mm of 22.
    chunkstore.save_prediction(out, np.ones((4, 6, 8), bool), like=sample)
    assert read_nifti(out).shape == (22, 6, 8) and read_nifti(out).all()


def test_the_folder_of_a_prediction_is_made(converted, tmp_path):
    sample, out = converted(pixels := noise())[0], tmp_path / "predictions/fold0/a.nii.gz"
    chunkstore.save_prediction(out, sample["image"], like=sample)
    np.testing.assert_array_equal(read_nifti(out), pixels)


def test_a_prediction_for_part_of_a_scan_lands_in_its_place(converted, out):
    pixels = noise() + 1
    part = converted(pixels, orient="RAS").read(0, np.s_[1:3, 2:5, :3])  # X runs the other way in the source.
    chunkstore.save_prediction(out, part["image"], like=part)
    expected = np.zeros_like(pixels)
    expected[1:3, 2:5, 5:] = pixels[1:3, 2:5, 5:]
    np.testing.assert_array_equal(read_nifti(out), expected)


@pytest.mark.parametrize("transforms", [[], [ChannelsFirst()]])
def test_channels_are_no_part_of_the_shape(converted, out, transforms):
    scans = converted(noise((2, 5, 6, 8)), axes={"image": "ZYXC"}, orient="RAS").with_transforms(transforms)
    chunkstore.save_prediction(out, labels := noise(most=3), like=scans[0])
    np.testing.assert_array_equal(read_nifti(out), labels[..., ::-1])
    with pytest.raises(DataError, match=r"but the sample is \(5, 6, 8\)"):
        chunkstore.save_prediction(out, noise((5, 6, 8, 2)), like=scans[0])


@pytest.mark.parametrize("options", [{}, {"orient": "RAS"}])
@pytest.mark.parametrize(
    ("shape", "axes"), [((20, 20, 3), "ZYX"), ((20, 20, 1), "ZYX"), ((9, 10, 11, 5), "TZYX"), ((8, 6, 10, 11), "ZYXC")]
)
def test_thin_scans_and_many_channels_are_told_apart(converted, out, options, shape, axes):
    sample = converted(noise(shape), axes={"image": axes}, **options)[0]
    labels = noise(shape[-3:], "uint8", most=3)
    chunkstore.save_prediction(out, labels[..., ::-1] if options else labels, like=sample)
    np.testing.assert_array_equal(read_nifti(out), labels, strict=True)


def test_labels_may_keep_the_axis_of_their_argmax(converted, out):
    chunkstore.save_prediction(out, (labels := noise(most=3))[None], like=converted(noise())[0])
    np.testing.assert_array_equal(read_nifti(out), labels, strict=True)


def test_labels_for_each_frame_come_back_as_a_dynamic_scan(converted, out):
    sample = converted(pixels := noise((3, 5, 6, 8)), orient="RAS")[0]
    chunkstore.save_prediction(out, sample["image"], like=sample)
    np.testing.assert_array_equal(read_nifti(out), pixels, strict=True)


def test_a_loader_that_chooses_fields_of_an_open_dataset_keeps_the_source_grid(converted, out):
    (batch,) = chunkstore.Loader(converted(noise(), spacing="1,1,1"), 1, fields=["image", "affine"])
    chunkstore.save_prediction(out, batch["image"][0], like={name: values[0] for name, values in batch.items()})
    assert read_nifti(out).shape == (5, 6, 8)


def test_a_resized_scan_with_no_record_of_its_source_is_refused(converted, out):
    sample = converted(noise(), resize="12x4", drop=["source_affine", "source_shape"])[0]
    with pytest.raises(DataError, match="does not record its file's grid; convert it again"):
        chunkstore.save_prediction(out, sample["image"], like=sample)


def test_a_flat_scan_comes_back_flat(converted, out):
    sample = converted(pixels := noise((6, 8)), orient="RAS")[0]
    chunkstore.save_prediction(out, sample["image"], like=sample)
    np.testing.assert_array_equal(read_nifti(out), pixels)


def test_the_source_grid_comes_with_affine_but_stays_out_of_tuples(converted, tmp_path):
    converted(noise(), spacing="1,1,1")
    sample = chunkstore.open(tmp_path / "scans.h5", fields=["image", "affine"])[0]
    assert sample["source_shape"].tolist() == [5, 6, 8]
    np.testing.assert_array_equal(sample["source_affine"], AFFINE)
    (batch,) = chunkstore.Loader(tmp_path / "scans.h5", 1, fields=["image", "affine"], as_tuple=True)
    assert len(batch) == 2


def test_bad_arguments_are_refused_and_write_nothing(converted, out):
    scans = converted(noise(), spacing="1,1,1")
    sample = scans[0]
    image = sample["image"]
    for prediction, like, message in [
        (image.T, sample, r"the prediction is \(4, 4, 10\), but the sample is \(10, 4, 4\)"),
        (noise(), sample, r"the prediction is \(5, 6, 8\)"),
        (image[0], sample, r"the prediction is \(4, 4\)"),
        (image, {"image": image}, "has no 'affine', so its grid is not known"),
        (image, sample | {"affine": np.full((4, 4), np.nan)}, "grid is not known"),
        (image, {"affine": AFFINE}, "has no image"),
        (image, scans[[0]], "not a batch"),
    ]:
        with pytest.raises(DataError, match=message):
            chunkstore.save_prediction(out, prediction, like=like)
    with pytest.raises(UsageError, match=r"must end in \.nii or \.nii\.gz"):
        chunkstore.save_prediction(out.with_name("a.png"), image, like=sample)
    assert not out.exists()


def test_a_png_has_no_grid(source, tmp_path, out):
    save_images(source, ["a.png"])
    convert(source, tmp_path / "flat.h5", resize=4)
    sample = chunkstore.open(tmp_path / "flat.h5")[0]
    with pytest.raises(DataError, match="grid is not known"):
        chunkstore.save_prediction(out, np.zeros(sample["image"].shape[:2], np.uint8), like=sample)


@pytest.mark.parametrize(
    ("options", "box"),
    [
        ({"orient": "RAS"}, [5, 2, 2, 3]),
        ({"spacing": "2,0.375,0.25"}, [2, 4, 4, 6]),
        ({"orient": "RAS", "resize": "12x4"}, [2.5, 4, 1, 6]),
    ],
)
def test_update_moves_coordinates_from_the_source_grid(converted, tmp_path, cli, options, box):
    converted(noise(), **options).close()
    save_json(tmp_path / "boxes.json", [{"file": "a.nii", "boxes": [[1, 2, 2, 3]]}])
    cli("update", tmp_path / "scans.h5", "--labels", tmp_path / "boxes.json")
    assert chunkstore.open(tmp_path / "scans.h5")[0]["boxes"].tolist() == [box]
