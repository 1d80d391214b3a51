"""The work on one image, from a file or an array: reading its header, and making the pixels that are stored.

This is the one place that applies --mode, --dtype, --resize and a change of grid. It can run on any machine.
"""

import itertools
import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import (
    MAX_SAMPLE_BYTES,
    Array,
    DataError,
    Decoding,
    LargeImage,
    Region,
    Shape,
    UsageError,
    byte_size,
    check_pieces,
    crc32,
    is_oversized,
    piece_values,
    resized_size,
    shape_text,
)
from chunkstore.formats import (
    Colours,
    ImageFile,
    Known,
    VoxelGrid,
    coverage,
    regrid,
    regrid_pieces,
)
from chunkstore.pixels import PixelPlan, render
from converters.images.image_header import Header, stack_headers
from converters.images.opening import (
    ArrayRow,
    BadFileError,
    File,
    Files,
    Layer,
    ReadSettings,
    blame,
    layers_of,
    read_ahead,
)
from converters.report import DecodeWarnings

TRANSPARENT = "have transparent pixels, and --mode drops their alpha: they show the colour beneath it, often black"
MOST_METADATA_BYTES = 64 * 1024  # A file with more may hold further images.
CHANGED = "it changed after its header was read"


class Scan(NamedTuple):
    header: Header | BadFileError
    file_bytes: int
    stamp: int  # A checksum of each file's size, time and first bytes, since files may share a size and a time.


def axes_advice(name: str, shape: Sequence[int | None], axes: str | None) -> str:
    """Advice on --axes, for an image whose axes are unknown or ambiguous."""
    stack = "TZYX"[-len(shape) :] if axes is None else axes
    if not 3 <= len(shape) == len(stack):
        return f"name its axes with --axes {name}=AXES"
    end, order = ("CYX", "first") if shape[-3] in (1, 2, 3, 4) else ("YXC", "last")
    return f"say which they are, as in --axes {name}={stack[:-3]}{end} for channels {order} or --axes {name}={stack}"


def over_limit(size: int) -> str | None:
    """The reason to refuse a sample of this many bytes, if there is one."""
    if size <= MAX_SAMPLE_BYTES:
        return None
    return f"it would take {byte_size(size)}, and the limit for one sample is {byte_size(MAX_SAMPLE_BYTES)}"


@dataclass(frozen=True)
class ImageRecipe:
    name: str  # Of the field.
    decoding: Decoding
    dtype: np.dtype[Any] | None
    resize: int | tuple[int, int] | None
    filter: str
    warnings: DecodeWarnings = field(repr=False, compare=False)
    is_stack: bool = False
    keeps_encoded: bool = False
    keeps_stored_values: bool = False
    colours: Colours = ()  # Of a mask's classes.
    checks_colours: bool = False  # Whether to check this mask for colours and compression artefacts.
    nodata: float | None = None
    beside_oversized: bool = False  # Whether some image of the conversion is too large to hold.

    def _open(self, samples: Sequence[Files], *steps: Callable[[Layer], object]) -> list[list[Layer]]:
        """The layers of each sample. `steps` are those that the caller will take, so that they can be taken ahead."""
        settings = ReadSettings(self.decoding, self.dtype, self.colours, not self.keeps_stored_values)
        layers = [[Layer(each, settings) for each in layers_of(files)] for files in samples]
        if len(samples) > 1:
            read_ahead(itertools.chain.from_iterable(layers), *steps)
        return layers

    def scan(self, samples: Sequence[Files], decode: bool = False) -> list[Scan]:
        """Read each sample's header. With `decode`, also decode the pixels, to find out whether they are damaged."""
        latest: dict[int, tuple[bytes, Header]] = {}
        return [self._scan(layers, decode, latest) for layers in self._open(samples, Layer.stamps, Layer.image)]

    def _scan(self, layers: list[Layer], decode: bool, latest: dict[int, tuple[bytes, Header]]) -> Scan:
        headers, size, stamp = [], 0, 0
        try:
            for layer in layers:
                with layer:
                    if self.keeps_encoded and layer.open().decoder and not isinstance(layer.file, ArrayRow):
                        raise UsageError(
                            f"only image files can be kept encoded, and not {layer.file}; see --compression"
                        )
                    size, stamp = _add_stamps(layer, size, stamp)
                    headers.append(self._read_header(layer, size, latest))
            header = stack_headers(self.name, [each.file for each in layers], headers) if self.is_stack else headers[0]
            if reason := self._explain_too_large(header, size):
                raise BadFileError(layers[0].file, reason)
            if decode and header.can_stay_encoded:
                check_pieces([self._load(layers, header)])
            elif decode:  # The layers of a stack may not be on one grid yet.
                for layer in layers:
                    with layer:
                        self._decode(layer)
            return Scan(header, size, stamp)
        except BadFileError as error:  # Copied, so that its traceback can be freed.
            return Scan(BadFileError(error.file, error.reason), size, stamp)

    def _read_header(self, layer: Layer, size: int, latest: dict[int, tuple[bytes, Header]]) -> Header:
        """Uncompressed frames often differ in their pixels alone, and then only the first is parsed.

        `latest` has, for each size of file, the bytes around the pixels of the last such file, and its header.
        """
        if size in latest and not layer.open().decoder:
            around, header = latest[size]
            if layer.read_around(header.pixel_range, size) == around:
                return header
        header = self._header(layer.image(), layer.open().decoder is None)
        if header.data_offset and size - len(header.pixel_range) <= MOST_METADATA_BYTES:
            latest[size] = layer.read_around(header.pixel_range, size), header
        return header

    def _header(self, each: ImageFile, can_stay_encoded: bool) -> Header:
        each.check_storable(self.name)
        decoder, notes = each.decoder, each.notes
        if each.axes is None and decoder.axes_in_doubt:
            advice = axes_advice(self.name, each.shape, None)
            notes += (f"do not name their axes, which stay unknown; to transform them, {advice}",)
        if self.resize and not {"Y", "X"} <= set(each.axes or ""):
            raise DataError(
                f"its shape is {shape_text(each.shape)}, so --resize cannot tell which axes to resize; "
                + axes_advice(self.name, each.shape, None)
            )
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
            data_offset=None if self.is_stack else each.data_offset,
        )

    def _explain_too_large(self, header: Header, file_bytes: int) -> str | None:
        if not (self.resize or self.keeps_encoded):  # Any other can be converted piece by piece.
            return None
        size = max(math.prod(header.shape), math.prod(self.stored_shape(header))) * header.dtype.itemsize
        if not is_oversized(header.shape, header.dtype):
            return over_limit(max(size, file_bytes if self.keeps_encoded else 0))
        option = "--resize" if self.resize else "--keep-encoded"
        return (
            f"it is too large for {option}: it would take {byte_size(size)}, and the limit for one read is "
            f"{byte_size(MAX_SAMPLE_BYTES)}; leave out {option}, so that it can be converted piece by piece"
        )

    def stored_shape(self, header: Header) -> Shape:
        if not self.resize:
            return header.shape
        sizes = dict(zip("YX", resized_size(*header.size, self.resize), strict=True))
        return tuple(sizes.get(axis, size) for axis, size in zip(header.axes or "", header.shape, strict=True))

    def load(
        self, samples: Sequence[Files], headers: Sequence[Header], stamps: Sequence[int | None]
    ) -> list[Array | LargeImage]:
        """Each sample's pixels before any resizing, or its file's bytes if the store holds those."""
        steps = [Layer.stamps if headers and headers[0].data_offset else Layer.image]
        return list(map(self._load, self._open(samples, *steps), headers, stamps))

    def _load(self, layers: list[Layer], header: Header, stamp: int | None = None) -> Array | LargeImage:
        if self._needs_pieces(header):
            pieces = [self._load_pieces(layer, header, number) for number, layer in enumerate(layers)]
            lazy = _stack_pieces(pieces) if self.is_stack else pieces[0]
            return lazy if math.prod(header.shape) > piece_values(header.dtype) else lazy.whole()
        if header.data_offset and not (header.move or self.keeps_encoded):
            with layers[0] as layer:  # Parsing a TIFF again would take longer than all the rest, and hold the GIL.
                if _add_stamps(layer)[1] == stamp:
                    values = np.frombuffer(layer.read(), header.dtype, math.prod(header.shape), header.data_offset)
                    return np.require(values.reshape(header.shape), requirements=["ALIGNED"])
        planes = []
        for number, layer in enumerate(layers):
            with layer:
                data = b"" if layer.open().decoder else layer.read()
                pixels = self._decode(layer)
                if header.move and (axes := layer.image().axes):
                    pixels = self._regrid(pixels, axes, header.move.sources[number], header.move.target)
                if pixels.shape != (header.shape[:-1] if self.is_stack else header.shape):
                    raise DataError(CHANGED)
                planes.append(pixels)
        if self.keeps_encoded:
            return np.frombuffer(data, np.uint8)
        return np.stack(planes, axis=-1) if self.is_stack else planes[0]

    def resize_all(self, images: Sequence[Array], headers: Sequence[Header]) -> list[Array]:
        """Resize images of one shape in one call, since planning a resize costs more than doing a small one."""
        rows_by_shape, resized = defaultdict[Shape, list[int]](list), list(images)
        for row, header in enumerate(headers):
            rows_by_shape[header.shape].append(row)
        for rows in rows_by_shape.values():
            header = headers[rows[0]]
            shapes = np.tile(self.stored_shape(header), (len(rows), 1))
            plan = PixelPlan.of([images[row] for row in rows], header.axes or "", self.nodata)
            results = (
                render(plan.resize(shapes, self.filter))
                if shapes.all()
                else np.zeros((len(rows), *shapes[0]), header.dtype)
            )
            for row, image in zip(rows, results, strict=True):
                resized[row] = image
        return resized

    def _needs_pieces(self, header: Header) -> bool:
        """Whether to convert piece by piece. If any image is oversized, all that exceed one piece are too."""
        if self.beside_oversized and not (self.resize or self.keeps_encoded):
            return header.peak_values > piece_values(header.dtype)
        return is_oversized((header.peak_values,), header.dtype)

    def _load_pieces(self, layer: Layer, header: Header, number: int) -> LargeImage:
        shape, axes = header.shape, header.axes or ""
        if self.is_stack:
            shape, axes = shape[:-1], axes[:-1]
        source = header.move.sources[number] if header.move else None
        shape = source.shape_of(shape, axes) if source else shape
        image = self._open_pieces(layer, shape, header.dtype)
        if not (header.move and source):
            return image
        if self.decoding.indices and not header.move.target.covers(source, margin=0.5):
            _check_pieces_kept(layer.file, image, axes, source, header.move.target)
        return regrid_pieces(image, axes, source, header.move.target, self.decoding.indices, self.nodata)

    def _open_pieces(self, layer: Layer, shape: Shape, dtype: np.dtype[Any]) -> LargeImage:
        """The file opens for the first piece and stays open, since a series or a gzipped scan is slow to open again."""

        def read(region: Region) -> Array:
            try:
                if layer.image().shape != shape:
                    raise DataError(CHANGED)
                return self._decode(layer, region)
            except (OSError, DataError) as error:
                raise blame(layer.file, error) from None

        weakref.finalize(read, layer.close)
        return LargeImage(shape, dtype, read)

    def _decode(self, layer: Layer, region: Region | None = None) -> Array:
        image = layer.image()
        pixels = image.piece(region) if region else image.pixels()
        if self.decoding.indices and image.grid and image.grid.known > Known.SPACING:
            _check_whole(pixels)
        if image.lost_transparency:
            self.warnings.add(TRANSPARENT, layer.file)
        return pixels

    def _regrid(self, pixels: Array, axes: str, source: VoxelGrid, target: VoxelGrid) -> Array:
        if source.shape_of(pixels.shape, axes) != pixels.shape:
            raise DataError(CHANGED)
        moved = regrid(pixels, axes, source, target, self.decoding.indices, self.nodata)
        if self.decoding.indices and not (source.covers(target) and target.covers(source)):
            labelled, kept = _count_labelled(pixels, axes, source, target)
            if reason := _explain_loss(labelled, kept if moved.any() else 0):
                raise DataError(reason)
        return moved


def _add_stamps(layer: Layer, size: int = 0, stamp: int = 0) -> tuple[int, int]:
    """Add a layer's files to the size and stamp of a `Scan`."""
    for file_bytes, changed, start in layer.stamps():
        size, stamp = size + file_bytes, crc32(start, crc32(b"%d %d " % (file_bytes, changed), stamp))
    return size, stamp


def _stack_pieces(layers: Sequence[LargeImage]) -> LargeImage:
    def read(region: Region) -> Array:
        return np.stack([layer[region[:-1]] for layer in layers[region[-1]]], axis=-1)

    return LargeImage((*layers[0].shape, len(layers)), layers[0].dtype, read)


def _check_whole(mask: Array) -> None:
    """Refuse a float mask with fractional values, which show that it was interpolated."""
    for plane in mask if mask.dtype.kind == "f" else ():
        if (wrong := (plane != np.rint(plane)) | np.isinf(plane)).any():
            raise DataError(
                f"it is a mask with fractional values, such as {plane[wrong][0]}; round them to labels, "
                "or take a map of probabilities with --image instead of --mask"
            )


def _count_labelled(mask: Array, axes: str, source: VoxelGrid, target: VoxelGrid) -> tuple[int, int]:
    """Count the mask's non-zero voxels, and those of them that lie within the target grid."""
    is_labelled = mask.any(axis=tuple(at for at, axis in enumerate(axes) if axis not in "ZYX"))
    return int(is_labelled.sum()), int((is_labelled & coverage(target, source)).sum())


def _check_pieces_kept(file: File, mask: LargeImage, axes: str, source: VoxelGrid, target: VoxelGrid) -> None:
    counts = [
        _count_labelled(mask[region], axes, source.crop(dict(zip(axes, region, strict=True))), target)
        for region in mask.regions()
    ]
    if reason := _explain_loss(*np.sum(counts, axis=0).tolist()):
        raise BadFileError(file, reason)


def _explain_loss(labelled: int, kept: int) -> str | None:
    if 2 * kept >= labelled:
        return None
    return (
        f"{labelled - kept:,} of its {labelled:,} labelled voxels would be lost on its image's grid; if its header "
        "is wrong, save it with its image's affine, and otherwise crop it to its image"
    )
