"""Aspect-ratio buckets: which one each sample is in, and an epoch whose every batch comes from one of them."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from chunkstore.core import Array, DataError, Indices, Shape, UsageError, derive_key, groups
from chunkstore.datasets import View, read_shapes
from chunkstore.loading.batches import BatchMaker
from chunkstore.loading.order import Order, RankShard, Stride, shuffle, uniform

EMPTY = -1  # An unused slot in a batch that is not full.


@dataclass(frozen=True)
class Buckets:
    sizes: list[Shape]  # Height and width, from the tallest to the widest.
    of_samples: Array  # The number of each sample's bucket.
    counts: Indices  # How many samples each bucket contributes to an epoch.
    weights: Array | None

    @classmethod
    def of(cls, view: View, sizes: Any, cumulative_weights: Array | None) -> Self:
        sizes = _parse_sizes(sizes)
        weights = None if cumulative_weights is None else np.diff(cumulative_weights, prepend=0)
        name = next((name for name, field in view.fields.items() if field.role == "image"), None)
        axes = "" if name is None else view.fields[name].axes or ""
        if name is None or not {*"YX"} <= {*axes}:
            raise DataError(
                'buckets need an image with known axes; say which with open(..., roles={NAME: "image"}, '
                'axes={NAME: "YXC"})'
            )
        shapes = np.maximum(1, read_shapes(view, name))
        ratios = np.array([width / height for height, width in sizes])
        bounds = np.sqrt(ratios[:-1] * ratios[1:])  # Geometric means, so that wide and tall are treated alike.
        of_samples = np.searchsorted(bounds, shapes[:, axes.index("X")] / shapes[:, axes.index("Y")])
        # With weights, each bucket's count is fixed and not drawn, so that all epochs have equally many batches.
        totals = np.bincount(of_samples, weights, len(sizes)).cumsum()
        counts = np.diff(np.rint(totals * view.length / (totals[-1] or 1)).astype(np.int64), prepend=0)
        return cls(sizes, of_samples.astype(np.min_scalar_type(len(sizes))), counts, weights)

    def warn_if_dropped(self, batch_size: int) -> None:
        """Warn of the samples that `drop_last` leaves out of every epoch."""
        if lost := self.counts[self.counts < batch_size].sum():
            warnings.warn(f"drop_last leaves out buckets that cannot fill a batch, with {lost:,} samples", stacklevel=3)

    def draw_by_weight(self, seed: int, epoch: int) -> Order:
        """An order that draws with replacement, `counts` times from each bucket."""
        assert self.weights is not None
        positions = np.arange(len(self.of_samples))
        buckets = np.repeat(np.arange(len(self.sizes)), self.counts)[shuffle(len(positions), seed, epoch)(positions)]
        draws, indices = uniform(derive_key("weights", seed, epoch), positions), np.empty_like(positions)
        for bucket, own in groups(buckets):
            members = np.flatnonzero(self.of_samples == bucket)
            totals = self.weights[members].cumsum()
            indices[own] = members[np.searchsorted(totals / totals[-1], draws[own], side="right")]
        return indices.__getitem__

    def count_batches(self, shard: RankShard) -> int:
        """The number of batches that this rank gets in a whole epoch."""
        together = _count_ranks_together(shard)
        whole, rest = np.divmod(self.counts, shard.batch_size * together)
        total = int(whole.sum() + (0 if shard.drop_last else np.count_nonzero(rest))) * together
        return len(range(shard.rank, _round_to_ranks(total, shard), shard.world_size))


def _parse_sizes(sizes: Any) -> list[Shape]:
    table = np.array(list(sizes) if isinstance(sizes, Iterable) else sizes, object)
    if table.shape[1:] != (2,) or not table.size or not all(isinstance(n, Integral) and int(n) > 0 for n in table.flat):
        raise UsageError(
            f"buckets must be a list of (height, width), as in [(512, 512), (448, 576)], not {sizes!r:.80}"
        )
    by_ratio: dict[float, Shape] = {}
    for size in map(tuple, table.astype(int).tolist()):
        if (other := by_ratio.setdefault(size[1] / size[0], size)) != size:
            raise UsageError(f"the buckets {other} and {size} have the same aspect ratio; keep one of them")
    return [by_ratio[ratio] for ratio in sorted(by_ratio)]


def _count_ranks_together(shard: RankShard) -> int:
    """How many ranks draw from one bucket at each step: all, if they need equally many samples and drop none."""
    return shard.world_size if shard.even_batches and not shard.drop_last else 1


def _round_to_ranks(batches: int, shard: RankShard) -> int:
    if shard.even_batches is False:
        return batches
    return batches - batches % shard.world_size if shard.drop_last else batches + -batches % shard.world_size


class BucketEpoch:
    """The rest of an epoch, as a table with a row of slots for each batch. Ranks take turns along its rows.

    Samples join their bucket's queue in the epoch's order, and a batch is due when its last sample has arrived. So the
    counts `taken` from each bucket mark a position in the epoch, for any batch size and any number of ranks.
    """

    def __init__(self, buckets: Buckets, order: Order, shard: RankShard, taken: Sequence[int] | None) -> None:
        self._buckets, self._shard = buckets, shard
        self._taken = list(taken or (buckets.counts * bool(shard.start)).tolist())
        if len(self._taken) != len(buckets.counts) or not np.all(
            np.clip(self._taken, 0, buckets.counts) == self._taken
        ):
            raise DataError("the state's counts do not fit the buckets; use set_epoch to begin a whole epoch")
        self._indices = order(np.arange(shard.length))
        self._of_positions = buckets.of_samples[self._indices]
        queues = np.split(np.argsort(self._of_positions, kind="stable"), buckets.counts.cumsum()[:-1])
        steps = np.concatenate([self._cut(queue, done) for queue, done in zip(queues, self._taken, strict=True)])
        table = steps[np.argsort(steps.max(axis=(1, 2)))].reshape(-1, shard.batch_size)
        count = _round_to_ranks(len(table), shard)
        table = _split_last(table, count - len(table)) if count > len(table) else table
        self._table = table[np.arange(count) % max(1, len(table))]  # Repeats batches only if none could be split.
        self.length = self._table.size
        first = np.arange(shard.batch_size) + shard.rank * shard.batch_size
        self.stride = Stride(first, shard.batch_size * shard.world_size, self.length, drop_last=False)

    def _cut(self, queue: Indices, taken: int) -> Indices:
        """One bucket's positions, by step, rank and slot."""
        together = _count_ranks_together(self._shard)
        left, step = len(queue) - taken, self._shard.batch_size * together
        used = left - left % step if self._shard.drop_last else left + -left % together
        slots = np.full(used + -used % step, EMPTY)
        slots[:used] = queue[np.arange(taken, taken + used) % max(1, len(queue))]
        return slots.reshape(-1, self._shard.batch_size, together).swapaxes(1, 2)

    def count_taken(self) -> Iterator[tuple[int, ...]]:
        """After each step, how many samples all the ranks together have taken from each bucket."""
        buckets, sizes = self._of_positions[self._table[:, 0]], (self._table != EMPTY).sum(axis=1)
        taken, counts, ranks = self._taken.copy(), self._buckets.counts.tolist(), self._shard.world_size
        for row, (bucket, size) in enumerate(zip(buckets.tolist(), sizes.tolist(), strict=True), 1):
            taken[bucket] = min(taken[bucket] + size, counts[bucket])
            if row % ranks == 0 or row == len(sizes):
                yield tuple(taken)

    def __call__(self, slots: Indices) -> Indices:
        """The sample in each slot. An empty slot gives the epoch's last sample."""
        return self._indices.take(self._table.take(slots))

    def make_batches(self, maker: BatchMaker, slots: Indices, batch_size: int) -> list[Any]:
        """Batches of one bucket and size are made together, since planning many costs no more than planning one."""
        if batch_size != self._shard.batch_size or slots[0] % batch_size:
            raise UsageError("with buckets, a wrapper of as_torch() must keep each batch whole; turn split_batches off")
        rows = self._table.ravel()[slots].reshape(-1, batch_size)
        kinds = (rows != EMPTY).sum(axis=1) * len(self._buckets.sizes) + self._of_positions[rows[:, 0]]
        made: dict[int, Any] = {}
        for kind, own in groups(kinds):
            size, bucket = divmod(kind, len(self._buckets.sizes))
            positions = rows[own, :size].ravel()
            batches = maker.make(self._indices[positions], positions, size, self._buckets.sizes[bucket])
            made.update(zip(own.tolist(), batches, strict=True))
        return [made[row] for row in range(len(rows))]


def _split_last(table: Indices, count: int) -> Indices:
    """Add up to `count` batches, by moving the epoch's last samples into batches of one."""
    rows, slots = (each[-count:] for each in np.nonzero(table[:, 1:] != EMPTY))
    singles = np.full((len(rows), table.shape[1]), EMPTY)
    singles[:, 0] = table[rows, slots + 1]
    table[rows, slots + 1] = EMPTY
    return np.insert(table, rows + 1, singles, axis=0)
