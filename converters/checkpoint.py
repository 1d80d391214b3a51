"""How far a conversion is, and whether it can carry on from an unfinished one."""

import zlib
from collections.abc import Mapping
from typing import Any

from converters.options import Options
from converters.plan import StorePlan


class Checkpoint:
    def __init__(self, plan: StorePlan, options: Options) -> None:
        self._plan, self._options = plan, options
        self.done, self._stamp = 0, 0

    def _stamp_at(self, done: int) -> int:
        # Only the files that are stored count, so that a later one can still be repaired.
        return zlib.crc32(self._plan.stamps[self.done : done].tobytes(), self._stamp)

    def advance(self, done: int) -> None:
        self.done, self._stamp = done, self._stamp_at(done)

    def record(self) -> dict[str, Any]:
        counts = {"done": self.done, "total": len(self._plan)}
        return {"plan": self._plan.key, "stamp": self._stamp, "overwrite": self._options.overwrite, **counts}

    def restore(self, saved: Mapping[str, Any]) -> str | None:
        """Move to where a saved record stopped; or say why that cannot be done."""
        done = saved.get("done")
        if "stamp" not in saved:
            return "an earlier release began it"
        # A command that had --overwrite from the start is the same command. One that adds it asks to start afresh.
        adds_overwrite = self._options.overwrite and not saved.get("overwrite")
        if saved.get("plan") != self._plan.key or not isinstance(done, int) or adds_overwrite:
            return "the sources or options have changed since"
        if saved["stamp"] != self._stamp_at(done):
            return "files that it has stored have changed since"
        if self._options.is_distributed and 0 < done < len(self._plan):
            return "it was begun on one machine, and cannot be finished on a cluster"
        self.advance(done)
        return None
