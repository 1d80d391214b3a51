"""The rows for shuffled slices of volumes that were converted with --tile 1,512,512."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import tifffile

import chunkstore
from benchmarks import peers
from benchmarks.data import Array, Data
from benchmarks.measuring import Contender, Run
from benchmarks.rows import BACKENDS, H5PY, Row

SIDE = 512
BATCH_SIZE = 16
VOLUMES = 8


@dataclass(frozen=True)
class Stacks(Data):
    """Stacks of crops of the camera frames. They differ in depth, as CT scans do."""

    @property
    def depths(self) -> list[int]:
        return [max(1, int(64 * self.scale)) + number for number in range(VOLUMES)]

    def __len__(self) -> int:
        return sum(self.depths)

    def each(self) -> Iterator[Array]:
        frames = [tifffile.imread(path) for path in sorted((self.source / "camera12").glob("*.tif"))]
        for number, depth in enumerate(self.depths):
            rng, frame = np.random.default_rng(number), frames[number % len(frames)]
            corners = rng.integers(np.subtract(frame.shape, SIDE) + 1, size=(depth, 2)).tolist()
            yield np.stack([frame[top : top + SIDE, left : left + SIDE] for top, left in corners])

    def store(self, suffix: str, compression: str = "none", tile: tuple[int, ...] | None = None) -> Path:
        def make(path: Path) -> None:
            field = chunkstore.Field("uint16", (None, SIDE, SIDE), axes="ZYX", tile=tile)
            with chunkstore.Writer(path, {"image": field}, compression=compression) as writer:
                writer.extend({"image": volume} for volume in self.each())

        return self.made(f"-{compression}-{'slices' if tile else 'cubes'}{suffix}", make)

    def h5py_file(self, compression: str) -> Path:
        """A dataset for each volume, with a chunk for each slice."""
        import hdf5plugin

        def make(path: Path) -> None:
            codec = {} if compression == "none" else hdf5plugin.Blosc(compression, 1, hdf5plugin.Blosc.SHUFFLE)
            with h5py.File(path, "w") as file:
                for number, volume in enumerate(self.each()):
                    file.create_dataset(str(number), data=volume, chunks=(1, SIDE, SIDE), **codec)

        return self.made(f"-{compression}-h5py.h5", make)


def _ours(data: Stacks, suffix: str, compression: str, tile: tuple[int, ...] | None) -> Run:
    slices = chunkstore.open(data.store(suffix, compression, tile)).tiles({"Z": 1}, overlap=0)
    loader = chunkstore.Loader(slices, BATCH_SIZE, True, fields=["image"])
    return lambda: sum(len(batch["image"]) for batch in loader)


def _h5py(data: Stacks, compression: str, workers: int) -> Run:
    path = data.h5py_file(compression)
    slices = [(number, z) for number, depth in enumerate(data.depths) for z in range(depth)]

    def open_volumes() -> list[h5py.Dataset]:
        file = h5py.File(path, rdcc_nbytes=0)  # A chunk that is read once gains nothing from a copy in the cache.
        return [file[str(number)] for number in range(VOLUMES)]

    def read(volumes: list[h5py.Dataset], index: int) -> tuple[Array, int]:
        number, z = slices[index]
        return volumes[number][z], index

    return peers.counting(peers.data_loader(peers.Samples(len(slices), open_volumes, read), BATCH_SIZE, workers))


def rows(source: Path, folder: Path, scale: float) -> Iterator[Row]:
    data, cores = Stacks(source, folder, "stacks", scale), len(os.sched_getaffinity(0))
    for key, compression in (("slices", "none"), ("slices-zstd", "zstd")):
        contenders = [
            *(
                Contender(name, partial(_ours, data, suffix, compression, (1, SIDE, SIDE)))
                for name, suffix in BACKENDS.items()
            ),
            Contender("ours, default tiles", partial(_ours, data, ".h5", compression, None)),
            Contender(H5PY, partial(_h5py, data, compression), [0, cores, 2 * cores]),
        ]
        yield Row(
            key, f"512×512 slices of uint16 volumes, {'raw' if compression == 'none' else compression}", contenders
        )
