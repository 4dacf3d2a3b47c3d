"""Column inference on files for which a wrong choice would suppress alerts."""

import csv
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pytest
from typer.testing import CliRunner

from somstream.cli.app import app
from somstream.config import parse_config
from somstream.water.batch import Readings
from somstream.water.config.stream import WaterConfig
from somstream.water.config_inference.generator import generate_config
from tests.support.input_files import write_input_file
from tests.support.water_input import read_file

START_TIME = datetime(2025, 7, 13)


class InferenceResult(NamedTuple):
    config_text: str
    config: WaterConfig
    readings: Readings


def format_csv(header, rows):
    """The first item of each row is its time in minutes since `START_TIME`."""
    lines = [",".join(map(str, (START_TIME + timedelta(minutes=minutes), *cells))) for minutes, *cells in rows]
    return "\n".join([header, *lines]) + "\n"


def infer_and_read(content):
    """Generate a config for `content`, and read `content` with it. No row may be rejected."""
    path = write_input_file(content)
    config_text = generate_config(path)
    _, config = parse_config(config_text, path).get_stream(None)
    readings, rejections = read_file(config, path)
    assert not rejections
    return InferenceResult(config_text, config, readings)


def collect_firing_alerts(content):
    """Replay `content` with its generated config, and return the (rule, variable) of oxygen alerts that fire."""
    data_path = write_input_file(content)
    config_path = write_input_file(generate_config(data_path), "bay.toml")
    output_directory = data_path.parent / "out"
    result = CliRunner().invoke(app, ["replay", str(config_path), str(data_path), "--out", str(output_directory)])
    assert result.exit_code == 0, result.output
    alerts = csv.DictReader((output_directory / "alerts.csv").read_text().splitlines())
    return {
        (alert["rule"], alert["variable"]) for alert in alerts if alert["status"] == "firing" and "ox" in alert["rule"]
    }


def test_unused_columns_are_listed():
    result = infer_and_read(format_csv('time,chl,chl_q,Battery V,"a""b"', [(0, 1, "", 12, "x"), (15, 2, "", 12, "y")]))
    assert '# Columns left out: "Battery V", "a\\"b"\n' in result.config_text


def test_unused_long_table_variables_are_listed():
    result = infer_and_read(format_csv("time,variable,value,lab", [(0, "chl", 1, "x"), (0, "secchi", 2, "x")]))
    assert '# Columns left out: "lab"\n# Variables left out: "secchi"\n' in result.config_text


def test_missing_oxygen_is_reported():
    assert "hypoxia cannot fire" in infer_and_read(format_csv("time,chl", [(0, 1), (15, 2)])).config_text


@pytest.mark.parametrize(
    ("header", "sources"),
    [
        ("DO surface (mg/L),DO bottom (mg/L)", {"do": "DO surface (mg/L)", "do_bottom": "DO bottom (mg/L)"}),
        ("Bottom DO,Surface DO", {"do": "Surface DO", "do_bottom": "Bottom DO"}),
        ("DO_1m,DO_9m", {"do": "DO_1m", "do_2": "DO_9m"}),
        ("DO (mg/L),DO (umol/L)", {"do": "DO (mg/L)"}),
        ("DO,DO gain", {"do": "DO"}),
        ("chl bottom,chl top", {"chl": "chl top"}),
    ],
)
def test_every_oxygen_sensor_is_selected(header, sources):
    config = infer_and_read(format_csv(f"time,{header}", [(0, 7, 6), (15, 7, 6)])).config
    assert {name: variable.sources[0] for name, variable in config.variables.items()} == sources
    assert config.find_variables_by_type("do") == [name for name in sources if name != "chl"]


@pytest.mark.parametrize(
    ("unit", "baseline", "expected_alert"),
    [("mg/L", 7, ("hypoxia", "do_bottom")), ("%", 90, ("low_oxygen_bottom", "do_sat_bottom"))],
)
def test_low_bottom_oxygen_fires_an_alert(unit, baseline, expected_alert):
    rows = []
    for step in range(99):
        chlorophyll = 4 + step % 7 / 50
        surface_oxygen = baseline + step % 5 / 20
        bottom_oxygen = (baseline if step < 50 else 1) + step % 3 / 20
        rows.append((15 * step, chlorophyll, surface_oxygen, bottom_oxygen))
    assert collect_firing_alerts(format_csv(f"time,chl,DO top ({unit}),DO bottom ({unit})", rows)) == {expected_alert}


@pytest.mark.parametrize(
    ("rows", "sampling"),
    [
        ([(600 * step, f"P{step}") for step in range(20)], "survey"),
        ([(43_200 * month + step, "A") for month in range(5) for step in range(20)], "survey"),
        ([(15 * step, station) for step in range(4) for station in "AB"], "continuous"),
        ([(720 * step, "A") for step in range(20)], "continuous"),
    ],
)
def test_sampling_is_inferred_from_intervals(rows, sampling):
    assert infer_and_read(format_csv("time,station,chl", [(*row, 4) for row in rows])).config.sampling == sampling


STEP = np.arange(600)


@pytest.mark.parametrize(
    ("minutes", "depths", "is_nominal"),
    [
        (STEP // 5 * 60 + STEP % 5 * 2, 1 + STEP % 5 * 2, True),
        (STEP * 60, 0.5 + STEP % 2, True),
        (STEP // 100 * 360 + STEP % 100 / 10, 0.5 + STEP % 100 / 10, True),
        (STEP * 60, 6 + 4 * np.sin(STEP / 12.42 * 6.283), False),
        (STEP * 15, 6 + 4 * np.sin(STEP / 49.7 * 6.283), False),
        (STEP * 15, np.where(STEP % 200 > 190, 0.1, 3 + STEP / 1000), False),
    ],
    ids=["levels", "shallow levels", "casts", "hourly tide", "tide", "lifted"],
)
def test_profiler_is_distinguished_from_moored_sonde(minutes, depths, is_nominal):
    depths = (depths + np.random.default_rng(0).normal(0, 0.03, len(depths))).round(2)
    result = infer_and_read(format_csv("time,Depth m,chl", zip(minutes.tolist(), depths, STEP % 7, strict=True)))
    assert np.isfinite(result.readings.depth).all() == is_nominal
    assert ("sonde_depth" not in result.config.variables) == is_nominal


@pytest.mark.parametrize(
    ("name", "cells", "expected_times"),
    [
        ("Heure", ["0h15", "14h30", "15h", "16 h 05"], ["00:15", "14:30", "15:00", "16:05"]),
        ("Sample Time", ["0", "15", "945", "1030.0"], ["00:00", "00:15", "09:45", "10:30"]),
        ("Time", ["1500", "94500", "103000"], ["00:15", "09:45", "10:30"]),
        ("Hour", ["0", "15"], ["00:00", "15:00"]),
        ("Time", ["9 am", "2 PM"], ["09:00", "14:00"]),
        ("Tow time", ["10", "15"], ["00:00", "00:00"]),
    ],
)
def test_time_of_day_column_is_detected(name, cells, expected_times):
    readings = infer_and_read(f"Date,{name},chl\n" + "".join(f"2025-07-13,{cell},4\n" for cell in cells)).readings
    assert [str(time)[11:16] for time in readings.time] == expected_times


def test_integer_time_width_is_shared_between_chunks():
    readings = infer_and_read("Date,Time,chl\n2025-07-12,945,4\n" + "2025-07-13,15,4\n" * 9000).readings
    assert str(readings.time[-1]).startswith("2025-07-13T00:15")


def test_station_column_is_inferred_from_cells():
    rows = [(15 * step, f"S{step}{station}", "ok", station, 4) for step in range(20) for station in ("Kiel", "Laboe")]
    result = infer_and_read(format_csv("time,Probe,Note,Wo,chl", rows))
    assert result.config.columns.station == ("Wo",)
    assert '"Wo"  # GUESS' in result.config_text


def test_duplicate_keys_are_reported():
    rows = [(15 * step, f"S{step}{station}", 4) for step in range(20) for station in ("Kiel", "Laboe")]
    assert "20 of 40 rows count as duplicates" in infer_and_read(format_csv("time,Probe,chl", rows)).config_text


@pytest.mark.parametrize(
    "header",
    [
        "Chlorophylle a (µg/L),Oxygène dissous (mg/L),Saturation en oxygène (%),Salinité,Température (°C),Turbidité",
        "Chlorophyll-a [µg/l],Gelöster Sauerstoff,Sauerstoffsättigung,Salzgehalt,Wassertemperatur,Trübung",
        "Clorofila a,Oxígeno disuelto,Saturación de oxígeno,Salinidad,Temperatura del agua,Turbidez",
        "Clorofila-a,OD (mg/L),Oxigênio (%),Salinidade,Temperatura (ºC),Turbidez",
        "Chlorofyl-a,Zuurstof,Zuurstofverzadiging,Saliniteit,Watertemperatuur,Troebelheid",
    ],
)
def test_column_names_in_other_languages_are_recognized(header):
    config = infer_and_read(format_csv(f"time,Température de l'air (°C),{header}", [(0, *range(7))])).config
    assert list(config.variables) == ["chl", "do", "do_sat", "sal", "temp", "turb"]
    assert [variable.sources[0] for variable in config.variables.values()] == header.split(",")


def test_custom_variable_name_is_not_translated():
    config = infer_and_read(format_csv("time,Conductivité (µS/cm)", [(0, 1)])).config
    assert list(config.variables) == ["conductivite_us_cm"]


def test_positions_with_hemispheres_are_detected(caplog):
    rows = [(0, "41.50 S", "72°54.0'W", 4), (15, "N41 30", "E 5", 4), (30, "no fix", "72.9 W", 4)]
    readings = infer_and_read(format_csv("time,lat,lon,chl", rows)).readings
    np.testing.assert_allclose([readings.lat, readings.lon], [[-41.5, 41.5, np.nan], [-72.9, 5, np.nan]])
    assert 'line 4: lat: "no fix"' in caplog.text


def test_ndbc_file_is_recognized():
    _, config, readings = infer_and_read(
        "#YY  MM DD hh mm   DEPTH  OTMP   COND   SAL   O2% O2PPM  CLCON\n"
        "#yr  mo dy hr mn       m  degC  mS/cm   psu     %   ppm   ug/l\n"
        "2025 04 09 11 30     1.0 20.04     MM 29.99  90.1  7.00     MM\n"
        "2025 04 09 10 30     1.0 20.02     MM 29.86  88.2  6.87   4.05\n"
    )
    assert list(config.variables) == ["chl", "do", "do_sat", "sal", "temp"]
    assert str(readings.time[1]).startswith("2025-04-09T11:30")
    assert np.isnan(readings.values[1, 0])
