"""The 32×32 recipe as a trainer gets it: from a loader through Accelerate, and a sample at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

import chunkstore

PADDING = 4
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)  # Of CIFAR-10, on a scale from 0 to 1.


def through_accelerate(loader: chunkstore.Loader) -> Iterable[Any]:
    from accelerate import Accelerator

    return Accelerator(cpu=True).prepare(loader.as_torch())


class _Recipe(torch.utils.data.Dataset):
    """The steps of torchvision's CIFAR10 with RandomCrop, RandomHorizontalFlip, ToTensor and Normalize."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self._images, self._labels = images, labels.tolist()
        self._mean, self._std = (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = Image.fromarray(self._images[index])
        width, height = image.size
        top, left = (int(torch.randint(2 * PADDING + 1, (1,))) for _ in range(2))
        image = ImageOps.expand(image, PADDING).crop((left, top, left + width, top + height))
        if torch.rand(1) < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().to(torch.float32).div(255)
        return pixels.sub_(self._mean).div_(self._std), self._labels[index]


def per_sample(images: np.ndarray, labels: np.ndarray, batch_size: int, workers: int) -> Iterable[Any]:
    """Shuffled batches of `images`, which are RGB, uint8 and in memory."""
    return torch.utils.data.DataLoader(
        _Recipe(images, labels), batch_size, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )
