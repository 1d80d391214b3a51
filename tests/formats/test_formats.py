"""Orientation wherever a file may keep it, TIFFs with further pages, and formats that other readers change."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from image_files import PHOTO, RNG, assert_converts, converted, converted_together, exif, write_file
from PIL import Image, ImageOps, PngImagePlugin
from samples import assert_same, read_all

from chunkstore import ChunkstoreError
from chunkstore.core import Decoding
from chunkstore.formats import ImageFile
from converters import convert

XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="8"/></x:xmpmeta>'


def saved(format, **options):
    file = io.BytesIO()
    Image.fromarray(PHOTO).save(file, format, **options)
    return file.getvalue()


def with_segments(*contents):
    data = saved("JPEG")
    return data[:2] + b"".join(b"\xff\xe1" + struct.pack(">H", len(each) + 2) + each for each in contents) + data[2:]


def after_pixels(kind, content):
    data = saved("PNG")
    chunk = struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
    return data[:-12] + chunk + data[-12:]


def with_text(key, text):
    info = PngImagePlugin.PngInfo()
    info.add_itxt(key, text, zip=True)
    return saved("PNG", pnginfo=info)


ORIENTED = {
    "first of two.jpg": lambda: with_segments(exif(6), exif(1)),
    "split.jpg": lambda: with_segments(exif(6)[:16], b"Exif\0\0" + exif(6)[16:]),
    "xmp.jpg": lambda: saved("JPEG", xmp=XMP),
    "exif over xmp.jpg": lambda: saved("JPEG", xmp=XMP, exif=exif(3)),
    "before.png": lambda: saved("PNG", exif=exif(5)),
    "after.png": lambda: after_pixels(b"eXIf", exif(6)[6:]),
    "profile.png": lambda: with_text("Raw profile type exif", f"\nexif\n{len(exif(7))}\n{exif(7).hex()}\n"),
    "xmp.png": lambda: with_text("XML:com.adobe.xmp", XMP.decode()),
    "exif.webp": lambda: saved("WEBP", exif=exif(6)),
    "xmp.webp": lambda: saved("WEBP", xmp=XMP),
    "xmp.tif": lambda: saved("TIFF", tiffinfo={700: XMP}),
    "avif.jpg": lambda: saved("AVIF", exif=exif(6), speed=10),
}


def test_orientation_is_found_where_pillow_finds_it(tmp_path):
    files = [write_file(tmp_path / name, make()) for name, make in ORIENTED.items()]
    upright = {file: np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file.read_bytes())))) for file in files}
    assert_converts(upright, tmp_path)
    as_stored = converted_together(files, tmp_path, no_exif=True)
    assert not [file.name for file in files if np.array_equal(upright[file], as_stored[file.name])]


@pytest.mark.parametrize("name", ["rasterio/cogeo.tif", "cmu-slide/cmu-1-small-region.svs"])
def test_real_pyramids_give_their_full_size_image(shared, name):
    with (shared / "volumes/pyramids" / name).open("rb") as file:
        image = ImageFile(file, Decoding())
        assert_same(image.pixels(), tifffile.imread(file.name, key=0))
    assert image.axes == "YXC" and "overviews" in image.notes[0]


GREY, STACK = PHOTO[..., 0], np.stack([PHOTO[..., 0]] * 5)
BARE = {"metadata": None}
PAGES = {
    "overviews": (GREY, [(GREY, BARE), (GREY[::2, ::2], BARE | {"subfiletype": 1})]),
    "thumbnail first": (PHOTO, [(PHOTO[::5, ::5], {"subfiletype": 1}), (PHOTO, {})]),
    "image under its thumbnail": (GREY, [(PHOTO[::5, ::5], BARE | {"subfiletype": 1, "subifds": 1}), (GREY, BARE)]),
    "named thumbnail": (STACK, [(STACK, {}), (PHOTO[::5, ::5], {"metadata": {"name": "thumbnail"}})]),
    "mask": (PHOTO, [(PHOTO, BARE), (GREY > 99, BARE | {"subfiletype": 4, "photometric": "mask"})]),
    "tiled levels": (GREY, [(GREY, BARE | {"tile": (16, 16)}), (GREY[::2, ::2], BARE | {"tile": (16, 16)})]),
    "levels under a stack": (STACK, [(STACK, {"subifds": 1}), (STACK[:, ::2, ::2], {"subfiletype": 1})]),
}


@pytest.mark.parametrize("kind", PAGES)
def test_a_tiffs_further_pages_are_left_out_with_a_note(tmp_path, caplog, kind):
    expected, pages = PAGES[kind]
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for pixels, options in pages:
            tiff.write(pixels, **options)
    assert_same(converted(tmp_path / "a.tif", tmp_path), expected)
    assert "a.tif) carry overviews" in caplog.text


def decoded(data):
    return ImageFile.of_bytes(data, Decoding()).pixels()


@pytest.mark.parametrize("top", [100, 255, 4095, 65535])
@pytest.mark.parametrize("kind", [2, 3, 5, 6])
def test_pgm_and_ppm_keep_their_stored_values(kind, top):
    pixels = RNG.integers(0, top + 1, (5, 7, 3) if kind in (3, 6) else (5, 7), np.uint8 if top < 256 else np.uint16)
    binary = pixels.astype(pixels.dtype.newbyteorder(">")).tobytes()
    data = b"P%d\n# 1 scanner\n7 5\n%d\n" % (kind, top)
    body = binary if kind > 3 else " ".join(map(str, pixels.flat)).encode()
    assert_same(decoded(data + body), pixels)
    assert_same(decoded(data.replace(b"\n", b"\r\n") + body), pixels)
    with pytest.raises(ChunkstoreError, match="cut short"):
        decoded(data + body[:-8])
    with pytest.raises(ChunkstoreError, match="cannot be decoded"):
        decoded((data + body + b"\n") * 2)


@pytest.mark.parametrize("bits", [8, 10, 12])
@pytest.mark.parametrize("shape", [(16, 24), (16, 24, 3), (16, 24, 4), (2, 16, 24, 3)])
def test_avif_keeps_its_stored_values(shape, bits):
    pixels = RNG.integers(0, 2**bits, shape, np.uint8 if bits == 8 else np.uint16)
    data = imagecodecs.avif_encode(pixels, level=100, bitspersample=bits, speed=10)
    assert_same(decoded(data), pixels)
    with pytest.raises(ChunkstoreError, match="cannot be decoded"):
        decoded(data[:-100])


@pytest.mark.parametrize("brands", [b"heic\0\0\0\0mif1heic", b"mif1\0\0\0\0mif1heix"])
def test_heic_is_refused_by_name(brands):
    with pytest.raises(ChunkstoreError, match="HEIC"):
        decoded(b"\0\0\0\x18ftyp" + brands)


def test_an_interlaced_png_decodes_like_its_plain_twin_and_logs_nothing(shared, caplog):
    for path in sorted((shared / "pngsuite").glob("basi*.png")):
        assert_same(decoded(path.read_bytes()), decoded(path.with_name(f"basn{path.name[4:]}").read_bytes()))
    assert path and not caplog.records


def test_a_damaged_interlaced_png_is_refused(shared):
    data = (shared / "pngsuite/basi2c16.png").read_bytes()
    for damaged in (data[:-40], data[:-40] + bytes([data[-40] ^ 1]) + data[-39:]):
        with pytest.raises(ChunkstoreError, match="cannot be decoded"):
            decoded(damaged)


@pytest.mark.one_backend
def test_a_store_whose_shape_was_fixed_without_a_tag_gives_what_it_gave(source, store_path, monkeypatch):
    (source / "a.png").write_bytes(ORIENTED["after.png"]())
    with monkeypatch.context() as patch:
        patch.setattr("chunkstore.formats.png.orientation_in", lambda info: 1)
        convert(source, store_path, keep_encoded=True)
    assert_same(read_all(store_path)[0]["image"], PHOTO)
