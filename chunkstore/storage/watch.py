"""Noticing that a local store has changed under its readers, as when another is copied over it."""

from collections.abc import Callable

import numpy as np

from chunkstore.core import StoreError, crc32
from chunkstore.storage.backend import Versions
from chunkstore.storage.chunk_reader import ChunkReader


class Watch:
    """Detects that a store has changed. It polls the cheap `versions`, and calls `is_intact` only if they differ."""

    def __init__(
        self, name: str, versions: Callable[[], Versions], opened: Versions, is_intact: Callable[[Versions], bool]
    ) -> None:
        self._name, self._versions, self._intact_versions, self._is_intact = name, versions, opened, is_intact

    def check(self, failure: StoreError | None = None) -> None:
        """Raise if the store has changed. Call it after a read, passing that read's error if it failed."""
        try:
            versions = self._versions()
            if versions == self._intact_versions or self._is_intact(versions):
                self._intact_versions = versions
                return
        except (StoreError, OSError):
            pass
        message = f"{self._name} has changed since it was opened; open it again"
        raise (type(failure)(f"{message} ({failure})") if failure else StoreError(message)) from None


def reads_as_opened(reader: ChunkReader) -> bool:
    """Whether the reader's CRCs, and its first and last chunks, are unchanged, as after an append or update."""
    assert reader.checksums is not None and isinstance(reader.checksums.crcs, ChunkReader)
    crcs = reader.checksums.crcs
    grid, found = reader.checksums.record.grid, crcs.decode(np.arange(crcs.grid.count))  # Unlike `rows`, uses no cache.
    if crc32(found.ravel()[: grid.full_count].tobytes()) != reader.checksums.record.chained_crc:
        return False
    if grid.count:
        reader.decode(np.unique([0, max(0, grid.full_count - 1), grid.count - 1]))
    return True
