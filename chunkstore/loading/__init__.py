"""Streaming batches: order, prefetching threads, and the hand-off to frameworks."""

from chunkstore.loading.loader import Loader

__all__ = ["Loader"]
