"""Noticing that a local store has changed under its readers, as when another is copied over it."""

import numpy as np

from chunkstore.core import StoreError, crc32
from chunkstore.storage.backend import Backend, Versions
from chunkstore.storage.chunk_reader import ChunkReader
from chunkstore.storage.manifest import Manifest


class Watch:
    """Detects that a store has changed. It polls the versions of its files, and looks closer only if they differ."""

    def __init__(
        self, name: str, backend: Backend, manifest: Manifest | None, readers: list[ChunkReader], paths: list[str]
    ) -> None:
        """`readers` are those of chunkstore's own arrays, and `paths` those of another tool's."""
        self._name, self._backend, self._manifest, self._readers = name, backend, manifest, readers
        self._versions, self._intact_versions = backend.versions(paths)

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

    def _is_intact(self, versions: Versions) -> bool:
        if self._manifest is None:  # Without checksums, nothing tells a harmless write from any other.
            return sizes_and_times(versions) == sizes_and_times(self._intact_versions)
        return self._backend.may_continue(self._manifest) and all(map(reads_as_opened, self._readers))


def sizes_and_times(versions: Versions) -> list[object]:
    """The versions without their ctime, which moving a store or protecting it also changes."""
    return [version and (version.size, version.written) for version in versions]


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
