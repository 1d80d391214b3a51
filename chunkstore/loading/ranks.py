"""Which of several processes this is."""

import os
import sys
import warnings
from numbers import Integral
from typing import NamedTuple

from chunkstore.core import UsageError

ADVICE = (
    'world_size="auto" gives each rank its share, and world_size=1 gives each rank everything, which is what '
    "as_torch() needs"
)
FIRST_SPECIAL_STEP = 0xFFFFFFF0  # From here on, Slurm numbers batch scripts and interactive shells, which are one task.

# The innermost launcher comes first, since its processes inherit the variables of the one that started it.
LAUNCHERS = (
    ("Paddle's launcher", "PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("the MPI launcher", "PMI_RANK", "PMI_SIZE"),
)


class Found(NamedTuple):
    rank: int | None
    size: int
    source: str = ""


def _number(name: str) -> int | None:
    value = os.environ.get(name)
    if value and not value.strip().isdecimal():
        raise UsageError(f"the environment variable {name} is {value!r}, which is not a number")
    return int(value) if value else None


def _from_process_group() -> Found | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return Found(distributed.get_rank(), distributed.get_world_size(), "torch.distributed")
    return None


def _from_torchrun() -> Found | None:
    size = _number("WORLD_SIZE")
    return Found(_number("RANK"), size, "WORLD_SIZE") if size else None


def _from_jax() -> Found | None:
    # Asking any sooner would start JAX's backends, after which it can no longer join the other processes.
    is_initialized = getattr(sys.modules.get("jax.distributed"), "is_initialized", None)
    if is_initialized is None or not is_initialized():
        return None
    return Found(sys.modules["jax"].process_index(), sys.modules["jax"].process_count(), "JAX")


def _from_launcher() -> Found | None:
    for source, rank, size in LAUNCHERS:
        if os.environ.get(rank) and (count := _number(size)):
            return Found(_number(rank), count, source)
    # An allocation's own shell has SLURM_NTASKS and SLURM_PROCID too, but no step.
    step = os.environ.get("SLURM_STEP_ID") or os.environ.get("SLURM_STEPID")
    if step is not None and not (step.isdecimal() and int(step) < FIRST_SPECIAL_STEP):
        return None
    count = _number("SLURM_STEP_NUM_TASKS") or (_number("SLURM_NTASKS") if step else None)
    return Found(_number("SLURM_PROCID"), count, "srun") if count and os.environ.get("SLURM_PROCID") else None


def _detected() -> Found:
    return _from_process_group() or _from_torchrun() or _from_jax() or _from_launcher() or Found(_number("RANK"), 1)


def _waits_for_lightning() -> bool:
    """Until `fit`, the processes that Lightning starts have no RANK, and the first of them believes itself alone."""
    return "NODE_RANK" in os.environ and not {"lightning", "pytorch_lightning"}.isdisjoint(sys.modules)


def _checked(rank: object, size: object) -> tuple[int, int]:
    if not isinstance(size, Integral) or size < 1:
        raise UsageError(f'world_size must be "auto" or a positive integer, not {size!r}')
    if rank is None and size == 1:
        rank = 0
    if not isinstance(rank, Integral) or not 0 <= int(rank) < int(size):
        raise UsageError(f"with world_size={size}, rank must be from 0 to {int(size) - 1}, not {rank!r}")
    return int(rank), int(size)


class Ranks:
    """A sampler does its own splitting, so with one only the rank matters, for the transforms' randomness."""

    def __init__(self, rank: int | None, world_size: int | str | None, has_sampler: bool) -> None:
        self._has_sampler = has_sampler
        self._is_unsaid = world_size is None and not has_sampler
        self._given: tuple[int, int] | None = None
        self._several: Found | None = None
        if world_size is not None and world_size != "auto":
            rank, size = _checked(rank, world_size)
            self._given = rank, 1 if has_sampler else size
        elif rank is not None:
            if not has_sampler:
                raise UsageError("rank needs a number for world_size")
            self._given = rank, 1
        elif self._is_unsaid:
            self._given = 0, 1
            if (found := _from_process_group() or _from_torchrun()) and found.size > 1:
                raise UsageError(f"this is one of {found.size} ranks, so say how to split the data: {ADVICE}")
            self.warn_if_unsplit(stacklevel=4)

    def warn_if_unsplit(self, stacklevel: int) -> None:
        if self._is_unsaid and (found := _detected()).size > 1:
            self._is_unsaid = False
            warnings.warn(
                f"{found.source} shows {found.size} ranks, and each gets every sample, since the Loader has no "
                f"world_size; {ADVICE}",
                stacklevel=stacklevel,
            )

    def now(self) -> tuple[int, int]:
        """The rank and the world size. Ranks may appear after a loader is built, and then they stay."""
        if self._given is not None:
            return self._given
        found = _from_process_group() or self._several or _detected()
        if self._has_sampler:
            return found.rank or 0, 1
        if found.size == 1 or (found.rank is None and _waits_for_lightning()):
            return 0, 1
        if found.rank is None:
            raise UsageError(f"WORLD_SIZE is {found.size} but RANK is not set; pass rank and world_size")
        self._several = found
        return _checked(found.rank, found.size)

    @property
    def rank(self) -> int:
        return self.now()[0]

    @property
    def size(self) -> int:
        return self.now()[1]
