"""Transforms for `Loader(transforms=...)` and `Dataset.with_transforms`.

Any function `f(sample, rng) -> sample` can stand among them. Sizes mean what they mean in torchvision.
"""

from chunkstore.transforms.geometry import CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from chunkstore.transforms.pixels import Cast, ChannelsFirst, Normalize

__all__ = [
    "Cast",
    "CenterCrop",
    "ChannelsFirst",
    "Normalize",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
]
