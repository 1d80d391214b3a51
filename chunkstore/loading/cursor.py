"""Where a loader is: an epoch, and a position in it."""

from collections.abc import Mapping
from typing import Any

from chunkstore.core import DataError, UsageError

STATE_VERSION = 1


class Cursor:
    def __init__(self, seed: int, length: int, world_size: int) -> None:
        self.seed, self._length, self._world_size = seed, length, world_size
        self.epoch = 0
        self.start = 0  # Where the present pass began, or the next will.
        self._position = 0  # Samples handed over, on all ranks together.
        self._is_chosen = True  # Whether the next pass begins here, instead of moving on.
        self._is_finished = False
        self._pass = 0

    def begin(self) -> int:
        """Move to where a new pass begins. Returns its number, for `advance`."""
        # With several ranks an abandoned pass is repeated, so that a peek on one rank cannot part it from the others.
        if not self._is_chosen and (self._world_size == 1 or self._is_finished):
            self.epoch, self.start = self.epoch + 1, 0
        self._choose(self.epoch, self.start)
        self._is_chosen = False
        return self._pass

    def advance(self, number: int, position: int, is_last: bool, is_exhausted: bool) -> None:
        if number != self._pass:  # An older iterator, which no longer speaks for the loader.
            return
        self._position, self._is_finished = position, is_last
        if is_exhausted:
            self._choose(self.epoch + 1, 0)

    def _choose(self, epoch: int, position: int) -> None:
        self.epoch, self.start, self._position = epoch, position, position
        self._is_chosen, self._is_finished = True, False
        self._pass += 1

    def set_epoch(self, epoch: int) -> None:
        # A restored position lasts until its epoch is over, even past a peek.
        keeps = epoch == self.epoch and not self._is_finished and (self._is_chosen or self._world_size > 1)
        self._choose(epoch, self.start if keeps else 0)

    def state(self, fingerprint: Mapping[str, str]) -> dict[str, Any]:
        return {
            "version": STATE_VERSION,
            "seed": self.seed,
            "epoch": self.epoch,
            "position": self._position,
            "world_size": self._world_size,
            "fingerprint": dict(fingerprint),
        }

    def restore(self, state: Mapping[str, Any], fingerprint: Mapping[str, str], by_block: bool) -> None:
        version = state.get("version") if isinstance(state, Mapping) else None
        if isinstance(version, int) and version > STATE_VERSION:
            raise DataError(f"the state has version {version}, and this chunkstore reads {STATE_VERSION}; upgrade it")
        numbers = ("version", "seed", "epoch", "position", "world_size")
        if (
            version is None
            or any(type(state.get(key)) is not int for key in numbers)
            or not isinstance(state.get("fingerprint"), Mapping)
        ):
            raise UsageError("this is not a state from Loader.state_dict()")
        if changed := [part for part, value in fingerprint.items() if state["fingerprint"].get(part) != value]:
            raise DataError(
                f"the state was saved with another {' and '.join(changed)}, so its position means nothing here; "
                "use set_epoch to begin a whole epoch"
            )
        if state["epoch"] < 0 or not 0 <= state["position"] <= self._length:
            raise DataError(
                f"the state is at epoch {state['epoch']}, position {state['position']}, which does not exist"
            )
        if by_block and 0 < state["position"] < self._length and state["world_size"] != self._world_size:
            raise DataError(
                f'in the middle of an epoch, shuffle="block" resumes only with the world size that it had, '
                f"{state['world_size']}; use set_epoch to begin a whole epoch"
            )
        self.seed = state["seed"]
        self._choose(state["epoch"], state["position"])
