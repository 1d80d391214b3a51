"""Making image files, and converting them."""

import shutil
from collections import defaultdict

import numpy as np
from PIL import Image
from samples import assert_same, read_all

from chunkstore.core import Decoding
from chunkstore.formats import ImageFile
from converters import convert

RNG = np.random.default_rng(0)
PHOTO = np.asarray(
    Image.fromarray(RNG.integers(0, 255, (6, 8, 3), np.uint8)).resize((64, 48), Image.Resampling.BICUBIC)
)


def converted_together(files, tmp_path, **options):
    """Each file's pixels by its name, which are the same whether or not it is kept encoded."""
    folder = tmp_path / "alone"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file in files:
        shutil.copyfile(file, folder / file.name)
    results = []
    for keep_encoded in (False, True):
        convert(folder, tmp_path / "alone.h5", overwrite=True, keep_encoded=keep_encoded, **options)
        results.append(read_all(tmp_path / "alone.h5"))
    assert_same(*results)
    return {sample["path"]: sample["mask" if "mask" in options else "image"] for sample in results[0]}


def converted(file, tmp_path, **options):
    return converted_together([file], tmp_path, **options)[file.name]


def as_mask(file, tmp_path, **options):
    return converted(file, tmp_path, image=f"image={file.name}", mask=f"mask={file.name}", **options)


def assert_converts(expected, tmp_path, **options):
    """`expected` maps files to their pixels. Those that one field can hold are converted together, which is quicker."""
    kinds = defaultdict(list)
    for file, pixels in expected.items():
        kinds[pixels.dtype, pixels.shape[2:]].append(file)
    for files in kinds.values():
        found = converted_together(files, tmp_path, **options)
        for file in files:
            np.testing.assert_array_equal(found[file.name], expected[file], file.name, strict=True)


def assert_decodes(expected, **decoding):
    """As `assert_converts`, but with only the decoding that a conversion and a store of encoded files do."""
    for file, pixels in expected.items():
        image = ImageFile.of_bytes(file.read_bytes(), Decoding(**decoding))
        for found in (image.pixels(), image.known_pixels()):
            np.testing.assert_array_equal(found, pixels, file.name, strict=True)


def write_file(path, data):
    path.write_bytes(data)
    return path


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()
