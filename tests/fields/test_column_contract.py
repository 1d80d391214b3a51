"""What every kind of `Column` that holds images promises, as stored and once it is in RAM."""

import io

import h5py
import numpy as np
import pytest
import zarr
from PIL import Image
from samples import assert_same, write

from chunkstore import Field
from chunkstore.datasets import open_table
from chunkstore.io import Address
from chunkstore.pixels import LazyImages, read_windows

RNG = np.random.default_rng(0)


def noise(*shapes):
    return [RNG.integers(0, 256, shape, np.uint8) for shape in shapes]


def written(images, shape, **options):
    return lambda folder: (
        write(folder / "a.h5", {"image": images}, {"image": Field("uint8", shape)}, **options),
        images,
    )


def encoded(*formats):
    def make(folder):
        files = [io.BytesIO() for _ in formats]
        for file, format, image in zip(files, formats, noise((150, 170, 3), (90, 200, 3), (160, 110, 3)), strict=True):
            Image.fromarray(image).save(file, format, quality=95)
        fields = {"image": Field("uint8", (None, None, 3), encoded=True)}
        path = write(folder / "a.zarr", {"image": [file.getvalue() for file in files]}, fields)
        return path, [np.asarray(Image.open(file)) for file in files]

    return make


def packed(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file["image"] = values = np.stack(noise(*[(20, 30)] * 3))
        file["image"].attrs["scale_factor"] = np.float32(0.5)
    return folder / "a.h5", list(values * np.float32(0.5))


def ome_zarr(folder):
    axes = [{"name": name, "type": "space"} for name in "zyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1]}]}
    attributes = {"ome": {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}}
    (volume,) = noise((9, 20, 30))
    zarr.open_group(folder / "a.zarr", mode="w", attributes=attributes).create_array(
        "0", data=volume, chunks=(4, 8, 16)
    )
    return folder / "a.zarr", [volume]


KINDS = {
    "small": written(noise(*[(8, 9, 3)] * 3), (8, 9, 3)),
    "compressed": written(noise(*[(100, 90)] * 3), (100, 90), compression="zstd"),
    "fixed tiles": written(noise(*[(1100, 1000)] * 3), (1100, 1000)),
    "ragged": written(noise((300, 400), (1, 1), (20, 7)), (None, None)),
    "ragged tiles": written(noise((90, 120, 130), (100, 110, 120)), (None,) * 3, compression="lz4"),
    "JPEG": encoded("JPEG", "JPEG", "JPEG"),
    "PNG": encoded("PNG", "PNG", "PNG"),
    "JPEG and PNG": encoded("JPEG", "PNG", "JPEG"),
    "packed": packed,
    "OME-Zarr": ome_zarr,
}


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_column_gives_its_images_their_shapes_and_their_windows(tmp_path, kind, is_loaded):
    path, images = KINDS[kind](tmp_path)
    column = open_table(Address.of(path), ["image"])[0].columns["image"]
    if is_loaded:
        column, images = column.load(np.arange(len(images))[-2:], None, map), images[-2:]
    indices = np.array([len(images) - 1, 0, 0, len(images) // 2])
    expected = [images[index] for index in indices]
    found = column.read(indices, None)
    assert isinstance(found, list) == (None in column.field.shape)
    assert_same(list(found), expected)
    assert all(each.flags.writeable and each.flags.c_contiguous for each in found)
    assert not np.shares_memory(found[1], found[2]) and len(column.read(indices[:0], None)) == 0

    lazy = LazyImages.of(column.images(indices, None))
    assert (lazy.dtype, lazy.shapes.tolist()) == (column.field.dtype, [list(each.shape) for each in expected])
    for _ in range(5):
        low, high = np.sort(RNG.integers(0, lazy.shapes + 1, (2, *lazy.shapes.shape)), axis=0)
        windows = [image[tuple(map(slice, *ends))] for image, *ends in zip(expected, low, high, strict=True)]
        assert_same(list(read_windows(lazy, low, high)), windows)
