"""Streaming batches: their order, the saved state, and the workers that make them."""

from chunkstore.loading import arguments
from chunkstore.loading.batches import Recipe, TensorConverter
from chunkstore.loading.buckets import BucketEpoch, Buckets
from chunkstore.loading.cursor import PEEK_BATCHES, RAN_BEFORE, EpochPosition
from chunkstore.loading.epoch import Epoch
from chunkstore.loading.order import Order, Stride, in_sequence
from chunkstore.loading.parallel.workers import WorkerOptions
from chunkstore.loading.profiling import profile
from chunkstore.loading.ranks import Ranks, count_launched
from chunkstore.loading.samplers import Sampler
from chunkstore.loading.stream import BatchIterator, Sampling, Stream

__all__ = [
    "PEEK_BATCHES",
    "RAN_BEFORE",
    "BatchIterator",
    "BucketEpoch",
    "Buckets",
    "Epoch",
    "EpochPosition",
    "Order",
    "Ranks",
    "Recipe",
    "Sampler",
    "Sampling",
    "Stream",
    "Stride",
    "TensorConverter",
    "WorkerOptions",
    "arguments",
    "count_launched",
    "in_sequence",
    "profile",
]
