"""Conversion from Python."""

import inspect
import os
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, Protocol, cast

from chunkstore.core import UsageError
from chunkstore.io import PathLike
from converters.exported import add_export_options
from converters.options import DECLARED, Options, signature_with_options
from converters.report import Report

P = ParamSpec("P")
HELP_WIDTH = 72  # With the margin that `help` adds, it fits a terminal.


class _Converter(Protocol[P]):
    def __call__(
        self, sources: PathLike | Iterable[PathLike], dest: PathLike, *args: P.args, **options: P.kwargs
    ) -> None: ...


def _explain(name: str) -> str:
    option = DECLARED[name]
    text = f"{name}: `{option.metavar}`. {option.help}" if option.metavar else f"{name}: {option.help}"
    return textwrap.fill(text, HELP_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False)


def _with_options(options: Callable[P, Options]) -> Callable[[Any], _Converter[P]]:
    """Add the keywords of `options` to a function's signature, for editors, and to its docstring, for `help`."""

    def decorate(function: Any) -> _Converter[P]:
        keywords = inspect.signature(options).parameters
        function.__signature__ = signature_with_options(function, {name: DECLARED[name].takes for name in keywords})
        text = inspect.getdoc(function) or ""  # There is none under -OO.
        function.__doc__ = text.replace("    {options}", "\n".join(map(_explain, keywords)))
        return cast(_Converter[P], function)

    return decorate


@_with_options(Options)
def convert(sources: PathLike | Iterable[PathLike], dest: PathLike, **options: Any) -> None:
    """Convert images and their labels, or another store, into a store.

    The options are those of `chunkstore convert`. One that can be repeated
    takes a list, and one of the form NAME=VALUE also takes a dict. Notes go
    to the logger `converters`.

    Args:
        sources: One or a list: folders, archives, shards, a YOLO .yaml, an
            .npz or IDX file, or a store.
        dest: The store to write: .h5, .hdf5 or .zarr.
        {options}

    >>> converters.convert("cells", "small.zarr", resize=(32, 32))
    >>> chunkstore.open("small.zarr").fields["image"].shape
    (32, 32)
    """
    from converters.run import run

    if unknown := options.keys() - DECLARED.keys():
        raise UsageError(f"there is no option {min(unknown)!r}; the options are {', '.join(DECLARED)}")
    paths, report = [sources] if isinstance(sources, str | os.PathLike) else list(sources), Report()
    run(paths, dest, add_export_options(paths, Options(**options), report), report)
