"""`Field(tile=)` and `--tile` decide the chunks that other tools see, and change no value."""

import h5py
import numpy as np
import pytest
import tifffile
import zarr

import chunkstore
from chunkstore import Field, UsageError
from converters import convert


def noise(*shape):
    return np.random.default_rng(0).integers(0, 1000, shape).astype(np.uint16)


def chunks(store, path):
    if store.suffix == ".zarr":
        return zarr.open_group(store, mode="r")[path].chunks
    with h5py.File(store) as file:
        return file[path].chunks


def write(store, field, images, **options):
    with chunkstore.Writer(store, {"image": field}, **options) as writer:
        writer.extend({"image": images})


@pytest.mark.parametrize("compression", ["none", "zstd"])
@pytest.mark.parametrize(
    ("shape", "path", "expected"),
    [((5, 20, 30), "image", (1, 1, 20, 16)), ((None, None, 30), "image/tiles", (1, 1, 32, 16))],
)
def test_a_field_is_stored_in_its_tiles(store_path, compression, shape, path, expected):
    images = [noise(5, 20, 30), noise(*(size or 7 for size in shape)) + 1]
    field = Field("uint16", shape, axes="ZYX", tile=(1, 32, 16))
    write(store_path, field, images[:1], compression=compression)
    write(store_path, field, images[1:], mode="a")
    assert chunks(store_path, path) == expected
    dataset = chunkstore.open(store_path)
    assert dataset.fields["image"].tile is None
    for index, image in enumerate(images):
        np.testing.assert_array_equal(dataset[index]["image"], image)
        np.testing.assert_array_equal(dataset.read(index, np.s_[3:4, 2:])["image"], image[3:4, 2:])
    dataset.subset([1]).save(copy := store_path.with_stem("copy"))
    assert chunks(copy, path) == expected
    with pytest.raises(UsageError, match="an append cannot change that"):
        write(store_path, Field("uint16", shape, tile=(2, 4, 4)), images, mode="a")


@pytest.mark.one_backend
def test_a_tile_may_be_larger_than_a_default_chunk(store_path):
    write(store_path, Field("uint16", (2, 1024, 1024), tile=(1, 1024, 1024)), images := [noise(2, 1024, 1024)])
    np.testing.assert_array_equal(chunkstore.open(store_path)[0]["image"], images[0])
    with pytest.raises(UsageError, match="choose a smaller one"):
        write(store_path, Field("uint16", (None, None), tile=(8192, 8192)), [noise(4, 4)], mode="w")


@pytest.mark.one_backend
def test_a_great_many_tiny_tiles_are_refused(store_path):
    with pytest.raises(UsageError, match="choose larger ones"):
        write(store_path, Field("uint16", (400, 400), tile=(1, 1)), [noise(400, 400)])


@pytest.mark.one_backend
def test_any_array_may_be_tiled_and_may_be_empty(store_path):
    arrays = [noise(0, 5, 6), noise(3, 5, 6)]
    with chunkstore.Writer(store_path, {"planes": Field("uint16", (None, 5, 6), tile=(1, 5, 6))}) as writer:
        writer.extend({"planes": arrays})
    assert chunks(store_path, "planes/tiles") == (1, 1, 5, 6)
    for found, array in zip(chunkstore.open(store_path)[:]["planes"], arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)


@pytest.mark.parametrize("tile", [(4,), (4, 0), (4, 2.5), 4, "4,4", (4, None)])
def test_a_tile_needs_a_size_for_each_dimension(tile):
    with pytest.raises(UsageError, match="a size of at least 1 for each dimension"):
        Field("uint8", (8, 8), tile=tile)


@pytest.fixture
def stacks(source):
    for name in "ab":
        tifffile.imwrite(
            source / f"{name}_image.tif", noise(6, 20, 30, 3), photometric="rgb", metadata={"axes": "ZYXS"}
        )
        tifffile.imwrite(source / f"{name}_mask.tif", noise(6, 20, 30), metadata={"axes": "ZYX"})
    return {"sources": source, "image": "image={case}_image.tif", "mask": "mask={case}_mask.tif"}


@pytest.mark.parametrize(("tile", "channels"), [("1,512,512", 3), ((1, 512, 512, 1), 1)])
@pytest.mark.one_backend
def test_the_option_applies_to_images_and_masks_by_axis(stacks, store_path, tile, channels):
    convert(dest=store_path, tile=tile, **stacks)
    assert chunks(store_path, "image") == (1, 1, 20, 30, channels)
    assert chunks(store_path, "mask") == (1, 1, 20, 30)
    np.testing.assert_array_equal(chunkstore.open(store_path)[1]["image"], noise(6, 20, 30, 3))


def test_an_append_in_other_tiles_is_refused_until_the_store_is_copied(stacks, tmp_path):
    convert(dest=tmp_path / "a.h5", **stacks)
    with pytest.raises(UsageError, match="convert STORE NEW --tile"):
        convert(dest=tmp_path / "a.h5", tile="2,8,8", append=True, **stacks)
    convert(tmp_path / "a.h5", tmp_path / "b.h5", tile="2,8,8")
    convert(dest=tmp_path / "b.h5", tile="2,8,8", append=True, **stacks)
    assert chunks(tmp_path / "b.h5", "image") == (1, 2, 8, 8, 3)
    np.testing.assert_array_equal(chunkstore.open(tmp_path / "b.h5")[3]["mask"], noise(6, 20, 30))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": "8,8"}, "--tile has 2 sizes, but 'image' is"),
        ({"tile": "0,8,8"}, "takes a size above 0 for each axis"),
        ({"tile": "1,8,8", "keep_encoded": True}, "--keep-encoded stores each file as it is"),
    ],
)
def test_a_tile_that_cannot_apply_is_refused(stacks, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        convert(dest=tmp_path / "a.h5", **stacks, **options)
