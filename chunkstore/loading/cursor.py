"""A loader's position: an epoch, and an offset in it. A pass is one `iter(loader)`, which may stop early."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from chunkstore.core import DataError, UsageError
from chunkstore.loading.ranks import Ranks
from chunkstore.loading.samplers import Checksum

STATE_VERSION = 1
PEEK_BATCHES = 2  # A pass that stops within this many batches counts as a peek at the data, and not as an epoch.
ADVICE = "with several ranks, call loader.set_epoch(epoch) before each pass"
RAN_BEFORE = f"a loader like this one has run before, and the ranks may have counted its epochs differently; {ADVICE}"

# Where the next loader without a seed begins, by its fingerprint and rank.
_next_epochs: dict[tuple[object, ...], int] = {}


class EpochPosition(NamedTuple):
    epoch: int
    offset: int = 0  # Samples yielded on all ranks together. With a sampler, batches.
    checksum: Checksum | None = None
    taken: tuple[int, ...] | None = None  # With buckets, the samples yielded from each.


class Cursor:
    """Decides where each pass begins, and saves and restores that. `length` is None with a sampler."""

    def __init__(
        self, seed: int | None, length: int | None, ranks: Ranks, fingerprint: Mapping[str, str], is_shuffled: bool
    ) -> None:
        self.seed, self._has_seed = seed or 0, seed is not None
        self._length, self._ranks, self._fingerprint, self._is_shuffled = length, ranks, fingerprint, is_shuffled
        self.is_managed = False  # Whether a trainer chooses every epoch, even after it has called `iter()`.
        self.next_epoch = 0  # The one after the last that this loader has run.
        self.pass_number = -1  # 0 until the first pass or choice.
        self.choose(EpochPosition(0))

    def choose(self, start: EpochPosition, is_explicit: bool = False) -> None:
        self.start = start  # Where the present pass began, or the next will.
        self.is_explicit = is_explicit  # Whether the user set or restored `start`, and nothing is read since.
        self.batches: int | None = None  # Yielded in the present pass. None before it begins.
        self._reached: EpochPosition | None = start  # None under `as_torch`, where only the wrapper knows.
        self._is_finished = False
        self.pass_number += 1

    def _history_key(self) -> tuple[object, ...]:
        return *self._fingerprint.values(), *self._ranks.now()

    @property
    def inherited_epoch(self) -> int:
        """The first epoch of a new loader without a seed: after those of equivalent loaders, so no order repeats."""
        return 0 if self._has_seed or self.pass_number else _next_epochs.get(self._history_key(), 0)

    def record_run(self, epoch: int) -> None:
        self.next_epoch = max(self.next_epoch, epoch + 1)
        if not self._has_seed:
            key = self._history_key()
            _next_epochs[key] = max(_next_epochs.get(key, 0), epoch + 1)

    @property
    def refusal(self) -> str | None:
        """Why no pass may begin, or None. Ranks that each guessed the next epoch could disagree."""
        if self._ranks.size == 1 or not self._is_shuffled:
            return None
        if self.inherited_epoch:
            return RAN_BEFORE
        if (self.batches or 0) > PEEK_BATCHES and not self._is_finished:
            return f"epoch {self.start.epoch} was left after {self.batches} batches, and would repeat them; {ADVICE}"
        return None

    def _keeps_start(self) -> bool:
        """Whether the next pass begins where this one did. After a peek, a rank must not get ahead of the others."""
        if self.batches is None or self.is_explicit:
            return True
        return not self._is_finished and (self._ranks.size > 1 or (self.is_managed and self.batches <= PEEK_BATCHES))

    @property
    def next_start(self) -> EpochPosition:
        if epoch := self.inherited_epoch:
            return EpochPosition(epoch)
        return self.start if self._keeps_start() else EpochPosition(self.start.epoch + 1)

    def begin(self) -> int:
        """Move to where a new pass begins. Returns its number, for `advance`."""
        if refusal := self.refusal:
            raise UsageError(refusal)
        self.choose(self.next_start, self.is_explicit)
        self.batches = 0
        return self.pass_number

    def begin_untracked(self) -> None:
        """Begin a pass whose progress only the caller knows."""
        self.begin()
        self.is_explicit, self._reached = False, None

    def advance(self, number: int, batches: int, reached: EpochPosition, is_last: bool) -> None:
        if number == self.pass_number:  # An older iterator must not move the cursor.
            self._reached = reached
            self.batches, self._is_finished, self.is_explicit = batches, is_last, False
            if batches == PEEK_BATCHES + 1:
                self.record_run(self.start.epoch)

    def end(self, number: int) -> None:
        if number == self.pass_number:
            self.record_run(self.start.epoch)
            self.choose(EpochPosition(self.start.epoch + 1))

    def set_epoch(self, epoch: int) -> None:
        # A restored position lasts until its epoch is over.
        self.choose(self.start if epoch == self.start.epoch and self._keeps_start() else EpochPosition(epoch), True)

    def state(self) -> dict[str, Any]:
        if (reached := self._reached) is None:
            raise UsageError(
                "the loader cannot tell how far a pass over as_torch() has come; save the epoch and the number of "
                "batches, and resume with set_epoch and the trainer's own skipping"
            )
        lists = {"sampled": reached.checksum, "taken": reached.taken}
        return {
            "version": STATE_VERSION,
            "seed": self.seed,
            "epoch": self.inherited_epoch or reached.epoch,
            "position": reached.offset,
            "world_size": self._ranks.size,
            "fingerprint": dict(self._fingerprint),
        } | {key: list(numbers) for key, numbers in lists.items() if numbers is not None}

    def restore(self, state: Mapping[str, Any]) -> None:
        version = state.get("version") if isinstance(state, Mapping) else None
        if isinstance(version, int) and version > STATE_VERSION:
            raise DataError(f"the state has version {version}, and this chunkstore reads {STATE_VERSION}; upgrade it")
        numbers = ("version", "seed", "epoch", "position", "world_size")
        if (
            version is None
            or any(type(state.get(key)) is not int for key in numbers)
            or not isinstance(state.get("fingerprint"), Mapping)
            or not (isinstance(sampled := state.get("sampled", (0, 0)), list | tuple) and len(sampled) == 2)
            or not (isinstance(taken := state.get("taken", ()), list | tuple) and {*map(type, taken)} <= {int})
        ):
            raise UsageError("this is not a state from Loader.state_dict()")
        saved, own = state["fingerprint"], self._fingerprint
        if changed := [part for part in {**own, "buckets": ""} if saved.get(part) != own.get(part)]:
            raise DataError(
                f"the state was saved with another {' and '.join(changed)}, so its position means nothing here; "
                "use set_epoch to begin a whole epoch"
            )
        epoch, position = state["epoch"], state["position"]
        if epoch < 0 or position < 0 or (self._length is not None and position > self._length):
            raise DataError(f"the state is at epoch {epoch}, position {position}, which does not exist")
        by_block = own["shuffle"].startswith("block")
        if by_block and position not in (0, self._length) and state["world_size"] != self._ranks.size:
            raise DataError(
                f'in the middle of an epoch, shuffle="block" resumes only with the world size that it had, '
                f"{state['world_size']}; use set_epoch to begin a whole epoch"
            )
        self.seed = state["seed"]
        checksum = (sampled[0], sampled[1]) if "sampled" in state else None
        self.choose(EpochPosition(epoch, position, checksum, tuple(taken) or None), True)
