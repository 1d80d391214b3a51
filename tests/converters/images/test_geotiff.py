"""A GeoTIFF's no-data value reaches its field, and its mask must lie where it does."""

import shutil

import numpy as np
import pytest
import tifffile
from samples import assert_same, read_all

import chunkstore
from chunkstore import DataError
from converters import convert

PIXELS = np.arange(48).reshape(6, 8)
PAIRED = {"image": "image=a.tif", "mask": "mask=m.tif"}


def save(path, pixels=PIXELS, dtype="int16", nodata=None, x=500_000, step=10, epsg=32633, is_point=False):
    keys = (1, 1, 0, 2, 1025, 0, 1, 1 + is_point, 3072, 0, 1, epsg)
    tags = [(33550, "d", 3, (step, step, 0)), (33922, "d", 6, (0, 0, 0, x, 4e6, 0)), (34735, "H", len(keys), keys)]
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, pixels.astype(dtype), extratags=tags + [(42113, "s", 0, nodata)] * bool(nodata))
    return path.parent


def nodata_of(store):
    with chunkstore.open(store) as dataset:
        return dataset.fields["image"].nodata


def test_a_real_files_value_is_recorded(shared, source, store_path):
    shutil.copy(shared / "tiff/earthlab.tif", source)
    convert(source, store_path, keep_encoded=True)
    assert nodata_of(store_path) == -32768


@pytest.mark.parametrize(
    ("dtype", "text", "options", "expected"),
    [
        ("int16", "-9999", {}, -9999),
        ("uint8", "0", {"dtype": "image=float32"}, 0),
        ("uint8", "-9999", {}, None),
        ("int16", "-9999", {"dtype": "image=uint8"}, None),
        ("float32", "nan", {}, None),
        ("float32", "-3.4028235e+38", {"dtype": "image=float64"}, np.finfo("float32").min),
        ("uint64", str(2**64 - 1), {}, 2**64 - 1),
    ],
)
def test_the_value_is_as_the_field_holds_it(source, store_path, dtype, text, options, expected):
    convert(save(source / "a.tif", dtype=dtype, nodata=text), store_path, **options)
    assert nodata_of(store_path) == expected


@pytest.mark.parametrize("other", ["0", None])
def test_files_that_disagree_are_refused(source, tmp_path, store_path, other):
    save(source / "a.tif", nodata="-9999")
    convert(source, store_path)
    with pytest.raises(DataError, match="-9999"):
        convert(save(tmp_path / "more/b.tif", nodata=other), store_path, append=True)
    save(source / "b.tif", nodata=other)
    with pytest.raises(DataError, match=r"b\.tif.*no-data.*-9999"):
        convert(source, store_path, overwrite=True, image="image={band}.tif", stack="band=a,b")
    with pytest.raises(DataError, match=r"a\.tif has nodata -9999.*b\.tif.*--stored-values"):
        convert(source, store_path, overwrite=True)
    convert(source, store_path, overwrite=True, stored_values=True)
    assert nodata_of(store_path) is None


@pytest.mark.parametrize("kind", ["files", "arrays"])
def test_only_a_store_too_old_to_record_it_takes_samples_with_a_value(source, tmp_path, store_path, monkeypatch, kind):
    more = save(tmp_path / "more/b.tif", nodata="7")
    if kind == "arrays":
        convert(more, more := tmp_path / "more.h5")
    convert(save(source / "a.tif"), store_path)
    with pytest.raises(DataError, match=r"nodata 7.*convert the store's sources anew"):
        convert(more, store_path, append=True)
    with monkeypatch.context() as patch:
        patch.setattr("chunkstore.storage.manifest.VERSION", 2)
        with chunkstore.Writer(store_path, mode="w") as writer:
            writer.append({"image": PIXELS.astype("int16"), "path": "a.tif"})
    convert(more, store_path, append=True)
    convert(more, store_path, append=True)
    assert len(read_all(store_path)) == 3 and nodata_of(store_path) is None


@pytest.mark.parametrize("place", [{"x": 500_010}, {"x": 700_000}, {"step": 20}, {"epsg": 32634}])
def test_a_mask_or_a_band_that_lies_elsewhere_is_refused(source, store_path, place):
    save(source / "a.tif")
    save(source / "m.tif", **place)
    with pytest.raises(DataError, match=r"m\.tif.*corners.*a\.tif.*without georeferencing"):
        convert(source, store_path, **PAIRED)
    with pytest.raises(DataError, match=r"m\.tif.*stacked with"):
        convert(source, store_path, image="image={band}.tif", stack="band=a,m")
    tifffile.imwrite(source / "m.tif", PIXELS)
    convert(source, store_path, **PAIRED)


def test_a_mask_may_state_the_same_place_in_another_way(source, store_path):
    save(source / "a.tif")
    save(source / "m.tif", x=500_005, is_point=True)
    convert(source, store_path, **PAIRED)
    save(source / "m.tif", PIXELS[:3, :4], step=20)
    convert(source, store_path, **PAIRED, resize=6, overwrite=True)
    assert_same(read_all(store_path)[0]["mask"], PIXELS[:3, :4].repeat(2, 0).repeat(2, 1).astype("int16"))
