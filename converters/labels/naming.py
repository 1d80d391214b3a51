"""The options that name fields: --drop, --rename, --dtype, --axes and --categorical."""

from typing import Any

import numpy as np

from chunkstore.core import MAX_FIELDS, DataError, UsageError, itemize
from converters.options import Options


class Naming:
    """Applies these options and records which were used, so that one that matches no field is an error."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._used: set[tuple[str, str]] = set()
        self._seen: dict[str, None] = {}
        self.taken: dict[str, None] = {}

    def _applies(self, option: str, *names: str) -> str | None:
        name = next((name for name in names if name in getattr(self._options, option)), None)
        if name is not None:
            self._used.add((option, name))
        return name

    def final_name(self, name: str, *, is_label: bool = True) -> str | None:
        """The name after --rename, or None after --drop.

        Each option applies to the first thing that has the name, and labels are asked first. So when a label's key is
        also the name of a field such as `image`, it is the label that moves.
        """
        self._seen[name] = None
        if (
            (is_label or ("drop", name) not in self._used)
            and ("rename", name) not in self._used
            and self._applies("drop", name)
        ):
            return None
        if not {("rename", name), ("drop", name)} & self._used and self._applies("rename", name):
            return self._options.rename[name]
        return name

    def claim_final(self, name: str) -> str | None:
        """Apply --rename and --drop to a field that is not a label, and reserve the resulting name."""
        final = self.final_name(name, is_label=False)
        return final and self.claim(final)

    def claim(self, name: str) -> str:
        if name in self.taken:
            raise DataError(
                f"two fields would be called {name!r}; give the label another name with --rename '{name}=NEW', "
                "or --drop it"
            )
        self.taken[name] = None
        self.check_count(0)
        return name

    def check_count(self, coming: int) -> None:
        if len(self.taken) + coming > MAX_FIELDS:
            raise DataError(
                f"the labels make more than {MAX_FIELDS:,} fields, which is the limit; "
                "leave some out with --drop KEY, or keep a nested key whole with --dtype KEY=json"
            )

    def dtype(self, *names: str) -> np.dtype[Any] | str | None:
        name = self._applies("dtype", *names)
        return None if name is None else self._options.dtype[name]

    def axes(self, *names: str) -> str | None:
        name = self._applies("axes", *names)
        return name and self._options.axes[name]

    def is_categorical(self, *names: str) -> bool:
        return any([self._applies("categorical", *names), self._applies("multi_label", *names)])

    def check_all_used(self) -> None:
        for option in ("drop", "rename", "dtype", "axes", "categorical", "multi_label"):
            for name in getattr(self._options, option):
                if (option, name) not in self._used:
                    known = itemize(map(repr, self._seen | self.taken), 20)
                    flag = f"--{option.replace('_', '-')}"
                    raise UsageError(f"{flag} {name} finds nothing to apply to; the fields are {known}")
