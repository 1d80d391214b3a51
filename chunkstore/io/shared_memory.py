"""Read-only bytes in shared memory, so that one user's processes on a machine hold a single copy.

A copy is a System V segment. It takes no file descriptor, the size of /dev/shm does not limit it, and Linux lets it be
marked for removal from the start and still be attached. So it lasts exactly as long as some process uses it.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import socket
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from chunkstore.core import Array
from chunkstore.io.waiting import pause

HEADER_BYTES = 4096  # It begins with the digest of the copy's key, and then a byte that is set once the copy is whole.
POLL_SECONDS = 0.02
LOCK_SECONDS = 10  # The lock's holder begins its copy at once. After this long, assume it is another program.

_DIGEST_BYTES = 32
_CREATE_FOR_OWNER, _READ_ONLY, _REMOVE = 0o1600, 0o10000, 0
_REMOVED_MODE = "1600"


@functools.cache
def _libc() -> ctypes.PyDLL:
    """libc, called with the GIL held, so that no thread delays marking a new segment for removal."""
    libc = ctypes.PyDLL(None)
    libc.shmat.restype = ctypes.c_ssize_t
    return libc


def _attach(number: int, size: int, flags: int) -> Array | None:
    if (address := _libc().shmat(number, None, flags)) == -1:
        return None
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, _libc().shmdt, ctypes.c_void_p(address)).atexit = False
    return np.frombuffer(memoryview(memory).toreadonly() if flags else memoryview(memory), np.uint8)


def _create(size: int) -> tuple[int, Array | None]:
    number = _libc().shmget(0, ctypes.c_size_t(size), _CREATE_FOR_OWNER)
    try:
        return number, _attach(number, size, 0)
    finally:
        _libc().shmctl(number, _REMOVE, None)


def _list_segments() -> Iterator[dict[str, str]]:
    """This user's segments that have the mode that `_create` leaves."""
    names, *rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
    segments = (dict(zip(names, row, strict=False)) for row in rows)
    return (each for each in segments if (each["perms"], each["cuid"]) == (_REMOVED_MODE, str(os.geteuid())))


@functools.cache
def can_share() -> bool:
    with contextlib.suppress(OSError, ValueError):  # Sandboxes leave out parts of Linux.
        if sys.platform == "linux":
            number, _held = _create(HEADER_BYTES)
            return any(each["shmid"] == str(number) for each in _list_segments())
    return False


def count_shared_bytes() -> int:
    return sum(int(each["rss"]) for each in _list_segments()) if can_share() else 0


def _find(digest: bytes, size: int) -> Array | None:
    """Attach a finished copy if there is one, or else one that is still being filled."""
    attached = (_attach(int(each["shmid"]), size, _READ_ONLY) for each in _list_segments() if int(each["size"]) == size)
    copies = [each for each in attached if each is not None and each[:_DIGEST_BYTES].tobytes() == digest]
    return max(copies, key=lambda copy: copy[_DIGEST_BYTES], default=None)


def share_bytes(key: str, size: int, fill: Callable[[Array], None]) -> Array | None:
    """The shared bytes for `key`. The first process to ask writes them with `fill`. None if sharing fails."""
    if not can_share():
        return None
    digest = hashlib.sha256(f"{os.geteuid()} {os.stat('/proc/self/ns/ipc').st_ino} {key}".encode()).digest()
    size, deadline = HEADER_BYTES + size, time.monotonic() + LOCK_SECONDS
    # A socket's abstract name is a lock that leaves no file, and that is released when its holder is killed.
    with socket.socket(socket.AF_UNIX) as lock:
        while time.monotonic() < deadline:
            has_lock = False
            with contextlib.suppress(OSError):
                lock.bind(f"\0chunkstore-{digest.hex()}")
                has_lock = True
            if (copy := _find(digest, size)) is not None:
                if copy[_DIGEST_BYTES]:
                    return copy[HEADER_BYTES:]
                copy, deadline = None, time.monotonic() + LOCK_SECONDS
            if has_lock:
                return _make(digest, size, fill)
            pause(POLL_SECONDS)
    return None


def _make(digest: bytes, size: int, fill: Callable[[Array], None]) -> Array | None:
    number, writable = _create(size)
    if writable is None:
        return None
    writable[:_DIGEST_BYTES] = list(digest)
    fill(writable[HEADER_BYTES:])
    writable[_DIGEST_BYTES] = 1
    copy = _attach(number, size, _READ_ONLY)
    return None if copy is None else copy[HEADER_BYTES:]
