"""One image file: its shape and dtype from its header, and its pixels as a store holds them."""

import io
import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from chunkstore.core import (
    MAX_SAMPLE_BYTES,
    Array,
    DataError,
    Decoding,
    LargeImage,
    Region,
    UsageError,
    byte_size,
    cast,
    is_oversized,
    shape_text,
)
from chunkstore.formats.colour import convert_mode, has_transparent_pixels
from chunkstore.formats.decoder import TURNS, Decoder
from chunkstore.formats.mask_colours import Colours, ColourSurvey, class_indices, survey_colours
from chunkstore.formats.table import decoder_for
from chunkstore.formats.volumes.grid import Known, Turn, VoxelGrid

T = TypeVar("T")

SAVE_IN_PIECES = "save it as a grey or RGB TIFF in tiles or small strips, which is read piece by piece"


def _run_decoder(step: Callable[..., T], *arguments: Any) -> T:
    try:
        return step(*arguments)
    except (DataError, UsageError, MemoryError, SystemError, ImportError):
        raise  # Only a DataError is the file's fault. --skip-bad must not hide the others.
    except Exception as error:  # Six libraries, each with errors of its own for a damaged file.
        raise DataError(f"it cannot be decoded: {error or type(error).__name__}") from error


class ImageFile:
    """Reads only the header until pixels are asked for. Any fault in the file is a `DataError`."""

    drops_channel = False  # Whether the mode leaves out what may be an alpha channel.
    lost_transparency = False  # Whether `pixels` has dropped an alpha channel that hid something.

    def __init__(
        self,
        file: Any,
        decoding: Decoding,
        dtype: Any = None,
        kind: Callable[..., Any] | None = None,
        colours: Colours = (),
    ) -> None:
        """`kind` builds the decoder, for a format that cannot be recognised by its content.

        With `colours`, the file is a mask, and each pixel becomes the index of its colour in that list.
        """
        self.decoder: Decoder = _run_decoder(kind or decoder_for, file, decoding.indices and not colours)
        decoder = self.decoder
        decoder.as_displayed, self._colours = decoding.as_displayed, colours
        self._has_colours = decoder.has_colours and "C" in (decoding.axes or "C")
        # A mask's mode applies to colours alone, since other channels may be a plane for each class.
        self._mode = None if decoding.indices and not (self._has_colours or colours) else decoding.mode
        own_dtype = np.min_scalar_type(len(colours) - 1) if colours else decoder.dtype
        self.dtype: np.dtype[Any] = own_dtype if dtype is None else dtype
        self.axes, self.has_alpha, self.notes = decoding.axes or decoder.axes, decoder.has_alpha, decoder.notes
        self._has_named_axes, self._is_mask = bool(decoding.axes), decoding.indices
        self._axes, shape = self.axes or "", list(decoder.shape)
        if not shape or min(shape) < 1:
            raise DataError(f"its shape is {shape_text(shape)}, so it has no pixels")
        # Named axes describe the file's own order, unless they ask for the channels last.
        self._channels_to = decoder.channels_from if decoding.axes and not decoding.axes.endswith("C") else -1
        if self._channels_to >= 0:
            shape.insert(self._channels_to, shape.pop())
        if decoding.axes and len(decoding.axes) != len(shape):
            raise DataError(f"its shape is {shape_text(shape)}, but --axes names {len(decoding.axes)} axes")
        spatial = "Y" in self._axes and "X" in self._axes
        self._turn = TURNS.get(decoder.orientation) if decoding.upright and spatial else None
        self.orientation = decoder.orientation if self._turn else 1  # The one that is applied.
        if self._turn and self._turn[2]:
            y, x = self._axes.index("Y"), self._axes.index("X")
            shape[y], shape[x] = shape[x], shape[y]
        if decoder.axes_in_doubt and not decoding.axes:
            self.axes = None
        if self._mode:
            self._apply_mode(shape)
            self.drops_channel &= not decoding.indices
        self.shape = tuple(shape)
        self.grid = decoder.grid and self._grid(decoder.grid)
        size = max(math.prod(decoder.shape) * decoder.dtype.itemsize, math.prod(shape) * self.dtype.itemsize)
        self._is_oversized = size > MAX_SAMPLE_BYTES
        if self._is_oversized and not self._read_piece:
            can_stay_unturned = self._turn and _run_decoder(decoder.piece_reader)
            advice = "it cannot be turned upright, so pass --no-exif" if can_stay_unturned else SAVE_IN_PIECES
            raise DataError(
                f"it decodes to {byte_size(size)}, and the limit for one read is {byte_size(MAX_SAMPLE_BYTES)}; "
                + advice
            )

    @cached_property
    def _read_piece(self) -> Callable[[Region], Array] | None:
        return None if self._turn else _run_decoder(self.decoder.piece_reader)

    @cached_property
    def _whole(self) -> Array:
        return self.pixels()

    def _grid(self, grid: VoxelGrid) -> VoxelGrid | None:
        """The file's grid, or None if --axes has renamed the axes that it describes."""
        if self._turn and self._turn[2]:
            grid = grid.turn(Turn((1, 0, 2), (False, False, False)))
        own, named = ([axis for axis in axes or "" if axis in "ZYX"] for axes in (self.decoder.axes, self.axes))
        if own == named and grid.shape_of(self.shape, self.axes or "") == self.shape:
            return grid
        if grid.known > Known.SPACING:
            raise DataError(f"its axes are {self.decoder.axes}, and --axes may rename only those other than Z, Y and X")
        return None

    def _apply_mode(self, shape: list[int]) -> None:
        if self.axes is None:
            raise DataError(
                f"its shape is {shape_text(shape)}, so --mode cannot tell which axis holds the channels; "
                "name the axes with --axes FIELD=AXES"
            )
        channels = shape.pop(self.axes.index("C")) if "C" in self.axes else 1
        if channels > 4 or (channels == 2 and not self.has_alpha):
            raise DataError(f"it has {channels} channels that are not colours, so --mode {self._mode} does not apply")
        self.drops_channel = channels in (2, 4)
        self.axes, self.has_alpha = self.axes.replace("C", ""), False
        if self._mode == "RGB":
            shape.append(3)
            self.axes += "C"

    @classmethod
    def of_bytes(cls, data: bytes, decoding: Decoding, dtype: Any = None) -> "ImageFile":
        return cls(io.BytesIO(data), decoding, dtype)

    @property
    def nodata(self) -> float | None:
        """The file's `nodata` in this dtype. None if the dtype cannot hold it, since then no pixel has it."""
        if self.decoder.nodata is None or self._colours or self.dtype.kind not in "iuf":
            return None
        try:
            stored = np.array([self.decoder.nodata], self.decoder.dtype)
            value: float = cast(stored, self.dtype, round_floats=True).item()
        except DataError:
            return None
        return value

    @property
    def differs_from_display(self) -> bool:
        """Whether its values depend on `Decoding.as_displayed`. A mask's never do."""
        return self.decoder.differs_from_display and not self._is_mask

    @property
    def data_offset(self) -> int | None:
        """Where the file holds just the bytes of `pixels()`. None if they must be decoded or changed."""
        is_changed = self._turn or self._mode or self._colours or self._channels_to >= 0
        return None if is_changed or self.dtype != self.decoder.dtype else self.decoder.data_offset

    def check_storable(self, name: str = "FIELD") -> None:
        """Refuse a file that holds several samples. Only conversion checks, since a store may hold such a file."""
        if self.decoder.omits_images:
            raise DataError("it holds further images of full size in SubIFDs; save each as a file of its own")
        if self.decoder.positions > 1 and not self._has_named_axes:
            raise DataError(
                f"it holds {self.decoder.positions} separate images, such as positions; save each as a file, as "
                f"bfconvert does, or keep their planes as one stack with --axes {name}=P{self._axes[1:]}"
            )

    def survey_colours(self) -> ColourSurvey | None:
        """Find the colours of a mask that has colours or is compressed with loss. None for any other mask."""
        decoder, read = self.decoder, self._read_piece if self._is_oversized else None
        if not (self._has_colours or decoder.is_lossy):
            return None
        if read:
            image = LargeImage(decoder.shape, decoder.dtype, read)
            regions = image.regions(whole_axis=-1 if self._has_colours else None)
            pieces: Iterable[Array] = (_run_decoder(read, region) for region in regions)
        else:
            pieces = [_run_decoder(decoder.pixels)]
        return survey_colours(pieces, decoder.shape[-1] if self._has_colours else 1, decoder.is_lossy)

    def piece(self, region: Region) -> Array:
        """A region of the image. If the file cannot give it alone, the whole image is decoded and kept."""
        if (read := self._read_piece) is None:
            return self._whole[region]
        if not self._mode and self._channels_to < 0:
            return self._convert(_run_decoder(read, region))
        parts = dict(zip(self.axes or self._axes, region, strict=True))
        order = self._axes.replace("C", "") + "C" if self._channels_to >= 0 else self._axes
        own = {axis: slice(0, size) for axis, size in zip(order, self.decoder.shape, strict=True)}
        own |= {axis: part for axis, part in parts.items() if not (self._mode and axis == "C")}
        pixels = self._arrange(_run_decoder(read, tuple(own.values())))
        self.lost_transparency |= self.drops_channel and has_transparent_pixels(pixels)
        return self._convert(pixels)[(..., parts["C"]) if self._mode == "RGB" else ...]

    def pixels(self) -> Array:
        if self._is_oversized and is_oversized(self.shape, self.dtype):
            raise DataError("it is too large to be changed as a whole; convert it as it is")
        if self._is_oversized:  # A mode or a dtype may have brought it within the limit.
            return LargeImage(self.shape, self.dtype, self.piece).whole()
        pixels = _run_decoder(self.decoder.pixels)
        if pixels.shape != self.decoder.shape:
            raise DataError(
                f"its header says {shape_text(self.decoder.shape)}, but it holds {shape_text(pixels.shape)}"
            )
        pixels = self._arrange(pixels)
        self.lost_transparency = self.drops_channel and has_transparent_pixels(pixels)
        return np.ascontiguousarray(self._convert(pixels))

    def known_pixels(self) -> Array:
        """The pixels of a file that has been decoded before, and so needs no checks. They may not be contiguous."""
        return self._convert(self._arrange(_run_decoder(self.decoder.known_pixels)))

    def _arrange(self, pixels: Array) -> Array:
        """Return an upright view. If a colour mode is to be applied, the view has its channels last."""
        axes = self._axes
        if self._channels_to >= 0:
            pixels = np.moveaxis(pixels, -1, self._channels_to)
        if self._turn:
            y, x = axes.index("Y"), axes.index("X")
            pixels = np.flip(pixels, (y,) * self._turn[0] + (x,) * self._turn[1])
            pixels = pixels.swapaxes(y, x) if self._turn[2] else pixels
        if self._mode and not axes.endswith("C"):
            pixels = np.moveaxis(pixels, axes.index("C"), -1) if "C" in axes else pixels[..., None]
        return pixels

    def _convert(self, pixels: Array) -> Array:
        if self._colours:
            pixels = class_indices(pixels, self._colours, nearest=self.decoder.is_lossy)
        elif self._mode:
            pixels = convert_mode(pixels, self._mode)
        return cast(pixels, self.dtype, round_floats=True)
