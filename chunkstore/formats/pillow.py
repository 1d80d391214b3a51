"""BMP, GIF and WebP, which hold at most 8 bits a channel, through Pillow."""

from typing import IO, Any

import numpy as np
from PIL import BmpImagePlugin, GifImagePlugin, ImageSequence, WebPImagePlugin

from chunkstore.core import Array
from chunkstore.formats.decoder import Decoder, orientation_in


def frames_of(image: Any, mode: str) -> Array:
    frames = []
    for frame in ImageSequence.Iterator(image):
        if mode == "P" and frame.mode not in ("P", "L", "1"):
            raise ValueError("its frames have palettes of their own, so it cannot be a mask")
        frames.append(np.array(frame if mode == "P" else frame.convert(mode)))
    pixels = np.stack(frames) if len(frames) > 1 else frames[0]
    return pixels.astype(np.uint8, copy=False)


class PillowDecoder(Decoder):
    plugin: Any  # `Image.open` would apply Pillow's own limit on size, which is global and far below ours.

    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        self.image = image = self.plugin(file)
        frames = getattr(image, "n_frames", 1)
        if indices and image.mode in ("P", "L", "1"):
            self._mode = "P"
        elif image.has_transparency_data:
            self._mode = "RGBA"
        else:  # The later frames of an animation may have colours.
            self._mode = "L" if image.mode in ("L", "1") and frames == 1 and image.format != "GIF" else "RGB"
        self.set_shape(image.height, image.width, len(self._mode), frames)
        self.orientation = orientation_in(image.info)

    def pixels(self) -> Array:
        return frames_of(self.image, self._mode)


class BmpDecoder(PillowDecoder):
    plugin = BmpImagePlugin.BmpImageFile


class GifDecoder(PillowDecoder):
    plugin = GifImagePlugin.GifImageFile


class WebpDecoder(PillowDecoder):
    plugin = WebPImagePlugin.WebPImageFile

    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        self.is_lossy = b"VP8L" not in self.data()  # The chunk that holds lossless pixels.
