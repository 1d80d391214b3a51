"""`Writer` and `update`; the `Builder` that commits for them and the converters; fields written by other processes."""

from chunkstore.storage import COMPRESSIONS, backend_for
from chunkstore.writing.builder import SPLIT_FIELD, Builder
from chunkstore.writing.columns import with_class_names
from chunkstore.writing.sharded import ShardedField
from chunkstore.writing.updating import Updater, update
from chunkstore.writing.writer import Writer

__all__ = [
    "COMPRESSIONS",
    "SPLIT_FIELD",
    "Builder",
    "ShardedField",
    "Updater",
    "Writer",
    "backend_for",
    "update",
    "with_class_names",
]
