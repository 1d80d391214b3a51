"""What is measured, who takes part, and which ratios matter."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import chunkstore
import converters
from benchmarks import peers
from benchmarks.data import Data, remove
from benchmarks.measuring import Contender, Run
from benchmarks.peers import ceilings
from chunkstore.transforms import RandomFlip, RandomResizedCrop

BACKENDS = {"chunkstore HDF5": ".h5", "chunkstore Zarr": ".zarr"}
H5PY = "h5py + DataLoader"
CROPS_AN_IMAGE = 32
FIELDS = ["image", "label"]


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    contenders: list[Contender]
    waits: bool = False  # On a disk or network.


def _ours(path: Callable[[], Any], batch_size: int, shuffle: bool | str = True, **options: Any) -> Run:
    dataset = chunkstore.open(path(), fields=FIELDS)
    return peers.counting(chunkstore.Loader(dataset, batch_size, shuffle, fields=FIELDS, as_tuple=True, **options))


def _ours_reopened(path: Callable[[], Path], batch_size: int) -> Run:
    return lambda: _ours(path, batch_size)()  # Mapped pages cannot be dropped from the cache.


def _our_conversion(data: Data, suffix: str, **options: Any) -> Run:
    def run() -> int:
        remove(data.folder / f"converted{suffix}")
        converters.convert(data.jpeg_folder(), data.folder / f"converted{suffix}", **options)
        return len(data)

    return run


def rows(source: Path, folder: Path, scale: float, url: str) -> Iterator[Row]:
    mnist, crops, camera, jpegs = (Data(source, folder, name, scale) for name in ("mnist", "crops", "camera", "jpegs"))
    cores = len(os.sched_getaffinity(0))
    threads = sorted({1, cores, 2 * cores})
    processes = [0, *threads]
    busy = threads[-2:]  # For work that is plainly bound by the processor.

    def ours(
        data: Data, batch_size: int, compression: str = "none", preloaded: bool = False, **options: Any
    ) -> list[Contender]:
        stores = {name: partial(data.store, suffix, compression) for name, suffix in BACKENDS.items()}
        lazy = [Contender(name, partial(_ours, store, batch_size, **options)) for name, store in stores.items()]
        in_ram = Contender("preloaded", partial(_ours, stores["chunkstore HDF5"], batch_size, preload=True, **options))
        return lazy + [in_ram] * preloaded

    def tensorstore(data: Data, batch_size: int, compression: str = "none", **options: Any) -> Contender:
        store = partial(data.store, ".zarr", compression)
        return Contender("TensorStore", partial(peers.tensorstore, store, data, batch_size, **options), [0, 2, 8])

    def others(data: Data, batch_size: int, counts: list[int]) -> list[Contender]:
        return [
            # It refuses more threads than cores.
            Contender("FFCV", partial(peers.ffcv, data, batch_size), sorted({1, cores}), compiles=True),
            Contender("LitData", partial(peers.litdata, data, batch_size, None), counts),
            Contender("Hugging Face", partial(peers.hugging_face, data, batch_size), counts),
        ]

    for key, title, data in (("mnist", "MNIST, raw", mnist), ("raw", "128×128×3 uint8, raw", crops)):
        h5py = Contender(H5PY, partial(peers.h5py_loader, data.plain_hdf5, data, 256), processes)
        gather = Contender("numpy gather from RAM", partial(ceilings.numpy_gather, data, 256))
        yield Row(
            key,
            title,
            [*ours(data, 256, preloaded=True), h5py, tensorstore(data, 256), *others(data, 256, processes), gather],
        )

    for codec in ("zstd", "gzip"):
        same_file = partial(camera.store, ".h5", codec)
        contenders = [*ours(camera, 32, codec, preloaded=codec == "zstd"), tensorstore(camera, 32, codec)]
        contenders.append(Contender(H5PY, partial(peers.h5py_loader, same_file, camera, 32), processes))
        if codec == "zstd":
            contenders.append(Contender("LitData", partial(peers.litdata, camera, 32, "zstd"), processes))
            contenders.append(Contender("decoding alone", partial(ceilings.zstd_decoding, camera)))
        yield Row(codec, f"256×256×3 uint16, {codec}", contenders)

    yield Row(
        "jpeg",
        "JPEG, random resized crop and flip",
        [
            *ours(jpegs, 64, preloaded=True, transforms=[RandomResizedCrop(peers.CROP), RandomFlip()]),
            Contender("DALI (CPU)", partial(peers.dali, jpegs, 64), busy),
            Contender("Pillow + DataLoader", partial(peers.pillow_folder, jpegs, 64), busy),
            *others(jpegs, 64, busy),
        ],
    )

    stores = {name: partial(crops.store, suffix) for name, suffix in BACKENDS.items()}
    yield Row(
        "cold",
        "128×128×3 uint8, raw, cold cache",
        [
            *(Contender(name, partial(_ours_reopened, store, 256), cold=store) for name, store in stores.items()),
            Contender(H5PY, partial(peers.h5py_loader, crops.plain_hdf5, crops, 256), processes, crops.plain_hdf5),
            Contender(
                "sequential read", partial(ceilings.sequential_read, crops.plain_hdf5, crops), cold=crops.plain_hdf5
            ),
        ],
        waits=True,
    )

    resized = {"resize": peers.SMALL, "filter": "lanczos"}
    yield Row(
        "convert",
        "Converting JPEGs to 128×128",
        [
            *(Contender(name, partial(_our_conversion, jpegs, suffix, **resized)) for name, suffix in BACKENDS.items()),
            Contender("Pillow + h5py loop", partial(peers.pillow_h5py_conversion, jpegs)),
            Contender("FFCV's writer", partial(peers.ffcv_conversion, jpegs), busy),
            Contender("decoding alone", partial(ceilings.jpeg_decoding, jpegs)),
        ],
    )

    kept = [
        Contender(name, partial(_our_conversion, jpegs, each, keep_encoded=True)) for name, each in BACKENDS.items()
    ]
    kept.append(Contender("decoding alone", partial(ceilings.jpeg_decoding, jpegs)))
    yield Row("encoded", "Converting JPEGs with --keep-encoded", kept)

    automatic = partial(crops.plain_hdf5, True, "gzip")
    yield Row(
        "foreign",
        "h5py's automatic chunks, gzip, block shuffle",
        [
            Contender("chunkstore HDF5", partial(_ours, automatic, 256, "block")),
            Contender(H5PY, partial(peers.h5py_loader, automatic, crops, 4, most=32), processes),
        ],
    )

    few = Data(source, folder, "crops", scale * 0.4)
    urls = {
        name: partial(lambda suffix: f"{url}/{few.store(suffix).name}", suffix) for name, suffix in BACKENDS.items()
    }
    waiting = [4 * cores, 8 * cores]  # These mostly wait, so more than the cores are of use.
    network = [
        Contender(
            "h5py over fsspec + DataLoader", partial(peers.over_fsspec, urls["chunkstore HDF5"], few, 8), waiting
        ),
        Contender(
            "zarr-python over fsspec + DataLoader", partial(peers.over_fsspec, urls["chunkstore Zarr"], few, 8), waiting
        ),
        Contender("TensorStore", partial(peers.tensorstore, urls["chunkstore Zarr"], few, 64), [2, 8]),
    ]
    mine = [Contender(name, partial(_ours, address, 64, "block")) for name, address in urls.items()]
    mine += [Contender(f"full shuffle, {name.split()[1]}", partial(_ours, url, 64)) for name, url in urls.items()]
    yield Row("remote", "128×128×3 over HTTP at 30 ms, block shuffle", mine + network, waits=True)
