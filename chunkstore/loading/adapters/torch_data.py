"""A loader as a torch `DataLoader` that others can take apart and rebuild.

Wrappers split, pad and skip what the sampler gives, and hand the rest to the dataset a batch at a time. So the sampler
gives tickets, each naming a position in one pass, and the dataset makes the loader's batch for those positions. Tickets
come at a steady stride, which lets the loader's threads work ahead; a wrong guess costs only time.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.core import Indices, UsageError
from chunkstore.datasets import View
from chunkstore.io import Cache
from chunkstore.loading.cursor import Cursor
from chunkstore.loading.epoch import Epoch
from chunkstore.loading.frameworks import imported
from chunkstore.loading.order import Order, Stride, in_sequence
from chunkstore.loading.samplers import Sampler

PASS_TICKETS = 2**40  # More than any store has samples.
PEEK_BATCHES = 2  # Accelerate fetches one more than it hands over.
PASSES_KEPT = 8  # A callback may peek while the training pass is under way.

Read = Callable[[Stride, Order, bool], Epoch]  # The last argument says whether threads work ahead.


@dataclass(frozen=True)
class Lender:
    """What is needed of a loader. `lend` begins a pass."""

    lend: Callable[[], tuple[Read, Order]]
    cursor: Cursor
    view: View
    sampler: Sampler | None
    batch_size: int | None
    drop_last: bool


@dataclass
class _Pass:
    read: Read
    order: Order
    length: int
    epoch: int
    first: int = 0  # The first position that was asked for.
    batch_count: int = 0


class _Prefetcher:
    """Makes the batches that are asked for, and those that are likely to be."""

    def __init__(self, drop_last: bool) -> None:
        self._drop_last = drop_last
        self._pass: _Pass | None = None
        self._first = 0  # Of the batch before.
        self._step: int | None = None  # From one batch to the next, as last seen.
        self._ahead: tuple[Stride, Epoch] | None = None
        self._handed = 0

    def batch(self, asked: _Pass, positions: Indices) -> Any:
        is_first, self._pass = asked is not self._pass, asked
        step, self._first = int(positions[0]) - self._first, int(positions[0])
        if is_first or self._ahead is None or not np.array_equal(positions, self._ahead[0].positions(self._handed, 1)):
            self.stop()
            if is_first:
                step = self._step or int(positions[-1] - positions[0]) + 1
            is_steady = (is_first or step == self._step) and step > positions[-1] - positions[0]
            is_steady = is_steady and bool((positions[1:] > positions[:-1]).all())
            if self._first + step < asked.length and step > 0:  # The last batch may be padded from the beginning.
                self._step = step
            stride = Stride(positions, step if is_steady else None, asked.length, self._drop_last)
            self._ahead, self._handed = (stride, asked.read(stride, asked.order, is_steady)), 0
        stride, epoch = self._ahead
        self._ahead = None  # An error closes the epoch.
        batch = next(epoch)
        self._handed += 1
        if self._handed < stride.batch_count:
            self._ahead = stride, epoch
        else:
            epoch.close()
        return batch

    def stop(self, only: _Pass | None = None) -> None:
        if self._ahead is not None and (only is None or only is self._pass):
            self._ahead[1].close()
            self._ahead = None


class Batches:
    """The `DataLoader`'s dataset."""

    def __init__(self, lender: Lender, origin: int = 0) -> None:
        self.lender, self._origin = lender, origin
        self._count: int | None = None
        self._passes: Cache[int, _Pass] = Cache(PASSES_KEPT)
        self._number = 0
        self._cut_short: _Pass | None = None
        self._prefetcher = _Prefetcher(lender.drop_last)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batches, (self.lender, self._origin)

    def __len__(self) -> int:
        sampler = self.lender.sampler
        if sampler is None or sampler.batch_size is None:
            return self.lender.view.length
        assert isinstance(sampler.source, Sized)
        return min(len(sampler.source), len(sampler) * sampler.batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Wrappers call this here or on the sampler, and some call both."""
        self._count = epoch

    def _begin(self) -> tuple[_Pass, int, list[int]]:
        """A new pass, its first ticket, and the positions at which it begins, ends, and a sampler's batches end."""
        lender, count, self._count = self.lender, self._count, None
        if lender.cursor.place.is_given:  # If an epoch comes again, the user has asked for it.
            self._cut_short = None
        if count is not None:
            self._origin = lender.cursor.follow(count, self._origin)
            if lender.sampler is not None:
                lender.sampler.set_epoch(count)
        read, order = lender.lend()
        start = lender.cursor.place.start
        edges = [start, lender.view.length]
        if lender.sampler is not None:
            batches = list(lender.sampler.batches(lender.view))
            order = np.concatenate([np.zeros(0, np.int64), *batches]).__getitem__
            edges = list(itertools.accumulate(map(len, batches), initial=0))
            edges = edges[min(start, len(batches)) :]
        # In sequence, tickets are the samples' own indices, which trainers may report with their predictions.
        self._number = 0 if order is in_sequence else self._number + 1
        if order is in_sequence:
            self._passes = Cache(PASSES_KEPT)
        self._passes.put(self._number, new := _Pass(read, order, edges[-1], lender.cursor.place.epoch))
        return new, self._number * PASS_TICKETS, edges

    def tickets(self, in_batches: bool) -> Iterator[Any]:
        new, first, edges = self._begin()
        try:
            if in_batches:
                yield from (list(range(first + start, first + end)) for start, end in itertools.pairwise(edges))
            else:
                yield from range(first + edges[0], first + edges[-1])
        except GeneratorExit:  # The pass was abandoned.
            self._prefetcher.stop(only=new)
            if new.batch_count > PEEK_BATCHES and new.order is not in_sequence:
                self._cut_short = new
            raise

    def __getitems__(self, tickets: Sequence[int]) -> Any:
        number = tickets[0] // PASS_TICKETS
        if (asked := self._passes.get(number)) is None:
            raise UsageError(
                "the dataset of as_torch() works only with its own sampler, and without worker processes; to choose "
                "those yourself, give the DataLoader a chunkstore Dataset"
            )
        positions = np.array(tickets, np.int64) - number * PASS_TICKETS
        if not asked.batch_count:
            asked.first = int(positions[0])
            self._warn_if_repeated(asked)
        asked.batch_count += 1
        return self._prefetcher.batch(asked, positions)

    def _warn_if_repeated(self, new: _Pass) -> None:
        """Moving on unasked could part this rank from the others."""
        before, self._cut_short = self._cut_short, None
        if before is not None and (before.epoch, before.first) == (new.epoch, new.first):
            warnings.warn(
                f"epoch {new.epoch} was cut short and now begins again with the same samples, since the wrapper of "
                "as_torch() counts only finished epochs; call loader.set_epoch(epoch) before each",
                stacklevel=2,
            )

    def __getitem__(self, index: int) -> Any:
        raise UsageError("the dataset of as_torch() gives only whole batches; single samples are in loader.dataset")


class Tickets:
    """The `DataLoader`'s sampler."""

    def __init__(self, dataset: Batches) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __iter__(self) -> Iterator[int]:
        return self._dataset.tickets(in_batches=False)

    def set_epoch(self, epoch: int) -> None:
        self._dataset.set_epoch(epoch)

    @property
    def _users(self) -> Any:
        return getattr(self._dataset.lender.sampler, "of_samples", None)

    @property
    def generator(self) -> Any:
        """That of the user's own sampler, which Accelerate keeps equal on all ranks. Otherwise there is none."""
        return self._users.generator

    @generator.setter
    def generator(self, generator: Any) -> None:
        self._users.generator = generator


class TicketBatches:
    """The `DataLoader`'s batch sampler, where the loader has one."""

    def __init__(self, dataset: Batches, users: Sampler) -> None:
        self._dataset, self._users, self.sampler = dataset, users, Tickets(dataset)
        self.batch_size = getattr(users.source, "batch_size", None)
        self.drop_last = getattr(users.source, "drop_last", False)

    def __len__(self) -> int:
        return len(self._users)

    def __iter__(self) -> Iterator[list[int]]:
        return self._dataset.tickets(in_batches=True)


def _as_it_is(batch: Any) -> Any:
    return batch


def torch_loader(lender: Lender) -> Any:
    data, dataset, sampler = imported("torch.utils.data"), Batches(lender), lender.sampler
    if sampler is not None and not isinstance(sampler.source, Sized):
        raise UsageError("as_torch needs a sampler that has a length")
    if sampler is not None and sampler.batch_size is None:
        return data.DataLoader(dataset, batch_sampler=TicketBatches(dataset, sampler), collate_fn=_as_it_is)
    return data.DataLoader(
        dataset, lender.batch_size or 1, sampler=Tickets(dataset), collate_fn=_as_it_is, drop_last=lender.drop_last
    )
