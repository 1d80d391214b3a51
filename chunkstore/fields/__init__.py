"""The kinds of field, each knowing how it is laid out, read and written; and a `Table` of them."""

from chunkstore.fields.batches import interleave
from chunkstore.fields.column import Column, FieldAppender, Values
from chunkstore.fields.encoded import IndexedAppender, index_file
from chunkstore.fields.fixed import FixedColumn, SeparateColumn
from chunkstore.fields.kinds import is_ragged, recorded_kind, stored_value
from chunkstore.fields.records import lay_out, open_columns
from chunkstore.fields.summary import Summary
from chunkstore.fields.table import NETWORK_THREADS, Table, read_or_defer, retry_images, sample_names
from chunkstore.fields.tiled import assign_tile, check_tiles, may_be_tiled, tiles_of
from chunkstore.fields.values import as_large_image, check_sample_size, convert_rows, infer_field

__all__ = [
    "NETWORK_THREADS",
    "Column",
    "FieldAppender",
    "FixedColumn",
    "IndexedAppender",
    "SeparateColumn",
    "Summary",
    "Table",
    "Values",
    "as_large_image",
    "assign_tile",
    "check_sample_size",
    "check_tiles",
    "convert_rows",
    "index_file",
    "infer_field",
    "interleave",
    "is_ragged",
    "lay_out",
    "may_be_tiled",
    "open_columns",
    "read_or_defer",
    "recorded_kind",
    "retry_images",
    "sample_names",
    "stored_value",
    "tiles_of",
]
