"""Several random versions of each sample."""

from collections.abc import Iterable
from numbers import Integral

from chunkstore.core import UsageError
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn, Step, listed, steps_of
from chunkstore.transforms.engine.sample import Transform


class Views(BuiltIn):
    """Make several random versions of each sample, on a new first axis.

    Later transforms act on each view. Images, masks, boxes and new fields
    gain the axis; labels do not.

    Args:
        count: How many views.
        transforms: Run once for each view, independently.

    >>> from chunkstore.transforms import RandomCrop, Views
    >>> sample = {"image": np.zeros((8, 8, 3))}
    >>> Views(2, [RandomCrop(4)])(sample, rng)["image"].shape
    (2, 4, 4, 3)
    """

    def __init__(self, count: int, transforms: Iterable[Transform]) -> None:
        if not isinstance(count, Integral) or isinstance(count, bool) or count < 1:
            raise UsageError(f"count must be an integer of at least 1, not {count!r}")
        self._count: int = int(count)
        self._transforms: tuple[Transform, ...] = listed(transforms)
        self._steps()

    def _steps(self) -> list[Step]:
        return [Step(self, True, self._count), *(step for each in self._transforms for step in steps_of(each))]

    def _add_to(self, batch: Batch) -> None:
        batch.repeat(self._count)
