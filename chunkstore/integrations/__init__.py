"""A loader's batches in the forms that frameworks and trainers expect. Lightning finds its module by an entry point."""

from chunkstore.integrations.tensors import make_converter
from chunkstore.integrations.tf_data import make_tf_dataset
from chunkstore.integrations.torch_data import make_torch_loader

__all__ = ["make_converter", "make_tf_dataset", "make_torch_loader"]
