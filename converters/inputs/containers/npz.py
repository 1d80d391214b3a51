"""The arrays of an .npz file. Each is unpacked once into the scratch file, where rows can be read in any order."""

import io
import itertools
import math
import tokenize
from collections.abc import Sequence
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from chunkstore.core import (
    MAX_SAMPLE_BYTES,
    Array,
    DataError,
    Decoding,
    Field,
    Indices,
    Shape,
    byte_size,
    default_axes,
    groups,
    is_numeric,
)
from converters.inputs.arrays import ArrayInput
from converters.inputs.containers.archive import reading
from converters.inputs.containers.spans import PIECE_BYTES, Scratch, Span
from converters.inputs.tree import Entry


class Rows(NamedTuple):
    """An array in C order."""

    span: Span
    dtype: np.dtype[Any]
    shape: Shape

    def read(self, start: int, count: int) -> Array:
        size = self.span.size // self.shape[0]
        data = self.span.part(start * size, count * size).read()
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])


def read_rows(entry: Entry, scratch: Scratch) -> Rows:
    with reading(entry), entry.open() as file:
        try:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            shape, is_fortran, dtype = read(file)
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
            raise DataError(f"{entry} has a damaged header, or is not an array") from None
        if not is_numeric(dtype.newbyteorder("=")) or not shape or min(shape) < 1:
            raise DataError(f"{entry} holds {dtype} of shape {shape}, and not numbers for one or more samples")
        rows = unpack_rows(entry, file, dtype, shape, scratch)
    if is_fortran:  # A sample's values are not contiguous, so the whole array is rewritten in C order.
        turned = np.frombuffer(rows.span.read(), dtype).reshape(shape, order="F")
        return rows._replace(span=scratch.add([turned.tobytes()]))
    return rows


def unpack_rows(entry: Entry, file: IO[bytes], dtype: np.dtype[Any], shape: Shape, scratch: Scratch) -> Rows:
    """Copy the array that fills the rest of a file, whose header has been read."""
    if math.prod(shape[1:]) * dtype.itemsize > MAX_SAMPLE_BYTES:
        raise DataError(f"{entry}: one sample is over the limit of {byte_size(MAX_SAMPLE_BYTES)}")
    size = math.prod(shape) * dtype.itemsize
    pieces = iter(lambda: file.read(PIECE_BYTES), b"")
    span = scratch.add(itertools.islice(pieces, size // PIECE_BYTES + 1))  # Enough to show any excess.
    if span.size != size:
        state = "is cut short" if span.size < size else "goes on past its data"
        raise DataError(f"{entry} {state}: its header promises {size:,} bytes")
    return Rows(span, dtype, shape)


def as_images(parts: Sequence[Rows], decoding: Decoding | None = None) -> ArrayInput:
    """The rows of all the parts as one field. With a `decoding`, each row can also be stored as an .npy file."""
    shape = parts[0].shape[1:]
    field, take = Field(parts[0].dtype.newbyteorder("="), shape, "image", default_axes(shape)), partial(_take, parts)
    if decoding is None:
        return ArrayInput(field, take)
    sizes = partial(np.full_like, fill_value=len(_as_files(parts, np.arange(1))[0]), dtype=np.int64)
    return ArrayInput(field, take, sizes=sizes, decoding=decoding, files=partial(_as_files, parts))


def _take(parts: Sequence[Rows], rows: Indices) -> Array:
    """Read rows from the concatenation of `parts`. Consecutive rows are read together."""
    starts = np.cumsum([0, *(part.shape[0] for part in parts)])
    taken = np.empty((len(rows), *parts[0].shape[1:]), parts[0].dtype.newbyteorder("="))
    for part, positions in groups(np.searchsorted(starts, rows, side="right") - 1):
        own = rows[positions] - starts[part]
        for first, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(own) != 1) + 1).tolist(), len(own)]):
            taken[positions[first:stop]] = parts[part].read(int(own[first]), stop - first)
    return taken


def _as_files(parts: Sequence[Rows], rows: Indices) -> list[bytes]:
    files = []
    for image in _take(parts, rows):
        np.save(file := io.BytesIO(), image)
        files.append(file.getvalue())
    return files
