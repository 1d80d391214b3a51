"""Orders that come from the user's `sampler` or `batch_sampler`."""

import contextlib
import copy
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkstore.core import ChunkstoreError, DataError, Indices, SampleIndexError, UsageError
from chunkstore.datasets import View, refuse_mixed_splits

Checksum = tuple[int, int]  # A rank, and a checksum of the indices that its sampler has given in this epoch.

# What the distributed samplers of torch, mmengine, Paddle and Accelerate call the number of ranks.
WORLD_SIZE_NAMES = ("num_replicas", "world_size", "nranks", "num_processes")


@dataclass(frozen=True)
class Sampler:
    """Wraps the user's sampler. `batch_size` is None if `source` gives whole batches."""

    source: Iterable[Any]
    batch_size: int | None
    drop_last: bool
    dataset_length: int

    def __len__(self) -> int:
        """The number of batches."""
        if not isinstance(self.source, Sized):
            raise TypeError("the sampler has no length")  # `list(loader)` expects a TypeError here.
        whole, rest = divmod(len(self.source), self.batch_size or 1)
        return whole + bool(rest and not self.drop_last)

    @property
    def index_sampler(self) -> Any:
        """The sampler of single indices, which may lie inside a batch sampler."""
        return self.source if self.batch_size else getattr(self.source, "sampler", None)

    @property
    def is_distributed(self) -> bool:
        parts = (self.source, self.index_sampler)
        return any((getattr(each, name, None) or 1) > 1 for each in parts for name in WORLD_SIZE_NAMES)

    def fits_one_rank(self, world_size: int) -> bool:
        """Whether it is no longer than one rank's share. Never for torch's plain samplers, which ignore ranks."""
        indices = self._find_indices()
        if not isinstance(indices, Sized) or type(indices).__module__.startswith("torch.utils"):
            return False
        return len(indices) <= -(-self.dataset_length // world_size)

    def _find_indices(self) -> Any:
        """The sampler of single indices, or the indices themselves if the batches are a list of lists."""
        if self.batch_size is None and isinstance(self.source, Sequence):
            return list(itertools.chain.from_iterable(self.source))
        return self.index_sampler

    def refuse_mixed_splits(self, view: View) -> None:
        """Refuse a sampler whose attributes show that it shuffles samples of several splits together."""
        sampler = self._find_indices()
        with contextlib.suppress(SampleIndexError):  # It is raised later, by the batch that has the index.
            if isinstance(sampler, list | tuple | np.ndarray):
                if (np.diff(indices := view.check_indices(sampler)) < 0).any():
                    refuse_mixed_splits(view.subset(indices), "the sampler")
            elif hasattr(sampler, "replacement") and hasattr(sampler, "weights"):
                refuse_mixed_splits(view.subset(view.check_indices(np.flatnonzero(sampler.weights))), "the sampler")
            elif hasattr(sampler, "generator") and hasattr(sampler, "indices"):
                refuse_mixed_splits(view.subset(view.check_indices(sampler.indices)), "the sampler")
            elif hasattr(sampler, "replacement") or any(
                getattr(each, "shuffle", None) is True for each in (sampler, self.source)
            ):
                refuse_mixed_splits(view, "the sampler")

    def copy(self) -> "Sampler":
        """A copy that can be run without changing what this sampler gives next."""
        if isinstance(self.source, Iterator):
            raise UsageError("this sampler can be run only once, so a look at its batches would use them up")
        return replace(self, source=copy.deepcopy(self.source))

    def set_epoch(self, epoch: int) -> None:
        for each in [self.source] if self.batch_size else [self.source, self.index_sampler]:
            if hasattr(each, "set_epoch"):
                each.set_epoch(epoch)

    def iterate_batches(self, view: View) -> Iterator[Indices | Exception]:
        """The indices of each batch, or what is wrong with them."""
        for chosen in self._iterate_lists():
            try:
                yield view.check_indices(chosen) if chosen else DataError("the batch_sampler gave an empty batch")
            except ChunkstoreError as error:
                yield error

    def _iterate_lists(self) -> Iterator[list[int]]:
        if self.batch_size is None:
            yield from map(list, self.source)
            return
        indices, least = iter(self.source), self.batch_size if self.drop_last else 1
        while len(batch := list(itertools.islice(indices, self.batch_size))) >= least:
            yield batch


def resume_batches(
    batches: Iterator[Indices | Exception], rank: int, start: int, saved: Checksum | None
) -> Iterator[tuple[tuple[Indices, Indices] | Exception, Checksum]]:
    """Skip a sampler's first `start` batches, and check that they are those that the saved run had.

    Yields each later batch's indices and positions, or the error to raise instead, with the checksum so far.
    """
    position = checksum = 0
    refusal: Exception | None = None
    for count, batch in enumerate(batches, 1):
        first, error = position, refusal
        if isinstance(batch, Exception):
            error = batch
        else:
            position, checksum = position + len(batch), zlib.crc32(batch.tobytes(), checksum)
        if count == start and saved and saved[0] == rank and saved[1] != checksum:
            refusal = DataError(
                "the sampler gives another order than when the checkpoint was saved, so the rest of this epoch "
                "would repeat some samples and miss others; resume from the end of an epoch, or use shuffle, "
                "weights or a sampler that set_epoch seeds"
            )
        elif count > start:
            yield error or (np.asarray(batch), np.arange(first, position)), (rank, checksum)
