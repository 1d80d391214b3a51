"""The bare work under each row, with no loader around it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import imagecodecs
import numpy as np
import simplejpeg

from benchmarks.data import Data
from benchmarks.measuring import Run


def _on_all_cores(work: Callable[[Any], object], items: Sequence[Any]) -> None:
    cores = len(os.sched_getaffinity(0))

    def share(first: int) -> None:
        for item in items[first::cores]:
            work(item)

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(share, range(cores)))


def numpy_gather(data: Data, batch_size: int) -> Run:
    images, labels, rng = np.array(data.images()), data.labels, np.random.default_rng(0)

    def run() -> int:
        order = rng.permutation(len(data))
        batches = (
            (images[indices], labels[indices]) for indices in np.split(order, range(batch_size, len(order), batch_size))
        )
        return sum(len(batch[1]) for batch in batches)

    return run


def zstd_decoding(data: Data) -> Run:
    with h5py.File(data.store(".h5", "zstd")) as file:
        chunks = [file["image"].id.read_direct_chunk((index, 0, 0, 0))[1] for index in range(len(data))]

    def run() -> int:
        _on_all_cores(lambda chunk: imagecodecs.blosc_decode(chunk, numthreads=1), chunks)
        return len(chunks)

    return run


def jpeg_decoding(data: Data) -> Run:
    files = [path.read_bytes() for path, _ in data.jpegs()]

    def run() -> int:
        _on_all_cores(simplejpeg.decode_jpeg, files)
        return len(files)

    return run


def sequential_read(path: Callable[[], Path], data: Data) -> Run:
    def run() -> int:
        buffer = bytearray(8 << 20)
        with path().open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
        return len(data)

    return run
