"""An image file as the array that it becomes."""

import io
import math
from collections.abc import Callable
from typing import IO, Any, TypeVar

import numpy as np

from chunkstore.core import MAX_SAMPLE_BYTES, Array, DataError, Decoding, Region, byte_size, cast, shape_text
from chunkstore.images.decoder import Decoder

T = TypeVar("T")

SUFFIXES = frozenset(
    {".png", ".apng", ".tif", ".tiff", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".gif", ".npy"}
)

# For each EXIF orientation: whether to reverse the rows, reverse the columns, and then swap the two.
_TURNS = {2: (0, 1, 0), 3: (1, 1, 0), 4: (1, 0, 0), 5: (0, 0, 1), 6: (1, 0, 1), 7: (1, 1, 1), 8: (0, 1, 1)}
_LUMA = (19595, 38470, 7471)  # ITU-R 601 in 16-bit fixed point, which gives Pillow's greys exactly.


def _decoder(file: IO[bytes], indices: bool) -> Decoder:
    """Chosen by content, since many a .jpg is a PNG. Each library is imported when it is first needed."""
    start = file.read(12)
    file.seek(0)
    if start.startswith(b"\xff\xd8"):
        from chunkstore.images.jpeg import JpegDecoder

        return JpegDecoder(file, indices)
    if start.startswith(b"\x89PNG"):
        from chunkstore.images.png import PngDecoder

        return PngDecoder(file, indices)
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        from chunkstore.images.tiff import TiffDecoder

        return TiffDecoder(file, indices)
    if start.startswith(b"\x93NUMPY"):
        from chunkstore.images.npy import NpyDecoder

        return NpyDecoder(file, indices)
    from PIL import BmpImagePlugin, GifImagePlugin, WebPImagePlugin

    from chunkstore.images.pillow import PillowDecoder

    if start.startswith(b"BM"):
        return PillowDecoder(BmpImagePlugin.BmpImageFile, file, indices)
    if start.startswith(b"GIF8"):
        return PillowDecoder(GifImagePlugin.GifImageFile, file, indices)
    if start.startswith(b"RIFF") and start.endswith(b"WEBP"):
        return PillowDecoder(WebPImagePlugin.WebPImageFile, file, indices)
    raise DataError("it is not a PNG, TIFF, JPEG, BMP, WebP, GIF or .npy file" if start else "it is empty")


def _decoding(step: Callable[..., T], *arguments: Any) -> T:
    try:
        return step(*arguments)
    except (DataError, MemoryError, SystemError, ImportError):
        raise  # The last three are no fault of the file, which --skip-bad would leave out.
    except Exception as error:  # Six libraries, each with errors of its own for a damaged file.
        raise DataError(f"it cannot be decoded: {error or type(error).__name__}") from error


class Picture:
    """Reads only the header until pixels are asked for. Any fault in the file is a `DataError`."""

    def __init__(self, file: IO[bytes], decoding: Decoding, dtype: Any = None) -> None:
        self._decoder = decoder = _decoding(_decoder, file, decoding.indices)
        self._mode = decoding.mode
        self.dtype: np.dtype[Any] = decoder.dtype if dtype is None else dtype
        self.axes, self.has_alpha, self.notes = decoder.axes, decoder.has_alpha, decoder.notes
        shape = list(decoder.shape)
        if not shape or min(shape) < 1:
            raise DataError(f"its shape is {shape_text(shape)}, so it has no pixels")
        spatial = self.axes is not None and "Y" in self.axes and "X" in self.axes
        self._turn = _TURNS.get(decoder.orientation) if decoding.upright and spatial else None
        self.is_turned = self._turn is not None
        if self.axes and self._turn and self._turn[2]:
            y, x = self.axes.index("Y"), self.axes.index("X")
            shape[y], shape[x] = shape[x], shape[y]
        if self._mode:
            if self.axes is None:
                raise DataError(
                    f"its shape is {shape_text(shape)}, so --mode cannot tell which axis holds the channels"
                )
            channels = shape.pop() if self.axes.endswith("C") else 1
            if channels > 4 or (channels == 2 and not self.has_alpha):
                raise DataError(
                    f"it has {channels} channels that are not colours, so --mode {self._mode} does not apply"
                )
            shape += [3] * (self._mode == "RGB")
            self.axes, self.has_alpha = self.axes.removesuffix("C") + "C" * (self._mode == "RGB"), False
        self.shape = tuple(shape)
        size = max(math.prod(decoder.shape) * decoder.dtype.itemsize, math.prod(shape) * self.dtype.itemsize)
        if size > MAX_SAMPLE_BYTES:
            raise DataError(
                f"it decodes to {byte_size(size)}, and the limit for one sample is {byte_size(MAX_SAMPLE_BYTES)}"
            )

    @classmethod
    def of_bytes(cls, data: bytes, decoding: Decoding, dtype: Any = None) -> "Picture":
        return cls(io.BytesIO(data), decoding, dtype)

    def pixels(self) -> Array:
        pixels = _decoding(self._decoder.pixels)
        if pixels.shape != self._decoder.shape:
            raise DataError(
                f"its header says {shape_text(self._decoder.shape)}, but it holds {shape_text(pixels.shape)}"
            )
        return np.ascontiguousarray(self._finished(pixels))

    def region(self, region: Region) -> Array:
        """Part of a file that has been decoded before, and so is known to be sound. It may not be contiguous."""
        pixels = _decoding(self._decoder.pixels) if self._turn else _decoding(self._decoder.top_rows, region[0].stop)
        return self._finished(pixels)[region]

    def _finished(self, pixels: Array) -> Array:
        axes = self._decoder.axes or ""
        if self._turn:
            y, x = axes.index("Y"), axes.index("X")
            pixels = np.flip(pixels, (y,) * self._turn[0] + (x,) * self._turn[1])
            pixels = pixels.swapaxes(y, x) if self._turn[2] else pixels
        if self._mode:
            pixels = in_mode(pixels if axes.endswith("C") else pixels[..., None], self._mode)
        return cast(pixels, self.dtype, round_floats=True)


def in_mode(pixels: Array, mode: str) -> Array:
    if pixels.shape[-1] < 3:
        return pixels[..., 0] if mode == "L" else np.repeat(pixels[..., :1], 3, axis=-1)
    if mode == "RGB":
        return pixels[..., :3]
    wide = np.int64 if pixels.dtype.kind in "biu" and pixels.dtype.itemsize < 8 else np.result_type(pixels.dtype, float)
    grey: Any = sum(pixels[..., channel].astype(wide) * weight for channel, weight in enumerate(_LUMA))
    return np.asarray((grey + 0x8000) >> 16 if wide is np.int64 else grey / 65536).astype(pixels.dtype)
