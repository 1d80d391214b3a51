"""A label file that is being read, with the images that it may name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chunkstore.core import DataError
from converters.inputs import Entry
from converters.labels.documents import Record, Unreadable
from converters.labels.matching import Matcher
from converters.options import Options
from converters.report import Report


class Named(NamedTuple):
    """A record, the name that it gives for its image, and its position in the label file for messages."""

    name: Any
    record: Record
    where: str


ReadNamed = Callable[[], Iterator[Named]]  # Each call reads a file's records anew, so that none need be held.


@dataclass
class LabelFile:
    entry: Entry
    matcher: Matcher
    options: Options
    report: Report
    faults: dict[str, Unreadable] = field(default_factory=dict)  # By position.

    def __str__(self) -> str:
        return str(self.entry)

    def note(self, text: str) -> None:
        self.report.note(f"{self}: {text}")

    def add_fault(self, where: str, fault: Unreadable) -> None:
        """Raise, or keep the fault under --skip-bad."""
        if not self.options.skip_bad:
            raise DataError(f"{self}, {where}, {fault.reason}")
        self.faults[where] = fault
