import itertools

import h5py
import imagecodecs
import numpy as np
import pytest
from PIL import Image
from samples import assert_same, write

import chunkstore
import converters
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.transforms import (
    BatchRng,
    Cast,
    CenterCrop,
    ChannelsFirst,
    Normalize,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize(
    ("dtype", "top"),
    [("uint8", 255), ("uint16", 65535), ("int16", 30000), ("int32", 10**6), ("float32", 1), ("float64", 1)],
)
def test_resizing_matches_pillow(dtype, top):
    for size, channels in itertools.product([(20, 31), (90, 100)], [1, 3, 4, 6]):
        image = (rng().random((47, 53, channels)) * top).astype(dtype)
        planes = [
            Image.fromarray(image[..., c].astype("float32")).resize(size[::-1], Image.Resampling.BILINEAR)
            for c in range(channels)
        ]
        found = Resize(size)({"image": image[..., 0] if channels == 1 else (image, "YXC")}, rng())["image"]
        assert found.dtype == dtype
        assert np.abs(np.atleast_3d(found) - np.stack(planes, axis=-1)).max() <= (1.01 if top > 1 else 1e-5)


@pytest.mark.parametrize("size", [(20, 31), (90, 100), (30, 40)])
def test_masks_are_resized_as_pillow_does_with_nearest(size):
    mask = rng().integers(0, 2**31 - 1, (60, 80), np.int32)
    expected = np.asarray(Image.fromarray(mask).resize(size[::-1], Image.Resampling.NEAREST))
    assert_same(Resize(size)({"image": mask, "mask": mask}, rng())["mask"], expected)


def test_sizes_mean_what_they_mean_in_torchvision():
    image = np.arange(35).reshape(5, 7)
    assert Resize(224)({"image": np.zeros((333, 500), np.uint8)}, rng())["image"].shape == (224, 336)
    assert Resize(224)({"image": np.zeros((640, 427), np.uint8)}, rng())["image"].shape == (335, 224)
    assert_same(CenterCrop(2)({"image": image}, rng())["image"], image[2:4, 2:4])
    assert_same(CenterCrop((8, 4))({"image": image}, rng())["image"], np.pad(image[:, 2:6], [(1, 2), (0, 0)]))


def test_random_crops_and_flips_reach_every_outcome():
    image, generator = np.arange(12).reshape(3, 4), rng()
    assert {int(RandomCrop(2)({"image": image}, generator)["image"][0, 0]) for _ in range(50)} == {0, 1, 2, 4, 5, 6}
    for options, corners in (
        ({}, {0, 3}),
        ({"vertical": True}, {0, 3, 8, 11}),
        ({"horizontal": False, "vertical": True}, {0, 8}),
    ):
        assert {int(RandomFlip(**options)({"image": image}, generator)["image"][0, 0]) for _ in range(25)} == corners


def test_a_box_that_left_the_view_stays_invisible():
    once = CenterCrop(40)({"image": np.zeros((60, 80)), "boxes": np.array([[16.0, 10, 20, 30], [78, 58, 2, 2]])}, rng())
    assert once["boxes"].tolist() == [[0, 0, 16, 30], [40, 40, 0, 0]]
    assert CenterCrop(100)(once, rng())["boxes.visible"].tolist() == [True, False]


def test_normalize_channels_first_and_cast_match_numpy_for_batches_and_samples(store_path):
    images = rng().integers(0, 65536, (6, 5, 4, 3), np.uint16)
    mean, std = np.float32([0.1, 0.2, 0.3]), np.float32([1, 2, 4])
    expected = ((images * np.float32(1 / 65535) - mean) / std).transpose(0, 3, 1, 2)
    dataset = chunkstore.open(write(store_path, {"image": images, "mask": images[..., 0], "label": np.arange(6)}))
    normalize, cast = Normalize(mean, std, scale=1 / 65535), Cast({"mask": "int32", "label": "uint8"})
    for transforms in ([normalize, ChannelsFirst(), cast], [cast, ChannelsFirst(), normalize]):
        for batch in (next(iter(Loader(dataset, 6, transforms=transforms))), dataset.with_transforms(transforms)[:]):
            assert_same(
                batch, {"image": expected, "mask": images[..., 0].astype("int32"), "label": np.arange(6, dtype="uint8")}
            )
            assert batch["image"].flags.c_contiguous
    with pytest.raises(ChunkstoreError, match=r"sample 0: field 'image': \d+ does not fit uint8"):
        list(Loader(dataset, 6, transforms=[Cast({"image": "uint8"})]))
    with pytest.raises(ChunkstoreError, match="for 2 channels"):
        list(Loader(dataset, 6, transforms=[Normalize([0, 1], 1)]))


def test_geometry_follows_the_axes_after_channels_first():
    image = rng().integers(0, 255, (6, 8, 3), np.uint8)
    assert_same(
        CenterCrop(4)(ChannelsFirst()({"image": image}, rng()), rng())["image"], image[1:5, 2:6].transpose(2, 0, 1)
    )


@pytest.mark.parametrize(("shape", "suffix"), [((20, 110, 130), ".h5"), ((None, None, None), ".zarr")])
def test_volumes_are_cropped_and_flipped(tmp_path, shape, suffix):
    volume = np.arange(20 * 110 * 130, dtype="uint32").reshape(20, 110, 130)
    fields = {name: Field("uint32", shape, axes="ZYX") for name in ("image", "mask")}
    path = write(tmp_path / f"store{suffix}", [{"image": volume, "mask": volume}], fields, compression="lz4")
    for batch in Loader(chunkstore.open(path).repeat(4), transforms=[RandomCrop((4, 50, 60)), RandomFlip()]):
        image = batch["image"][0]
        z, y, x = np.unravel_index(image.min(), volume.shape)
        expected = volume[z : z + 4, y : y + 50, x : x + 60]
        assert np.array_equal(image, expected) or np.array_equal(image, expected[..., ::-1])
        assert_same(batch["mask"][0], image)
    assert next(iter(Loader(path, transforms=[CenterCrop(8)])))["image"].shape == (1, 20, 8, 8)


def unchanged(sample, rng):
    return sample


@pytest.mark.parametrize(
    ("name", "compression", "shape"),
    [
        ("whole.h5", "none", (300, 200, 3)),
        ("whole.zarr", "zstd", (300, 200, 3)),
        ("tiled.zarr", "none", (500, 460, 3)),
        ("tiled.h5", "zstd", (500, 460, 3)),
        ("ragged.h5", "none", (None, None, 3)),
        ("ragged.zarr", "zstd", (None, None, 3)),
    ],
)
def test_a_crop_that_comes_first_gives_what_a_later_one_does(tmp_path, name, compression, shape):
    images = rng().integers(0, 4096, (2, *(shape if shape[0] else (430, 470, 3))), np.uint16)
    path = write(tmp_path / name, {"image": images}, {"image": Field("uint16", shape)}, compression=compression)
    with chunkstore.open(path) as dataset, chunkstore.open(path, preload=True) as preloaded:
        for crop in (RandomCrop(100), CenterCrop(250), RandomResizedCrop(32)):
            expected = list(Loader(dataset, 2, seed=0, transforms=[unchanged, crop]))
            for source, verify in ((dataset, None), (preloaded, None), (dataset, True)):
                assert_same(list(Loader(source, 2, seed=0, transforms=[crop], verify=verify)), expected)


def test_a_batch_that_is_decoded_in_several_runs_is_resized_as_its_samples_are(tmp_path):
    images = np.add.outer(np.arange(2), np.add.outer(np.arange(1000) * 37, np.arange(1100))).astype(np.uint16)
    dataset = chunkstore.open(write(tmp_path / "store.h5", {"image": images}, compression="lz4")).repeat(3)
    for step in (CenterCrop(990), Resize(50)):
        expected = np.stack([step({"image": image}, rng())["image"] for image in images])
        (batch,) = Loader(dataset, 6, transforms=[step])
        assert_same(batch["image"], np.stack([expected[int(each["image"][0, 0])] for each in dataset]))


@pytest.mark.parametrize(
    ("name", "shape", "tile"),
    [("a.h5", (90, 110), None), ("b.zarr", (None, None), None), ("c.h5", (200, 250), (64, 64))],
)
def test_steps_that_are_planned_before_reading_give_what_they_do_afterwards(tmp_path, name, shape, tile):
    images = [rng(at).integers(0, 4096, shape if shape[0] else (90 + at, 110 - at), np.uint16) for at in range(7)]
    samples = [{"image": each, "mask": each % 3, "boxes": np.array([[5.0, 9, 60, 50]])} for each in images]
    fields = dict.fromkeys(["image", "mask"], Field("uint16", shape, tile=tile)) | {"boxes": Field("f8", (None, 4))}
    dataset = chunkstore.open(write(tmp_path / name, samples, fields))
    steps = [RandomCrop(80), RandomFlip(vertical=True), Resize(41), CenterCrop((50, 30)), RandomResizedCrop(16)]
    for count, shuffle in enumerate([True, "block", True, "block", True], 1):
        loaders = [
            Loader(dataset, 5, shuffle, seed=0, transforms=[*before, *steps[:count], Normalize(0, 2), RandomFlip()])
            for before in ([], [unchanged])
        ]
        assert_same(*map(list, loaders))


def test_crops_of_a_contiguous_volume_with_large_planes_are_h5pys(tmp_path):
    with h5py.File(tmp_path / "theirs.h5", "w") as file:
        file["image"] = rng().integers(0, 4096, (3, 6, 200, 300)).astype(">u2")
        expected = file["image"][:, 2:4, 90:110, 130:170].astype(np.uint16)
    dataset = chunkstore.open(tmp_path / "theirs.h5", axes={"image": "ZYX"})
    (batch,) = Loader(dataset, 3, transforms=[CenterCrop((2, 20, 40))])
    assert_same(batch["image"], expected)


@pytest.mark.parametrize("saving", [{"subsampling": "4:2:0"}, {"progressive": True}, {"mode": "L"}])
def test_a_crop_of_an_encoded_jpeg_has_the_pixels_that_pillow_decodes(source, tmp_path, saving):
    """test_jpeg_regions has the other kinds of file."""
    image = Image.fromarray(rng().integers(0, 255, (150, 170, 3), np.uint8))
    image.convert(saving.get("mode")).save(source / "a.jpg", **saving)
    converters.convert(source, tmp_path / "store.h5", keep_encoded=True)
    dataset = chunkstore.open(tmp_path / "store.h5", fields=["image"]).subset([0] * 60)
    by_pillow = chunkstore.open(write(tmp_path / "plain.h5", [{"image": np.asarray(Image.open(source / "a.jpg"))}]))
    loaders = (Loader(each, 30, seed=0, transforms=[RandomCrop(20)]) for each in (dataset, by_pillow.repeat(60)))
    assert_same(*map(list, loaders))


def test_each_position_draws_from_philox_under_a_key_of_its_own():
    expected = np.random.Generator(np.random.Philox(key=(2**63 + 5) << 64 | 7)).random(3)
    assert_same(BatchRng(2**63 + 5).generator(7).random(3), expected)


@pytest.mark.parametrize(("shape", "name"), [((2048, 2048), "store.zarr"), ((None, None), "store.h5")])
def test_a_crop_that_comes_first_decodes_only_its_chunks(tmp_path, monkeypatch, shape, name):
    store_path = tmp_path / name
    write(
        store_path, [{"image": np.ones((2048, 2048), np.uint16)}], {"image": Field("uint16", shape)}, compression="zstd"
    )
    decoded = []

    def counting(decode):
        return lambda data, **given: decoded.append(len(given["out"])) or decode(data, **given)

    for name in ("blosc_decode", "blosc2_decode"):
        monkeypatch.setattr(imagecodecs, name, counting(getattr(imagecodecs, name)))
    list(Loader(store_path, transforms=[RandomCrop(64)]))
    assert 0 < sum(decoded) < 2048 * 2048 * 2 / 12


def test_a_function_may_call_built_in_transforms(tmp_path):
    store_path = tmp_path / "store.h5"
    write(store_path, [{"photo": np.ones((8, 9), np.uint8)}] * 2, {"photo": Field("uint8", (None, None), role="image")})
    (batch,) = Loader(
        store_path, 2, ragged="list", transforms=[lambda sample, rng: CenterCrop(4)(sample, rng), ChannelsFirst()]
    )
    assert batch["photo"].shape == (2, 1, 4, 4)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"photo": np.zeros((8, 8))}, "is an image.*roles"),
        ({"image": np.zeros((8, 8, 8))}, "axes of field 'image'"),
        ({"image": np.zeros((8, 9)), "depth": np.zeros((8, 9))}, "'depth' is the size of the image but has no role"),
        ({"image": np.zeros((8, 9)), "mask": np.zeros((4, 4))}, "move together"),
        ({"image": np.zeros((3, 9))}, "only 3"),
    ],
)
def test_a_transform_refuses_what_it_would_get_wrong(tmp_path, sample, message):
    with pytest.raises(ChunkstoreError, match=f"sample 0.*{message}"):
        list(Loader(write(tmp_path / "store.h5", [sample]), transforms=[RandomCrop(4)]))
