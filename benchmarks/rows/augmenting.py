"""The rows for recipes with colour, policies, mixing and warps."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import chunkstore
from benchmarks.data import Data
from benchmarks.measuring import Contender, Run
from benchmarks.peers import augmenting_peers
from benchmarks.peers.augmenting_peers import DEGREES, GLOBAL_VIEWS, LOCAL_VIEWS, SCALE
from benchmarks.rows import BACKENDS, Row, patches
from benchmarks.rows.recipes import LAST
from chunkstore import transforms as T

BATCH_SIZES = {"policy": 64, "dino": 16, "warps": patches.BATCH_SIZE}
SHARES = {"policy": 0.5, "dino": 0.2, "warps": 0.5}  # Of each set, so that the slowest peer's epoch takes seconds.
ROOM = 176  # The side of the cube from whose middle a patch is warped. The smallest volume just holds it.


def _view(size: int, scale: tuple[float, float], blur: float, solarize: float) -> list[Any]:
    return [
        T.RandomResizedCrop(size, scale, filter="bicubic"),
        T.RandomFlip(),
        T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        T.RandomGrayscale(0.2),
        T.RandomApply([T.GaussianBlur()], blur),
        *([T.RandomSolarize(128, solarize)] if solarize else []),
    ]


def _warp() -> Any:
    return T.RandomAffine([(-DEGREES, DEGREES)] * 3, scale=(1 / SCALE[1], 1 / SCALE[0]), filter="bilinear")


def _transforms(key: str) -> list[Any]:
    if key == "policy":
        steps = [T.RandomResizedCrop(224), T.RandomFlip(), T.TrivialAugmentWide(filter="bilinear"), *LAST]
        return [*steps, T.RandomErasing(0.1), T.RandomChoice([T.MixUp(0.2), T.CutMix()])]
    if key == "dino":
        small = [_view(*LOCAL_VIEWS[0])] * len(LOCAL_VIEWS)
        return [T.Views({"global": [_view(*each) for each in GLOBAL_VIEWS], "local": small}), *LAST]
    return [T.RandomCrop((ROOM,) * 3), _warp(), T.CenterCrop(patches.PATCH), T.Normalize(500, 300)]


def data_for(key: str, source: Path, folder: Path, scale: float) -> Data:
    kind, name = (patches.Volumes, "volumes") if key == "warps" else (Data, "jpegs")
    return kind(source, folder, name, scale * SHARES[key])


def loader_for(key: str, data: Data, suffix: str, **options: Any) -> chunkstore.Loader:
    dataset = chunkstore.open(data.store(suffix), fields=["image", "mask" if key == "warps" else "label"])
    dataset = dataset.repeat(patches.PATCHES_A_VOLUME) if key == "warps" else dataset
    return chunkstore.Loader(dataset, BATCH_SIZES[key], True, **{"transforms": _transforms(key)} | options)


def _ours(key: str, data: Data, suffix: str, **options: Any) -> Run:
    loader = loader_for(key, data, suffix, **options)
    return lambda: sum(len(next(iter(batch.values()))) for batch in loader)


def rows(source: Path, folder: Path, scale: float) -> Iterator[Row]:
    sets, cores = {key: data_for(key, source, folder, scale) for key in BATCH_SIZES}, len(os.sched_getaffinity(0))
    busy = [cores, 2 * cores]

    def ours(key: str) -> list[Contender]:
        return [Contender(name, partial(_ours, key, sets[key], suffix)) for name, suffix in BACKENDS.items()]

    torchvision = partial(augmenting_peers.torchvision, sets["policy"], BATCH_SIZES["policy"])
    others = [
        Contender("DALI (CPU)", partial(augmenting_peers.dali, sets["policy"], BATCH_SIZES["policy"]), busy),
        Contender("torchvision on Pillow + DataLoader", partial(torchvision, False), [cores]),
        Contender("torchvision on tensors + DataLoader", partial(torchvision, True), [cores]),
    ]
    title = "JPEG: resized crop, flip, TrivialAugmentWide, normalise, erase, MixUp or CutMix"
    yield Row("policy", title, ours("policy") + others)

    run = partial(augmenting_peers.albumentations, sets["dino"], BATCH_SIZES["dino"])
    title = "DINO: 2 views of 224 and 8 of 96, with colour and blur"
    yield Row("dino", title, [*ours("dino"), Contender("albumentations + DataLoader", run, busy)])

    volumes = sets["warps"]
    count = len(volumes) * patches.PATCHES_A_VOLUME
    run = partial(augmenting_peers.batchgenerators, volumes.each, patches.PATCH, ROOM // 2, count, patches.BATCH_SIZE)
    title = "96³ patches with masks, each rotated and scaled, zstd"
    yield Row("warps", title, [*ours("warps"), Contender("batchgeneratorsv2, from RAM + DataLoader", run, busy)])
