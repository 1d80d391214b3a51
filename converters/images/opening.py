"""What an image is read from: a file, the files of a series, an array within a file, or a row of an array."""

import io
import posixpath
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from chunkstore.core import Array, DataError, Decoding, Field, LargeImage, Region, Shape
from chunkstore.formats import (
    ARRAY_FILE_SUFFIXES,
    DICOM_SUFFIXES,
    NIFTI_SUFFIXES,
    SUFFIXES,
    ArrayFileDecoder,
    Colours,
    Decoder,
    DicomDecoder,
    ImageFile,
    NiftiDecoder,
    is_dicom,
)
from converters.inputs import Entry, Tree, local, suffix_of
from converters.layouts import ARRAY_MARK, SERIES_MARK

STAMPED_BYTES = 64 * 1024  # About what a disk reads ahead with a header anyway.
READ_AHEAD_BYTES = 16 * 1024  # A job holds all its files of up to this size. Larger ones spend little time in Python.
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


class ReadSettings(NamedTuple):
    decoding: Decoding = Decoding()
    dtype: np.dtype[Any] | None = None
    colours: Colours = ()  # Of a mask's classes.
    unpacks: bool = False  # Whether to apply netCDF's scale and offset.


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


class Layer:
    """One file, series or array. Each step of reading it is taken once, when it is first needed.

    Within `with`, an error becomes a `BadFileError` for its first file, and leaving the block closes it.
    """

    _opened: Opened | None = None
    _stamps: list[Stamp] | None = None
    _image: ImageFile | None = None

    def __init__(self, files: Files, settings: ReadSettings) -> None:
        self.file, self._files, self._settings = files[0], files, settings

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        if isinstance(error, OSError | DataError):
            raise blame(self.file, error) from None

    def close(self) -> None:
        if self._opened and hasattr(self._opened.source, "close"):
            self._opened.source.close()
        self._opened = self._image = self._stamps = None

    def open(self) -> Opened:
        if self._opened is None:
            self._opened = _open(self._files, self._settings)
        return self._opened

    def stamps(self) -> list[Stamp]:
        if self._stamps is None:
            self._stamps = self.open().stamps()
        return self._stamps

    def read(self) -> bytes:
        """All the bytes of an image file, which is then decoded from them. This checks an archive's checksum."""
        opened = self.open()
        if not isinstance(source := opened.source, io.BytesIO):
            with opened.source as file:
                self._opened = opened._replace(source=(source := io.BytesIO(file.read())))
        return source.getvalue()

    def read_around(self, skipped: range, size: int) -> bytes:
        """The bytes of an image file of this size, except for a range of them."""
        file = self.open().source
        file.seek(0)
        data: bytes = file.read(skipped.start)
        if skipped.stop < size:  # Seeking in a zip's member would unpack it.
            file.seek(skipped.stop)
            data += file.read()
        file.seek(0)
        return data

    def image(self) -> ImageFile:
        if self._image is None:
            (source, decoder, _), (decoding, dtype, colours, _) = self.open(), self._settings
            self._image = ImageFile(source, decoding, dtype, decoder, colours)
        return self._image


def read_ahead(layers: Iterable[Layer], *steps: Callable[[Layer], object]) -> None:
    """Take each step for all the small files that lead `layers`, before the next step for any of them.

    Reading a tiny file is nearly all Python, which runs a third faster when it repeats one step than between system
    calls. A file that fails is closed, so that it fails again in its turn.
    """
    small = []
    try:
        for layer in layers:
            source = layer.open().source
            if not (isinstance(source, io.BytesIO) and len(source.getvalue()) <= READ_AHEAD_BYTES):
                layer.close()
                break
            small.append(layer)
        for step in steps:
            for layer in small:
                step(layer)
    except (OSError, DataError):
        layer.close()


def _open(layer: Sequence[Any], settings: ReadSettings) -> Opened:
    entry = layer[0]
    decoder: Callable[[Any, bool], Any] | None = None
    if isinstance(entry, ArrayRow):
        return Opened(entry, ArrayDecoder, list)
    if members := layer[1:]:
        openers = {posixpath.basename(each.name): each.open for each in members}
        return Opened(openers, DicomDecoder, lambda: list(map(_stamp_of, members)))
    holder, is_marked, array = entry.name.rpartition(ARRAY_MARK)
    if is_marked and suffix_of(holder) in ARRAY_FILE_SUFFIXES:
        entry, decoder = Entry(entry.tree, holder), partial(ArrayFileDecoder, array, unpack=settings.unpacks)
        if suffix_of(holder) == ".zarr":
            return Opened(str(entry.real), decoder, lambda: _stamps_within(local(entry.real / array.strip("/"))))
    file = entry.open()
    if not decoder and (suffix := suffix_of(entry.name)) not in SUFFIXES:
        if suffix in NIFTI_SUFFIXES:
            decoder = partial(NiftiDecoder, fourth_is_channels=settings.decoding.axes == "ZYXC")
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
