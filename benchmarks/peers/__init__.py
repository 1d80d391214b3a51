"""Other loaders, each set up as its documentation advises. Every one shuffles, and gives images with labels."""

import io
import math
import random
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from benchmarks.data import SIDES, Data, remove
from benchmarks.measuring import Run

CROP = 224
SMALL = (128, 128)


def counting(batches: Iterable[Any]) -> Run:
    """For batches whose second item is the labels."""
    return lambda: sum(len(batch[1]) for batch in batches)


class Samples:
    """A map-style dataset that opens its file in each worker."""

    def __init__(self, length: int, open_file: Callable[[], Any], read: Callable[[Any, int], Any]) -> None:
        self._length, self._open, self._read, self._file = length, open_file, read, None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        self._file = self._open() if self._file is None else self._file
        return self._read(self._file, index)


def data_loader(samples: Any, batch_size: int, workers: int, **options: Any) -> Any:
    import torch

    torch.set_num_threads(1)  # Its own threads would fight the workers for the cores.
    return torch.utils.data.DataLoader(
        samples, batch_size, shuffle=True, num_workers=workers, persistent_workers=workers > 0, **options
    )


def _indexed(open_file: Callable[[], Any], data: Data, batch_size: int, workers: int, most: int | None) -> Run:
    """h5py or zarr-python, one sample at a time. Labels are held in memory, as a careful user would."""
    labels, length = data.labels, len(data)
    samples: Any = Samples(length, lambda: open_file()["image"], lambda images, index: (images[index], labels[index]))
    if most is not None:  # An epoch would take minutes, so time a random part of one.
        import torch

        samples = torch.utils.data.Subset(samples, random.sample(range(length), min(length, most)))
    return counting(data_loader(samples, batch_size, workers))


def h5py_loader(path: Callable[[], Path], data: Data, batch_size: int, workers: int, most: int | None = None) -> Run:
    import hdf5plugin  # noqa: F401

    return _indexed(partial(h5py.File, path()), data, batch_size, workers, most)


def over_fsspec(url: Callable[[], str], data: Data, batch_size: int, workers: int) -> Run:
    import aiohttp  # noqa: F401
    import fsspec
    import zarr

    address = url()

    def open_file() -> Any:
        if address.endswith(".zarr"):
            return zarr.open_group(address, mode="r")
        # fsspec's default reads megabytes ahead, which a shuffle wastes.
        return h5py.File(fsspec.open(address, cache_type="none").open())

    return _indexed(open_file, data, batch_size, workers, 2 * workers * batch_size)


def _augmented(file: Any) -> Any:
    """torchvision's RandomResizedCrop and RandomHorizontalFlip, which is what they do to a Pillow image."""
    image = Image.open(file).convert("RGB")
    width, height = image.size
    for _ in range(10):
        area, ratio = (
            width * height * random.uniform(0.08, 1),
            math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3))),
        )
        columns, rows = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if columns <= width and rows <= height:
            left, top = random.randint(0, width - columns), random.randint(0, height - rows)
            image = image.crop((left, top, left + columns, top + rows))
            break
    image = image.resize((CROP, CROP), Image.Resampling.BILINEAR)
    return np.array(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image)


def pillow_folder(data: Data, batch_size: int, workers: int) -> Run:
    samples = Samples(len(data), data.jpegs, lambda files, index: (_augmented(files[index][0]), files[index][1]))
    return counting(data_loader(samples, batch_size, workers))


def tensorstore(
    location: Callable[[], object], data: Data, batch_size: int, ahead: int, visits: int = 1, crop: int | None = None
) -> Run:
    import tensorstore as ts

    root = str(location())
    prefix = root if "://" in root else f"file://{root}"
    context = ts.Context({"http_request_concurrency": {"limit": 128}})
    images, labels = (
        ts.open({"driver": "zarr3", "kvstore": f"{prefix}/{name}/"}, context=context).result()
        for name in ("image", "label")
    )
    rng = np.random.default_rng(0)

    def request(indices: Any) -> list[Any]:
        if crop is None:
            return [images[indices].read(), labels[indices].read()]
        corners = rng.integers(images.shape[1] - crop + 1, size=(len(indices), 2)).tolist()
        views = [
            images[index, top : top + crop, left : left + crop].translate_to[0]
            for index, (top, left) in zip(indices.tolist(), corners, strict=True)
        ]
        return [ts.stack(views).read(), labels[indices].read()]

    def run() -> int:
        order, pending = rng.permutation(len(data) * visits) % len(data), deque[list[Any]]()
        for start in range(0, len(order), batch_size):
            pending.append(request(order[start : start + batch_size]))
            if len(pending) > ahead:
                [future.result() for future in pending.popleft()]
        [future.result() for futures in pending for future in futures]
        return len(order)

    return run


def _write_ffcv(path: Path, image_field: Any, samples: Any, workers: int) -> None:
    from ffcv.fields import IntField
    from ffcv.writer import DatasetWriter

    DatasetWriter(str(path), {"image": image_field, "label": IntField()}, num_workers=workers).from_indexed_dataset(
        samples
    )


def ffcv(data: Data, batch_size: int, workers: int, steps: Callable[[], list[Any]] | None = None) -> Run:
    """`steps` makes the whole pipeline for the images."""
    from ffcv.fields import NDArrayField, RGBImageField, decoders
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import RandomHorizontalFlip, ToTensor

    def store_own_bytes(destination: Any, path: Path, malloc: Any) -> None:
        """FFCV would encode each JPEG again, at a lower quality that decodes faster."""
        destination["width"], destination["height"] = Image.open(path).size
        destination["mode"] = 0
        destination["data_ptr"], storage = malloc(path.stat().st_size)
        storage[:] = np.fromfile(path, np.uint8)

    def write(path: Path) -> None:
        if data.name == "jpegs":
            field = RGBImageField("jpg")
            field.encode = store_own_bytes
            _write_ffcv(path, field, data.jpegs(), 1)
            return
        images = data.images()
        field = RGBImageField("raw") if data.name in SIDES else NDArrayField(images.dtype, images.shape[1:])
        _write_ffcv(path, field, list(zip(images, data.labels, strict=True)), 1)

    plain = {
        "crops": [decoders.SimpleRGBImageDecoder()],
        "jpegs": [decoders.RandomResizedCropRGBImageDecoder((CROP, CROP)), RandomHorizontalFlip()],
    }.get(data.name, [decoders.NDArrayDecoder()])
    pipelines = {"image": steps() if steps else [*plain, ToTensor()], "label": [decoders.IntDecoder(), ToTensor()]}
    path = str(data.made(".beton", write))
    return counting(
        Loader(path, batch_size, workers, os_cache=True, order=OrderOption.RANDOM, pipelines=pipelines, drop_last=False)
    )


def dali(data: Data, batch_size: int, workers: int) -> Run:
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=batch_size, num_threads=workers, device_id=None)
    def pipeline() -> Any:
        files, labels = fn.readers.file(file_root=str(data.jpeg_folder()), shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            files, device="cpu", random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        images = fn.resize(images, size=[CROP, CROP], interp_type=types.INTERP_LINEAR, antialias=True)
        return fn.flip(images, horizontal=fn.random.coin_flip()), labels

    pipe = pipeline()
    pipe.build()
    return lambda: sum(len(np.asarray(pipe.run()[0].as_tensor())) for _ in range(-(-len(data) // batch_size)))


def _decoded_pairs(samples: list[Any]) -> tuple[Any, Any]:
    images = [sample["image"] for sample in samples]
    images = [_augmented(io.BytesIO(image)) for image in images] if isinstance(images[0], bytes) else images
    return np.stack(images), np.array([sample["label"] for sample in samples])


def _sample_images(data: Data) -> Any:
    return [path.read_bytes() for path, _ in data.jpegs()] if data.name == "jpegs" else data.images()


def litdata(data: Data, batch_size: int, compression: str | None, workers: int) -> Run:
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import Cache

    def write(path: Path) -> None:
        path.mkdir()
        cache = Cache(str(path), chunk_bytes="64MB", compression=compression)
        for index, (image, label) in enumerate(zip(_sample_images(data), data.labels.tolist(), strict=True)):
            cache[index] = {"image": image, "label": label}
        cache.done()
        cache.merge()

    dataset = StreamingDataset(str(data.made(f"-litdata-{compression}", write)), shuffle=True)
    return counting(StreamingDataLoader(dataset, batch_size=batch_size, num_workers=workers, collate_fn=_decoded_pairs))


def hugging_face(data: Data, batch_size: int, workers: int) -> Run:
    import datasets

    def write(path: Path) -> None:
        images = _sample_images(data)
        kind = datasets.Value("binary")
        if data.name != "jpegs":
            kind = (datasets.Array2D if images.ndim == 3 else datasets.Array3D)(images.shape[1:], str(images.dtype))
        features = datasets.Features({"image": kind, "label": datasets.Value("int64")})
        datasets.Dataset.from_dict({"image": images, "label": data.labels}, features).save_to_disk(path)

    dataset = datasets.load_from_disk(str(data.made("-huggingface", write)))
    if data.name != "jpegs":
        dataset = dataset.with_format("numpy", dtype=data.images().dtype)  # Or every pixel becomes an int64.
    return counting(data_loader(dataset, batch_size, workers, collate_fn=_decoded_pairs))


def _small(path: Path) -> Any:
    return np.asarray(Image.open(path).convert("RGB").resize(SMALL, Image.Resampling.LANCZOS))


def pillow_h5py_conversion(data: Data) -> Run:
    def run() -> int:
        files = data.jpegs()
        remove(data.folder / "converted-h5py.h5")
        with h5py.File(data.folder / "converted-h5py.h5", "w") as file:
            images = file.create_dataset("image", (len(files), *SMALL, 3), np.uint8)
            for index, (path, _) in enumerate(files):
                images[index] = _small(path)
            file["label"] = [label for _, label in files]
        return len(files)

    return run


def ffcv_conversion(data: Data, workers: int) -> Run:
    from ffcv.fields import RGBImageField

    def run() -> int:
        samples = Samples(len(data), data.jpegs, lambda files, index: (_small(files[index][0]), files[index][1]))
        _write_ffcv(data.folder / f"converted-{workers}.beton", RGBImageField("raw"), samples, workers)
        return len(data)

    return run
