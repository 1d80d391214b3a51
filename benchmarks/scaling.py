"""python -m benchmarks.scaling: how memory and time grow with the size of the data."""

import itertools
import json
import math
import multiprocessing
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import chunkstore
import converters
from benchmarks.command_line import parser_for, work_folder
from benchmarks.data import Data, remove
from benchmarks.rows import containers

MB = 1e6


def anonymous_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024


def _watch(work: Callable[[], object], gauges: Sequence[Callable[[], int]]) -> tuple[float, list[int]]:
    peaks, done = [0] * len(gauges), threading.Event()

    def read_gauges() -> None:
        peaks[:] = [max(peak, gauge()) for peak, gauge in zip(peaks, gauges, strict=True)]

    def watch() -> None:
        while not done.wait(0.005):
            read_gauges()

    watcher = threading.Thread(target=watch)
    watcher.start()
    started = time.perf_counter()
    try:
        work()
        seconds = time.perf_counter() - started
    finally:
        done.set()
        watcher.join()
    read_gauges()
    return seconds, peaks


def measure_peaks(work: Callable[[], object], gauges: Sequence[Callable[[], int]]) -> tuple[float, list[int]]:
    """Seconds, and the peak of each gauge, in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_watch, work, gauges).result()


def in_new_process(work: Callable[[], object]) -> tuple[float, int]:
    """Seconds, and the peak of the whole process's anonymous memory."""
    seconds, (peak,) = measure_peaks(work, [anonymous_bytes])
    return seconds, peak


def _epochs(path: Path) -> None:
    loader = chunkstore.Loader(path, 256, shuffle=True)
    for _ in range(2):
        for _ in loader:
            pass


def _first_batch(path: Path) -> None:
    next(iter(chunkstore.Loader(path, 256, shuffle=True)))


def repeated(data: Data, count: int, path: Path) -> Path:
    images, labels = data.images(), data.labels
    with chunkstore.Writer(path, mode="w") as writer:
        for start in range(0, count, len(images)):
            writer.extend({"image": images[: count - start], "label": labels[: count - start]})
    return path


def _small_files(data: Data, count: int, folder: Path) -> None:
    images, labels, records = data.images(), data.labels.tolist(), []
    for number in range(count):
        path = folder / f"{number // 1000:03}/{number:06}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[number % len(images)]).save(path)
        records.append({"file": str(path.relative_to(folder)), "label": labels[number % len(labels)]})
    (folder / "labels.json").write_text(json.dumps(records))


def _from_container(data: Data, suffix: str, count: int, path: Path) -> str:
    source = containers.photographs_in(data, suffix, count)
    seconds, peak = in_new_process(partial(converters.convert, source, path, keep_encoded=True))
    return f"{seconds:.1f} s, {peak / MB:.0f} MB"


def _slide(side: int, folder: Path) -> None:
    """Its tiles are alike and compress well, so that neither it nor its store takes much disk."""
    folder.mkdir(parents=True, exist_ok=True)
    tile = zlib.compress(np.tile(np.arange(256, dtype=np.uint8), 512 * 2 * 3).tobytes())
    tiles = itertools.repeat(tile, math.ceil(side / 512) ** 2)
    options = {"shape": (side, side, 3), "dtype": "uint8", "tile": (512, 512), "compression": "zlib"}
    tifffile.imwrite(folder / "slide.tif", tiles, photometric="rgb", bigtiff=True, **options)


def main() -> None:
    arguments = parser_for("benchmarks.scaling", __doc__).parse_args()
    with work_folder(arguments) as work:
        mnist, crops = (Data(arguments.data, work, name, arguments.scale) for name in ("mnist", "crops"))
        print("| Measure | Samples | HDF5 | Zarr |\n| --- | ---: | ---: | ---: |")

        def row(title: str, count: int, measure: Callable[[int, Path], str]) -> None:
            cells, count = [], int(count * arguments.scale)
            for path in (work / "scaling.h5", work / "scaling.zarr"):
                cells.append(measure(count, path))
                remove(path)
            print(f"| {title} | {count:,} | {' | '.join(cells)} |", flush=True)

        def memory(count: int, path: Path) -> str:
            return f"{in_new_process(partial(_epochs, repeated(crops, count, path)))[1] / MB:.0f} MB"

        def start(count: int, path: Path) -> str:
            work = partial(_first_batch, repeated(mnist, count, path))
            return f"{np.median([in_new_process(work)[0] for _ in range(3)]):.2f} s"

        def conversion(count: int, path: Path) -> str:
            folder = mnist.made(f"-{count}-files", partial(_small_files, mnist, count))
            seconds, peak = in_new_process(partial(converters.convert, folder, path))
            return f"{seconds:.1f} s, {peak / MB:.0f} MB"

        def slide(side: int, path: Path) -> str:
            folder = mnist.made(f"-slide-{side}", partial(_slide, side))
            seconds, peak = in_new_process(partial(converters.convert, folder, path, compression="lz4"))
            return f"{seconds:.1f} s, {peak / MB:.0f} MB"

        for count in (10_000, 100_000):
            row("Memory while loading 128×128×3", count, memory)
        for count in (100_000, 1_000_000):
            row("First batch of 28×28, from opening", count, start)
        for count in (20_000, 200_000):
            row("Converting small PNG files", count, conversion)
        row("Converting one tiled RGB TIFF with this many pixels a side", 60_000, slide)
        for kind in containers.KINDS:
            for count in (1_000, 10_000):
                row(f"Converting JPEGs in a {kind} file", count, partial(_from_container, crops, kind))


if __name__ == "__main__":
    main()
