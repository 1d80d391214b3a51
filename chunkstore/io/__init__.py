"""Ranges of bytes, local and remote; caches; and the calls that differ between systems."""

from chunkstore.io import system
from chunkstore.io.address import PARTIAL, Address, PathLike, place_at
from chunkstore.io.blobs import Blob, BlobStream, MemoryBlob, Place, Version
from chunkstore.io.cache import Cache
from chunkstore.io.local import LocalFile, LocalPlace, file_version
from chunkstore.io.mapped import MappedRanges, gather, lent

__all__ = [
    "PARTIAL",
    "Address",
    "Blob",
    "BlobStream",
    "Cache",
    "LocalFile",
    "LocalPlace",
    "MappedRanges",
    "MemoryBlob",
    "PathLike",
    "Place",
    "Version",
    "file_version",
    "gather",
    "lent",
    "place_at",
    "system",
]
