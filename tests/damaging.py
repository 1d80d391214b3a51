"""Finding the bytes of a store's chunks, and changing them."""

import os

import h5py
import numpy as np
from samples import plainly


def stored_ranges(path, array):
    """The file, offset and size of each chunk, from h5py or from the shard's own index."""
    if not path.is_dir():
        found = []
        with h5py.File(path) as file:
            file[array].id.chunk_iter(lambda info: found.append((path, info.byte_offset, info.size)))
        return found
    stored = plainly(path)[array]
    count = np.prod(stored.shards) // np.prod(stored.chunks)
    files = sorted(each for each in (path / array / "c").rglob("*") if each.is_file())
    indexes = [np.frombuffer(file.read_bytes()[-16 * count - 4 : -4], "<i8").reshape(-1, 2).tolist() for file in files]
    return [
        (file, offset, size) for file, index in zip(files, indexes, strict=True) for offset, size in index if size > 0
    ]


def flip(file, offset, bit=0):
    with file.open("r+b") as stream:
        byte = os.pread(stream.fileno(), 1, offset)[0]
        os.pwrite(stream.fileno(), bytes([byte ^ 1 << bit]), offset)
