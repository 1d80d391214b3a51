"""Telling the user what a conversion is doing."""

import logging
from collections.abc import Sequence
from functools import cached_property

from chunkstore.core import printable


class DecodeWarnings(dict[str, str]):
    """Warnings raised while decoding, each with one example file. A key completes "Some images ..."."""

    def add(self, note: str, example: object) -> None:
        self[note] = min(self.get(note, str(example)), str(example))


class Report:
    """Logs notes and ignores progress. The command line's subclass shows both."""

    command: Sequence[str] = ()  # The command line that was run, for advice to build on.

    def read_as(self, text: str) -> None:
        logging.getLogger("converters").info("%s", printable(text))

    def note(self, text: str) -> None:
        logging.getLogger("converters").warning("%s", printable(text))

    @cached_property
    def warnings(self) -> DecodeWarnings:
        return DecodeWarnings()

    def note_warnings(self) -> None:
        for note, example in self.warnings.items():
            self.note(f"some images (such as {example}) {note}")

    def stage(self, name: str, total: int, done: int = 0) -> None:
        pass

    def advance(self, count: int) -> None:
        pass


def count_text(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
