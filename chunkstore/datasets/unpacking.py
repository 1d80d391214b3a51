"""Fields that are stored with a scale, an offset or a fill value, as in netCDF, and unpacked as they are read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from chunkstore.core import DataError, Indices, Mapper, Shape, StoreError, Unpacking, mark_packed, unpacking_of
from chunkstore.fields import Column, FixedColumn
from chunkstore.pixels import ImageSource, MappedImages


@dataclass(frozen=True, kw_only=True)
class UnpackedColumn(FixedColumn):
    """Wraps a column of any kind, which stays packed even when it is preloaded. It is never written."""

    packed: Column
    unpacking: Unpacking

    def read(self, indices: Indices, check: bool | None) -> Any:
        values = self.packed.read(indices, check)
        return list(map(self.unpacking.apply, values)) if isinstance(values, list) else self.unpacking.apply(values)

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        return MappedImages(self.packed.images(indices, check), self.unpacking.apply, self.unpacking.dtype)

    def load(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        packed = self.packed.load(indices, check, mapper)
        return replace(self, arrays=packed.arrays, packed=packed)

    @property
    def samples_per_chunk(self) -> int:
        return self.packed.samples_per_chunk

    @property
    def piece_unit(self) -> Shape | None:
        return self.packed.piece_unit


def wrap_packed(column: Column, attributes: Mapping[str, Any], unpack: bool, name: str) -> Column:
    """Wrap a packed column so that it unpacks as it is read, if `unpack` is set. `name` is for errors."""
    if not unpack:
        return replace(column, field=mark_packed(column.field))
    try:
        unpacking = unpacking_of(column.field, attributes)
    except DataError as error:
        raise StoreError(f"{name} cannot be unpacked: {error}") from None
    if unpacking and unpacking.changes_values:
        return UnpackedColumn(unpacking.field, column.arrays, packed=column, unpacking=unpacking)
    return replace(column, field=unpacking.field) if unpacking else column
