"""Syncing a file while it grows."""

import os
import threading

SYNCED_FROM_BYTES = 1024 * 1024  # A smaller write does not repay a thread.


class BackgroundSync:
    """Calls `fsync` in a thread of its own, so that a commit's `fsync` has little left to wait for."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._failure: OSError | None = None

    def start(self, fd: int, written_bytes: int) -> None:
        """Begin a sync after a write, unless one is still running. The caller may close `fd` at once."""
        if written_bytes >= SYNCED_FROM_BYTES and not (self._thread and self._thread.is_alive()):
            thread = threading.Thread(target=self._sync, args=(os.dup(fd),), name="chunkstore-sync")
            thread.start()
            self._thread = thread

    def _sync(self, fd: int) -> None:
        try:
            os.fsync(fd)
        except OSError as error:
            self._failure = error
        finally:
            os.close(fd)

    def wait(self) -> None:
        if self._thread and self._thread is not threading.current_thread():  # Garbage collection can run anywhere.
            self._thread.join()

    def finish(self) -> None:
        """Wait, and raise if any sync failed. Linux reports a lost write only once, so no later `fsync` would."""
        self.wait()
        if self._failure:
            raise self._failure
