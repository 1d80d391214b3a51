"""What a layout knows of its boxes, points and masks, beyond their values."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chunkstore.core import Field, Indices
from converters.inputs import Entry

Pairs = tuple[tuple[int, int], ...]

_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class Runs(NamedTuple):
    """One row of run lengths. Pixels count from 0, down the columns first."""

    bounds: Indices  # The start of each run, and the pixel after its end.
    where: str


@dataclass
class TargetFacts:
    """Images are keyed by `str(entry)`, which is the same whichever tree the entry is relative to."""

    fractional: set[str] = field(default_factory=set)  # Images whose coordinates are fractions of their size.
    pairs: set[Pairs | None] = field(default_factory=set)  # The keypoints that a flip swaps, for each kind of object.
    # The per-object fields to create if the source has no object at all. None means COCO's.
    fields: dict[str, Field] | None = None
    runs: dict[str, list[Runs]] = field(default_factory=dict)

    def is_fractional(self, image: Entry) -> bool:
        return bool(self.fractional) and str(image) in self.fractional

    def name_keypoints(self, names: Any) -> None:
        """Pair the keypoints whose names differ only in their side, as left_eye and right_eye do."""
        if not names or not isinstance(names, list):
            return
        folded = [str(name).lower() for name in names]
        indices = {name: index for index, name in enumerate(folded)}
        mirrored = [indices.get(_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name), -1) for name in folded]
        pairs = tuple((one, other) for one, other in enumerate(mirrored) if one < other)
        self.pairs.add(pairs if pairs and len(indices) == len(names) else None)
