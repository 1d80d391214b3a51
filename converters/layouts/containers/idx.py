"""IDX files, the format of MNIST."""

import gzip
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chunkstore.core import MAX_DIMENSIONS, DataError, UsageError, cast
from converters.inputs import Arrays, Entry, Rows, Scratch, as_images, local_entry, unpack_rows
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP = b"\x1f\x8b"


def rate(source: Source) -> Iterator[Reading]:
    if source.given.entry and source.suffix != ".nii.gz":
        with source.given.entry.open() as file:
            start = file.read(3)
        if start.startswith(_GZIP) or (start[:2] == b"\0\0" and len(start) == 3 and start[2] in _DTYPES):
            yield Reading(source, "idx", Confidence.STATED, "an IDX file")


def add(readings: Sequence[Reading], into: Samples) -> None:
    options, entry, scratch = into.options, readings[0].source.given.entry, readings[0].source.given.scratch
    assert entry is not None
    images = read_idx(entry, scratch)
    count = images.shape[0]
    if len(images.shape) < 2:
        raise DataError(f"{entry} holds labels; give the image file as SOURCE, and this one as --labels")
    into.arrays = Arrays(count, {"image": as_images([images])}, entry.stat())
    if options.labels is not None and options.labels != "none":
        beside = entry.tree.find(options.labels)
        label_file = beside if isinstance(beside, Entry) else local_entry(options.labels)
        labels = read_idx(label_file, scratch)
        if labels.shape[0] != count or len(labels.shape) > 2:
            raise DataError(f"{entry} holds {count:,} images, but {label_file} has the shape {labels.shape}")
        into.label_rows([{"label": each} for each in cast(labels.read(0, count), np.dtype(np.int64)).tolist()])
    elif options.classes is not None:
        raise UsageError("--classes needs --labels")


def read_idx(entry: Entry, scratch: Scratch) -> Rows:
    try:
        with entry.open() as raw:
            file: Any = gzip.GzipFile(fileobj=raw) if raw.read(2) == _GZIP else raw
            raw.seek(0)
            zeros, kind, dimensions = struct.unpack(">HBB", file.read(4))
            if zeros or kind not in _DTYPES or not 0 < dimensions <= MAX_DIMENSIONS:
                raise DataError(f"{entry} is not an IDX file")
            shape, dtype = struct.unpack(f">{dimensions}I", file.read(4 * dimensions)), np.dtype(_DTYPES[kind])
            if 0 in shape:
                raise DataError(f"{entry} holds no samples")
            return unpack_rows(entry, file, dtype, shape, scratch)
    except (struct.error, EOFError):
        raise DataError(f"{entry} is cut short") from None
    except (OSError, zlib.error) as error:
        raise DataError(f"{entry} cannot be read: {getattr(error, 'strerror', None) or error}") from None
