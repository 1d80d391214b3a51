"""`Writer`, and the `Builder` that commits fields for it and for the converters."""

from chunkstore.writing.builder import Builder
from chunkstore.writing.writer import Writer

__all__ = ["Builder", "Writer"]
