"""The passes over a dataset: which batches each has, and the jobs and workers that make them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from chunkstore.core import Array, Indices, derive_key, digest
from chunkstore.datasets import Blocks, Dataset, View, contents
from chunkstore.loading import job_size, order
from chunkstore.loading.batches import BatchMaker, Failure, Recipe, TensorConverter
from chunkstore.loading.cursor import Cursor
from chunkstore.loading.epoch import Epoch, Job, WorkerOptions
from chunkstore.loading.parallel.workers import Workers
from chunkstore.loading.ranks import Ranks
from chunkstore.loading.samplers import SampledPass, Sampler
from chunkstore.pixels import buffer_pool


@dataclass(frozen=True)
class Sampling:
    """Which samples form each batch."""

    batch_size: int | None
    shuffle: bool
    blocks: Blocks | None
    cumulative_weights: Array | None
    sampler: Sampler | None
    drop_last: bool
    even_batches: bool | None

    @property
    def is_shuffled(self) -> bool:
        return self.shuffle or self.cumulative_weights is not None

    @property
    def fingerprint(self) -> dict[str, str]:
        if self.sampler is not None:
            mode = f"sampler {self.sampler.batch_size}"
        elif self.blocks:
            mode = f"block {self.blocks.length} {self.blocks.per_window}"
        else:
            mode = "exact" if self.shuffle and self.cumulative_weights is None else "none"
        return {"weights": digest(self.cumulative_weights), "shuffle": mode}


class Stream:
    """All of a `Loader` but its arguments and its frameworks."""

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe,
        sampling: Sampling,
        ranks: Ranks,
        options: WorkerOptions,
        seed: int | None,
    ) -> None:
        self.dataset, self.recipe, self.sampling, self.ranks, self.options = dataset, recipe, sampling, ranks, options
        view = self.view
        length = view.length if sampling.sampler is None else None
        self.cursor = Cursor(seed, length, ranks, view.fingerprint | sampling.fingerprint, sampling.is_shuffled)
        self.last_untracked_run: tuple[int, int] | None = None  # Its epoch and first position, as its caller notes.
        self._kept_workers: Workers | None = None
        self._buffers = buffer_pool()  # So that one epoch's memory serves the next.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept_workers": None, "_buffers": None}

    @property
    def view(self) -> View:
        return contents(self.dataset)[0]

    def __len__(self) -> int:
        return self._shard(0).batch_count if self.sampling.sampler is None else len(self.sampling.sampler)

    def begin(self, recipe: Recipe) -> Epoch:
        """The next pass, which keeps the cursor up to date."""
        cursor, sampler = self.cursor, self.sampling.sampler
        number, start = cursor.begin(), cursor.start
        maker = self._makers(recipe)()
        if sampler is None:
            shard = self._shard(start.offset)
            last, jobs = shard.batch_count, self._jobs(maker, shard, self.epoch_order())

            def advance(batches: int) -> None:
                cursor.advance(number, batches, shard.position_after(batches), batches == last)
        else:
            sampled = SampledPass(self.ranks.rank, start.offset, start.checksum)
            jobs = (
                Job(partial(_make_sampled, maker, each), 1) for each in sampled.remaining(sampler.batches(self.view))
            )

            def advance(batches: int) -> None:
                cursor.advance(number, batches, start.offset + batches, False, sampled.hand_over())

        return self._run(maker, jobs, lambda batches, ended: cursor.end(number) if ended else advance(batches))

    def begin_untracked(self, recipe: Recipe) -> Callable[[order.Stride, order.Order, bool], Epoch]:
        """The next pass, as a function that makes whichever batches of it the caller picks, perhaps working ahead."""
        self.cursor.begin_untracked()
        makers = self._makers(recipe)

        def read(stride: order.Stride, in_order: order.Order, works_ahead: bool) -> Epoch:
            maker = makers()
            return self._run(maker, self._jobs(maker, stride, in_order), lambda *_: None, works_ahead)

        return read

    def _run(
        self, maker: BatchMaker, jobs: Iterator[Job], report: Callable[[int, bool], None], works_ahead: bool = True
    ) -> Epoch:
        options = self.options
        # Starting workers for a lone batch costs more than it saves, but these arguments mean nothing without them.
        needs_workers = works_ahead or options.initialise is not None or options.timeout or options.processes
        start_workers = self._start_workers if needs_workers else lambda: None
        return Epoch(jobs, maker.abandoned, maker.recipe.converter, report, start_workers, options)

    def _makers(self, recipe: Recipe) -> Callable[[], BatchMaker]:
        """Each run of jobs needs a maker of its own, to abandon. Those of one epoch share their draws and blocks."""
        rank = 0 if self.sampling.sampler is None else self.ranks.rank
        key = derive_key("transforms", self.cursor.seed, self.cursor.start.epoch, rank)
        recipe = replace(recipe, converter=recipe.converter.for_pass())
        return partial(BatchMaker, recipe, self.view.for_pass(self.sampling.blocks), key)

    def _start_workers(self) -> Workers | None:
        if self._kept_workers is not None and self._kept_workers.usable:
            return self._kept_workers
        options = self.options
        in_processes = replace(self.recipe, converter=TensorConverter()).finished if options.processes else None
        workers = Workers(options.worker_count, options.initialise, in_processes) if options.worker_count else None
        self._kept_workers = workers if options.persistent else None
        return workers

    def _shard(self, start: int) -> order.RankShard:
        sampling, (rank, world_size) = self.sampling, self.ranks.now()
        even = sampling.even_batches
        if even is None and (sampling.is_shuffled or sampling.drop_last):
            even = True
        return order.RankShard(
            self.view.length, start, sampling.batch_size or 1, rank, world_size, sampling.drop_last, even
        )

    def epoch_order(self) -> order.Order:
        sampling, seed, epoch = self.sampling, self.cursor.seed, self.cursor.start.epoch
        if sampling.cumulative_weights is not None:
            return order.weighted(sampling.cumulative_weights, seed, epoch)
        if blocks := sampling.blocks:
            return order.BlockOrder(blocks.sizes, blocks.members, blocks.window, self.ranks.size, seed, epoch)
        return order.shuffled(self.view.length, seed, epoch) if sampling.shuffle else order.in_sequence

    def _jobs(self, maker: BatchMaker, shard: order.RankShard | order.Stride, in_order: order.Order) -> Iterator[Job]:
        costs, recipe, blocks = self.view.costs, self.recipe, self.sampling.blocks
        workers, ahead = max(1, self.options.worker_count), max(1, self.options.jobs_ahead)
        # In a larger job, threads would be several windows apart, and push out each other's blocks.
        most = min(job_size.MAX_SAMPLES, blocks.window // ahead) if blocks else job_size.MAX_SAMPLES
        if (costs.waits and not blocks) or not recipe.works_on_columns:
            most = 1
        elif recipe.pipeline.transforms:
            most = min(most, job_size.TRANSFORMED_BYTES // self._planned_sample_bytes)
        else:
            most = 1 if costs.decodes else min(most, job_size.read_bytes(costs.stores) // costs.sample_bytes)
        first = 0
        for count in job_size.deal_batches(shard.batch_count, most // shard.batch_size, workers):
            yield Job(partial(_make_batches, maker, shard, in_order, first, count), count)
            first += count

    @cached_property
    def _planned_sample_bytes(self) -> int:
        view = self.view
        indices = np.unique(np.linspace(0, view.length - 1, min(view.length, job_size.PROBED_SAMPLES), dtype=np.int64))
        try:
            return max(1, BatchMaker(self.recipe, view, 0).planned_bytes(indices) // len(indices))
        except Exception:  # Whatever it is, the batch that has the sample will report it.
            return job_size.TRANSFORMED_BYTES


def _make_batches(
    maker: BatchMaker, shard: order.RankShard | order.Stride, in_order: order.Order, first: int, count: int
) -> list[Any]:
    runs = shard.runs(first, count)
    return [batch for run in runs for batch in maker.make(in_order(run % shard.length), run, shard.batch_size)]


def _make_sampled(maker: BatchMaker, batch: tuple[Indices, Indices] | Exception) -> list[Any]:
    return [Failure(batch)] if isinstance(batch, Exception) else maker.make(*batch, len(batch[0]))


class BatchIterator:
    """What `iter(loader)` gives. A refusal waits for the first `next`, since an epoch may be named until then."""

    def __init__(self, stream: Stream, recipe: Recipe) -> None:
        self._cursor, self._begin = stream.cursor, partial(stream.begin, recipe)
        self._epoch = None if self._cursor.refusal else self._begin()
        self._number, self._is_read = self._cursor.pass_number, False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        is_outdated = not self._is_read and self._cursor.is_driven and self._number != self._cursor.pass_number
        if self._epoch is None or is_outdated:
            self.close()
            self._epoch = self._begin()
        self._is_read = True
        return next(self._epoch)

    def close(self) -> None:
        self._is_read = True
        if self._epoch is not None:
            self._epoch.close()
