"""The progress of a conversion, saved so that an interrupted one can resume."""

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
        # Only files already stored are checksummed, so the user may repair a later file and still resume.
        return zlib.crc32(self._plan.stamps[self.done : done].tobytes(), self._stamp)

    def advance(self, done: int) -> None:
        self.done, self._stamp = done, self._stamp_at(done)

    def record(self) -> dict[str, Any]:
        counts = {"done": self.done, "total": len(self._plan)}
        return {"plan": self._plan.key, "stamp": self._stamp, "overwrite": self._options.overwrite, **counts}

    def restore(self, saved: Mapping[str, Any]) -> str | None:
        """Resume from a saved record. Returns the reason if that is not possible, and otherwise None."""
        done = saved.get("done")
        if "stamp" not in saved:
            return "an earlier release began it"
        # Repeating a command that had --overwrite resumes it. Adding --overwrite asks to start again.
        adds_overwrite = self._options.overwrite and not saved.get("overwrite")
        if saved.get("plan") != self._plan.key or not isinstance(done, int) or adds_overwrite:
            return "the sources or options have changed since"
        if saved["stamp"] != self._stamp_at(done):
            return "files that it has stored have changed since"
        if self._options.is_distributed and 0 < done < len(self._plan):
            return "it was begun on one machine, and cannot be finished on a cluster"
        self.advance(done)
        return None
