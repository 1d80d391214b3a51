"""Calling the kernels that index and crop a JPEG's Huffman-coded scan. kernels/huffman.h has the same records."""

import itertools

import numpy as np

from chunkstore.core import Array, Indices
from chunkstore.pixels.buffers import allocate
from chunkstore.pixels.library import call
from chunkstore.pixels.spans import Spans

# A unit is JPEG's minimum coded unit. docs/format.md explains each item.
SCAN = np.dtype(
    [
        ("size", "<u2", 2),
        ("unit", "u1", 2),
        ("components", "u1"),
        ("orientation", "u1"),
        ("restart_interval", "<u2"),
        ("mark_interval", "<u2"),
        ("header_size", "<u2"),
        ("size_offset", "<u2"),
        ("blocks", "u1", 4),
        ("tables", "<u2", (4, 2)),
    ]
)
MARK = np.dtype([("position", "<u4"), ("predictors", "<i2", 3)])
DC_CODE_BYTES = 4  # The most by which a block grows when its DC value is coded anew.


def walk_scan(scan: Array, header: bytes, data: Array, units: int, position: int = 0) -> Array:
    """A mark for the start of each whole unit, up to `units`, and one for the end of the last.

    Positions are in bits, and count neither stuffed bytes nor restart markers.
    """
    marks = np.zeros(units + 1, MARK)
    whole = call("walk_jpeg", scan, _header_of(scan, header), data, len(data), position, units, marks)
    return marks[: whole + 1]


def walk_bands(scan: Array, header: bytes, data: Array, band: bytes, found: Array) -> bool:
    """Whether a progressive scan of AC coefficients is well formed. It flags those that it finds in `found`."""
    last_bytes = np.frombuffer(band, np.uint8, 3)
    return bool(call("walk_jpeg_bands", scan, _header_of(scan, header), data, len(data), last_bytes, len(found), found))


def _header_of(scan: Array, header: bytes) -> Array:
    return np.frombuffer(header, np.uint8, int(scan["header_size"]))


def crop_scans(scans: Array, entries: Spans, marks: Spans, data: Spans, low: Indices, high: Indices) -> list[Array]:
    """A JPEG file of the units from `low` to `high` of each scan.

    An entry is a scan's record with its header. `marks` and `data` are those of the rows of these units.
    """
    parts = (entries, marks, data)
    regions = np.column_stack([*(each.addresses for each in parts), *(each.sizes for each in parts), low, high])
    rooms = data.sizes + DC_CODE_BYTES * (scans["blocks"].sum(axis=1, dtype=np.int64) * (high - low).prod(axis=1) + 2)
    files, ends = allocate((int((entries.sizes + 2 * rooms).sum()),), np.uint8), np.zeros(len(scans) + 1, np.int64)
    call("crop_jpegs", len(scans), regions, rooms, files, ends[1:])
    return [files[start:stop] for start, stop in itertools.pairwise(ends.tolist())]
