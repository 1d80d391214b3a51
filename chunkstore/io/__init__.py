"""Ranges of bytes, local and remote; caches; and the calls that differ between systems."""

from chunkstore.io import system
from chunkstore.io.address import PARTIAL, Address, PathLike, place_at
from chunkstore.io.blobs import Blob, BlobStream, MemoryBlob, Place, Version
from chunkstore.io.cache import Cache, afresh, is_suspect
from chunkstore.io.local import LocalFile, LocalPlace, file_version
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
    "LocalPlace",
    "MemoryBlob",
    "PathLike",
    "Place",
    "Threads",
    "Version",
    "afresh",
    "file_version",
    "give_up_when",
    "is_suspect",
    "place_at",
    "shown_address",
    "system",
]
