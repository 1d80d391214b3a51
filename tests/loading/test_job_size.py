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


def test_jobs_shrink_when_work_stays_slow_and_not_when_one_is_held_up():
    sizer = job_size.Transformed()

    def batches_after(seconds):
        sizer.learn(8, 8000, seconds * job_size.TRANSFORMED_SECONDS)
        return next(sizer.counts(1000, 2, 2, job_size.MAX_SAMPLES))

    assert batches_after(0.49) == 8
    assert [batches_after(10) for _ in range(job_size.REMEMBERED_JOBS)] == [8] * (job_size.REMEMBERED_JOBS - 1) + [1]
