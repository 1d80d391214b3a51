"""Orders that come from the user's `sampler` or `batch_sampler`."""

import itertools
import warnings
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.core import DataError, Indices
from chunkstore.datasets import View

Mark = tuple[int, int]  # A rank, and a checksum of the indices that its sampler has given in this epoch.


@dataclass(frozen=True)
class Sampler:
    """`batch_size` is None if `source` gives whole batches."""

    source: Iterable[Any]
    batch_size: int | None
    drop_last: bool

    def __len__(self) -> int:
        """In batches."""
        if not isinstance(self.source, Sized):
            raise TypeError("the sampler has no length")  # What `list(loader)` expects of a thing without one.
        whole, rest = divmod(len(self.source), self.batch_size or 1)
        return whole + bool(rest and not self.drop_last)

    @property
    def of_samples(self) -> Any:
        """The sampler of single indices, which may lie inside a batch sampler."""
        return self.source if self.batch_size else getattr(self.source, "sampler", None)

    def set_epoch(self, epoch: int) -> bool:
        """Whether the sampler has epochs."""
        told = {id(each): each for each in (self.source, self.of_samples) if hasattr(each, "set_epoch")}
        for each in told.values():
            each.set_epoch(epoch)
        return bool(told)

    def batches(self, view: View) -> Iterator[Indices]:
        for chosen in self._lists():
            if not len(indices := view.checked(chosen)):
                raise DataError("the batch_sampler gave an empty batch")
            yield indices

    def _lists(self) -> Iterator[list[int]]:
        if self.batch_size is None:
            yield from map(list, self.source)
            return
        indices, least = iter(self.source), self.batch_size if self.drop_last else 1
        while len(batch := list(itertools.islice(indices, self.batch_size))) >= least:
            yield batch


class SampledPass:
    """A sampler's batches after the first `start`, and a check that those are the ones that a saved run had."""

    def __init__(self, rank: int, start: int, saved: Mark | None) -> None:
        self._rank, self._start, self._saved = rank, start, saved
        self._checksums: deque[int] = deque()  # Of the batches that are on their way to the caller.
        self._has_strayed = False

    def remaining(self, batches: Iterator[Indices]) -> Iterator[tuple[Indices, Indices]]:
        """The indices and the positions of each batch."""
        position = checksum = 0
        for count, indices in enumerate(batches, 1):
            checksum = zlib.crc32(indices.tobytes(), checksum)
            if count == self._start and self._saved is not None:
                self._has_strayed = self._saved[0] == self._rank and self._saved[1] != checksum
            elif count > self._start:
                self._checksums.append(checksum)
                yield indices, np.arange(position, position + len(indices))
            position += len(indices)

    def handed_over(self) -> Mark:
        if self._has_strayed:
            self._has_strayed = False
            warnings.warn(
                "the sampler gives another order than when the checkpoint was saved, so the rest of this epoch repeats "
                "some samples and misses others; use shuffle or weights, or a sampler that set_epoch seeds",
                stacklevel=2,
            )
        return self._rank, self._checksums.popleft()
