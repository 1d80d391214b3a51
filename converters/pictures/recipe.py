"""The work on one sample's image files: reading their headers, and decoding them. It can run on any machine."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import MAX_SAMPLE_BYTES, Array, DataError, Decoding, Shape, byte_size, resized_size, shape_text
from chunkstore.images import Picture, resize
from converters.inputs import Entry
from converters.options import Options

Files = Sequence[Entry]  # One file, or the layers of a stack.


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
    is_turned: bool
    notes: tuple[str, ...]

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        assert self.axes is not None
        return self.shape[self.axes.index("Y")], self.shape[self.axes.index("X")]


class Scan(NamedTuple):
    header: Header | BadFileError
    file_bytes: int
    stamp: int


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

    def scan_all(self, samples: Sequence[Files], decode: bool) -> list[Scan]:
        """With `decode`, also find the files whose pixels are bad."""
        return [self._scan(files, decode) for files in samples]

    def _scan(self, files: Files, decode: bool) -> Scan:
        headers, size, stamp = [], 0, 0
        try:
            for entry in files:
                with _blaming(entry), entry.open() as file:
                    file_bytes, changed = entry.stat()
                    size, stamp = size + file_bytes, stamp ^ changed
                    each = Picture(file, self.decoding, self.dtype)
                headers.append(Header(each.shape, each.dtype, each.axes, each.has_alpha, each.is_turned, each.notes))
            header = _stacked(files, headers) if self.is_stack else headers[0]
            with _blaming(files[0]):
                self._check_size(header, size)
            if decode:
                self.load(files, self.stored_shape(header))
            return Scan(header, size, stamp)
        except BadFileError as error:
            return Scan(BadFileError(error.file, error.reason), size, stamp)  # Without its traceback's memory.

    def _check_size(self, header: Header, file_bytes: int) -> None:
        if self.resize and not {"Y", "X"} <= set(header.axes or ""):
            raise DataError(f"its shape is {shape_text(header.shape)}, so --resize cannot tell which axes to resize")
        size = max(math.prod(header.shape), math.prod(self.stored_shape(header))) * header.dtype.itemsize
        if (size := max(size, file_bytes * self.keeps_encoded)) > MAX_SAMPLE_BYTES:
            raise DataError(
                f"it would take {byte_size(size)}, and the limit for one sample is {byte_size(MAX_SAMPLE_BYTES)}"
            )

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
