"""Making image files, and converting one on its own."""

import shutil

import numpy as np
from PIL import Image
from samples import assert_same, read_all

from converters import convert

RNG = np.random.default_rng(0)
PHOTO = np.asarray(
    Image.fromarray(RNG.integers(0, 255, (6, 8, 3), np.uint8)).resize((64, 48), Image.Resampling.BICUBIC)
)


def converted(file, tmp_path, **options):
    """The file's pixels when it is converted on its own, which are the same whether or not it is kept encoded."""
    folder = tmp_path / "alone"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    shutil.copyfile(file, folder / file.name)
    results = []
    for keep_encoded in (False, True):
        convert(folder, tmp_path / "alone.h5", overwrite=True, keep_encoded=keep_encoded, **options)
        results.append(read_all(tmp_path / "alone.h5")[0])
    assert_same(*results)
    return results[0]["mask" if "mask" in options else "image"]


def as_mask(file, tmp_path, **options):
    return converted(file, tmp_path, image=f"image={file.name}", mask=f"mask={file.name}", **options)


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()
