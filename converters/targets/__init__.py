"""Targets that need more than typing: coordinates in stored pixels, masks from run lengths, lists of classes."""

from converters.targets.coordinates import Coordinates
from converters.targets.masks import RunMasks
from converters.targets.multi_label import make_ragged, split_labels

__all__ = ["Coordinates", "RunMasks", "make_ragged", "split_labels"]
