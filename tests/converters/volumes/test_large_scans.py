"""A scan over the limit converts piece by piece, to what it gives whole. The limit is lowered, to keep files small."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from samples import assert_same, column, lower_limit, manifest_of, plain_samples, save_images
from scans import AFFINE, noise, save_nifti, save_series

from chunkstore import ChunkstoreError
from chunkstore.formats import raw
from converters import convert

SHAPE = (40, 50, 60)
PAIRED = {"image": "image={case}_0.nii.gz", "mask": "mask={case}_mask.nii.gz"}
STACKED = PAIRED | {"image": "image={case}_{channel}.nii.gz", "stack": "channel=0,1"}


@pytest.fixture
def scans(source):
    for channel in (0, 1):
        save_nifti(source / f"a_{channel}.nii.gz", noise(SHAPE, seed=channel))
    save_nifti(source / "a_mask.nii.gz", noise(SHAPE, "uint8", most=4))
    return source


def assert_as_whole(source, store, monkeypatch, **options):
    convert(source, whole := store.with_stem("whole"), **options)
    lower_limit(monkeypatch, 150_000)  # The image is over it, and its mask is not.
    monkeypatch.setattr("chunkstore.core.pieces.PIECE_BYTES", 50_000)
    convert(source, store, **options)
    assert_same(plain_samples(store), plain_samples(whole))


@pytest.mark.parametrize(
    "options",
    [
        PAIRED,
        PAIRED | {"orient": "SLP", "dtype": "image=float32"},
        PAIRED | {"spacing": "1,0.75,0.5"},
        PAIRED | {"spacing": "8,3,2", "orient": "RAS"},
        STACKED | {"orient": "RAS", "tile": "1,64,64", "skip_bad": True},
    ],
    ids=["plain", "turned", "finer", "coarser", "stacked"],
)
def test_pieces_give_what_the_whole_gives(scans, tmp_path, monkeypatch, options):
    assert_as_whole(scans, tmp_path / "store.h5", monkeypatch, **options)


def test_pieces_are_shared_out_among_workers(scans, tmp_path, monkeypatch):
    monkeypatch.setattr("chunkstore.storage.grid.SHARD_BYTES", 128 * 1024)
    with ThreadPoolExecutor(2) as pool:
        assert_as_whole(scans, tmp_path / "store.zarr", monkeypatch, **PAIRED, orient="RAS", executor=pool)


def test_a_dicom_series(source, tmp_path, monkeypatch):
    save_series(source / "ct", volume := noise(SHAPE))
    lower_limit(monkeypatch, 150_000)
    convert(source, tmp_path / "store.h5")
    assert_same(plain_samples(tmp_path / "store.h5")[0]["image"], volume)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"spacing": "4,0.75,0.5"}], ids=["as-is", "resampled-to-under-the-limit"])
def test_a_scan_and_its_mask_convert_in_a_fraction_of_their_size(scans, tmp_path, monkeypatch, options):
    convert(scans, tmp_path / "warm.h5", **PAIRED, **options, compression="lz4")  # Imports would count too.
    mask = np.zeros((256, 256, 256), np.uint8)
    save_nifti(scans / "a_0.nii.gz", mask.astype(np.int16))
    save_nifti(scans / "a_mask.nii.gz", mask)
    lower_limit(monkeypatch, 20_000_000)
    for name in ("core.pieces.PIECE_BYTES", "writing.builder.FLUSH_BYTES", "fields.tiled.geometry.CUT_BYTES"):
        monkeypatch.setattr(f"chunkstore.{name}", 500_000)
    monkeypatch.setattr(raw, "BLOCK_BYTES", 500_000)
    gc.collect()
    tracemalloc.start()
    try:
        convert(scans, tmp_path / "store.h5", **PAIRED, **options, compression="lz4")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < mask.nbytes * 0.75


@pytest.mark.parametrize(
    ("mask", "shift", "message"),
    [(np.full(SHAPE, 0.5, np.float32), 0, "fractional values"), (np.ones(SHAPE, np.uint16), 60, "would be lost")],
)
def test_a_large_mask_is_checked_like_any_other(scans, tmp_path, monkeypatch, mask, shift, message):
    affine = AFFINE.copy()
    affine[2, 3] += shift
    save_nifti(scans / "a_mask.nii.gz", mask, affine)
    lower_limit(monkeypatch, 150_000)
    with pytest.raises(ChunkstoreError, match=rf"a_mask\.nii\.gz: .*{message}.*--skip-bad"):
        convert(scans, tmp_path / "store.h5", **PAIRED, spacing="2,0.75,0.5")


def test_one_animation_among_stills_is_a_bad_file(source, tmp_path):
    save_images(source, ["a.png", "c.png"])
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    first.save(source / "b.gif", save_all=True, append_images=[second])
    with pytest.raises(ChunkstoreError, match=r"b\.gif: it is an animation.*--skip-bad"):
        convert(source, store := tmp_path / "store.h5")
    convert(source, store, skip_bad=True)
    assert column(store, "path") == ["a.png", "c.png"]
    assert [each["path"] for each in manifest_of(store)["skipped"]] == ["b.gif"]
