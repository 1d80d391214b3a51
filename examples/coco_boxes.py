"""COCO photographs, kept as JPEG, with boxes that follow each crop and flip.

python examples/coco_boxes.py COCO_FOLDER
"""

import sys

import chunkstore
import converters
from chunkstore.transforms import RandomFlip, RandomResizedCrop

converters.convert(sys.argv[1], "coco.h5", keep_encoded=True, overwrite=True)
dataset = chunkstore.open("coco.h5", fields=["image", "boxes", "labels"])
names = dataset.fields["labels"].classes
loader = chunkstore.Loader(dataset, 8, shuffle=True, transforms=[RandomResizedCrop(320), RandomFlip()], ragged="pad")
for batch in loader:
    visible = batch["boxes.visible"]  # False for padding, and for objects that the crop left out.
    seen = sorted({names[label] for label in batch["labels"][visible]})
    print(batch["image"].shape, f"{len(batch['boxes'][visible])} boxes:", ", ".join(seen))
