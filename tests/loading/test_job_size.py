"""How an epoch's batches are dealt into jobs."""

import itertools

import pytest

from chunkstore.datasets import Costs
from chunkstore.loading import job_size


@pytest.mark.parametrize("stores", [1, 10])
def test_jobs_that_only_read_are_even_and_bounded(stores):
    costs = Costs(50_000, False, False, 2, True, stores)
    for batches, batch_size, workers in itertools.product([0, 1, 5, 40, 41], [1, 256, 5000], [1, 2, 16]):
        counts = list(job_size.to_read(costs, batches, batch_size, workers, job_size.MAX_SAMPLES))
        assert sum(counts) == batches and all(counts)
        assert len(counts) % workers == 0 or set(counts) == {1}
        assert all(count - min(counts) <= 1 for count in counts)
        assert all(count == 1 or count * batch_size * 50_000 <= job_size.MAX_READ_BYTES for count in counts)
