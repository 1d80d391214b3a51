"""A longer epoch over the same samples."""

from chunkstore.core import Indices
from chunkstore.datasets.view import Derived, View


class Repeat(Derived):
    def __init__(self, whole: View, count: int) -> None:
        super().__init__(whole, whole.length * count)
        self._count = count

    def _sources(self, indices: Indices) -> Indices:
        return indices % max(1, self._whole.length)

    def _over(self, whole: View) -> Derived:
        return Repeat(whole, self._count)

    @property
    def _choice(self) -> str:
        return f"repeat {self._count}"

    def without_repeats(self) -> View:
        return self._whole.without_repeats()

    def describe(self) -> str:
        return f"{self._count:,} times {self._whole.describe()}"
