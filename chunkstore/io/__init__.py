"""Ranges of bytes, local and remote; caches; and the calls that differ between systems."""

from chunkstore.io import system
from chunkstore.io.address import PARTIAL, Address, PathLike, place_at
from chunkstore.io.blobs import Blob, BlobStream, Location, MemoryBlob, Version
from chunkstore.io.cache import Cache, bypass_cache, should_evict
from chunkstore.io.local import LocalFile, LocalLocation, file_version
from chunkstore.io.remote import FetchError, shown_address
from chunkstore.io.waiting import Threads, give_up_when

__all__ = [
    "PARTIAL",
    "Address",
    "Blob",
    "BlobStream",
    "Cache",
    "FetchError",
    "LocalFile",
    "LocalLocation",
    "Location",
    "MemoryBlob",
    "PathLike",
    "Threads",
    "Version",
    "bypass_cache",
    "file_version",
    "give_up_when",
    "place_at",
    "should_evict",
    "shown_address",
    "system",
]
