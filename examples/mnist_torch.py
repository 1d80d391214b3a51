"""From MNIST's IDX files to a trained torch model.

python examples/mnist_torch.py MNIST_FOLDER [BATCHES]
"""

import itertools
import sys
from pathlib import Path

import torch
from torch import nn

import chunkstore
import converters
from chunkstore.transforms import ChannelsFirst, Normalize

most_batches = int(sys.argv[2]) if len(sys.argv) > 2 else None


def digits(part: str, shuffle: bool) -> chunkstore.Loader:
    store = Path(f"mnist-{part}.h5")
    if not store.exists():
        converters.convert(
            Path(sys.argv[1], f"{part}-images-idx3-ubyte.gz"), store, labels=f"{part}-labels-idx1-ubyte.gz"
        )
    transforms = [Normalize(0.1307, 0.3081, scale=1 / 255), ChannelsFirst()]
    return chunkstore.Loader(
        store, 128, shuffle, fields=["image", "label"], as_tuple=True, transforms=transforms, to="torch"
    )


torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
)
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
for step, (images, labels) in enumerate(itertools.islice(digits("train", shuffle=True), most_batches)):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        print(f"batch {step} of shape {tuple(images.shape)}: loss {loss.item():.3f}")

test = digits("t10k", shuffle=False)
with torch.no_grad():
    correct = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in test)
print(f"test accuracy {correct / len(test.dataset):.4f}")
