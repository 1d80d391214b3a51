"""A region of an indexed JPEG has exactly the pixels that Pillow decodes from the whole file."""

import contextlib
import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from chunkstore import DamageError
from chunkstore.core import Decoding
from chunkstore.formats import IndexedJpegs, Picture, index_jpeg
from chunkstore.pixels import SCAN, LazyImages, read_windows


def photograph(height=203, width=317, noise=11):
    rng, (y, x) = np.random.default_rng(0), np.ogrid[:height, :width]
    waves = np.dstack([128 + 120 * np.sin(x / step) * np.cos(y / (step + 5)) for step in (7, 23, 41)])
    return np.uint8((waves + rng.normal(0, noise, waves.shape)).clip(0, 255))


def encode(pixels, mode="RGB", orientation=1, quality=92, **options):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", quality=quality, exif=exif, **options)
    return file.getvalue()


def index_of(data, mode=None):
    return index_jpeg(data, Picture.of_bytes(data, Decoding(mode=mode)), Decoding(mode=mode))


def regions_of(data, entry, channels):
    def reader(held):
        return lambda *bounds: np.concatenate(
            [np.frombuffer(held[a:b], np.uint8) for a, b in zip(*bounds, strict=True)]
        )

    bounds = [np.array([[0], [len(each)]]) for each in (entry, data)]
    return LazyImages.of(IndexedJpegs(reader(entry), bounds[0], reader(data), bounds[1], channels, np.dtype("u1")))


def assert_regions_are_pillows(data, mode=None):
    whole = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    whole, entry = np.asarray(whole.convert(mode or whole.mode)), index_of(data, mode)
    assert 0 < len(entry) + 8 <= len(data) / 10 and entry
    rng, shape = np.random.default_rng(0), np.array(whole.shape)
    low, high = np.sort(rng.integers(0, shape, (2, 60, len(shape))), axis=0) + np.array([0, 1])[:, None, None]
    low[:10], high[5:15] = 0, shape
    low[15:20], high[15:20] = shape - rng.integers(1, 4, (5, len(shape))), shape
    low[20:25], high[20:25] = 0, rng.integers(1, 4, (5, len(shape)))
    images = regions_of(data, entry, whole.shape[2:])
    assert images.shapes.tolist() == [list(shape)]
    for found, start, stop in zip(read_windows(images[np.zeros(60, int)], low, high), low, high, strict=True):
        np.testing.assert_array_equal(found, whole[tuple(map(slice, start, stop))])


@pytest.mark.parametrize("restarts", [{}, {"restart_marker_rows": 1}, *({"restart_marker_blocks": n} for n in (1, 7))])
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("kind", [{"mode": "L"}, {"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}])
def test_grey_subsampled_optimised_and_restarted_files(kind, optimize, restarts):
    assert_regions_are_pillows(encode(photograph(), optimize=optimize, **kind, **restarts))


@pytest.mark.parametrize("width", [305, 306, 308, 320])
@pytest.mark.parametrize("quality", [30, 100])
def test_edges_of_any_width(width, quality):
    assert_regions_are_pillows(encode(photograph(width - 48, width), quality=quality, optimize=True))


@pytest.mark.parametrize("sampling", [b"\x41", b"\x14", b"\x12"])
def test_rare_subsampling(sampling):
    data = encode(photograph(192, 320), subsampling=1 if sampling == b"\x12" else 2)  # As many units either way.
    at = data.index(b"\xff\xc0") + 11
    assert_regions_are_pillows(data[:at] + sampling + data[at + 1 :])


@pytest.mark.parametrize("orientation", range(2, 9))
def test_turned_files(orientation):
    assert_regions_are_pillows(encode(photograph(), orientation=orientation))


def test_grey_among_colour_and_files_without_a_colour_transform():
    assert_regions_are_pillows(encode(photograph(), "L", orientation=6), "RGB")
    assert_regions_are_pillows(encode(photograph(), keep_rgb=True))


def test_a_dc_difference_that_the_files_own_table_lacks():
    ramp = np.linspace(20, 235, 640)[None, :, None] + np.random.default_rng(0).normal(0, 6, (96, 640, 3))
    mirrored = np.uint8(np.hstack([ramp, ramp[:, ::-1]]).clip(0, 255))  # So that no row starts with a leap.
    assert_regions_are_pillows(encode(mirrored, quality=100, optimize=True))


def test_other_files_get_no_index():
    pixels = photograph()
    assert not index_of(encode(pixels, progressive=True))
    assert not index_of(encode(pixels, "CMYK"))
    assert not index_of(encode(pixels), "L")
    assert not index_of(encode(pixels[:16, :16]))


def test_any_damage_to_an_index_or_a_file_is_survived():
    """A store's checksums catch damage first. This is for a store that was made to do harm."""
    rng, data = np.random.default_rng(0), encode(photograph(), restart_marker_blocks=5)
    entry, refused = index_of(data), 0
    for _ in range(400):
        both = [np.frombuffer(each, np.uint8).copy() for each in (data, entry)]
        target = [both[0], both[1], both[1][: SCAN.itemsize]][rng.integers(3)]
        target[rng.integers(len(target), size=2)] = rng.choice([0, 1, 255, rng.integers(256)], 2)
        refused += 1
        with contextlib.suppress(DamageError):
            images = regions_of(both[0].tobytes(), both[1].tobytes(), (3,))
            read_windows(images, images.shapes // 3, images.shapes)
            refused -= 1
    assert 20 < refused < 400
