"""A JPEG with whole pixels gives Pillow's, whatever its quirks. A cut or damaged one is refused."""

import io
import itertools

import numpy as np
import pytest
import simplejpeg
from image_files import PHOTO, assert_converts, exif, write_file
from PIL import Image, ImageOps

from chunkstore.core import DataError, Decoding
from chunkstore.formats import ImageFile

KINDS = {
    "baseline": {},
    "grey": {"mode": "L"},
    "turned": {"exif": exif(6), "subsampling": 1},
    "restarts": {"restart_marker_rows": 1, "subsampling": 0, "optimize": True},
    "progressive": {"progressive": True},
    "progressive with restarts": {"progressive": True, "restart_marker_rows": 2},
}


def jpeg(mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(PHOTO[:45, :61]).convert(mode).save(file, "JPEG", quality=90, **options)
    return file.getvalue()


def by_pillow(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


def patched(data, marker, offset, new):
    at = data.index(marker) + offset
    return data[:at] + new + data[at + len(new) :]


def with_stray_bytes(data, stray=b"written by a camera" * 3):
    return data[:-2] + stray + data[-2:]


def test_stray_bytes_before_the_end_marker_are_harmless(tmp_path, capfd):
    strays, expected = [b"\x12\x34" * 20, b"\0\0note\0" * 9, b"stale buffer \xff\xc4 of a camera"], {}
    for kind, (number, stray) in itertools.product(KINDS, enumerate(strays)):
        data = jpeg(**KINDS[kind])
        expected[write_file(tmp_path / f"{kind} {number}.jpg", with_stray_bytes(data, stray))] = by_pillow(data)
    assert_converts(expected, tmp_path)
    assert not capfd.readouterr().err


ADOBE = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x07"
QUIRKS = {
    "spectral end": lambda data: patched(data, b"\xff\xda", 12, b"\0"),
    "approximation": lambda data: patched(data, b"\xff\xda", 13, b"\x01"),
    "JFIF version": lambda data: patched(data, b"JFIF\0", 5, b"\2"),
    "Adobe transform": lambda data: data[:2] + ADOBE + data[20:],
    "no Huffman tables": lambda data: data[: data.index(b"\xff\xc4")] + data[data.index(b"\xff\xda") :],
}


def assert_as_in_pillow(files, tmp_path):
    assert_converts(
        {write_file(tmp_path / f"{name}.jpg", data): by_pillow(data) for name, data in files.items()}, tmp_path
    )


def test_odd_headers_give_pillows_pixels(tmp_path):
    files = {name: quirk(jpeg()) for name, quirk in QUIRKS.items()}
    assert_as_in_pillow(
        files | {f"{name} and strays": with_stray_bytes(data) for name, data in files.items()}, tmp_path
    )


def test_rare_subsampling_gives_pillows_pixels(tmp_path):
    file = io.BytesIO()
    Image.fromarray(PHOTO[:32, :32]).save(file, "JPEG")  # Four units of six blocks, whichever way they lie.
    files = {each: patched(file.getvalue(), b"\xff\xc0", 11, bytes.fromhex(each)) for each in ("41", "14")}
    assert_as_in_pillow(files, tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_scan_is_refused_even_with_an_end_marker(kind):
    data = jpeg(**KINDS[kind])
    for cut in (data[:-30], data[:-30] + data[-2:], patched(data, b"\xff\xda", 12, b"\0")[:-30] + data[-2:]):
        with pytest.raises(DataError, match="cannot be decoded"):
            ImageFile.of_bytes(cut, Decoding()).pixels()


@pytest.mark.parametrize("kind", ["baseline", "grey", "progressive"])
def test_damage_that_leaves_bytes_over_is_told_from_stray_bytes(kind):
    """JPEG has no checksum, so now and then damage makes a scan that is whole in every way."""
    rng, data, refused = np.random.default_rng(1), jpeg(**KINDS[kind]), []
    for at in rng.integers(data.rindex(b"\xff\xda") + 14, len(data) - 30, 80):
        damaged = data[:at] + rng.integers(0, 255, 20, np.uint8).tobytes() + data[at + at % 2 * 20 :]
        if "extraneous bytes" in fault(simplejpeg.decode_jpeg, damaged):
            refused.append("extraneous bytes" in fault(ImageFile.of_bytes(damaged, Decoding()).pixels))
    assert len(refused) > 10 and np.mean(refused) > (0.8 if kind == "progressive" else 0.95)


def fault(decode, *arguments):
    try:
        decode(*arguments)
    except (ValueError, DataError) as error:
        return str(error)
    return ""


def test_a_scan_that_lost_its_marker_is_not_taken_for_padding():
    before, _, after = jpeg(progressive=True).rpartition(b"\xff\xda")
    with pytest.raises(DataError, match="scans is missing"):
        ImageFile.of_bytes(before + b"??" + after, Decoding()).pixels()
