"""What every layout is read into: files, each with its labels as they were written."""

from dataclasses import dataclass, field
from typing import Any

from chunkstore.core import DataError
from converters.matching import File

Record = dict[str, Any]


@dataclass
class Listing:
    """The lists run in step, with an item for each sample."""

    skip_bad: bool
    files: list[File] = field(default_factory=list)  # The first image of each sample, which gives its path.
    records: list[Record] = field(default_factory=list)
    objects: list[list[Record]] = field(default_factory=list)  # Labels of which a sample has any number.
    categories: dict[int, str] | None = None  # COCO's, by id.
    skipped: list[tuple[str, str]] = field(default_factory=list)

    def add(self, file: File, record: Record, objects: list[Record] | None = None) -> None:
        self.files.append(file)
        self.records.append(record)
        self.objects.append(_NO_OBJECTS if objects is None else objects)

    def reorder(self, rows: list[int]) -> None:
        self.files = [self.files[row] for row in rows]
        self.records = [self.records[row] for row in rows]
        self.objects = [self.objects[row] for row in rows]

    def reject(self, path: str, reason: str, where: str) -> None:
        if not self.skip_bad:
            raise DataError(f"{where}: {reason}; fix that, or pass --skip-bad to leave it out")
        self.skipped.append((path, reason))


_NO_OBJECTS: list[Record] = []
