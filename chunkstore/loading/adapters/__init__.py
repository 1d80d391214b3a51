"""A loader in the forms that trainers expect: Lightning's hooks, torch's `DataLoader` and `tf.data`."""

from chunkstore.loading.adapters.lightning import Steering
from chunkstore.loading.adapters.tf_data import tf_dataset
from chunkstore.loading.adapters.torch_data import Lender, torch_loader

__all__ = ["Lender", "Steering", "tf_dataset", "torch_loader"]
