"""NIfTI-1 and NIfTI-2, gzipped or not. nibabel reads and writes the header."""

import contextlib
import gzip
import io
import logging
import math
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np

from chunkstore.core import Array, DataError, Region, byte_size, is_numeric
from chunkstore.formats.decoder import Decoder
from chunkstore.formats.raw import CUT_SHORT, RawArray, SeekableGzip
from chunkstore.formats.volumes.extra import import_extra
from chunkstore.formats.volumes.grid import Known, VoxelGrid
from chunkstore.formats.volumes.scaling import UNSCALED, Scaling, true_dtype

NIFTI_SUFFIXES = frozenset({".nii", ".nii.gz"})
FILE_AXES = "XYZTC"  # The first varies fastest.
MILLIMETRES = {1: 1000.0, 2: 1.0, 3: 0.001}  # By unit code.
MAX_DEFLATE_RATIO = 1032
MAX_NIFTI1_SIZE = 2**15 - 1
GZIP_LEVEL = 1  # As in nibabel. Higher levels take several times as long on probabilities.

_SILENT_LOGGER = logging.Logger("nibabel", logging.CRITICAL + 1)  # Silences its notes on repairing sloppy headers.


class NiftiDecoder(Decoder):
    def __init__(self, file: IO[bytes], indices: bool, fourth_is_channels: bool = False) -> None:
        """NIfTI's fourth axis is time. Pass `fourth_is_channels` for data sets that keep modalities there."""
        super().__init__(file, indices)
        self._is_gzipped = file.read(2) == b"\x1f\x8b"
        header = self._header()
        sizes, self._stored = header.get_data_shape(), header.get_data_dtype()
        if not 2 <= len(sizes) <= 7 or min(sizes) < 1 or math.prod(sizes[5:]) > 1:
            raise DataError(f"its dimensions {sizes} are not those of an image or a volume")
        self._start = max(header.get_data_offset(), header.single_vox_offset)
        self._end = self._start + math.prod(sizes) * self._stored.itemsize
        self._check_length()
        axes = "XYZC" if fourth_is_channels and len(sizes) == 4 else FILE_AXES
        lengths = {axis: size for axis, size in zip(axes, sizes, strict=False) if axis in "XYZ" or size > 1}
        self._stored_shape, self._stored_axes = tuple(lengths.values())[::-1], "".join(lengths)[::-1]
        slope, intercept = header.get_slope_inter()
        self._scaling = UNSCALED if slope is None else Scaling(slope, intercept or 0.0)
        if self._stored.names and "C" not in lengths:  # RGB or RGBA, which is never scaled.
            lengths["C"], self._stored, self._scaling = len(self._stored), np.dtype(np.uint8), UNSCALED
            self._stored_shape, self._stored_axes = (*self._stored_shape, lengths["C"]), self._stored_axes + "C"
            self.has_alpha = lengths["C"] == 4
        if not is_numeric(self._stored):
            raise DataError(f"it holds {self._stored}, which cannot be stored")
        self.axes = "".join(axis for axis in "TZYXC" if axis in lengths)
        self.shape = tuple(lengths[axis] for axis in self.axes)
        self.dtype = true_dtype(np.dtype(self._stored.name), 8 * self._stored.itemsize, [self._scaling])
        self.grid = _grid(header, [lengths.get(axis, 1) for axis in "XYZ"])

    def _stream(self) -> Any:
        self.file.seek(0)
        return gzip.GzipFile(fileobj=self.file, mode="rb") if self._is_gzipped else self.file

    def _header(self) -> Any:
        nibabel = import_extra("nibabel", "NIfTI")
        start = self._stream().read(nibabel.Nifti2Header.sizeof_hdr)
        for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
            if kind.may_contain_header(start):
                header = kind(start[: kind.sizeof_hdr], check=False)
                header.check_fix(_SILENT_LOGGER)
                if header["magic"] != kind.single_magic:
                    raise DataError("it is the header of a .hdr and .img pair; save the two as one .nii file")
                return header
        raise DataError("it is not a NIfTI file" if start else "it is empty")

    def _check_length(self) -> None:
        held = self.file.seek(0, io.SEEK_END)
        if self._is_gzipped and held * MAX_DEFLATE_RATIO >= self._end:
            self.file.seek(held - 4)
            if int.from_bytes(self.file.read(4), "little") == self._end % 2**32:
                return
            try:  # gzip's recorded length differs, which is normal in a file of several members.
                held = self._stream().seek(self._end)
            except EOFError:
                raise DataError(CUT_SHORT) from None
        if held < self._end:
            raise DataError(
                f"its header claims {byte_size(self._end)}, which is more than the file holds; "
                "it is cut short or damaged, so copy or download it again"
            )

    def pixels(self) -> Array:
        stream = self._stream()
        values = self._read(stream, tuple(slice(0, size) for size in self.shape))
        stream.seek(0, io.SEEK_END)  # Where gzip compares its checksum.
        return values

    def piece_reader(self) -> Callable[[Region], Array]:
        return partial(self._read, SeekableGzip(self.file, self._end) if self._is_gzipped else self.file)

    def _read(self, stream: Any, region: Region) -> Array:
        parts = dict(zip(self.axes or "", region, strict=True))
        stored = RawArray(stream, self._start, self._stored_shape, self._stored)
        scale = partial(self._scaling.apply, dtype=self.dtype)
        values = stored.read(tuple(parts[axis] for axis in self._stored_axes), scale)
        return values.transpose([self._stored_axes.index(axis) for axis in parts])


def _grid(header: Any, shape: list[int]) -> VoxelGrid:
    unit = MILLIMETRES.get(int(header["xyzt_units"]) % 8)
    to_millimetres = np.diag([*[unit or 1.0] * 3, 1])
    if not _is_valid_affine(affine := header.get_best_affine()):
        raise DataError(f"its affine {affine[:3].tolist()} places no volume; save it with a valid one")
    known = Known.POSE if header["sform_code"] or header["qform_code"] else Known.CONVENTION
    grid = VoxelGrid.of(shape, to_millimetres @ affine, known)._replace(unit=unit)
    with contextlib.suppress(ValueError):  # Beside an sform, a qform that is no rotation does no harm.
        if header["sform_code"] and header["qform_code"] and _is_valid_affine(qform := header.get_qform()):
            return grid._replace(qform=VoxelGrid.of(shape, to_millimetres @ qform, known))
    return grid


def _is_valid_affine(affine: Array) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)


def nifti_bytes(pixels: Array, axes: str, affine: Array, is_gzipped: bool = False) -> bytes:
    """A .nii or .nii.gz file that reads back as these values and, to float32's precision, this affine.

    `axes` has Y, X and any of T, Z and C. They come back as TZYXC, without a T or C of size 1, and with a Z wherever
    there is a T or C. NIfTI has no bool or float16, so those become uint8 and float32.
    """
    nibabel = import_extra("nibabel", "NIfTI")
    stored_axes = FILE_AXES[: 1 + max(map(FILE_AXES.index, axes))]
    all_axes = axes + "".join(axis for axis in stored_axes if axis not in axes)
    values = np.expand_dims(pixels, tuple(range(len(axes), len(all_axes))))
    values = values.transpose([all_axes.index(axis) for axis in stored_axes])
    dtype = {"bool": "uint8", "float16": "float32"}.get(values.dtype.name, values.dtype.name)
    kind = nibabel.Nifti1Image if max(values.shape) <= MAX_NIFTI1_SIZE else nibabel.Nifti2Image
    image = kind(values.astype(dtype, copy=False), affine, dtype=dtype)
    image.header.set_xyzt_units("mm")
    if "C" in axes:
        image.header.set_intent("vector")
    return gzip.compress(image.to_bytes(), GZIP_LEVEL, mtime=0) if is_gzipped else bytes(image.to_bytes())
