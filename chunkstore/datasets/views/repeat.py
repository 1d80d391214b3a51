"""A longer epoch over the same samples."""

from chunkstore.core import Indices
from chunkstore.datasets.view import Derived, View


class Repeat(Derived):
    def __init__(self, parent: View, count: int) -> None:
        super().__init__(parent, parent.length * count)
        self._count = count

    def _sources(self, indices: Indices) -> Indices:
        return indices % max(1, self._parent.length)

    @property
    def _choice(self) -> str:
        return f"repeat {self._count}"

    def without_repeats(self) -> View:
        return self._parent.without_repeats()

    def describe(self) -> str:
        return f"{self._count:,} times {self._parent.describe()}"
