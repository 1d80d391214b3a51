"""Changing the channels of pixels, which come last."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError

_LUMA = (19595, 38470, 7471)  # ITU-R 601 in 16-bit fixed point, which gives Pillow's greys exactly.


def convert_mode(pixels: Array, mode: str) -> Array:
    if pixels.shape[-1] < 3:
        return pixels[..., 0] if mode == "L" else np.repeat(pixels[..., :1], 3, axis=-1)
    if mode == "RGB":
        return pixels[..., :3]
    wide = np.int64 if pixels.dtype.kind in "biu" and pixels.dtype.itemsize < 8 else np.result_type(pixels.dtype, float)
    grey: Any = sum(pixels[..., channel].astype(wide) * weight for channel, weight in enumerate(_LUMA))
    return np.asarray((grey + 0x8000) >> 16 if wide is np.int64 else grey / 65536).astype(pixels.dtype)


def has_transparent_pixels(pixels: Array) -> bool:
    if pixels.shape[-1] not in (2, 4):
        return False
    alpha = pixels[..., -1]
    # Full scale does not follow from the dtype: 8-bit values are kept in floats, and 12-bit ones in 16 bits.
    return bool(alpha.max() == 0 or alpha.min() < (255 if pixels.dtype == np.uint8 else alpha.max()))


def invert(pixels: Array, bits: int) -> Array:
    """Invert pixels of this bit depth, so that black and white swap."""
    if pixels.dtype.kind != "u":
        return ~pixels
    if pixels.max() >= 2**bits:
        raise DataError(f"it holds {pixels.max()} in {bits} bits, so it cannot be inverted; pass --stored-values")
    return np.asarray(2**bits - 1 - pixels)


def ycbcr_to_rgb(pixels: Array, bits: int, weights: Sequence[float], reference: Sequence[float]) -> Array:
    """Convert by section 21 of TIFF 6.0. `reference` has the codes of zero and full scale for each channel in turn."""
    top, (red_weight, green_weight, blue_weight) = 2**bits - 1, weights
    luma, blue, red = (
        (pixels[..., channel].astype(np.float32) - zero) * (scale / (full - zero))
        for channel, scale, zero, full in zip(
            range(3), (top, top // 2, top // 2), reference[::2], reference[1::2], strict=True
        )
    )
    red, blue = luma + red * (2 - 2 * red_weight), luma + blue * (2 - 2 * blue_weight)
    green = (luma - red_weight * red - blue_weight * blue) / green_weight
    result = pixels.copy()  # With any alpha.
    for channel, values in enumerate((red, green, blue)):
        result[..., channel] = np.rint(values).clip(0, top)
    return result


def cmyk_to_rgb(light: Array) -> Array:
    """Convert inverted CMYK, in which full scale means no ink, to RGB."""
    if light.dtype.kind == "f":
        return np.asarray(light[..., :3] * light[..., 3:4])
    full = np.iinfo(light.dtype).max
    return np.asarray((light[..., :3].astype(np.uint64) * light[..., 3:4] + full // 2) // full, light.dtype)
