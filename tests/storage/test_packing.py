"""netCDF's packed numbers come as they are stored, and never without a word."""

import json
import warnings

import h5py
import numpy as np
import pytest
import zarr
from samples import assert_same, plainly

import chunkstore
from chunkstore import DataError, Loader
from converters import convert

VALUES = np.array([[1, 2], [3, -999]], np.int16)
PACKING = {"scale_factor": 0.5, "add_offset": 273.0, "_FillValue": -999, "units": "K"}
NAMED = r"'heat' has scale_factor=0\.5, add_offset=273\.0, _FillValue=-999"


def netcdf(path, attributes, values=VALUES):
    if path.suffix == ".zarr":
        zarr.create_group(path, zarr_format=2).create_array("heat", data=values, attributes=attributes)
        return path
    with h5py.File(path, "w") as file:
        file["heat"], file["day"] = values, [1, 2]
        for name, value in attributes.items():
            file["heat"].attrs[name] = np.bytes_(value) if isinstance(value, str) else [value]
    return path


@pytest.mark.parametrize("name", ["source.nc", "source.zarr"])
def test_packing_is_warned_of_shown_and_kept(tmp_path, store_path, cli, name):
    source = netcdf(tmp_path / name, PACKING)
    assert "scale_factor=0.5" in cli("convert", source, store_path).err
    convert(store_path, again := tmp_path / "again.h5")
    for path in (source, store_path, again):
        with pytest.warns(UserWarning, match=NAMED):
            assert_same(chunkstore.open(path)[:]["heat"], VALUES)
        with pytest.warns(UserWarning, match=NAMED):
            Loader(path)
        assert all(f"@{key} = " in cli("inspect", path).out for key in PACKING)
    assert json.loads(cli("inspect", again, "--json").out)["fields"]["heat"]["attributes"] == PACKING
    assert dict(plainly(store_path)["heat"].attrs) == PACKING


def test_fields_that_cannot_mislead_warn_of_nothing(tmp_path, store_path):
    convert(netcdf(tmp_path / "nan.nc", {"_FillValue": np.nan}, VALUES / 2), store_path)
    with warnings.catch_warnings(action="error"):
        chunkstore.open(netcdf(tmp_path / "source.nc", PACKING), fields=["day"])
        chunkstore.open(tmp_path / "nan.nc")
        chunkstore.open(store_path)
    assert np.isnan(float(plainly(store_path)["heat"].attrs["_FillValue"]))


def test_samples_that_are_packed_otherwise_are_not_appended(tmp_path, store_path):
    convert(netcdf(tmp_path / "first.nc", PACKING), store_path)
    convert(netcdf(tmp_path / "second.nc", PACKING), store_path, append=True)
    with pytest.raises(DataError, match=r"scale_factor=0\.5.* in the store, and scale_factor=0\.25"):
        convert(netcdf(tmp_path / "third.nc", PACKING | {"scale_factor": 0.25}), store_path, append=True)
    with pytest.warns(UserWarning, match=NAMED):
        assert len(chunkstore.open(store_path)) == 4
