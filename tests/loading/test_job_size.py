"""How an epoch's batches are dealt into jobs."""

import itertools
import tracemalloc

import numpy as np
import pytest
from samples import write

import chunkstore
from chunkstore import Loader
from chunkstore.loading import job_size
from chunkstore.transforms import RandomFlip, Resize


def test_jobs_are_even_and_bounded():
    for batches, most, workers in itertools.product([0, 1, 5, 40, 41], [0, 1, 3, 5000], [1, 2, 16]):
        counts = list(job_size.plan_job_sizes(batches, most, workers))
        assert sum(counts) == batches and all(1 <= count <= max(1, most) for count in counts)
        assert len(counts) % workers == 0 or set(counts) == {1}
        assert all(count - min(counts) <= 1 for count in counts)


@pytest.mark.parametrize(("stored", "size"), [(4, 512), (512, 4)])
def test_memory_stays_bounded_whether_transforms_grow_or_shrink_samples(tmp_path, stored, size):
    path = write(tmp_path / "store.h5", {"image": np.zeros((4, stored, stored), np.float32)}, compression="lz4")
    loader = Loader(chunkstore.open(path).repeat(150), 2, transforms=[Resize(size)], num_workers=0)
    tracemalloc.start()
    try:
        assert sum(len(batch["image"]) for batch in loader) == 600
        assert tracemalloc.get_traced_memory()[1] < 100e6  # Two jobs of 40 MiB, of the 629 MB that pass through.
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("steps", [[], [RandomFlip()]])
def test_memory_stays_bounded_in_a_run_of_large_images_among_small_ones(tmp_path, steps):
    small, large = {"image": np.zeros((4, 4), np.uint8)}, {"image": np.zeros((2000, 2000), np.uint8)}
    fields = {"image": chunkstore.Field("uint8", (None, None))}
    path = write(tmp_path / "store.h5", [small] * 300 + [large], fields, compression="lz4")
    dataset = chunkstore.open(path).subset([0] * 1500 + [300] * 300 + [0] * 1500)
    loader = Loader(dataset, 2, transforms=steps, num_workers=0)
    tracemalloc.start()
    try:
        assert sum(len(batch["image"]) for batch in loader) == 3300
        assert tracemalloc.get_traced_memory()[1] < 500e6  # Jobs and spare buffers. The large ones take 1,200 MB.
    finally:
        tracemalloc.stop()
