"""An image with an orientation tag stays under its masks and coordinates, or the conversion is refused."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from samples import assert_same, column, read_all, save_json

from chunkstore import DataError
from converters import convert

PAIRED = {"image": "image=images/{id}.png", "mask": "mask=masks/{id}.png"}
BOX = {"boxes": [[1, 2, 3, 4]]}


def save(path, orientation=1, pixels=None, shape=(32, 48)):
    """Gives its stored pixels, and those that a viewer shows."""
    tags = Image.Exif()
    tags[274] = orientation
    pixels = np.random.default_rng(0).integers(0, 200, shape, np.uint8) if pixels is None else pixels
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path, exif=tags)
    return pixels, np.asarray(ImageOps.exif_transpose(Image.open(path)))


def save_pair(source, name, orientation, is_upright, **options):
    """The mask is a copy of the pixels that it was drawn on."""
    drawn_on = save(source / f"images/{name}.png", orientation, **options)[is_upright]
    return save(source / f"masks/{name}.png", 1, drawn_on)[0]


def assert_pairs_are(store, expected):
    assert_same([[each["image"], each["mask"]] for each in read_all(store)], [[each, each] for each in expected])


@pytest.mark.parametrize("is_upright", [False, True])
@pytest.mark.parametrize(("shape", "orientation"), [((32, 48), 3), ((32, 48), 2), ((32, 32), 6)])
def test_a_turn_that_sizes_cannot_show_is_refused_with_advice_that_works(
    source, store_path, shape, orientation, is_upright
):
    mask = save_pair(source, "a", orientation, is_upright, shape=shape)
    with pytest.raises(DataError, match=r"a\.png.*--upright.*--no-exif"):
        convert(source, store_path, **PAIRED, skip_bad=True)
    convert(source, store_path, **PAIRED, upright=is_upright, no_exif=not is_upright)
    assert_pairs_are(store_path, [mask])


@pytest.mark.parametrize("keep_encoded", [False, True])
@pytest.mark.parametrize("is_upright", [False, True])
def test_what_one_masks_size_shows_holds_for_the_set(source, store_path, is_upright, keep_encoded):
    masks = [save_pair(source, name, tag, is_upright) for name, tag in zip("abcd", (3, 8, 1, 2), strict=True)]
    convert(source, store_path, **PAIRED, keep_encoded=keep_encoded)
    assert_pairs_are(store_path, masks)


def test_a_scaled_masks_size_shows_it_too(source, store_path):
    stored, _ = save(source / "images/a.png", 6)
    save(source / "masks/a.png", 1, stored[::2, ::2])
    convert(source, store_path, **PAIRED, resize=(32, 48))
    assert_same(read_all(store_path)[0]["image"], stored)


def test_sizes_that_disagree_settle_nothing(source, store_path):
    masks = [save_pair(source, "a", 6, True), save_pair(source, "b", 6, False), save_pair(source, "c", 3, True)]
    with pytest.raises(DataError, match=r"b\.png.*stored pixels.*--skip-bad"):
        convert(source, store_path, **PAIRED)
    with pytest.raises(DataError, match=r"c\.png.*--upright"):
        convert(source, store_path, **PAIRED, skip_bad=True)
    convert(source, store_path, **PAIRED, skip_bad=True, upright=True)
    assert_pairs_are(store_path, masks[::2])


@pytest.mark.parametrize(("image", "mask", "is_refused"), [(3, 3, False), (6, 6, False), (1, 3, True), (6, 8, True)])
def test_a_mask_with_its_images_tag_is_turned_with_it(source, store_path, image, mask, is_refused):
    _, shown = save(source / "images/a.png", image)
    save(source / "masks/a.png", mask)
    if is_refused:
        with pytest.raises(DataError, match="--upright"):
            convert(source, store_path, **PAIRED)
    else:
        convert(source, store_path, **PAIRED)
        assert_pairs_are(store_path, [shown])


@pytest.mark.parametrize(
    ("orientation", "labels", "is_upright"),
    [
        (3, BOX | {"height": 32, "width": 48}, None),
        (6, BOX, None),
        (3, {"landmarks": [1, 2, 3, 4]}, None),
        (3, {"shapes": [{"points": [[1, 2], [3, 4]]}]}, None),
        (6, BOX | {"height": 48, "width": 32}, True),
        (6, BOX | {"height": "32", "width": "48"}, False),
        (8, BOX | {"imageHeight": 32, "imageWidth": 48}, False),
        (8, BOX | {"size": {"height": 48.0, "width": 32.0}}, True),
        (3, {"label": "cat", "age": 2, "region": "north"}, True),
    ],
)
def test_a_stated_size_shows_which_way_up_coordinates_are(source, store_path, orientation, labels, is_upright):
    versions = save(source / "a.png", orientation)
    save_json(source / "labels.json", {"a.png": labels})
    if is_upright is None:
        with pytest.raises(DataError, match=r"a\.png.*--upright.*--no-exif"):
            convert(source, store_path)
    convert(source, store_path, no_exif=is_upright is None)
    assert_same(read_all(store_path)[0]["image"], versions[bool(is_upright)])


def test_run_lengths_are_in_doubt_too(source, store_path):
    save(source / "a.png", 3)
    (source / "labels.csv").write_text("image,runs\na.png,1 3\n")
    with pytest.raises(DataError, match="--upright"):
        convert(source, store_path, rle="runs")


def test_a_tagged_image_with_no_object_leaves_no_doubt(source, store_path):
    save(source / "a.png")
    save(source / "b.png", 3)
    images = [{"id": at, "file_name": f"{name}.png", "height": 32, "width": 48} for at, name in enumerate("ab")]
    box = {"id": 1, "image_id": 0, "category_id": 1, "bbox": [1, 2, 3, 4]}
    save_json(source / "c.json", {"images": images, "annotations": [box], "categories": [{"id": 1, "name": "cat"}]})
    convert(source, store_path)
    assert column(store_path, "boxes") == [[[1, 2, 3, 4]], []]
