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
    """An argument is wrong, whatever the data."""


class DataError(ChunkstoreError, ValueError):
    """An input file, label or sample cannot be used as it is."""


class StoreError(ChunkstoreError):
    """A store cannot be opened, read or written."""


class DamageError(StoreError):
    """Stored bytes are missing, or are not those that were written."""


class SampleIndexError(ChunkstoreError, IndexError):
    """An index names no sample."""


class WaitError(ChunkstoreError, RuntimeError):
    """A batch did not arrive within the loader's timeout."""


def rewritten(store: object) -> StoreError:
    return StoreError(f"{store} was rewritten by another tool; convert it to a new store to add to it")


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"
