"""Transforms for `Loader(transforms=...)` and `Dataset.with_transforms`.

Any function `f(sample, rng) -> sample` can stand among them. Sizes mean what they mean in torchvision.
"""

from chunkstore.transforms.collation import Ragged as Ragged
from chunkstore.transforms.collation import by_field as by_field
from chunkstore.transforms.collation import check_policy as check_policy
from chunkstore.transforms.collation import collate as collate
from chunkstore.transforms.geometry import CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from chunkstore.transforms.pixels import Cast, ChannelsFirst, Normalize
from chunkstore.transforms.sample import Form as Form
from chunkstore.transforms.sample import Pipeline as Pipeline
from chunkstore.transforms.sample import Sample as Sample
from chunkstore.transforms.sample import Transform as Transform
from chunkstore.transforms.sample import forms_of as forms_of
from chunkstore.transforms.sample import samples_of as samples_of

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
