"""netCDF's packed numbers and fill values are decoded as xarray decodes them."""

import json
import pickle
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from samples import assert_same, plainly

import chunkstore
from chunkstore import DataError, Loader, StoreError
from chunkstore.transforms import CenterCrop
from converters import convert

VALUES = np.array([[1, 2], [3, -999]], np.int16)
PACKING = {"scale_factor": 0.5, "add_offset": 273.0, "_FillValue": -999, "units": "K"}
KELVIN = np.array([[273.5, 274], [274.5, np.nan]])

SINGLE = np.float32
ENCODINGS = {
    "double": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 50.0, "_FillValue": -32767},
    "single": {"dtype": "int16", "scale_factor": SINGLE(0.01), "add_offset": SINGLE(50), "_FillValue": -32767},
    "mixed": {"dtype": "int16", "scale_factor": SINGLE(0.01), "add_offset": 50.0, "_FillValue": -32767},
    "wide": {"dtype": "int32", "scale_factor": SINGLE(0.01), "add_offset": SINGLE(50), "_FillValue": -1},
    "scale": {"dtype": "uint8", "scale_factor": SINGLE(0.5), "_FillValue": 255},
    "offset": {"dtype": "int16", "add_offset": SINGLE(-7), "missing_value": -5},
    "unsigned": {"dtype": "int8", "_Unsigned": "true", "scale_factor": 0.5, "_FillValue": -1},
    "filled": {"dtype": "float32", "_FillValue": -9999.9},
    "missing": {"dtype": "float64", "_FillValue": None, "missing_value": 1e20},
    "plain": {"dtype": "float32"},
}


@pytest.fixture
def xarray():
    pytest.importorskip("netCDF4")
    return pytest.importorskip("xarray")


def netcdf(path, attributes=PACKING, values=VALUES):
    if path.suffix == ".zarr":
        zarr.create_group(path, zarr_format=2).create_array("heat", data=values, attributes=attributes)
        return path
    with h5py.File(path, "w") as file:
        file["heat"] = values
        for name, value in attributes.items():
            file["heat"].attrs[name] = np.bytes_(value) if isinstance(value, str) else np.atleast_1d(value)
    return path


def weather(shape, seed=0):
    values = np.random.default_rng(seed).uniform(0, 100, shape)
    return np.where(values < 10, np.nan, values)


def written_by(xarray, path, kind, variables, encodings):
    """The path, and what xarray reads from it."""
    dataset = xarray.Dataset({name: (("t", "y", "x")[-each.ndim :], each) for name, each in variables.items()})
    if kind == "netcdf":
        dataset.to_netcdf(path := path.with_suffix(".nc"), encoding=encodings)
        return path, xarray.load_dataset(path)
    dataset.to_zarr(path := path.with_suffix(".zarr"), encoding=encodings, zarr_format=kind, consolidated=False)
    return path, xarray.load_dataset(path, engine="zarr", consolidated=False)


def older_store(tmp_path, version, suffix):
    """As the first release of that format converted `netcdf`."""
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "packed.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / f"version-{version}{suffix}"


def heat(path, **options):
    return chunkstore.open(path, **options)[:]["heat"]


KINDS = pytest.mark.parametrize(
    ("store_path", "kind"), [(".zarr", "netcdf"), (".h5", 2), (".h5", 3)], indirect=["store_path"]
)


@KINDS
def test_values_and_dtypes_are_those_of_xarray(xarray, tmp_path, store_path, cli, kind):
    variables = dict.fromkeys(ENCODINGS, weather((3, 5, 6)))
    source, expected = written_by(xarray, tmp_path / "source", kind, variables, ENCODINGS)
    convert(source, store_path)
    chunkstore.open(source).save(saved := tmp_path / "saved.h5")
    described = json.loads(cli("inspect", source, "--stats", "--json").out)["fields"]
    for dataset in (*map(chunkstore.open, (source, store_path, saved)), chunkstore.open(source, preload=True)):
        for name, values in pickle.loads(pickle.dumps(dataset))[:].items():
            assert_same(values, expected[name].values)
            assert dataset.fields[name].dtype == values.dtype == described[name]["dtype"]
            assert dataset.fields[name].nodata is None
    for name in ENCODINGS:
        assert_same(plainly(store_path)[name][:], expected[name].values)
        assert described[name]["stats"]["mean"] == pytest.approx([np.nanmean(expected[name].values)])


@KINDS
def test_each_file_of_a_pattern_is_unpacked_by_its_own_attributes(xarray, source, store_path, kind):
    expected = []
    for number, name in enumerate(["double", "mixed"]):
        encoding = {"heat": ENCODINGS[name] | {"add_offset": 40.0 + number}}
        path, read = written_by(xarray, source / name, kind, {"heat": weather((5, 6), number)}, encoding)
        expected.append(read["heat"].values)
    convert(source, store_path, image={"heat": f"{{name}}{path.suffix}::heat"})
    assert_same(heat(store_path), np.stack(expected))


def test_a_pattern_keeps_packed_numbers_only_if_they_are_packed_alike(source, store_path, tmp_path):
    options = {"image": {"heat": "{name}.nc::heat"}}
    netcdf(source / "a.nc"), netcdf(source / "b.nc")
    convert(source, store_path, stored_values=True, **options)
    assert_same(heat(store_path), np.stack([VALUES] * 2))
    assert dict(plainly(store_path)["heat"].attrs) == PACKING
    netcdf(source / "c.nc", PACKING | {"scale_factor": 2.0})
    with pytest.raises(DataError, match=r"scale_factor=2\.0"):
        convert(source, tmp_path / "mixed.h5", stored_values=True, **options)
    netcdf(source / "c.nc", PACKING | {"units": "degC"})
    with pytest.raises(DataError, match="degC"):
        convert(source, tmp_path / "mixed.h5", **options)


@pytest.mark.parametrize("preload", [False, True])
def test_parts_of_large_images_are_unpacked(xarray, tmp_path, preload):
    encoding = {"image": ENCODINGS["single"] | {"chunksizes": (1, 64, 64), "zlib": True}}
    path, read = written_by(xarray, tmp_path / "source", "netcdf", {"image": weather((3, 160, 160))}, encoding)
    expected, dataset = read["image"].values, chunkstore.open(path, fields=["image"], preload=preload)
    assert_same(dataset.read(1, np.s_[60:70, 5:90])["image"], expected[1, 60:70, 5:90])
    assert_same(dataset.tiles(80, overlap=0)[3]["image"], expected[0, 80:, 80:])
    assert_same(chunkstore.concat([dataset, dataset])[[4, 0]]["image"], expected[[1, 0]])
    (batch,) = Loader(dataset, 3, transforms=[CenterCrop(20)])
    assert_same(batch["image"], expected[:, 70:90, 70:90])
    (batch,) = Loader(dataset.subset([2]), 1, shuffle="block")
    assert_same(batch["image"], expected[2:])


@KINDS
def test_integers_with_only_a_fill_value_stay_integers(xarray, tmp_path, store_path, kind):
    encoding = {"heat": {"dtype": "int16", "_FillValue": -999}}
    source, _ = written_by(xarray, tmp_path / "source", kind, {"heat": np.array([[1, 2], [3, np.nan]])}, encoding)
    convert(source, store_path)
    for path in (source, store_path):
        assert_same(heat(path, fields=["heat"]), VALUES)
        assert chunkstore.open(path, fields=["heat"]).fields["heat"].nodata == -999
    assert plainly(store_path)["heat"].attrs["_FillValue"] == -999


@pytest.mark.parametrize(
    ("attributes", "expected", "nodata"),
    [
        ({"_Unsigned": "true", "_FillValue": -999}, np.array([[1, 2], [3, 64537]], "u2"), 64537),
        ({"_Unsigned": "true", "missing_value": 64537}, np.array([[1, 2], [3, 64537]], "u2"), 64537),
        ({"_FillValue": -999, "missing_value": [1, 2]}, np.array([[np.nan, np.nan], [3, np.nan]], "f4"), None),
        ({"_FillValue": -999, "missing_value": -999.0}, VALUES, -999),
        ({"missing_value": 1e20}, VALUES, None),
        ({"missing_value": "none"}, VALUES, None),
        ({"scale_factor": 10}, VALUES * 10.0, None),
    ],
)
@pytest.mark.parametrize("order", "<>")
def test_unusual_attributes(tmp_path, attributes, expected, nodata, order):
    path = netcdf(tmp_path / "source.nc", attributes, VALUES.astype(f"{order}i2"))
    assert_same(heat(path), expected)
    assert chunkstore.open(path).fields["heat"].nodata == nodata


def test_a_scale_that_is_no_number_is_refused(tmp_path, cli):
    path = netcdf(tmp_path / "source.nc", {"scale_factor": [0.5, 2.0]})
    with pytest.raises(StoreError, match=r"/heat .* scale_factor is \(0.5, 2.0\).*unpack=False"):
        chunkstore.open(path)
    assert_same(heat(path, unpack=False), VALUES)
    assert "not one number" in cli("inspect", path, "--stats").out


@pytest.mark.parametrize(
    ("fill", "attributes", "group", "nodata"),
    [
        (3, {"_ARRAY_DIMENSIONS": ["y", "x"]}, {}, 3),
        (3, {}, {}, None),
        (0, {"_ARRAY_DIMENSIONS": ["y", "x"]}, {}, None),
        (3, {"_ARRAY_DIMENSIONS": ["y", "x"]}, {"multiscales": [{"version": "0.3", "axes": ["y", "x"]}]}, None),
    ],
)
def test_when_the_fill_value_of_zarr_2_counts(tmp_path, fill, attributes, group, nodata):
    root = zarr.create_group(path := tmp_path / "source.zarr", zarr_format=2, attributes=group)
    root.create_array("0", data=VALUES, fill_value=fill, attributes=attributes)
    assert chunkstore.open(path).fields["0"].nodata == nodata


def test_inspect_shows_a_fill_value_as_a_number(xarray, tmp_path, cli):
    source, _ = written_by(xarray, tmp_path / "source", 3, {"heat": KELVIN}, {"heat": {"_FillValue": -9999.0}})
    assert "@_FillValue = -9999.0" in cli("inspect", source).out


@pytest.mark.parametrize("name", ["source.nc", "source.zarr"])
def test_stored_values_can_be_asked_for(tmp_path, store_path, cli, name):
    source = netcdf(tmp_path / name)
    assert "opens as float64" in cli("inspect", source).out
    assert cli("convert", source, store_path, "--stored-values").status == 0
    packed = pickle.loads(pickle.dumps(chunkstore.open(source, unpack=False)))
    packed.save(saved := tmp_path / "saved.h5")
    for dataset in (packed, chunkstore.open(store_path), chunkstore.open(saved)):
        assert_same(dataset[:]["heat"], VALUES)
        assert dataset.fields["heat"].nodata == -999
    assert json.loads(cli("inspect", saved, "--json").out)["fields"]["heat"]["attributes"] == PACKING
    assert dict(plainly(store_path)["heat"].attrs) == PACKING


def test_files_that_are_packed_differently_join_once_unpacked(tmp_path, store_path):
    paths = netcdf(tmp_path / "a.nc"), netcdf(tmp_path / "b.nc", PACKING | {"add_offset": 0.0})
    with pytest.raises(DataError, match=r"add_offset=273\.0.*add_offset=0\.0.*without unpack=False"):
        chunkstore.concat([chunkstore.open(path, unpack=False) for path in paths])
    chunkstore.concat(paths).save(store_path)
    convert(paths[0], store_path, append=True)
    assert_same(heat(store_path), np.concatenate([KELVIN, KELVIN - 273, KELVIN]))
    assert plainly(store_path)["heat"].attrs["units"] == "K"
    assert np.isnan(float(plainly(store_path)["heat"].attrs["_FillValue"]))


def test_a_store_of_stored_values_takes_only_the_same_packing(tmp_path, store_path):
    first, other = netcdf(tmp_path / "a.nc"), netcdf(tmp_path / "b.nc", PACKING | {"add_offset": 0.0})
    convert(first, store_path, stored_values=True)
    convert(first, store_path, append=True, stored_values=True)
    with pytest.raises(DataError, match="anew without --stored-values"):
        convert(other, store_path, append=True, stored_values=True)
    convert(first, store_path, overwrite=True)
    with pytest.raises(DataError, match="leave out --stored-values"):
        convert(other, store_path, append=True, stored_values=True)
    convert(other, store_path, append=True)
    assert_same(heat(store_path), np.concatenate([KELVIN, KELVIN - 273]))


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_an_older_store_with_recorded_packing_is_unpacked_and_takes_appends(tmp_path, cli, suffix):
    path = older_store(tmp_path, 2, suffix)
    assert_same(heat(path), KELVIN)
    assert_same(heat(path, unpack=False), VALUES)
    assert "heat is packed, and opens as float64" in cli("inspect", path).out
    convert(netcdf(tmp_path / "same.nc"), path, append=True)
    with chunkstore.Writer(path, mode="a") as writer:
        writer.extend({"heat": VALUES})
        with pytest.raises(DataError, match="holds packed numbers"):
            writer.append({"heat": np.array([274.0, 275.0])})
    assert_same(heat(path), np.concatenate([KELVIN] * 3))
    assert cli("verify", path).status == 0
    other = netcdf(tmp_path / "other.nc", PACKING | {"add_offset": 0.0})
    with pytest.raises(DataError, match=r"add_offset=273\.0 in the store.*chunkstore convert STORE NEW"):
        convert(other, path, append=True)
    convert(path, new := tmp_path / "new.h5")
    convert(other, new, append=True)
    assert_same(heat(new), np.concatenate([KELVIN] * 3 + [KELVIN - 273]))


def test_an_older_store_with_no_record_of_packing_takes_only_stored_values(tmp_path):
    path, source = older_store(tmp_path, 1, ".h5"), netcdf(tmp_path / "same.nc")
    with pytest.raises(DataError, match="convert its sources anew, or pass --stored-values"):
        convert(source, path, append=True)
    convert(source, path, append=True, stored_values=True)
    assert_same(heat(path), np.concatenate([VALUES] * 2))


def test_a_published_netcdf_file_reads_as_in_xarray(xarray, shared):
    (path,) = (shared / "hdf5" / "netcdf4").glob("*.nc")
    expected = xarray.load_dataset(path, decode_times=False, decode_timedelta=False)
    names = [name for name, each in expected.items() if each.dtype.kind in "iuf" and each.shape]
    assert names
    for name in names:
        dataset = chunkstore.open(path, fields=[name])
        values, nodata = dataset[:][name], dataset.fields[name].nodata
        np.testing.assert_array_equal(np.where(values == nodata, np.nan, values), expected[name].values)
