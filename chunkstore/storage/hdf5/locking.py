"""Keeping a commit to an HDF5 file apart from those who are opening it.

Readers share the file's lock, which the HDF5 library also takes, and a writer needs it alone. `flock` keeps no queue,
so readers whose turns overlap would shut a writer out for ever. A writer therefore first locks a second file, the
gate, and readers that come later wait there.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from chunkstore.core import StoreError
from chunkstore.io import LocalFile, system

WAIT_SECONDS = 10.0  # Opening a store, or a commit, holds the lock for far less.


@contextlib.contextmanager
def lock_for_reading(file: LocalFile, path: Path) -> Iterator[None]:
    with contextlib.suppress(OSError), _gate_of(path).open("rb") as gate:  # Most often there is none.
        _wait_for_lock(gate.fileno(), True, WAIT_SECONDS)
        system.unlock(gate.fileno())
    with _locked(file, True, WAIT_SECONDS):
        yield


@contextlib.contextmanager
def lock_for_writing(file: LocalFile, path: Path, seconds: float = WAIT_SECONDS) -> Iterator[None]:
    """The caller must be the store's only writer, since it removes the gate afterwards."""
    gate = _gate_of(path).open("ab")
    try:
        _wait_for_lock(gate.fileno(), False, seconds)
        with _locked(file, False, seconds):
            yield
    finally:
        system.unlock(gate.fileno())  # Closing would not, if a forked child shares the descriptor.
        gate.close()
        with contextlib.suppress(OSError):  # A gate that is left behind, unlocked, holds nobody up.
            _gate_of(path).unlink()


def _gate_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.gate")


@contextlib.contextmanager
def _locked(file: LocalFile, shared: bool, seconds: float) -> Iterator[None]:
    if not _wait_for_lock(file.fd, shared, seconds):
        raise StoreError(f"{file.name} is open in another program, such as h5py; close it there first")
    try:
        yield
    finally:
        system.unlock(file.fd)


def _wait_for_lock(fd: int, shared: bool, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not system.try_lock(fd, shared=shared):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True
