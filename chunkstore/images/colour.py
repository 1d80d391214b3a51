"""Changing the channels of pixels, which come last."""

from typing import Any

import numpy as np

from chunkstore.core import Array

_LUMA = (19595, 38470, 7471)  # ITU-R 601 in 16-bit fixed point, which gives Pillow's greys exactly.


def in_mode(pixels: Array, mode: str) -> Array:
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


def cmyk_to_rgb(light: Array) -> Array:
    """From the light that each of four inks lets through: full scale means no ink."""
    if light.dtype.kind == "f":
        return np.asarray(light[..., :3] * light[..., 3:4])
    full = np.iinfo(light.dtype).max
    return np.asarray((light[..., :3].astype(np.uint64) * light[..., 3:4] + full // 2) // full, light.dtype)
