"""Inverted and YCbCr files give what a viewer shows, unless they are masks or measurements."""

import io

import numpy as np
import pytest
import tifffile
from image_files import PHOTO, as_mask, converted
from PIL import Image
from samples import assert_same, lower_limit, read_all
from scans import dicom, noise, placed, save_dicom, sitk

from chunkstore import DataError, Field, Writer
from converters import convert

GREY = PHOTO[..., 0]


def save_white_is_zero(path, pixels=GREY, **options):
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, pixels, photometric="miniswhite", **options)
    return path


@pytest.mark.parametrize("pixels", [GREY, GREY > 99])
def test_white_is_zero_is_as_in_pillow_but_not_in_a_mask(tmp_path, pixels):
    file = save_white_is_zero(tmp_path / "a.tif", pixels)
    assert np.array_equal(converted(file, tmp_path), np.asarray(Image.open(file)))
    assert_same(converted(file, tmp_path, stored_values=True), pixels)
    assert_same(as_mask(file, tmp_path), pixels)


def test_inversion_is_within_the_stored_bits_and_spares_alpha_and_measurements(tmp_path):
    deep = GREY.astype(np.uint16) * 16
    assert_same(converted(save_white_is_zero(tmp_path / "a.tif", deep, bitspersample=12), tmp_path), 4095 - deep)
    file = save_white_is_zero(tmp_path / "a.tif", PHOTO[..., :2], extrasamples=["unassalpha"], planarconfig="contig")
    assert_same(converted(file, tmp_path), np.dstack([255 - GREY, PHOTO[..., 1]]))
    assert_same(converted(save_white_is_zero(tmp_path / "a.tif", GREY / 2), tmp_path), GREY / 2)


@pytest.mark.parametrize("saving", [{}, {"compression": "zlib", "tile": (16, 16)}, {"planarconfig": "separate"}])
def test_ycbcr_becomes_rgb(tmp_path, monkeypatch, saving):
    stored = Image.fromarray(PHOTO).convert("YCbCr")
    pixels = np.moveaxis(np.asarray(stored), 2, 0) if "planarconfig" in saving else np.asarray(stored)
    tifffile.imwrite(file := tmp_path / "a.tif", pixels, photometric="ycbcr", subsampling=(1, 1), **saving)
    found = converted(file, tmp_path)
    assert np.abs(found.astype(int) - np.asarray(stored.convert("RGB"))).max() <= 1
    assert_same(converted(file, tmp_path, stored_values=True), np.asarray(stored))


def test_ycbcr_follows_its_own_range_as_libtiff_does(tmp_path):
    reference = (16, 1, 235, 1, 128, 1, 240, 1, 128, 1, 240, 1)
    pixels = np.asarray(Image.fromarray(PHOTO).convert("YCbCr")).clip(16, 235)
    file = tmp_path / "a.tif"
    tifffile.imwrite(file, pixels, photometric="ycbcr", subsampling=(1, 1), compression="lzw")
    with tifffile.TiffFile(file, mode="r+") as tiff:
        tiff.pages.first.tags[532].overwrite(reference)
    assert np.abs(converted(file, tmp_path).astype(int) - np.asarray(Image.open(file).convert("RGB"))).max() <= 3


@pytest.mark.parametrize("photometric", ["miniswhite", "ycbcr"])
def test_pieces_of_a_large_tiff_are_as_the_whole(source, tmp_path, monkeypatch, photometric):
    pixels = np.tile(PHOTO, (8, 8, 1))
    saving = {"subsampling": (1, 1)} if photometric == "ycbcr" else {}
    tifffile.imwrite(
        source / "a.tif", pixels if saving else pixels[..., 0], photometric=photometric, tile=(64, 64), **saving
    )
    whole = converted(source / "a.tif", tmp_path)
    with monkeypatch.context() as patch:
        lower_limit(patch, 150_000)
        convert(source, tmp_path / "pieces.h5")
    assert_same(read_all(tmp_path / "pieces.h5")[0]["image"], whole)


def test_lab_is_refused_unless_its_numbers_are_asked_for(tmp_path):
    tifffile.imwrite(file := tmp_path / "a.tif", PHOTO, photometric="cielab")
    with pytest.raises(DataError, match=r"CIELAB.*--stored-values"):
        converted(file, tmp_path)
    assert_same(converted(file, tmp_path, stored_values=True), PHOTO)


@pytest.mark.one_backend
def test_a_writers_encoded_images_are_displayed_and_its_masks_are_not(tmp_path, store_path):
    data = save_white_is_zero(tmp_path / "a.tif").read_bytes()
    with Writer(store_path, dict.fromkeys(("image", "mask"), Field("uint8", GREY.shape, encoded=True))) as writer:
        writer.append({"image": data, "mask": data})
    assert_same(read_all(store_path), [{"image": np.asarray(Image.open(io.BytesIO(data))), "mask": GREY}])


@pytest.mark.parametrize(("dtype", "bits"), [("uint16", 12), ("uint8", 8), ("int16", 16)])
@pytest.mark.one_backend
def test_monochrome1_is_as_in_simpleitk(source, store_path, dtype, bits):
    pixels = noise((6, 8), dtype, most=200)
    for number in (1, 2):
        save_dicom(source / f"{number}.dcm", dicom(pixels, f"1.{number}", f"MONOCHROME{number}", bits, Modality="CR"))
    convert(source, store_path)
    expected = [sitk.GetArrayFromImage(sitk.ReadImage(source / f"{number}.dcm"))[0] for number in (1, 2)]
    assert not np.array_equal(*expected)
    assert_same([each["image"] for each in read_all(store_path)], expected)
    convert(source, store_path, stored_values=True, overwrite=True)
    assert_same([each["image"] for each in read_all(store_path)], [pixels] * 2)


@pytest.mark.parametrize(("modality", "is_inverted"), [("XA", True), ("CT", False), ("PT", False)])
@pytest.mark.one_backend
def test_each_slice_has_its_own_polarity_and_measurements_have_none(source, store_path, modality, is_inverted):
    volume = noise((2, 6, 8), "uint16")
    for z, pixels in enumerate(volume):
        elements = placed(z) | {"Modality": modality, "RescaleSlope": 2, "RescaleIntercept": 0}
        save_dicom(source / f"a/{z}.dcm", dicom(pixels, photometric=f"MONOCHROME{z + 1}", bits=10, **elements))
    convert(source, store_path, image="image={case}/", mask="mask={case}/")
    (sample,) = read_all(store_path)
    assert_same(sample["image"], 2 * np.stack([1023 - volume[0] if is_inverted else volume[0], volume[1]]))
    assert_same(sample["mask"], 2 * volume)


@pytest.mark.parametrize("keep_encoded", [False, True])
@pytest.mark.one_backend
def test_an_append_is_refused_only_where_polarity_would_differ(tmp_path, store_path, keep_encoded):
    inverted, plain = save_white_is_zero(tmp_path / "inverted/a.tif").parent, tmp_path / "plain"
    plain.mkdir()
    tifffile.imwrite(plain / "b.tif", GREY)
    convert(inverted, store_path, stored_values=True, keep_encoded=keep_encoded)  # As earlier releases stored it.
    convert(plain, store_path, append=True)
    with pytest.raises(DataError, match=r"a\.tif.*anew.*--overwrite.*--stored-values"):
        convert(inverted, store_path, append=True)
    convert(inverted, store_path, append=True, stored_values=True)
    assert_same([each["image"] for each in read_all(store_path)], [GREY] * 3)

    convert([plain, inverted], store_path, overwrite=True, keep_encoded=keep_encoded)
    with pytest.raises(DataError, match="leave out --stored-values"):
        convert(inverted, store_path, append=True, stored_values=True)
    convert(inverted, store_path, append=True)
    assert_same([each["image"] for each in read_all(store_path)], [GREY, ~GREY, ~GREY])


@pytest.mark.one_backend
def test_encoded_stores_that_differ_in_polarity_take_each_others_plain_files(source, tmp_path, store_path):
    tifffile.imwrite(source / "b.tif", GREY)
    convert(source, store_path, stored_values=True, keep_encoded=True)
    convert(source, tmp_path / "new.h5", keep_encoded=True)
    convert(tmp_path / "new.h5", store_path, append=True)
    data = save_white_is_zero(source / "b.tif").read_bytes()
    convert(source, tmp_path / "new.h5", keep_encoded=True, overwrite=True)
    with pytest.raises(DataError, match="anew"):
        convert(tmp_path / "new.h5", store_path, append=True)
    with Writer(store_path, mode="a") as writer, pytest.raises(DataError, match="inverted"):
        writer.append({"image": data, "path": "c.tif"})
    assert_same([each["image"] for each in read_all(store_path)], [GREY] * 2)
