"""What the `Decoder` of every file format promises, through `ImageFile`, which all callers use."""

import gzip
import io
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from samples import assert_same, lower_limit
from scans import AFFINE, dicom, nibabel, noise, placed, pydicom

from chunkstore import DataError
from chunkstore.core import Decoding
from chunkstore.formats import ArrayFileDecoder, DicomDecoder, ImageFile, NiftiDecoder, raw
from chunkstore.formats.table import FORMATS

LIMIT = 4000  # Every case decodes to more bytes than this.
VOLUME, RGBA = noise((12, 30, 40), "uint16"), noise((70, 64, 4), "uint8", most=256)
RGB, GREY, PAGES = RGBA[..., :3].copy(), RGBA[..., 0].copy(), noise((3, 60, 70), "uint16")


class Case(NamedTuple):
    data: bytes
    pixels: np.ndarray
    axes: str | None
    kind: Callable | None = None  # The decoder, where the file's first bytes do not choose it.
    has_regions: bool = True

    def open(self, data=None):
        return ImageFile(io.BytesIO(self.data if data is None else data), Decoding(), kind=self.kind)


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def by_pillow(format, pixels, codec):
    """Pillow writes it, and imagecodecs says what it holds."""
    data = written(lambda file: Image.fromarray(pixels).save(file, format))
    pixels = imagecodecs.imread(data, codec=codec)
    return Case(data, pixels, "YXC"[: pixels.ndim], has_regions=False)


def tiff(pixels, axes, stored=None, **options):
    return Case(
        written(lambda file: tifffile.imwrite(file, pixels if stored is None else stored, **options)), pixels, axes
    )


def planar_tiff(**options):
    return tiff(RGB, "YXC", np.moveaxis(RGB, 2, 0), photometric="rgb", planarconfig="separate", **options)


def write_pages_apart(file):
    with tifffile.TiffWriter(file) as writer:
        for page in PAGES:
            writer.write(page, metadata=None)


def npy(order="C", version=None):
    stored = np.asarray(VOLUME, ">u2", order)
    return Case(written(lambda file: np.lib.format.write_array(file, stored, version)), VOLUME, None)


def nifti(pack):
    image = nibabel.Nifti1Image(VOLUME.T, AFFINE)
    image.header.set_slope_inter(0.5, 0)
    return Case(pack(image.to_bytes()), VOLUME / 2, "ZYX", NiftiDecoder)


def nifti_channels():
    data = gzip.compress(nibabel.Nifti1Image((stored := VOLUME.reshape(2, 6, 30, 40)).T, AFFINE).to_bytes())
    return Case(data, np.moveaxis(stored, 0, -1), "ZYXC", partial(NiftiDecoder, fourth_is_channels=True))


def dicom_files(datasets, pixels, axes):
    """The first file is the one that a test may damage."""
    first, *others = (written(partial(each.save_as, enforce_file_format=True)) for each in datasets)

    def decoder(file, indices):
        files = [file.read(), *others]
        return DicomDecoder({str(at): partial(io.BytesIO, data) for at, data in enumerate(files)}, indices)

    return Case(first, pixels, axes, decoder)


def dicom_series():
    slices = [dicom(each, **placed(2 * z), RescaleSlope=1, RescaleIntercept=-1024) for z, each in enumerate(VOLUME)]
    return dicom_files(slices[::-1], VOLUME.astype("int32") - 1024, "ZYX")


def dicom_clip(syntax):
    dataset = dicom(VOLUME)
    if syntax == "RLELossless":
        dataset.compress(pydicom.uid.RLELossless)
    dataset.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    return dicom_files([dataset], VOLUME, "TYX")


def within(write):
    return Case(written(write), VOLUME, "ZYX", partial(ArrayFileDecoder, "raw"))


def write_hdf5(file):
    with h5py.File(file, "w") as root:
        root["raw"] = VOLUME


CASES = {
    "PNG": lambda: by_pillow("PNG", RGBA, "png"),
    "JPEG": lambda: by_pillow("JPEG", RGB, "jpeg8"),
    "JPEG grey": lambda: by_pillow("JPEG", GREY, "jpeg8"),
    "BMP": lambda: by_pillow("BMP", RGB, "bmp"),
    "BMP grey": lambda: by_pillow("BMP", GREY, "bmp"),
    "WebP": lambda: by_pillow("WEBP", RGB, "webp"),
    "WebP with alpha": lambda: by_pillow("WEBP", RGBA, "webp"),
    "GIF": lambda: by_pillow("GIF", RGB // 64 * 64, "gif"),
    "PGM/PPM": lambda: Case(b"P6 64 70 255\n" + RGB.tobytes(), RGB, "YXC", has_regions=False),
    "AVIF": lambda: Case(imagecodecs.avif_encode(RGB, level=100, speed=10), RGB, "YXC", has_regions=False),
    "TIFF": lambda: tiff(VOLUME, "ZYX"),
    "TIFF big-endian": lambda: tiff(VOLUME, "ZYX", byteorder=">"),
    "TIFF of ImageJ": lambda: tiff(VOLUME, "ZYX", imagej=True, truncate=True, metadata={"axes": "ZYX"}),
    "TIFF with one header": lambda: tiff(VOLUME, "ZYX", truncate=True),
    "TIFF in LZW strips": lambda: tiff(VOLUME, "ZYX", compression="lzw", predictor=True, rowsperstrip=7),
    "TIFF in deflated pages": lambda: tiff(VOLUME, "ZYX", compression="zlib"),
    "TIFF in tiles": lambda: tiff(RGB, "YXC", compression="zlib", tile=(16, 32)),
    "TIFF RGB": lambda: tiff(RGB, "YXC"),
    "TIFF RGB in strips": lambda: tiff(RGB, "YXC", compression="zstd", rowsperstrip=4),
    "TIFF planar": planar_tiff,
    "TIFF planar in strips": lambda: planar_tiff(compression="zstd", rowsperstrip=4),
    "TIFF of plain pages that lie apart": lambda: Case(written(write_pages_apart), PAGES, "ZYX"),
    "TIFF in one large strip": lambda: tiff(PAGES[0], "YX", compression="zlib")._replace(has_regions=False),
    ".npy": npy,
    ".npy in Fortran order": lambda: npy("F"),
    ".npy version 2": lambda: npy(version=(2, 0)),
    ".npy version 3": lambda: npy(version=(3, 0)),
    "NIfTI": lambda: nifti(bytes),
    "NIfTI gzipped": lambda: nifti(gzip.compress),
    "NIfTI in two members": lambda: nifti(
        lambda data: gzip.compress(data[:5000]) + gzip.compress(data[5000:]) + bytes(8)
    ),
    "NIfTI with channels": nifti_channels,
    "DICOM series": dicom_series,
    "DICOM implicit": lambda: dicom_clip("ImplicitVRLittleEndian"),
    "DICOM explicit": lambda: dicom_clip("ExplicitVRLittleEndian"),
    "DICOM deflated": lambda: dicom_clip("DeflatedExplicitVRLittleEndian"),
    "DICOM RLE": lambda: dicom_clip("RLELossless"),
    "within HDF5": lambda: within(write_hdf5),
    "within .npz": lambda: within(lambda file: np.savez_compressed(file, raw=VOLUME)),
    "within MATLAB": lambda: within(lambda file: pytest.importorskip("scipy.io").savemat(file, {"raw": VOLUME})),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return CASES[request.param]()


@pytest.fixture
def low_limit(monkeypatch):
    lower_limit(monkeypatch, LIMIT)
    for name, size in (("BLOCK_BYTES", 1000), ("SMALL_ROW_BYTES", 100), ("GZIP_READ_BYTES", 300)):
        monkeypatch.setattr(raw, name, size)


def assert_regions(image, expected):
    rng = np.random.default_rng(0)
    regions = [tuple(slice(*sorted(rng.choice(size + 1, 2, False))) for size in image.shape) for _ in range(6)]
    for region in [*regions, tuple(slice(0, size) for size in image.shape)]:
        assert_same(image.piece(region), expected[region])


def test_every_format_has_a_case():
    assert {each.name for each in FORMATS if each.is_read} <= CASES.keys()


def test_the_header_tells_what_the_pixels_are_however_they_are_asked_for(case):
    image = case.open()
    assert (image.shape, image.dtype, image.axes) == (case.pixels.shape, case.pixels.dtype, case.axes)
    assert_same([image.pixels(), image.known_pixels(), image.pixels()], [case.pixels] * 3)
    assert_regions(image, case.pixels)


def test_an_image_over_the_limit_gives_any_region_or_is_refused_with_advice(case, low_limit):
    if case.has_regions:
        assert_regions(case.open(), case.pixels)
    else:
        with pytest.raises(DataError, match="in tiles or small strips"):
            case.open()


def test_a_cut_file_is_refused(case):
    for kept in (0, 0.02, 0.6, 0.9):
        with pytest.raises(DataError):
            case.open(case.data[: int(len(case.data) * kept)]).pixels()


def test_a_cut_file_over_the_limit_is_refused(case, low_limit):
    with pytest.raises(DataError):
        assert_regions(case.open(case.data[: int(len(case.data) * 0.9)]), case.pixels)


def test_a_plane_saved_from_an_imagej_stack_is_told_from_a_cut_stack():
    tifffile.imwrite(file := io.BytesIO(), VOLUME, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    stack = file.getvalue()
    with pytest.raises(DataError, match="cut short"):
        ImageFile.of_bytes(stack[: 100 - VOLUME[1:].nbytes], Decoding())
    description = tifffile.TiffFile(io.BytesIO(stack)).pages.first.description
    Image.fromarray(VOLUME[0]).save(file := io.BytesIO(), "TIFF", description=description)
    assert np.array_equal(ImageFile.of_bytes(file.getvalue(), Decoding()).pixels(), VOLUME[0])


def test_an_array_within_a_zarr_folder_gives_any_region(tmp_path, low_limit):
    zarr.open_group(tmp_path / "a.zarr").create_array("raw", data=VOLUME, chunks=(5, 8, 16))
    assert_regions(ImageFile(str(tmp_path / "a.zarr"), Decoding(), kind=partial(ArrayFileDecoder, "raw")), VOLUME)
