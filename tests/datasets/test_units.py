"""Numbers in different units never share a field."""

import h5py
import numpy as np
import pytest

import chunkstore
from chunkstore import DataError
from converters import convert

DAYS = "days since 2000-01-01"


def times(path, units, calendar=None):
    with h5py.File(path, "w") as file:
        file["time"], file["value"] = [0, 1], [5.0, 6.0]
        file["time"].attrs.update({key: each for key, each in (("units", units), ("calendar", calendar)) if each})
    return path


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([DAYS], ["days since 2000-01-03"]),
        ([DAYS], ["hours since 2000-01-01"]),
        ([DAYS], [f"{DAYS} 00:00:00 -6:00"]),
        ([DAYS], [DAYS, "360_day"]),
        (["days since 0001-01-01"], ["days since 0001-01-01", "proleptic_gregorian"]),
        (["K"], ["degC"]),
        (["mm"], ["Mm"]),
    ],
)
@pytest.mark.one_backend
def test_other_units_are_refused(tmp_path, store_path, one, other):
    first, second = times(tmp_path / "a.nc", *one), times(tmp_path / "b.nc", *other)
    convert(first, store_path)
    with pytest.raises(DataError, match=r"'time' has units .* rewrite the new files"):
        convert(second, store_path, append=True)
    with pytest.raises(DataError, match="'time' has units"), chunkstore.Writer(store_path, mode="a") as writer:
        writer.extend(chunkstore.open(second))
    with pytest.raises(DataError, match=r"'time' has units .* leave the field out"):
        chunkstore.concat([times(tmp_path / "none.nc", None), store_path, second])
    assert len(chunkstore.concat([chunkstore.open(path, fields=["value"]) for path in (store_path, second)])) == 4


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([DAYS], ["day since 2000-1-1T00:00:00.0Z", "gregorian"]),
        ([DAYS, "proleptic_gregorian"], [f"{DAYS} 00:00 +00:00"]),
        ([DAYS, "noleap"], [DAYS, "365_day"]),
        (["K"], ["Kelvin"]),
        (["m s**-1"], ["m s-1"]),
        ([None], [DAYS]),
    ],
)
def test_other_spellings_of_one_unit_join(tmp_path, one, other):
    first, second = times(tmp_path / "a.nc", *one), times(tmp_path / "b.nc", *other)
    convert(first, path := tmp_path / "store.h5")
    convert(second, path, append=True)
    assert chunkstore.concat([path, second]).column("time").tolist() == [0, 1] * 3


@pytest.mark.one_backend
def test_times_that_xarray_wrote_append_once_they_have_the_units_of_the_store(tmp_path, store_path):
    xarray = pytest.importorskip("xarray")
    days = np.arange("2020-01-01", "2020-01-05", dtype="datetime64[D]").astype("datetime64[ns]")
    whole = xarray.Dataset({"rain": ("time", np.arange(4.0))}, {"time": days})
    whole.isel(time=[0, 1]).to_netcdf(tmp_path / "a.nc")
    whole.isel(time=[2, 3]).to_netcdf(tmp_path / "b.nc")
    convert(tmp_path / "a.nc", store_path)
    with pytest.raises(DataError, match=r"since 2020-01-01.* in the store, but .*since 2020-01-03"):
        convert(tmp_path / "b.nc", store_path, append=True)
    whole.isel(time=[2, 3]).to_netcdf(tmp_path / "c.nc", encoding={"time": {"units": "days since 2020-01-01"}})
    convert(tmp_path / "c.nc", store_path, append=True)
    assert chunkstore.open(store_path).column("time").tolist() == [0, 1, 2, 3]
