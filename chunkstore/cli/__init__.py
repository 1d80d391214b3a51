"""The command line. Other packages add commands through the entry point group `chunkstore.commands`."""

from chunkstore.cli import output
from chunkstore.cli.app import main

__all__ = ["main", "output"]
