"""Streaming batches: their order, the saved state, and the workers that make them."""

from chunkstore.loading import arguments
from chunkstore.loading.batches import BatchMaker, Recipe, TensorConverter
from chunkstore.loading.cursor import PEEK_BATCHES, EpochPosition
from chunkstore.loading.epoch import Epoch, WorkerOptions
from chunkstore.loading.order import Order, Stride, in_sequence
from chunkstore.loading.ranks import Ranks
from chunkstore.loading.samplers import Sampler
from chunkstore.loading.stream import BatchIterator, Sampling, Stream

__all__ = [
    "PEEK_BATCHES",
    "BatchIterator",
    "BatchMaker",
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
    "in_sequence",
]
