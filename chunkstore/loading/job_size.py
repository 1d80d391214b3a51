"""How many batches go in each job. Planning it and handing it between threads cost as much as a small batch does."""

from collections.abc import Iterator
from dataclasses import dataclass

from chunkstore.datasets import Costs

MAX_SAMPLES = 8192
READ_BYTES = 4 * 1024 * 1024  # From one store. Each further one adds to the planning, and so to the job.
MAX_READ_BYTES = 40 * 1024 * 1024
TRANSFORMED_BYTES = 16 * 1024 * 1024  # More, since there is more to plan.
TRANSFORMED_SECONDS = 0.1
REMEMBERED_JOBS = 8  # The quickest of them counts, since any may have been held up by other work on the machine.


def to_read(costs: Costs, batches: int, batch_size: int, workers: int, most_samples: int) -> Iterator[int]:
    """Each worker gets as many jobs, of about one size, so that all end together."""
    nbytes = min(READ_BYTES * (2 * costs.stores - 1), MAX_READ_BYTES)
    largest = max(1, min(most_samples, nbytes // costs.sample_bytes) // batch_size)
    jobs = min(batches, -(-batches // (largest * workers)) * workers)
    return (batches // jobs + (job < batches % jobs) for job in range(jobs))


@dataclass
class Transformed:
    """Learns from finished jobs, since nothing tells beforehand how much of a picture is read, or what it becomes."""

    _samples: int = 1
    _largest_sample: int = 1
    _rates: tuple[float, ...] = ()

    def learn(self, samples: int, nbytes: int, seconds: float) -> None:
        self._largest_sample = max(self._largest_sample, nbytes // samples)
        self._rates = (samples / max(seconds, 1e-6), *self._rates)[:REMEMBERED_JOBS]
        self._samples = min(TRANSFORMED_BYTES // self._largest_sample, int(max(self._rates) * TRANSFORMED_SECONDS))

    def counts(self, batches: int, batch_size: int, workers: int, most_samples: int) -> Iterator[int]:
        """The last jobs shrink, so that all workers end together."""
        while batches:
            count = max(1, min(min(self._samples, most_samples) // batch_size, batches // workers))
            batches -= count
            yield count
