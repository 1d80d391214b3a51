"""Other loaders on recipes with colour, policies, mixing and warps."""

import math
import random
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import peers
from benchmarks.data import Array, Data
from benchmarks.measuring import Run
from benchmarks.peers.recipe_peers import MEAN, STD

CLASSES = 10
# Each kind of DINO's views: its size, its share of the area, and the chances of blurring and of solarising.
GLOBAL_VIEWS = [(224, (0.4, 1), 1, 0), (224, (0.4, 1), 0.1, 0.2)]
LOCAL_VIEWS = [(96, (0.05, 0.4), 0.5, 0)] * 8
DEGREES, SCALE = 30, (0.7, 1.4)


def import_v2() -> Any:
    """torchvision's compiled operators do not load beside torch's CPU build, and two must be declared for it."""
    import torch

    if "torchvision" not in sys.modules and torch.__version__.endswith("+cpu"):
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    from torchvision.transforms import v2

    return v2


def _random_box(side: int, share: float, ratio: float) -> tuple[slice, ...]:
    lengths = (min(side, round(side * math.sqrt(share * each))) for each in (ratio, 1 / ratio))
    return tuple(slice(start := random.randint(0, side - length), start + length) for length in lengths)


def _erase_and_mix(images: Any, labels: Any) -> Any:
    """DALI has no MixUp. This works in place, which takes less than DALI's own erasing and torchvision's mixing."""
    import torch

    for image in images:
        if random.random() < 0.1:
            image[:, *_random_box(peers.CROP, random.uniform(0.02, 0.33), 3.3 ** random.uniform(-1, 1))] = 0
    if random.random() < 0.5:
        share, last = random.betavariate(0.2, 0.2), images[-1].clone()
        for row in reversed(range(len(images))):
            images[row].lerp_(images[row - 1] if row else last, share)
    else:
        box = images[:, :, *_random_box(peers.CROP, share := random.random(), 1)]
        box.copy_(box.roll(1, 0))
    shares = torch.nn.functional.one_hot(labels.long(), CLASSES).float()
    return images, shares.lerp(shares.roll(1, 0), share)


def dali(data: Data, batch_size: int, workers: int) -> Run:
    """The flip comes with the normalising, where it is free."""
    import torch
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug.trivial_augment import trivial_augment_wide

    torch.set_num_threads(1)
    folder, linear = str(data.jpeg_folder()), types.INTERP_LINEAR

    @pipeline_def(batch_size=batch_size, num_threads=workers, device_id=None, enable_conditionals=True)
    def pipeline() -> Any:
        files, labels = fn.readers.file(file_root=folder, shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            files, device="cpu", random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        images = fn.resize(images, size=[peers.CROP] * 2, interp_type=linear, antialias=True)
        images = trivial_augment_wide(images, fill_value=0, interp_type=linear)
        normalize = {"mean": list(255 * MEAN), "std": list(255 * STD)}
        return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **normalize), labels

    pipe = pipeline()
    pipe.build()

    def batch() -> Any:
        images, labels = (torch.from_numpy(np.asarray(each.as_tensor())) for each in pipe.run())
        return _erase_and_mix(images, labels[:, 0])

    return lambda: sum(len(batch()[1]) for _ in range(-(-len(data) // batch_size)))


def torchvision(data: Data, batch_size: int, on_tensors: bool, workers: int) -> Run:
    """Its reference recipe, which can work on Pillow's images or on tensors of uint8."""
    import torch

    v2 = import_v2()
    steps = [v2.RandomResizedCrop(peers.CROP), v2.RandomHorizontalFlip()]
    steps.append(v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR))
    steps.insert(0 if on_tensors else len(steps), v2.PILToTensor())
    steps += [v2.ToDtype(torch.float32), v2.Normalize(list(255 * MEAN), list(255 * STD), inplace=True)]
    transform = v2.Compose([*steps, v2.RandomErasing(0.1, inplace=True)])
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=CLASSES), v2.CutMix(num_classes=CLASSES)])

    def read(files: Any, index: int) -> Any:
        image = Image.open(files[index][0])
        return transform(image if image.mode == "RGB" else image.convert("RGB")), files[index][1]

    def collate(samples: list[Any]) -> Any:
        return mix(*torch.utils.data.default_collate(samples))

    data.jpeg_folder()
    samples = peers.Samples(len(data), data.jpegs, read)
    return peers.counting(peers.data_loader(samples, batch_size, workers, collate_fn=collate))


def albumentations(data: Data, batch_size: int, workers: int) -> Run:
    """OpenCV resizes without antialiasing, which is less work. The channels stay last, which saves it a pass."""
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)

    def view(size: int, scale: tuple[float, float], blur: float, solarize: float) -> Any:
        steps = [
            A.RandomResizedCrop((size, size), scale, interpolation=cv2.INTER_CUBIC),
            A.HorizontalFlip(),
            A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8),
            A.ToGray(p=0.2),
            A.GaussianBlur(sigma_limit=(0.1, 2), p=blur),
        ]
        return A.Compose([*steps, *([A.Solarize(p=solarize)] if solarize else []), A.Normalize(MEAN, STD)])

    def prepare() -> Any:
        return data.jpegs(), [view(*each) for each in GLOBAL_VIEWS + LOCAL_VIEWS]

    def read(prepared: Any, index: int) -> Any:
        path, label = prepared[0][index]
        image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        return [each(image=image)["image"] for each in prepared[1]], label

    data.jpeg_folder()
    return peers.counting(peers.data_loader(peers.Samples(len(data), prepare, read), batch_size, workers))


def batchgenerators(
    volumes: Callable[[], Iterable[dict[str, Array]]],
    size: tuple[int, ...],
    margin: int,
    count: int,
    batch_size: int,
    workers: int,
) -> Run:
    """Volumes and masks are float32 in RAM already, so it converts nothing and samples them where they lie."""
    import torch
    from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform

    pairs = [[torch.from_numpy(each[name][None].astype(np.float32)) for name in each] for each in volumes()]
    transform = SpatialTransform(
        size,
        margin,
        random_crop=True,
        p_rotation=1,
        rotation=(-math.radians(DEGREES), math.radians(DEGREES)),
        p_scaling=1,
        scaling=SCALE,
        p_synchronize_scaling_across_axes=1,
        mode_seg="nearest",
    )

    def read(_: Any, index: int) -> Any:
        image, mask = pairs[index % len(pairs)]
        patch = transform(image=image, segmentation=mask)
        return patch["image"], patch["segmentation"].to(torch.uint8)

    return peers.counting(peers.data_loader(peers.Samples(count, list, read), batch_size, workers))
