"""Image files become exactly what an independent decoder gives."""

import ast
import gc
import itertools
import logging
import struct
import zlib
from collections import defaultdict

import imagecodecs
import numpy as np
import png
import pytest
import tifffile
from image_files import PHOTO, RNG, as_mask, assert_converts, assert_decodes, converted, write_file
from PIL import Image, ImageOps
from samples import assert_same, read_all, save_png

import chunkstore
from chunkstore import ChunkstoreError
from chunkstore.formats.npy import NpyDecoder
from converters import convert


def by_pypng(file):
    width, height, rows, info = png.Reader(bytes=file.read_bytes()).read()
    stored = np.array([list(row) for row in rows], np.uint16 if info["bitdepth"] == 16 else np.uint8).reshape(
        height, width, -1
    )
    if not info["greyscale"] and info["planes"] == 1:
        return np.array(info["palette"], np.uint8)[stored[..., 0]], stored
    top = np.iinfo(stored.dtype).max
    pixels = stored * (top // (2 ** info["bitdepth"] - 1))
    if "transparent" in info:
        opaque = (stored != info["transparent"]).any(axis=-1, keepdims=True)
        pixels = np.concatenate([pixels, opaque.astype(stored.dtype) * top], axis=-1)
    return pixels, stored


def without_lone_channel(pixels):
    return pixels[..., 0] if pixels.shape[-1] == 1 else pixels


def test_all_of_pngsuite_as_images_and_as_masks(shared, tmp_path, capfd, caplog, exhaustive):
    files = sorted((shared / "pngsuite").glob("*.png"))
    assert len(files) == 161
    decoded = {file: list(map(without_lone_channel, by_pypng(file))) for file in files}
    assert_converts({file: pixels for file, (pixels, _) in decoded.items()}, tmp_path)
    masks = defaultdict(dict)  # Each is its own image too, so they are grouped by that image's channels.
    for file, (pixels, stored) in decoded.items():
        if file.name.startswith(("bas", "t")):
            masks[pixels.shape[2:], stored.ndim == 3][file] = stored
    for (_, has_channels), expected in masks.items():
        assert_decodes(expected, indices=True)
        if exhaustive:
            assert_converts(expected, tmp_path, image="image={n}.png", mask="mask={n}.png", stored_values=has_channels)
    assert not capfd.readouterr().err and "PNG warning" not in caplog.text
    assert not logging.getLogger("imagecodecs").filters


def test_all_the_tiff_variants(shared, tmp_path, exhaustive):
    files = sorted((shared / "tiff").glob("*.tif"))
    assert len(files) == 27
    found = {}
    for file in files:
        if file.stem in ("shapes_multi_color", "shapes_multi_size"):
            with pytest.raises(ChunkstoreError, match=f"{file.name}.*pages cannot form one array"):
                converted(file, tmp_path)
            continue
        with tifffile.TiffFile(file) as tiff:
            expected, page = tiff.asarray(), tiff.pages.first
            if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
                expected = np.moveaxis(page.colormap[:, expected], 0, -1)
        if "planar" in file.stem:
            expected = np.moveaxis(expected, 0, -1)
        if file.stem == "poppies":
            assert_same(converted(file, tmp_path, no_exif=True), expected)
            expected = np.rot90(expected, -1)
        found[file] = expected
    assert_decodes(found, as_displayed=True)
    if exhaustive:
        assert_converts(found, tmp_path)


def test_all_the_exif_orientations(shared, tmp_path, exhaustive):
    files = sorted((shared / "exif").glob("*.jpg"))
    assert len(files) == 18
    files = files if exhaustive else files[:9]  # The others are the same orientations of another photograph.
    upright = {file: np.asarray(ImageOps.exif_transpose(Image.open(file))) for file in files}
    assert_decodes(upright)
    assert_converts(upright if exhaustive else {files[6]: upright[files[6]]}, tmp_path)
    assert_same(converted(files[6], tmp_path, no_exif=True), np.asarray(Image.open(files[6])))


def test_stacks_keep_their_axes(shared, tmp_path):
    for name, axes in (
        ("nuclei/img3d.tif", "ZYX"),
        ("tiff/4D-series.ome.tif", "TZYX"),
        ("tiff/shapes_tiled_multi.tif", "ZYXC"),
    ):
        assert_same(converted(shared / name, tmp_path), tifffile.imread(shared / name))
        assert chunkstore.open(tmp_path / "alone.h5").fields["image"].axes == axes


@pytest.mark.parametrize("shape", [(2, 2), (2, 2, 2), (2, 2, 3), (2, 2, 4)])
@pytest.mark.one_backend
def test_16_bit_png_is_stored_bit_for_bit(source, store_path, shape):
    pixels = np.resize(np.uint16([0, 255, 256, 65535, 4660]), shape)
    save_png(source / "a.png", pixels)
    convert(source, store_path)
    assert_same(read_all(store_path)[0]["image"], pixels)


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
def test_a_palette_gives_colours_in_an_image_and_indices_in_a_mask(tmp_path, suffix):
    indices, palette = np.uint8([[0, 1], [2, 255]]), RNG.integers(0, 255, (256, 3), np.uint8)
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    image.save(tmp_path / f"a.{suffix}", optimize=False)
    assert_same(as_mask(tmp_path / f"a.{suffix}", tmp_path), indices)
    colours = converted(tmp_path / f"a.{suffix}", tmp_path)
    assert np.array_equal(colours >> 8 if suffix == "tif" else colours, palette[indices])


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_no_frame_of_an_animation_is_dropped(tmp_path, suffix):
    frames = np.stack([np.full((8, 8, 3), (50 * number, 9, 200), np.uint8) for number in range(3)])
    first, *rest = map(Image.fromarray, frames)
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=rest, lossless=True)
    assert_same(np.ascontiguousarray(converted(tmp_path / f"a.{suffix}", tmp_path)[..., :3]), frames)
    assert chunkstore.open(tmp_path / "alone.h5").fields["image"].axes == "TYXC"


@pytest.mark.parametrize("dtype", [">u2", "int64", "float16", "bool"])
def test_npy_files_keep_their_values(tmp_path, dtype):
    np.save(tmp_path / "a.npy", np.asfortranarray(PHOTO.astype(dtype)))
    assert_same(converted(tmp_path / "a.npy", tmp_path), PHOTO.astype(np.dtype(dtype).name))


@pytest.mark.filterwarnings("ignore:.*Python 2")
@pytest.mark.parametrize(
    "header",
    [
        b"{'descr': '<u2', 'fortran_order': False, 'shape': (2L, 3L), }",
        b'{"shape":(2,3,),"fortran_order":True,"descr":">u2"}',
        b"{ 'descr' : 'uint16' , 'fortran_order' : False , 'shape' : ( 6, ) }",
    ],
)
def test_npy_headers_as_other_tools_write_them(tmp_path, header):
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(range(12)))
    assert_same(converted(tmp_path / "a.npy", tmp_path), np.load(tmp_path / "a.npy").astype(np.uint16))


def test_npy_files_are_read_while_other_code_uses_the_parser(source):
    """A collection lets another thread in at any point. Here it stands for that thread."""

    def parse(phase, details):
        ast.parse("1")

    np.save(source / "a.npy", PHOTO)
    thresholds = gc.get_threshold()
    gc.set_threshold(1)
    gc.callbacks.append(parse)
    try:
        with (source / "a.npy").open("rb") as file:
            pixels = NpyDecoder(file, indices=False).pixels()
    finally:
        gc.callbacks.remove(parse)
        gc.set_threshold(*thresholds)
    assert_same(pixels, PHOTO)


@pytest.mark.parametrize("fault", [SystemError, MemoryError, ImportError])
def test_a_sound_file_is_not_skipped_for_a_fault_of_the_program(source, tmp_path, monkeypatch, fault):
    def fail(self):
        raise fault("not the file's fault")

    np.save(source / "a.npy", PHOTO)
    Image.fromarray(PHOTO).save(source / "b.png")
    monkeypatch.setattr(NpyDecoder, "pixels", fail)
    with pytest.raises(fault):
        convert(source, tmp_path / "store.h5", skip_bad=True)
    assert not (tmp_path / "store.h5").exists()


@pytest.mark.one_backend
def test_nothing_is_ever_unpickled(source, store_path):
    class Payload:
        def __reduce__(self):
            return open, (str(source / "opened"), "w")

    np.save(source / "a.npy", np.array([Payload()]), allow_pickle=True)
    with pytest.raises(ChunkstoreError, match=r"a\.npy.*pickled"):
        convert(source, store_path)
    assert not (source / "opened").exists()


def test_12_bit_jpeg_is_uint16(tmp_path):
    (tmp_path / "a.jpg").write_bytes(
        imagecodecs.jpeg8_encode(PHOTO.astype(np.uint16) * 16, 98, bitspersample=12, subsampling="444")
    )
    pixels = converted(tmp_path / "a.jpg", tmp_path)
    assert pixels.dtype == np.uint16 and np.abs(pixels - PHOTO * 16.0).mean() < 16


@pytest.mark.one_backend
def test_grey_and_cmyk_jpegs_among_rgb_become_rgb_with_notes(source, store_path, caplog):
    inks = Image.fromarray(np.dstack([PHOTO, PHOTO[..., 1] // 2])).tobytes()
    images = [Image.frombytes("CMYK", (64, 48), inks), Image.fromarray(PHOTO[..., 0]), Image.fromarray(PHOTO)]
    for number, image in enumerate(images):
        image.save(source / f"{number}.jpg")
    images[0].save(source / "3.tif")
    for keep_encoded in (False, True):
        convert(source, store_path, keep_encoded=keep_encoded, overwrite=True)
        for sample in read_all(store_path):
            assert (
                np.abs(sample["image"] - np.asarray(Image.open(source / sample["path"]).convert("RGB"), int)).max() <= 1
            )
    assert "CMYK" in caplog.text and "grey among RGB" in caplog.text


def test_padding_between_jpeg_markers_is_harmless(tmp_path):
    expected = {}
    for progressive, marker in itertools.product((False, True), (b"\xff\xdb", b"\xff\xda", b"\xff\xd9")):
        Image.fromarray(PHOTO).save(clean := tmp_path / "clean.jpg", progressive=progressive)
        before, _, after = clean.read_bytes().rpartition(marker)
        padded = before + bytes(40) + marker + after + b"trailer"
        expected[write_file(tmp_path / f"{progressive} {marker.hex()}.jpg", padded)] = np.asarray(Image.open(clean))
    assert_converts(expected, tmp_path)


def test_a_file_is_known_by_its_content(tmp_path):
    for format in ("PNG", "BMP", "WEBP", "TIFF", "PPM"):
        Image.fromarray(PHOTO).save(tmp_path / f"{format}.jpg", format, lossless=True)
    assert_converts(dict.fromkeys(tmp_path.glob("*.jpg"), PHOTO), tmp_path)


@pytest.mark.parametrize(
    ("suffix", "kept"),
    [("jpg", 0), ("png", 0.02), *((suffix, 0.9) for suffix in ("jpg", "png", "tif", "bmp", "webp", "gif", "npy"))],
)
def test_a_cut_file_is_refused_by_name(source, tmp_path, cli, suffix, kept):
    file = source / f"cut.{suffix}"
    np.save(file, PHOTO) if suffix == "npy" else Image.fromarray(PHOTO).save(file)
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept)])
    result = cli("convert", source, tmp_path / "store.h5", "--keep-encoded")
    assert result.status == 1 and file.name in result.err and len(result.err.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_tiff_pages_are_all_kept_or_the_file_is_refused(tmp_path):
    pages = RNG.integers(0, 4096, (5, 16, 16), np.uint16)
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for page in pages:
            tiff.write(page)
    assert_same(converted(tmp_path / "a.tif", tmp_path), pages)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        cut = tiff.pages[3].offset
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:cut])
    with pytest.raises(ChunkstoreError, match="cut short after page 3"):
        converted(tmp_path / "a.tif", tmp_path)


def test_a_hyperstacks_channels_go_last(tmp_path):
    stack = RNG.integers(0, 4096, (3, 2, 16, 17), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    assert_same(converted(tmp_path / "a.tif", tmp_path), stack.transpose(0, 2, 3, 1))


@pytest.mark.one_backend
def test_an_image_over_the_limit_is_refused_from_its_header(source, store_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 40_000, 40_000, 16, 0, 0, 0, 0)
    (source / "huge.png").write_bytes(
        png.signature + struct.pack(">I17sII4s", 13, header, zlib.crc32(header), 0, b"IDAT")
    )
    with pytest.raises(ChunkstoreError, match=r"huge\.png.*3\.0 GiB.*limit.*2\.0 GiB"):
        convert(source, store_path)


@pytest.mark.parametrize(
    ("second", "message", "option", "expected"),
    [
        (
            np.uint16([[300]]),
            r"a\.png is uint8 but .*b\.png is uint16.*--dtype image=uint16",
            {"dtype": "image=uint16"},
            [[[7]], [[300]]],
        ),
        (
            np.uint8([[[1, 2, 3, 4]]]),
            r"a\.png has no alpha but .*b\.png has alpha.*--mode RGB",
            {"mode": "RGB"},
            [[[[7, 7, 7]]], [[[1, 2, 3]]]],
        ),
    ],
)
@pytest.mark.one_backend
def test_mixed_images_are_an_error_that_names_the_way_out(source, store_path, second, message, option, expected):
    save_png(source / "a.png", np.uint8([[7]]))
    save_png(source / "b.png", second)
    with pytest.raises(ChunkstoreError, match=message):
        convert(source, store_path)
    convert(source, store_path, **option)
    assert chunkstore.open(store_path)[:]["image"].tolist() == expected


@pytest.mark.one_backend
def test_a_volume_among_flat_images_is_an_error(source, store_path):
    np.save(source / "a.npy", np.zeros((8, 8)))
    np.save(source / "b.npy", np.zeros((8, 8, 8)))
    with pytest.raises(ChunkstoreError, match=r"a\.npy is \(8, 8\).*b\.npy is \(8, 8, 8\)"):
        convert(source, store_path)


@pytest.mark.one_backend
def test_a_dtype_never_rescales_or_wraps(source, store_path):
    save_png(source / "a.png", np.uint16([[255, 256]]))
    with pytest.raises(ChunkstoreError, match=r"a\.png: 256 does not fit uint8"):
        convert(source, store_path, dtype={"image": "uint8"})


def test_a_mode_keeps_the_bit_depth(tmp_path):
    save_png(tmp_path / "a.png", PHOTO)
    assert_same(converted(tmp_path / "a.png", tmp_path, mode="L"), np.asarray(Image.fromarray(PHOTO).convert("L")))
    save_png(tmp_path / "a.png", np.uint16([[1000, 65535]]))
    assert_same(converted(tmp_path / "a.png", tmp_path, mode="RGB"), np.uint16([[[1000] * 3, [65535] * 3]]))


@pytest.mark.parametrize("filter", ["lanczos", "bicubic", "bilinear", "nearest"])
@pytest.mark.parametrize("dtype", ["uint16", "int32"])
@pytest.mark.one_backend
def test_each_filter_matches_pillows(source, store_path, filter, dtype):
    pixels = RNG.integers(20_000, 40_000, (50, 70)).astype(dtype)
    tifffile.imwrite(source / "a.tif", pixels)
    convert(source, store_path, resize=20, filter=filter)
    expected = np.asarray(Image.fromarray(pixels.astype("float32")).resize((28, 20), Image.Resampling[filter.upper()]))
    (sample,) = read_all(store_path)
    assert sample["image"].dtype == dtype and np.abs(sample["image"] - expected).max() <= 1.5
    assert sample["original_size"].tolist() == [50, 70]
