"""The columns of a store, read together."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from chunkstore.columns import Column
from chunkstore.errors import DamageError, StoreError, byte_size, listing
from chunkstore.sample import Layout, Sample
from chunkstore.schema import PICTURE_ROLES, Array, Field, Indices
from chunkstore.storage import system
from chunkstore.storage.appender import Mapper
from chunkstore.storage.grid import Region
from chunkstore.unread import PartReader, Unread

T = TypeVar("T")

MAX_SUSPECTS = 4096  # Of a read that fails, at most this many samples are tried alone.
NETWORK_THREADS = 16  # Threads that wait on a network need no core.


@dataclass(frozen=True)
class Table:
    """Indices are those of the store. Every failure to read names the field and the samples."""

    name: str
    length: int
    columns: Mapping[str, Column]
    identity: str  # Changes when the content does.
    is_remote: bool
    in_memory: bool = False

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {name: column.field for name, column in self.columns.items()}

    @cached_property
    def layout(self) -> dict[str, Layout]:
        return {name: Layout.of_field(field) for name, field in self.fields.items()}

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    @property
    def thread_count(self) -> int:
        return max(system.core_count(), NETWORK_THREADS if self.is_remote and not self.in_memory else 1)

    def of(self, names: Iterable[str]) -> "Table":
        return replace(self, columns={name: self.columns[name] for name in names})

    def read(self, indices: Indices, check: bool = False) -> dict[str, Any]:
        return {
            name: self._named(name, indices, partial(column.read, check=check)) for name, column in self.columns.items()
        }

    def samples(self, indices: Indices, check: bool = False, *, pictures_unread: bool = False) -> list[Sample]:
        columns = []
        for name, column in self.columns.items():
            lazily = pictures_unread and column.field.role in PICTURE_ROLES
            if lazily and (parts := self._named(name, indices, partial(column.in_parts, check=check))):
                reader = partial(self._named_parts, name, indices, parts[1])
                columns.append([Unread(shape, reader, place) for place, shape in enumerate(parts[0])])
            else:
                columns.append(self._named(name, indices, partial(column.read, check=check)))
        return [Sample(zip(self.columns, row, strict=True), self.layout) for row in zip(*columns, strict=True)]

    def _named_parts(
        self, name: str, indices: Indices, read: PartReader, places: Sequence[int], regions: Sequence[Region]
    ) -> Iterator[Array]:
        done = 0
        with contextlib.suppress(StoreError, OSError):
            for part in read(places, regions):
                done += 1
                yield part

        def alone(at: int, _: Indices) -> Array:
            return next(read([places[at]], [regions[at]]))

        for at in range(done, len(places)):  # One by one, to learn which is at fault.
            yield self._named(name, [indices[places[at]]], partial(alone, at))

    def _named(self, name: str, indices: Any, read: Callable[[Indices], T]) -> T:
        try:
            return read(indices)
        except DamageError as error:
            suspects = np.unique(indices)
            damaged = [index for index in suspects[:MAX_SUSPECTS].tolist() if _fails(read, index)] or suspects.tolist()
            raise DamageError(f"{self.name}: field {name!r} is damaged at {sample_names(damaged)}: {error}") from None
        except (StoreError, OSError) as error:
            where = sample_names(np.unique(indices).tolist())
            raise StoreError(f"{self.name}: field {name!r} cannot be read at {where}: {error}") from None

    def loaded(self, start: int, stop: int, check: bool, mapper: Mapper = map) -> "Table":
        """The same table, with a run of samples in RAM."""
        columns = {}
        for name, column in self.columns.items():
            try:
                columns[name] = column.loaded(start, stop, check, mapper)
            except (StoreError, OSError) as error:
                step = max(1, min(MAX_SUSPECTS, (1 << 24) * self.length // max(1, column.nbytes)))
                for low in range(start, stop, step) if isinstance(error, DamageError) else ():
                    self._named(name, np.arange(low, min(low + step, stop)), partial(column.read, check=True))
                raise StoreError(
                    f"{self.name}: field {name!r} cannot be read at samples {start} to {stop - 1}: {error}"
                ) from None
        return replace(self, columns=columns, in_memory=True)

    def preloaded(self) -> "Table":
        if self.in_memory:
            return self
        available = system.available_memory()
        if available is not None and self.nbytes > available:
            raise StoreError(
                f"{self.name} needs {byte_size(self.nbytes)} of memory to preload, and {byte_size(available)} is free; "
                "read it lazily, or choose fewer fields"
            )
        with ThreadPoolExecutor(self.thread_count, "chunkstore-preload") as pool:
            return self.loaded(0, self.length, True, pool.map)


def _fails(read: Callable[[Indices], object], index: int) -> bool:
    try:
        read(np.array([index]))
    except DamageError:
        return True
    return False


def sample_names(indices: list[int]) -> str:
    return f"sample{'s' * (len(indices) != 1)} {listing(indices, 8)}"
