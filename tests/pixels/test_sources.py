"""What every `ImageSource` of this package promises. tests/fields/test_column_contract.py has those of stores."""

import numpy as np
import pytest

from chunkstore.pixels import LazyImages, PixelPlan, RenderedImages, map_images, read_images, read_windows, render

IMAGES = np.random.default_rng(0).integers(0, 999, (4, 9, 11, 3), np.int16)


def in_memory(images):
    return PixelPlan.of(images, "YXC").source


SOURCES = {
    "array": lambda: in_memory(IMAGES),
    "big-endian array": lambda: in_memory(IMAGES.astype(">i2")),
    "list": lambda: in_memory([np.asfortranarray(each[::-1])[::-1] for each in IMAGES]),
    "mapped": lambda: map_images(in_memory(IMAGES + 0.5), np.floor, np.int16),
    "rendered": lambda: LazyImages.of(
        RenderedImages(PixelPlan.of(IMAGES[:, ::-1], "YXC").mirror(np.eye(3, dtype=bool)[[0] * 4]))
    ),
    "joined": lambda: LazyImages.concatenate([in_memory(IMAGES[:1]), in_memory(list(IMAGES[1:]))]),
}


@pytest.fixture(params=SOURCES)
def images(request):
    return SOURCES[request.param]()


def test_shapes_are_known_and_whole_images_are_exact(images):
    assert images.shapes.tolist() == [[9, 11, 3]] * 4 and images.dtype == np.int16
    np.testing.assert_array_equal(read_images(images, (9, 11, 3)), IMAGES, strict=True)
    assert read_images(images[:0], (9, 11, 3)).shape == (0, 9, 11, 3)


def test_windows_of_any_rows_in_any_order_are_numpys(images):
    rng, rows = np.random.default_rng(0), np.array([3, 0, 2])
    low = rng.integers(images.shapes[rows])
    high = rng.integers(low, images.shapes[rows]) + 1
    for found, row, start, stop in zip(read_windows(images[rows], low, high), rows, low, high, strict=True):
        np.testing.assert_array_equal(found, IMAGES[row][tuple(map(slice, start, stop))], strict=True)


def test_a_resize_is_that_of_the_plain_array(images):
    size = np.array([[5, 20, 3]] * 4)
    found, expected = (render(PixelPlan.of(each, "YXC").resize(size, "bicubic")) for each in (images, IMAGES))
    np.testing.assert_array_equal(found, expected, strict=True)


def test_what_no_store_holds_has_no_cache_key(images):
    assert images.key(0) is None
