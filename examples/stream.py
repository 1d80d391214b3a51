"""Stream one shuffled epoch.

python examples/stream.py cells.h5
"""

import sys

import chunkstore

loader = chunkstore.Loader(sys.argv[1], batch_size=8, shuffle=True)
for batch in loader:
    images = batch["image"]
    print(f"images {images.shape} {images.dtype}, brightest {images.max()}, labels {batch['label']}")
