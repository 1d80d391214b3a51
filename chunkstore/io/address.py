"""A store's path or URL, with the options needed to open it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chunkstore.core import StoreError, UsageError
from chunkstore.io.blobs import Location
from chunkstore.io.local import LocalLocation
from chunkstore.io.remote.access import Access
from chunkstore.io.remote.location import remote_location
from chunkstore.io.remote.settings import identity_of, shown_address
from chunkstore.io.system import explain_shortage

PARTIAL = ".partial"

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Address:
    """Enough to open a store again, in any process."""

    name: str  # As the user gave it, but without credentials.
    path: Path | None  # None for a store on a network.
    access: Access | None = field(default=None, repr=False)  # None for a local one.
    cache_dir: Path | None = None

    @classmethod
    def of(
        cls,
        path: PathLike,
        storage_options: Mapping[str, Any] | None = None,
        cache_dir: PathLike | None = None,
        pickle_credentials: bool = False,
    ) -> "Address":
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"a store is named by a path, not by a {type(path).__name__}")
        name = os.fspath(path)
        if "://" in name:
            cache = None if cache_dir is None else Path(cache_dir).expanduser().absolute()
            return cls(shown_address(name), None, Access(name, dict(storage_options or {}), pickle_credentials), cache)
        if storage_options or cache_dir is not None:
            raise UsageError(f"storage_options and cache_dir are for stores on a network, and {name} is a local path")
        return cls(name, Path(name).expanduser().resolve())

    @property
    def identity(self) -> str:
        """A string that is equal for any two addresses of the same store."""
        return identity_of(self.access.url, self.access.options) if self.access else str(self.path)

    def partial(self) -> "Address":
        assert self.path is not None
        return Address(self.name.rstrip("/\\") + PARTIAL, self.path.with_name(self.path.name + PARTIAL))


def locate_store(address: Address) -> Location:
    if address.access is not None:
        return remote_location(address.access, address.cache_dir)
    assert address.path is not None
    try:
        if address.path.exists():
            return LocalLocation(address.path, address.name)
    except OSError as error:
        raise StoreError(f"{address.name} cannot be read: {explain_shortage(error) or error.strerror}") from None
    if address.path.with_name(address.path.name + PARTIAL).exists():
        raise StoreError(f"{address.name} is unfinished; run the command that began it again to finish it")
    raise StoreError(f"{address.name} does not exist")
