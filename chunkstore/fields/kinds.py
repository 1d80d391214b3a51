"""Which kind holds a field."""

from chunkstore.core import Array, Decoding, Field
from chunkstore.fields.column import Column
from chunkstore.fields.encoded import INDEX, EncodedColumn, IndexedColumn
from chunkstore.fields.fixed import FixedColumn
from chunkstore.fields.listed import IMAGE_SHAPES, ListedColumn
from chunkstore.fields.ragged import RaggedColumn
from chunkstore.fields.text import TextColumn
from chunkstore.fields.tiled import TiledColumn
from chunkstore.storage import FieldRecord

# The first that suits a field holds it.
KINDS: tuple[type[Column], ...] = (ListedColumn, TextColumn, RaggedColumn, FixedColumn)


def kind_of(field: Field, decoding: Decoding | None = None) -> type[Column]:
    return next(kind for kind in KINDS if kind.suits(field, decoding))


def recorded_kind(record: FieldRecord) -> type[Column]:
    if record.encoded:
        return {INDEX: EncodedColumn, IMAGE_SHAPES: IndexedColumn}.get(len(record.arrays), ListedColumn)
    return TiledColumn if record.tile else kind_of(record.field, record.encoded)


def is_ragged(field: Field, decoding: Decoding | None = None) -> bool:
    return kind_of(field, decoding) is not FixedColumn


def stored_value(field: Field, value: object) -> Array:
    return kind_of(field).stored(field, value)
