"""Telling the user what a conversion is doing."""

import logging
from functools import cached_property

from chunkstore.core import printable


class Sightings(dict[str, str]):
    """What only pixels show, as the end of the sentence "Some images ...", with an example. Any thread may add one."""

    def add(self, note: str, example: object) -> None:
        self[note] = min(self.get(note, str(example)), str(example))


class Report:
    """Logs notes, and keeps quiet about progress. The command line shows both."""

    def note(self, text: str) -> None:
        logging.getLogger("converters").warning("%s", printable(text))

    @cached_property
    def sightings(self) -> Sightings:
        return Sightings()

    def note_sightings(self) -> None:
        for note, example in self.sightings.items():
            self.note(f"some images (such as {example}) {note}")

    def stage(self, name: str, total: int, done: int = 0) -> None:
        pass

    def advance(self, count: int) -> None:
        pass


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
