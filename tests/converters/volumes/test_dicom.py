"""DICOM gives SimpleITK's values and geometry, and a folder that is no volume is refused."""

import pickle
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
from samples import assert_same, column, read_all
from scans import dicom, itk_affine, itk_series, noise, placed, pydicom, save_dicom, save_nifti, save_series, sitk

import chunkstore
from chunkstore import DataError
from converters import convert

Dataset = pydicom.Dataset


def only(source, tmp_path, **options):
    convert(source, tmp_path / "a.h5", overwrite=True, **options)
    with chunkstore.open(tmp_path / "a.h5") as dataset:
        (sample,) = dataset
        return sample | {"axes": dataset.fields["image"].axes}


def test_the_liver_has_its_true_mean(shared, store_path, caplog):
    folder = shared / "volumes/dicom/totalsegmentator"
    convert(folder, store_path, image="image={case}_ct_dicom", mask="mask={case}_seg_dicom.nii.gz")
    (sample,) = read_all(store_path)
    liver = sample["image"][sample["mask"] == 5]
    assert (len(liver), round(liver.mean(), 1), liver.dtype) == (366_708, 89.3, "int16")
    assert sample["path"] == "example_ct_dicom"
    assert sample["spacing"].tolist() == [2, 0.9765625, 0.9765625]
    assert "flipped" in caplog.text


def test_the_patterns_suggested_for_series_with_masks_name_their_folders(source, store_path, cli):
    for case in ("a", "b"):
        save_series(series := source / case / "ct", noise())
        save_nifti(source / case / "segmentation.nii.gz", noise(most=2), itk_affine(itk_series(series)))
    flags = ["--image", "image={case}/ct", "--mask", "mask={case}/segmentation.nii.gz"]
    assert shlex.join(flags) in cli("convert", source, store_path).err
    assert cli("convert", source, store_path, *flags).status == 0
    assert_same(read_all(store_path)[1]["image"], noise())


def test_a_real_series_agrees_with_itk_and_views_at_right_angles_are_refused(shared, tmp_path):
    folder = shared / "volumes/dicom/pydicom-series"
    with pytest.raises(DataError, match=r"CT2N: .* not parallel.*--slices.*--skip-bad"):
        convert(folder, tmp_path / "a.h5")
    sample, expected = only(folder, tmp_path, skip_bad=True), itk_series(folder / "CT5N")
    assert_same([sample["image"], sample["path"]], [sitk.GetArrayFromImage(expected), "CT5N"])
    np.testing.assert_allclose(sample["affine"], itk_affine(expected), atol=1e-5)
    assert_same(only(folder / "CT5N", tmp_path), sample | {"path": "."})
    convert(folder, tmp_path / "slices.h5", slices=True)
    assert [each["image"].shape for each in read_all(tmp_path / "slices.h5")] == [(16, 16)] * 7


@pytest.mark.parametrize(
    ("name", "dtype", "axes"),
    [
        ("CT_small", "int32", "YX"),
        *((f"MR_small{end}", "int16", "YX") for end in ("", "_RLE", "_bigendian", "_implicit")),
        *((f"MR_small_{end}", "int16", "YX") for end in ("jp2klossless", "jpeg_ls_lossless")),
        ("SC_rgb_rle_2frame", "uint8", "TYXC"),
        ("examples_rgb_color", "uint8", "YXC"),
        ("examples_ybr_color", "uint8", "TYXC"),
        ("rtdose", "float64", "ZYX"),
    ],
)
def test_real_single_files_agree_with_itk(shared, source, tmp_path, name, dtype, axes):
    path = shutil.copy(shared / f"volumes/dicom/pydicom-single/{name}.dcm", source / "IM0001")
    sample, expected = only(source, tmp_path), sitk.ReadImage(path)
    pixels = pydicom.dcmread(path).pixel_array if "ybr" in name else sitk.GetArrayFromImage(expected).squeeze()
    np.testing.assert_allclose(sample["image"], pixels * (1e-6 if name == "rtdose" else 1), 1e-7)
    assert (sample["image"].dtype, sample["axes"], sample["path"]) == (dtype, axes, "IM0001")
    if "C" in axes:
        assert "affine" not in sample
    else:
        np.testing.assert_allclose(sample["affine"][:, [0, 1, 3]], itk_affine(expected)[:, [0, 1, 3]], atol=1e-5)
    if "Z" in axes:
        assert sample["spacing"].tolist() == [5, 10, 10]


@pytest.mark.parametrize(("bits", "shift"), [(16, 0), (16, -500), (12, 0), (12, -500)])
@pytest.mark.filterwarnings("error")
def test_lossless_jpeg_keeps_every_value_and_a_cut_file_is_refused(source, tmp_path, bits, shift):
    pixels = noise((6, 8), "int16" if shift else "uint16") + shift
    dataset = dicom(pixels, bits=bits)
    frame = imagecodecs.jpeg8_encode(pixels.view("uint16") & (2**bits - 1), lossless=True, bitspersample=bits)
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(frame)])
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    save_dicom(source / "a.dcm", dataset)
    assert_same(only(source, tmp_path)["image"], pixels)
    cut(source / "a.dcm", -20)
    with pytest.raises(DataError, match="cut short"):
        only(source, tmp_path)


def test_an_emptied_slice_with_no_suffix_is_not_passed_over(source, tmp_path):
    save_series(source / "p", noise(), "")
    (source / "p/done").touch()
    assert_same(only(source, tmp_path)["image"], noise())
    cut(source / "p/1", 0)
    with pytest.raises(DataError, match="p: 1: it is empty"):
        only(source, tmp_path)


def test_a_palette_gives_colours_and_a_file_needs_no_preamble(source, tmp_path):
    indices = noise((6, 8), "uint8", most=4)
    dataset, colours = dicom(indices, photometric="PALETTE COLOR"), noise((3, 4), "uint16")
    for name, table in zip(("Red", "Green", "Blue"), colours, strict=True):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [4, 0, 16])
        dataset.add_new(f"{name}PaletteColorLookupTableData", "OW", table.tobytes())
    del dataset.file_meta
    dataset.save_as(source / "a", implicit_vr=True, little_endian=True)
    assert_same(only(source, tmp_path)["image"], colours.T[indices])


def test_each_slice_has_its_own_slope_and_a_tilt_shears_the_affine(source, tmp_path, caplog):
    volume = noise((3, 6, 8), "uint16")
    for z, slope in enumerate((1, 0.5, 3)):
        elements = placed(2 * z, y=z / 2) | {"RescaleSlope": slope, "RescaleIntercept": -z}
        save_dicom(source / f"a/{'bca'[z]}", dicom(volume[z], **elements))
    sample = only(source, tmp_path)
    assert_same(sample["image"], np.array([volume[0], volume[1] * 0.5 - 1, volume[2] * 3.0 - 2]))
    assert (sample["affine"] @ [4, 2, 2, 1]).tolist() == [-2, -2, 4, 1]
    assert b"Secret" not in (tmp_path / "a.h5").read_bytes() and not caplog.messages


def group(**sequences):
    holder = Dataset()
    for name, elements in sequences.items():
        (item := Dataset()).update(elements)
        holder.update({f"{name}Sequence": [item]})
    return holder


def test_an_enhanced_file_is_sorted_by_time_and_position(source, tmp_path):
    volume, order = noise((2, 3, 6, 8), "uint16"), [(1, 2), (0, 0), (1, 0), (0, 2), (0, 1), (1, 1)]
    shared = group(
        PlaneOrientation={"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]},
        PixelMeasures={"PixelSpacing": [0.5, 0.25], "SliceThickness": 9},
        PixelValueTransformation={"RescaleSlope": 1, "RescaleIntercept": -1024},
    )
    own = [
        group(PlanePosition={"ImagePositionPatient": [-3 * z, 0, 0]}, FrameContent={"TemporalPositionIndex": t + 1})
        for t, z in order
    ]
    elements = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": own}
    save_dicom(source / "a.dcm", dicom(np.array([volume[each] for each in order]), bits=12, **elements))
    sample = only(source, tmp_path)
    assert_same([sample["image"], sample["axes"]], [volume.astype("int16") - 1024, "TZYX"])
    assert sample["affine"][:3].tolist() == [[0, 0, 3, 0], [-0.25, 0, 0, 0], [0, -0.5, 0, 0]]


def cut(path, length):
    path.write_bytes(path.read_bytes()[:length])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "3.dcm").unlink(), r"missing.*4\.dcm and 2\.dcm are 4 mm apart.*--slices"),
        (lambda folder: save_dicom(folder / "1.dcm", dicom(noise()[0], **placed(8.5))), "uneven"),
        (lambda folder: save_dicom(folder / "x.dcm", dicom(noise()[0], "1.9", **placed(10))), "mixes 2 series"),
        (lambda folder: shutil.copy(folder / "2.dcm", folder / "2 copy.dcm"), "same position"),
        (lambda folder: save_dicom(folder / "1.dcm", dicom(noise()[0])), "where it lies"),
        (lambda folder: save_dicom(folder / "1.dcm", dicom(noise((7, 8)), **placed(8))), r"\(7, 8\)"),
        (lambda folder: cut(folder / "1.dcm", -30), r"1\.dcm.*cut short"),
        (lambda folder: cut(folder / "1.dcm", 0), r"1\.dcm.*empty"),
        (lambda folder: save_dicom(folder / "1.dcm", dicom(noise()[0], NumberOfFrames=10**9)), "cannot hold"),
    ],
)
def test_a_folder_that_is_no_volume_is_named_and_can_be_left_out(source, store_path, spoil, message):
    for case, depth in (("ill/p1", 2), ("ill/p2", 5), ("well/p3", 2)):
        save_series(source / case, noise()[:depth])
    spoil(source / "ill/p2")
    with pytest.raises(DataError, match=f"p2: .*{message}.*--skip-bad"):
        convert(source, store_path)
    convert(source, store_path, skip_bad=True)
    assert column(store_path, "path") == ["ill/p1", "well/p3"] and column(store_path, "label") == [0, 1]
    assert_same(read_all(store_path)[1]["image"], noise()[:2])


def test_labels_name_series_or_single_files(source, store_path, caplog):
    for number, case in enumerate(("p1", "p2", "p3")):
        save_series(source / case, noise(seed=number))
    (source / "labels.csv").write_text("case,age\np2,70\np1,60\n")
    convert(source, store_path)
    assert_same([each["image"] for each in read_all(store_path)], [noise(seed=1), noise()])
    (source / "labels.csv").write_text("file,age\np2/5.dcm,70\np1/4,60\n")
    convert(source, store_path, overwrite=True)
    assert_same([each["image"] for each in read_all(store_path)], [noise(seed=1)[0], noise()[1]])
    assert [note[:12] for note in caplog.messages] == ["left out 1 i", "left out 13 "]


def test_a_table_may_name_a_series_and_its_mask(source, tmp_path, caplog):
    save_series(source / "p1", noise())
    save_nifti(source / "m1.nii.gz", noise(seed=1), itk_affine(itk_series(source / "p1")))
    (source / "labels.csv").write_text("scan,seg\np1,m1.nii.gz\n")
    sample = only(source, tmp_path, path_key="scan", mask="mask=seg")
    assert_same([sample["image"], sample["mask"]], [noise(), noise(seed=1)])
    assert not caplog.messages


class PicklingExecutor(ThreadPoolExecutor):
    """Its tasks get what they would in another process."""

    def submit(self, *task):
        return super().submit(*pickle.loads(pickle.dumps(task)))


def test_series_convert_from_split_folders_and_from_an_archive(source, tmp_path, caplog):
    for number, folder in enumerate(("train/ill/p1", "val/well/p2")):
        save_series(source / folder, noise(seed=number), "")
    convert(source, tmp_path / "a.h5")
    assert column(tmp_path / "a.h5", "path") == ["train/ill/p1", "val/well/p2"]
    assert column(tmp_path / "a.h5", "split") == ["train", "val"]
    convert(shutil.make_archive(tmp_path / "scans", "zip", source), tmp_path / "b.h5")
    with PicklingExecutor(1) as executor:
        convert(tmp_path / "scans.zip", tmp_path / "b.zarr", executor=executor)
    assert_same([read_all(tmp_path / "b.h5"), read_all(tmp_path / "b.zarr")], [read_all(tmp_path / "a.h5")] * 2)
    assert not caplog.messages
    (source / "LICENSE").write_text("Free")
    for pattern in ("{kind}/{case}", "{part}/{kind}/{case}/"):
        convert(source, tmp_path / "b.h5", image=f"image={pattern}", overwrite=True)
        assert column(tmp_path / "b.h5", "case") == ["p1", "p2"]


def test_radiographs_in_class_folders_are_a_sample_each(source, store_path, caplog):
    for number, name in enumerate(["ill/a.dcm", "ill/b.dcm", "well/c.dcm"]):
        stated = {"PixelSpacing": [0.5, 0.25]} if number else {}
        save_dicom(source / name, dicom(noise()[number], f"1.{number}", **stated))
    convert(source, store_path)
    assert_same([each["image"] for each in read_all(store_path)], list(noise()[:3]))
    np.testing.assert_array_equal(column(store_path, "spacing")[:2], [[np.nan] * 3, [1, 0.5, 0.25]])
    assert "NaN" in caplog.text


def test_series_stack_as_channels_past_contours(source, tmp_path, caplog):
    for number, name in enumerate(("t1", "t2")):
        save_series(source / "p" / name, noise(seed=number), "")
    contours = Dataset()
    contours.update({"SOPClassUID": pydicom.uid.RTStructureSetStorage, "SOPInstanceUID": "1.5"})
    contours.save_as(source / "p/t1/RS.dcm", implicit_vr=True, little_endian=True, enforce_file_format=True)
    sample = only(source, tmp_path, image="image={case}/{kind}/", stack="kind=t2,t1")
    assert_same([sample["image"], sample["path"]], [np.stack([noise(seed=1), noise()], -1), "p/t2"])
    (note,) = caplog.messages
    assert "contours" in note


def test_a_lone_slice_takes_a_nifti_mask_and_new_pixel_sizes(source, tmp_path):
    save_dicom(source / "a.dcm", dicom(noise()[0], **placed(3)))
    save_nifti(source / "a.nii", noise()[:1, ::-1], [[-0.25, 0, 0, -1], [0, 0.5, 0, -4.5], [0, 0, 7, 3], [0, 0, 0, 1]])
    paired = {"image": "image={n}.dcm", "mask": "mask={n}.nii"}
    sample = only(source, tmp_path, orient="RAS", **paired)
    assert_same([sample["image"], sample["mask"][0]], [noise()[0, ::-1, ::-1]] * 2)
    sample = only(source, tmp_path, spacing="0.1,0.25,0.25", **paired)
    assert_same(sample["mask"], noise()[:1].repeat(2, 1))
    with pytest.raises(DataError, match="one slice"):
        only(source, tmp_path, orient="SAR", **paired)
