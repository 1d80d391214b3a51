"""Following Lightning's epochs.

Lightning calls `iter()` twice when it sets a loader up, and only then says which epoch it is in. So the pass that it
holds, and has not read yet, is begun again in the right place.
"""

import contextlib
import inspect
import itertools
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from chunkstore.loading.cursor import Cursor, Place
from chunkstore.loading.epoch import Epoch
from chunkstore.loading.ranks import Ranks
from chunkstore.loading.samplers import Sampler

CALLERS_SEARCHED = 6  # Lightning's fit loop is the fourth.


class _Situation(NamedTuple):
    epoch: int
    resumes_after_last_batch: bool = False
    only_closes_epoch: bool = False  # Lightning runs the hooks that end the saved epoch before it begins the next.


def _situation(count: int) -> _Situation:
    """What the calling fit loop knows beyond the number that it announces.

    After a checkpoint its calls are the same whether `limit_train_batches` had ended the epoch or `max_steps` had only
    interrupted it, and the number may run one ahead. If no such loop calls, the number and the state are trusted.
    """
    for frame, _ in itertools.islice(traceback.walk_stack(inspect.currentframe()), CALLERS_SEARCHED):
        loop: Any = frame.f_locals.get("self")
        with contextlib.suppress(AttributeError):
            begins_next = loop.epoch_loop.restarted_on_train_batch_end
            is_over = loop.restarting and loop.trainer.is_last_batch
            return _Situation(loop.trainer.current_epoch, is_over, is_over and not begins_next)
    return _Situation(count)


class Pass:
    """What `iter(loader)` gives."""

    def __init__(self, epoch: Epoch, cursor: Cursor) -> None:
        self.is_read = False
        self.begin(epoch, cursor)

    def begin(self, epoch: Epoch, cursor: Cursor) -> None:
        self._epoch, self.place, self.number = epoch, cursor.place, cursor.pass_number

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self.is_read = True
        return next(self._epoch)

    def close(self) -> None:
        self.is_read = True
        self._epoch.close()


class Steering:
    def __init__(self, cursor: Cursor, ranks: Ranks, sampler: Sampler | None) -> None:
        self._cursor, self._ranks, self._sampler = cursor, ranks, sampler
        self._passes: weakref.WeakSet[Pass] = weakref.WeakSet()
        self._origin: int | None = None  # The loader's epoch in Lightning's epoch 0.
        self.count: int | None = None  # What Lightning last said.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_passes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _passes=weakref.WeakSet())

    def watched(self, epoch: Epoch) -> Pass:
        self._passes.add(new := Pass(epoch, self._cursor))
        return new

    def _unread(self) -> Pass | None:
        return max((each for each in self._passes if not each.is_read), key=lambda each: each.number, default=None)

    def follow(self, begin: Callable[[], Epoch], count: int) -> None:
        situation = _situation(count)
        count = situation.epoch
        is_new, self.count = count != self.count, count
        sampler_moved = self._sampler is not None and self._sampler.set_epoch(count)
        if (unread := self._unread()) is None:
            if is_new and self._ranks.size > 1:  # A lone rank moves on with every pass, finished or not.
                self._origin = self._cursor.follow(count, self._origin or 0)
            return
        place = self._place_for(unread.place, count, situation.resumes_after_last_batch)
        self._origin = place.epoch - count
        if situation.only_closes_epoch and place.is_given:
            unread.close()  # Or Lightning would train on one batch too many.
            self._origin -= 1
            self._cursor.choose(place)
            return
        if sampler_moved or (place, self._cursor.pass_number) != (unread.place, unread.number):
            self._cursor.choose(place)
            self._begin_again(unread, begin)
        self._cursor.is_held = True  # After a reload, Lightning calls `iter()` a third time.

    def _place_for(self, begun: Place, count: int, is_over: bool) -> Place:
        if begun.is_given:
            return Place(begun.epoch + 1, is_given=True) if begun.start and is_over else begun
        if count and self._origin is not None:
            return Place(max(0, self._origin + count))
        # Several ranks have only the count in common. A lone one starts from the epoch that it would give untold.
        return Place(count + (begun.epoch if self._ranks.size == 1 else 0))

    def set_epoch(self, begin: Callable[[], Epoch], epoch: int) -> None:
        """The user's own choice, which a hook may make while Lightning holds its pass."""
        unread = self._unread() if self._cursor.is_held else None
        self._cursor.set_epoch(epoch)
        if unread is not None:
            self._begin_again(unread, begin)
            self._cursor.is_held = True

    def _begin_again(self, unread: Pass, begin: Callable[[], Epoch]) -> None:
        unread.close()
        unread.begin(begin(), self._cursor)
        unread.is_read = False
