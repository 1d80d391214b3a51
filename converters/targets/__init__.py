"""Targets that need more than typing: coordinates in stored pixels, masks from run lengths, lists of classes."""

from converters.targets.coordinates import Coordinates
from converters.targets.masks import RunMasks
from converters.targets.multi_label import ragged_labels, split_labels

__all__ = ["Coordinates", "RunMasks", "ragged_labels", "split_labels"]
