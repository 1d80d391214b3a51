"""Large ragged images are stored in tiles, and behave like any other field."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from damaging import flip, stored_ranges
from hypothesis import given, settings
from hypothesis import strategies as st
from killing import KILLED, dying_at, in_child, kill_points, reset
from samples import assert_same, manifest_of, plain_samples, plainly, read_all, write
from test_crashes import expected_from, make_source, small_steps

import chunkstore
from benchmarks.server import FileServer
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.datasets import open_table
from chunkstore.fields.tiled import choice, geometry
from chunkstore.io import Address
from chunkstore.pixels import read_windows
from chunkstore.storage import chunk_reader, grid
from chunkstore.transforms import CenterCrop, ChannelsFirst, Normalize, RandomCrop, RandomFlip, RandomRotate90
from converters import convert

__all__ = ["small_steps"]

FIELDS = {"image": Field("uint16", (None, None, None), axes="ZYX"), "id": Field("int64")}


@pytest.fixture
def small_tiles(monkeypatch):
    """So that images of a few kilobytes count as large."""
    for name, value in (("MAX_CHUNK_BYTES", 2048), ("TILE_BYTES", 2048), ("LEAST_TILE_BYTES", 512)):
        monkeypatch.setattr(choice, name, value)
    monkeypatch.setattr(geometry, "CUT_BYTES", 5000)


def scans(numbers):
    return [
        {"image": np.random.default_rng(n).integers(0, 4096, (20 + n, 41 - n, 37), np.uint16), "id": np.int64(n)}
        for n in numbers
    ]


def centres(samples, size):
    def centre(image):
        return image[tuple(slice(start, start + size) for start in (round((side - size) / 2) for side in image.shape))]

    return np.array([centre(sample["image"]) for sample in samples])


@pytest.mark.parametrize(
    ("store_path", "compression"),
    [(".h5", "none"), (".zarr", "gzip"), (".h5", "zstd"), (".zarr", "lz4")],
    indirect=["store_path"],
)
def test_tiles_hold_every_bit_and_take_appends(store_path, small_tiles, cli, compression):
    odd = [{"image": np.ones(shape, np.uint16), "id": np.int64(-1)} for shape in ((0, 3, 4), (1, 1, 1))]
    write(store_path, scans(range(3)), FIELDS, compression=compression)
    write(store_path, odd + scans([3]), mode="a")
    expected = scans(range(3)) + odd + scans([3])
    for found in (plain_samples(store_path), read_all(store_path), read_all(store_path, preload=True)):
        assert_same(found, expected)
    with chunkstore.open(store_path) as dataset:
        assert_same(pickle.loads(pickle.dumps(dataset))[5], expected[5])
        assert dataset[0:0]["image"] == []
    described = json.loads(cli("inspect", store_path, "--json", "--stats").out)
    image = described["fields"]["image"]
    assert (described["format_version"], image["max_shape"]) == (3, [23, 41, 37])
    assert image["tile"] == list(plainly(store_path)["image/tiles"].chunks[1:])
    assert image["stats"]["mean"] == pytest.approx([np.concatenate([s["image"].ravel() for s in expected]).mean()])
    assert cli("verify", store_path).status == 0


@pytest.mark.parametrize(("store_path", "compression"), [(".h5", "none"), (".zarr", "zstd")], indirect=["store_path"])
@pytest.mark.parametrize("way", ["lazy", "preload", "block", "remote"])
def test_crops_are_those_of_the_whole_image(store_path, small_tiles, compression, way):
    expected = centres(scans(range(0, 12, 2)), 13)
    write(store_path, scans(range(0, 12, 2)), FIELDS, compression=compression)
    with FileServer(store_path.parent).running() as server:
        place = f"{server.url}/{store_path.name}" if way == "remote" else store_path
        with chunkstore.open(place, preload=way == "preload") as dataset:
            batches = list(Loader(dataset, 4, "block" if way == "block" else True, transforms=[CenterCrop((13,) * 3)]))
    order = np.concatenate([batch["id"] for batch in batches]) // 2
    assert sorted(order) == list(range(6))
    assert_same(np.concatenate([batch["image"] for batch in batches]), expected[order])


@pytest.mark.parametrize("shape", [(None, None), (None, None, 3), (2, None, None, None), (None, 70)])
def test_any_region_is_numpys(tmp_path, small_tiles, shape):
    rng, least = np.random.default_rng(0), 90 if shape.count(None) < 3 else 20
    images = [rng.random([size or least + 7 * n + at for at, size in enumerate(shape)], np.float32) for n in range(3)]
    path = write(tmp_path / "store.zarr", {"image": images}, {"image": Field("float32", shape)}, compression="lz4")
    assert any("tile" in field for field in manifest_of(path)["fields"])
    lazy = open_table(Address.of(path), None)[0].read(np.arange(3), lazy=True)["image"]

    @settings(max_examples=15)
    @given(st.data())
    def check(data):
        places = data.draw(st.lists(st.integers(0, 2), min_size=1, max_size=4))
        regions = [
            tuple(slice(*sorted(data.draw(st.integers(0, size)) for _ in "ab")) for size in images[place].shape)
            for place in places
        ]
        expected = [images[place][region] for place, region in zip(places, regions, strict=True)]
        low, high = np.array([[(part.start, part.stop) for part in each] for each in regions]).transpose(2, 0, 1)
        assert_same(list(read_windows(lazy[np.array(places)], low, high)), expected)

    check()


@pytest.mark.parametrize("shape", [(None, None, None), (None, None, None, 2), (70, 90, 90)])
def test_patches_put_straight_into_a_batch_are_those_cut_from_whole_volumes(tmp_path, small_tiles, monkeypatch, shape):
    monkeypatch.setattr(chunk_reader, "RUN_BYTES", 100_000)
    rng, field = np.random.default_rng(0), Field("uint16", shape, axes="ZYXC"[: len(shape)])
    paths = [tmp_path / "store.h5", tmp_path / "store.zarr"]
    for path in paths:
        images = [rng.integers(0, 4096, [size or 50 + n for size in shape], np.uint16) for n in range(3)]
        write(path, {"image": images}, {"image": field}, compression="zstd")
    both = chunkstore.concat([chunkstore.open(path) for path in paths]).repeat(2)
    turns = [RandomFlip(), RandomRotate90(), Normalize(3, 2), ChannelsFirst()]
    for steps in ([], [RandomFlip(vertical=True, depth=True)], turns):
        direct, from_whole = (
            list(Loader(both, 4, True, seed=0, transforms=[*before, RandomCrop((41, 37, 37)), *steps]))
            for before in ([], [lambda sample, rng: sample])
        )
        assert_same(direct, from_whole)


def test_a_damaged_tile_in_a_patch_fails_its_own_batch(store_path, small_tiles):
    write(store_path, scans(range(4)), FIELDS, compression="zstd")
    starts = plainly(store_path)["image/offsets"][:]
    for file, offset, size in stored_ranges(store_path, "image/tiles")[starts[2] : starts[3]]:
        flip(file, offset + size // 2)
    batches = iter(Loader(store_path, 2, transforms=[CenterCrop((19,) * 3)], num_workers=0))
    assert_same(next(batches)["image"], centres(scans(range(2)), 19))
    with pytest.raises(ChunkstoreError, match="'image' is damaged at sample 2:"):
        next(batches)


def test_a_patch_decodes_only_the_tiles_that_it_touches(tmp_path, monkeypatch):
    images = [np.zeros((130 + n, 260, 260), np.uint16) for n in range(2)]
    path = write(tmp_path / "store.h5", {"image": images}, {"image": FIELDS["image"]}, compression="zstd")
    assert plainly(path)["image/tiles"].chunks == (1, 16, 32, 32)
    ranges = stored_ranges(path, "image/tiles")
    touched = {81 * z + 9 * y + x for z in range(1, 8) for y in range(2, 6) for x in range(2, 6)}
    for number in set(range(len(ranges))) - touched:
        flip(*ranges[number][:2], 7)
    batch = next(iter(Loader(chunkstore.open(path).subset([0]), 1, transforms=[CenterCrop((96,) * 3)], num_workers=0)))
    assert batch["image"].shape == (1, 96, 96, 96)
    with pytest.raises(ChunkstoreError, match="damaged at sample 0"):
        chunkstore.open(path)[0]


@pytest.mark.parametrize(
    ("field", "shapes", "is_compressed", "tile"),
    [
        (Field("uint16", (None,) * 3, "image"), [(200, 420, 420), (180, 400, 440)], True, (16, 32, 32)),
        (Field("uint16", (None,) * 3, "image"), [(200, 420, 420), (180, 400, 440)], False, (16, 32, 32)),
        (Field("int16", (None, 512, 512), "image"), [(20, 512, 512), (23, 512, 512)], False, (2, 64, 128)),
        (Field("uint8", (None, None, 3), "image"), [(3000, 4000, 3)], False, (64, 128, 3)),
        (Field("uint8", (60_000, 60_000, 3), "image"), [], False, (64, 128, 3)),
        (Field("uint8", (None, None, 3), "image"), [(480, 640, 3)] * 999 + [(3000, 4000, 3)], True, None),
        (Field("uint8", (3000, 4000, 3), "image"), [(3000, 4000, 3)], True, None),
        (Field("uint8", (None, None), "other"), [(3000, 4000)], True, None),
        (Field("uint8", (None, None), "image"), [(1, 10**7), (10**7, 1)], True, None),
        (Field("uint8", (None, None), "image"), [], True, None),
    ],
)
def test_only_large_images_get_tiles_and_padding_stays_small(field, shapes, is_compressed, tile):
    assert choice.tile_for(field, shapes, is_compressed) == tile


def test_the_writer_looks_past_a_small_first_sample_and_copies_what_it_holds(store_path):
    reused, expected = np.zeros((1500, 1500), np.uint16), []
    with chunkstore.Writer(store_path, {"image": Field("uint16", (None, None))}, compression="lz4") as writer:
        for number, side in enumerate([5, 1500, 1500, 1500]):
            reused[...] = number
            writer.append({"image": reused[:side]})
            expected.append({"image": reused[:side].copy()})
        with pytest.raises(ChunkstoreError, match="sample 4"):
            writer.append({"image": reused[0]})
    assert any("tile" in field for field in manifest_of(store_path)["fields"])
    assert_same(read_all(store_path), expected)


def test_a_flat_field_stays_flat_when_large_images_are_appended(store_path):
    samples = [{"image": np.full((side, 1500), side, np.uint16)} for side in (2, 1500)]
    write(store_path, samples[:1], {"image": Field("uint16", (None, None))})
    write(store_path, samples[1:], mode="a")
    assert not any("tile" in field for field in manifest_of(store_path)["fields"])
    assert_same(plain_samples(store_path), samples)


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_damaged_tile_names_its_sample(store_path, small_tiles, cli, compression):
    write(store_path, scans(range(3)), FIELDS, compression=compression)
    file, offset, size = stored_ranges(store_path, "image/tiles")[int(plainly(store_path)["image/offsets"][1])]
    flip(file, offset + size // 2)
    result = cli("verify", store_path)
    assert result.status and "sample 1" in result.out + result.err
    with pytest.raises(ChunkstoreError, match="'image' is damaged at sample 1:"):
        list(Loader(store_path, 3, ragged="list", verify=True, num_workers=0))
    assert_same(chunkstore.open(store_path)[2], scans([2])[0])


def test_files_stores_and_clusters_convert_to_the_same_tiles(source, tmp_path, small_tiles, monkeypatch):
    monkeypatch.setattr(grid, "SHARD_BYTES", 11 * 1024)
    expected = expected_from(make_source(source, 5))
    convert(source, tmp_path / "files.h5")
    convert(tmp_path / "files.h5", tmp_path / "store.zarr")
    with ThreadPoolExecutor(2) as pool:
        convert(source, tmp_path / "cluster.zarr", executor=pool)
    for name in ("files.h5", "store.zarr", "cluster.zarr"):
        assert any("tile" in field for field in manifest_of(tmp_path / name)["fields"])
        assert_same(plain_samples(tmp_path / name), expected)
        assert_same(read_all(tmp_path / name, preload=True), expected)
    convert(tmp_path / "files.h5", tmp_path / "small.h5", resize=8)
    assert not any("tile" in field for field in manifest_of(tmp_path / "small.h5")["fields"])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("append", [False, True])
def test_a_kill_among_the_tiles_loses_nothing(tmp_path, store_path, small_tiles, small_steps, exhaustive, append):
    first, second = make_source(tmp_path / "first", 2), make_source(tmp_path / "second", 6, first=2)
    convert(first, original := tmp_path / f"original{store_path.suffix}", compression="zstd")
    old = expected_from(first) if append else []

    def change():
        convert(second, store_path, compression="zstd", append=append)

    for kills, point in enumerate(kill_points(exhaustive, 50 if append else 150)):
        reset(store_path, original if append else None)
        if in_child(dying_at(point, change)) != KILLED:
            assert kills > 1
            break
        found = read_all(store_path, preload=True) if store_path.exists() else []
        if len(found) == len(old):
            assert_same(found, old)
            change()
        assert any("tile" in field for field in manifest_of(store_path)["fields"])
        assert_same(read_all(store_path, preload=True), old + expected_from(second))
