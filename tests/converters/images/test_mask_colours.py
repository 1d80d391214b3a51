"""A mask is stored as one number for each pixel, whatever colours or compression its file has."""

import re

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import assert_same, lower_limit, read_all

from chunkstore import DataError, UsageError
from converters import convert

CLASSES = np.zeros((40, 56), np.uint8)
CLASSES[5:19, 7:30], CLASSES[22:35, 25:50] = 1, 2
PALETTE = np.array([[0, 0, 0], [0, 0, 255], [128, 64, 0]], np.uint8)
PAIRED = {"image": "image=images/{id}.png", "mask": "mask=masks/{id}.*"}


def save(source, name, mask, **saving):
    for folder in ("images", "masks"):
        (source / folder).mkdir(exist_ok=True)
    Image.fromarray(CLASSES).save(source / f"images/{name[0]}.png")
    (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(source / "masks" / name, **saving)


def masks_of(source, store, **options):
    convert(source, store, overwrite=True, **PAIRED, **options)
    return [each["mask"] for each in read_all(store)]


def advice_of(source, store, match):
    with pytest.raises(DataError, match=match) as refusal:
        masks_of(source, store)
    return re.search(r"--mask-colors (mask=[0-9a-f,]+)", str(refusal.value))[1]


@pytest.mark.parametrize("keep_encoded", [False, True])
def test_equal_channels_become_one(source, store_path, keep_encoded):
    modes = {"a.png": "RGB", "b.png": "RGBA", "c.png": "LA", "d.png": "L", "e.bmp": "RGB", "f.tif": "RGB"}
    for name, mode in modes.items():
        save(source, name, Image.fromarray(CLASSES).convert(mode))
    save(source, "g.webp", CLASSES, lossless=True)
    assert_same(masks_of(source, store_path, keep_encoded=keep_encoded), [CLASSES] * 7)
    convert(source, store_path, append=True, **PAIRED)
    assert_same(read_all(store_path)[7]["mask"], CLASSES)


@pytest.mark.parametrize("keep_encoded", [False, True])
def test_the_refusal_of_colours_lists_those_of_all_masks(source, store_path, keep_encoded):
    parts = [CLASSES % 2, CLASSES & 2, CLASSES * 0]
    for name, part in zip(("a.png", "b.tif", "c.png"), parts, strict=True):
        save(source, name, PALETTE[part])
    advice = advice_of(source, store_path, r"a\.png.*channels differ")
    assert advice == "mask=000000,0000ff,804000"
    assert_same(masks_of(source, store_path, mask_colors=advice, keep_encoded=keep_encoded), parts)
    convert(source, store_path, append=True, mask_colors=advice, keep_encoded=keep_encoded, **PAIRED)
    with pytest.raises(DataError, match=r"b\.tif.*colour 804000.*--mask-colors"):
        masks_of(source, store_path, mask_colors="mask=000000,0000ff")


def test_listed_colours_apply_to_palettes_and_alpha(source, store_path):
    indexed = Image.fromarray(2 - CLASSES)
    indexed.putpalette(PALETTE[::-1].tobytes())
    save(source, "a.png", indexed)
    assert_same(masks_of(source, store_path, mask_colors={"mask": ["#000000", "#0000FF", "#804000"]}), [CLASSES])
    save(source, "a.png", np.dstack([CLASSES * 0] * 3 + [CLASSES * 100]))
    assert_same(masks_of(source, store_path, mask_colors=advice_of(source, store_path, "differ")), [CLASSES])


@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "L"), ("a.jpg", "RGB"), ("a.webp", "RGB")])
def test_a_smeared_mask_is_refused_with_advice_that_restores_it(source, store_path, name, mode):
    drawn = (CLASSES > 0).astype(np.uint8)
    save(source, name, Image.fromarray(drawn * 255).convert(mode), quality=80)
    assert_same(masks_of(source, store_path, mask_colors=advice_of(source, store_path, "smeared")), [drawn])
    assert_same(masks_of(source, store_path, stored_values=True), [np.asarray(Image.open(source / "masks" / name))])


def test_a_store_of_encoded_masks_takes_no_smeared_one(source, store_path):
    save(source, "a.png", CLASSES)
    masks_of(source, store_path, keep_encoded=True)
    save(source, "b.jpg", CLASSES * 100)
    with pytest.raises(DataError, match=r"b\.jpg.*smeared"):
        convert(source, store_path, append=True, **PAIRED)


def test_a_jpeg_mask_that_came_through_whole_is_taken(source, store_path):
    blocks = np.kron(np.eye(5, 7, dtype=np.uint8), np.full((8, 8), 255, np.uint8))
    save(source, "a.jpg", blocks, quality=100)
    assert_same(masks_of(source, store_path), [blocks])


def test_channels_that_are_masks_of_their_own_stay(source, store_path):
    planes = np.eye(3, dtype=np.uint8)[CLASSES]
    save(source, "a.png", planes)
    advice_of(source, store_path, "--axes mask=YXC")
    assert_same(masks_of(source, store_path, axes="mask=YXC"), [planes])
    convert(source, store_path, append=True, **PAIRED)
    tifffile.imwrite(source / "masks/a.png", planes, photometric="minisblack", planarconfig="contig")
    assert_same(masks_of(source, store_path), [planes])


def test_three_slices_that_were_saved_as_rgb_are_slices_once_named(source, store_path):
    slices = np.stack([CLASSES, CLASSES * 0, CLASSES])
    for name in ("a", "m"):
        tifffile.imwrite(source / f"{name}.tif", slices, photometric="rgb", planarconfig="separate")
    convert(source, store_path, image="image=a.tif", mask="mask=m.tif", axes=["image=ZYX", "mask=ZYX"])
    assert_same(read_all(store_path)[0]["mask"], slices)


def test_a_large_tiled_mask_is_read_in_pieces(source, store_path, monkeypatch):
    classes = np.tile(CLASSES, (10, 8))
    for name, pixels in (("images/a.png", classes), ("masks/a.tif", PALETTE[classes])):
        (source / name).parent.mkdir()
        tifffile.imwrite(source / name, pixels, tile=(64, 64))
    with monkeypatch.context() as patch:
        lower_limit(patch, 150_000)
        convert(source, store_path, mask_colors=advice_of(source, store_path, "differ"), **PAIRED)
    assert_same(read_all(store_path)[0]["mask"], classes)


@pytest.mark.parametrize("given", ["image=000000", "mask=red", "mask=000000,000000"])
def test_wrong_colours_are_a_usage_error(source, store_path, given):
    save(source, "a.png", CLASSES)
    with pytest.raises(UsageError, match="--mask-colors"):
        masks_of(source, store_path, mask_colors=given)
