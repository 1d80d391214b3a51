"""Transforms for `Loader(transforms=...)` and `Dataset.with_transforms`.

Any function `f(sample, rng) -> sample` can stand among them. Sizes mean what they mean in torchvision.
"""

from chunkstore.transforms.batch import Batch as Batch
from chunkstore.transforms.batch import joined as joined
from chunkstore.transforms.chance import Chance as Chance
from chunkstore.transforms.collation import Ragged as Ragged
from chunkstore.transforms.collation import check_policy as check_policy
from chunkstore.transforms.collation import collate as collate
from chunkstore.transforms.geometry import (
    CenterCrop,
    Letterbox,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomRotate90,
    Resize,
)
from chunkstore.transforms.pipeline import Pacer as Pacer
from chunkstore.transforms.pipeline import Pipeline as Pipeline
from chunkstore.transforms.pixels import Cast, ChannelsFirst, Normalize, Standardize
from chunkstore.transforms.sample import Form as Form
from chunkstore.transforms.sample import Sample as Sample
from chunkstore.transforms.sample import Transform as Transform
from chunkstore.transforms.sample import forms_of as forms_of
from chunkstore.transforms.views import Views

__all__ = [
    "Cast",
    "CenterCrop",
    "ChannelsFirst",
    "Letterbox",
    "Normalize",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "RandomRotate90",
    "Resize",
    "Standardize",
    "Views",
]
