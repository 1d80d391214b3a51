"""Sending values to another process, with their arrays in shared memory."""

import multiprocessing
import os
import pickle
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from chunkstore.core import StoreError, byte_size
from chunkstore.io import system

SHARED_FROM_BYTES = 4096  # For a smaller array, the pipe is cheaper than two more system calls.


@dataclass(frozen=True)
class Channel:
    """One end of a pipe, with one shared memory segment that the ends use in turn. Received arrays are copies.

    The segment has no name, so it cannot outlive its processes, and the size of /dev/shm does not limit it. It is
    written with system calls and not mapped: when memory runs out, a call reports it, but a mapping kills the process.
    """

    pipe: Connection
    segment: Connection | None  # As a connection, multiprocessing can hand a descriptor to a spawned process.

    @staticmethod
    def pair() -> tuple["Channel", "Channel"]:
        one, other = multiprocessing.Pipe()
        if (fd := system.create_memory_file("chunkstore-batches")) is None:
            return Channel(one, None), Channel(other, None)
        return Channel(one, Connection(fd)), Channel(other, Connection(os.dup(fd)))

    def send(self, value: object) -> None:
        buffers: list[memoryview] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if self.segment is None or buffer.raw().nbytes < SHARED_FROM_BYTES:
                return True
            buffers.append(buffer.raw())
            return False

        try:
            pickled = pickle.dumps(value, 5, buffer_callback=stays_in_pickle)
        except (pickle.PicklingError, AttributeError):  # It holds a lambda, or a class that has no name to import.
            buffers.clear()
            pickled = cloudpickle.dumps(value, 5, buffer_callback=stays_in_pickle)
        offset, sizes = 0, list(map(len, buffers))
        for buffer in buffers:
            assert self.segment is not None
            try:
                system.write_at(self.segment.fileno(), buffer, offset)
            except OSError as error:
                raise StoreError(
                    f"there is too little shared memory ({error.strerror}): each worker process needs "
                    f"{byte_size(sum(sizes))}; use a smaller batch_size or fewer workers, or leave processes out"
                ) from None
            offset += len(buffer)
        self.pipe.send((pickled, sizes))

    def receive(self) -> Any:
        (pickled, sizes), offset = self.pipe.recv(), 0
        buffers = [np.empty(size, np.uint8).data for size in sizes]
        for buffer in buffers:
            assert self.segment is not None
            offset += system.read_into(self.segment.fileno(), buffer, offset)
        return pickle.loads(pickled, buffers=buffers)

    def close(self) -> None:
        self.pipe.close()
        if self.segment is not None:
            self.segment.close()
