"""Exact, standard and fast image datasets for training.

The names in `__all__`, those in `chunkstore.transforms.__all__` and
`converters.convert` are public. The rest is not.
"""

from chunkstore import core, transforms
from chunkstore.core import (
    ChunkstoreError,
    DamageError,
    DataError,
    Field,
    SampleIndexError,
    StoreError,
    UsageError,
    WaitError,
)
from chunkstore.datasets import Dataset, concat, open
from chunkstore.formats import save_prediction
from chunkstore.loader import Loader
from chunkstore.writing import Writer, update

__version__ = core.VERSION

__all__ = [
    "ChunkstoreError",
    "DamageError",
    "DataError",
    "Dataset",
    "Field",
    "Loader",
    "SampleIndexError",
    "StoreError",
    "UsageError",
    "WaitError",
    "Writer",
    "concat",
    "open",
    "save_prediction",
    "transforms",
    "update",
]
