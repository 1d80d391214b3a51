"""The calls that differ between operating systems."""

import contextlib
import ctypes
import errno
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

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

else:
    import fcntl
    import resource

    BINARY = 0
    read_at = os.pread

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
        with contextlib.suppress(OSError):  # As above.
            fcntl.flock(fd, fcntl.LOCK_EX)

    def unlock(fd: int) -> None:
        with contextlib.suppress(OSError):
            fcntl.flock(fd, fcntl.LOCK_UN)

    def open_folder(path: Path) -> int | None:
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def open_file_limit() -> int:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return 8192 if limit == resource.RLIM_INFINITY else limit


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
    if sys.platform == "linux":
        try:
            os.preadv(fd, [bytearray(1)], offset, os.RWF_NOWAIT)
        except BlockingIOError:
            return False
        except (OSError, AttributeError, NotImplementedError):
            pass
    return True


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
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    at_cwd, rename_exchange = -100, 2
    return renameat2 is not None and not renameat2(at_cwd, bytes(first), at_cwd, bytes(second), rename_exchange)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def core_seconds_wanted() -> float:
    """How long this thread has run or, where the system says, been ready to. A busy machine then changes little."""
    with contextlib.suppress(OSError):
        return time.thread_time() + int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return time.thread_time()


def available_memory() -> int | None:
    """Bytes that this process can still take, within its container's limit. None where the system does not say."""
    limits = []
    with contextlib.suppress(OSError, ValueError, IndexError):
        limits.append(int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024)
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits, default=None)
