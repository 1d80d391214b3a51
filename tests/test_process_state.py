"""Using the library leaves the settings of its process as they were."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

# In a process of its own, since pytest has set filters and handlers here, and other tests have used the library.
SCRIPT = """
import csv, logging, multiprocessing, signal, sys, warnings

# What these do as they are imported is their own affair.
import h5py, hdf5plugin, imagecodecs, numpy, tifffile, zarr
from PIL import Image, ImageFile, PngImagePlugin

def state():
    loggers = [logging.root, *map(logging.getLogger, list(logging.root.manager.loggerDict))]
    return {
        "warnings": (list(warnings.filters), warnings.showwarning, numpy.geterr()),
        "logging": {each.name: (each.level, list(each.filters)) for each in loggers if each.level or each.filters},
        "logging's root": (list(logging.root.handlers), logging.root.manager.disable),
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "start method": multiprocessing.get_start_method(allow_none=True),
        "csv": csv.field_size_limit(),
        "Pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, PngImagePlugin.MAX_TEXT_CHUNK),
    }

def check(after):
    changed = {name: (before[name], now) for name, now in state().items() if now != before[name]}
    assert not changed, f"after {after}: {changed}"

before = state()
import chunkstore
from chunkstore.transforms import Resize
from converters import convert
check("importing")
for suffix, options in ((".h5", {}), (".zarr", {"keep_encoded": True})):
    convert("source", "converted" + suffix, labels="labels.csv", **options)
    check("convert")
    with chunkstore.open("converted" + suffix) as dataset, chunkstore.Writer("written" + suffix) as writer:
        writer.extend(dataset)
        check("open")
    check("Writer")
    for processes in (False, True):
        steps = [Resize(4), lambda sample, rng: sample]
        for batch in chunkstore.Loader("converted" + suffix, 2, transforms=steps, num_workers=1, processes=processes):
            check(f"a batch, with {processes=}")
        check("an epoch")
    multiprocessing.get_all_start_methods = lambda: ["spawn"]  # Then as on macOS and Windows.
"""


@pytest.mark.slow
def test_the_process_is_left_as_it_was_found(tmp_path, source):
    pixels = np.zeros((8, 8, 3), np.uint8)
    Image.fromarray(pixels).save(source / "a.png")
    Image.fromarray(pixels).save(source / "b.jpg")
    tifffile.imwrite(source / "c.tif", pixels)
    (tmp_path / "labels.csv").write_text("file,label\na.png,x\nb.jpg,y\nc.tif,x\n")
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
