"""--axes, --mode and the choice of formats, for files and for stores."""

import re
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import assert_same, column, read_all, save_png

import chunkstore
from chunkstore import ChunkstoreError, UsageError
from converters import convert

RNG = np.random.default_rng(0)
BANDS = RNG.integers(0, 255, (32, 32, 5), np.uint8)


def image_of(path):
    return read_all(path)[0]["image"], chunkstore.open(path).fields["image"].axes


@pytest.mark.parametrize("suffix", ["tif", "npy"])
def test_resizing_unnamed_axes_is_an_error_whose_advice_works(source, store_path, cli, suffix):
    (tifffile.imwrite if suffix == "tif" else np.save)(source / f"a.{suffix}", BANDS)
    command = ["convert", source, store_path, "--resize", "16x16", "--filter", "nearest", "--overwrite"]
    result = cli(*command)
    assert result.status == 1 and f"a.{suffix}" in result.err
    last, stack = re.findall(r"--axes (\w+=[A-Z]+)", result.err)
    assert cli(*command, "--axes", last).err == ""
    assert_same(list(image_of(store_path)), [BANDS[1::2, 1::2], "YXC"])
    assert cli(*command, "--axes", stack).err == ""
    assert image_of(store_path)[0].shape == (32, 16, 16) and image_of(store_path)[1] == "ZYX"


@pytest.mark.parametrize(("shape", "axes"), [((32, 30, 5), None), ((32, 32, 40), None), ((6, 32, 5), "ZYX")])
def test_a_bare_stack_is_zyx_unless_it_may_end_in_bands(source, store_path, tmp_path, shape, axes):
    tifffile.imwrite(source / "a.tif", pixels := np.resize(BANDS, shape))
    convert(source, store_path)
    assert_same(list(image_of(store_path)), [pixels, axes])
    convert(source, store_path, axes="image=YXC", overwrite=True)
    assert_same(list(image_of(store_path)), [pixels, "YXC"])


def test_a_narrow_stack_of_a_store_is_resized_once_its_axes_are_sure(source, store_path, tmp_path):
    tifffile.imwrite(source / "a.tif", BANDS, metadata={"axes": "ZYX"})
    convert(source, store_path)
    convert(store_path, tmp_path / "a.h5", resize=(4, 4))
    convert(source, store_path, stored_values=True, overwrite=True)  # As earlier releases, which guessed, stored it.
    with pytest.raises(ChunkstoreError, match="--axes image=YXC"):
        convert(store_path, tmp_path / "b.h5", resize=(4, 4))
    convert(store_path, tmp_path / "b.h5", resize=(4, 4), axes="image=YXC")
    assert image_of(tmp_path / "b.h5")[0].shape == (4, 4, 5)


def test_a_narrow_stack_that_names_its_axes_is_believed(source, tmp_path, caplog):
    tifffile.imwrite(source / "a.tif", BANDS, metadata={"axes": "ZYX"})
    convert(source, tmp_path / "a.h5", resize=(16, 16))
    assert image_of(tmp_path / "a.h5")[0].shape == (32, 16, 16) and not caplog.messages


@pytest.mark.parametrize("keep_encoded", [False, True])
@pytest.mark.parametrize(("axes", "order"), [("zyx", (0, 1, 2)), ("CYX", (0, 1, 2)), ("YXC", (1, 2, 0))])
def test_axes_name_a_tiffs_own_order_unless_they_end_in_channels(source, store_path, keep_encoded, axes, order):
    planes = BANDS.T[:3].copy()
    tifffile.imwrite(source / "a.tif", planes, photometric="rgb", planarconfig="separate")
    convert(source, store_path, axes={"image": axes}, keep_encoded=keep_encoded)
    assert_same(list(image_of(store_path)), [planes.transpose(order), axes.upper()])


@pytest.mark.parametrize("route", ["files", "store", "encoded store", "kept encoded", "foreign"])
def test_channels_first_are_resized_and_made_grey_alike_from_any_source(source, store_path, tmp_path, route):
    np.save(source / "a.npy", planes := np.ascontiguousarray(BANDS[..., :3].transpose(2, 0, 1)))
    given, grey = tmp_path / "given.h5", np.asarray(Image.fromarray(BANDS[..., :3]).convert("L"))
    if route == "foreign":
        with h5py.File(given, "w") as file:
            file["image"] = planes[None]
    elif route != "files":
        convert(source, given, keep_encoded="encoded" in route)
    options = {"keep_encoded": True} if route == "kept encoded" else {"resize": 16, "filter": "nearest"}
    arguments = (source if route == "files" else given, store_path)
    with pytest.raises(ChunkstoreError, match="--axes"):
        convert(*arguments, mode="L", **options)
    convert(*arguments, mode="L", axes="image=CYX", **options)
    assert_same(list(image_of(store_path)), [grey[1::2, 1::2] if "resize" in options else grey, "YX"])


@pytest.mark.parametrize(
    ("axes", "message"),
    [("image=YX", r"\(32, 32, 5\).*2 axes"), ("imag=YXC", "finds nothing"), ("image=YYC", "different letter")],
)
def test_axes_that_do_not_fit_are_refused(source, tmp_path, axes, message):
    np.save(source / "a.npy", BANDS)
    convert(source, tmp_path / "a.h5")
    for given in (source, tmp_path / "a.h5"):
        with pytest.raises(ChunkstoreError, match=message):
            convert(given, tmp_path / "b.h5", axes=axes)


def test_a_store_is_not_resized_past_the_limit(source, tmp_path):
    np.save(source / "a.npy", BANDS[..., 0])
    convert(source, tmp_path / "a.h5")
    with pytest.raises(ChunkstoreError, match="limit for one sample"):
        convert(tmp_path / "a.h5", tmp_path / "b.h5", resize=(100_000, 100_000))


@pytest.mark.parametrize("route", ["files", "kept encoded", "store", "distributed"])
@pytest.mark.parametrize("alpha", [0, 254, 255])
def test_dropping_transparent_pixels_gets_a_note(source, tmp_path, caplog, route, alpha):
    pixels = np.dstack([BANDS[..., :3], np.full((32, 32), 255, np.uint8)])
    save_png(source / "a.png", pixels)
    pixels[3, 4, 3] = alpha
    save_png(source / "b.png", pixels)
    if route == "store":
        convert(source, source := tmp_path / "given.h5")
    with ThreadPoolExecutor(1) as threads:
        executor = threads if route == "distributed" else None
        convert(source, tmp_path / "a.zarr", mode="RGB", keep_encoded=route == "kept encoded", executor=executor)
    assert_same(read_all(tmp_path / "a.zarr")[1]["image"], BANDS[..., :3])
    assert len(caplog.messages) == (alpha < 255)
    assert alpha == 255 or re.search(r"(b\.png|sample 1).* transparent", caplog.text)


def save_pgm(path, pixels):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"P5 %d %d 4095\n" % pixels.shape[::-1] + pixels.astype(">u2").tobytes())


DEEP = RNG.integers(0, 4096, (4, 6), np.uint16)


def test_every_format_counts_beside_the_others(source, store_path, caplog):
    save_pgm(source / "a.pgm", DEEP)
    tifffile.imwrite(source / "b.BTF", DEEP, bigtiff=True)
    save_png(source / "c.png", DEEP)
    convert(source, store_path)
    assert_same([sample["image"] for sample in read_all(store_path)], [DEEP] * 3)
    assert not caplog.messages


def test_heic_beside_other_images_is_refused_by_name(source, store_path):
    (source / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    save_png(source / "b.png", DEEP)
    with pytest.raises(ChunkstoreError, match=r"a\.HEIC: it is a HEIC file.*--skip-bad"):
        convert(source, store_path)
    convert(source, store_path, skip_bad=True)
    assert column(store_path, "path") == ["b.png"]


def test_a_store_that_decodes_to_grey_cannot_keep_its_files_as_colour(source, tmp_path):
    save_png(source / "a.png", BANDS[..., :3])
    convert(source, tmp_path / "a.h5", keep_encoded=True, mode="L")
    with pytest.raises(UsageError, match="leave out --keep-encoded"):
        convert(tmp_path / "a.h5", tmp_path / "b.h5", keep_encoded=True, mode="RGB")
    convert(tmp_path / "a.h5", tmp_path / "b.h5", mode="RGB")
    assert_same(image_of(tmp_path / "b.h5")[0], np.dstack([image_of(tmp_path / "a.h5")[0]] * 3))
