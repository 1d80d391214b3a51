"""From an nnU-Net folder to patches, a trained model, and a whole predicted volume for each scan.

python examples/volume_patches.py FOLDER
"""

import sys

import nibabel
import numpy as np
import torch
from torch import nn

import chunkstore
import converters
from chunkstore.transforms import ChannelsFirst, Normalize, RandomCrop, RandomFlip

PATCH = (16, 32, 32)

converters.convert(
    sys.argv[1],
    "scans.h5",
    image={"image": "imagesTr/{case}_0000.nii.gz"},
    mask={"mask": "labelsTr/{case}.nii.gz"},
    compression="zstd",
    overwrite=True,
)
scans = chunkstore.open("scans.h5")
scale = [ChannelsFirst(), Normalize(0, 300)]
steps = [RandomCrop(PATCH, pad_if_needed=True, foreground=0.33), RandomFlip(depth=True), *scale]
patches = chunkstore.Loader(
    scans.repeat(120 // len(scans) + 1), 2, True, fields=["image", "mask"], transforms=steps, to="torch"
)

torch.manual_seed(0)
model = nn.Sequential(nn.Conv3d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv3d(8, 1, 1))
optimizer = torch.optim.Adam(model.parameters(), 0.03)
for batch in patches:  # It learns to tell any organ from the background.
    optimizer.zero_grad()
    nn.functional.binary_cross_entropy_with_logits(model(batch["image"])[:, 0], (batch["mask"] > 0).float()).backward()
    optimizer.step()

tiles = scans.tiles(PATCH)
windows = chunkstore.Loader(tiles, 8, fields=["image"], transforms=scale, to="torch")
with torch.no_grad():
    for scan, logits in zip(scans, tiles.stitch(model(batch["image"]) for batch in windows), strict=True):
        predicted = logits[0] > 0
        # Our arrays run Z, Y, X, and nibabel's x, y, z.
        nibabel.save(nibabel.Nifti1Image(predicted.T.astype(np.uint8), scan["affine"]), f"{scan['case']}.nii.gz")
        print(f"{scan['case']}: {predicted.shape}, {np.mean(predicted == (scan['mask'] > 0)):.2f} of the voxels right")
