"""A region of an indexed JPEG has exactly the pixels that Pillow decodes from the whole file."""

import contextlib
import functools
import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from chunkstore import DamageError, DataError
from chunkstore.core import Decoding
from chunkstore.formats import ImageFile, IndexedJpegs, index_jpeg
from chunkstore.pixels import SCAN, LazyImages, read_windows


@functools.cache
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
    return index_jpeg(data, ImageFile.of_bytes(data, Decoding(mode=mode)), Decoding(mode=mode))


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
    low, high = np.sort(rng.integers(0, shape, (2, 36, len(shape))), axis=0) + np.array([0, 1])[:, None, None]
    low[:10], high[8:15] = 0, shape
    low[15:20], high[15:20] = shape - rng.integers(1, 4, (5, len(shape))), shape
    low[20:25], high[20:25] = 0, rng.integers(1, 4, (5, len(shape)))
    images = regions_of(data, entry, whole.shape[2:])
    assert images.shapes.tolist() == [list(shape)]
    for found, start, stop in zip(read_windows(images[np.zeros(36, int)], low, high), low, high, strict=True):
        np.testing.assert_array_equal(found, whole[tuple(map(slice, start, stop))])


@pytest.mark.parametrize(
    ("optimize", "restarts"),
    [
        (False, {}),
        (True, {}),
        (False, {"restart_marker_rows": 1}),
        (True, {"restart_marker_blocks": 1}),
        (False, {"restart_marker_blocks": 7}),
    ],
)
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


def mutate(rng, data, stop):
    """A few bytes before `stop` are changed, repeated or cut out."""
    data = bytearray(data)
    for at in rng.integers(stop, size=rng.integers(1, 4)):
        length = rng.choice([0, 1, 1, 1, 1, 9])
        data[at : at + length] = [[0], [1], [255], [255, 0xD0], [], rng.bytes(1), data[at - 16 : at]][rng.integers(7)]
    return bytes(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind", [{"mode": "L"}, {"optimize": True}, {"restart_marker_blocks": 3}, {"progressive": True}], ids=str
)
def test_the_walker_survives_any_file(kind, exhaustive):
    """Each file is refused, or gets an index by which its regions are those of a whole decode."""
    rng, sound, accepted = np.random.default_rng(0), encode(photograph(75, 141, 25), **kind), 0
    assert index_of(sound) or "progressive" in kind
    for _ in range(20_000 if exhaustive else 80):
        data = mutate(rng, sound, rng.choice([sound.index(b"\xff\xda") + 30, len(sound)]))
        stray = data[:-2] + b"\1\2\3" + data[-2:]  # After these, the decoder asks the walker whether the scan is whole.
        with contextlib.suppress(DataError):
            ImageFile.of_bytes(stray, Decoding()).pixels()
        with contextlib.suppress(DataError):
            whole, entry = ImageFile.of_bytes(data, Decoding()).pixels(), index_of(data)
            accepted += 1
            if entry:
                images = regions_of(data, entry, whole.shape[2:])
                low = rng.integers(images.shapes)
                (found,) = read_windows(images, low, images.shapes)
                np.testing.assert_array_equal(found, whole[tuple(slice(first, None) for first in low[0])])
    assert accepted > 10


@pytest.mark.parametrize(
    "kind", [{"mode": "L"}, {"subsampling": 0, "optimize": True}, {"restart_marker_blocks": 5}], ids=str
)
def test_any_damage_to_an_index_or_a_file_is_survived(kind, exhaustive):
    """A store's checksums catch damage first. This is for a store that was made to do harm."""
    rng, data, count = np.random.default_rng(0), encode(photograph(), **kind), 20_000 if exhaustive else 150
    entry, refused = index_of(data), 0
    for _ in range(count):
        both = [np.frombuffer(each, np.uint8).copy() for each in (data, entry)]
        target = [both[0], both[1], both[1][: SCAN.itemsize]][rng.integers(3)]
        target[rng.integers(len(target), size=2)] = rng.choice([0, 1, 255, rng.integers(256)], 2)
        refused += 1
        with contextlib.suppress(DamageError):
            images = regions_of(both[0].tobytes(), both[1].tobytes(), (3,))
            low = rng.integers(images.shapes)
            read_windows(images, low, rng.integers(low, images.shapes) + 1)
            refused -= 1
    assert count / 20 < refused < count
