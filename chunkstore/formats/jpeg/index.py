"""Making the index of a baseline JPEG, by which its regions can be decoded alone. docs/format.md specifies it."""

import io
from dataclasses import replace

import numpy as np

from chunkstore.core import Decoding
from chunkstore.formats.image_file import ImageFile
from chunkstore.formats.jpeg.segments import (
    ADOBE,
    END_OF_SCAN,
    FRAMES,
    JFIF,
    QUANTIZATION_TABLES,
    SEQUENTIAL_FRAMES,
    START_OF_IMAGE,
    START_OF_SCAN,
    WHOLE_SPECTRUM,
    Segment,
    read_segments,
)
from chunkstore.formats.jpeg.walk import AC, Scan, scans_of
from chunkstore.pixels import MARK

INDEX_SHARE = 10  # An entry, with its offset, may take at most one tenth of its file's size.
OFFSET_BYTES = 8
LEAST_MARK_PIXELS = 32  # Marks that are closer spare a crop hardly any work.
MAX_FILE_BYTES = 2**29  # A mark holds its bit position in 32 bits.
DC_SIZES = range(12)
# These two say what the components mean, so a region keeps them, less any thumbnail.
COLOUR_SEGMENTS = {JFIF: (b"JFIF\0", 14), ADOBE: (b"Adobe", 12)}


def index_jpeg(data: bytes, image: ImageFile, decoding: Decoding) -> bytes:
    """Build a JPEG's index entry. Empty if it is not baseline, is too small, or `decoding` changes its values."""
    if decoding.indices or image.axes not in ("YX", "YXC") or image.dtype != np.uint8 or len(data) >= MAX_FILE_BYTES:
        return b""
    file, segments = io.BytesIO(data), []
    for segment in read_segments(file):
        if segment.marker == START_OF_SCAN:
            break
        segments.append(segment)
    frame, start = next(each for each in segments if each.marker in FRAMES), file.tell()
    components, end = frame.content[5], END_OF_SCAN.search(data, start)
    keeps_channels = components == 1 or image.shape[2:] == (components,)
    if frame.marker not in SEQUENTIAL_FRAMES or not end or not keeps_channels:
        return b""
    last = Segment(START_OF_SCAN, segment.content[:-3] + WHOLE_SPECTRUM, data[start : end.start()])
    scan = next(scans_of([*segments, last]))
    if len(scan.components) != components or (complete := _with_every_dc_size(scan)) is None:
        return b""

    before = bytes([0xFF, START_OF_IMAGE]) + b"".join(map(_kept_bytes, segments))
    record, header = complete.describe(before + frame.pack())
    rows, columns = scan.units
    spare = len(data) // INDEX_SHARE - OFFSET_BYTES - record.nbytes - len(header) - MARK.itemsize
    if (affordable := spare // (rows * MARK.itemsize)) < 1 or (marks := scan.mark_units()) is None:
        return b""
    sampling = np.array([divmod(both, 16)[::-1] for both in frame.content[7::3]])
    record["size"], record["size_offset"] = np.frombuffer(frame.content, ">u2", 2, 1), len(before) + 5
    record["unit"], record["orientation"] = 8 * (sampling.max(axis=0) if components > 1 else 1), image.orientation
    record["mark_interval"] = interval = max(-(-columns // affordable), LEAST_MARK_PIXELS // int(record["unit"][1]))
    marks = np.append(marks[:-1].reshape(rows, columns)[:, ::interval], marks[-1:])
    marks["position"] = 8 * start + scan.in_data(marks["position"])
    return record.tobytes() + header + marks.tobytes()


def _kept_bytes(segment: Segment) -> bytes:
    name, size = COLOUR_SEGMENTS.get(segment.marker, (None, 0))
    if name and segment.content.startswith(name):
        return segment._replace(content=segment.content[:size]).pack()
    return segment.pack() if segment.marker == QUANTIZATION_TABLES else b""


def _with_every_dc_size(scan: Scan) -> Scan | None:
    """Add Huffman codes for the missing DC sizes, which a crop may need. 16-bit codes leave the others unchanged."""
    tables = dict(scan.tables)
    for number, table in scan.tables.items():
        if number < AC and (lacking := bytes(size for size in DC_SIZES if size not in table[16:])):
            taken = sum(count << (15 - length) for length, count in enumerate(table[:16]))
            if not 0 < taken < 2**16 - len(lacking):  # No code may be all ones.
                return None
            tables[number] = table[:15] + bytes([table[15] + len(lacking)]) + table[16:] + lacking
    return replace(scan, tables=tables)
