"""nnU-Net's pipeline for CT, from a folder of scans to a predicted NIfTI file on the grid of each.

python examples/volume_patches.py FOLDER
"""

import sys

import torch
from torch import nn

import chunkstore
import converters
from chunkstore import transforms as T

SPACING = (4, 4, 4)  # Millimetres. Real work takes the median that `chunkstore inspect --stats` shows.
PATCH = (16, 32, 32)
ROOMY_PATCH = (28, 48, 48)  # Leaves room for turning and zooming.
MARGIN = {"Z": 6, "Y": 8, "X": 8}  # That room on each side. Padding by it lets a patch reach the edges of a scan.
STEPS = 60

converters.convert(
    sys.argv[1],
    "scans.h5",
    image={"image": "imagesTr/{case}_0000.nii.gz"},
    mask={"mask": "labelsTr/{case}.nii.gz"},
    orient="RAS",
    spacing=SPACING,
    compression="zstd",
    overwrite=True,
)
scans = chunkstore.open("scans.h5")

# Every scan is clipped and normalised by the figures of all the labelled voxels.
figures = scans.statistics("image", percentiles=(0.5, 99.5), where="mask")
normalize = [T.Clip(*figures["percentiles"]), T.Normalize(figures["mean"], figures["std"])]

augment = [
    T.RandomCrop(ROOMY_PATCH, padding=MARGIN, pad_if_needed=True, foreground=0.33),
    T.RandomApply([T.RandomAffine((30, 30, 30), filter="bilinear")], p=0.2),
    T.RandomApply([T.RandomAffine((0, 0, 0), scale=(0.7, 1.4), filter="bilinear")], p=0.2),
    T.CenterCrop(PATCH),
    T.RandomApply([T.GaussianNoise(sigma=(0, 0.1))], p=0.1),
    T.RandomApply([T.GaussianBlur(sigma=(0.5, 1))], p=0.2),
    T.RandomApply([T.ColorJitter(brightness=0.25)], p=0.15),
    T.RandomApply([T.ColorJitter(contrast=0.25)], p=0.15),
    T.RandomApply([T.RandomLowResolution()], p=0.25),
    T.RandomApply([T.RandomGamma(invert=True)], p=0.1),
    T.RandomApply([T.RandomGamma()], p=0.3),
    T.RandomFlip(vertical=True, depth=True),
]
patches = chunkstore.Loader(
    scans.repeat(2 * STEPS // len(scans) + 1),
    batch_size=2,
    shuffle=True,
    fields=["image", "mask"],
    transforms=[*normalize, *augment, T.ChannelsFirst()],
    to="torch",
)

# A tiny stand-in for a U-Net, which learns to tell any organ from the background.
torch.manual_seed(0)
model = nn.Sequential(nn.Conv3d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv3d(8, 2, 1))
optimizer = torch.optim.Adam(model.parameters(), 0.03)
for batch in patches:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(batch["image"]), (batch["mask"] > 0).long()).backward()
    optimizer.step()

tiles = scans.tiles(PATCH, overlap=0.5, fill=-1000)
windows = chunkstore.Loader(tiles, 8, fields=["image"], transforms=[*normalize, T.ChannelsFirst()], to="torch")
with torch.no_grad():
    for scan, logits in zip(scans, tiles.stitch(model(batch["image"]) for batch in windows), strict=True):
        labels = logits.argmax(axis=0).astype("uint8")
        chunkstore.save_prediction(f"{scan['case']}.nii.gz", labels, like=scan)
        print(f"{scan['case']}: {(labels == (scan['mask'] > 0)).mean():.2f} of the voxels are right")
