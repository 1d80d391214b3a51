"""What a conversion will write, known before it writes anything."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from chunkstore.core import Array, Decoding, Field, Indices, Permutation, Shape, derive_key
from chunkstore.fields import stored_value


@dataclass
class Batch:
    """Samples in their stored form."""

    count: int
    columns: dict[str, Array | Sequence[Array]]
    pictures: dict[str, Sequence[Shape]] = field(default_factory=dict)  # The decoded shapes of encoded images.
    skipped: list[tuple[str, str]] = field(default_factory=list)


class Plan(ABC):
    """A row is a sample to be, in the store's order. It may still turn out to be bad."""

    fields: dict[str, Field]
    encoded: dict[str, Decoding]
    work_bytes: Indices  # The memory that each row takes while it is made.
    stored_bytes: Indices  # Each row's size before compression.
    stamps: Indices  # For each row, numbers that change when its source files do.
    skipped: Sequence[tuple[str, str]] = ()  # What has no row at all.
    rows_per_job = 32  # Few enough to keep every thread busy to the end.
    row_multiple = 1  # Rows that the source can only read together.

    @abstractmethod
    def load(self, rows: range) -> Batch:
        """Safe to call from several threads."""

    @abstractmethod
    def recipe(self) -> Sequence[object]:
        """Everything but the files' own content that decides what is stored."""

    def __len__(self) -> int:
        return len(self.stored_bytes)

    def key(self, compression: str) -> str:
        digest = hashlib.sha256(ascii((compression, self.fields, self.encoded, len(self))).encode())
        for part in self.recipe():
            for item in part if isinstance(part, list) else [part]:
                digest.update(
                    repr(item.shape).encode() + item.tobytes() if isinstance(item, np.ndarray) else ascii(item).encode()
                )
        return digest.hexdigest()[:32]


def row_order(length: int, seed: int | None) -> Indices:
    rows = np.arange(length)
    return rows if seed is None else Permutation(length, derive_key("convert", seed))(rows)


def in_stored_form(
    fields: Mapping[str, Field], columns: Mapping[str, Array | Sequence[object]]
) -> dict[str, Array | Sequence[Array]]:
    """For values that have their field's type already: arrays stay as they are, and text and JSON become bytes."""
    return {
        name: np.ascontiguousarray(values)
        if isinstance(values, np.ndarray)
        else [
            np.asarray(value, order="C") if isinstance(value, np.ndarray) else stored_value(fields[name], value)
            for value in values
        ]
        for name, values in columns.items()
    }
