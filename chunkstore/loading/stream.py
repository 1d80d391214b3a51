"""The passes over a dataset: which batches each has, and the jobs and workers that make them."""

import itertools
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from chunkstore.core import Array, DataError, Indices, derive_key, digest
from chunkstore.datasets import Blocks, Dataset, SampleSizes, View, contents
from chunkstore.loading import job_size, order
from chunkstore.loading.batches import BatchMaker, Recipe, TensorConverter, UncollatedRecipe, raise_failures
from chunkstore.loading.buckets import BucketEpoch, Buckets
from chunkstore.loading.cursor import Cursor, EpochPosition
from chunkstore.loading.epoch import Epoch, Job
from chunkstore.loading.parallel.workers import WorkerOptions, Workers
from chunkstore.loading.ranks import Ranks
from chunkstore.loading.samplers import Sampler, resume_batches
from chunkstore.pixels import buffer_pool
from chunkstore.transforms import Batch

_Positions = order.RankShard | order.Stride  # Lists the positions in the epoch that each batch has.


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
    buckets: Buckets | None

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
        buckets = {"buckets": digest(np.array(self.buckets.sizes, np.int64))} if self.buckets else {}
        return {"weights": digest(self.cumulative_weights), "shuffle": mode} | buckets


class Stream:
    """Plans and runs a loader's passes. `Loader` adds the checks of its arguments, and the frameworks."""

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
        self.last_untracked_run: tuple[int, int] | None = None  # Epoch and first position of the last `as_torch` pass.
        self._kept_workers: Workers | None = None
        self._buffers = buffer_pool()  # So that one epoch's memory serves the next.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept_workers": None, "_buffers": None}

    @property
    def view(self) -> View:
        return contents(self.dataset)[0]

    def __len__(self) -> int:
        if self.sampling.sampler is not None:
            return len(self.sampling.sampler)
        shard, buckets = self._make_shard(0), self.sampling.buckets
        return buckets.count_batches(shard) if buckets else shard.batch_count

    def begin(self, recipe: Recipe) -> Epoch:
        """Begin the next pass, which advances the cursor as it goes."""
        cursor = self.cursor
        number, start = cursor.begin(), cursor.start
        maker = self._new_maker(recipe, start.epoch)
        jobs, reached, last = self._plan(maker, start, self.sampling.sampler)

        def report(batches: int, has_ended: bool) -> None:
            if has_ended:
                cursor.end(number)
            else:
                cursor.advance(number, batches, next(reached), batches == last)

        return Epoch(jobs, maker.recipe.converter, self.options, self._start_workers, report)

    def plan_dry_run(self, recipe: Recipe, later: int = 0) -> Iterator[Job]:
        """The jobs of the coming epoch, or of a `later` one, without moving the cursor or using up a sampler."""
        start = EpochPosition(self.cursor.next_start.epoch + later)
        sampler = None if self.sampling.sampler is None else self.sampling.sampler.copy()
        jobs = self._plan(self._new_maker(recipe, start.epoch), start, sampler)[0]
        if (first := next(jobs, None)) is None:
            raise DataError("the loader has no batches: there are no samples, or drop_last leaves out all of them")
        return itertools.chain([first], jobs)

    def peek(self, count: int) -> Iterator[Batch]:
        """The first samples of the coming epoch, after the transforms."""
        for job in self.plan_dry_run(UncollatedRecipe(pipeline=self.recipe.pipeline, verify=self.recipe.verify)):
            for part in itertools.chain(*raise_failures(job.run())):
                yield part.part(slice(count))
                if (count := count - len(part)) <= 0:
                    return

    def _plan(
        self, maker: BatchMaker, start: EpochPosition, sampler: Sampler | None
    ) -> tuple[Iterator[Job], Iterator[EpochPosition], int | None]:
        """The jobs of a pass, the position after each batch, and the number of batches if it is known."""
        if sampler is not None:
            batches = resume_batches(sampler.iterate_batches(self.view), self.ranks.rank, start.offset, start.checksum)
            planned, yielded = itertools.tee(batches)
            reached = (EpochPosition(start.epoch, at, each[1]) for at, each in enumerate(yielded, start.offset + 1))
            return (Job(partial(_make_sampled, maker, each), 1) for each, _ in planned), reached, None
        sample_order = self.make_order(start)
        if isinstance(sample_order, BucketEpoch):
            reached = (EpochPosition(start.epoch, sum(taken), taken=taken) for taken in sample_order.count_taken())
            return self._plan_jobs(maker, sample_order.stride, sample_order), reached, sample_order.stride.batch_count
        shard = self._make_shard(start.offset)
        reached = (EpochPosition(start.epoch, shard.position_after(batches)) for batches in itertools.count(1))
        return self._plan_jobs(maker, shard, sample_order), reached, shard.batch_count

    def begin_untracked(self, recipe: Recipe) -> Callable[[order.Stride, order.Order], Epoch]:
        """Begin a pass in which the caller picks the batches. Returns the function that makes them."""
        self.cursor.begin_untracked()
        maker, options = self._new_maker(recipe, self.cursor.start.epoch), self.options

        def read(stride: order.Stride, sample_order: order.Order) -> Epoch:
            # Starting workers for a lone batch costs more than it saves, but these options mean nothing without them.
            needs_workers = stride.step or options.initialise is not None or options.timeout or options.processes
            jobs = self._plan_jobs(maker, stride, sample_order)
            return Epoch(jobs, maker.recipe.converter, options, self._start_workers if needs_workers else lambda: None)

        return read

    def _new_maker(self, recipe: Recipe, epoch: int) -> BatchMaker:
        rank = 0 if self.sampling.sampler is None else self.ranks.rank
        key = derive_key("transforms", self.cursor.seed, epoch, rank)
        recipe = replace(recipe, converter=recipe.converter.bind_to_pass())
        return BatchMaker(recipe, self.view.for_pass(self.sampling.blocks), key)

    def make_workers(self) -> Workers | None:
        in_processes = replace(self.recipe, converter=TensorConverter()).finish
        return Workers(self.options, in_processes) if self.options.worker_count else None

    def _start_workers(self) -> Workers | None:
        if kept := self._kept_workers:
            if not (kept.is_stopped or kept.has_lost_process):
                return kept
            kept.stop()
        workers = self.make_workers()
        if workers and self.options.persistent:
            self._kept_workers = workers
            weakref.finalize(self, workers.stop)
        return workers

    def _make_shard(self, start: int) -> order.RankShard:
        sampling, (rank, world_size) = self.sampling, self.ranks.now()
        even = sampling.even_batches
        if even is None and (sampling.is_shuffled or sampling.drop_last):
            even = True
        return order.RankShard(
            self.view.length, start, sampling.batch_size or 1, rank, world_size, sampling.drop_last, even
        )

    def make_order(self, start: EpochPosition) -> order.Order:
        sample_order, buckets = self._make_sample_order(start.epoch), self.sampling.buckets
        return (
            BucketEpoch(buckets, sample_order, self._make_shard(start.offset), start.taken) if buckets else sample_order
        )

    def _make_sample_order(self, epoch: int) -> order.Order:
        sampling, seed = self.sampling, self.cursor.seed
        if sampling.cumulative_weights is not None:
            if sampling.buckets:
                return sampling.buckets.draw_by_weight(seed, epoch)
            return order.draw_by_weight(sampling.cumulative_weights, seed, epoch)
        if blocks := sampling.blocks:
            return order.BlockOrder(blocks.sizes, blocks.members, blocks.window, self.ranks.size, seed, epoch)
        return order.shuffle(self.view.length, seed, epoch) if sampling.shuffle else order.in_sequence

    def _plan_jobs(self, maker: BatchMaker, shard: _Positions, sample_order: order.Order) -> Iterator[Job]:
        costs, recipe, blocks = self.view.costs, self.recipe, self.sampling.blocks
        workers, ahead = max(1, self.options.worker_count), max(1, self.options.jobs_ahead)
        # In a larger job, threads would be several windows apart, and push out each other's blocks.
        most = min(job_size.MAX_SAMPLES, blocks.window // ahead) if blocks else job_size.MAX_SAMPLES
        expected = costs.sample_bytes
        if (costs.waits and not blocks) or not recipe.can_merge_batches:
            most = 1
        elif recipe.pipeline.transforms:
            expected, planned = self._probed_bytes
            most = min(most, job_size.TRANSFORMED_BYTES // planned)
            if (buckets := self.sampling.buckets) and most >= shard.batch_size * len(buckets.sizes):
                most *= min(len(buckets.sizes), job_size.BUCKET_GROWTH)
        else:
            most = 1 if costs.decodes else min(most, job_size.READ_BYTES // costs.sample_bytes)
        first, sizes = 0, SampleSizes(self.view)
        for dealt in job_size.plan_job_sizes(shard.batch_count, most // shard.batch_size, workers):
            find_indices = partial(_find_indices, shard, sample_order, first, dealt)
            for count in job_size.split_if_large(dealt, shard.batch_size, sizes, expected, find_indices):
                yield Job(partial(_make_batches, maker, shard, sample_order, first, count), count)
                first += count

    def read_example(self, indices: Indices) -> Batch:
        """Samples to try the transforms on, outside any epoch. With buckets, they get the largest bucket."""
        bucket = max(self.sampling.buckets.sizes, key=math.prod) if self.sampling.buckets else None
        return BatchMaker(self.recipe, self.view, 0).read(indices, indices, bucket)

    @cached_property
    def _probed_bytes(self) -> tuple[int, int]:
        """The bytes of a typical sample's variable-size fields, and the bytes that the transforms work on."""
        view = self.view
        indices = np.unique(np.linspace(0, view.length - 1, min(view.length, job_size.PROBED_SAMPLES), dtype=np.int64))
        try:
            planned = self.recipe.pipeline.planned_bytes(self.read_example(indices))
            return int(SampleSizes(view).measure(indices).sum()) // len(indices), max(1, planned // len(indices))
        except Exception:  # Whatever it is, the batch that has the sample will report it.
            return 0, job_size.TRANSFORMED_BYTES


def _find_indices(shard: _Positions, sample_order: order.Order, first: int, count: int) -> Indices:
    return sample_order(np.concatenate(shard.list_positions(first, count)) % shard.length)


def _make_batches(maker: BatchMaker, shard: _Positions, sample_order: order.Order, first: int, count: int) -> list[Any]:
    runs = shard.list_positions(first, count)
    if isinstance(sample_order, BucketEpoch):
        return sample_order.make_batches(maker, runs[0], shard.batch_size)
    return [batch for run in runs for batch in maker.make(sample_order(run % shard.length), run, shard.batch_size)]


def _make_sampled(maker: BatchMaker, batch: tuple[Indices, Indices] | Exception) -> list[Any]:
    return [batch] if isinstance(batch, Exception) else maker.make(*batch, len(batch[0]))


class BatchIterator:
    """What `iter(loader)` returns. If no pass may begin, only `next` raises, since `set_epoch` may yet be called."""

    def __init__(self, stream: Stream, recipe: Recipe) -> None:
        self._cursor, self._begin = stream.cursor, partial(stream.begin, recipe)
        self._epoch = None if self._cursor.refusal else self._begin()
        self._number, self._is_read = self._cursor.pass_number, False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        is_outdated = not self._is_read and self._cursor.is_managed and self._number != self._cursor.pass_number
        if self._epoch is None or is_outdated:
            self.close()
            self._epoch = self._begin()
        self._is_read = True
        return next(self._epoch)

    def close(self) -> None:
        self._is_read = True
        if self._epoch is not None:
            self._epoch.close()
