"""Transforms for a `Loader` or a `Dataset`.

Any function `f(sample, rng) -> sample` can be mixed with them. Names
shared with torchvision mean what they mean there.
"""

from chunkstore.transforms.adapters.albumentations import Albumentations
from chunkstore.transforms.adapters.torchvision import Torchvision
from chunkstore.transforms.affine import RandomAffine
from chunkstore.transforms.arguments import by_axis as by_axis
from chunkstore.transforms.cast import Cast
from chunkstore.transforms.choices import RandomApply, RandomChoice
from chunkstore.transforms.coordinates import ConvertBoxes, TrackGeometry
from chunkstore.transforms.engine.annotations import CONVERTED_BOXES as CONVERTED_BOXES
from chunkstore.transforms.engine.annotations import GRID_KINDS as GRID_KINDS
from chunkstore.transforms.engine.annotations import Move as Move
from chunkstore.transforms.engine.annotations import kind_of as kind_of
from chunkstore.transforms.engine.annotations import move_values as move_values
from chunkstore.transforms.engine.batch import Batch as Batch
from chunkstore.transforms.engine.batch import has_views as has_views
from chunkstore.transforms.engine.batch import join_batches as join_batches
from chunkstore.transforms.engine.batch import take_rows as take_rows
from chunkstore.transforms.engine.collation import Ragged as Ragged
from chunkstore.transforms.engine.collation import check_fill as check_fill
from chunkstore.transforms.engine.collation import check_policy as check_policy
from chunkstore.transforms.engine.collation import collate as collate
from chunkstore.transforms.engine.pipeline import BuiltIn as BuiltIn
from chunkstore.transforms.engine.pipeline import Pacer as Pacer
from chunkstore.transforms.engine.pipeline import Pipeline as Pipeline
from chunkstore.transforms.engine.rng import BatchRng as BatchRng
from chunkstore.transforms.engine.sample import VIEW_AXES as VIEW_AXES
from chunkstore.transforms.engine.sample import FieldSpec as FieldSpec
from chunkstore.transforms.engine.sample import Sample as Sample
from chunkstore.transforms.engine.sample import Transform as Transform
from chunkstore.transforms.engine.sample import specs_of as specs_of
from chunkstore.transforms.engine.sample import to_numpy as to_numpy
from chunkstore.transforms.engine.windows import cut_windows as cut_windows
from chunkstore.transforms.engine.windows import extent_of as extent_of
from chunkstore.transforms.engine.windows import window_fields as window_fields
from chunkstore.transforms.geometry import CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, RandomRotate90
from chunkstore.transforms.instances import InstanceMasks
from chunkstore.transforms.intensity.colour import ColorJitter, RandomGrayscale, RandomSolarize
from chunkstore.transforms.intensity.erasing import RandomErasing
from chunkstore.transforms.intensity.mixing import CutMix, MixUp
from chunkstore.transforms.intensity.policies import RandAugment, TimmRandAugment, TrivialAugmentWide
from chunkstore.transforms.intensity.signal import Clip, GaussianBlur, GaussianNoise, RandomGamma, RandomLowResolution
from chunkstore.transforms.objects import DropBoxes
from chunkstore.transforms.pixels import ChannelsFirst, Normalize
from chunkstore.transforms.sizing import FitBucket, Letterbox, Pad, RandomResize, Resize, ScaleJitter
from chunkstore.transforms.standardize import Standardize
from chunkstore.transforms.views import Views

__all__ = [
    "Albumentations",
    "Cast",
    "CenterCrop",
    "ChannelsFirst",
    "Clip",
    "ColorJitter",
    "ConvertBoxes",
    "CutMix",
    "DropBoxes",
    "FitBucket",
    "GaussianBlur",
    "GaussianNoise",
    "InstanceMasks",
    "Letterbox",
    "MixUp",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomGamma",
    "RandomGrayscale",
    "RandomLowResolution",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotate90",
    "RandomSolarize",
    "Resize",
    "ScaleJitter",
    "Standardize",
    "TimmRandAugment",
    "Torchvision",
    "TrackGeometry",
    "TrivialAugmentWide",
    "Views",
]
