"""The work on one sample's image files: reading their headers, and decoding them. It can run on any machine."""

import contextlib
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import MAX_SAMPLE_BYTES, Array, DataError, Decoding, Shape, byte_size, resized_size, shape_text
from chunkstore.images import Picture, resize
from converters.inputs import Entry
from converters.options import Options
from converters.report import Sightings

Files = Sequence[Entry]  # One file, or the layers of a stack.

TRANSPARENT = "have transparent pixels, and --mode drops their alpha: they show the colour beneath it, often black"
STAMPED_BYTES = 64 * 1024  # About what a disk reads ahead with a header anyway.


class BadFileError(DataError):
    def __init__(self, file: Entry, reason: str) -> None:
        super().__init__(file, reason)
        self.file, self.reason = file, reason

    def __str__(self) -> str:
        return f"{self.file}: {self.reason}"

    def with_advice(self) -> DataError:
        return DataError(f"{self}; fix that, or pass --skip-bad to leave it out")

    def as_skipped(self) -> tuple[str, str]:
        return self.file.name, self.reason


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    axes: str | None
    has_alpha: bool
    orientation: int  # The one that is applied.
    notes: tuple[str, ...]

    @property
    def is_turned(self) -> bool:
        return self.orientation != 1

    @property
    def grid(self) -> tuple[Shape, str | None]:
        return self.shape, self.axes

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
    return f"say which they are, as in --axes {name}={stack[:-3]}YXC for channels last or --axes {name}={stack}"


def check_limit(size: int) -> None:
    if size > MAX_SAMPLE_BYTES:
        raise DataError(
            f"it would take {byte_size(size)}, and the limit for one sample is {byte_size(MAX_SAMPLE_BYTES)}"
        )


def resized(pixels: Array, axes: str | None, target: int | tuple[int, int] | None, filter: str) -> Array:
    if not target or not axes:
        return pixels
    height, width = (pixels.shape[axes.index(axis)] for axis in "YX")
    return resize(pixels, axes, resized_size(height, width, target), filter)


@dataclass(frozen=True)
class PictureRecipe:
    """Its `repr` is part of a plan's key, so a new attribute must stay out of that where it has its default."""

    decoding: Decoding
    dtype: np.dtype[Any] | None
    is_stack: bool
    resize: int | tuple[int, int] | None
    filter: str
    keeps_encoded: bool
    name: str = field(repr=False)  # Of the field.
    # None on other machines, whose work is a shard and no more. There the scan looks at pixels.
    sightings: Sightings | None = field(repr=False, compare=False)

    def scan_all(self, samples: Sequence[Files], decode: bool) -> list[Scan]:
        """With `decode`, also find the files whose pixels are bad."""
        return [self._scan(files, decode) for files in samples]

    def _scan(self, files: Files, decode: bool) -> Scan:
        headers, size, stamp, checksum = [], 0, 0, 0
        try:
            for entry in files:
                with _blaming(entry), entry.open() as file:
                    file_bytes, changed = entry.stat()
                    size, stamp = size + file_bytes, stamp ^ changed
                    checksum = zlib.crc32(b"%d %d " % (file_bytes, changed) + file.read(STAMPED_BYTES), checksum)
                    file.seek(0)
                    headers.append(self._header(Picture(file, self.decoding, self.dtype)))
            header = _stacked(files, headers) if self.is_stack else headers[0]
            with _blaming(files[0]):
                self._check_size(header, size)
            if decode:
                self.load(files, self.stored_shape(header))
            return Scan(header, size, stamp, checksum)
        except BadFileError as error:  # It is kept without its traceback's memory.
            return Scan(BadFileError(error.file, error.reason), size, stamp, checksum)

    def _header(self, each: Picture) -> Header:
        notes = each.notes
        if each.axes_in_doubt:
            advice = naming_axes(self.name, each.shape, each.axes)
            if self.resize:
                raise DataError(f"its shape is {shape_text(each.shape)}, and it does not name its axes; {advice}")
            notes += (f"do not name their axes, which are taken as {each.axes} although X is narrow; {advice}",)
        if self.sightings is None and each.drops_channel:
            each.pixels()
            notes += (TRANSPARENT,) * each.lost_transparency
        return Header(each.shape, each.dtype, each.axes, each.has_alpha, each.orientation, notes)

    def _check_size(self, header: Header, file_bytes: int) -> None:
        if self.resize and not {"Y", "X"} <= set(header.axes or ""):
            raise DataError(
                f"its shape is {shape_text(header.shape)}, so --resize cannot tell which axes to resize; "
                + naming_axes(self.name, header.shape, None)
            )
        size = max(math.prod(header.shape), math.prod(self.stored_shape(header))) * header.dtype.itemsize
        check_limit(max(size, file_bytes * self.keeps_encoded))

    def stored_shape(self, header: Header) -> Shape:
        if not self.resize:
            return header.shape
        sizes = dict(zip("YX", resized_size(*header.size, self.resize), strict=True))
        return tuple(sizes.get(axis, size) for axis, size in zip(header.axes or "", header.shape, strict=True))

    def load(self, files: Files, shape: Shape) -> Array:
        """What the store holds for this sample: its pixels, which must have `shape`, or its file's bytes."""
        layers = []
        for entry in files:
            with _blaming(entry):
                with entry.open() as file:
                    data = file.read()
                picture = Picture.of_bytes(data, self.decoding, self.dtype)
                pixels = resized(picture.pixels(), picture.axes, self.resize, self.filter)
                if pixels.shape != (shape[:-1] if self.is_stack else shape):
                    raise DataError("it changed after its header was read")
                layers.append(pixels)
            if picture.lost_transparency and self.sightings is not None:
                self.sightings.add(TRANSPARENT, entry)
        if self.keeps_encoded:
            return np.frombuffer(data, np.uint8)
        return np.stack(layers, axis=-1) if self.is_stack else layers[0]


def _stacked(files: Files, headers: list[Header]) -> Header:
    first = headers[0]
    for entry, header in zip(files, headers, strict=True):
        if "C" in (header.axes or ""):
            raise BadFileError(
                entry, "it has channels of its own, so it cannot be one channel of a stack; see --mode L"
            )
        if header[:2] != first[:2]:
            found, wanted = (f"{each.dtype} {shape_text(each.shape)}" for each in (header, first))
            raise BadFileError(entry, f"it is {found}, but is stacked with {files[0]}, which is {wanted}")
    notes = tuple(dict.fromkeys(note for header in headers for note in header.notes))
    return first._replace(shape=(*first.shape, len(headers)), axes=first.axes and first.axes + "C", notes=notes)
