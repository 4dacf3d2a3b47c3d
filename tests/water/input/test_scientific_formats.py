"""CF NetCDF in each layout of a discrete sampling geometry, and Parquet."""

import numpy as np
import pytest

from somstream.config import parse_config
from somstream.core.errors import InputError
from somstream.water.config_inference.generator import generate_config
from tests.support.input_files import write_input_file
from tests.support.water_input import read_file

xarray = pytest.importorskip("xarray")
parquet = pytest.importorskip("pyarrow.parquet")

TIMES = np.array(["2025-07-14T09:00", "2025-07-14T10:00"], "datetime64[ns]")
OXYGEN = np.array([[250.0, 60.5], [240.0, 30.0]], np.float32)  # By station and time.
FLAGS = np.array([[0, 0], [0, 1]], np.int8)
OXYGEN_ATTRIBUTES = {
    "standard_name": "mole_concentration_of_dissolved_molecular_oxygen_in_sea_water",
    "units": "mmol m-3",
}
FLAG_ATTRIBUTES = {"flag_values": [0, 1], "flag_meanings": "good_data bad_data"}
STATION_VARIABLES = {
    "name": ("site", np.array([b"North", b"South"]), {"cf_role": "timeseries_id"}),
    "y": ("site", [41.5, 41.4], {"standard_name": "latitude"}),
    "x": ("site", [-70.6, -70.7], {"standard_name": "longitude"}),
}
LAYOUTS = {
    "orthogonal": (("site", "time"), {"time": ("time", TIMES)}),
    "incomplete": (("site", "obs"), {"time": (("site", "obs"), np.tile(TIMES, (2, 1)))}),
    "contiguous": (
        ("obs",),
        {"time": ("obs", np.tile(TIMES, 2)), "size": ("site", [2, 2], {"sample_dimension": "obs"})},
    ),
    "indexed": (
        ("obs",),
        {"time": ("obs", np.tile(TIMES, 2)), "index": ("obs", [0, 0, 1, 1], {"instance_dimension": "site"})},
    ),
}


def infer_and_read_file(path):
    _, config = parse_config(generate_config(path), path).get_stream(None)
    readings, rejections = read_file(config, path)
    assert not rejections
    return config, readings


@pytest.mark.parametrize("layout", LAYOUTS)
def test_netcdf_time_series_is_read(tmp_path, layout):
    dimensions, variables = LAYOUTS[layout]
    shape = (2, 2) if len(dimensions) == 2 else (4,)
    data_variables = {
        "v1": (dimensions, OXYGEN.reshape(shape), OXYGEN_ATTRIBUTES),
        "v1_qc": (dimensions, FLAGS.reshape(shape), FLAG_ATTRIBUTES),
    }
    xarray.Dataset(STATION_VARIABLES | variables | data_variables).to_netcdf(tmp_path / "a.nc")
    config, readings = infer_and_read_file(tmp_path / "a.nc")
    assert config.variables["do"].unit == "umol/L"
    assert readings.station.tolist() == ["North", "South"] * 2
    np.testing.assert_array_equal(readings.time[::2], TIMES)
    assert readings.lat.tolist() == [41.5, 41.4] * 2
    assert readings.values[:, 0].tolist() == OXYGEN.T.ravel().tolist()
    assert readings.provider_flags[:, 0].tolist() == [0, 0, 0, 4]


def test_netcdf_profiles_are_read(tmp_path):
    variables = {
        "time": ("profile", TIMES),
        "z": ("z", [1.0, 9.0], {"standard_name": "depth", "units": "m"}),
        "oxygen": (("profile", "z"), OXYGEN, OXYGEN_ATTRIBUTES),
    }
    xarray.Dataset(variables).to_netcdf(tmp_path / "a.nc")
    _, readings = infer_and_read_file(tmp_path / "a.nc")
    assert readings.depth.tolist() == [1, 9, 1, 9]
    assert readings.values[:, 0].tolist() == OXYGEN.ravel().tolist()


def test_netcdf_grid_is_refused(tmp_path):
    variables = {"time": ("time", TIMES), "chl": (("time", "lat", "lon"), np.ones((2, 2, 2)))}
    xarray.Dataset(variables).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(InputError, match="is a grid"):
        generate_config(tmp_path / "a.nc")


def test_parquet_table_is_read(tmp_path):
    import pyarrow

    times = pyarrow.array(TIMES, pyarrow.timestamp("ns", "America/New_York"))
    table = pyarrow.table({"time": times, "site": ['a,"b"', "c"], "temp_F": [68.0, None], "chl": [1.5, 2.5]})
    parquet.write_table(table, tmp_path / "a.parquet")
    _, readings = infer_and_read_file(tmp_path / "a.parquet")
    np.testing.assert_array_equal(readings.time, TIMES)
    assert readings.station.tolist() == ['a,"b"', "c"]
    np.testing.assert_array_equal(readings.values, [[1.5, 68], [2.5, np.nan]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"PAR1 truncated", "as Parquet"), (b"CDF\x01", "as NetCDF"), (b'[{"time": 1}]', "JSON"), (b"%PDF-1.4", "PDF")],
)
def test_unreadable_format_is_named(content, cause):
    with pytest.raises(InputError, match=cause):
        generate_config(write_input_file(content))
