"""Telling the user what a conversion is doing."""

import logging

from chunkstore.core import printable


class Report:
    """Logs notes, and keeps quiet about progress. The command line shows both."""

    def note(self, text: str) -> None:
        logging.getLogger("converters").warning("%s", printable(text))

    def stage(self, name: str, total: int, done: int = 0) -> None:
        pass

    def advance(self, count: int) -> None:
        pass


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
