"""python -m benchmarks.buckets: what aspect-ratio buckets cost over a million samples.

The images are tiny, which is the hardest case: the buckets' own work is the same for a sample of any size.
"""

import itertools
import statistics
from functools import partial
from pathlib import Path

import numpy as np

import chunkstore
from benchmarks.command_line import parser_for, work_folder
from benchmarks.data import Data
from benchmarks.measuring import Contender, Run, measure
from benchmarks.scaling import in_new_process
from chunkstore.transforms import CenterCrop, FitBucket, Resize

SAMPLES = 1_000_000
SIDES = (16, 40)
BUCKETS = [(24, 24), (21, 27), (27, 21), (18, 32), (32, 18)]  # Each has about the area of the square.
BATCH_SIZE = 64
BLOCK = 10_000
WITH, WITHOUT = "With buckets and FitBucket", "With Resize and CenterCrop"


def _write(crops: Data, count: int, path: Path) -> None:
    rng, images = np.random.default_rng(0), itertools.cycle(crops.images())
    fields = {"image": chunkstore.Field("uint8", (None, None, 3)), "label": chunkstore.Field("int64")}
    with chunkstore.Writer(path, fields) as writer:
        for start in range(0, count, BLOCK):
            shapes = rng.integers(*SIDES, (min(BLOCK, count - start), 2), endpoint=True).tolist()
            cut = [next(images)[:height, :width] for height, width in shapes]
            writer.extend({"image": cut, "label": np.arange(len(cut)) % 10})


def _loader(path: Path, name: str) -> chunkstore.Loader:
    if name == WITH:
        return chunkstore.Loader(path, BATCH_SIZE, True, buckets=BUCKETS, transforms=[FitBucket()])
    return chunkstore.Loader(path, BATCH_SIZE, True, transforms=[Resize(BUCKETS[0][0]), CenterCrop(BUCKETS[0])])


def _first_batch(path: Path, name: str) -> None:
    next(iter(_loader(path, name)))


def _epoch(path: Path, name: str) -> Run:
    loader = _loader(path, name)
    return lambda: sum(len(batch["label"]) for batch in loader)


def main() -> None:
    parser = parser_for("benchmarks.buckets", __doc__)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with work_folder(arguments) as work:
        crops, count = Data(arguments.data, work, "crops", 0.05), int(SAMPLES * arguments.scale)
        path = crops.made(f"-ragged-{count}.h5", partial(_write, crops, count))
        rates = measure(
            [Contender(name, partial(_epoch, path, name)) for name in (WITH, WITHOUT)], arguments.repeats, 1, False
        )
        print(f"| {count:,} samples | First batch | Samples a second | Ratio |\n| --- | ---: | ---: | ---: |")
        for name, result in rates.items():
            first = statistics.median(in_new_process(partial(_first_batch, path, name))[0] for _ in range(3))
            print(f"| {name} | {first:.2f} s | {result.median:,.0f} | {result.ratio_to(rates[WITHOUT]):.2f} |")


if __name__ == "__main__":
    main()
