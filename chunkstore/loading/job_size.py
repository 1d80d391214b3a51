"""How many batches go in each job. A job has a fixed overhead, so small batches are made several at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from chunkstore.core import Indices, StoreError, runs_within
from chunkstore.datasets import SampleSizes

MAX_SAMPLES = 8192
READ_BYTES = 4 * 1024 * 1024  # The size of a job without transforms, however many stores it reads.
TRANSFORMED_BYTES = 40 * 1024 * 1024  # With transforms there is more to plan. About one batch of ImageNet.
PROBED_SAMPLES = 8  # These are planned, but not fetched, to learn how much of a sample the transforms work on.
BUCKET_GROWTH = 3  # A job is planned once for each bucket in it, so it is up to this many times as large.
LEEWAY = 2  # A job is cut up if its samples are this many times as large as expected.


def plan_job_sizes(batches: int, most: int, workers: int) -> Iterator[int]:
    """The number of batches in each job. Workers get equally many jobs of about one size, so that all end together."""
    jobs = min(batches, -(-batches // (max(1, most) * workers)) * workers)
    return (batches // jobs + (job < batches % jobs) for job in range(jobs))


def split_if_large(
    count: int, batch_size: int, sizes: SampleSizes, expected: float, find_indices: Callable[[], Indices]
) -> list[int]:
    """Split a job of `count` batches if its samples far exceed `expected` bytes. Returns each part's batch count."""
    limit = int(max(TRANSFORMED_BYTES, LEEWAY * expected * batch_size * count))
    if count == 1 or sizes.largest * batch_size * count <= limit:
        return [count]
    try:
        found = np.resize(sizes.measure(find_indices()), (count, batch_size))
    except StoreError:  # The batch that has the sample will report it.
        return [1] * count
    return [run.stop - run.start for run in runs_within(found.sum(axis=1), limit)]
