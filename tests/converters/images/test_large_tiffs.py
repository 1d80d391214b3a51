"""A TIFF over the limit converts piece by piece. The limit is lowered, so that the files can be small."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import assert_same, lower_limit, manifest_of, plain_samples

import chunkstore
from chunkstore import ChunkstoreError
from chunkstore.storage import grid
from chunkstore.writing import builder
from converters import convert

RGB = np.random.default_rng(0).integers(0, 256, (500, 430, 3), np.uint8)
STACK = np.random.default_rng(1).integers(0, 4096, (2, 7, 130, 150), np.uint16)


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    lower_limit(monkeypatch, 150_000)


def only_image(path):
    (sample,) = plain_samples(path)
    return sample["image"]


@pytest.mark.parametrize(
    ("pixels", "saving", "options", "expected"),
    [
        (RGB, {"compression": "zlib", "predictor": True}, {}, RGB),
        (np.moveaxis(RGB, 2, 0), {"photometric": "rgb", "planarconfig": "separate"}, {}, RGB),
        (RGB[..., 0].astype(">u2"), {"byteorder": ">"}, {"dtype": {"image": "int32"}}, RGB[..., 0].astype("int32")),
        (RGB, {"tile": None}, {}, RGB),
        (STACK[0], {"tile": None, "compression": "lzw", "rowsperstrip": 9}, {}, STACK[0]),
        (RGB, {}, {"mode": "L"}, np.asarray(Image.fromarray(RGB).convert("L"))),
        (RGB[:300], {}, {"mode": "L"}, np.asarray(Image.fromarray(RGB[:300]).convert("L"))),
        (RGB[..., 0], {}, {"mode": "RGB"}, RGB[..., [0, 0, 0]]),
        (STACK[0], {"photometric": "minisblack", "tile": (2, 32, 48), "volumetric": True}, {}, STACK[0]),
        (STACK, {"ome": True, "metadata": {"axes": "CZYX"}}, {}, np.moveaxis(STACK, 0, -1)),
        (STACK, {"ome": True, "metadata": {"axes": "CZYX"}}, {"axes": {"image": "CZYX"}}, STACK),
    ],
)
def test_pixels_are_those_that_were_saved(source, tmp_path, pixels, saving, options, expected):
    tifffile.imwrite(source / "slide.tif", pixels, **{"tile": (48, 80)} | saving)
    convert(source, tmp_path / "store.h5", **options)
    assert_same(only_image(tmp_path / "store.h5"), expected)


def test_blank_tiles_may_be_left_out_of_the_file(source, tmp_path, monkeypatch):
    lower_limit(monkeypatch, 250_000)
    tiles = (RGB[:256, :256] if number in (0, 3) else None for number in range(4))
    tifffile.imwrite(source / "slide.tif", tiles, shape=(500, 512, 3), dtype="uint8", tile=(256, 256))
    convert(source, tmp_path / "store.h5")
    assert_same(only_image(tmp_path / "store.h5"), tifffile.imread(source / "slide.tif"))


def test_a_real_slide_converts_in_a_fraction_of_its_size(shared, store_path, monkeypatch):
    lower_limit(monkeypatch, 2_000_000)
    monkeypatch.setattr(builder, "FLUSH_BYTES", 500_000)
    monkeypatch.setattr("chunkstore.fields.tiled.geometry.CUT_BYTES", 500_000)
    (slide,) = (shared / "volumes/pyramids/cmu-slide").glob("*.svs")
    (source := store_path.parent / "slides").mkdir()
    (source / "slide.tif").symlink_to(slide)
    convert(source, store_path.with_stem("warm"))  # Imports would count too.
    tracemalloc.start()
    try:
        convert(source, store_path, compression="lz4")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    expected = tifffile.imread(slide)
    assert_same(only_image(store_path), expected)
    assert peak < expected.nbytes / 2


@pytest.mark.parametrize("is_distributed", [False, True])
def test_a_damaged_slide_is_named_or_skipped_whole(source, tmp_path, monkeypatch, is_distributed):
    monkeypatch.setattr(grid, "SHARD_BYTES", 128 * 1024)
    for name, pixels in (("a", RGB), ("b", RGB), ("c", RGB[:20, :30]), ("d", RGB[::-1])):
        tifffile.imwrite(source / f"{name}.tif", pixels, tile=(64, 64), compression="zlib")
    with (source / "b.tif").open("r+b") as file:
        file.seek(-5000, 2)
        file.write(bytes(range(100)))
    with ThreadPoolExecutor(2) as pool:
        options = {"executor": pool} if is_distributed else {}
        with pytest.raises(ChunkstoreError, match=r"b\.tif: it cannot be decoded.*--skip-bad"):
            convert(source, tmp_path / "failed.zarr", **options)
        convert(source, path := tmp_path / "store.zarr", skip_bad=True, **options)
    assert_same([sample["image"] for sample in plain_samples(path)], [RGB, RGB[:20, :30], RGB[::-1]])
    assert [each["path"] for each in manifest_of(path)["skipped"]] == ["b.tif"]
    assert_same(chunkstore.open(path)[1]["image"], RGB[:20, :30])


@pytest.mark.parametrize(
    ("saving", "options", "message"),
    [
        ({"compression": "zlib", "rowsperstrip": 500}, {}, "limit for one read.*in tiles or small strips"),
        ({"tile": (64, 64), "extratags": [(274, "H", 1, 3)]}, {}, "limit for one read.*--no-exif"),
        ({"tile": (64, 64)}, {"resize": 32}, "limit for one read.*leave out --resize"),
        ({"tile": (64, 64)}, {"keep_encoded": True}, "limit for one read.*leave out --keep-encoded"),
    ],
)
def test_what_cannot_go_by_pieces_is_refused(source, tmp_path, saving, options, message):
    tifffile.imwrite(source / "slide.tif", RGB, **saving)
    with pytest.raises(ChunkstoreError, match=message):
        convert(source, tmp_path / "store.h5", **options)
    if "tile" in saving:
        convert(source, tmp_path / "store.h5", no_exif=True)
        assert_same(only_image(tmp_path / "store.h5"), RGB)


def test_a_header_that_claims_more_than_the_file_holds_is_refused(source, tmp_path):
    tifffile.imwrite(path := source / "slide.tif", RGB, tile=(64, 64), metadata=None)
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ChunkstoreError, match="cut short"):
        convert(source, tmp_path / "store.h5")
    path.write_bytes(whole)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["ImageLength"].overwrite(2_000_000_000)
    with pytest.raises(ChunkstoreError, match="lists 56 tiles"):
        convert(source, tmp_path / "store.h5")
