"""How many batches go in each job. Planning it and handing it between threads cost as much as a small batch does."""

from collections.abc import Iterator

MAX_SAMPLES = 8192
READ_BYTES = 4 * 1024 * 1024  # From one store. Each further one adds to the planning, and so to the job.
MAX_READ_BYTES = 64 * 1024 * 1024
TRANSFORMED_BYTES = 16 * 1024 * 1024  # More, since there is more to plan.
PROBED_SAMPLES = 8  # These are planned, but not fetched, to learn how much of a sample the transforms work on.


def read_bytes(stores: int) -> int:
    return min(READ_BYTES * (2 * stores - 1), MAX_READ_BYTES)


def deal_batches(batches: int, most: int, workers: int) -> Iterator[int]:
    """The batches of each job. Each worker gets as many jobs, of about one size, so that all end together."""
    jobs = min(batches, -(-batches // (max(1, most) * workers)) * workers)
    return (batches // jobs + (job < batches % jobs) for job in range(jobs))
