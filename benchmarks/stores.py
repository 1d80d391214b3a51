"""python -m benchmarks.stores: how updating, saving, exporting and splitting grow with the size of a store."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import chunkstore
from benchmarks import peers
from benchmarks.command_line import parser_for, work_folder
from benchmarks.data import Data, remove
from benchmarks.measuring import Contender, Run
from benchmarks.rows import BACKENDS, FIELDS, Row
from benchmarks.scaling import MB, in_new_process, repeated
from chunkstore.datasets import contents
from chunkstore.exporting import Export

PARTS = 10
SAMPLES_A_GROUP = 10


def _part(data: Data, suffix: str, number: int) -> Path:
    def make(path: Path) -> None:
        chunkstore.open(data.store(suffix)).subset(np.array_split(np.arange(len(data)), PARTS)[number]).save(path)

    return data.made(f"-part-{number}{suffix}", make)


def _epoch(data: Data, suffix: str, is_merged: bool) -> Run:
    paths = [data.store(suffix)] if is_merged else [_part(data, suffix, number) for number in range(PARTS)]
    dataset = chunkstore.open(paths[0]) if is_merged else chunkstore.concat(paths)
    return peers.counting(chunkstore.Loader(dataset, 256, True, fields=FIELDS, as_tuple=True))


def rows(source: Path, folder: Path, scale: float) -> Iterator[Row]:
    crops = Data(source, folder, "crops", scale)
    joined = [Contender(name, partial(_epoch, crops, suffix, False)) for name, suffix in BACKENDS.items()]
    merged = [
        Contender(f"ours, one merged store, {name.split()[1]}", partial(_epoch, crops, suffix, True))
        for name, suffix in BACKENDS.items()
    ]
    yield Row("concat", f"128×128×3 uint8, raw, a concat of {PARTS} stores", joined + merged)


def _seconds(work: Callable[[], object], repeats: int) -> str:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return f"{np.median(times):.3f} s"


def _update(data: Data, copies: int, count: int, path: Path) -> str:
    images, labels = data.images(), data.labels
    with chunkstore.Writer(path) as writer:
        for row in np.arange(count) % len(images):
            writer.append({"image": np.tile(images[row], (copies, 1, 1)), "label": labels[row]})
    return _seconds(partial(chunkstore.update, path, {"label": np.arange(count)}, replace=True), 5)


def _save(path: Path, target: Path) -> None:
    chunkstore.open(path).save(target)


def _export(path: Path, target: Path) -> None:
    Export(contents(chunkstore.open(path))[0], target, None).run(lambda count: None)


def _copying(data: Data, copy: Callable[[Path, Path], None], count: int, path: Path) -> str:
    target = path.with_name(f"copy{path.suffix * (copy is _save)}")
    remove(target)
    seconds, peak = in_new_process(partial(copy, repeated(data, count, path), target))
    remove(target)
    return f"{seconds:.1f} s, {peak / MB:.0f} MB"


def _splitting(split: Callable[[chunkstore.Dataset], object], count: int, path: Path) -> str:
    with chunkstore.Writer(path) as writer:
        writer.extend({"patient": np.random.default_rng(0).integers(count // SAMPLES_A_GROUP, size=count)})
    return _seconds(partial(split, chunkstore.open(path)), 1)


def main() -> None:
    arguments = parser_for("benchmarks.stores", __doc__).parse_args()
    with work_folder(arguments) as work:
        crops = Data(arguments.data, work, "crops", arguments.scale)
        measures: list[tuple[str, int, Callable[[int, Path], str]]] = [
            ("Updating a label beside 128×128×3", 5_000, partial(_update, crops, 1)),
            ("Updating a label beside 1280×128×3", 5_000, partial(_update, crops, 10)),
            *(("Saving 128×128×3", count, partial(_copying, crops, _save)) for count in (5_000, 50_000)),
            *(("Exporting 128×128×3", count, partial(_copying, crops, _export)) for count in (5_000, 50_000)),
            ("`split(group=)`", 10_000_000, partial(_splitting, lambda data: data.split([0.8, 0.2], group="patient"))),
            ("`folds(5, group=)`", 10_000_000, partial(_splitting, lambda data: data.folds(5, group="patient"))),
        ]
        print("| Measure | Samples | HDF5 | Zarr |\n| --- | ---: | ---: | ---: |")
        for title, full_count, measure in measures:
            cells, count = [], int(full_count * arguments.scale)
            for path in (work / "stores.h5", work / "stores.zarr"):
                remove(path)
                cells.append(measure(count, path))
                remove(path)
            print(f"| {title} | {count:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
