"""The calls that differ between operating systems."""

import contextlib
import ctypes
import errno
import functools
import math
import mmap
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import Array, StoreError, byte_size

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_RWF_NOWAIT = 8

# How network and FUSE file systems say that they do not sync folders.
_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EBADF, errno.EACCES, errno.EPERM}

if sys.platform == "win32":
    import msvcrt

    BINARY = os.O_BINARY
    _seeking = threading.Lock()

    def read_at(fd: int, size: int, offset: int) -> bytes:
        with _seeking:
            os.lseek(fd, offset, os.SEEK_SET)
            return os.read(fd, size)

    def _read_into(fd: int, buffer: memoryview, offset: int) -> int:
        data = read_at(fd, len(buffer), offset)
        buffer[: len(data)] = data
        return len(data)

    def _write_at(fd: int, data: memoryview, offset: int) -> int:
        with _seeking:
            os.lseek(fd, offset, os.SEEK_SET)
            return os.write(fd, data)

    def try_lock(fd: int, *, shared: bool = False) -> bool:
        # Windows has no shared lock, but refuses by itself to replace a file that is open.
        if not shared:
            try:
                os.lseek(fd, 2**62, os.SEEK_SET)  # Its locks bar reads, so lock a byte that no file has.
                msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
            except OSError:
                return False
        return True

    def lock(fd: int) -> None:
        while not try_lock(fd):
            time.sleep(0.001)

    def unlock(fd: int) -> None:
        with contextlib.suppress(OSError):
            os.lseek(fd, 2**62, os.SEEK_SET)
            msvcrt.locking(fd, msvcrt.LK_UNLCK, 1)

    def open_folder(path: Path) -> int | None:
        return None

    def open_file_limit() -> int:
        return 8192

    def map_file(fd: int, size: int) -> Array:
        return np.frombuffer(mmap.mmap(fd, size, access=mmap.ACCESS_READ), np.uint8)

else:
    import fcntl
    import resource

    BINARY = 0
    read_at = os.pread
    # For the calls that Python lacks, or lacks when it was built for an old glibc, as conda-forge's is.
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t

    def _read_into(fd: int, buffer: memoryview, offset: int) -> int:
        return os.preadv(fd, [buffer], offset)

    def _write_at(fd: int, data: memoryview, offset: int) -> int:
        return os.pwrite(fd, data, offset)

    def try_lock(fd: int, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            pass  # Some cluster file systems have no locks, and must still be usable.
        return True

    def lock(fd: int) -> None:
        with contextlib.suppress(OSError):  # As in `try_lock`.
            fcntl.flock(fd, fcntl.LOCK_EX)

    def unlock(fd: int) -> None:
        with contextlib.suppress(OSError):
            fcntl.flock(fd, fcntl.LOCK_UN)

    def open_folder(path: Path) -> int | None:
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def open_file_limit() -> int:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return 8192 if limit == resource.RLIM_INFINITY else limit

    def map_file(fd: int, size: int) -> Array:
        """Memory-map a file. Unlike Python's `mmap`, this keeps no file descriptor open."""
        address = libc.mmap(None, ctypes.c_size_t(size), mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_int64(0))
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        memory = (ctypes.c_char * size).from_address(address)
        weakref.finalize(memory, libc.munmap, ctypes.c_void_p(address), ctypes.c_size_t(size)).atexit = False
        return np.frombuffer(memoryview(memory).toreadonly(), np.uint8)


def read_into(fd: int, buffer: memoryview, offset: int) -> int:
    """Fill `buffer`, or as much of it as the file has. Returns the count of bytes."""
    done = 0
    while done < len(buffer) and (count := _read_into(fd, buffer[done:], offset + done)):
        done += count
    return done


def write_at(fd: int, data: Any, offset: int) -> None:
    view = memoryview(data).cast("B")
    while view:
        count = _write_at(fd, view, offset)
        view, offset = view[count:], offset + count


def is_cached(fd: int, offset: int) -> bool:
    """Whether a byte can be read without waiting for the disk. True where the system cannot say."""
    if sys.platform != "linux" or not hasattr(libc, "preadv2"):
        return True
    byte = ctypes.c_char()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1)
    return libc.preadv2(fd, vector, 1, ctypes.c_int64(offset), _RWF_NOWAIT) >= 0 or ctypes.get_errno() != errno.EAGAIN


def create_memory_file(name: str) -> int | None:
    """A file in RAM that has no path, and so cannot outlive its processes. None where the system has none."""
    if sys.platform != "linux" or not hasattr(libc, "memfd_create"):
        return None
    close_on_exec = 1
    return int(fd) if (fd := libc.memfd_create(name.encode(), close_on_exec)) >= 0 else None


def prefetch(fd: int, offset: int, size: int) -> None:
    if sys.platform == "linux" and size:
        os.posix_fadvise(fd, offset, size, os.POSIX_FADV_WILLNEED)


def sync_folder(path: Path) -> None:
    """Make the renames in a folder survive a power cut, on a file system that can."""
    fd = open_folder(path)
    if fd is not None:
        try:
            os.fsync(fd)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
        finally:
            os.close(fd)


def exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step. False where the system cannot."""
    if sys.platform != "linux":
        return False
    renameat2 = getattr(libc, "renameat2", None)
    at_cwd, rename_exchange = -100, 2
    return renameat2 is not None and not renameat2(at_cwd, bytes(first), at_cwd, bytes(second), rename_exchange)


def _cgroup_files(controller: str, *names: str) -> Iterator[list[str]]:
    """The words of these files, for this process's cgroup and each above it, since all their limits apply.

    Version 2 of cgroups has one tree, whose controller is "".
    """
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        for folder in [Path(path), *Path(path).parents] if controller in controllers.split(",") else ():
            with contextlib.suppress(OSError):  # A container sees only its own part of the tree, as the root.
                texts = [(CGROUP_ROOT / controller / folder.relative_to("/") / name).read_text() for name in names]
                yield " ".join(texts).split()


@functools.cache
def _cpu_quotas() -> list[int]:
    found = [*_cgroup_files("", "cpu.max"), *_cgroup_files("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return [math.ceil(int(quota) / int(period)) for quota, period in found if quota.isdecimal()]


def core_count() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_cpu_quotas()])


def available_memory() -> int | None:
    """Bytes that this process can still take, within its container's limit. None where the system does not say."""
    limits = []
    with contextlib.suppress(OSError, ValueError, IndexError):
        limits.append(int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024)
    for controller, prefix, names in (
        ("", "", ("memory.max", "memory.current")),
        ("memory", "total_", ("memory.limit_in_bytes", "memory.usage_in_bytes")),
    ):
        for limit, used, *words in _cgroup_files(controller, *names, "memory.stat"):
            counts = dict(zip(words[::2], words[1::2], strict=True))
            # Cached files count as used, but give way to what a process asks for.
            cached = sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
            if limit.isdecimal():
                limits.append(max(0, int(limit) - int(used) + cached))
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits, default=None)


def explain_shortage(error: BaseException) -> StoreError | None:
    """If `error` came of running out of files, memory or threads, a `StoreError` that names the limit."""
    # obstore's errors have only a text.
    if any(os.strerror(code) in str(error) for code in (errno.EMFILE, errno.ENFILE)):
        return StoreError(
            f"too many files and connections are open: the limit is {open_file_limit():,} (ulimit -n); "
            "raise it, or use fewer workers"
        )
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return StoreError(
            f"memory has run out ({str(error) or 'no more was granted'}), with {byte_size(available_memory() or 0)} "
            "free; read fewer samples at a time, use fewer workers, or raise the limit (ulimit -v, or the container's)"
        )
    if getattr(error, "strerror", None) == os.strerror(errno.EAGAIN) or "can't start new thread" in str(error):
        return StoreError(
            "no more threads or processes can be started; use fewer workers, or raise the limit "
            "(ulimit -u, ulimit -v, or the container's pids.max)"
        )
    return None


@contextlib.contextmanager
def explain_shortages() -> Iterator[None]:
    """Within the block, running out of files, memory or threads is an error that names the limit."""
    try:
        yield
    except (OSError, MemoryError, RuntimeError) as error:
        if (shortage := explain_shortage(error)) is None:
            raise
        raise shortage from error
