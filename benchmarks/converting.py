"""python -m benchmarks.converting: the memory that a conversion holds for each file. `rows` has its speed."""

import csv
import json
import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import tifffile
from PIL import Image

import converters
from benchmarks.command_line import parser_for, work_folder
from benchmarks.data import Data, remove
from benchmarks.measuring import Contender, Run
from benchmarks.rows import BACKENDS, Row
from benchmarks.scaling import in_new_process

FRAME_SHAPE = (512, 512)
FRAME_COUNT = 1000
FILE_COUNTS = (200_000, 2_000_000)
FILES_PER_CLASS = 2000
BASE_COUNT = 30_000  # Enough to fill the buffers, whose size does not depend on the count.


def _frames(data: Data) -> Path:
    """Uncompressed TIFF files, as a camera's software saves them, cut from real 12-bit frames."""

    def make(folder: Path) -> None:
        rng, (height, width) = np.random.default_rng(0), FRAME_SHAPE
        frames = [tifffile.imread(path) for path in sorted((data.source / "camera12").glob("*.tif"))]
        for number in range(max(2, int(FRAME_COUNT * data.scale))):
            frame = frames[number % len(frames)]
            top, left = rng.integers(np.subtract(frame.shape, FRAME_SHAPE) + 1)
            (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(folder / f"{number % 10}/{number}.tif", frame[top : top + height, left : left + width])

    return data.made("-frames", make)


def _ours(source: Path, suffix: str, compression: str) -> Run:
    dest, count = source.with_name(f"from-{source.name}{suffix}"), len(list(source.glob("*/*")))

    def run() -> int:
        converters.convert(source, dest, compression=compression)
        return count

    run.set_up = partial(remove, dest)
    return run


def _h5py_loop(source: Path, name: str) -> Run:
    """`name` chooses the filter. Blosc has the settings of our own files, and Zstd has hdf5plugin's defaults."""
    import hdf5plugin

    filters = {
        "none": {},
        "blosc": hdf5plugin.Blosc("zstd", 1, hdf5plugin.Blosc.SHUFFLE),
        "zstd": {"shuffle": True, **hdf5plugin.Zstd()},
    }[name]
    dest = source.with_name(f"from-{source.name}-{name}.h5")

    def run() -> int:
        paths = sorted(source.glob("*/*"))
        read = tifffile.imread if paths[0].suffix == ".tif" else lambda path: np.asarray(Image.open(path))
        first = read(paths[0])
        with h5py.File(dest, "w") as file:
            chunks = (1, *first.shape) if filters else None
            images = file.create_dataset("image", (len(paths), *first.shape), first.dtype, chunks=chunks, **filters)
            for row, path in enumerate(paths):
                images[row] = read(path)
            file["label"] = [int(path.parent.name) for path in paths]
        return len(paths)

    run.set_up = partial(remove, dest)
    return run


def rows(source: Path, work: Path, scale: float) -> Iterator[Row]:
    frames, digits = partial(_frames, Data(source, work, "camera", scale)), Data(source, work, "mnist", scale / 3)
    zstd_loops = {"h5py + hdf5plugin loop, Blosc zstd": "blosc", "h5py + hdf5plugin loop, Zstd": "zstd"}
    for key, title, folder, compression, loops in (
        ("convert-zstd", "Converting 512×512 uint16 frames with zstd", frames, "zstd", zstd_loops),
        ("convert-png", "Converting 28×28 PNG files", digits.png_folder, "none", {"Pillow + h5py loop": "none"}),
    ):
        runs = {name: partial(_ours, suffix=suffix, compression=compression) for name, suffix in BACKENDS.items()}
        runs |= {name: partial(_h5py_loop, name=each) for name, each in loops.items()}
        contenders = [Contender(name, lambda run=run, folder=folder: run(folder())) for name, run in runs.items()]
        yield Row(key, title, contenders)


def _linked_files(digits: Path, count: int, labels: str | None, folder: Path) -> None:
    """Each class is a link to one folder of real files, which a conversion lists and reads like any others."""
    files = folder / ".files"
    files.mkdir(parents=True)
    originals = sorted(digits.glob("*/*.png"))
    for number in range(FILES_PER_CLASS):
        shutil.copyfile(originals[number % len(originals)], files / f"{number:08}.png")
    for label in range(count // FILES_PER_CLASS):
        os.symlink(files.name, folder / f"n{label:08}")
    if labels:
        _write_labels(folder / labels, count)


def _write_labels(path: Path, count: int) -> None:
    """A record for each file, with its path and the name of its class."""
    places = (divmod(number, FILES_PER_CLASS) for number in range(count))
    rows = ((f"n{label:08}/{number:08}.png", f"n{label:08}") for label, number in places)
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([("file", "label"), *rows])
        else:
            json.dump([{"file": name, "label": label} for name, label in rows], file)


def main() -> None:
    parser = parser_for("benchmarks.converting", __doc__)
    parser.add_argument("counts", type=int, nargs="*", default=FILE_COUNTS, help="how many files to convert")
    parser.add_argument("--labels", choices=["data.json", "labels.csv"], help="a label file; by default, class folders")
    arguments = parser.parse_args()
    with work_folder(arguments) as work:
        data = Data(arguments.data, work, "mnist", 1 / 30)

        def measure(count: int) -> tuple[float, int]:
            make = partial(_linked_files, data.png_folder(), count, arguments.labels)
            folder = data.made(f"-{count}-links-{arguments.labels or 'folders'}", make)
            result = in_new_process(partial(converters.convert, folder, work / "linked.h5", overwrite=True))
            remove(work / "linked.h5")
            return result

        _, fixed = measure(BASE_COUNT)
        print(
            f"Converting {BASE_COUNT:,} files takes {fixed / 1e6:.0f} MB. The last column is the growth from there.\n"
        )
        print("| 28×28 PNG files | Seconds | Peak memory | Bytes a file |\n| ---: | ---: | ---: | ---: |")
        for count in arguments.counts:
            count = BASE_COUNT + max(1, int(count * arguments.scale - BASE_COUNT) // FILES_PER_CLASS) * FILES_PER_CLASS
            seconds, peak = measure(count)
            each = (peak - fixed) / (count - BASE_COUNT)
            print(f"| {count:,} | {seconds:.1f} | {peak / 1e6:.0f} MB | {each:.0f} |", flush=True)


if __name__ == "__main__":
    main()
