"""Each format that can hold an image over the limit gives any region of it. The tests lower the limit."""

import gzip
import io
from functools import partial

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from samples import lower_limit
from scans import AFFINE, dicom, nibabel, noise, pydicom, save_dicom, save_series

from chunkstore import DataError
from chunkstore.core import Decoding, LargeImage
from chunkstore.formats import (
    ArrayFileDecoder,
    DicomDecoder,
    ImageFile,
    Known,
    NiftiDecoder,
    VoxelGrid,
    raw,
    regrid_pieces,
)
from chunkstore.formats import regrid as regrid_whole

VOLUME = noise((12, 30, 40), "uint16")


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    lower_limit(monkeypatch, 4000)
    for name, size in (("BLOCK_BYTES", 1000), ("SMALL_ROW_BYTES", 100), ("GZIP_READ_BYTES", 300)):
        monkeypatch.setattr(raw, name, size)


def assert_regions(source, expected, decoder=None):
    image, rng = ImageFile(source, Decoding(), kind=decoder), np.random.default_rng(0)
    assert image.shape == expected.shape
    regions = [tuple(slice(*sorted(rng.choice(size + 1, 2, False))) for size in image.shape) for _ in range(8)]
    for region in [*regions, tuple(slice(0, size) for size in image.shape)]:
        np.testing.assert_array_equal(image.piece(region), expected[region].astype(image.dtype), strict=True)


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 7},
        {"compression": "zlib"},
    ],
)
def test_tiff_stacks_in_strips(options):
    assert_regions(tiff(VOLUME, **options), VOLUME)


@pytest.mark.parametrize("options", [{}, {"compression": "zstd", "rowsperstrip": 4}])
def test_rgb_tiffs_in_strips(options):
    rgb = noise((50, 60, 3), "uint8", most=256)
    assert_regions(tiff(rgb, **options), rgb)
    assert_regions(tiff(np.moveaxis(rgb, 2, 0), photometric="rgb", planarconfig="separate", **options), rgb)


def test_plain_pages_that_lie_apart_may_each_be_one_large_strip():
    pages = noise((3, 60, 70), "uint16")
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page in pages:
            writer.write(page, metadata=None)
    assert_regions(io.BytesIO(file.getvalue()), pages)


def test_one_large_compressed_strip_is_refused():
    with pytest.raises(DataError, match="in tiles or small strips"):
        ImageFile(tiff(noise((60, 70)), compression="zlib", rowsperstrip=60), Decoding())


def nifti(pixels, slope=1):
    image = nibabel.Nifti1Image(pixels.T, AFFINE)
    image.header.set_slope_inter(slope, 0)
    return image.to_bytes()


def in_two_members(data):
    return gzip.compress(data[:5000]) + gzip.compress(data[5000:]) + bytes(8)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, in_two_members])
def test_nifti(pack):
    assert_regions(io.BytesIO(pack(nifti(VOLUME, slope=0.5))), VOLUME / 2, NiftiDecoder)
    channels, decoder = VOLUME.reshape(2, 6, 30, 40), partial(NiftiDecoder, fourth_is_channels=True)
    assert_regions(io.BytesIO(pack(nifti(channels))), np.moveaxis(channels, 0, -1), decoder)


def test_a_gzipped_scan_is_not_inflated_from_its_start_for_each_piece():
    class Counting(io.BytesIO):
        count = 0

        def read(self, size=-1):
            self.count += len(data := super().read(size))
            return data

    image = ImageFile(file := Counting(gzip.compress(nifti(VOLUME))), Decoding(), kind=NiftiDecoder)
    file.count = 0
    for z in reversed(range(12)):
        image.piece(np.s_[z : z + 1, 0:30, 0:40])
    assert file.count < 3 * len(file.getvalue())


def test_a_gzipped_scan_is_held_to_its_checksum():
    data = bytearray(gzip.compress(nifti(VOLUME), compresslevel=0))
    data[9000] ^= 1
    with pytest.raises(DataError, match="incorrect data check"):
        ImageFile(io.BytesIO(data), Decoding(), kind=NiftiDecoder).piece(np.s_[11:12, 0:30, 0:40])


def openers(folder):
    return {path.name: partial(path.open, "rb") for path in folder.iterdir()}


def test_a_dicom_series(tmp_path):
    save_series(tmp_path, VOLUME, RescaleSlope=1, RescaleIntercept=-1024)
    assert_regions(openers(tmp_path), VOLUME.astype(int) - 1024, DicomDecoder)


@pytest.mark.parametrize(
    "syntax", ["ImplicitVRLittleEndian", "ExplicitVRLittleEndian", "DeflatedExplicitVRLittleEndian", "RLELossless"]
)
def test_the_frames_of_one_dicom_file(tmp_path, syntax):
    dataset = dicom(VOLUME)
    if syntax == "RLELossless":
        dataset.compress(pydicom.uid.RLELossless)
    dataset.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    save_dicom(tmp_path / "clip.dcm", dataset)
    assert_regions(openers(tmp_path), VOLUME, DicomDecoder)


@pytest.mark.parametrize("order", "CF")
def test_npy(order):
    np.save(file := io.BytesIO(), np.asarray(VOLUME, ">u2", order))
    assert_regions(io.BytesIO(file.getvalue()), VOLUME)
    with pytest.raises(DataError, match="cut short"):
        ImageFile(io.BytesIO(file.getvalue()[:-1]), Decoding())


def test_arrays_within_files(tmp_path):
    with h5py.File(file := io.BytesIO(), "w") as root:
        root["raw"] = VOLUME
    assert_regions(io.BytesIO(file.getvalue()), VOLUME, partial(ArrayFileDecoder, "raw"))
    np.savez_compressed(file := io.BytesIO(), raw=VOLUME)
    assert_regions(io.BytesIO(file.getvalue()), VOLUME, partial(ArrayFileDecoder, "raw"))
    zarr.open_group(tmp_path / "a.zarr").create_array("raw", data=VOLUME, chunks=(5, 8, 16))
    assert_regions(str(tmp_path / "a.zarr"), VOLUME, partial(ArrayFileDecoder, "raw"))


GRID = VoxelGrid.of((40, 30, 12), AFFINE, Known.POSE)
TILT = np.array([[1, 0, 0, 3], [0, 0.96, -0.28, 9], [0, 0.28, 0.96, 2], [0, 0, 0, 1]])


@pytest.mark.parametrize("nearest", [False, True])
@pytest.mark.parametrize(
    "target",
    [
        GRID.orient("SLP"),
        GRID.orient("RAS").respace((0.4, 1.1, 1.3)),
        GRID.respace((3, 4, 9)),
        VoxelGrid.of((40, 30, 12), TILT @ AFFINE, Known.POSE),
    ],
)
def test_moving_in_pieces_equals_moving_the_whole(target, nearest):
    pixels = np.stack([VOLUME, VOLUME[::-1]], axis=-1).astype(np.float32)

    def read(region):
        assert pixels[region].nbytes <= 4000
        return pixels[region]

    moved = regrid_pieces(LargeImage(pixels.shape, pixels.dtype, read), "ZYXC", GRID, target, nearest)
    tolerance = 0 if nearest or GRID.matches(target) else 1e-3
    np.testing.assert_allclose(moved.whole(), regrid_whole(pixels, "ZYXC", GRID, target, nearest), 0, tolerance)
