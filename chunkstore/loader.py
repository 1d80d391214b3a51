"""`Loader`, the public class that streams batches. The work is done by a `loading.Stream`."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from chunkstore.core import Array, UsageError, itemize, printable
from chunkstore.datasets import Dataset, FieldChoice, SplitChoice, contents, narrow, refuse_mixed_splits
from chunkstore.integrations import make_converter, make_tf_dataset, make_torch_loader
from chunkstore.io import PathLike
from chunkstore.loading import (
    BatchIterator,
    Buckets,
    Ranks,
    Recipe,
    Sampler,
    Sampling,
    Stream,
    WorkerOptions,
    arguments,
    profile,
)
from chunkstore.transforms import Ragged, Transform

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_DEFAULT_WORKERS = 16  # Beyond this, threads mostly wait for the GIL.


class Loader:
    """Streams batches from a `Dataset`, or from the store at a path.

    Each `iter()` begins the next epoch. Arguments shared with torch's
    `DataLoader` mean what they mean there, except that workers are threads.

    Args:
        dataset_or_path: A `Dataset`, or a store's path or address.
        batch_size: Samples in a batch, on this rank. None gives single
            samples.
        shuffle: True for a new permutation each epoch; "block" to mix whole
            blocks, which is faster where seeks are slow.
        seed: With the epoch, it fixes the order and the random transforms.
            None uses 0, and starts after the last epoch that an equivalent
            loader has run in this process, so that no order repeats.
        drop_last: Leave out a last batch that is not full.
        fields: The names to read, or a map from new name to stored name.
        preload: Hold the decompressed arrays in RAM.
        transforms: Built-in ones, and any `f(sample, rng) -> sample`.
        ragged: For fields whose shapes differ: "error", "list", "pad", or a
            map of those by field.
        collate_fn: Makes a batch of a list of samples.
        as_tuple: Give tuples in the order of `fields`, or else of the
            `Dataset`'s, instead of dicts. A field with named views gives one
            item for each name.
        to: "numpy", "torch", "tensorflow", "jax" or "paddle".
        device: Where the framework's tensors go, such as "cuda".
        weights: One for each sample, to draw with replacement; or the name
            of a field, to draw each of its classes equally often.
        sampler: Gives the indices, in place of `shuffle`.
        batch_sampler: Gives a list of indices for each batch.
        rank: This process's number, with a number for `world_size`.
        world_size: How many processes share an epoch; "auto" asks the
            launcher, and 1 gives every process everything.
        even_batches: True gives ranks equally many samples, by repeating or
            trimming, and False never repeats one. None is True with
            `shuffle`, `weights` or `drop_last`, and otherwise gives each
            sample once, in equally many batches.
        num_workers: None for one a core, up to 16; 0 works in the calling
            thread.
        prefetch_factor: Jobs, of one or more batches, queued for each worker.
        pin_memory: Pin torch's tensors, for faster copies to a GPU.
        timeout: Seconds to wait for a batch; 0 waits for ever.
        worker_init_fn: Called in each worker, with its number.
        persistent_workers: Keep the workers between epochs.
        verify: When raw chunks are checked against their checksums: None,
            the first time that each is read; True, always; False, never.
            Compressed and encoded data is always checked.
        processes: Run your own transforms and `collate_fn` in worker
            processes, which helps if they hold the GIL.
        fill: What `ragged="pad"` pads images with: a number, or a map by
            field such as `{"mask": 255}`.
        split: Keep only the samples whose field `split` has this value, or
            one in a list. "all" lets `shuffle` and `weights` mix every split.
        buckets: Sizes as `(height, width)`. A sample belongs to the one
            nearest its image in aspect ratio, and each batch comes from
            one. `FitBucket` brings images to that size.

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
        seed: int | None = None,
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
        even_batches: bool | None = None,
        num_workers: int | None = None,
        prefetch_factor: int | None = 2,
        pin_memory: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
        verify: bool | None = None,
        processes: bool = False,
        fill: float | Mapping[str, float] | None = None,
        split: SplitChoice | None = None,
        buckets: Sequence[Sequence[int]] | None = None,
    ) -> None:
        arguments.check_order(batch_size, shuffle, drop_last, weights, sampler, batch_sampler, even_batches)
        arguments.check_workers(num_workers, prefetch_factor, timeout, persistent_workers, processes)
        arguments.check_batches(ragged, collate_fn, batch_size is not None, fill)
        if as_tuple and fields is None and not isinstance(dataset_or_path, Dataset):
            raise UsageError('as_tuple needs the order of the fields, as in fields=["image", "label"]')
        if buckets is not None:
            arguments.check_buckets(batch_size, shuffle, sampler, batch_sampler)
        converter = make_converter(to, device, pin_memory)

        dataset = narrow(dataset_or_path, fields, preload, split)
        view, pipeline = contents(dataset)
        if verify and not view.costs.has_checksums:
            raise UsageError(f"{view.name} was written by another tool, and has no checksums for verify to check")
        pipeline = pipeline.then(transforms or ())
        pipeline.check_fields(view.fields)
        recipe = Recipe(
            pipeline=pipeline,
            verify=verify,
            ragged=ragged,
            fill=fill,
            collate_fn=collate_fn,
            tuple_of=list(view.fields if fields is None else fields) if as_tuple else None,
            batched=batch_size is not None,
            converter=converter,
        )

        batch_size = None if batch_size is None or batch_sampler is not None else int(batch_size)
        user_sampler = None
        if (source := batch_sampler if sampler is None else sampler) is not None:
            user_sampler = Sampler(source, None if sampler is None else batch_size or 1, drop_last, view.length)
            user_sampler.refuse_mixed_splits(view)
        if isinstance(weights, str):
            labelled = dataset if weights in view.fields else narrow(dataset_or_path, [weights], False, split)
            weights = arguments.balance_classes(labelled, weights)
        totals = None if weights is None else arguments.accumulate_weights(weights, view.length)
        if weights is not None:
            refuse_mixed_splits(view.subset(np.flatnonzero(weights)), "weights")
        elif shuffle:
            refuse_mixed_splits(view, "shuffle")
        blocks = view.blocks() if shuffle == "block" else None
        if blocks and blocks.sorted_by:
            warnings.warn(
                f'{view.name} is sorted by {blocks.sorted_by!r}, so with shuffle="block" a batch holds few '
                "classes; make a mixed store with `chunkstore convert --shuffle SEED`",
                stacklevel=2,
            )
        grouped = None if buckets is None else Buckets.of(view, buckets, totals)
        if grouped and drop_last:
            grouped.warn_if_dropped(batch_size or 1)
        sampling = Sampling(batch_size, bool(shuffle), blocks, totals, user_sampler, drop_last, even_batches, grouped)

        count = min(view.costs.thread_count, MAX_DEFAULT_WORKERS) if num_workers is None else int(num_workers)
        ahead = count * (prefetch_factor or 2)
        options = WorkerOptions(count, ahead, timeout, worker_init_fn, persistent_workers, processes)
        seed = None if seed is None else arguments.parse_integer("seed", seed, None)
        self._stream = Stream(dataset, recipe, sampling, Ranks(rank, world_size, user_sampler), options, seed)

    def __repr__(self) -> str:
        stream = self._stream
        sampling, options, cursor = stream.sampling, stream.options, stream.cursor
        batches = f"batches of {sampling.batch_size or 'any size'}" if stream.recipe.batched else "single samples"
        orders = {
            "by a sampler": sampling.sampler,
            "by weights": sampling.cumulative_weights,
            "shuffled by block": sampling.blocks,
            "shuffled": sampling.shuffle or None,
        }
        order = next((name for name, each in orders.items() if each is not None), "in order")
        order += f", in {len(sampling.buckets.sizes)} buckets" if sampling.buckets else ""
        parts = [
            f"{stream.view.name}: {stream.view.describe()}",
            f"{batches}, {order}, seed {cursor.seed}, epoch {cursor.start.epoch}, {options.describe()}",
            f"fields {itemize(stream.view.fields, 12)}",
        ]
        if steps := [getattr(each, "__name__", type(each).__name__) for each in stream.recipe.pipeline.transforms]:
            parts.append(f"transforms {itemize(steps, 12)}")
        return f"<chunkstore.Loader {printable('; '.join(parts))}>"

    @property
    def dataset(self) -> Dataset:
        """The samples that it reads, after `fields` and `split`."""
        return self._stream.dataset

    @property
    def batch_size(self) -> int | None:
        """Samples in a batch, on this rank. None with a `batch_sampler`."""
        return self._stream.sampling.batch_size

    @property
    def batch_sampler(self) -> Any:
        """The `batch_sampler` that was passed, or None."""
        user_sampler = self._stream.sampling.sampler
        return user_sampler.source if user_sampler is not None and user_sampler.batch_size is None else None

    @property
    def sampler(self) -> NoReturn:
        """Always raises `AttributeError`. Wrap `as_torch()` instead."""
        raise AttributeError("a Loader has no sampler to wrap; pass loader.as_torch(), which is a torch DataLoader")

    def __len__(self) -> int:
        """The number of batches that this rank gets in a whole epoch."""
        return len(self._stream)

    def __iter__(self) -> Iterator[Any]:
        return BatchIterator(self._stream, self._stream.recipe)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next iteration, and that of any sampler.

        Args:
            epoch: Counted from 0. A position just restored in that epoch is
                kept.
        """
        self._stream.cursor.set_epoch(arguments.parse_integer("epoch", epoch, 0))
        if (sampler := self._stream.sampling.sampler) is not None:
            sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was yielded, as a JSON dict.

        It is the same on every rank.

        >>> loader = chunkstore.Loader("cells.h5", 8, shuffle=True)
        >>> first = next(iter(loader))
        >>> restored = chunkstore.Loader("cells.h5", 8, shuffle=True)
        >>> restored.load_state_dict(loader.state_dict())
        >>> sum(1 for batch in restored)
        2
        """
        # Under a trainer this is safe, since the trainer sets the sampler's epoch again on resuming.
        if self._stream.sampling.sampler is not None and not self._stream.cursor.is_managed:
            raise UsageError(
                "a sampler keeps its own order, which the loader cannot save; use shuffle, weights or subset"
            )
        return self._stream.cursor.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved position, without reading the earlier samples.

        Args:
            state: From `state_dict`. Its seed replaces the loader's.
        """
        self._stream.cursor.restore(state)

    def preview(self, count: int = 16) -> "Image":
        """A Pillow image of the coming epoch's first samples, with their labels.

        They are shown as the transforms leave them, but with `Normalize`
        undone. The loader's position does not change.

        Args:
            count: How many samples. Each view of one gets a cell, and a volume
                gets three.

        >>> crop = chunkstore.transforms.RandomCrop(32)
        >>> loader = chunkstore.Loader("cells.h5", 8, True, transforms=[crop])
        >>> loader.preview().save("crops.png")
        """
        from chunkstore.previews import draw_samples  # Here, so that training need not import Pillow.

        stream = self._stream
        samples = stream.peek(arguments.parse_integer("count", count, 1))
        return draw_samples(samples, stream.view.fields, stream.recipe.pipeline.transforms)

    def profile(self, batches: int = 20) -> dict[str, float]:
        """Print, and return, the milliseconds that a batch takes in each stage.

        It also prints the rate with the workers, the stage that limits it, and
        what to try. The loader's position does not change.

        Args:
            batches: The least number of batches to time.

        >>> loader = chunkstore.Loader("cells.h5", 8)
        >>> stages = loader.profile()  # doctest: +ELLIPSIS
        Milliseconds a batch...
        >>> list(stages)
        ['read', 'collate', 'convert']
        """
        return profile(self._stream, arguments.parse_integer("batches", batches, 1))

    def as_torch(self) -> Any:
        """A `torch.utils.data.DataLoader` of this loader's batches, as tensors.

        Each pass is an epoch. Ranks, padding and skipping are left to whatever
        wraps it: Accelerate, Hugging Face's Trainer or Fabric.
        """
        return make_torch_loader(self._stream)

    def as_tf_dataset(self) -> Any:
        """A `tf.data.Dataset` of this loader's batches, with its signature.

        Each pass is an epoch. Text arrives as `tf.string`, and so does JSON,
        serialised.
        """
        return make_tf_dataset(self._stream)
