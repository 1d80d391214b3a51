"""Printing. Results go to standard output, and everything else to standard error."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from chunkstore.core import printable, shape_text

UNLIMITED_WIDTH = 10_000


def console(stderr: bool = False) -> Console:
    """A console that never interprets markup, and never wraps a line that goes to a file."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = UNLIMITED_WIDTH
    return made


def line(text: str) -> None:
    print(printable(text))


def paragraph(text: str) -> None:
    print(f"\n{printable(text)}")


def count_text(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def shape_range(field: Mapping[str, Any]) -> str:
    """The shape of a described field, with the least and greatest of each size that varies."""
    if not field.get("min_shape"):
        return shape_text(field["shape"])
    bounds = zip(field["min_shape"], field["max_shape"], strict=True)
    return shape_text([low if low == high else f"{low}..{high}" for low, high in bounds])


@contextlib.contextmanager
def progress(name: str, total: int) -> Iterator[Callable[[int], None]]:
    shown = console(stderr=True)
    columns = TextColumn(name), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=shown, transient=True, disable=not shown.is_terminal) as bar:
        yield partial(bar.advance, bar.add_task(name, total=total))
