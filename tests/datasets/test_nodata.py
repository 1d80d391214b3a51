"""A field's `nodata` is left out of what is computed from it, and goes wherever its values go."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import assert_same

import chunkstore
from chunkstore import DataError, Field, Writer
from converters import convert


def heights(nodata, dtype="int16"):
    values = np.arange(100, 100 + 2 * 8 * 8).reshape(2, 8, 8).astype(dtype)
    values[:, :4] = nodata
    return values


def write(path, nodata, dtype="int16"):
    with Writer(path, {"image": Field(dtype, (8, 8), nodata=nodata)}) as writer:
        writer.extend({"image": heights(nodata or 0, dtype)})
    return path


def nodata_of(path):
    return chunkstore.open(path).fields["image"].nodata


@pytest.mark.parametrize(("dtype", "nodata"), [("int16", -9999), ("uint8", 0), ("float32", -3.4028234663852886e38)])
@pytest.mark.one_backend
def test_statistics_leave_it_out(store_path, cli, dtype, nodata):
    write(store_path, nodata, dtype)
    field = json.loads(cli("inspect", store_path, "--stats", "--json").out)["fields"]["image"]
    stats, measured = field["stats"], heights(nodata, dtype)[:, 4:].astype(float)
    assert (field["nodata"], stats["nodata_count"]) == (nodata, 64)
    found = [stats[key][0] for key in ("min", "max", "mean", "std")]
    assert found == pytest.approx([measured.min(), measured.max(), measured.mean(), measured.std()])
    assert f"nodata value of image is {nodata}" in cli("inspect", store_path).out


@pytest.mark.one_backend
def test_a_missing_class_is_not_averaged(store_path, cli):
    with Writer(store_path, {"label": Field("int64", classes=["a", "b"])}) as writer:
        writer.extend({"label": [1, -1, 0, 1]})
    stats = json.loads(cli("inspect", store_path, "--stats", "--json").out)["fields"]["label"]["stats"]
    assert (stats["min"], stats["mean"]) == ([0], [pytest.approx(2 / 3)])
    assert stats["class_counts"] == {"-1": 1, "a": 1, "b": 2}


def test_a_preview_is_stretched_as_if_it_were_nan(tmp_path, cli):
    for name, nodata in (("filled", -9999), ("nan", np.nan)):
        cli("preview", write(tmp_path / f"{name}.h5", nodata, "float32"), "-o", tmp_path / f"{name}.png")
    assert_same(*(np.asarray(Image.open(tmp_path / f"{name}.png")) for name in ("filled", "nan")))


def test_copies_and_appends_keep_it(tmp_path, store_path):
    dataset = chunkstore.open(write(store_path, -9999))
    chunkstore.concat([dataset, dataset]).save(tmp_path / "saved.h5")
    dataset.tiles(4).save(tmp_path / "tiles.h5")
    convert(store_path, tmp_path / "converted.h5", dtype={"image": "float32"})
    convert(store_path, tmp_path / "saved.h5", append=True)
    with Writer(tmp_path / "written.h5") as writer:
        writer.extend(dataset)
    with Writer(tmp_path / "written.h5", {"image": Field("int16", (8, 8))}, mode="a") as writer:
        writer.append(dataset[0])
    assert {nodata_of(tmp_path / f"{name}.h5") for name in ("saved", "tiles", "converted", "written")} == {-9999}


@pytest.mark.parametrize("nodata", [-1, None])
@pytest.mark.one_backend
def test_different_ones_are_not_merged(tmp_path, store_path, nodata):
    other = write(tmp_path / "other.h5", nodata)
    write(store_path, -9999)
    for first, second in ((store_path, other), (other, store_path)):
        with pytest.raises(DataError, match="nodata -9999"):
            chunkstore.concat([first, second])
        with pytest.raises(DataError, match="nodata -9999"):
            convert(second, first, append=True)
        with pytest.raises(DataError, match="nodata -9999"), Writer(first, mode="a") as writer:
            writer.extend(chunkstore.open(second))
    values = chunkstore.open(other).column("image")
    with Writer(tmp_path / "rewritten.h5", chunkstore.open(store_path).fields) as writer:
        writer.extend({"image": np.where(values == nodata, -9999, values)})
    assert len(chunkstore.concat([store_path, tmp_path / "rewritten.h5"])) == 4


@pytest.mark.one_backend
def test_a_store_that_records_none_takes_bare_numbers_if_asked(tmp_path, store_path):
    other = write(tmp_path / "other.h5", -9999)
    with pytest.raises(DataError, match="anew, or pass --stored-values"):
        convert(other, write(store_path, None), append=True)
    convert(other, store_path, append=True, stored_values=True)
    assert_same(chunkstore.open(store_path)[2:]["image"], heights(-9999))


@pytest.mark.parametrize(("dtype", "nodata"), [("uint16", 65535), ("float32", -9999.9)])
@pytest.mark.one_backend
def test_export_states_it_as_gdal_does(tmp_path, store_path, cli, dtype, nodata):
    cli("export", write(store_path, nodata, dtype), tmp_path / "files")
    with tifffile.TiffFile(tmp_path / "files" / "0.tif") as file:
        assert file.pages[0].nodata == np.array(nodata, dtype)
    assert cli("convert", tmp_path / "files", tmp_path / f"files.restored{store_path.suffix}").status == 0
    assert nodata_of(tmp_path / f"files.restored{store_path.suffix}") == nodata_of(store_path)


def test_export_writes_nan_for_it_in_a_label(tmp_path, cli):
    with Writer(tmp_path / "store.h5", {"image": Field("uint8", (4, 4)), "depth": Field("int16", nodata=-9)}) as writer:
        writer.extend({"image": np.zeros((2, 4, 4), "u1"), "depth": [7, -9]})
    cli("export", tmp_path / "store.h5", tmp_path / "files")
    assert cli("convert", tmp_path / "files", tmp_path / "files.restored.h5").status == 0
    assert_same(chunkstore.open(tmp_path / "files.restored.h5").column("depth"), np.array([7, np.nan]))
