"""Exports and `read_results`, on a real store."""

import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from somstream import read_results
from somstream.core.errors import SomstreamError
from somstream.simulate.bay import bay_readings
from tests.support.stores import create_store

CONFIG = """
[streams.bay]
kind = "water"
scale = "estuary"
variables = { chl = "ug/L", do = "mg/L", temp = "degC", sal = "psu", no3 = "umol/L" }
"""
UNUSUAL_STATION = "=Baía <b>, 7"


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    readings = pd.DataFrame(bay_readings(4 * 48 * 5, 4)).replace("B1", UNUSUAL_STATION)
    readings.loc[100, "temp"] = 900
    readings.loc[200:260, "do"] = np.nan
    return create_store(tmp_path_factory.mktemp("export"), CONFIG, readings)


def test_read_results_equals_csv_export(run_cli, config_path):
    run_cli("export", config_path, "results", "-o", "results.csv")
    expected = pd.read_csv("results.csv", parse_dates=["time"])
    expected["station"] = expected["station"].str.removeprefix("'")
    actual = read_results(config_path)
    assert str(actual["time"].dtype) == "datetime64[us, UTC]"
    assert actual["chl_flag"].dtype == "Int8"
    assert actual["station"].dtype == "str"
    assert actual["qc"].isna().any()
    columns = ["time", "station", "chl", "do", "do_flag", "temp", "temp_flag", "state", "qc"]
    pd.testing.assert_frame_equal(actual[columns], expected[columns], check_dtype=False, check_exact=True)


def test_selection_by_station_and_date_includes_end_date(config_path):
    everything = read_results(config_path)
    day = everything["time"][300].date()
    expected = everything[(everything["station"] == "B2") & (everything["time"].dt.date == day)]
    actual = read_results(config_path, station="B2", start=day, end=str(day))
    assert len(actual) > 40
    pd.testing.assert_frame_equal(actual, expected.reset_index(drop=True))


def test_parquet_round_trips_every_value(run_cli, config_path):
    run_cli("export", config_path, "results", "-o", "results.parquet", "--station", "B2", "--station", "B3")
    expected = read_results(config_path, station=["B2", "B3"])
    pd.testing.assert_frame_equal(pd.read_parquet("results.parquet"), expected, check_dtype=False, check_exact=True)


def test_netcdf_round_trips_every_value(run_cli, config_path):
    run_cli("export", config_path, "results", "-o", "results.nc")
    with xr.open_dataset("results.nc") as dataset:
        assert dataset["do"].attrs["standard_name"] == "mass_concentration_of_oxygen_in_sea_water"
        frame = dataset.isel(station=dataset["station_index"]).to_dataframe().reset_index(drop=True)
    frame = frame.assign(station=frame["station_name"], lat=frame["precise_lat"], lon=frame["precise_lon"])
    for name, expected in read_results(config_path).items():
        if name == "time":
            np.testing.assert_array_equal(frame[name], expected.dt.tz_localize(None))
        elif expected.dtype == "str":
            assert frame[name].tolist() == expected.fillna("").tolist(), name
        else:
            np.testing.assert_array_equal(frame[name], expected.astype(float), name)


def test_netcdf_passes_cf_compliance_checker(run_cli, config_path):
    run_cli("export", config_path, "results", "-o", "results.nc")
    checker = Path(sys.executable).with_name("compliance-checker")
    completed = subprocess.run([checker, "--test=cf:1.11", "--criteria=lenient", "results.nc"], capture_output=True)
    assert completed.returncode == 0, completed.stdout.decode()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"station": "b2"}, 'no station "b2". Nearest: "B2"'),
        ({"start": "1990-01-01", "end": "1990-01-31"}, "no results from 1990-01-01 00:00 UTC until 1990-01-31 23:59"),
        ({"start": "2020-02-01", "end": "2020-01-01"}, "end 2020-01-01 is before start 2020-02-01"),
        ({"start": "July"}, 'start: "July" is not a time'),
        ({"table": "result"}, 'no table "result". Nearest: "results"'),
    ],
)
def test_invalid_selection_is_named(config_path, options, expected):
    with pytest.raises(ValueError, match=expected):
        read_results(config_path, **options)


def test_period_without_alerts_is_an_empty_frame(config_path):
    alerts = read_results(config_path, table="alerts", end="1990-01-01")
    assert alerts.empty
    assert alerts["rule"].dtype == "str"


@pytest.mark.parametrize(("module_name", "file_name"), [("pyarrow", "a.parquet"), ("netCDF4", "a.nc")])
def test_missing_extra_is_named(run_cli, config_path, monkeypatch, module_name, file_name):
    monkeypatch.setitem(sys.modules, module_name, None)
    with pytest.raises(SomstreamError, match='"formats" extra'):
        run_cli("export", config_path, "results", "-o", file_name)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("file_name", ["results.nc", "results.parquet"])
def test_replay_reads_back_every_exported_value(run_cli, config_path, file_name):
    run_cli("export", config_path, "results", "-o", file_name)
    run_cli("replay", config_path, file_name, "--out", "out")
    run_cli("export", config_path, "results", "-o", "results.csv")
    columns = ["time", "station", "depth", "lat", "lon", "chl", "do", "temp", "sal", "no3", "temp_flag", "state"]
    pd.testing.assert_frame_equal(pd.read_csv("out/results.csv")[columns], pd.read_csv("results.csv")[columns])


def test_init_takes_no_estimate_column_for_a_sensor(run_cli, config_path):
    results = read_results(config_path)
    results.assign(do_estimate=results["do"], do_estimate_low=results["do"] - 1).to_csv("results.csv", index=False)
    variables = tomllib.loads(run_cli("init", "water", "--from", "results.csv"))["streams"].popitem()[1]["variables"]
    assert [name for name in variables if name.startswith("do")] == ["do"]
