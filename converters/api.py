"""Conversion from Python."""

import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, Protocol, cast

from chunkstore.core import UsageError
from chunkstore.io import PathLike
from converters.options import DECLARED, Options, signature_with_options
from converters.report import Report

P = ParamSpec("P")


class _Converter(Protocol[P]):
    def __call__(
        self, sources: PathLike | Iterable[PathLike], dest: PathLike, *args: P.args, **options: P.kwargs
    ) -> None: ...


def _taking(options: Callable[P, Options]) -> Callable[[Any], _Converter[P]]:
    """Gives a function the keywords of `options`: for editors by its type, and for `help` by its signature."""

    def decorate(function: Any) -> _Converter[P]:
        keywords = inspect.signature(options).parameters
        function.__signature__ = signature_with_options(function, {name: DECLARED[name].takes for name in keywords})
        return cast(_Converter[P], function)

    return decorate


@_taking(Options)
def convert(sources: PathLike | Iterable[PathLike], dest: PathLike, **options: Any) -> None:
    """Convert folders or archives of images, shards, an .npz or IDX file or another store into the store `dest`.

    The options are those of `chunkstore convert`, with underscores for hyphens. One that can be repeated takes a list,
    and one of the form NAME=VALUE also takes a dict. `executor`, such as Dask's `client.get_executor()`, spreads the
    work over other machines. Notes go to the logger `converters`.

    >>> converters.convert("cells", "small.zarr", resize=(32, 32), compression="zstd")
    >>> chunkstore.open("small.zarr").fields["image"].shape
    (32, 32)
    """
    from converters.run import run

    if unknown := options.keys() - DECLARED.keys():
        raise UsageError(f"there is no option {min(unknown)!r}; the options are {', '.join(DECLARED)}")
    run([sources] if isinstance(sources, str | os.PathLike) else list(sources), dest, Options(**options), Report())
