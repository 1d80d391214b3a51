"""What each image format provides."""

from abc import ABC, abstractmethod
from typing import IO, Any

import numpy as np

from chunkstore.core import Array, Shape

ORIENTATION_TAG = 274


class Decoder(ABC):
    """Reads a file's header when it is made, and its pixels on request. Channels come last, and grey has none."""

    shape: Shape
    dtype: np.dtype[Any] = np.dtype(np.uint8)
    axes: str | None
    has_alpha = False
    orientation = 1
    notes: tuple[str, ...] = ()  # What users should be told, each as the end of the sentence "Some images ...".

    def __init__(self, file: IO[bytes], indices: bool) -> None:
        """With `indices`, stored numbers are kept, instead of the colours that they stand for."""
        self.file, self.indices = file, indices

    def set_shape(self, height: int, width: int, channels: int, frames: int = 1) -> None:
        self.shape = (frames,) * (frames > 1) + (height, width) + (channels,) * (channels > 1)
        self.axes = "T" * (frames > 1) + "YX" + "C" * (channels > 1)
        self.has_alpha = channels in (2, 4)

    def data(self) -> bytes:
        self.file.seek(0)
        return self.file.read()

    @abstractmethod
    def pixels(self) -> Array: ...

    def top_rows(self, count: int) -> Array:
        """At least the first `count` rows, of a file that is known to be sound."""
        return self.pixels()


def exif_orientation(block: bytes) -> int:
    from PIL import Image

    exif = Image.Exif()
    try:
        exif.load(block)
        value = exif.get(ORIENTATION_TAG)
    except Exception:  # Viewers show an image whose metadata is broken as it is stored.
        return 1
    return value if isinstance(value, int) else 1


def cmyk_to_rgb(light: Array) -> Array:
    """From the light that each of four inks lets through: full scale means no ink."""
    if light.dtype.kind == "f":
        return np.asarray(light[..., :3] * light[..., 3:4])
    full = np.iinfo(light.dtype).max
    return np.asarray((light[..., :3].astype(np.uint64) * light[..., 3:4] + full // 2) // full, light.dtype)
