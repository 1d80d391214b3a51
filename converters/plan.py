"""What a conversion will write, known before it writes anything."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chunkstore.core import (
    Array,
    Decoding,
    Field,
    Indices,
    Piecewise,
    Shape,
    check_pieces,
    traits_of,
    varies,
    with_defaults,
)
from chunkstore.fields import may_be_tiled, stored_value
from chunkstore.formats import Picture
from converters.inputs import ArrayInput
from converters.labels import Values
from converters.layouts import Samples
from converters.options import DECLARED, IMAGES, VOLUMES
from converters.pictures import BadFileError, PictureFiles

Feed = Values | ArrayInput  # A field whose values are at hand, or are read by rows.

SHAPED_ROWS = 4  # Arrays are read to learn what shapes the options give them.


@dataclass
class StoredRows:
    """Samples in their stored form."""

    count: int
    values: dict[str, Array | Sequence[Array | Piecewise]]
    pictures: dict[str, Sequence[Shape]] = field(default_factory=dict)  # The decoded shapes of encoded images.
    skipped: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class StorePlan:
    """A row is a sample to be, in the store's order. It may still turn out to be bad."""

    pictures: Mapping[str, PictureFiles]
    feeds: Mapping[str, Feed]
    fields: Mapping[str, Field]  # Of both.
    encoded: Mapping[str, Decoding]
    key: str  # A digest of everything but the files' own content that decides what is stored.
    stamps: Indices  # For each row, numbers that change when its source files do.
    work_bytes: Indices  # The memory that each row takes while it is made.
    stored_bytes: Indices  # Each row's size before compression.
    row_multiple: int  # Rows that the source can only read together.
    skips_bad: bool
    faults: Mapping[int, BadFileError]  # The rows that are known to be bad.
    skipped: Sequence[tuple[str, str]]  # What has no row at all.

    def __len__(self) -> int:
        return len(self.stored_bytes)

    def picture_shapes(self) -> dict[str, list[Shape]]:
        """For each ragged field that tiles may suit, the shapes of its samples, or of a few."""
        shapes: dict[str, list[Shape]] = {}
        rows = np.delete(np.arange(len(self)), list(self.faults))
        for name, each in self.fields.items():
            if name in self.encoded or not (len(rows) and varies(each) and may_be_tiled(with_defaults(name, each))):
                continue
            if name in self.pictures:
                shapes[name] = list(map(self.pictures[name].shape, rows.tolist()))
            else:
                few = np.unique(rows[np.arange(SHAPED_ROWS) * len(rows) // SHAPED_ROWS])
                shapes[name] = [self.feeds[name].take(row)[0].shape for row in few[:, None]]
        return shapes

    def load(self, rows: range) -> StoredRows:
        """Safe to call from several threads."""
        loaded, skipped = {}, []
        for row in rows if self.pictures else ():
            try:
                if row in self.faults:
                    raise self.faults[row]
                arrays = {name: pictures.load(row) for name, pictures in self.pictures.items()}
                if self.skips_bad:  # A picture that is half written cannot be left out any more.
                    check_pieces(arrays.values())
                loaded[row] = arrays
            except BadFileError as error:
                if not self.skips_bad:
                    raise error.with_advice() from None
                skipped.append(error.as_skipped())
        stored = self.fed(np.array(list(loaded if self.pictures else rows), np.int64))
        stored.skipped = skipped
        for name, pictures in self.pictures.items():
            stored.values[name] = [arrays[name] for arrays in loaded.values()]
            if name in self.encoded:
                stored.pictures[name] = [pictures.shape(row) for row in loaded]
        return stored

    def fed(self, rows: Indices) -> StoredRows:
        """Every field but those of image files."""
        stored = StoredRows(len(rows), {})
        for name, feed in self.feeds.items():
            values = feed.take(rows)
            if name in self.encoded:
                stored.values[name] = [np.frombuffer(file, np.uint8) for file in values]
                stored.pictures[name] = [Picture.of_bytes(file, self.encoded[name]).shape for file in values]
            elif isinstance(values, np.ndarray):
                stored.values[name] = np.ascontiguousarray(values)
            else:
                stored.values[name] = [_stored(feed.field, value) for value in values]
        return stored


def _stored(field: Field, value: object) -> Array | Piecewise:
    if isinstance(value, np.ndarray):
        return np.asarray(value, order="C")
    return value if isinstance(value, Piecewise) else stored_value(field, value)  # Text and JSON become bytes.


def plan_key(samples: Samples, fields: Mapping[str, Field], feeds: Mapping[str, Feed], compression: str) -> str:
    """The options for labels count through what they made of those, so that a label file may be given another way."""
    names = [name for name, option in DECLARED.items() if option.panel in (IMAGES, VOLUMES)]
    description = {
        "options": {name: getattr(samples.options, name) for name in (*names, "shuffle", "rename", "boxes")},
        "compression": compression,
        "fields": fields,
        "length": len(samples),
        "files": [[file.name for file in samples.files], list(samples.sets.values())],
        "arrays": samples.arrays and samples.arrays.identity,
        "labels": [feed.values for feed in feeds.values() if isinstance(feed, Values)],
        "runs": [[each.bounds for each in runs] for runs in samples.targets.runs.values()],
    }
    digest = hashlib.sha256()
    for key, part in description.items():
        for item in part if isinstance(part, list) else [part]:  # One at a time, since labels may be large.
            digest.update(json.dumps([key, item], default=_describe).encode())
    return digest.hexdigest()[:32]


def _describe(value: Any) -> Any:
    """What JSON has no form for."""
    if isinstance(value, Field):
        return [str(value.dtype), value.shape, value.role, value.axes, value.classes, value.nodata, traits_of(value)]
    if isinstance(value, np.ndarray | np.generic):
        return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return os.fspath(value) if isinstance(value, os.PathLike) else list(value)
