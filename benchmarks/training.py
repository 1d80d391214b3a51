"""python -m benchmarks.training: a small network on MNIST, with one policy through us and through torchvision.

The training loss shows whether the augmented images are equally hard, and the test accuracy whether they teach alike.
"""

import multiprocessing
import statistics
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

import chunkstore
from benchmarks import peers
from benchmarks.command_line import parser_for, work_folder
from benchmarks.data import Data, read_idx
from benchmarks.peers.augmenting_peers import CLASSES, import_v2
from chunkstore import transforms as T

BATCH_SIZE = 64
MEAN, STD = 0.1307, 0.3081
CROP = {"size": 28, "scale": (0.6, 1)}


def _ours(data: Data, seed: int, augments: bool = True) -> Iterable[Any]:
    steps = [T.ChannelsFirst(), T.Normalize(MEAN, STD, scale=1 / 255)]
    if augments:
        mix = T.RandomChoice([T.MixUp(0.2, CLASSES), T.CutMix(1, CLASSES)])
        steps = [
            T.RandomResizedCrop(**CROP),
            T.TrivialAugmentWide(filter="bilinear"),
            *steps,
            T.RandomErasing(0.1),
            mix,
        ]
    options = {"fields": ["image", "label"], "as_tuple": True, "to": "torch", "num_workers": 0}
    return chunkstore.Loader(data.store(".h5"), BATCH_SIZE, True, seed=seed, transforms=steps, **options)


def _torchvision(data: Data, seed: int) -> Iterable[Any]:
    import torch

    v2, images, labels = import_v2(), data.images(), data.labels
    steps = [v2.RandomResizedCrop(**CROP), v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)]
    steps += [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([MEAN], [STD])]
    transform = v2.Compose([*steps, v2.RandomErasing(0.1)])
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=CLASSES), v2.CutMix(num_classes=CLASSES)])
    samples = peers.Samples(
        len(data), list, lambda _, index: (transform(Image.fromarray(images[index])), labels[index])
    )
    return peers.data_loader(
        samples, BATCH_SIZE, 0, collate_fn=lambda each: mix(*torch.utils.data.default_collate(each))
    )


LOADERS = {"torchvision": _torchvision, "chunkstore": _ours, "no augmentation": partial(_ours, augments=False)}


def train(data: Data, name: str, seed: int) -> tuple[float, float, float]:
    """One epoch. Returns the mean loss of its second half, the test accuracy in percent, and the CPU seconds."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    layers = [nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), nn.Flatten()]
    network = nn.Sequential(*layers, nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, CLASSES))
    loader, optimizer, losses = LOADERS[name](data, seed), torch.optim.Adam(network.parameters()), []
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=-(-len(data) // BATCH_SIZE))
    started = time.process_time()
    for images, labels in loader:
        loss = nn.functional.cross_entropy(network(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    seconds = time.process_time() - started
    images = read_idx(data.source / "mnist/t10k-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    with torch.no_grad():
        guesses = network(torch.from_numpy((images / np.float32(255) - MEAN) / STD)).argmax(1).numpy()
    accuracy = 100 * np.mean(guesses == read_idx(data.source / "mnist/t10k-labels-idx1-ubyte.gz", 8))
    return statistics.mean(losses[len(losses) // 2 :]), float(accuracy), seconds


def main() -> None:
    parser = parser_for("benchmarks.training", __doc__)
    parser.add_argument("--seeds", type=int, default=4, help="at least 2")
    arguments = parser.parse_args()
    with work_folder(arguments) as work, multiprocessing.get_context("fork").Pool() as pool:
        data = Data(arguments.data, work, "mnist", arguments.scale)
        data.store(".h5")
        runs = {
            name: [pool.apply_async(train, (data, name, seed)) for seed in range(arguments.seeds)] for name in LOADERS
        }
        print("| Loader | Training loss | Test accuracy, % | CPU seconds |\n| --- | ---: | ---: | ---: |")
        for name, results in runs.items():
            columns = zip(zip(*(each.get() for each in results), strict=True), (3, 2, 1), strict=True)
            cells = [f"{np.mean(each):.{places}f} ± {np.std(each, ddof=1):.{places}f}" for each, places in columns]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
