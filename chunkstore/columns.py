"""One field of many samples, read from the arrays that hold it."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from chunkstore.errors import DamageError, DataError
from chunkstore.schema import MAX_SAMPLE_BYTES, Array, Field, Indices, Shape, varies
from chunkstore.storage.appender import Mapper
from chunkstore.storage.grid import Region
from chunkstore.storage.manifest import Decoding
from chunkstore.storage.reader import ArrayReader, MemoryReader
from chunkstore.storage.regions import SLAB_BYTES, flat_regions
from chunkstore.unread import PartReader
from chunkstore.values import TEXT_ERRORS

Parts = tuple[list[Shape], PartReader]


@dataclass(frozen=True)
class Column(ABC):
    field: Field
    data: ArrayReader

    @abstractmethod
    def read(self, indices: Indices, check: bool) -> Any:
        """An array with a row for each sample where the field's shape is fixed, and otherwise a list."""

    def in_parts(self, indices: Indices, check: bool) -> Parts | None:
        """The samples' shapes and a reader of their parts, if a part is cheaper to read than the whole."""
        return None

    @abstractmethod
    def loaded(self, start: int, stop: int, check: bool, mapper: Mapper) -> Self:
        """The same column, with a run of samples in RAM."""

    @property
    def nbytes(self) -> int:
        """The size of all its samples in RAM."""
        return self.data.grid.shape[0] * self.data.grid.row_bytes

    @property
    def samples_per_chunk(self) -> int:
        return 1


def _in_memory(reader: ArrayReader, start: int, stop: int, check: bool, mapper: Mapper) -> MemoryReader:
    grid = reader.grid
    step = max(1, SLAB_BYTES // (grid.row_bytes * grid.chunks[0])) * grid.chunks[0]

    def slab(low: int, high: int) -> Array:
        if len(grid.shape) == 1 and not grid.dtype.hasobject:
            return reader.runs(np.array([low]), np.array([high]), check)
        return reader.rows(np.arange(low, high), check)

    if stop - start <= step:
        return MemoryReader(grid, slab(start, stop), start)
    values = np.empty((stop - start, *grid.shape[1:]), grid.dtype)

    def fill(low: int) -> None:
        values[low - start : low - start + step] = slab(low, min(low + step, stop))

    list(mapper(fill, range(start, stop, step)))
    return MemoryReader(grid, values, start)


@dataclass(frozen=True)
class FixedColumn(Column):
    def read(self, indices: Indices, check: bool) -> Any:
        rows = self.data.rows(indices, check)
        return rows.tolist() if isinstance(self.field.dtype, str) else rows

    def in_parts(self, indices: Indices, check: bool) -> Parts | None:
        grid = self.data.grid
        if grid.chunks[0] > 1 and grid.holds_whole_rows:
            return None

        def read(places: Sequence[int], regions: Sequence[Region]) -> Iterator[Array]:
            return self.data.regions(indices.take(places), regions, check)

        return [grid.shape[1:]] * len(indices), read

    def loaded(self, start: int, stop: int, check: bool, mapper: Mapper) -> Self:
        return replace(self, data=_in_memory(self.data, start, stop, check, mapper))

    @property
    def samples_per_chunk(self) -> int:
        return self.data.grid.chunks[0]


@dataclass(frozen=True)
class _RunColumn(Column):
    """Each sample is a run of `data`."""

    offsets: ArrayReader
    shapes: ArrayReader

    def _bounds(self, indices: Indices, check: bool) -> tuple[Indices, Indices]:
        starts, stops = self.offsets.rows(np.concatenate([indices, indices + 1]), check).reshape(2, -1)
        sound = (starts >= 0) & (starts <= stops) & (stops <= self.data.grid.shape[0])
        if not (sound & (stops - starts <= MAX_SAMPLE_BYTES)).all():
            raise DamageError("its offsets are out of order")
        return starts, stops

    def _runs(self, starts: Indices, stops: Indices, check: bool) -> tuple[Array, Iterator[tuple[int, int]]]:
        """The samples end to end, and the bounds of each."""
        return self.data.runs(starts, stops, check), itertools.pairwise([0, *np.cumsum(stops - starts).tolist()])

    def loaded(self, start: int, stop: int, check: bool, mapper: Mapper) -> Self:
        offsets = _in_memory(self.offsets, start, stop + 1, True, mapper)
        first, last = offsets.rows(np.array([start, stop])).tolist()
        data = _in_memory(self.data, first, last, check, mapper)
        return replace(self, data=data, offsets=offsets, shapes=_in_memory(self.shapes, start, stop, check, mapper))

    @property
    def nbytes(self) -> int:
        return sum(each.grid.shape[0] * each.grid.row_bytes for each in (self.data, self.offsets, self.shapes))


@dataclass(frozen=True)
class RaggedColumn(_RunColumn):
    def _places(self, indices: Indices, check: bool) -> tuple[Indices, Indices, list[list[int]]]:
        starts, stops = self._bounds(indices, check)
        shapes = self.shapes.rows(indices, check)
        if ((shapes < 0) | (shapes > MAX_SAMPLE_BYTES)).any() or (
            shapes.prod(axis=1, dtype=float) != stops - starts
        ).any():
            raise DamageError("its shapes and offsets disagree")
        return starts, stops, shapes.tolist()

    def read(self, indices: Indices, check: bool) -> Any:
        starts, stops, shapes = self._places(indices, check)
        flat, bounds = self._runs(starts, stops, check)
        return [flat[start:stop].reshape(shape) for (start, stop), shape in zip(bounds, shapes, strict=True)]

    def in_parts(self, indices: Indices, check: bool) -> Parts:
        starts, _, sizes = self._places(indices, check)
        shapes, itemsize = list(map(tuple, sizes)), self.data.grid.dtype.itemsize
        read_runs = partial(self.data.runs, check=check)

        def read(places: Sequence[int], regions: Sequence[Region]) -> Iterator[Array]:
            return flat_regions(read_runs, itemsize, starts.take(places), [shapes[at] for at in places], regions)

        return shapes, read


@dataclass(frozen=True)
class TextColumn(_RunColumn):
    def read(self, indices: Indices, check: bool) -> Any:
        flat, bounds = self._runs(*self._bounds(indices, check), check)
        data = flat.tobytes()
        try:
            texts = [data[start:stop].decode("utf-8", TEXT_ERRORS) for start, stop in bounds]
            return texts if self.field.dtype == "text" else [json.loads(text) for text in texts]
        except ValueError:
            raise DamageError(f"it is not {self.field.dtype}") from None


@dataclass(frozen=True)
class EncodedColumn(_RunColumn):
    decoding: Decoding

    def files(self, indices: Indices) -> list[bytes]:
        """Always checked, since a decoder may make a plausible picture of damaged bytes."""
        return self.data.checked_runs(*self._bounds(indices, True))

    def read(self, indices: Indices, check: bool) -> Any:
        shapes, read = self.in_parts(indices, check)
        pictures = list(read(range(len(shapes)), [tuple(slice(0, size) for size in shape) for shape in shapes]))
        if varies(self.field):
            return list(map(np.ascontiguousarray, pictures))
        return (
            np.stack(pictures)
            if pictures
            else np.empty((0, *(size or 0 for size in self.field.shape)), self.field.dtype)
        )

    def in_parts(self, indices: Indices, check: bool) -> Parts:
        return self.parts_of(self.files(indices))

    def parts_of(self, files: Sequence[bytes]) -> Parts:
        from chunkstore.images import Picture  # Only a store that has encoded images pays for the decoders.

        try:
            pictures = [Picture.of_bytes(file, self.decoding, self.field.dtype) for file in files]
        except DataError as error:
            raise DamageError(str(error)) from None

        def read(places: Sequence[int], regions: Sequence[Region]) -> Iterator[Array]:
            return (pictures[place].region(region) for place, region in zip(places, regions, strict=True))

        return [picture.shape for picture in pictures], read

    def loaded(self, start: int, stop: int, check: bool, mapper: Mapper) -> Self:
        return super().loaded(start, stop, True, mapper)
