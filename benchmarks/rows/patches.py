"""The rows for patches of volumes that differ in size."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

import chunkstore
from benchmarks import peers
from benchmarks.data import Array, Data
from benchmarks.measuring import Contender, Run
from benchmarks.peers import recipe_peers
from benchmarks.rows import BACKENDS, Row
from chunkstore.transforms import Normalize, RandomCrop, Standardize, Transform

PATCH = (96, 96, 96)
BATCH_SIZE = 2
PATCHES_A_VOLUME = 16


@dataclass(frozen=True)
class Volumes(Data):
    """Stacks of crops of the camera frames, each with a ball for a mask.

    The slices are cut at unrelated places, or they would compress ten times better than a scan does.
    """

    def __len__(self) -> int:
        return max(2, int(8 * self.scale))

    def each(self) -> Iterator[dict[str, Array]]:
        frames = [tifffile.imread(path) for path in sorted((self.source / "camera12").glob("*.tif"))]
        for number in range(len(self)):
            rng, frame = np.random.default_rng(number), frames[number % len(frames)]
            shape = (rng.integers(-20, 21, 3) + np.array([200, 420, 420])).tolist()
            corners = rng.integers(np.subtract(frame.shape, shape[1:]) + 1, size=(shape[0], 2)).tolist()
            image = np.stack([frame[top : top + shape[1], left : left + shape[2]] for top, left in corners])
            distances = sum(np.square(grid - rng.integers(60, 120)) for grid in np.ogrid[tuple(map(slice, shape))])
            yield {"image": image, "mask": (distances < 40**2).astype(np.uint8)}

    def store(self, suffix: str, compression: str = "zstd") -> Path:
        def make(path: Path) -> None:
            kinds = {"image": "uint16", "mask": "uint8"}
            fields = {name: chunkstore.Field(dtype, (None,) * 3, axes="ZYX") for name, dtype in kinds.items()}
            with chunkstore.Writer(path, fields, compression=compression) as writer:
                writer.extend(self.each())

        return self.made(suffix, make)

    def files(self, suffix: str) -> list[Path]:
        """An image to a file."""

        def make(folder: Path) -> None:
            folder.mkdir()
            for number, sample in enumerate(self.each()):
                _WRITERS[suffix](folder / f"{number}{suffix}", sample["image"])

        return sorted(self.made(f"-each{suffix}", make).iterdir())


def _write_zarr(path: Path, image: Array) -> None:
    import zarr

    codec = zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="shuffle")
    shards = tuple(-(-size // 32) * 32 for size in image.shape)
    zarr.create_array(path, data=image, chunks=(32, 32, 32), shards=shards, compressors=codec)


def _write_nifti(path: Path, image: Array) -> None:
    import nibabel

    nibabel.Nifti1Image(image.T, np.eye(4)).to_filename(path)


_WRITERS = {
    ".b2nd": partial(recipe_peers.write_blosc2, chunks=(128, 128, 128), blocks=(32, 32, 32)),
    ".zarr": _write_zarr,
    ".nii.gz": _write_nifti,
}


def loader_for(
    data: Volumes,
    suffix: str,
    fields: list[str],
    foreground: float = 0,
    first: Sequence[Transform] = (),
    **options: Any,
) -> chunkstore.Loader:
    dataset = chunkstore.open(data.store(suffix), fields=fields).repeat(PATCHES_A_VOLUME)
    return chunkstore.Loader(
        dataset, BATCH_SIZE, True, transforms=[*first, RandomCrop(PATCH, foreground=foreground)], **options
    )


def _ours(*arguments: Any, **options: Any) -> Run:
    loader = loader_for(*arguments, **options)

    def run() -> int:
        return sum(len(batch["image"]) for batch in loader)

    run()  # The first epoch also finds each mask's classes, or each image's mean and deviation.
    return run


def _tensorstore(data: Volumes, ahead: int) -> Run:
    import tensorstore as ts

    arrays = [ts.open({"driver": "zarr3", "kvstore": f"file://{path}/"}).result() for path in data.files(".zarr")]
    rng = np.random.default_rng(0)

    def run() -> int:
        order, pending = rng.permutation(len(arrays) * PATCHES_A_VOLUME) % len(arrays), deque[Any]()
        for batch in order.reshape(-1, BATCH_SIZE).tolist():
            views = [arrays[at][recipe_peers.random_region(arrays[at].shape, PATCH, rng)] for at in batch]
            pending.append(ts.stack([view.translate_to[0] for view in views]).read())
            if len(pending) > ahead:
                pending.popleft().result()
        [each.result() for each in pending]
        return len(order)

    return run


def _monai(data: Volumes, workers: int) -> Run:
    from monai import transforms

    files, steps = data.files(".nii.gz"), [transforms.LoadImage(dtype=None, ensure_channel_first=True)]
    patch = transforms.Compose([*steps, transforms.RandSpatialCrop(PATCH)])
    samples = peers.Samples(len(files), list, lambda _, index: (patch(files[index]).as_tensor(), index))
    return peers.counting(peers.data_loader(samples, BATCH_SIZE, workers))


def rows(source: Path, folder: Path, scale: float) -> Iterator[Row]:
    data, cores = Volumes(source, folder, "volumes", scale), len(os.sched_getaffinity(0))
    count = len(data) * PATCHES_A_VOLUME
    blosc2 = partial(recipe_peers.blosc2_patches, partial(data.files, ".b2nd"), PATCH, count, BATCH_SIZE)
    contenders = [
        *(Contender(name, partial(_ours, data, suffix, ["image"])) for name, suffix in BACKENDS.items()),
        Contender("ours, no threads", partial(_ours, data, ".h5", ["image"], num_workers=0)),
        Contender("python-blosc2, threads", partial(blosc2, True), [1, cores]),
        Contender("python-blosc2 + DataLoader", partial(blosc2, False), [cores, 2 * cores]),
        Contender("TensorStore", partial(_tensorstore, data), [0, 2, 8]),
        Contender("MONAI, from .nii.gz", partial(_monai, data), [cores]),
    ]
    yield Row("patches", "96³ patches of uint16 volumes, zstd", contenders)

    both = ["image", "mask"]
    contenders = [Contender(name, partial(_ours, data, suffix, both, 1)) for name, suffix in BACKENDS.items()]
    contenders.append(Contender("ours, at random places", partial(_ours, data, ".h5", both)))
    yield Row("foreground", "The same with masks, all on the foreground", contenders)

    ours = partial(_ours, data, fields=["image"])
    contenders = [Contender(name, partial(ours, suffix, first=[Standardize()])) for name, suffix in BACKENDS.items()]
    contenders += [
        Contender("ours, clipped to percentiles too", partial(ours, ".h5", first=[Standardize((0.5, 99.5))])),
        Contender("ours, with a fixed mean and deviation", partial(ours, ".h5", first=[Normalize(500, 200)])),
        Contender("ours, as stored", partial(ours, ".h5")),
    ]
    yield Row("standardized", "The same without masks, after Standardize of the whole volume", contenders)
