"""Samples that are arrays already, and may be too large to hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from chunkstore.core import Decoding, Field, Indices

Change = Callable[[Any, Indices], Any]  # From the values of some rows, and those rows, to new values.


class _Reordered(NamedTuple):
    read: Callable[[Indices], Any]
    order: Indices

    def __call__(self, rows: Indices) -> Any:
        return self.read(self.order[rows])


@dataclass(frozen=True)
class ArrayInput:
    """One field, read by rows. `take` returns an array, or a list if shapes vary. An image's functions must pickle."""

    field: Field
    take: Callable[[Indices], Any]
    shapes: Callable[[Indices], Any] | None = None  # Needed for images whose shapes vary.
    sizes: Callable[[Indices], Indices] | None = None  # The bytes of each row, needed where they vary much.
    decoding: Decoding | None = None  # With `files` and `sizes`, for images that are held encoded.
    files: Callable[[Indices], list[bytes]] | None = None

    def transform(self, field: Field, change: Change) -> "ArrayInput":
        """A new input that applies `change` lazily, as rows are read."""
        return ArrayInput(field, lambda rows: change(self.take(rows), rows), sizes=self.sizes)

    def reorder(self, order: Indices) -> "ArrayInput":
        """Select rows. Orders are composed and not nested, so that a few rows are small to send to a worker."""
        reads = {name: read for name in ("take", "shapes", "sizes", "files") if (read := getattr(self, name))}
        changes: dict[str, Any] = {
            name: _Reordered(read.read, read.order[order]) if isinstance(read, _Reordered) else _Reordered(read, order)
            for name, read in reads.items()
        }
        return replace(self, **changes)


@dataclass(frozen=True)
class Arrays:
    length: int
    fields: Mapping[str, ArrayInput]
    identity: object  # Plain data, which changes when the arrays do.
    rows_per_chunk: int = 1
    skipped: Sequence[tuple[str, str]] = ()
    note: str | None = None
    appended_at: tuple[int, ...] = ()  # Where a store's appends began, so that its copy splits the same way.
