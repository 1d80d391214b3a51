"""Where a loader is: an epoch, and a position in it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from chunkstore.core import DataError, UsageError
from chunkstore.loading.ranks import Ranks
from chunkstore.loading.samplers import Mark

STATE_VERSION = 1


@dataclass(frozen=True)
class Place:
    epoch: int
    start: int = 0
    is_given: bool = False  # By `set_epoch` or a state, with nothing read since. That outranks a trainer's count.
    mark: Mark | None = None


class Cursor:
    """Positions count the samples handed over on all ranks together or, if `length` is None, a sampler's batches."""

    def __init__(self, seed: int, length: int | None, ranks: Ranks) -> None:
        self.seed, self._length, self._ranks = seed, length, ranks
        self.pass_number = 0
        self.choose(Place(0))

    def choose(self, place: Place) -> None:
        self.place = place  # Where the present pass began, or the next will.
        self._position, self._mark = place.start, place.mark
        self._is_chosen = True  # Whether the next pass begins here, instead of moving on.
        self.is_held = False  # Whether every pass does so, until one is read.
        self._is_finished = self._is_lent = False
        self.pass_number += 1

    def begin(self) -> int:
        """Move to where a new pass begins. Returns its number, for `advance`."""
        place, is_held = self.place, self.is_held
        # With several ranks an abandoned pass is repeated, so that a peek on one rank cannot part it from the others.
        if not self._is_chosen and not is_held and (self._ranks.size == 1 or self._is_finished):
            place = Place(place.epoch + 1, is_given=place.is_given)
        self.choose(place)
        self._is_chosen, self.is_held = False, is_held
        return self.pass_number

    def lend(self) -> None:
        """Begin a pass whose progress only the wrapper of `as_torch` knows."""
        self.begin()
        self.place, self.is_held, self._is_lent = replace(self.place, is_given=False), False, True

    def advance(self, number: int, position: int, is_last: bool, mark: Mark | None = None) -> None:
        if number == self.pass_number:  # An older iterator no longer speaks for the loader.
            self._position, self._is_finished, self._mark, self.is_held = position, is_last, mark, False
            if self.place.is_given:
                self.place = replace(self.place, is_given=False)

    def end(self, number: int) -> None:
        if number == self.pass_number:
            self.choose(Place(self.place.epoch + 1))

    def set_epoch(self, epoch: int) -> None:
        # A restored position lasts until its epoch is over, even past a peek.
        lasts = not self._is_finished and (self._is_chosen or self.is_held or self._ranks.size > 1)
        self.choose(replace(self.place if lasts and epoch == self.place.epoch else Place(epoch), is_given=True))

    def follow(self, count: int, origin: int) -> int:
        """Go to the epoch that a trainer calls `count`, if its 0 is `origin`. Returns the origin from now on."""
        if self.place.is_given:
            return self.place.epoch - count
        self.choose(Place(max(0, origin + count)))
        return origin

    def state(self, fingerprint: Mapping[str, str]) -> dict[str, Any]:
        if self._is_lent:
            raise UsageError(
                "the loader cannot tell how far a pass over as_torch() has come; save the epoch and the number of "
                "batches, and resume with set_epoch and the trainer's own skipping"
            )
        return {
            "version": STATE_VERSION,
            "seed": self.seed,
            "epoch": self.place.epoch,
            "position": self._position,
            "world_size": self._ranks.size,
            "fingerprint": dict(fingerprint),
        } | ({} if self._mark is None else {"sampled": list(self._mark)})

    def restore(self, state: Mapping[str, Any], fingerprint: Mapping[str, str], by_block: bool) -> None:
        version = state.get("version") if isinstance(state, Mapping) else None
        if isinstance(version, int) and version > STATE_VERSION:
            raise DataError(f"the state has version {version}, and this chunkstore reads {STATE_VERSION}; upgrade it")
        numbers = ("version", "seed", "epoch", "position", "world_size")
        if (
            version is None
            or any(type(state.get(key)) is not int for key in numbers)
            or not isinstance(state.get("fingerprint"), Mapping)
            or not (isinstance(mark := state.get("sampled", (0, 0)), list | tuple) and len(mark) == 2)
        ):
            raise UsageError("this is not a state from Loader.state_dict()")
        if changed := [part for part, value in fingerprint.items() if state["fingerprint"].get(part) != value]:
            raise DataError(
                f"the state was saved with another {' and '.join(changed)}, so its position means nothing here; "
                "use set_epoch to begin a whole epoch"
            )
        epoch, position = state["epoch"], state["position"]
        if epoch < 0 or position < 0 or (self._length is not None and position > self._length):
            raise DataError(f"the state is at epoch {epoch}, position {position}, which does not exist")
        if by_block and position not in (0, self._length) and state["world_size"] != self._ranks.size:
            raise DataError(
                f'in the middle of an epoch, shuffle="block" resumes only with the world size that it had, '
                f"{state['world_size']}; use set_epoch to begin a whole epoch"
            )
        self.seed = state["seed"]
        self.choose(Place(epoch, position, True, (mark[0], mark[1]) if "sampled" in state else None))
