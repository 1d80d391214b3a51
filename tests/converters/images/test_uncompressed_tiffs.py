"""Uncompressed TIFFs are mostly copied without being parsed. They must give what tifffile and Pillow give."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from samples import assert_same, plain_samples

from chunkstore import DataError
from converters import convert
from converters.checkpoint import Checkpoint

FRAMES = np.random.default_rng(0).integers(0, 4096, (3, 120, 150), np.uint16)
COLOURS = np.random.default_rng(0).integers(0, 256, (3, 120, 150, 3), np.uint8)


def images_of(path):
    return [sample["image"] for sample in plain_samples(path)]


@pytest.mark.parametrize(
    ("pixels", "saving", "options", "expected"),
    [
        (FRAMES, {}, {"compression": "zstd"}, FRAMES),
        (FRAMES, {"byteorder": ">"}, {}, FRAMES),
        (FRAMES, {"photometric": "miniswhite"}, {}, ~FRAMES),
        (FRAMES, {"extratags": [(274, "H", 1, 3)]}, {}, FRAMES[:, ::-1, ::-1]),
        (FRAMES, {}, {"dtype": "image=int16"}, FRAMES.astype(np.int16)),
        (FRAMES, {}, {"mode": "RGB"}, FRAMES[..., None].repeat(3, -1)),
        (FRAMES, {}, {"resize": (40, 50), "filter": "nearest"}, FRAMES[:, 1::3, 1::3]),
        (FRAMES, {"tile": (16, 16)}, {}, FRAMES),
        (COLOURS, {}, {}, COLOURS),
        (COLOURS.transpose(0, 3, 1, 2), {"photometric": "rgb", "planarconfig": "separate"}, {}, COLOURS),
        (np.stack([FRAMES] * 2), {"imagej": True, "metadata": {"axes": "ZYX"}}, {}, [FRAMES] * 2),
    ],
)
def test_pixels_are_those_that_were_saved(source, store_path, pixels, saving, options, expected):
    for number, image in enumerate(pixels):
        tifffile.imwrite(source / f"{number}.tif", image, **saving)
    convert(source, store_path, **options)
    assert_same(images_of(store_path), list(expected))


def test_files_of_one_size_keep_their_own_tags(source, store_path):
    """Pillow writes the tags before the pixels, and libtiff after them."""
    paths = [source / f"{number}.tif" for number in range(4)]
    for path, orientation in zip(paths, (1, 3, 1, 3), strict=True):
        options = {"compression": "raw", "tiffinfo": {274: orientation}}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("PIL.TiffImagePlugin.WRITE_LIBTIFF", path in paths[2:])
            Image.fromarray(COLOURS[0, ..., 0]).save(path, **options)
    convert(source, store_path)
    assert_same(images_of(store_path), [np.asarray(ImageOps.exif_transpose(Image.open(path))) for path in paths])


def test_grey_frames_among_colour_ones_are_repeated(source, store_path):
    tifffile.imwrite(source / "a.tif", COLOURS[0])
    tifffile.imwrite(source / "b.tif", COLOURS[1, ..., 0])
    convert(source, store_path)
    assert_same(images_of(store_path), [COLOURS[0], COLOURS[1][..., [0, 0, 0]]])


def test_a_frame_that_is_cut_short_is_refused(source, store_path):
    for number, frame in enumerate(FRAMES):
        tifffile.imwrite(source / f"{number}.tif", frame)
    (source / "1.tif").write_bytes((source / "1.tif").read_bytes()[:-2])
    with pytest.raises(DataError, match=r"1\.tif: it cannot be decoded"):
        convert(source, store_path)


def test_a_file_that_is_replaced_after_its_header_was_read_is_parsed_again(source, store_path, monkeypatch):
    tifffile.imwrite(source / "a.tif", FRAMES[0])
    record = Checkpoint.record  # It is first called once the plan is made.

    def replace_file(checkpoint):
        tifffile.imwrite(source / "a.tif", FRAMES[1], byteorder=">")
        return record(checkpoint)

    monkeypatch.setattr(Checkpoint, "record", replace_file)
    convert(source, store_path)
    assert_same(images_of(store_path), [FRAMES[1]])
