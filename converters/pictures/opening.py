"""What a picture is read from: a file, the files of a series, or an array within a file."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from chunkstore.formats import (
    DICOM_SUFFIXES,
    HOLDER_SUFFIXES,
    NIFTI_SUFFIXES,
    SUFFIXES,
    DicomDecoder,
    HeldDecoder,
    NiftiDecoder,
    is_dicom,
)
from converters.inputs import Entry, Tree, local, suffix_of
from converters.layouts import ARRAY_MARK, SERIES_MARK

STAMPED_BYTES = 64 * 1024  # About what a disk reads ahead with a header anyway.

Stamp = tuple[int, int, bytes]  # A file's size, when it changed, and its first bytes.


class Opened(NamedTuple):
    source: Any  # What the decoder takes.
    decoder: Callable[[Any, bool], Any] | None  # None for an image file, whose content tells.
    stamps: Callable[[], list[Stamp]]


def layers_of(files: Sequence[Entry]) -> list[list[Entry]]:
    """The files of each picture. A series has its folder first."""
    layers: list[list[Entry]] = []
    for entry in files:
        if layers and layers[-1][0].name.endswith(SERIES_MARK) and not entry.name.endswith(SERIES_MARK):
            layers[-1].append(entry)
        else:
            layers.append([entry])
    return layers


@contextlib.contextmanager
def opened(layer: Sequence[Entry], axes: str | None, unpack: bool) -> Iterator[Opened]:
    """`axes` are those that the user names."""
    entry, *members = layer
    if members:
        openers = {posixpath.basename(each.name): each.open for each in members}
        yield Opened(openers, DicomDecoder, lambda: [_stamp_of(each) for each in members])
        return
    holder, is_marked, array = entry.name.rpartition(ARRAY_MARK)
    decoder: Callable[[Any, bool], Any] | None = None
    if is_marked and suffix_of(holder) in HOLDER_SUFFIXES:
        entry, decoder = Entry(entry.tree, holder), partial(HeldDecoder, array, unpack=unpack)
        if suffix_of(holder) == ".zarr":
            yield Opened(str(entry.real), decoder, lambda: _stamps_within(local(entry.real / array.strip("/"))))
            return
    with entry.open() as file:
        stamps = lambda: [_stamp(entry, file)]  # noqa: E731
        if decoder or (suffix := suffix_of(entry.name)) in SUFFIXES:
            yield Opened(file, decoder, stamps)
        elif suffix in NIFTI_SUFFIXES:
            yield Opened(file, partial(NiftiDecoder, fourth_is_channels=axes == "ZYXC"), stamps)
        elif suffix in DICOM_SUFFIXES or is_dicom(file):
            yield Opened({posixpath.basename(entry.name): entry.open}, DicomDecoder, stamps)
        else:
            yield Opened(file, None, stamps)


def _stamp(entry: Entry, file: Any) -> Stamp:
    start = file.read(STAMPED_BYTES)
    file.seek(0)
    return *entry.stat(), start


def _stamp_of(entry: Entry) -> Stamp:
    with entry.open() as file:
        return _stamp(entry, file)


def _stamps_within(folder: Entry | Tree | None) -> list[Stamp]:
    return [(*folder.stat(name), name.encode()) for name in folder.names] if isinstance(folder, Tree) else []
