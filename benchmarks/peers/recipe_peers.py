"""Other loaders on training recipes. All give normalised float32 with the channels first, or patches as stored."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.data import Data
from benchmarks.measuring import Run

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
PYTHON_SECONDS = 0.0003


def ffcv_steps(recipe: str) -> list[Any]:
    """Its "channels first" is a view of memory that has them last, and it reuses its buffers."""
    from ffcv import transforms
    from ffcv.fields import decoders

    flip = transforms.RandomHorizontalFlip()
    geometry = {
        "cifar": [decoders.SimpleRGBImageDecoder(), transforms.RandomTranslate(4), flip],
        "resized": [decoders.RandomResizedCropRGBImageDecoder((160, 160)), flip],
        "imagenet": [decoders.RandomResizedCropRGBImageDecoder((224, 224)), flip],
        "validation": [decoders.CenterCropRGBImageDecoder((224, 224), 224 / 256)],
    }[recipe]
    normalize = transforms.NormalizeImage(255 * MEAN, 255 * STD, np.float32)
    return [*geometry, normalize, transforms.ToTensor(), transforms.ToTorchImage()]


def dali(data: Data, batch_size: int, recipe: str, workers: int) -> Run:
    from nvidia.dali import fn, pipeline_def, types

    linear = {"interp_type": types.INTERP_LINEAR, "antialias": True}

    @pipeline_def(batch_size=batch_size, num_threads=workers, device_id=None)
    def pipeline() -> Any:
        files, labels = fn.readers.file(file_root=str(data.jpeg_folder()), shuffle_after_epoch=True)
        if recipe == "photos":
            place = {name: fn.random.uniform(range=[0.0, 1.0]) for name in ("crop_pos_x", "crop_pos_y")}
            images, last = fn.decoders.image_crop(files, device="cpu", crop=[512, 512], **place), {}
        elif recipe == "imagenet":
            images = fn.decoders.image_random_crop(
                files, device="cpu", random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3]
            )
            images, last = fn.resize(images, size=[224, 224], **linear), {"mirror": fn.random.coin_flip()}
        else:
            images = fn.resize(fn.decoders.image(files, device="cpu"), resize_shorter=256, **linear)
            last = {"crop": [224, 224]}
        return fn.crop_mirror_normalize(images, mean=list(255 * MEAN), std=list(255 * STD), **last), labels

    pipe = pipeline()
    pipe.build()
    return lambda: sum(len(np.asarray(pipe.run()[0].as_tensor())) for _ in range(-(-len(data) // batch_size)))


def variopinta(data: Data, batch_size: int, workers: int) -> Run:
    """From RAM, in bare threads. Each reuses one batch, whose "channels first" is a view, as FFCV's is."""
    import variopinta as vp

    images, labels = np.array(data.images()), data.labels
    normalize = vp.Normalize(mean=MEAN.tolist(), std=STD.tolist())
    steps = [vp.RandomResizedCrop(160, 160, antialias=True), vp.HorizontalFlip(p=0.5), normalize]
    pipeline, pool = vp.Pipeline(steps, seed=0).compile(), ThreadPoolExecutor(workers)
    buffers = np.empty((workers, batch_size, 160, 160, 3), np.float32)

    def share(buffer: Any, order: Any) -> int:
        count = 0
        for indices in np.split(order, range(batch_size, len(order), batch_size)):
            for row, index in enumerate(indices.tolist()):
                buffer[row] = pipeline(images[index])
            batch = buffer[: len(indices)].transpose(0, 3, 1, 2), labels[indices]
            count += len(batch[1])
        return count

    return lambda: sum(pool.map(share, buffers, np.array_split(np.random.permutation(len(data)), workers)))


def _spin(rounds: int) -> None:
    for _ in range(rounds):
        pass


def python_rounds() -> int:
    """How long a loop must be to take `PYTHON_SECONDS`. It is found once, so that every loader does the same work."""
    timings = []
    for _ in range(9):
        started = time.thread_time()
        _spin(200_000)
        timings.append(time.thread_time() - started)
    return int(200_000 * PYTHON_SECONDS / min(timings))


def in_python(rounds: int, sample: Any, rng: Any = None) -> Any:
    _spin(rounds)
    return sample


def torch_in_python(data: Data, batch_size: int, rounds: int, workers: int) -> Run:
    images, labels = np.array(data.images()), data.labels
    samples = peers.Samples(len(data), list, lambda _, index: in_python(rounds, (images[index], labels[index])))
    return peers.counting(peers.data_loader(samples, batch_size, workers))


def write_blosc2(path: Path, array: Any, chunks: tuple[int, ...], blocks: tuple[int, ...]) -> None:
    """With the codec, level and filter of our zstd."""
    import blosc2

    codec = blosc2.CParams(codec=blosc2.Codec.ZSTD, clevel=1, filters=[blosc2.Filter.SHUFFLE], filters_meta=[0])
    blosc2.asarray(np.ascontiguousarray(array), urlpath=str(path), chunks=chunks, blocks=blocks, cparams=codec)


def random_region(shape: tuple[int, ...], size: tuple[int, ...], rng: np.random.Generator) -> tuple[slice, ...]:
    starts = rng.integers(np.subtract(shape, size) + 1).tolist()
    return tuple(slice(start, start + length) for start, length in zip(starts, size, strict=True))


def blosc2_patches(
    paths: Callable[[], list[Path]], size: tuple[int, ...], count: int, batch_size: int, in_threads: bool, workers: int
) -> Run:
    """Memory-mapped, as nnU-Net reads: in a DataLoader's processes, or in bare threads."""
    import blosc2

    files = paths()

    def open_all() -> Any:
        options = {"mode": "r", "mmap_mode": "r", "dparams": blosc2.DParams(nthreads=1)}
        return [blosc2.open(str(path), **options) for path in files], np.random.default_rng(os.urandom(8)[0])

    def patch(opened: Any, index: int) -> Any:
        array = opened[0][index % len(files)]
        return array[random_region(array.shape, size, opened[1])], index

    if not in_threads:
        return peers.counting(peers.data_loader(peers.Samples(count, open_all, patch), batch_size, workers))
    blosc2.set_releasegil(True)
    own = [open_all() for _ in range(workers)]

    def share(number: int) -> int:
        batches = np.random.permutation(count // workers // batch_size * batch_size).reshape(-1, batch_size).tolist()
        return sum(len(np.stack([patch(own[number], index)[0] for index in batch])) for batch in batches)

    pool = ThreadPoolExecutor(workers)
    return lambda: sum(pool.map(share, range(workers)))
