"""uint16 crops of three stained channels with their masks, split so that no well is on both sides.

python examples/microscopy_crops.py CELLS_FOLDER
"""

import sys

import chunkstore
import converters
from chunkstore.transforms import ChannelsFirst, RandomCrop, RandomFlip

converters.convert(
    sys.argv[1],
    "plate.zarr",
    image={"image": "Plate_2_images/{well}_01_*_{site}_{channel}_001.tif"},
    mask={"mask": "Plate_2_masks/{well}_01_*_{site}_*_MaskNuclei.tiff"},
    stack={"channel": ["DAPI", "GFP", "RFP"]},
    compression="zstd",
    overwrite=True,
)
train, validation = chunkstore.open("plate.zarr").split([0.8, 0.2], group="well")
# The crop comes first, so only the tiles under it are decoded.
transforms = [RandomCrop(256), RandomFlip(vertical=True), ChannelsFirst()]
for batch in chunkstore.Loader(train, batch_size=2, shuffle=True, transforms=transforms):
    print(batch["well"], batch["image"].shape, batch["image"].dtype, batch["mask"].shape)
