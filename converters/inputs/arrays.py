"""Samples that are arrays already, and may be too large to hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from chunkstore.core import Decoding, Field, Indices

Change = Callable[[Any, Indices], Any]  # From the values of some rows, and those rows, to new values.


@dataclass(frozen=True)
class ArrayInput:
    """One field. `take` gives one array where the shape is fixed, and otherwise a list."""

    field: Field
    take: Callable[[Indices], Any]
    shapes: Callable[[Indices], Any] | None = None  # Needed for pictures whose shapes vary.
    decoding: Decoding | None = None  # With `files`, for pictures that are held encoded.
    files: Callable[[Indices], list[bytes]] | None = None

    def changed(self, field: Field, change: Change) -> "ArrayInput":
        """The change is made as rows are read."""
        return ArrayInput(field, lambda rows: change(self.take(rows), rows))

    def reordered(self, order: Indices) -> "ArrayInput":
        def through(read: Any) -> Any:
            return read and (lambda rows: read(order[rows]))

        return replace(self, take=through(self.take), shapes=through(self.shapes), files=through(self.files))


@dataclass(frozen=True)
class Arrays:
    length: int
    fields: Mapping[str, ArrayInput]
    nbytes: int
    identity: object  # Plain data, which changes when the arrays do.
    rows_per_chunk: int = 1
    skipped: Sequence[tuple[str, str]] = ()
    note: str | None = None
    appended_at: tuple[int, ...] = ()  # Of a store of ours, so that its copy splits as it does.
