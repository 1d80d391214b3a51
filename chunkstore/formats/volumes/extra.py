"""The libraries of the `medical` extra."""

import importlib
from typing import Any

from chunkstore.core import UsageError


def import_extra(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UsageError(
            f"{purpose} needs {name.partition('.')[0]}; install it with: pip install 'chunkstore-loader[medical]'"
        ) from None
