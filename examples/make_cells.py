"""Draw a small set of 12-bit images of cells, with labels.

python examples/make_cells.py cells
"""

import json
import sys
from pathlib import Path

import numpy as np
import tifffile

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(0)
rows, columns = np.mgrid[:64, :64]
labels = {}
for number in range(24):
    label, radius = ("large", 9) if number % 2 else ("small", 4)
    glow = sum(np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / radius**2) for y, x in rng.uniform(8, 56, (3, 2)))
    tifffile.imwrite(folder / f"{number:02}.tif", rng.poisson(100 + 2500 * glow).clip(0, 4095).astype(np.uint16))
    labels[f"{number:02}.tif"] = label
(folder / "labels.json").write_text(json.dumps(labels, indent=2))
print(f"Drew {len(labels)} images in {folder}")
