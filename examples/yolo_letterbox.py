"""From a YOLO data set to letterboxed batches, with the boxes of each padded to one length.

python examples/yolo_letterbox.py YOLO_FOLDER_OR_YAML
"""

import sys

import chunkstore
import converters
from chunkstore.transforms import DropBoxes, Letterbox

converters.convert(sys.argv[1], "yolo.h5", keep_encoded=True, overwrite=True)
dataset = chunkstore.open("yolo.h5", fields=["image", "boxes", "labels"], split="train")
names = dataset.fields["labels"].classes
transforms = [Letterbox(416, fill=114), DropBoxes(min_size=2)]
for batch in chunkstore.Loader(dataset, 3, shuffle=True, transforms=transforms, ragged="pad"):
    real = batch["labels"] >= 0  # Padding has the class -1.
    print(batch["image"].shape, batch["boxes"].shape)
    for label, box in zip(batch["labels"][real], batch["boxes"][real], strict=True):
        print(f"  {names[label]}: x, y, width, height = {box.round(1).tolist()}")
