"""What each image format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

import numpy as np

from chunkstore.core import Array, Packing, Region, Shape
from chunkstore.formats.geotiff import Footprint
from chunkstore.formats.volumes.grid import VoxelGrid

MOST_COLOURS = 4
ORIENTATION_TAG = 274
# For each orientation: whether to reverse the rows, reverse the columns, and then swap the two.
TURNS = {2: (0, 1, 0), 3: (1, 1, 0), 4: (1, 0, 0), 5: (0, 0, 1), 6: (1, 0, 1), 7: (1, 1, 1), 8: (0, 1, 1)}
FURTHER_IMAGES = "carry overviews, thumbnails, previews or mask pages, and only the main image is decoded"


class Decoder(ABC):
    """Reads a file's header when it is made, and its pixels on request. Channels come last, and grey has none."""

    shape: Shape
    dtype: np.dtype[Any] = np.dtype(np.uint8)
    axes: str | None
    axes_in_doubt = False  # The file does not explain its axes, and its shape suggests others than these.
    channels_from = -1  # Where the file itself has the channels.
    has_alpha = False
    has_colours = False  # Its format says that its channels are colours, as opposed to bands or classes.
    is_lossy = False
    differs_from_display = False  # It stores inverted or YCbCr values, which `as_displayed` converts.
    as_displayed = False  # Set by whoever asks for its pixels.
    is_unpacked = False  # netCDF's scale and offset are applied to its values.
    orientation = 1
    nodata: float | None = None
    packing: Packing | None = None
    positions = 1  # How many separate images it holds. They are stacked only if the user names that axis.
    omits_images = False  # It holds further images of full size, which are not decoded.
    footprint: Footprint | None = None  # Where it lies on Earth.
    grid: VoxelGrid | None = None  # Where its voxels lie.
    data_offset: int | None = None  # Where the file holds just the bytes of `pixels()`, if it does.
    notes: tuple[str, ...] = ()  # What users should be told, each as the end of the sentence "Some images ...".

    def __init__(self, file: IO[bytes], indices: bool) -> None:
        """With `indices`, palette indices are kept instead of being looked up as colours."""
        self.file, self.indices = file, indices

    def set_shape(self, height: int, width: int, channels: int, frames: int = 1) -> None:
        self.shape, self.axes = ((height, width, channels), "YXC") if channels > 1 else ((height, width), "YX")
        if frames > 1:
            self.shape, self.axes = (frames, *self.shape), f"T{self.axes}"
        self.has_alpha, self.has_colours = channels in (2, 4), channels > 1

    def data(self) -> bytes:
        self.file.seek(0)
        return self.file.read()

    @abstractmethod
    def pixels(self) -> Array: ...

    def known_pixels(self) -> Array:
        """Decode a file that is known to be undamaged, which some formats can do faster."""
        return self.pixels()

    def piece_reader(self) -> Callable[[Region], Array] | None:
        """A function that decodes one region alone, or None if the file does not allow that."""
        return None


class RegionDecoder(Decoder):
    """A decoder for a format in which any region can be read alone."""

    @abstractmethod
    def read(self, region: Region) -> Array: ...

    def pixels(self) -> Array:
        return self.read(tuple(slice(0, size) for size in self.shape))

    def piece_reader(self) -> Callable[[Region], Array]:
        return self.read


def may_end_in_channels(stack: Sequence[int]) -> bool:
    """Whether what looks like a stack of images may as well be one image whose last axis is channels."""
    planes, height, width = stack[-3:]
    return 2 * width < min(planes, height) or planes == height != width


def orientation_in(info: Mapping[Any, Any]) -> int:
    """The orientation in a Pillow image's `info`, from Exif or else XMP, as `ImageOps.exif_transpose` finds it."""
    from PIL import Image

    image = Image.Image()
    image.info = dict(info)
    try:
        value = image.getexif().get(ORIENTATION_TAG, 1)
    except Exception:  # Viewers show an image whose metadata is broken as it is stored.
        return 1
    return int(value) if value in range(1, 9) else 1
