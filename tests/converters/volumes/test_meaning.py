"""Each axis of a volume is what its file means by it, and masks and missing voxels stay where they belong."""

import re
import shutil

import numpy as np
import pytest
import tifffile
from samples import assert_same, column, read_all, save_json, save_png
from scans import AFFINE, dicom, itk_affine, nibabel, noise, placed, pydicom, save_dicom, save_nifti, sitk

import chunkstore
from chunkstore import DataError
from converters import convert

PAIRED = {"image": "image=a.nii", "mask": "mask=m.nii"}
LABELS = noise(dtype="uint8", most=3)


def only(source, store, **options):
    convert(source, store, overwrite=True, **options)
    with chunkstore.open(store) as dataset:
        (sample,) = dataset
        return sample | {"axes": dataset.fields["image"].axes}


def shifted(millimetres):
    return nibabel.affines.from_matvec(np.eye(3), [millimetres, 0, 0]) @ AFFINE


def save_with(path, pixels, sform=AFFINE, qform=None, unit="unknown"):
    image = nibabel.Nifti1Image(pixels.T, sform)
    image.set_qform(qform, code=int(qform is not None), update_affine=False)
    image.header.set_xyzt_units(unit)
    nibabel.save(image, path)


def test_an_ome_tiff_of_several_positions_is_refused(source, store_path):
    with tifffile.TiffWriter(source / "a.ome.tif", ome=True) as tiff:
        for plane in noise():
            tiff.write(plane)
    with pytest.raises(DataError, match="5 separate images") as refusal:
        only(source, store_path)
    sample = only(source, store_path, axes=re.search(r"--axes (\S+);", str(refusal.value))[1])
    assert_same([sample["image"], sample["axes"]], [noise(), "PYX"])


def test_a_full_image_in_a_subifd_is_not_left_out(source, store_path):
    with tifffile.TiffWriter(source / "a.tif") as tiff:
        tiff.write(noise()[0], subifds=1)
        tiff.write(noise()[1])
    with pytest.raises(DataError, match="further images of full size"):
        only(source, store_path)


@pytest.mark.parametrize(("names", "axes"), [(["T1", "T2", "FLAIR"], "ZYXC"), (["cine"], "TZYX")])
def test_a_decathlon_scans_modalities_are_channels(source, tmp_path, store_path, names, axes):
    scan = noise((3, 5, 6, 8))
    save_nifti(source / "imagesTr/a.nii.gz", scan)
    save_nifti(source / "labelsTr/a.nii.gz", LABELS)
    cases = [{"image": "./imagesTr/a.nii.gz", "label": "./labelsTr/a.nii.gz"}]
    save_json(source / "dataset.json", {"modality": dict(enumerate(names)), "numTraining": 1, "training": cases})
    paired = {"image": "image=imagesTr/{case}.nii.gz", "mask": "mask=labelsTr/{case}.nii.gz"}
    archive = shutil.make_archive(tmp_path / "task", "zip", source)
    for given, options in [(source, paired), (archive, paired), (source / "imagesTr", {})]:
        sample = only(given, store_path, **options)
        assert_same([sample["image"], sample["axes"]], [np.moveaxis(scan, 0, -1) if "C" in axes else scan, axes])
    only(source, store_path, axes="image=TZYX", **paired)
    convert(source, store_path, append=True, **paired)
    assert_same(read_all(store_path)[1]["image"], scan)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ({"unit": "micron"}, {}),
        ({}, {"unit": "micron"}),
        ({"sform": shifted(1), "qform": AFFINE}, {}),
        ({}, {"sform": shifted(1), "qform": AFFINE}),
    ],
)
def test_a_mask_takes_its_images_unit_and_either_of_its_forms(source, store_path, image, mask):
    save_with(source / "a.nii", noise(), **image)
    save_with(source / "m.nii", LABELS, **mask)
    sample = only(source, store_path, **PAIRED)
    assert_same(sample["mask"], LABELS)
    assert_same(only(source, store_path, spacing=sample["spacing"], **PAIRED)["mask"], LABELS)


def test_a_cropped_mask_on_the_qform_is_placed_by_it(source, store_path):
    save_with(source / "a.nii", noise(), shifted(3), AFFINE)
    save_with(source / "m.nii", LABELS[..., :6])
    expected = np.pad(LABELS[..., :6], [(0, 0), (0, 0), (0, 2)])
    assert_same(only(source, store_path, spacing="2,0.75,0.5", **PAIRED)["mask"], expected)


@pytest.mark.parametrize("spacing", [None, "1,1,1"])
@pytest.mark.parametrize("bare", [np.eye(4), np.diag([-1.0, -1, 1, 1])])
def test_a_mask_saved_without_geometry_is_refused(source, store_path, spacing, bare):
    affine = nibabel.affines.from_matvec(np.eye(3), [-1, -1, 0])
    save_nifti(source / "a.nii", noise(), affine)
    save_nifti(source / "m.nii", LABELS, bare)
    with pytest.raises(DataError, match="without its geometry; save it with its image's affine"):
        only(source, store_path, spacing=spacing, **PAIRED)
    save_nifti(source / "m.nii", LABELS, affine)
    assert_same(only(source, store_path, spacing=spacing, **PAIRED)["mask"], LABELS)


def test_a_mask_is_refused_where_most_of_its_labels_would_be_lost(source, store_path):
    save_nifti(source / "a.nii", noise())
    save_nifti(source / "m.nii", np.pad(LABELS[..., :2], [(0, 0), (0, 0), (6, 0)]), shifted(-1))
    with pytest.raises(DataError, match=r"m\.nii.*labelled voxels would be lost"):
        only(source, store_path, spacing="2,0.75,0.5", **PAIRED)
    save_nifti(source / "m.nii", np.pad(LABELS, [(0, 0), (0, 0), (0, 30)]))
    assert_same(only(source, store_path, spacing="2,0.75,0.5", **PAIRED)["mask"], LABELS)


@pytest.mark.parametrize("missing", [np.nan, -9999])
def test_spacing_never_blends_missing_voxels_into_their_neighbours(source, store_path, missing):
    volume = np.full((4, 6, 8), 100, "float32" if np.isnan(missing) else "int16")
    volume[1:3, 2:4, 3] = missing
    sizes = {f"PhysicalSize{axis}": 2 for axis in "XYZ"}
    tifffile.imwrite(
        source / "a.ome.tif", volume, metadata={"axes": "ZYX", **sizes}, extratags=[(42113, "s", 0, str(missing))]
    )
    expected = volume.repeat(2, 0).repeat(2, 1).repeat(2, 2)
    np.testing.assert_allclose(only(source, store_path, spacing="1,1,1")["image"], expected, rtol=1e-6)


def spect(volume, **elements):
    elements |= {"SOPClassUID": pydicom.uid.NuclearMedicineImageStorage, "Modality": "NM", "PixelSpacing": [4, 3]}
    return dicom(volume, FrameIncrementPointer=0x00540080, SpacingBetweenSlices=5, **elements)


def test_spect_frames_are_slices_as_in_simpleitk(source, store_path):
    detector = pydicom.Dataset()
    detector.update({"ImagePositionPatient": [1, 2, 3], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]})
    save_dicom(source / "a.dcm", spect(noise(), SliceVector=[1, 2, 3, 4, 5], DetectorInformationSequence=[detector]))
    sample, expected = only(source, store_path), sitk.ReadImage(source / "a.dcm")
    assert_same([sample["image"], sample["axes"]], [sitk.GetArrayFromImage(expected), "ZYX"])
    np.testing.assert_allclose(sample["affine"], itk_affine(expected))


def test_gated_spect_needs_no_position(source, store_path):
    frames = noise((6, 4, 4))
    save_dicom(source / "a.dcm", spect(frames, SliceVector=[1, 2, 3] * 2, TimeSlotVector=[1, 1, 1, 2, 2, 2]))
    sample = only(source, store_path)
    assert_same([sample["image"], sample["axes"]], [frames.reshape(2, 3, 4, 4), "TZYX"])
    assert sample["spacing"].tolist() == [5, 4, 3]


def test_the_imagers_spacing_serves_where_there_is_no_other(source, store_path):
    for name, more in (("a", {}), ("b", {"PixelSpacing": [0.5, 0.25]})):
        elements = {"SOPClassUID": pydicom.uid.DigitalXRayImageStorageForPresentation, "Modality": "DX", **more}
        save_dicom(source / f"{name}.dcm", dicom(noise()[0], f"1.{ord(name)}", ImagerPixelSpacing=[2, 3], **elements))
    convert(source, store_path)
    assert column(store_path, "spacing") == [[1, 2, 3], [1, 0.5, 0.25]]


@pytest.mark.parametrize("has_index", [False, True])
def test_dynamic_pet_is_a_volume_for_each_time(source, store_path, has_index):
    series = noise((3, 4, 6, 8))
    for time, z in np.ndindex(3, 4):
        elements = {"Modality": "PT", "FrameReferenceTime": 5000 * time + z * has_index, **placed(2 * z)}
        elements |= {"ImageIndex": 4 * time + z + 1, "NumberOfSlices": 4} if has_index else {}
        save_dicom(source / f"pet/{z}{3 - time}.dcm", dicom(series[time, z], **elements))
    sample = only(source, store_path)
    assert_same([sample["image"], sample["axes"]], [series, "TZYX"])


def test_scans_beside_an_image_are_never_passed_over(source, store_path):
    for name in "ab":
        save_dicom(source / f"{name}.dcm", dicom(LABELS[0], f"1.{ord(name)}"))
    save_png(source / "c.png", LABELS[0])
    convert(source, store_path)
    assert column(store_path, "path") == ["a.dcm", "b.dcm", "c.png"]
    save_nifti(source / "d.nii.gz", LABELS)
    with pytest.raises(DataError, match=r"d\.nii\.gz.*--image 'image=\{name\}\.nii\.gz'"):
        convert(source, store_path, overwrite=True)
    assert_same(only(source, store_path, image="image={name}.nii.gz")["image"], LABELS)
