"""The command line's entry point. It registers the commands, and turns an error into a message and an exit status."""

import io
import logging
import os
import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated

import typer

from chunkstore.cli import commands
from chunkstore.core import VERSION, ChunkstoreError, UsageError, printable

FAULT, WRONG_USAGE = 1, 2


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"chunkstore {VERSION}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Convert image datasets to plain HDF5 or Zarr, bit for bit, and look at what is stored.

    Examples:
        chunkstore convert photos.zip photos.h5 --keep-encoded
        chunkstore inspect photos.h5
        chunkstore convert --help
    """


def _app() -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        rich_markup_mode="rich",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for plugin in entry_points(group=commands.PLUGINS):
        app.command(plugin.name)(plugin.load())
    for command in (commands.inspect, commands.preview, commands.verify, commands.export):
        app.command()(command)
    return app


def _ignore_working_folder() -> None:
    """Drop the working folder from `sys.path`, or `python -m` could import a user's `converters.py` as ours."""
    if not Path(__file__).parents[2].samefile("."):
        sys.path[:] = [entry for entry in sys.path if not (os.path.isdir(entry or ".") and Path(entry).samefile("."))]


def main() -> None:
    _ignore_working_folder()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A file's name may not exist in the terminal's encoding.
    for library in ("tifffile", "imagecodecs"):  # Their logs repeat what we raise as errors.
        logging.getLogger(library).addHandler(logging.NullHandler())
    try:
        _app()(prog_name="chunkstore")
    except (ChunkstoreError, OSError, MemoryError) as error:
        # Our own further lines are indented. Any other line break comes from a file's name or a label.
        lines = (str(error) or "out of memory").split("\n  ")
        print("error:", "\n  ".join(map(printable, lines)), file=sys.stderr)
        sys.exit(WRONG_USAGE if isinstance(error, UsageError) else FAULT)
