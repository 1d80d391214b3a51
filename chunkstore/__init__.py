"""Exact, standard and fast image datasets for training.

The names in `__all__`, those in `chunkstore.transforms.__all__` and `converters.convert` are public. The rest is not.
"""

from chunkstore import transforms
from chunkstore.dataset import Dataset, open
from chunkstore.errors import ChunkstoreError
from chunkstore.loading.loader import Loader
from chunkstore.schema import Field
from chunkstore.writer import Writer

__all__ = ["ChunkstoreError", "Dataset", "Field", "Loader", "Writer", "open", "transforms"]
