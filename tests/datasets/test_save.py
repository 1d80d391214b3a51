"""`Dataset.save`, and files that a `Writer` keeps encoded."""

import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from samples import (
    assert_same,
    every_kind,
    large_volume,
    lower_limit,
    manifest_of,
    plain_samples,
    plainly,
    read_all,
    write,
    write_every_kind,
)

import chunkstore
from chunkstore import DataError, Field, StoreError, UsageError
from chunkstore.datasets import saving
from chunkstore.transforms import RandomFlip

PHOTOS = {"image": Field("uint8", (None, None, 3), encoded=True)}


def image_file(number, mode="RGB", format="JPEG"):
    pixels = np.random.default_rng(number).integers(256, size=(9 + number, 12, 3), dtype="uint8")
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), format)
    return file.getvalue()


def decoded(file):
    return {"image": np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))}


def stored_files(path):
    group = plainly(path)["image"]
    return [each.tobytes() for each in np.split(group["data"][...], group["offsets"][1:-1])]


@pytest.mark.one_backend
def test_any_view_is_saved_as_it_reads(tmp_path, store_path, monkeypatch):
    monkeypatch.setattr(saving, "RUN_SAMPLES", 3)
    first = write_every_kind(tmp_path / "a.h5", range(3), compression="zstd")
    both = chunkstore.concat([first, write_every_kind(tmp_path / "b.zarr", range(3, 6))])
    both.subset([5, 0, 3, 3]).repeat(2).save(store_path)
    assert_same(read_all(store_path), [every_kind(number) for number in [5, 0, 3, 3] * 2])
    assert chunkstore.open(store_path).fields == both.fields and manifest_of(store_path)["compression"] == "zstd"
    both.subset([]).save(empty := tmp_path / f"empty{store_path.suffix}", "none")
    assert len(chunkstore.open(empty)) == 0 and manifest_of(empty)["compression"] == "none"
    with pytest.raises(StoreError, match="already exists; choose another path"):
        both.save(store_path)
    with pytest.raises(UsageError, match=r"Writer\.extend"):
        both.with_transforms([RandomFlip()]).save(tmp_path / "c.h5")


@pytest.mark.one_backend
def test_large_images_stay_tiled_and_windows_can_be_saved(tmp_path, store_path):
    fields = {"image": Field("uint16", (None, None, 140), axes="ZYX"), "label": Field("int64")}
    dataset = chunkstore.open(write(tmp_path / "a.h5", map(large_volume, range(2)), fields))
    dataset.save(store_path)
    assert_same(read_all(store_path), list(map(large_volume, range(2))))
    assert any("tile" in field for field in manifest_of(store_path)["fields"])
    dataset.tiles((40, 100, 100)).save(tmp_path / "tiles.h5")
    assert_same(read_all(tmp_path / "tiles.h5")[1]["image"], large_volume(0)["image"][:, :100, 40:])


def test_encoded_files_stay_as_they_are(tmp_path, store_path):
    files = [image_file(0), image_file(1, "L"), image_file(2, format="PNG"), image_file(3)]
    write(first := tmp_path / "a.h5", {"image": files[:2]}, PHOTOS)
    write(first, [{"image": files[2]}], mode="a")
    second = chunkstore.open(write(tmp_path / "b.zarr", {"image": files[3:]}, PHOTOS), preload=True)
    assert second.fields == {"image": Field("uint8", (None, None, 3), "image", "YXC")}
    chunkstore.concat([first, second]).subset([3, 1, 2, 0]).save(store_path)
    expected = [files[at] for at in (3, 1, 2, 0)]
    assert stored_files(store_path) == expected
    assert_same(read_all(store_path), list(map(decoded, expected)))
    assert manifest_of(store_path)["fields"][0]["shape_range"] == [[9, 12, 3], [12, 12, 3]]


@pytest.mark.one_backend
def test_stores_that_differ_in_encoding_are_saved_decoded(tmp_path, store_path):
    first = write(tmp_path / "a.h5", {"image": [image_file(0)]}, PHOTOS)
    second = write(tmp_path / "b.h5", [decoded(image_file(1))])
    with pytest.warns(UserWarning, match="saved decoded"):
        chunkstore.concat([first, second]).save(store_path)
    assert_same(read_all(store_path), [decoded(image_file(number)) for number in range(2)])


def test_damage_is_not_saved_under_new_checksums(tmp_path, store_path):
    with plainly(source := write(tmp_path / "a.h5", {"image": np.ones((3, 200, 200), "uint8")}), "r+") as root:
        root["image"][1, 5, 5] = 0
    with pytest.raises(chunkstore.DamageError, match="sample 1"):
        chunkstore.open(source).save(store_path)
    assert [each.name for each in tmp_path.iterdir()] == ["a.h5"]


@pytest.mark.one_backend
def test_a_writer_checks_each_file(store_path):
    with chunkstore.Writer(store_path, PHOTOS) as writer:
        for file, message in [
            (image_file(0)[:-40], "sample 0"),
            (b"<html>", "is not a"),
            (image_file(0, "RGBA", "PNG"), "alpha"),
            (np.zeros((4, 4, 3), "uint8"), "bytes"),
        ]:
            with pytest.raises(DataError, match=message):
                writer.append({"image": file})
        writer.append({"image": image_file(0)})
    assert stored_files(store_path) == [image_file(0)]
    with pytest.raises(StoreError, match="encoded=True"):
        chunkstore.Writer(store_path, chunkstore.open(store_path).fields, mode="a")
    with pytest.raises(DataError, match=r"decodes to \(9, 12, 3\)"):
        write(store_path, {"image": [image_file(0)]}, {"image": Field("uint8", (8, 12, 3), encoded=True)}, mode="w")
    assert repr(Field("uint8")) == "Field(dtype=dtype('uint8'), shape=(), role=None, axes=None, classes=None)"
    assert repr(PHOTOS["image"]).endswith("encoded=True)")
    with pytest.raises(UsageError):
        Field("text", encoded=True)


@pytest.mark.parametrize("role", ["image", "other"])
def test_large_samples_after_many_small_ones_are_not_read_at_once(tmp_path, monkeypatch, role):
    large = np.ones((500, 500), np.uint8)
    with chunkstore.Writer(tmp_path / "a.h5", {"values": Field("uint8", (None, None), role)}) as writer:
        writer.extend({"values": [large[:2, :2]] * 2000 + [large] * 40})
    for name in ("runs.RUN_BYTES", "builder.FLUSH_BYTES"):
        monkeypatch.setattr(f"chunkstore.writing.{name}", large.nbytes)
    dataset = chunkstore.open(tmp_path / "a.h5")
    tracemalloc.start()
    try:
        dataset.save(tmp_path / "b.h5")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * large.nbytes
    assert_same(chunkstore.open(tmp_path / "b.h5")[2039]["values"], large)


@pytest.mark.one_backend
def test_a_tiled_field_whose_first_samples_are_small_stays_tiled(tmp_path, store_path, monkeypatch):
    large = np.random.default_rng(0).integers(256, size=(1500, 1500), dtype="uint8")
    with chunkstore.Writer(tmp_path / "a.h5", {"image": Field("uint8", (None, None))}) as writer:
        writer.extend({"image": [large, large[:4, :4]]})
    monkeypatch.setattr(saving, "RUN_SAMPLES", 1)
    lower_limit(monkeypatch, large.nbytes // 2)
    chunkstore.open(tmp_path / "a.h5").subset([1, 0]).save(store_path)
    assert manifest_of(store_path)["fields"][0]["tile"]
    assert_same(plain_samples(store_path), [{"image": large[:4, :4]}, {"image": large}])


def test_a_field_that_is_chosen_by_its_path_keeps_its_tiles(tmp_path):
    write(tmp_path / "a.h5", {"image": np.ones((2, 8, 8), "uint8")}, {"image": Field("uint8", (8, 8), tile=(4, 4))})
    chunkstore.open(tmp_path / "a.h5", fields={"image": "/image"}).save(tmp_path / "b.h5")
    with plainly(tmp_path / "b.h5") as root:
        assert root["image"].chunks == (1, 4, 4)
