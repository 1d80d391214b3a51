"""Detecting this process's rank and the world size, in distributed training."""

import os
import sys
from numbers import Integral
from typing import NamedTuple

from chunkstore.core import UsageError
from chunkstore.loading.samplers import Sampler

FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's step ids from here up are batch scripts and shells, of one task each.

# The innermost launcher comes first, since its processes inherit the variables of the one that started it.
LAUNCHERS = (
    ("Paddle's launcher", "PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("Horovod", "HOROVOD_RANK", "HOROVOD_SIZE"),
    ("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("the MPI launcher", "PMI_RANK", "PMI_SIZE"),
)


class RankInfo(NamedTuple):
    rank: int | None
    size: int
    source: str = ""


def _read_int(name: str) -> int | None:
    value = os.environ.get(name)
    if value and not value.strip().isdecimal():
        raise UsageError(f"the environment variable {name} is {value!r}, which is not a number")
    return int(value) if value else None


def _from_process_group() -> RankInfo | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return RankInfo(distributed.get_rank(), distributed.get_world_size(), "torch.distributed")
    return None


def _from_torchrun() -> RankInfo | None:
    size = _read_int("WORLD_SIZE")
    return RankInfo(_read_int("RANK"), size, "WORLD_SIZE") if size else None


def _from_jax() -> RankInfo | None:
    # Asking any sooner would start JAX's backends, after which it can no longer join the other processes.
    is_initialized = getattr(sys.modules.get("jax.distributed"), "is_initialized", None)
    if is_initialized is None or not is_initialized():
        return None
    return RankInfo(sys.modules["jax"].process_index(), sys.modules["jax"].process_count(), "JAX")


def _is_slurm_shell() -> bool:
    """Whether this runs in the terminal of `srun --pty`. Tasks started there inherit its variables, but not its tty."""
    if not os.environ.get("SLURM_PTY_PORT") or _read_int("SLURM_PROCID"):
        return False
    if (task := _read_int("SLURM_TASK_PID")) is None:
        return True
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return task != os.getpid()


def _from_launcher() -> RankInfo | None:
    for source, rank, size in LAUNCHERS:
        if os.environ.get(rank) and (count := _read_int(size)):
            return RankInfo(_read_int(rank), count, source)
    # An allocation's own shell has SLURM_NTASKS and SLURM_PROCID too, but no step.
    step = os.environ.get("SLURM_STEP_ID") or os.environ.get("SLURM_STEPID")
    if _is_slurm_shell() or (step is not None and not (step.isdecimal() and int(step) < FIRST_SPECIAL_STEP)):
        return None
    count = _read_int("SLURM_STEP_NUM_TASKS") or (_read_int("SLURM_NTASKS") if step else None)
    return RankInfo(_read_int("SLURM_PROCID"), count, "srun") if count and os.environ.get("SLURM_PROCID") else None


def _detect() -> RankInfo:
    return (
        _from_process_group() or _from_torchrun() or _from_jax() or _from_launcher() or RankInfo(_read_int("RANK"), 1)
    )


def count_launched() -> int:
    """How many ranks there are, whatever a loader was told."""
    return _detect().size


def _waits_for_lightning() -> bool:
    """Until `fit`, the processes that Lightning launches have no RANK, and the first of them believes itself alone."""
    return "NODE_RANK" in os.environ and not {"lightning", "pytorch_lightning"}.isdisjoint(sys.modules)


def _parse_rank(rank: object, size: object) -> tuple[int, int]:
    if not isinstance(size, Integral) or size < 1:
        raise UsageError(f'world_size must be "auto" or a positive integer, not {size!r}')
    if rank is None and size == 1:
        rank = 0
    if not isinstance(rank, Integral) or not 0 <= int(rank) < int(size):
        raise UsageError(f"with world_size={size}, rank must be from 0 to {int(size) - 1}, not {rank!r}")
    return int(rank), int(size)


class Ranks:
    """This process's rank and world size. A sampler splits the data itself, so with one the size is 1."""

    def __init__(self, rank: int | None, world_size: int | str | None, sampler: Sampler | None) -> None:
        self._sampler, self._is_default = sampler, world_size is None
        self._given: RankInfo | None = None
        self._detected: RankInfo | None = None
        if world_size is not None and world_size != "auto":
            self._given = RankInfo(*_parse_rank(rank, world_size), "world_size")
        elif rank is not None:
            if sampler is None:
                raise UsageError("rank needs a number for world_size")
            self._given = RankInfo(rank, 1)
        if self._is_default or sampler is not None:
            self.now()

    def now(self) -> tuple[int, int]:
        """The rank and the world size. A launcher may set them after the loader is built; once seen, they are kept."""
        found = self._given or _from_process_group() or self._detected or _detect()
        if self._sampler is not None:
            self._check_sampler(self._sampler, found)
            return found.rank or 0, 1
        if found.size > 1 and self._is_default:
            raise UsageError(
                f'{found.source} shows {found.size} ranks, so say how to split the data: world_size="auto" gives each '
                "rank its share, and world_size=1 gives each rank everything, which is what as_torch() needs"
            )
        if found.size == 1 or (found.rank is None and _waits_for_lightning()):
            return 0, 1
        if found.rank is None:
            raise UsageError(f"WORLD_SIZE is {found.size} but RANK is not set; pass rank and world_size")
        self._detected = found
        return _parse_rank(found.rank, found.size)

    def _check_sampler(self, sampler: Sampler, found: RankInfo) -> None:
        if found.size == 1 or sampler.is_distributed or (not self._is_default and sampler.fits_one_rank(found.size)):
            return
        raise UsageError(
            f"{found.source} shows {found.size} ranks, and nothing shows that the sampler splits the data among them; "
            'use shuffle or weights with world_size="auto", or a DistributedSampler. If it does split, pass rank '
            "without world_size; if each rank is to get all of it, pass world_size=1"
        )

    @property
    def rank(self) -> int:
        return self.now()[0]

    @property
    def size(self) -> int:
        return self.now()[1]
