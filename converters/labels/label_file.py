"""A label file that is being read, with the images that it may name."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chunkstore.core import DataError
from converters.inputs import Entry
from converters.labels.documents import Record
from converters.labels.matching import Matcher
from converters.options import Options
from converters.report import Report


class Named(NamedTuple):
    """A record, the name that it gives for its image, and its position in the label file for messages."""

    name: Any
    record: Record
    where: str


@dataclass
class LabelFile:
    entry: Entry
    matcher: Matcher
    options: Options
    report: Report
    faults: list[tuple[str, str, Sequence[Any]]] = field(default_factory=list)

    def __str__(self) -> str:
        return str(self.entry)

    def note(self, text: str) -> None:
        self.report.note(f"{self}: {text}")

    def add_fault(self, where: str, reason: str, texts: Sequence[Any]) -> None:
        """Report one unreadable record: raise, or keep it under --skip-bad. One of `texts` may name its image."""
        if not self.options.skip_bad:
            raise DataError(f"{self}, {where}, {reason}")
        self.faults.append((where, reason, texts))
