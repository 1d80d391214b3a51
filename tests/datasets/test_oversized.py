"""The limit bounds one read, and not one sample. Most tests lower it, so that their images can be small."""

import json

import h5py
import numpy as np
import pytest
import zarr
from PIL import Image
from samples import assert_same, lower_limit, manifest_of, plain_samples, write

import chunkstore
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.transforms import CenterCrop, RandomFlip
from converters import convert

SIDE = 60_000
ADVICE = r"limit for one read.*RandomCrop.*ds\.read"
IMAGE = np.random.default_rng(0).integers(0, 256, (500, 430, 3), np.uint8)
CENTRE = np.s_[218:282, 183:247]


@pytest.fixture
def low_limit(monkeypatch):
    lower_limit(monkeypatch, 200_000)


@pytest.mark.parametrize("layout", ["chunked", "unwritten", "contiguous", "zarr"])
def test_a_full_size_image_of_another_tool_gives_crops(tmp_path, cli, layout):
    path, shape = tmp_path / ("slide.zarr" if layout == "zarr" else "slide.h5"), (1, SIDE, SIDE)
    patch, middle = IMAGE[:64, :64, 0] * (layout != "unwritten"), np.s_[0, 29968:30032, 29968:30032]
    if layout == "zarr":
        zarr.create_group(path).create_array("image", shape=shape, dtype="u1", chunks=(1, 512, 512))[middle] = patch
    else:
        with h5py.File(path, "w") as file:  # Sparse, so it takes next to no disk.
            options = {"chunks": (1, 512, 512), "compression": "gzip"} if layout == "chunked" else {}
            array = file.create_dataset("image", shape, "u1", **options)
            if layout != "unwritten":
                array[middle] = patch
    dataset = chunkstore.open(path)
    for shuffle in (False, "block"):
        assert_same(next(iter(Loader(dataset, 1, shuffle, transforms=[CenterCrop(64)])))["image"][0], patch)
    assert_same(dataset.read(0, middle[1:])["image"], patch)
    for read in (lambda: dataset[0], lambda: list(Loader(dataset, 1)), lambda: dataset.read(0, np.s_[1:, :])):
        with pytest.raises(ChunkstoreError, match=rf"'image'.*3\.4 GiB.*{ADVICE}"):
            read()
    with pytest.raises(ChunkstoreError, match=ADVICE):
        list(Loader(dataset, 1, transforms=[RandomFlip()]))
    assert cli("preview", path, "-o", tmp_path / "grid.png").status == 0


@pytest.mark.parametrize("chunks", [None, (1, 100, 100, 3)])
@pytest.mark.one_backend
def test_another_tools_image_is_surveyed_and_converted_in_pieces(tmp_path, store_path, cli, low_limit, chunks):
    with h5py.File(path := tmp_path / "theirs.h5", "w") as file:
        file.create_dataset("image", data=IMAGE[None], chunks=chunks)
    convert(path, store_path, compression="zstd", dtype={"image": "uint16"})
    assert_same(plain_samples(store_path), [{"image": IMAGE.astype("uint16")}])
    for each in (path, store_path):
        stats = json.loads(cli("inspect", each, "--json", "--stats").out)["fields"]["image"]["stats"]
        assert stats["std"] == pytest.approx(IMAGE.std(axis=(0, 1)))
        assert cli("verify", each).status == 0
    with pytest.raises(ChunkstoreError, match="too large for --resize"):
        convert(path, tmp_path / "small.h5", resize=32)


def test_a_chunk_over_the_limit_is_refused(tmp_path, cli, low_limit):
    zarr.create_array(path := tmp_path / "image.zarr", data=IMAGE[None], chunks=(1, *IMAGE.shape))
    with pytest.raises(ChunkstoreError, match="one chunk takes"):
        chunkstore.open(path)
    assert "one chunk takes" in cli("verify", path).out


@pytest.mark.parametrize("shape", [None, (None, None, 3)])
def test_a_writer_slices_an_array_that_is_over_the_limit(tmp_path, store_path, cli, low_limit, monkeypatch, shape):
    monkeypatch.setattr("chunkstore.previews.slices.CENTRE_SIDE", 64)
    lazy = zarr.create_array({}, data=IMAGE, chunks=(128, 128, 3))
    fields = shape and {"image": Field("uint8", shape), "label": Field("int64")}
    write(store_path, [{"image": lazy, "label": 0}], fields)
    with chunkstore.Writer(store_path, mode="a") as writer:
        with pytest.raises(ChunkstoreError, match="must have its field's dtype"):
            writer.append({"image": IMAGE.astype("int64"), "label": 1})
        writer.extend({"image": IMAGE[None, ::-1], "label": [1]})
    assert any("tile" in field for field in manifest_of(store_path)["fields"])
    assert_same([sample["image"] for sample in plain_samples(store_path)], [IMAGE, IMAGE[::-1]])
    dataset = chunkstore.open(store_path)
    assert dataset.fields["image"].shape == (shape or IMAGE.shape)
    assert_same(dataset.with_transforms([CenterCrop(64)])[0]["image"], IMAGE[CENTRE])
    with pytest.raises(ChunkstoreError, match=f"sample 1.*{ADVICE}"):
        dataset[1]
    assert cli("preview", store_path, "-o", tmp_path / "grid.png").status == 0
    assert_same(np.asarray(Image.open(tmp_path / "grid.png"))[6:262:4, 6:262:4], IMAGE[CENTRE])


@pytest.mark.one_backend
def test_a_flat_field_refuses_an_image_over_the_limit_and_keeps_its_samples(store_path, low_limit):
    write(store_path, [{"image": IMAGE[:9]}], {"image": Field("uint8", (None, None, 3))})
    with chunkstore.Writer(store_path, mode="a") as writer:
        with pytest.raises(ChunkstoreError, match=r"stored in tiles.*new store"):
            writer.append({"image": IMAGE})
        writer.append({"image": IMAGE[:5]})
    assert_same(plain_samples(store_path), [{"image": IMAGE[:9]}, {"image": IMAGE[:5]}])
