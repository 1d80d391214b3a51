"""Choosing the `Column` class that stores a field."""

from chunkstore.core import Array, Field, varies
from chunkstore.fields.column import Column
from chunkstore.fields.encoded import INDEX, EncodedColumn, IndexedColumn
from chunkstore.fields.fixed import FixedColumn
from chunkstore.fields.ragged import RaggedColumn
from chunkstore.fields.text import TextColumn
from chunkstore.fields.tiled import TiledColumn
from chunkstore.storage import FieldRecord


def kind_of(field: Field) -> type[Column]:
    """The kind of a field that is neither encoded nor tiled."""
    if isinstance(field.dtype, str):
        return TextColumn
    return RaggedColumn if varies(field) else FixedColumn


def recorded_kind(record: FieldRecord) -> type[Column]:
    if record.encoded:
        return EncodedColumn if len(record.arrays) == INDEX else IndexedColumn
    return TiledColumn if record.tile else kind_of(record.field)


def is_ragged(field: Field) -> bool:
    return kind_of(field) is not FixedColumn


def stored_value(field: Field, value: object) -> Array:
    return kind_of(field).stored(field, value)
