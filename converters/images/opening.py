"""What an image is read from: a file, the files of a series, an array within a file, or a row of an array."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, DataError, Field, LargeImage, Region, Shape
from chunkstore.formats import (
    ARRAY_FILE_SUFFIXES,
    DICOM_SUFFIXES,
    NIFTI_SUFFIXES,
    SUFFIXES,
    ArrayFileDecoder,
    Decoder,
    DicomDecoder,
    NiftiDecoder,
    is_dicom,
)
from converters.inputs import Entry, Tree, local, suffix_of
from converters.layouts import ARRAY_MARK, SERIES_MARK

STAMPED_BYTES = 64 * 1024  # About what a disk reads ahead with a header anyway.
UNNAMED_AXES = "ABDEFGHI"

Stamp = tuple[int, int, bytes]  # A file's size, when it changed, and its first bytes.


class ArrayRow(NamedTuple):
    """An image that is already an array, used wherever a file can be."""

    name: str  # What messages call it.
    field: Field
    shape: Shape
    read: Callable[[], Any] | None = None  # Gives an array or a `LargeImage`. A header does not need it.
    has_alpha: bool = False

    def __str__(self) -> str:
        return self.name


File = Entry | ArrayRow
Files = Sequence[File]  # One file or series, or the layers of a stack.


class BadFileError(DataError):
    def __init__(self, file: File, reason: str) -> None:
        self.file, self.reason = file._replace(read=None) if isinstance(file, ArrayRow) else file, reason
        super().__init__(self.file, reason)

    def __str__(self) -> str:
        return f"{self.file}: {self.reason}"

    def with_advice(self) -> DataError:
        is_file = isinstance(self.file, Entry)
        return DataError(f"{self}; fix that, or pass --skip-bad to leave it out" if is_file else str(self))

    def as_skipped(self) -> tuple[str, str]:
        return self.file.name.removesuffix(SERIES_MARK), self.reason


class ArrayDecoder(Decoder):
    def __init__(self, row: ArrayRow, indices: bool) -> None:
        self._read: Any = row.read
        self.shape, self.dtype, self.nodata = row.shape, np.dtype(row.field.dtype), row.field.nodata
        self.axes, self.axes_in_doubt = row.field.axes or UNNAMED_AXES[: len(row.shape)], row.field.axes is None
        self.has_alpha = row.has_alpha

    def pixels(self) -> Array:
        pixels = self._read()
        return pixels.whole() if isinstance(pixels, LargeImage) else np.asarray(pixels)

    def piece_reader(self) -> Callable[[Region], Array]:
        return lambda region: self._read()[region]


class Opened(NamedTuple):
    source: Any  # What the decoder takes.
    decoder: Callable[[Any, bool], Any] | None  # None for an image file, whose first bytes choose the decoder.
    stamps: Callable[[], list[Stamp]]


def layers_of(files: Files) -> list[Files]:
    """Group files by layer of a stack. A DICOM series is one layer: its folder, then its slices."""
    if len(files) == 1:
        return [files]
    layers: list[Any] = []
    for entry in files:
        if layers and layers[-1][0].name.endswith(SERIES_MARK) and not entry.name.endswith(SERIES_MARK):
            layers[-1].append(entry)
        else:
            layers.append([entry])
    return layers


def blame(file: File, error: OSError | DataError) -> BadFileError:
    if isinstance(error, BadFileError):
        return error
    return BadFileError(file, f"it cannot be read: {error.strerror}" if isinstance(error, OSError) else str(error))


@contextlib.contextmanager
def open_layer(layer: Files, axes: str | None, unpack: bool) -> Iterator[Opened]:
    """Open one layer, with `axes` from --axes. An error in the block becomes a `BadFileError` for its first file."""
    opened = None
    try:
        yield (opened := _open(layer, axes, unpack))
    except (OSError, DataError) as error:
        raise blame(layer[0], error) from None
    finally:
        if opened and hasattr(opened.source, "close"):
            opened.source.close()


def _open(layer: Sequence[Any], axes: str | None, unpack: bool) -> Opened:
    entry = layer[0]
    decoder: Callable[[Any, bool], Any] | None = None
    if isinstance(entry, ArrayRow):
        return Opened(entry, ArrayDecoder, list)
    if members := layer[1:]:
        openers = {posixpath.basename(each.name): each.open for each in members}
        return Opened(openers, DicomDecoder, lambda: list(map(_stamp_of, members)))
    holder, is_marked, array = entry.name.rpartition(ARRAY_MARK)
    if is_marked and suffix_of(holder) in ARRAY_FILE_SUFFIXES:
        entry, decoder = Entry(entry.tree, holder), partial(ArrayFileDecoder, array, unpack=unpack)
        if suffix_of(holder) == ".zarr":
            return Opened(str(entry.real), decoder, lambda: _stamps_within(local(entry.real / array.strip("/"))))
    file = entry.open()
    if not decoder and (suffix := suffix_of(entry.name)) not in SUFFIXES:
        if suffix in NIFTI_SUFFIXES:
            decoder = partial(NiftiDecoder, fourth_is_channels=axes == "ZYXC")
        elif suffix in DICOM_SUFFIXES or is_dicom(file):
            file.close()
            return Opened({posixpath.basename(entry.name): entry.open}, DicomDecoder, lambda: [_stamp_of(entry)])
    return Opened(file, decoder, lambda: [_stamp(entry, file)])


def _stamp(entry: Entry, file: Any) -> Stamp:
    start = file.read(STAMPED_BYTES)
    file.seek(0)
    return *entry.stat(), start


def _stamp_of(entry: Entry) -> Stamp:
    with entry.open() as file:
        return _stamp(entry, file)


def _stamps_within(folder: Entry | Tree | None) -> list[Stamp]:
    return [(*folder.stat(name), name.encode()) for name in folder.names] if isinstance(folder, Tree) else []
