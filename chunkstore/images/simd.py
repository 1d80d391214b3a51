"""Resizing one plane or one picture of up to four channels, through cykooz.resizer."""

import functools
import threading
from typing import Any

import numpy as np
from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

from chunkstore.core import Array

_FILTERS = {"bilinear": FilterType.bilinear, "bicubic": FilterType.catmull_rom, "lanczos": FilterType.lanczos3}
_TYPES = {"uint8": "U8", "uint16": "U16", "float32": "F32"}


@functools.cache
def _settings(dtype: np.dtype[Any], channels: int, filter: str) -> tuple[Any, Any]:
    kind = PixelType[_TYPES[dtype.name] + f"x{channels}" * (channels > 1)]
    return kind, ResizeOptions(ResizeAlg.convolution(_FILTERS[filter]), use_alpha=False)


class _PerThread(threading.local):
    """Working memory, which would otherwise be cleared for every image. Results are copied out of it."""

    def __init__(self) -> None:
        self.resizer = Resizer()
        self.target = functools.lru_cache(1)(ImageData)


_PER_THREAD = _PerThread()


def convolve(pixels: Array, size: tuple[int, int], filter: str) -> Array:
    height, width, *channels = pixels.shape
    kind, options = _settings(pixels.dtype, channels[0] if channels else 1, filter)
    target = _PER_THREAD.target(size[1], size[0], kind)
    # It takes only bytes, which are made under the interpreter's lock. numpy gathers the lines without it.
    source = ImageData(width, height, kind, np.ascontiguousarray(pixels).tobytes())
    _PER_THREAD.resizer.resize(source, target, options)
    return np.ndarray((*size, *channels), pixels.dtype, bytearray(target.get_buffer()))
