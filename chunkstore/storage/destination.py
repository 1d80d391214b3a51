"""The path that a store is written to: one writer at a time, and a new store appears only when whole."""

import contextlib
import gc
import os
import shutil
import warnings
from pathlib import Path

from chunkstore.core import StoreError, UsageError
from chunkstore.io import Address, PathLike, system
from chunkstore.storage.backend import Sink
from chunkstore.storage.manifest import Manifest
from chunkstore.storage.zarr.hierarchy import ROOT_DOCUMENTS
from chunkstore.storage.zarr.sink import STAGED, ZarrSink

SUFFIXES = {".h5": "hdf5", ".hdf5": "hdf5", ".zarr": "zarr"}


def backend_for(path: PathLike) -> str:
    if not isinstance(path, str | os.PathLike) or "://" in os.fspath(path):
        raise UsageError("a store is written to a local path; write it there, then upload it")
    if (backend := SUFFIXES.get(Path(path).suffix.lower())) is None:
        raise UsageError(f"{os.fspath(path)} must end in .h5, .hdf5 or .zarr, which picks the format")
    return backend


class Destination:
    """Holds the writer's lock from its creation until `release`."""

    def __init__(self, path: PathLike) -> None:
        self.backend = backend_for(path)
        self.address = Address.of(path)
        self.name = self.address.name
        assert self.address.path is not None
        self.path = self.address.path
        self.partial = Path(str(self.address.partial().path))
        self._replaced = self.path.with_name(f".{self.path.name}.replaced")
        self._removed = self.path.with_name(f".{self.path.name}.removed")
        self._lock_path = self.path.with_name(f".{self.path.name}.lock")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = self._take_lock()
        try:
            if self._replaced.is_dir() and not self.path.exists():  # A replacement was interrupted.
                os.rename(self._replaced, self.path)
            self._remove_leftovers()
        except BaseException:
            self.release()
            raise

    def _leftovers(self) -> list[Path]:
        return [path for path in (self._replaced, self._removed) if path.is_dir()]

    def _remove_leftovers(self) -> None:
        """Delete what remains of a replaced store. A failure only warns, since the write can still succeed."""
        for path in self._leftovers():
            try:
                shutil.rmtree(path)
            except OSError as error:
                message = f"{path} is left from replacing {self.name}, and cannot be removed ({error.strerror})"
                warnings.warn(f"{message}; delete it", stacklevel=2)

    def _take_lock(self) -> int:
        while True:
            fd = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o666)
            if not system.try_lock(fd):
                os.close(fd)
                raise StoreError(f"{self.name} is being written by another writer; wait until it has finished")
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(fd), self._lock_path.stat()):
                    return fd
            os.close(fd)  # The last writer removed the file between our opening it and locking it.

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self._lock_path.unlink()
        os.close(self._lock)

    def sink(self, path: Path, committed: Manifest | None) -> Sink:
        if self.backend == "zarr":
            return ZarrSink(path, committed)
        from chunkstore.storage.hdf5.sink import Hdf5Sink

        return Hdf5Sink(path, committed)

    def check_replaceable(self) -> None:
        if not self.path.is_dir():
            if self.backend == "zarr" and self.path.exists():
                raise StoreError(f"{self.name} is a file, not a Zarr store, so it is not replaced")
            return
        if self.backend != "zarr" or not (_is_zarr(self.path) or not os.listdir(self.path)):
            raise StoreError(f"{self.name} is a folder that is not a store of this kind, so it is not replaced")
        if leftovers := self._leftovers():
            raise StoreError(f"{leftovers[0]} is left from replacing {self.name} before, and is in the way; delete it")
        if protected := _protected_folder(self.path):
            raise StoreError(
                f"{self.name} is not replaced, since {protected} is write-protected; "
                "allow writing to the store (chmod -R u+w), or write to another path"
            )
        if self._is_being_read():
            gc.collect()  # A dataset of this process that is no longer used may not have been freed yet.
            if self._is_being_read():
                raise StoreError(
                    f"{self.name} is open for reading, and replacing it would remove its files; close it first"
                )

    def _is_being_read(self) -> bool:
        if (folder := system.open_folder(self.path)) is None:
            return False
        try:
            return not system.try_lock(folder)
        finally:
            os.close(folder)

    def remove_partial(self) -> None:
        if not self.partial.is_dir():
            self.partial.unlink(missing_ok=True)
        elif _is_zarr(self.partial) or set(os.listdir(self.partial)) <= {f"zarr.json{STAGED}"}:
            _remove_zarr(self.partial)
        else:
            raise StoreError(f"{self.partial} is in the way, and is not an unfinished store; move it")

    def publish(self, replace: bool) -> None:
        if self.path.exists():
            if not replace:
                raise StoreError(f"{self.name} appeared while it was being written, and is left alone")
            self.check_replaceable()
        if not self.path.is_dir():
            os.replace(self.partial, self.path)
            system.sync_folder(self.path.parent)
            return
        if system.exchange(self.partial, self.path):
            os.rename(self.partial, self._removed)  # Half deleted, it must not look like an unfinished conversion.
        else:
            os.rename(self.path, self._replaced)
            os.rename(self.partial, self.path)
            os.rename(self._replaced, self._removed)  # Half deleted, it must not be restored.
        system.sync_folder(self.path.parent)
        self._remove_leftovers()


def _protected_folder(folder: Path) -> Path | None:
    """Find a folder in this tree whose files could not be deleted, for lack of permission."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK, effective_ids=os.access in os.supports_effective_ids):
        return folder
    with os.scandir(folder) as entries:
        inner = [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
    return next(filter(None, map(_protected_folder, inner)), None)


def _is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ROOT_DOCUMENTS)


def _remove_zarr(folder: Path) -> None:
    """The root document goes last, so that what an interruption leaves is still known to be a store."""
    for child in sorted(folder.iterdir(), key=lambda child: child.name in ROOT_DOCUMENTS):
        shutil.rmtree(child) if child.is_dir() and not child.is_symlink() else child.unlink()
    folder.rmdir()
