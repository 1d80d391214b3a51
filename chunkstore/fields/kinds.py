"""Which kind holds a field."""

from chunkstore.core import Array, Decoding, Field, varies
from chunkstore.fields.column import Column
from chunkstore.fields.encoded import IMAGE_SHAPES, INDEX, EncodedColumn, IndexedColumn, ListedColumn
from chunkstore.fields.fixed import FixedColumn
from chunkstore.fields.ragged import RaggedColumn
from chunkstore.fields.text import TextColumn
from chunkstore.fields.tiled import TiledColumn
from chunkstore.storage import FieldRecord


def kind_of(field: Field, decoding: Decoding | None = None) -> type[Column]:
    """The kind of a new field, unless the sizes of its samples call for tiles."""
    if decoding is not None:
        return ListedColumn
    if isinstance(field.dtype, str):
        return TextColumn
    return RaggedColumn if varies(field) else FixedColumn


def recorded_kind(record: FieldRecord) -> type[Column]:
    if record.encoded:
        return {INDEX: EncodedColumn, IMAGE_SHAPES: IndexedColumn}.get(len(record.arrays), ListedColumn)
    return TiledColumn if record.tile else kind_of(record.field, record.encoded)


def is_ragged(field: Field, decoding: Decoding | None = None) -> bool:
    return kind_of(field, decoding) is not FixedColumn


def stored_value(field: Field, value: object) -> Array:
    return kind_of(field).stored(field, value)
