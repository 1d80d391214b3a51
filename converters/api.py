"""Conversion from Python."""

import os
from collections.abc import Iterable
from typing import Unpack

from chunkstore.io import PathLike
from converters.options import Arguments, Options
from converters.report import Report


def convert(sources: PathLike | Iterable[PathLike], dest: PathLike, **options: Unpack[Arguments]) -> None:
    """Convert folders of images with their labels, an IDX file or another store into the store `dest`.

    The options are those of `chunkstore convert`, with underscores for hyphens. One that can be repeated takes a list,
    and one of the form NAME=VALUE also takes a dict. `executor`, such as Dask's `client.get_executor()`, spreads the
    work over other machines. Notes go to the logger `converters`.

    >>> converters.convert("cells", "small.zarr", resize=(32, 32), compression="zstd")
    >>> chunkstore.open("small.zarr").fields["image"].shape
    (32, 32)
    """
    from converters.run import run

    run([sources] if isinstance(sources, str | os.PathLike) else list(sources), dest, Options.parse(options), Report())
