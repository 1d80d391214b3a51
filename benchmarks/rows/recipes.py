"""The rows for training recipes."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import chunkstore
from benchmarks import peers
from benchmarks.data import Data
from benchmarks.measuring import Contender, Run
from benchmarks.peers import recipe_peers
from benchmarks.rows import BACKENDS, CROPS_AN_IMAGE, FIELDS, Row
from chunkstore.transforms import (
    CenterCrop,
    ChannelsFirst,
    Normalize,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)

LAST = [ChannelsFirst(), Normalize(recipe_peers.MEAN, recipe_peers.STD, scale=1 / 255)]
# The set, the batch size and the transforms.
RECIPES = {
    "cifar": ("tiny", 256, [RandomCrop(32, padding=4), RandomFlip(), *LAST]),
    "resized": ("medium", 128, [RandomResizedCrop(160), RandomFlip(), *LAST]),
    "imagenet": ("jpegs", 64, [RandomResizedCrop(224), RandomFlip(), *LAST]),
    "validation": ("jpegs", 64, [Resize(256), CenterCrop(224), *LAST]),
    "photos": ("photos", 16, [RandomCrop(512), *LAST]),
    "crop": ("large", 16, [RandomCrop(256)]),
    "python": ("crops", 64, []),
}


def loader_for(key: str, data: Data, suffix: str, **options: Any) -> chunkstore.Loader:
    _, batch_size, transforms = RECIPES[key]
    dataset = chunkstore.open(data.store(suffix, "zstd" if key == "crop" else "none"), fields=FIELDS)
    options = {"transforms": transforms, "fields": FIELDS, "as_tuple": True} | options
    return chunkstore.Loader(dataset.repeat(CROPS_AN_IMAGE) if key == "crop" else dataset, batch_size, True, **options)


def _ours(key: str, data: Data, suffix: str, **options: Any) -> Run:
    return peers.counting(loader_for(key, data, suffix, **options))


def _through_accelerate(data: Data, suffix: str) -> Run:
    from benchmarks.rows import trainers

    return peers.counting(trainers.through_accelerate(loader_for("cifar", data, suffix)))


def _per_sample(data: Data, workers: int) -> Run:
    import torch

    from benchmarks.rows import trainers

    torch.set_num_threads(1)
    return peers.counting(trainers.per_sample(data.images(), data.labels, 256, workers))


def _blosc2_files(data: Data) -> list[Path]:
    def write(folder: Path) -> None:
        folder.mkdir()
        for number, image in enumerate(data.images()):
            recipe_peers.write_blosc2(folder / f"{number}.b2nd", image, (1024, 1024), (128, 128))

    return sorted(data.made("-blosc2", write).iterdir())


def rows(source: Path, folder: Path, scale: float) -> Iterator[Row]:
    sets = {key: Data(source, folder, name, scale) for key, (name, _, _) in RECIPES.items()}
    cores = len(os.sched_getaffinity(0))
    busy = [cores, 2 * cores]

    def ours(key: str, **options: Any) -> list[Contender]:
        found = [Contender(name, partial(_ours, key, sets[key], each, **options)) for name, each in BACKENDS.items()]
        return [
            *found,
            variant(key, "no threads", num_workers=0, transforms=options.get("transforms", RECIPES[key][2])),
        ]

    def variant(key: str, name: str, **options: Any) -> Contender:
        return Contender(f"ours, {name}", partial(_ours, key, sets[key], ".h5", **options))

    def ffcv(key: str) -> Contender:
        run = partial(peers.ffcv, sets[key], RECIPES[key][1], steps=partial(recipe_peers.ffcv_steps, key))
        return Contender("FFCV", run, sorted({1, cores}), compiles=True)

    respelt = variant(
        "cifar", "as CenterCrop(40), RandomCrop(32)", transforms=[CenterCrop(40), RandomCrop(32), RandomFlip(), *LAST]
    )
    yield Row("cifar", "32×32×3: pad, crop, flip, normalise", [*ours("cifar"), respelt, ffcv("cifar")])

    wrapped = [Contender(name, partial(_through_accelerate, sets["cifar"], each)) for name, each in BACKENDS.items()]
    one_by_one = Contender("a sample at a time, DataLoader", partial(_per_sample, sets["cifar"]), [0, cores])
    yield Row(
        "accelerate", "The same, through Accelerate", [*wrapped, variant("cifar", "the Loader itself"), one_by_one]
    )

    in_ram = Contender("variopinta, from RAM", partial(recipe_peers.variopinta, sets["resized"], 128), [cores])
    title = "256×256×3 raw: resized crop to 160, flip, normalise"
    yield Row("resized", title, [*ours("resized"), in_ram, ffcv("resized")])

    for key, title in (("imagenet", "resized crop to 224, flip"), ("validation", "resize 256, centre crop 224")):
        dali = Contender("DALI (CPU)", partial(recipe_peers.dali, sets[key], 64, key), busy)
        yield Row(key, f"JPEG: {title}, normalise", [*ours(key), dali, ffcv(key)])

    dali = Contender("DALI (CPU)", partial(recipe_peers.dali, sets["photos"], 16, "photos"), busy)
    yield Row("photos", "12-megapixel JPEG: crop 512, normalise", [*ours("photos"), dali])

    large = sets["crop"]
    blosc2 = partial(
        recipe_peers.blosc2_patches, partial(_blosc2_files, large), (256, 256), len(large) * CROPS_AN_IMAGE, 16
    )
    zarr = partial(large.store, ".zarr", "zstd")
    others = [
        Contender("python-blosc2, threads", partial(blosc2, True), [1, cores]),
        Contender("python-blosc2 + DataLoader", partial(blosc2, False), busy),
        Contender(
            "TensorStore", partial(peers.tensorstore, zarr, large, 16, visits=CROPS_AN_IMAGE, crop=256), [0, 2, 8]
        ),
    ]
    yield Row("crop", "256×256 crops of 4096×4096 uint16, zstd", ours("crop") + others)

    rounds = recipe_peers.python_rounds()
    function = [partial(recipe_peers.in_python, rounds)]
    contenders = [
        *ours("python", transforms=function, processes=True, persistent_workers=True),
        variant("python", "threads", transforms=function),
        Contender("DataLoader, from RAM", partial(recipe_peers.torch_in_python, sets["python"], 64, rounds), [cores]),
    ]
    yield Row("python", "0.3 ms of Python on 128×128×3, with processes", contenders)
