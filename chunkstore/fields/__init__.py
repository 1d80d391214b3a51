"""The kinds of field, each knowing how it is laid out, read and written; and a `Table` of them."""

from chunkstore.fields.column import Column, FieldAppender
from chunkstore.fields.encoded import EncodedColumn
from chunkstore.fields.fixed import FixedColumn
from chunkstore.fields.kinds import is_ragged, kind_of, stored_value
from chunkstore.fields.records import lay_out, open_columns
from chunkstore.fields.table import NETWORK_THREADS, Table, sample_names
from chunkstore.fields.unread import SMALL_PICTURE_BYTES, Unread, interleaved
from chunkstore.fields.values import infer_field, stored_rows

__all__ = [
    "NETWORK_THREADS",
    "SMALL_PICTURE_BYTES",
    "Column",
    "EncodedColumn",
    "FieldAppender",
    "FixedColumn",
    "Table",
    "Unread",
    "infer_field",
    "interleaved",
    "is_ragged",
    "kind_of",
    "lay_out",
    "open_columns",
    "sample_names",
    "stored_rows",
    "stored_value",
]
