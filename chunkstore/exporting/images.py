"""One image as a file that gives the same values back."""

import contextlib
import io
import posixpath
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, Decoding, Field, Shape, default_axes, shape_text
from chunkstore.formats import DICOM_SUFFIXES, NIFTI_SUFFIXES, SUFFIXES, ImageFile, nifti_bytes, suffixes_of

FORMATS = ("png", "tiff", "nifti")
PLAIN_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp")  # Downloaded files often mix these up.
NIFTI_AXES = ("YX", "ZYX", "TZYX", "ZYXC", "TZYXC")
KNOWN_SUFFIXES = SUFFIXES | NIFTI_SUFFIXES | DICOM_SUFFIXES
GDAL_NODATA = 42113  # The TIFF tag.
FAST_LEVEL = 1  # The deflate level. Higher ones take several times as long to save a tenth.


def can_hold(format: str, field: Field) -> bool:
    dtype, axes = np.dtype(field.dtype), field.axes or ""
    if format == "png":
        has_channels = axes == "YXC" and field.shape[-1] in (2, 3, 4)
        return dtype in (np.uint8, np.uint16) and (axes == "YX" or has_channels)
    if format == "nifti":
        is_dropped = any(size == 1 and axis in "TC" for axis, size in zip(axes, field.shape, strict=False))
        return axes in NIFTI_AXES and not is_dropped and dtype not in (np.bool_, np.float16)
    return format == "npy" or axes.removesuffix("C").endswith("YX")


def named_axes(field: Field) -> str | None:
    """The axes to pass as --axes when converting back, or None if the default is right."""
    is_colour_mask = field.role == "mask" and "C" in (field.axes or "")  # Otherwise its channels would become one.
    return None if field.axes == default_axes(field.shape) and not is_colour_mask else field.axes


def split_suffix(path: str) -> tuple[str, str]:
    """Split off the suffix only if it is an image format's, so that scan.1 and scan.2 stay apart."""
    stem, suffix = posixpath.splitext(path)
    if path.lower().endswith(".nii.gz"):
        return path[:-7], path[-7:]
    return (stem, suffix) if suffix.lower() in KNOWN_SUFFIXES else (path, "")


def suffix_for(file: bytes, stored: str, is_original: bool) -> str:
    """The stored suffix if it fits the file's format, or else the usual one. An original file may keep a wrong one."""
    usual = suffixes_of(file) or [".nii.gz"]  # The one format written here that is not told by its content.
    return stored if stored.lower() in usual or (is_original and stored.lower() in PLAIN_SUFFIXES) else usual[0]


def _png(pixels: Array) -> bytes:
    import imagecodecs

    return bytes(imagecodecs.png_encode(pixels, level=FAST_LEVEL))


def tiff_options(shape: Shape, dtype: np.dtype[Any], field: Field) -> dict[str, Any]:
    axes = field.axes or ""
    channels = shape[-1] if axes.endswith("C") else 1
    return {
        "photometric": "rgb" if channels == 3 and dtype.kind in "uf" else "minisblack",
        "planarconfig": "contig" if channels > 1 else None,
        "compression": "zlib",
        "compressionargs": {"level": FAST_LEVEL},
        "metadata": {"axes": axes[:-1] + "S" if axes.endswith("C") else axes},
        "extratags": [] if field.nodata is None else [(GDAL_NODATA, "s", 0, repr(field.nodata), False)],
        "maxworkers": 1,
    }


def _tiff(pixels: Array, field: Field) -> bytes:
    import tifffile

    tifffile.imwrite(file := io.BytesIO(), pixels, **tiff_options(pixels.shape, pixels.dtype, field))
    return file.getvalue()


def encode_image(pixels: Array, field: Field, format: str, affine: Array, is_asked: bool) -> bytes:
    """Encode an image. If the format would change its shape or dtype, use .npy, or raise if the user chose it."""
    if format == "nifti" and pixels.size:
        return nifti_bytes(pixels, field.axes or "", affine, is_gzipped=True)
    if format != "npy" and pixels.size:
        with contextlib.suppress(ValueError):
            file = _png(pixels) if format == "png" else _tiff(pixels, field)
            header = ImageFile.of_bytes(file, Decoding(indices=field.role == "mask", axes=named_axes(field)))
            if (header.shape, header.dtype) == (pixels.shape, pixels.dtype):
                return file
    if is_asked:
        raise DataError(f"{format} cannot hold {pixels.dtype} {shape_text(pixels.shape)} exactly; leave out --as")
    np.save(held := io.BytesIO(), pixels)
    return held.getvalue()
