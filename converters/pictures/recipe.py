"""The work on one sample's image files: reading their headers, and decoding them. It can run on any machine."""

import contextlib
import io
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import (
    MAX_SAMPLE_BYTES,
    Array,
    DataError,
    Decoding,
    Packing,
    Piecewise,
    Region,
    Shape,
    UsageError,
    byte_size,
    check_pieces,
    is_oversized,
    resized_size,
    shape_text,
)
from chunkstore.formats import (
    Colours,
    ColourSurvey,
    Footprint,
    Known,
    Picture,
    VoxelGrid,
    coverage,
    regridded,
)
from chunkstore.pixels import resize
from converters.inputs import Entry
from converters.layouts import SERIES_MARK
from converters.options import Options
from converters.pictures.opening import Opened, layers_of, opened
from converters.report import Sightings

Files = Sequence[Entry]  # One file or series, or the layers of a stack.

TRANSPARENT = "have transparent pixels, and --mode drops their alpha: they show the colour beneath it, often black"
WARP = "resample it onto that grid, as gdalwarp does, or save it without georeferencing if that is wrong"
CHANGED = "it changed after its header was read"


class BadFileError(DataError):
    def __init__(self, file: Entry, reason: str) -> None:
        super().__init__(file, reason)
        self.file, self.reason = file, reason

    def __str__(self) -> str:
        return f"{self.file}: {self.reason}"

    def with_advice(self) -> DataError:
        return DataError(f"{self}; fix that, or pass --skip-bad to leave it out")

    def as_skipped(self) -> tuple[str, str]:
        return self.file.name.removesuffix(SERIES_MARK), self.reason


class Move(NamedTuple):
    sources: tuple[VoxelGrid, ...]  # Of each layer.
    target: VoxelGrid


class MovedFiles(list[Entry]):
    """Files whose pixels go onto another grid."""

    def __init__(self, files: Files, move: Move) -> None:
        super().__init__(files)
        self.move = move


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    axes: str | None
    has_alpha: bool
    orientation: int  # The one that is applied.
    notes: tuple[str, ...]
    can_stay_encoded: bool = True
    grids: tuple[VoxelGrid | None, ...] = ()  # Of each layer, if any has one.
    move: Move | None = None
    nodata: float | None = None
    packing: Packing | None = None
    footprint: Footprint | None = None
    survey: ColourSurvey | None = None  # Of a mask that has colours, or is compressed with loss.
    depends_on_stored_values: bool = False  # Its values are inverted, YCbCr or packed.

    @property
    def place(self) -> VoxelGrid | None:
        return self.grids[0] if self.grids else None

    @property
    def is_turned(self) -> bool:
        return self.orientation != 1

    @property
    def grid(self) -> tuple[Shape, str | None]:
        return self.shape, self.axes

    @property
    def has_size(self) -> bool:
        return {"Y", "X"} <= set(self.axes or "")

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        assert self.axes is not None
        return self.shape[self.axes.index("Y")], self.shape[self.axes.index("X")]


class Scan(NamedTuple):
    header: Header | BadFileError
    file_bytes: int
    stamp: int
    checksum: int  # Of each file's size, stamp and first bytes, in order, since files may share a size and a time.


@contextlib.contextmanager
def _blaming(file: Entry) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadFileError(file, f"it cannot be read: {error.strerror}") from None
    except DataError as error:
        raise BadFileError(file, str(error)) from None


def resampling(role: str | None, options: Options) -> str:
    return "nearest" if role == "mask" else options.filter or "lanczos"


def naming_axes(name: str, shape: Sequence[int | None], axes: str | None) -> str:
    """Advice for a picture whose axes are unknown or in doubt."""
    stack = "TZYX"[-len(shape) :] if axes is None else axes
    if not 3 <= len(shape) == len(stack):
        return f"name its axes with --axes {name}=AXES"
    end, order = ("CYX", "first") if shape[-3] in (1, 2, 3, 4) else ("YXC", "last")
    return f"say which they are, as in --axes {name}={stack[:-3]}{end} for channels {order} or --axes {name}={stack}"


def check_limit(size: int) -> None:
    if size > MAX_SAMPLE_BYTES:
        raise DataError(
            f"it would take {byte_size(size)}, and the limit for one sample is {byte_size(MAX_SAMPLE_BYTES)}"
        )


def resized(
    pixels: Array, axes: str | None, target: int | tuple[int, int] | None, filter: str, nodata: float | None = None
) -> Array:
    if not target or not axes:
        return pixels
    height, width = (pixels.shape[axes.index(axis)] for axis in "YX")
    return resize(pixels, axes, resized_size(height, width, target), filter, nodata)


@dataclass(frozen=True)
class PictureRecipe:
    decoding: Decoding
    dtype: np.dtype[Any] | None
    is_stack: bool
    resize: int | tuple[int, int] | None
    filter: str
    keeps_encoded: bool
    keeps_stored_values: bool
    colours: Colours  # Of a mask's classes.
    checks_colours: bool  # Whether it is a mask that must have one unsmeared value for each pixel.
    name: str  # Of the field.
    # None on other machines, whose work is a shard and no more. There the scan looks at pixels.
    sightings: Sightings | None = field(repr=False, compare=False)
    nodata: float | None = None

    def _opened(self, layer: Files) -> contextlib.AbstractContextManager[Opened]:
        return opened(layer, self.decoding.axes, unpack=not self.keeps_stored_values)

    def _picture(self, source: Any, decoder: Callable[..., Any] | None = None) -> Picture:
        return Picture(source, self.decoding, self.dtype, decoder, self.colours)

    def scan_all(self, samples: Sequence[Files], decode: bool) -> list[Scan]:
        """With `decode`, also find the files whose pixels are bad."""
        return [self._scan(files, decode) for files in samples]

    def _scan(self, files: Files, decode: bool) -> Scan:
        headers, size, stamp, checksum = [], 0, 0, 0
        try:
            for layer in (layers := layers_of(files)):
                with _blaming(layer[0]), self._opened(layer) as (source, decoder, stamps):
                    if decoder and self.keeps_encoded:
                        raise UsageError(f"only image files can be kept encoded, and not {layer[0]}; see --compression")
                    for file_bytes, changed, start in stamps():
                        size, stamp = size + file_bytes, stamp ^ changed
                        checksum = zlib.crc32(b"%d %d " % (file_bytes, changed) + start, checksum)
                    headers.append(self._header(self._picture(source, decoder), decoder is None))
            header = _stacked(self.name, [layer[0] for layer in layers], headers) if self.is_stack else headers[0]
            with _blaming(files[0]):
                self._check_size(header, size)
            if decode and header.can_stay_encoded:
                check_pieces([replace(self, dtype=header.dtype).load(files, self.stored_shape(header))])
            elif decode:  # The layers of a stack may not be on one grid yet.
                for layer in layers:
                    self._decoded(layer)
            return Scan(header, size, stamp, checksum)
        except BadFileError as error:  # It is kept without its traceback's memory.
            return Scan(BadFileError(error.file, error.reason), size, stamp, checksum)

    def _header(self, each: Picture, can_stay_encoded: bool) -> Header:
        each.check_storable(self.name)
        decoder, notes = each.decoder, each.notes
        if each.axes is None and decoder.axes_in_doubt:
            advice = naming_axes(self.name, each.shape, None)
            notes += (f"do not name their axes, which stay unknown; to transform them, {advice}",)
        if self.sightings is None and each.drops_channel:
            each.check()
            notes += (TRANSPARENT,) * each.lost_transparency
        return Header(
            each.shape,
            each.dtype,
            each.axes,
            each.has_alpha,
            each.orientation,
            notes,
            can_stay_encoded,
            grids=(each.grid,) if each.grid else (),
            nodata=each.nodata,
            packing=decoder.packing,
            footprint=decoder.footprint,
            survey=each.survey_colours() if self.checks_colours else None,
            depends_on_stored_values=each.differs_from_display or decoder.is_unpacked,
        )

    def _check_size(self, header: Header, file_bytes: int) -> None:
        if self.resize and not header.has_size:
            raise DataError(
                f"its shape is {shape_text(header.shape)}, so --resize cannot tell which axes to resize; "
                + naming_axes(self.name, header.shape, None)
            )
        size = max(math.prod(header.shape), math.prod(self.stored_shape(header))) * header.dtype.itemsize
        if not is_oversized(header.shape, header.dtype):
            check_limit(max(size, file_bytes * self.keeps_encoded))
        elif (
            option := "--resize"
            if self.resize
            else "--keep-encoded"
            if self.keeps_encoded
            else "--stack" * self.is_stack
        ):
            raise DataError(
                f"it would take {byte_size(size)}, and the limit for one read is {byte_size(MAX_SAMPLE_BYTES)}; "
                f"leave out {option}, so that a tiled TIFF can be converted piece by piece"
            )

    def stored_shape(self, header: Header) -> Shape:
        if not self.resize:
            return header.shape
        sizes = dict(zip("YX", resized_size(*header.size, self.resize), strict=True))
        return tuple(sizes.get(axis, size) for axis, size in zip(header.axes or "", header.shape, strict=True))

    def load(self, files: Files, shape: Shape) -> Array | Piecewise:
        """What the store holds for this sample: its pixels, which must have `shape`, or its file's bytes."""
        if self.dtype is not None and is_oversized(shape, self.dtype):
            return Piecewise(shape, self.dtype, partial(self._piece, files[0], shape))
        layers = []
        for number, layer in enumerate(layers_of(files)):
            pixels, axes, data = self._decoded(layer)
            with _blaming(layer[0]):
                if isinstance(files, MovedFiles) and axes:
                    if (source := files.move.sources[number]).shape_of(pixels.shape, axes) != pixels.shape:
                        raise DataError(CHANGED)
                    pixels = self._regrid(pixels, axes, source, files.move.target)
                pixels = resized(pixels, axes, self.resize, self.filter, self.nodata)
                if pixels.shape != (shape[:-1] if self.is_stack else shape):
                    raise DataError(CHANGED)
                layers.append(pixels)
        if self.keeps_encoded:
            return np.frombuffer(data, np.uint8)
        return np.stack(layers, axis=-1) if self.is_stack else layers[0]

    def _regrid(self, pixels: Array, axes: str, source: VoxelGrid, target: VoxelGrid) -> Array:
        moved = regridded(pixels, axes, source, target, self.decoding.indices, self.nodata)
        if self.decoding.indices and not (source.covers(target) and target.covers(source)):
            _check_mostly_kept(pixels, axes, coverage(target, source), moved)
        return moved

    def _piece(self, entry: Entry, shape: Shape, region: Region) -> Array:
        with _blaming(entry), entry.open() as file:
            picture = self._picture(file)
            if picture.shape != shape:
                raise DataError(CHANGED)
            pixels = picture.piece(region)
        if picture.lost_transparency and self.sightings is not None:
            self.sightings.add(TRANSPARENT, entry)
        return pixels

    def _decoded(self, layer: Files) -> tuple[Array, str | None, bytes]:
        """Its pixels, their axes, and the bytes of an image file."""
        with _blaming(layer[0]), self._opened(layer) as (source, decoder, _):
            data = b"" if decoder else source.read()
            picture = self._picture(source if decoder else io.BytesIO(data), decoder)
            pixels = picture.pixels()
            if self.decoding.indices and picture.grid and picture.grid.known > Known.SPACING:
                _check_whole(pixels)
        if picture.lost_transparency and self.sightings is not None:
            self.sightings.add(TRANSPARENT, layer[0])
        return pixels, picture.axes, data


def _check_whole(mask: Array) -> None:
    """Scans' masks are often floats, and fractions show that one was interpolated."""
    for plane in mask if mask.dtype.kind == "f" else ():
        if (wrong := (plane != np.rint(plane)) | np.isinf(plane)).any():
            raise DataError(
                f"it is a mask with fractional values, such as {plane[wrong][0]}; round them to labels, "
                "or take a map of probabilities with --image instead of --mask"
            )


def _check_mostly_kept(mask: Array, axes: str, is_inside: Array, moved: Array) -> None:
    """`is_inside` says, in the order ZYX, which of the mask's voxels lie within its image."""
    is_labelled = mask.any(axis=tuple(at for at, axis in enumerate(axes) if axis not in "ZYX"))
    labelled = np.count_nonzero(is_labelled)
    kept = np.count_nonzero(is_labelled & is_inside) if moved.any() else 0
    if 2 * kept < labelled:
        raise DataError(
            f"{labelled - kept:,} of its {labelled:,} labelled voxels would be lost on its image's grid; if its header "
            "is wrong, save it with its image's affine, and otherwise crop it to its image"
        )


def _stacked(name: str, files: Files, headers: list[Header]) -> Header:
    first = headers[0]
    for entry, header in zip(files, headers, strict=True):
        if "C" in (header.axes or ""):
            raise BadFileError(
                entry, "it has channels of its own, so it cannot be one channel of a stack; see --mode L"
            )
        # Volumes that say where they lie are compared later, by their grids.
        are_placed = all(each.place and each.place.known == Known.PLACE and each.axes == "ZYX" for each in headers)
        if header.dtype != first.dtype or (header.shape != first.shape and not are_placed):
            found, wanted = (f"{each.dtype} {shape_text(each.shape)}" for each in (header, first))
            advice = f"; pass --dtype {name}={np.result_type(header.dtype, first.dtype)}" * (
                header.dtype != first.dtype
            )
            raise BadFileError(entry, f"it is {found}, but is stacked with {files[0]}, which is {wanted}{advice}")
        if header.nodata != first.nodata:
            raise BadFileError(
                entry,
                f"its no-data value is {header.nodata}, but it is stacked with {files[0]}, whose is {first.nodata}; "
                "give them one value, or take each as a field of its own with --image",
            )
        if header.footprint and first.footprint and not header.footprint.coincides(first.footprint):
            raise BadFileError(
                entry, f"it has {header.footprint}, but is stacked with {files[0]}, which has {first.footprint}; {WARP}"
            )
    grids, surveys = tuple(header.place for header in headers), [each.survey for each in headers if each.survey]
    first = first._replace(
        grids=grids if any(grids) else (),
        packing=first.packing if all(each.packing == first.packing for each in headers) else None,
        survey=min(surveys, key=lambda each: (not each.is_smeared, each.is_grey), default=None),
        depends_on_stored_values=any(each.depends_on_stored_values for each in headers),
    )
    notes = tuple(dict.fromkeys(note for header in headers for note in header.notes))
    return first._replace(shape=(*first.shape, len(headers)), axes=first.axes and first.axes + "C", notes=notes)
