"""A loader as a torch `DataLoader`, which wrappers such as Accelerate can take apart and rebuild.

Wrappers split, pad and skip what the sampler gives, and hand the rest to the dataset a batch at a time. So the sampler
gives tickets, each naming a position in one pass, and the dataset makes the loader's batch for those positions. Tickets
come at a steady stride, which lets the loader's threads work ahead; a wrong guess costs only time.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkstore.core import Indices, UsageError
from chunkstore.integrations.tensors import CallerConverter, TorchConverter, import_framework
from chunkstore.io import Cache
from chunkstore.loading import (
    PEEK_BATCHES,
    RAN_BEFORE,
    BucketEpoch,
    Epoch,
    EpochPosition,
    Order,
    Recipe,
    Sampler,
    Stream,
    Stride,
    count_launched,
    in_sequence,
)

PASS_TICKETS = 2**40  # More than any store has samples.
PEEK_FETCHES = PEEK_BATCHES + 1  # Accelerate fetches one more than it hands over.
PASSES_KEPT = 8  # A callback may peek while the training pass is under way.


@dataclass
class _Pass:
    read: Callable[[Stride, Order], Epoch]
    order: Order
    length: int
    epoch: int
    is_explicit: bool  # Whether the user chose this epoch, and so may repeat it.
    first: int = 0  # The first position that was asked for.
    batch_count: int = 0


class _Prefetcher:
    """Makes the batch that is asked for, and prefetches those that follow it at the same stride."""

    def __init__(self, drop_last: bool) -> None:
        self._drop_last = drop_last
        self._pass: _Pass | None = None
        self._first = 0  # The first position of the previous batch.
        self._step: int | None = None  # The distance between batches, as last seen.
        self._ahead: tuple[Stride, Epoch] | None = None
        self._yielded = 0

    def fetch(self, asked: _Pass, positions: Indices) -> Any:
        is_first, self._pass = asked is not self._pass, asked
        step, self._first = int(positions[0]) - self._first, int(positions[0])
        expected = self._ahead[0].list_positions(self._yielded, 1)[0] if self._ahead else positions
        if is_first or self._ahead is None or not np.array_equal(positions, expected):
            self.stop()
            if is_first:
                step = self._step or int(positions[-1] - positions[0]) + 1
            is_steady = (is_first or step == self._step) and step > positions[-1] - positions[0]
            is_steady = is_steady and bool((positions[1:] > positions[:-1]).all())
            if self._first + step < asked.length and step > 0:  # The last batch may be padded from the beginning.
                self._step = step
            stride = Stride(positions, step if is_steady else None, asked.length, self._drop_last)
            self._ahead, self._yielded = (stride, asked.read(stride, asked.order)), 0
        stride, epoch = self._ahead
        self._ahead = None  # After an error, the following batch begins a new run.
        batch = next(epoch)
        self._yielded += 1
        if self._yielded < stride.batch_count:
            self._ahead = stride, epoch
        else:
            epoch.close()
        return batch

    def stop(self, only: _Pass | None = None) -> None:
        if self._ahead is not None and (only is None or only is self._pass):
            self._ahead[1].close()
            self._ahead = None


class TorchBridge:
    """The `DataLoader`'s dataset. `origin` is the loader's epoch when a wrapper's count is 0."""

    def __init__(self, stream: Stream, recipe: Recipe, origin: int = 0) -> None:
        self.stream, self._recipe, self._origin = stream, recipe, origin
        self._count: int | None = None
        # Calls of `set_epoch` before the coming pass, by receiver. A wrapper calls each once, so more are the user's.
        self._set_epoch_calls: Counter[str] = Counter()
        self.has_trainer = False  # Whether a trainer counts the epochs of the whole run, and not just one wrapper's.
        self._passes: Cache[int, _Pass] = Cache(PASSES_KEPT)
        self._number = 0
        self._prefetcher = _Prefetcher(stream.sampling.drop_last)

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchBridge, (self.stream, self._recipe, self._origin)

    def __len__(self) -> int:
        sampler = self.stream.sampling.sampler
        if self.stream.sampling.buckets:  # A short batch has a ticket for each of its empty slots too.
            return len(self.stream) * (self.stream.sampling.batch_size or 1)
        if sampler is None or sampler.batch_size is None:
            return self.stream.view.length
        assert isinstance(sampler.source, Sized)
        return min(len(sampler.source), len(sampler) * sampler.batch_size)

    def set_epoch(self, epoch: int, receiver: str = "dataset") -> None:
        """Wrappers call this here or on the sampler, and some call both."""
        self._count = epoch
        self._set_epoch_calls[receiver] += 1

    def _follow_count(self, count: int) -> None:
        cursor, sampler = self.stream.cursor, self.stream.sampling.sampler
        if cursor.is_explicit:  # The loader's own `set_epoch` outranks a wrapper's.
            self._origin = cursor.start.epoch - count
        else:
            cursor.choose(EpochPosition(max(0, self._origin + count)))
        if sampler is not None:
            sampler.set_epoch(max(0, self._origin + count))

    def _begin(self) -> tuple[_Pass, int, list[int]]:
        """Begin a pass. Returns it, its first ticket, and its start and end, with any sampler's batch edges between."""
        stream, sampler = self.stream, self.stream.sampling.sampler
        _check_unsplit(stream)
        is_explicit = stream.cursor.is_explicit or max(self._set_epoch_calls.values(), default=0) > 1
        # A wrapper that is rebuilt for each epoch counts from 0 every time, which must not repeat epoch 0.
        if self._count == 0 and not (is_explicit or self.has_trainer) and stream.cursor.inherited_epoch:
            if stream.sampling.is_shuffled and count_launched() > 1:
                raise UsageError(RAN_BEFORE)
            self._origin = stream.cursor.inherited_epoch
        if self._count is not None:
            self._follow_count(self._count)
        self._count, self._set_epoch_calls = None, Counter()
        read, start = stream.begin_untracked(self._recipe), stream.cursor.start
        order = stream.make_order(start)
        edges = [0, order.length] if isinstance(order, BucketEpoch) else [start.offset, stream.view.length]
        if sampler is not None:
            batches = [np.zeros(0, np.int64)]
            for batch in sampler.iterate_batches(stream.view):
                if isinstance(batch, Exception):
                    raise batch
                batches.append(batch)
            order, edges = np.concatenate(batches).__getitem__, list(itertools.accumulate(map(len, batches)))
            edges = edges[min(start.offset, len(edges) - 1) :]
        # In sequence, tickets are the samples' own indices, which trainers may report with their predictions.
        self._number = 0 if order is in_sequence else self._number + 1
        if order is in_sequence:
            self._passes = Cache(PASSES_KEPT)
        self._passes.put(self._number, new := _Pass(read, order, edges[-1], start.epoch, is_explicit))
        return new, self._number * PASS_TICKETS, edges

    def issue_tickets(self, in_batches: bool) -> Iterator[Any]:
        new, first, edges = self._begin()
        try:
            if in_batches:
                yield from (list(range(first + start, first + end)) for start, end in itertools.pairwise(edges))
            else:
                yield from range(first + edges[0], first + edges[-1])
        except GeneratorExit:  # The pass was abandoned.
            self._prefetcher.stop(only=new)
            raise
        self.stream.cursor.record_run(new.epoch)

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
            self._refuse_repeat(asked)
        asked.batch_count += 1
        if asked.batch_count == PEEK_BATCHES + 1:
            self.stream.cursor.record_run(asked.epoch)
        if asked.batch_count > PEEK_FETCHES and self.stream.sampling.is_shuffled:
            self.stream.last_untracked_run = asked.epoch, asked.first
        return self._prefetcher.fetch(asked, positions)

    def _refuse_repeat(self, new: _Pass) -> None:
        """Refuse to repeat an epoch. Going on to the next instead could leave this rank ahead of the others."""
        if not new.is_explicit and self.stream.last_untracked_run == (new.epoch, new.first):
            raise UsageError(
                f"epoch {new.epoch} would begin again with the same samples, since a wrapper of as_torch() counts "
                "only its own passes that ran to their end; call loader.set_epoch(epoch) before each pass"
            )

    def __getitem__(self, index: int) -> Any:
        raise UsageError("the dataset of as_torch() gives only whole batches; single samples are in loader.dataset")


class Tickets:
    """The `DataLoader`'s sampler."""

    def __init__(self, dataset: TorchBridge) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __iter__(self) -> Iterator[int]:
        return self._dataset.issue_tickets(in_batches=False)

    def set_epoch(self, epoch: int) -> None:
        self._dataset.set_epoch(epoch, "sampler")

    @property
    def _user_sampler(self) -> Any:
        return getattr(self._dataset.stream.sampling.sampler, "index_sampler", None)

    @property
    def generator(self) -> Any:
        """The generator of the user's sampler, which Accelerate syncs across ranks. Absent without such a sampler."""
        return self._user_sampler.generator

    @generator.setter
    def generator(self, generator: Any) -> None:
        self._user_sampler.generator = generator


class TicketBatches:
    """The `DataLoader`'s batch sampler, where the loader has one."""

    def __init__(self, dataset: TorchBridge, user_sampler: Sampler) -> None:
        self._dataset, self._user_sampler, self.sampler = dataset, user_sampler, Tickets(dataset)
        self.batch_size = getattr(user_sampler.source, "batch_size", None)
        self.drop_last = getattr(user_sampler.source, "drop_last", False)

    def __len__(self) -> int:
        return len(self._user_sampler)

    def __iter__(self) -> Iterator[list[int]]:
        return self._dataset.issue_tickets(in_batches=True)


def _identity(batch: Any) -> Any:
    return batch


def _check_unsplit(stream: Stream) -> None:
    sampler = stream.sampling.sampler
    if stream.ranks.size > 1 or (sampler is not None and sampler.is_distributed):
        raise UsageError(
            "this loader gives one rank's share, which the wrapper of as_torch() would split again; build it with "
            "world_size=1, and no distributed sampler"
        )


def make_torch_loader(stream: Stream) -> Any:
    _check_unsplit(stream)
    recipe, sampling, sampler = stream.recipe, stream.sampling, stream.sampling.sampler
    if isinstance(recipe.converter, CallerConverter):
        raise UsageError(f'as_torch gives torch tensors, so leave out to="{recipe.converter.module}"')
    if not isinstance(recipe.converter, TorchConverter):
        recipe = replace(recipe, converter=TorchConverter(None, False))
    data, dataset = import_framework("torch.utils.data"), TorchBridge(stream, recipe)
    if sampler is not None and not isinstance(sampler.source, Sized):
        raise UsageError("as_torch needs a sampler that has a length")
    if sampler is not None and sampler.batch_size is None:
        return data.DataLoader(dataset, batch_sampler=TicketBatches(dataset, sampler), collate_fn=_identity)
    return data.DataLoader(
        dataset,
        sampling.batch_size or 1,
        sampler=Tickets(dataset),
        collate_fn=_identity,
        drop_last=sampling.drop_last,
    )
