"""`Writer`; the `Builder` that commits fields for it and for the converters; fields written by other processes."""

from chunkstore.storage import COMPRESSIONS, backend_for
from chunkstore.writing.builder import Builder
from chunkstore.writing.sharded import ShardedField
from chunkstore.writing.writer import Writer

__all__ = ["COMPRESSIONS", "Builder", "ShardedField", "Writer", "backend_for"]
