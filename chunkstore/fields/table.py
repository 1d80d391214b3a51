"""The columns of a store, read together."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from chunkstore.core import (
    IMAGE_ROLES,
    Array,
    DamageError,
    Field,
    Indices,
    LargeImage,
    Mapper,
    Shape,
    StoreError,
    check_read_size,
    is_oversized,
    itemize,
)
from chunkstore.fields.column import Column, ColumnImages
from chunkstore.fields.encoded import EncodedColumn
from chunkstore.io import bypass_cache, system
from chunkstore.pixels import ImageSource, LazyImages, Pieces, read_images, read_region, read_windows
from chunkstore.storage import Watch

T = TypeVar("T")

MAX_SUSPECTS = 4096  # After a failed read, at most this many samples are read alone to find the damaged ones.
NETWORK_THREADS = 16  # Threads that wait on a network need no core.


@dataclass(frozen=True)
class Table:
    """A store's columns, read by the store's sample indices. Every read error names the field and the samples."""

    name: str
    length: int
    columns: Mapping[str, Column]
    identity: str  # Changes when the content does.
    is_remote: bool
    held: range | Indices | None = None  # The sorted indices of the samples in RAM, or None if reading lazily.
    watch: Watch | None = None  # None where the store cannot change unnoticed.

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {name: column.field for name, column in self.columns.items()}

    @property
    def in_memory(self) -> bool:
        return self.held is not None

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    @property
    def thread_count(self) -> int:
        return max(system.core_count(), NETWORK_THREADS if self.is_remote and not self.in_memory else 1)

    def of(self, names: Iterable[str]) -> "Table":
        return replace(self, columns={name: self.columns[name] for name in names})

    def read(self, indices: Indices, check: bool | None = None, lazy: bool = False) -> dict[str, Any]:
        """Read every field of these samples. With `lazy`, images and masks come as `LazyImages`."""
        return self._watch_store(
            lambda: {
                name: self._name_failures(name, indices, partial(self._read, name, check, lazy))
                for name in self.columns
            }
        )

    def images(self, name: str, indices: Indices, check: bool | None = None) -> LazyImages:
        """One field as images that are not read yet, whatever its role."""
        return self._read_field(name, indices, partial(self._open_images, name, check))

    def values(self, name: str, indices: Indices, check: bool | None = None) -> Any:
        """Read one field as `read` does, but give a `LargeImage` for any sample that is too large for one read."""
        if (unit := self.columns[name].piece_unit) is not None:
            images = self.images(name, indices, check)
            if any(is_oversized(shape, images.dtype) for shape in images.shapes.tolist()):
                return read_or_defer(images, unit)
        return self.of([name]).read(indices, check)[name]

    def _read_field(self, name: str, indices: Indices, read: Callable[[Indices], T]) -> T:
        return self._watch_store(partial(self._name_failures, name, indices, read))

    def _watch_store(self, read: Callable[[], T]) -> T:
        if self.watch is None:
            return read()
        try:
            values = read()
        except StoreError as error:
            self.watch.check(error)
            raise
        self.watch.check()
        return values

    def files(self, name: str, indices: Indices) -> list[bytes]:
        """The bytes of each sample's file, for a field that is stored encoded."""
        column = self.columns[name]
        assert isinstance(column, EncodedColumn)
        return self._read_field(name, indices, lambda some: column.files(self._rows(some)))

    def sizes(self, name: str, indices: Indices) -> Indices:
        """The bytes of each sample's value before compression."""
        return self._read_field(name, indices, lambda some: self.columns[name].sizes(self._rows(some)))

    def _rows(self, indices: Indices) -> Indices:
        if self.held is None:
            return indices
        return indices - self.held.start if isinstance(self.held, range) else np.searchsorted(self.held, indices)

    def _read(self, name: str, check: bool | None, lazy: bool, indices: Indices) -> Any:
        column = self.columns[name]
        if lazy and column.field.role in IMAGE_ROLES and column.field.shape:
            return self._open_images(name, check, indices)
        return column.read(self._rows(indices), check)

    def _open_images(self, name: str, check: bool | None, indices: Indices) -> LazyImages:
        source = self.columns[name].images(self._rows(indices), check)

        def read_again(numbers: Indices, low: Indices, high: Indices) -> Any:
            def read(some: Indices) -> Any:
                check_read_size(high - low, source.dtype)
                rows = np.flatnonzero(np.isin(indices[numbers], some))
                return read_windows(LazyImages.of(source)[numbers[rows]], low[rows], high[rows])

            return self._read_field(name, indices[numbers], read)

        return retry_images(self.columns[name], source, indices, read_again, partial(self._watch_store, lambda: None))

    def load(self, held: range | Indices, check: bool | None, mapper: Mapper = map) -> "Table":
        """The same table, with just these samples, in RAM."""
        return replace(
            self, columns=self._watch_store(partial(self._load_columns, held, check, mapper)), held=held, watch=None
        )

    def _load_columns(self, held: range | Indices, check: bool | None, mapper: Mapper) -> dict[str, Column]:
        indices = np.arange(held.start, held.stop) if isinstance(held, range) else held
        columns = {}
        for name, column in self.columns.items():
            try:
                columns[name] = column.load(indices, check, mapper)
            except (StoreError, OSError) as error:
                step = max(1, min(MAX_SUSPECTS, (1 << 24) * self.length // max(1, column.nbytes)))
                for low in range(0, len(indices), step) if isinstance(error, DamageError) else ():
                    self._name_failures(name, indices[low : low + step], partial(column.read, check=True))
                if self.is_remote and isinstance(error, DamageError):  # A download was corrupt, not the store.
                    with contextlib.suppress(StoreError):
                        columns[name] = column.load(indices, check, mapper)
                        continue
                raise StoreError(
                    f"{self.name}: field {name!r} cannot be read at samples {held[0]} to {held[-1]}: {error}"
                ) from None
        return columns

    def _name_failures(self, name: str, indices: Any, read: Callable[[Indices], T]) -> T:
        try:
            try:
                return read(indices)
            except DamageError:
                if not self.is_remote:
                    raise
            with bypass_cache():  # A response may have been at fault, and not the store.
                return read(indices)
        except DamageError as error:
            suspects = np.unique(indices)
            damaged = [index for index in suspects[:MAX_SUSPECTS].tolist() if _fails(read, index)] or suspects.tolist()
            raise DamageError(f"{self.name}: field {name!r} is damaged at {sample_names(damaged)}: {error}") from None
        except (StoreError, OSError) as error:
            where = sample_names(np.unique(indices).tolist())
            raise StoreError(f"{self.name}: field {name!r} cannot be read at {where}: {error}") from None


def retry_images(
    column: Column,
    source: ImageSource,
    indices: Indices,
    read_again: Callable[[Indices, Indices, Indices], Any],
    watch: Callable[[], None],
) -> LazyImages:
    """Wrap a column's images so that a failed fetch is repeated by `read_again`, whose error names the samples.

    `read_again` takes the arguments of `fetch`, and returns arrays. `watch` raises if the store has changed.
    """

    def stream(numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        try:
            yield from source.fetch(numbers, low, high)
        except (StoreError, OSError):
            yield Pieces.of_arrays(list(read_again(numbers, low, high)), np.arange(len(numbers)), low)
        watch()  # Check last, since the caller copies some pieces straight from the mapped file.

    def fetch(numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        try:  # Before the caller allocates the windows.
            check_read_size(high - low, source.dtype)
        except StoreError:
            read_again(numbers, low, high)  # It fails in the same way.
        return stream(numbers, low, high)

    return LazyImages.of(
        ColumnImages(
            source.shapes, source.dtype, fetch, source.is_tiled, lambda at: (column.identity, int(indices[at]))
        )
    )


def read_or_defer(images: LazyImages, unit: Shape | None = None) -> list[Array | LargeImage]:
    """Each image as an array, or as a `LargeImage` if it is too large for one read."""
    shapes = list(map(tuple, images.shapes.tolist()))
    is_large = np.array([is_oversized(shape, images.dtype) for shape in shapes], bool)
    small = iter(read_images(images[~is_large], (None,)))
    return [
        LargeImage(shape, images.dtype, partial(read_region, images, row), unit) if is_large[row] else next(small)
        for row, shape in enumerate(shapes)
    ]


def _fails(read: Callable[[Indices], object], index: int) -> bool:
    try:
        read(np.array([index]))
    except DamageError:
        return True
    return False


def sample_names(indices: list[int]) -> str:
    return f"{'sample' if len(indices) == 1 else 'samples'} {itemize(indices, 8)}"
