"""Making small NIfTI and DICOM files, and reading them without chunkstore."""

import numpy as np
import pytest

nibabel = pytest.importorskip("nibabel")
pydicom = pytest.importorskip("pydicom")
sitk = pytest.importorskip("SimpleITK")

AFFINE = np.array([[-0.5, 0, 0, 10], [0, 0.75, 0, -20], [0, 0, 2, 30], [0, 0, 0, 1]])
LPS = np.diag([-1.0, -1, 1, 1])


def noise(shape=(5, 6, 8), dtype="int16", seed=0, most=1000):
    return np.random.default_rng(seed).integers(0, most, shape).astype(dtype)


def save_nifti(path, pixels, affine=AFFINE):
    """`pixels` are in our order."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image := nibabel.Nifti1Image(pixels.T, affine, dtype=pixels.dtype), path)
    return image


def dicom(pixels, series="1.2.3", photometric="MONOCHROME2", bits=None, **elements):
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    dataset.update({"SOPClassUID": pydicom.uid.CTImageStorage, "SeriesInstanceUID": series, "Modality": "CT"})
    dataset.update({"PatientName": "Secret^Name", **elements})
    return dataset


def save_dicom(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def placed(z, y=2):
    return {
        "ImagePositionPatient": [1, y, z],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [0.5, 0.25],
    }


def save_series(folder, volume, suffix=".dcm", **elements):
    """Slices lie 2 mm apart, and their names run the other way."""
    for z, pixels in enumerate(volume):
        save_dicom(folder / f"{len(volume) - z}{suffix}", dicom(pixels, **placed(2 * z), **elements))


def itk_series(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def itk_affine(image):
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()
    return LPS @ affine


def itk_resampled(image, shape, affine, nearest):
    affine = LPS @ affine
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    grid = affine[:3, 3].tolist(), steps.tolist(), (affine[:3, :3] / steps).ravel().tolist()
    method = sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear
    return sitk.GetArrayFromImage(
        sitk.Resample(image, shape[::-1], sitk.Transform(), method, *grid, 0, sitk.sitkFloat64)
    )
