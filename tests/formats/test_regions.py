"""Scans over the limit are inflated and moved to other grids in pieces. The tests lower the limit."""

import gzip
import io

import numpy as np
import pytest
from samples import lower_limit
from scans import AFFINE, nibabel, noise

from chunkstore import DataError
from chunkstore.core import Decoding, LargeImage
from chunkstore.formats import (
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


def nifti(pixels):
    return nibabel.Nifti1Image(pixels.T, AFFINE).to_bytes()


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
