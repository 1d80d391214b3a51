"""The errors that chunkstore raises, and how they list things."""

from collections.abc import Iterable


class ChunkstoreError(Exception):
    """Base class of every error that chunkstore raises.

    >>> try:
    ...     chunkstore.open("absent.h5")
    ... except chunkstore.ChunkstoreError as error:
    ...     print(error)
    absent.h5 does not exist
    """


class UsageError(ChunkstoreError, ValueError):
    """An argument is wrong, whatever the data.

    >>> try:
    ...     chunkstore.Loader("cells.h5", batch_size=0)
    ... except chunkstore.UsageError as error:
    ...     print(error)
    batch_size must be an integer of at least 1, not 0
    """


class DataError(ChunkstoreError, ValueError):
    """An input file, label or sample cannot be used as it is.

    >>> fields = {"count": chunkstore.Field("uint8")}
    >>> try:
    ...     chunkstore.Writer("new.h5", fields).append({"count": 300})
    ... except chunkstore.DataError as error:
    ...     print(error)
    field 'count' of sample 0: 300 does not fit uint8 exactly
    """


class StoreError(ChunkstoreError):
    """A store cannot be opened, read or written.

    >>> try:
    ...     chunkstore.open("cells/labels.json")
    ... except chunkstore.StoreError as error:
    ...     print(error)
    cells/labels.json is not an HDF5 or Zarr store
    """


class DamageError(StoreError):
    """Stored bytes are missing, or are not those that were written.

    >>> import os
    >>> os.truncate("cells.h5", 5000)
    >>> try:  # doctest: +ELLIPSIS
    ...     chunkstore.open("cells.h5")
    ... except chunkstore.DamageError as error:
    ...     print(error)
    cells.h5 is cut short, so no field or sample can be read: ...
    """


class SampleIndexError(ChunkstoreError, IndexError):
    """An index names no sample.

    >>> try:
    ...     chunkstore.open("cells.h5")[99]
    ... except chunkstore.SampleIndexError as error:
    ...     print(error)
    there is no sample 99 among 24
    """


class WaitError(ChunkstoreError, RuntimeError):
    """A batch did not arrive: the timeout passed, or a worker process died.

    >>> import time
    >>> slow = lambda sample, rng: time.sleep(0.5) or sample
    >>> loader = chunkstore.Loader("cells.h5", timeout=0.01, transforms=[slow])
    >>> try:
    ...     list(loader)
    ... except chunkstore.WaitError as error:
    ...     print(error)
    the loader timed out: batch 0 did not arrive within 0.01 seconds
    """


def rewritten(store: object) -> StoreError:
    return StoreError(f"{store} was rewritten by another tool; convert it to a new store to add to it")


def itemize(items: Iterable[object], most: int = 5) -> str:
    """Join the first few items with commas, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"
