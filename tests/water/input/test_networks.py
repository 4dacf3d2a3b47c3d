"""Networks as they are published: several files, stations in file names, station tables and archives."""

import csv
import gzip
import zipfile

import numpy as np
import pytest

from somstream.config import parse_config
from somstream.core.errors import ConfigError
from somstream.water.config_inference.generator import generate_config
from somstream.water.config_inference.station_names import infer_filename_pattern
from somstream.water.input import external_sort
from somstream.water.input.file_reader import read_readings
from tests.support.requirements import require_real_data
from tests.support.water_input import read_texts

NETWORK_FILES = {
    "sonde_North_2025.csv": "Date,Time,Temp (°F),Chl\n7/14/2025,09:00,68,3\n7/14/2025,10:00,77,4\n",
    "sonde_South_2026.csv": "Timestamp,Temperature (°C),DO\n2026-07-14 09:00,21,7\n2026-07-14 10:00,22,8\n",
    "stations.csv": "Site,Name,Latitude,Longitude\nNorth,North Pier,41.5,-70.6\nSouth,South Pier,41.4,-70.7\n",
}


def infer_and_read_files(paths, timezone="UTC"):
    config_text = generate_config(*paths).replace('timezone = "UTC"', f'timezone = "{timezone}"')
    _, config = parse_config(config_text, paths[0]).get_stream(None)
    return config, *read_readings("bay", config, paths, lambda _: None)


@pytest.mark.parametrize("is_archive", [False, True])
def test_files_with_different_columns_form_one_network(tmp_path, is_archive):
    paths = [tmp_path / name for name in NETWORK_FILES]
    for path in paths:
        path.write_text(NETWORK_FILES[path.name], encoding="utf-8")
    if is_archive:
        with zipfile.ZipFile(tmp_path / "network.zip", "w") as archive:
            archive.writestr("README.txt", "Data of the two piers.\nAsk before use.\n")
            archive.writestr("report.pdf", "%PDF-1.4")
            for path in paths:
                archive.write(path, f"data/{path.name}")
        paths = [tmp_path / "network.zip"]

    config, readings, rejections = infer_and_read_files(paths)
    assert not rejections
    assert readings.station.tolist() == ["North", "North", "South", "South"]
    assert readings.values[:, list(config.variables).index("temp")] == pytest.approx([68, 77, 69.8, 71.6])
    assert (config.stations["South"].name, config.stations["South"].lat) == ("South Pier", 41.4)


@pytest.mark.parametrize(
    ("file_names", "further_name", "expected_station"),
    [
        (["2019 continuous_I80.csv.gz", "2019 continuous_LIB.csv.gz"], "2020 continuous_RD22.csv", "RD22"),
        (["pier2024.csv", "cove2024.csv", "cove2025.csv"], "reef2026.csv", "reef"),
        (["North_Pier_2025-07-01.txt", "Cove_2025-08-01.txt"], "Outer_Bar_2025-09-01.txt", "Outer_Bar"),
        (["12.csv", "14.csv"], "16.csv", "16"),
    ],
)
def test_filename_pattern_matches_further_files(tmp_path, file_names, further_name, expected_station):
    path = tmp_path / further_name
    path.write_text("time,chl\n2026-07-01,1\n")
    pattern = infer_filename_pattern(file_names, [])
    config_text = (
        f"[streams.bay]\nkind='water'\nscale='estuary'\nvariables.chl='ug/L'\nstation_from_filename='{pattern}'"
    )
    _, config = parse_config(config_text, path).get_stream(None)
    readings, _ = read_readings("bay", config, [path], lambda _: None)
    assert readings.station.tolist() == [expected_station]


@pytest.mark.parametrize("file_names", [["pier_2024.csv", "pier_2025.csv"], ["log_June.csv", "log_July.csv"]])
def test_names_that_differ_only_in_dates_are_one_station(file_names):
    assert infer_filename_pattern(file_names, []) is None


def test_filename_that_does_not_match_is_an_error():
    with pytest.raises(ConfigError, match=r"station_from_filename.*does not match"):
        read_texts("time,chl\n2026-07-01,1\n", station_from_filename="sonde_(.+)")


def test_rows_are_sorted_across_runs_and_blocks(monkeypatch):
    for name, value in {"_ROWS_PER_RUN": 1, "_ROWS_PER_BLOCK": 7, "_ROWS_PER_OUTPUT": 20}.items():
        monkeypatch.setattr(external_sort, name, value)
    days = np.random.default_rng(0).integers(1, 29, (4, 100))
    texts = [
        "time,chl\n" + "".join(f"2026-02-{day:02},{100 * index + row}\n" for row, day in enumerate(file_days))
        for index, file_days in enumerate(days)
    ]
    readings, _ = read_texts(*texts)
    assert readings.values[:, 0].tolist() == np.argsort(days.ravel(), kind="stable").tolist()


def test_yolo_files_give_the_tidy_table():
    tidy_path = require_real_data("water/yolo/tidy.csv.gz")
    paths = [*sorted(tidy_path.parent.glob("NDFA*")), tidy_path.with_name("stations.csv")]
    config, readings, _ = infer_and_read_files(paths, "-08:00")
    _, expected, _ = infer_and_read_files([tidy_path])

    assert len(config.stations) == 10
    order, expected_order = (np.lexsort((table.station.astype(str), table.time)) for table in (readings, expected))
    np.testing.assert_array_equal(readings.time[order], expected.time[expected_order])
    np.testing.assert_array_equal(readings.station[order], expected.station[expected_order])
    columns = [list(config.variables).index(name) for name in ("chl", "do", "temp", "ph", "turb")]
    np.testing.assert_allclose(readings.values[order][:, columns], expected.values[expected_order], atol=0.0051)


def test_one_stuck_depth_sensor_does_not_make_the_depth_nominal(tmp_path):
    for station, step in (("north", 0), ("south", 0.01)):
        rows = [f"2025-07-14 0{hour}:00,{1.3 + step * hour:.2f},7\n" for hour in range(6)]
        (tmp_path / f"{station}.csv").write_text("".join(["Time,Depth,DO\n", *rows]))
    config, readings, _ = infer_and_read_files(sorted(tmp_path.iterdir()))
    assert "sonde_depth" in config.variables
    assert np.isnan(readings.depth).all()


def test_every_value_that_superior_rejected_has_failed():
    path = require_real_data("water/superior/lksbawq2024.csv.gz")
    config, readings, _ = infer_and_read_files([path])
    with gzip.open(path, "rt") as file:
        rows = list(csv.DictReader(file))
    for index, variable in enumerate(config.variables.values()):
        (source,) = variable.sources
        expected_count = sum(row[source] != "" and row[f"F_{source}"].startswith("<-3>") for row in rows)
        assert np.count_nonzero(readings.provider_flags[:, index] == 4) == expected_count > 0
