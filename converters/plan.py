"""What a conversion will write, known before it writes anything."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from chunkstore.core import Array, Decoding, Field, Indices, Shape, check_pieces, metadata_of, varies
from chunkstore.writing import Run
from converters.images import BadFileError, ImageField
from converters.inputs import ArrayInput
from converters.labels import Values
from converters.layouts import Samples
from converters.options import DECLARED, IMAGES, VOLUMES

ColumnSource = Values | ArrayInput  # A field other than an image: in memory, or read by rows.

DIGESTED_ROWS = 4096  # Rows hashed at a time, since labels may be large.


class Target(NamedTuple):
    """The destination store. `fields` is empty unless the conversion appends to it."""

    name: str
    compression: str
    fields: Mapping[str, Field]
    decodings: Mapping[str, Decoding]  # Of the fields that it holds encoded.
    records_nodata: bool  # Before format version 3, a source's no-data value was dropped.

    @classmethod
    def of(cls, name: object, compression: str | None, manifest: Any) -> Self:
        records = manifest.fields if manifest else {}
        fields = {name: record.field for name, record in records.items()}
        decodings = {name: record.encoded for name, record in records.items() if record.encoded}
        return cls(str(name), compression or "none", fields, decodings, not manifest or manifest.first_version >= 3)


@dataclass(frozen=True)
class StorePlan:
    """Everything needed to write the store. A row is one planned sample, which may yet fail to decode."""

    images: Mapping[str, ImageField]
    columns: Mapping[str, ColumnSource]
    fields: Mapping[str, Field]  # Of the images and the other columns.
    key: str  # A hash of all that decides what is stored, except the files' content.
    stamps: Array  # For each row, a number that changes when its source files do.
    column_bytes: Indices  # Of each row.
    row_multiple: int  # The source reads this many rows at a time.
    appended_at: tuple[int, ...]  # When copying a store, the rows at which its appends began.
    skips_bad: bool
    faults: Mapping[int, BadFileError]  # The rows that are known to be bad.
    skipped: Sequence[tuple[str, str]]  # The path and reason of each sample left out before planning.

    def __len__(self) -> int:
        return len(self.stamps)

    @property
    def encoded(self) -> dict[str, Decoding]:
        return {name: each.encoding for name, each in self.images.items() if each.encoding}

    @property
    def stored_bytes(self) -> Indices:
        """Each row's size before compression."""
        return sum((each.stored_bytes() for each in self.images.values()), self.column_bytes)

    @property
    def work_bytes(self) -> Indices:
        """The bytes of memory that converting each row needs."""
        return sum((each.work_bytes() for each in self.images.values()), self.column_bytes)

    @property
    def good_rows(self) -> Indices:
        return np.delete(np.arange(len(self)), list(self.faults))

    def ragged_shapes(self) -> dict[str, list[Shape]]:
        """The shapes that decide whether a field is stored in tiles."""
        ragged = {name: each for name, each in self.images.items() if varies(each.field) and not each.encoding}
        return {name: each.shapes(self.good_rows) for name, each in ragged.items()}

    def load(self, span: range) -> Run:
        """Read and decode these rows. Several threads may call this at once."""
        rows, skipped = np.arange(span.start, span.stop), list[tuple[str, str]]()
        if self.skips_bad:
            rows, images = self._load_good_images(span, skipped)
        else:
            images = {name: each.load(rows) for name, each in self.images.items()}
        run = Run(len(rows), skipped=skipped)
        for name, each in self.images.items():
            run.put(name, each.field, images[name], each.shapes(rows) if each.encoding else None)
        for name, column in self.columns.items():
            run.put(name, column.field, column.take(rows))
        return run

    def _load_good_images(self, span: range, skipped: list[tuple[str, str]]) -> tuple[Indices, dict[str, Any]]:
        """The rows whose images all decode, and those images. The other rows are added to `skipped`."""
        loaded = {}
        for row in span:
            try:
                if row in self.faults:
                    raise self.faults[row]
                images = {name: each.load(np.array([row]))[0] for name, each in self.images.items()}
                check_pieces(images.values())  # Decode large images now: a half-written one cannot be skipped.
                loaded[row] = images
            except BadFileError as error:
                skipped.append(error.as_skipped())
        return np.array(list(loaded), np.int64), {
            name: [each[name] for each in loaded.values()] for name in self.images
        }


def plan_key(
    samples: Samples, fields: Mapping[str, Field], columns: Mapping[str, ColumnSource], compression: str
) -> str:
    """Hash the plan. Labels count by their values, so a conversion resumes even if their file is named another way."""
    names = [name for name, option in DECLARED.items() if option.panel in (IMAGES, VOLUMES)]
    description = {
        "options": {name: getattr(samples.options, name) for name in (*names, "shuffle", "rename", "boxes")},
        "compression": compression,
        "fields": fields,
        "length": len(samples),
        "arrays": samples.arrays and samples.arrays.identity,
    }
    digest = hashlib.sha256(json.dumps(description, default=_to_json).encode())
    lists: list[Any] = [
        [file.name for file in samples.files],
        list(samples.sets.values()),
        [[each.bounds for each in runs] for runs in samples.targets.runs.values()],
        *(column.values for column in columns.values() if isinstance(column, Values)),
    ]
    for items in lists:
        for start in range(0, len(items), DIGESTED_ROWS):
            digest.update(json.dumps(items[start : start + DIGESTED_ROWS], default=_to_json).encode())
    return digest.hexdigest()[:32]


def _to_json(value: Any) -> Any:
    if isinstance(value, Field):
        return [str(value.dtype), value.shape, value.role, value.axes, value.classes, value.nodata, metadata_of(value)]
    if isinstance(value, np.ndarray | np.generic):
        return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return os.fspath(value) if isinstance(value, os.PathLike) else list(value)
