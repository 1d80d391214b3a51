"""Ranges of bytes, local and remote; caches; and the calls that differ between systems."""

from chunkstore.io import system
from chunkstore.io.address import PARTIAL, Address, PathLike, locate_store
from chunkstore.io.blobs import Blob, BlobStream, Location, MemoryBlob, Version
from chunkstore.io.cache import Cache, Quota, bypass_cache, process_budget, should_evict
from chunkstore.io.local import LocalFile, LocalLocation, file_version
from chunkstore.io.remote.connection import FetchError
from chunkstore.io.remote.settings import shown_address
from chunkstore.io.shared_memory import can_share, count_shared_bytes, share_bytes
from chunkstore.io.syncing import BackgroundSync
from chunkstore.io.waiting import Threads, give_up_when

__all__ = [
    "PARTIAL",
    "Address",
    "BackgroundSync",
    "Blob",
    "BlobStream",
    "Cache",
    "FetchError",
    "LocalFile",
    "LocalLocation",
    "Location",
    "MemoryBlob",
    "PathLike",
    "Quota",
    "Threads",
    "Version",
    "bypass_cache",
    "can_share",
    "count_shared_bytes",
    "file_version",
    "give_up_when",
    "locate_store",
    "process_budget",
    "share_bytes",
    "should_evict",
    "shown_address",
    "system",
]
