"""Which sample comes at each position of an epoch. Pure arithmetic: nothing here reads a store."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from chunkstore.core import Array, Indices, Permutation, derive_key, random_bits
from chunkstore.io import Cache

Order = Callable[[Indices], Indices]  # From positions in the epoch to indices into the dataset.


def in_sequence(positions: Indices) -> Indices:
    return positions


def shuffle(length: int, seed: int, epoch: int) -> Order:
    return Permutation(length, derive_key("shuffle", seed, epoch))


def uniform(key: int, positions: Indices) -> Array:
    """A number in [0, 1) for each position."""
    return (random_bits(key, positions) >> np.uint64(11)) / 2**53


def draw_by_weight(cumulative_weights: Array, seed: int, epoch: int) -> Order:
    """Draws with replacement. The last cumulative weight is 1."""
    key = derive_key("weights", seed, epoch)
    return lambda positions: np.searchsorted(cumulative_weights, uniform(key, positions), side="right")


class BlockOrder:
    """Blocks are shuffled and laid end to end. Each rank takes one stretch of that, and mixes it a window at a time."""

    def __init__(
        self, sizes: Indices, members: Indices | None, window: int, world_size: int, seed: int, epoch: int
    ) -> None:
        """`members` lists the dataset's samples block by block, if they are not in that order already."""
        blocks = Permutation(len(sizes), derive_key("blocks", seed, epoch))(np.arange(len(sizes)))
        self._ends = np.cumsum(sizes[blocks])
        self._shifts = np.cumsum(sizes)[blocks] - self._ends
        self._members, self._window, self._world_size = members, window, world_size
        self._length, self._key = int(sizes.sum()), derive_key("windows", seed, epoch)
        self._mixers: Cache[tuple[int, int], Permutation] = Cache(4)

    def __call__(self, positions: Indices) -> Indices:
        steps, ranks = np.divmod(positions, self._world_size)
        windows, within = np.divmod(steps, self._window)
        indices = np.empty_like(positions)
        share, extra = divmod(self._length, self._world_size)
        for both in np.unique(windows * self._world_size + ranks).tolist():
            window, rank = divmod(both, self._world_size)
            chosen = (ranks == rank) & (windows == window)
            first = window * self._window
            mixer = self._load_mixer(rank, window, min(self._window, share + (rank < extra) - first))
            indices[chosen] = rank * share + min(rank, extra) + first + mixer(within[chosen])
        indices += self._shifts[np.searchsorted(self._ends, indices, side="right")]
        return indices if self._members is None else self._members[indices]

    def _load_mixer(self, rank: int, window: int, size: int) -> Permutation:
        return self._mixers.load((rank, window), lambda: Permutation(size, derive_key(self._key, rank, window)))


@dataclass(frozen=True)
class RankShard:
    """One rank's part of an epoch: ranks take turns along its positions, from `start` on.

    If `even_batches` is True, ranks get equally many samples. If it is None, they get equally many batches.
    """

    length: int
    start: int
    batch_size: int
    rank: int
    world_size: int
    drop_last: bool
    even_batches: bool | None

    @cached_property
    def _short_batch(self) -> int | None:
        """The number of the batch that is one sample short, so that no rank's last batch is empty.

        It is short on every rank, so that the samples yielded so far are always a prefix of the epoch.
        """
        fewest, extra = divmod(self.length - self.start, self.world_size)
        full, rest = divmod(fewest, self.batch_size)
        return full - 1 if self.even_batches is None and extra and full and not rest and self.batch_size > 1 else None

    @cached_property
    def sample_count(self) -> int:
        left = self.length - self.start
        fewest = left // self.world_size
        has_last_batch = fewest % self.batch_size or self._short_batch is not None
        if self.even_batches is False or (self.even_batches is None and has_last_batch):
            count = len(range(self.rank, left, self.world_size))
        else:
            count = fewest if self.drop_last else -(-left // self.world_size)
        return count - count % self.batch_size if self.drop_last else count

    @property
    def batch_count(self) -> int:
        return -(-self.sample_count // self.batch_size) if self._short_batch is None else self._short_batch + 2

    def _samples_in(self, batches: int) -> int:
        return batches * self.batch_size - (batches - 1 == self._short_batch)

    def list_positions(self, first_batch: int, batches: int) -> list[Indices]:
        """The positions of these batches, as arrays in which only the last batch may be short.

        Positions past the end of the epoch are padding, and stand for those at its beginning.
        """
        edges = [first_batch, first_batch + batches]
        if self._short_batch is not None and edges[0] <= self._short_batch < edges[1] - 1:
            edges.insert(1, self._short_batch + 1)
        steps = [min(self._samples_in(edge), self.sample_count) for edge in edges]
        return [np.arange(*pair) * self.world_size + (self.start + self.rank) for pair in pairwise(steps)]

    def position_after(self, batches: int) -> int:
        return min(self.length, self.start + self._samples_in(batches) * self.world_size)


@dataclass(frozen=True)
class Stride:
    """Batches at a fixed distance: the positions `first`, then `first + step`, and so on. Without `step`, only one."""

    first: Indices
    step: int | None
    length: int
    drop_last: bool

    @property
    def batch_size(self) -> int:
        return len(self.first)

    @cached_property
    def batch_count(self) -> int:
        return len(range(self.first[-1 if self.drop_last else 0], self.length, self.step)) if self.step else 1

    def list_positions(self, first_batch: int, batches: int) -> list[Indices]:
        numbers = np.arange(first_batch, min(first_batch + batches, self.batch_count))
        positions: Indices = (numbers[:, None] * (self.step or 0) + self.first).ravel()
        return [positions[positions < self.length]]
