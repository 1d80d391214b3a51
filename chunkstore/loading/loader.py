"""The loader: what to read, in which order, on how many threads."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import repeat
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from chunkstore.core import Array, Indices, UsageError, derive_key, digest, listing, printable
from chunkstore.datasets import Dataset, FieldChoice, View, contents, narrowed, warn_if_splits_mix
from chunkstore.io import PathLike
from chunkstore.loading import arguments, job_size, order
from chunkstore.loading.adapters import Lender, Steering, tf_dataset, torch_loader
from chunkstore.loading.batches import BatchMaker, Recipe
from chunkstore.loading.cursor import Cursor
from chunkstore.loading.epoch import Epoch, Job
from chunkstore.loading.frameworks import HandOff, hand_off, imported
from chunkstore.loading.parallel.workers import Workers
from chunkstore.loading.ranks import Ranks
from chunkstore.loading.samplers import SampledPass, Sampler
from chunkstore.transforms import Ragged, Transform

MAX_DEFAULT_WORKERS = 16  # Beyond this, threads mostly wait for the interpreter's lock.


class Loader:
    """Streams batches from a `Dataset`, or from the store at a path.

    Each `iter()` begins the next epoch. Arguments shared with torch's
    `DataLoader` mean what they mean there, except that workers are threads.

    Args:
        dataset_or_path: A `Dataset`, or a store's path or address.
        batch_size: Samples in a batch, on this rank. None gives single
            samples.
        shuffle: True for a new permutation each epoch; "block" to mix whole
            blocks, where seeks are dear.
        seed: With the epoch, it fixes the order and the transforms' draws.
        drop_last: Leave out a last batch that is not full.
        fields: The names to read, or a map from new name to stored name.
        preload: Hold the decompressed arrays in RAM.
        transforms: Built-in ones, and any `f(sample, rng) -> sample`.
        ragged: For fields whose shapes differ: "error", "list", "pad", or a
            map of those by field.
        collate_fn: Makes a batch of a list of samples.
        as_tuple: Give tuples in the order of `fields`, instead of dicts.
        to: "numpy", "torch", "tensorflow", "jax" or "paddle".
        device: Where the framework's tensors go, such as "cuda".
        weights: One for each sample, to draw with replacement; or the name
            of a field, to draw each of its classes equally often.
        sampler: Gives the indices, in place of `shuffle`.
        batch_sampler: Gives a list of indices for each batch.
        rank: This process's number, with a number for `world_size`.
        world_size: How many processes share an epoch; "auto" asks the
            launcher, and 1 gives every process everything.
        even_batches: Give all ranks equally many batches, by repeating
            samples. Pass False to evaluate each exactly once.
        num_workers: None for one a core, up to 16; 0 works in the calling
            thread.
        prefetch_factor: Jobs that each worker is ahead of the caller.
        pin_memory: Pin torch's tensors, for faster copies to a GPU.
        timeout: Seconds to wait for a batch; 0 waits for ever.
        worker_init_fn: Called in each worker, with its number.
        persistent_workers: Keep the workers between epochs.
        verify: When raw chunks are checked against their checksums: None,
            the first time that each is read; True, always; False, never.
            Compressed and encoded data is always checked.
        processes: Run functions among the transforms, and `collate_fn`, in
            worker processes, for those written in Python.
        fill: What `ragged="pad"` pads pictures with: a number, or a map by
            field such as `{"mask": 255}`.
        split: Keep only the samples whose field `split` has this value.

    >>> loader = chunkstore.Loader("cells.h5", batch_size=8, shuffle=True)
    >>> for batch in loader:
    ...     images, labels = batch["image"], batch["label"]
    >>> len(loader), images.shape, images.dtype
    (3, (8, 64, 64), dtype('uint16'))
    """

    def __init__(
        self,
        dataset_or_path: Dataset | PathLike,
        batch_size: int | None = 1,
        shuffle: bool | str | None = False,
        *,
        seed: int = 0,
        drop_last: bool = False,
        fields: FieldChoice | None = None,
        preload: bool = False,
        transforms: Iterable[Transform] = (),
        ragged: Ragged = "error",
        collate_fn: Callable[[Any], Any] | None = None,
        as_tuple: bool = False,
        to: str = "numpy",
        device: Any = None,
        weights: Sequence[float] | Array | str | None = None,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        rank: int | None = None,
        world_size: int | str | None = None,
        even_batches: bool = True,
        num_workers: int | None = None,
        prefetch_factor: int | None = 2,
        pin_memory: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
        verify: bool | None = None,
        processes: bool = False,
        fill: float | Mapping[str, float] | None = None,
        split: str | None = None,
    ) -> None:
        arguments.check_order(batch_size, shuffle, drop_last, weights, sampler, batch_sampler)
        arguments.check_workers(num_workers, prefetch_factor, timeout, persistent_workers, processes)
        arguments.check_batches(ragged, collate_fn, as_tuple, fields, batch_size is not None, fill)
        users_order = batch_sampler if sampler is None else sampler
        self._ranks = Ranks(rank, world_size, users_order is not None)
        framework = hand_off(to, device, pin_memory)

        self._dataset = narrowed(dataset_or_path, fields, preload, split)
        view, pipeline = contents(self._dataset)
        self._costs = view.costs
        if verify and not self._costs.has_checksums:
            raise UsageError(f"{view.name} was written by another tool, and has no checksums for verify to check")

        pipeline = pipeline.then(transforms or ())
        tuple_of = list(view.fields) if as_tuple else None
        self._recipe = Recipe(pipeline, ragged, collate_fn, tuple_of, batch_size is not None, verify, framework, fill)
        self._batch_size = None if batch_size is None or batch_sampler is not None else int(batch_size)
        self._drop_last, self._even_batches = drop_last, even_batches
        each = None if batch_sampler is not None else self._batch_size or 1
        self._sampler = None if users_order is None else Sampler(users_order, each, drop_last)
        self._shuffle = bool(shuffle)
        if isinstance(weights, str):
            labelled = self._dataset if weights in view.fields else narrowed(dataset_or_path, [weights], False, split)
            weights = arguments.balancing_weights(labelled, weights)
        self._weights = None if weights is None else arguments.checked_weights(weights, len(self._dataset))
        self._blocks = view.blocks() if shuffle == "block" else None
        if self._blocks and self._blocks.sorted_by:
            warnings.warn(
                f'{view.name} is sorted by {self._blocks.sorted_by!r}, so with shuffle="block" a batch holds few '
                "classes; make a mixed store with `chunkstore convert --shuffle SEED`",
                stacklevel=2,
            )
        if shuffle and split is None:
            warn_if_splits_mix(view, stacklevel=2)
        length = len(self._dataset) if self._sampler is None else None
        self._cursor = Cursor(arguments.integer("seed", seed, None), length, self._ranks)
        self._steering = Steering(self._cursor, self._ranks, self._sampler)

        default_workers = min(self._costs.thread_count, MAX_DEFAULT_WORKERS)
        self._worker_count = default_workers if num_workers is None else int(num_workers)
        self._ahead = self._worker_count * (prefetch_factor or 2)
        self._timeout, self._worker_init_fn, self._persistent = timeout, worker_init_fn, persistent_workers
        self._processes = processes
        self._kept_workers: Workers | None = None

    def __repr__(self) -> str:
        batches = "single samples" if not self._recipe.batched else f"batches of {self._batch_size or 'any size'}"
        orders = {"by a sampler": self._sampler, "by weights": self._weights, "shuffled by block": self._blocks}
        order = next((name for name, each in orders.items() if each is not None), "shuffled" * self._shuffle)
        workers = f"{self._worker_count} {'processes' if self._processes else 'threads'}"
        steps = [getattr(each, "__name__", type(each).__name__) for each in self._recipe.pipeline.transforms]
        parts = [
            f"{self._view.name}: {self._view.describe()}",
            f"{batches}, {order or 'in order'}, seed {self._cursor.seed}, epoch {self._cursor.place.epoch}, {workers}",
            f"fields {listing(self._view.fields, 12)}",
        ]
        return f"<chunkstore.Loader {printable('; '.join(parts + [f'transforms {listing(steps, 12)}'] * bool(steps)))}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept_workers": None}

    @property
    def dataset(self) -> Dataset:
        """The samples that it reads, after `fields` and `split`."""
        return self._dataset

    @property
    def _view(self) -> View:
        return contents(self._dataset)[0]

    @property
    def batch_size(self) -> int | None:
        """On this rank. None with a `batch_sampler`."""
        return self._batch_size

    @property
    def batch_sampler(self) -> Any:
        """Where Lightning announces its epochs. It gives no indices."""
        follow = partial(self._steering.follow, partial(self._epoch, self._recipe))
        return SimpleNamespace(sampler=SimpleNamespace(set_epoch=follow), batch_size=self._batch_size)

    @property
    def sampler(self) -> NoReturn:
        """Absent, with advice for the wrappers that look for it."""
        raise AttributeError("a Loader has no sampler to wrap; pass loader.as_torch(), which is a torch DataLoader")

    def __len__(self) -> int:
        """The batches that this rank gets in a whole epoch."""
        return self._share(0).batch_count if self._sampler is None else len(self._sampler)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next iteration gives.

        Args:
            epoch: Counted from 0. A position just restored in that epoch is
                kept.
        """
        self._steering.set_epoch(partial(self._epoch, self._recipe), arguments.integer("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed over, as a little JSON.

        It is the same on every rank.

        >>> loader = chunkstore.Loader("cells.h5", 8, shuffle=True)
        >>> first = next(iter(loader))
        >>> restored = chunkstore.Loader("cells.h5", 8, shuffle=True)
        >>> restored.load_state_dict(loader.state_dict())
        >>> sum(1 for batch in restored)
        2
        """
        if self._sampler is not None and self._steering.count is None:  # Lightning gives the sampler its epoch again.
            raise UsageError(
                "a sampler keeps its own order, which the loader cannot save; use shuffle, weights or subset"
            )
        return self._cursor.state(self._fingerprint)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration carry on, reading nothing to get there.

        Args:
            state: From `state_dict`. Its seed replaces the loader's.
        """
        self._cursor.restore(state, self._fingerprint, by_block=self._blocks is not None)

    @cached_property
    def _fingerprint(self) -> dict[str, str]:
        blocks = self._blocks
        mode = f"block {blocks.length} {blocks.per_window}" if blocks else "exact" if self._shuffle else "none"
        if self._sampler is not None:
            mode = f"sampler {self._sampler.batch_size}"
        return {
            **self._view.fingerprint,
            "weights": digest(self._weights),
            "shuffle": "none" if self._weights is not None else mode,
        }

    def __iter__(self) -> Iterator[Any]:
        self._ranks.warn_if_unsplit(stacklevel=3)
        return self._steering.watched(self._epoch(self._recipe))

    def _epoch(self, recipe: Recipe) -> Epoch:
        cursor = self._cursor
        number, place = cursor.begin(), cursor.place
        recipe = replace(recipe, hand_off=recipe.hand_off.for_pass())
        maker = self._makers(recipe)()
        if self._sampler is None:
            share = self._share(place.start)
            last, jobs = share.batch_count, self._jobs(maker, share, self._order())

            def advance(batches: int) -> None:
                cursor.advance(number, share.position_after(batches), batches == last)
        else:
            sampled = SampledPass(self._ranks.rank, place.start, place.mark)
            chosen = sampled.remaining(self._sampler.batches(self._view))
            jobs = (partial(maker.make, indices, positions, len(indices)) for indices, positions in chosen)

            def advance(batches: int) -> None:
                cursor.advance(number, place.start + batches, False, sampled.handed_over())

        return self._run(recipe, maker, jobs, lambda batches, ended: cursor.end(number) if ended else advance(batches))

    def _run(
        self,
        recipe: Recipe,
        maker: BatchMaker,
        jobs: Iterator[Job],
        report: Callable[[int, bool], None],
        works_ahead: bool = True,
    ) -> Epoch:
        # Starting workers for a lone batch costs more than it saves, but these arguments mean nothing without them.
        needs_workers = works_ahead or self._worker_init_fn is not None or self._timeout or self._processes
        return Epoch(
            jobs,
            maker.abandoned,
            recipe.hand_off,
            report,
            workers=self._workers() if needs_workers else None,
            owns_workers=not self._persistent,
            ahead=self._ahead,
            timeout=self._timeout,
        )

    def _makers(self, recipe: Recipe) -> Callable[[], BatchMaker]:
        """Each run of jobs needs a maker of its own, to abandon. Those of one epoch share their draws and blocks."""
        rank = 0 if self._sampler is None else self._ranks.rank
        key = derive_key("transforms", self._cursor.seed, self._cursor.place.epoch, rank)
        return partial(BatchMaker, recipe, self._view.for_pass(self._blocks), key)

    def _workers(self) -> Workers | None:
        if self._kept_workers is not None and self._kept_workers.usable:
            return self._kept_workers
        in_processes = replace(self._recipe, hand_off=HandOff(None, False)).finished if self._processes else None
        workers = Workers(self._worker_count, self._worker_init_fn, in_processes) if self._worker_count else None
        self._kept_workers = workers if self._persistent else None
        return workers

    def _share(self, start: int) -> order.Share:
        rank, world_size = self._ranks.now()
        return order.Share(
            len(self._dataset), start, self._batch_size or 1, rank, world_size, self._drop_last, self._even_batches
        )

    def _order(self) -> order.Order:
        seed, epoch = self._cursor.seed, self._cursor.place.epoch
        if self._weights is not None:
            return order.weighted(self._weights, seed, epoch)
        if self._blocks:
            return order.BlockOrder(
                self._blocks.sizes, self._blocks.members, self._blocks.window, self._ranks.size, seed, epoch
            )
        return order.shuffled(len(self._dataset), seed, epoch) if self._shuffle else order.in_sequence

    def _jobs(self, maker: BatchMaker, share: order.Share | order.Stride, in_order: order.Order) -> Iterator[Job]:
        costs, recipe, blocks, workers = self._costs, self._recipe, self._blocks, max(1, self._worker_count)
        # In a larger job, threads would be several windows apart, and push out each other's blocks.
        most = min(job_size.MAX_SAMPLES, blocks.window // max(1, self._ahead)) if blocks else job_size.MAX_SAMPLES
        if (costs.waits and not blocks) or costs.decodes or not recipe.works_on_columns:
            counts: Iterator[int] = repeat(1, share.batch_count)
        elif recipe.pipeline.transforms:
            counts = recipe.job_size.counts(share.batch_count, share.batch_size, workers, most)
        else:
            counts = job_size.to_read(costs, share.batch_count, share.batch_size, workers, most)
        first = 0
        for count in counts:
            yield partial(_make_batches, maker, share, in_order, count, first)
            first += count

    def as_torch(self) -> Any:
        """A `torch.utils.data.DataLoader` of this loader's batches, as tensors.

        Each pass is an epoch. Ranks, padding and skipping are left to whatever
        wraps it: Accelerate, Hugging Face's Trainer or Fabric.
        """
        self._check_unsplit()
        lend = partial(self._lend, replace(self._recipe, hand_off=self._recipe.hand_off.to_torch()))
        return torch_loader(Lender(lend, self._cursor, self._view, self._sampler, self._batch_size, self._drop_last))

    def _check_unsplit(self) -> None:
        if self._ranks.size > 1:
            raise UsageError(
                f"this loader gives one share of {self._ranks.size}, which the wrapper of as_torch() would split "
                "again; build it with world_size=1"
            )

    def _lend(self, recipe: Recipe) -> tuple[Callable[[order.Stride, order.Order, bool], Epoch], order.Order]:
        self._check_unsplit()
        self._cursor.lend()
        recipe = replace(recipe, hand_off=recipe.hand_off.for_pass())
        makers = self._makers(recipe)

        def read(stride: order.Stride, in_order: order.Order, works_ahead: bool) -> Epoch:
            maker = makers()
            return self._run(recipe, maker, self._jobs(maker, stride, in_order), lambda *_: None, works_ahead)

        return read, self._order()

    def as_tf_dataset(self) -> Any:
        """A `tf.data.Dataset` of this loader's batches, with its signature.

        Each pass is an epoch. Text arrives as `tf.string`, and so does JSON,
        serialised.
        """
        recipe = self._recipe
        if recipe.collate_fn is not None or not recipe.batched or not len(self._dataset):
            raise UsageError("as_tf_dataset needs at least one sample, a batch_size, and no collate_fn")
        plain = replace(recipe, tuple_of=None, hand_off=HandOff(None, False))
        first: Indices = np.zeros(1, np.int64)
        example, form = BatchMaker(plain, self._view, 0).collated(first, first)
        json_fields = {name for name, field in self._dataset.fields.items() if str(field.dtype) == "json"}
        size = self._batch_size if self._drop_last else None
        dataset = tf_dataset(partial(self._epoch, plain), example, form, json_fields, recipe.tuple_of, size)
        if self._sampler is not None or self._cursor.place.start:  # Passes may differ in length.
            return dataset
        return dataset.apply(imported("tensorflow").data.experimental.assert_cardinality(len(self)))


def _make_batches(
    maker: BatchMaker, share: order.Share | order.Stride, in_order: order.Order, count: int, first: int
) -> list[Any]:
    positions = share.positions(first, count)
    indices = in_order(positions % share.length)
    return maker.make(indices, positions, share.batch_size)
