"""How many samples go in one job. Planning it and handing it between threads cost as much as a small batch does."""

from dataclasses import dataclass

from chunkstore.datasets import Costs

MAX_SAMPLES = 8192
READ_BYTES = 4 * 1024 * 1024  # From one store. Each further one adds to the planning, and so to the job.
MAX_READ_BYTES = 40 * 1024 * 1024
TRANSFORMED_BYTES = 16 * 1024 * 1024  # More, since there is more to plan.
TRANSFORMED_SECONDS = 0.03


def to_read(costs: Costs) -> int:
    return min(MAX_SAMPLES, min(READ_BYTES * (2 * costs.stores - 1), MAX_READ_BYTES) // costs.sample_bytes)


@dataclass
class Transformed:
    """Learns from finished jobs, since nothing tells beforehand how much of a picture is read, or what it becomes."""

    samples: int = 1
    _largest_sample: int = 1

    def learn(self, samples: int, nbytes: int, seconds: float) -> None:
        self._largest_sample = max(self._largest_sample, nbytes // samples)
        in_time = int(samples * TRANSFORMED_SECONDS / max(seconds, 1e-6))
        self.samples = min(MAX_SAMPLES, TRANSFORMED_BYTES // self._largest_sample, in_time)
