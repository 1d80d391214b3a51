"""Which of several processes this is."""

import os
import sys
from numbers import Integral

from chunkstore.core import UsageError


def _from_environment(name: str) -> int | None:
    value = os.environ.get(name)
    if value and not value.strip().isdecimal():
        raise UsageError(f"the environment variable {name} is {value!r}, which is not a number")
    return int(value) if value else None


def _detected() -> tuple[int | None, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return _from_environment("RANK"), _from_environment("WORLD_SIZE") or 1


def resolve(rank: int | None, world_size: int | str | None, has_sampler: bool) -> tuple[int, int]:
    """A sampler does its own splitting, so with one only the rank matters, for the transforms' randomness."""
    if world_size is None or world_size == "auto":
        found_rank, found_size = _detected()
        if has_sampler:
            return (found_rank or 0) if rank is None else rank, 1
        if rank is not None:
            raise UsageError("rank needs a number for world_size")
        if found_size == 1:
            return 0, 1
        if world_size is None:
            raise UsageError(
                f'this is one of {found_size} ranks, so say how to split the data: world_size="auto" gives each rank '
                "its share, and world_size=1 gives each rank everything"
            )
        if found_rank is None:
            raise UsageError(f"WORLD_SIZE is {found_size} but RANK is not set; pass rank and world_size")
        rank, world_size = found_rank, found_size
    if not isinstance(world_size, Integral) or world_size < 1:
        raise UsageError(f'world_size must be "auto" or a positive integer, not {world_size!r}')
    if rank is None and world_size == 1:
        rank = 0
    if not isinstance(rank, Integral) or not 0 <= rank < int(world_size):
        raise UsageError(f"with world_size={world_size}, rank must be from 0 to {int(world_size) - 1}, not {rank!r}")
    return int(rank), 1 if has_sampler else int(world_size)
