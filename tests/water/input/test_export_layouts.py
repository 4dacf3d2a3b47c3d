"""Small files with invented values, each in the layout of a public export or of a reported misread.

Each is read with the `c.toml` beside it, or else with the config that `init` generates.
"""

import csv
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from somstream.cli.app import app
from somstream.config import parse_config
from somstream.core.errors import ConfigError, InputError
from somstream.water.config_inference.generator import generate_config
from somstream.water.input.file_reader import open_files
from tests.support.water_input import read_file

CASES_DIRECTORY = Path(__file__).parent / "cases"
NON_DETECT = "<"
FAILED = "!"

# By case: the reading count, the index of one reading, its time, and its other expected fields.
# A text value is a number after NON_DETECT or FAILED, and None is a missing value.
EXPECTED_READINGS = {
    "header-gains-column": (7, 0, "2025-07-14T09:00", {"do": 1.0, "ph": None}),
    "sensor-count-changes": (6, 4, "2025-07-14T13:00", {"sal": 21, "temp": 25}),
    "two-digit-year-first": (6, 5, "2024-05-02T07:00", {"temp": 12.5}),
    "zone-in-header": (3, 0, "2025-07-14T16:00", {"temp": 13}),
    "header-offset-with-dst": (6, 3, "2025-11-02T09:00", {"temp": 10.4}),
    "database-time-of-day": (3, 1, "2025-01-14T13:10", {"station": "801"}),
    "speciation-column": (2, 0, "2025-06-03T14:00", {"no3": 1.0, "po4": 0.03}),
    "oxygen-umol-suffix": (4, 0, "2025-07-14T09:00", {"do": 20.5, "no3": 10}),
    "depth-feet-suffix": (6, 1, "2025-06-14T09:00", {"depth": 3.048, "do": 7.1}),
    "serial-suffix-headers": (4, 0, "2025-07-14T09:00", {"temp": 21, "sonde_depth": 3.01}),
    "ndbc-fill-99": (8, 2, "2025-07-14T02:00", {"chl": None, "turb": None, "ph": None, "do": 6.2}),
    "seabird-bad-flag": (8, 3, "2025-07-14T10:30", {"do": None, "temp": 14.3}),
    "provider-flags": (6, 2, "2025-07-14T02:00", {"do": "!1.7", "temp": 25.2}),
    "provider-non-detect": (3, 2, "2025-07-15T08:20", {"nh4": "<0.002", "chl": 7.7}),
    "field-blank": (2, 1, "2025-07-14T13:00", {"chl": 35}),
    "station-number": (9, 1, "2025-05-14T09:04", {"station": "31", "chl": 12.5}),
    "station-record-type": (8, 0, "2025-07-14T09:00", {"station": "input", "do_sat": 90.5}),
    "long-parameter-code": (3, 0, "2025-07-14T09:00", {"do": 7, "temp": 24, "lat": 38.5}),
    "long-french": (4, 0, "2025-05-14T11:05", {"chl": 4.5, "do": 8.5, "no3": 25, "nh4": "<0.05"}),
    "depth-with-unit-text": (3, 1, "2025-07-15T09:20", {"depth": 0.5, "chl": 8.4}),
    "oxygen-names": (3, 0, "2025-07-14T09:00", {"do": 30, "do_sat": 10}),
    "other-names": (3, 0, "2025-07-14T09:00", {"temp": 18, "sal": 30, "chl": 3, "po4": 0.01, "lon": -70.6}),
    "qualifier-in-cell": (5, 1, "2025-06-16T00:00", {"nh4": "<0.01", "do": 7.2}),
    "odv-blank-metadata": (6, 5, "2025-07-14T09:00", {"station": "S4", "depth": 20, "do": 60, "lat": 55.4}),
    "events-sheet": (8, 0, "2025-07-14T09:00", {"temp": 14.1}),
    "cp1252-read-as-utf16": (4, 3, "2025-07-14T12:00", {"temp": 24.3}),
    "seabird-cnv": (3, 1, "2025-07-14T09:10", {"do": None, "sal": 30.3, "temp": 14.2}),
    "french-month-names": (2, 1, "2025-08-14T09:30", {"chl": "<0.5", "temp": 19.5}),
    "baltimore": (2, 0, "2025-05-14T13:10", {"lat": 39.31, "lon": -76.62, "tp": "<0.01"}),
    "calcofi": (4, 1, "2025-03-01T00:00", {"depth": 50, "do": 4.1, "sal": 33.64, "no3": 12.1}),
    "canada-long-term": (2, 0, "2025-05-14T10:00", {"tp": "<0.002", "temp": 14.2}),
    "cchdo-bottle": (5, 2, "2025-07-14T03:45", {"station": "1", "depth": 99.6, "do": "!20.8", "no3": None}),
    "cdec": (3, 1, "2025-07-14T00:15", {"do": 7.2, "temp": None}),
    "cedar-key": (3, 1, "2025-06-16T00:00", {"do_bottom": 1.6, "depth": None}),
    "chesapeake-trends": (4, 1, "2025-05-14T00:00", {"replicate": "B", "do": 1.4}),
    "england-archive": (2, 0, "2025-05-14T09:10", {"nh4": "<0.03", "do_sat": 85}),
    "minidot": (3, 0, "2025-07-14T09:00", {"do": 7.1, "do_sat": 75.1}),
    "neon": (4, 2, "2025-07-14T00:10", {"do": "!0.3", "do_sat": "!4", "ph": 7.7}),
    "reservoir-catwalk": (3, 0, "2025-07-14T00:00", {"do": 1.2, "do_2": 7.9, "chl": 3.1}),
    "rijkswaterstaat": (2, 0, "2025-05-14T09:10", {"station": "Haven", "nh4": "<0.03", "do": 8.1}),
    "volunteer-long": (2, 0, "2025-05-14T09:10", {"do": 9.1, "do_sat": 92}),
    "waterbase": (2, 0, "2025-05-14T00:00", {"no3": 15.3, "nh4": "<0.02", "depth": 0.5}),
    "ceden": (3, 1, "2025-06-16T10:10", {"depth": 0.1, "nh4": 0.12}),
    "chesapeake-hub": (2, 1, "2025-05-14T09:10", {"depth": 11, "do": 1.4}),
    "city-beaches": (4, 1, "2025-06-14T18:00", {"station": "South Beach", "sonde_depth": 1.4}),
    "datastream": (2, 0, "2025-05-14T09:10", {"depth": 0.61, "tp": "<0.002"}),
    "day-of-year": (3, 1, "2025-07-14T09:30", {"do": 7.2}),
    "ecowatch": (3, 1, "2025-07-14T09:15", {"do": 7.2, "do_sat": 89.1}),
    "fish-survey": (3, 0, "2025-05-14T09:10", {"station": "AA001E", "do_sat": 80}),
    "gemstat": (2, 0, "2025-05-14T09:10", {"no3": "<0.02", "do": 8.1}),
    "hydrolab": (3, 1, "2025-07-14T10:00", {"do_sat": 89.1, "sonde_depth": 1.32}),
    "lake-buoy": (3, 0, "2025-07-14T00:00", {"do_sat": 88, "chl": 210}),
    "oxygen-logger": (4, 1, "2025-07-14T17:00", {"do": 7.2, "temp": 68.9}),
    "sensor-erddap": (3, 1, "2025-07-14T00:15", {"do": "!0.1", "depth": 1}),
    "shark": (4, 1, "2025-05-14T09:10", {"station": "VIK", "depth": 50, "sal": 33.1, "do": 1.2}),
    "split-clock": (3, 1, "2025-07-14T09:30", {"no3": 1.2}),
    "usgs-instantaneous": (3, 0, "2025-07-14T04:00", {"no3": "<0.05", "do": 7.1}),
}


def load_case(name):
    """Return the input file of a case, the text of its config, and the parsed config."""
    (path,) = (CASES_DIRECTORY / name).glob("input.*")
    config_path = path.with_name("c.toml")
    config_text = config_path.read_text() if config_path.exists() else generate_config(path)
    _, config = parse_config(config_text, path).get_stream(None)
    return path, config_text, config


@pytest.mark.parametrize("name", EXPECTED_READINGS)
def test_case_gives_expected_readings(name):
    reading_count, row, time, expected_fields = EXPECTED_READINGS[name]
    path, _, config = load_case(name)
    with open_files("bay", config, [path], lambda _: None) as file_input:
        (readings,) = file_input.iter_readings(lambda _: None)

    assert len(readings) == reading_count
    assert readings.time[row] == np.datetime64(time)
    for field, expected in expected_fields.items():
        if field in ("station", "replicate"):
            assert getattr(readings, field)[row] == expected
            continue
        mark = expected[0] if isinstance(expected, str) else ""
        expected_value = float(expected[1:]) if mark else np.nan if expected is None else expected
        if field in config.variables:
            column = list(config.variables).index(field)
            value = readings.values[row, column]
            assert readings.below[row, column] == (mark == NON_DETECT)
            assert readings.provider_flags[row, column] == (4 if mark == FAILED else 0)
        else:
            value = getattr(readings, field)[row]
        assert value == pytest.approx(expected_value, rel=2e-3, nan_ok=True), field

    summary = file_input.summary
    skipped_count = summary.skipped_counts.total()
    assert summary.used_count + summary.rejected_count + skipped_count + summary.non_data_count == summary.row_count
    if path.suffix in (".csv", ".txt"):
        assert summary.row_count == len(path.read_bytes().splitlines())


@pytest.mark.parametrize(
    ("name", "variable", "unit"),
    [
        ("oxygen-umol-suffix", "do", "umol/L"),
        ("serial-suffix-headers", "sonde_depth", "ft"),
        ("long-french", "no3", "mg/L as NO3"),
        ("speciation-column", "no3", "mg/L as N"),
        ("calcofi", "do", "mL/L"),
        ("waterbase", "nh4", "mg/L as NH4"),
        ("oxygen-logger", "temp", "degF"),
    ],
)
def test_stated_unit_is_configured(name, variable, unit):
    assert load_case(name)[2].variables[variable].unit == unit


def test_every_spelling_of_a_unit_is_converted():
    path, _, config = load_case("unit-spellings")
    readings, _ = read_file(config, path)
    assert config.variables["no3"].unit == "mg/L as N"
    assert readings.values[:, 0] == pytest.approx([1] * 6, rel=2e-3)


def test_two_digit_year_order_is_marked_as_a_guess():
    assert 'date_order = "ymd"  # GUESS' in load_case("two-digit-year-first")[1]


@pytest.mark.parametrize(
    ("name", "message", "setting", "field", "expected"),
    [
        ("hyphen-coordinates", "may be east or west. Set hemispheres", 'hemispheres = "NW"', "lon", -122.025),
        ("water-data-online", '"140" in "Quality Code" are unknown', "", "provider_flags", 3),
    ],
)
def test_unresolved_config_is_refused_until_it_is_edited(name, message, setting, field, expected):
    path = CASES_DIRECTORY / name / "input.csv"
    result = CliRunner().invoke(app, ["init", "water", "--from", str(path)])
    assert message in str(result.exception)
    with pytest.raises(ConfigError, match=message):
        parse_config(result.stdout, path)

    edited_text = re.sub(r"(?ms)^unresolved = .*?^\]$", setting, result.stdout)
    readings, _ = read_file(parse_config(edited_text, path).get_stream(None)[1], path)
    assert getattr(readings, field).max() == pytest.approx(expected, rel=2e-3)


def test_html_export_is_refused_by_name():
    with pytest.raises(InputError, match=r"is an HTML page.*Export the table as CSV"):
        load_case("html-export")


@pytest.mark.parametrize(
    ("name", "expected_alerts", "expected_output"),
    [
        ("header-gains-column", ["hypoxia firing"], "Read 9 rows: 7 in 7 readings, 0 invalid or empty, 2 of header"),
        ("oxygen-umol-suffix", ["hypoxia firing"], "4 stored"),
        ("qualifier-in-cell", ["hypoxia firing"], "5 stored"),
        ("field-blank", ["eutrophic firing"], "1 of blanks and other control samples"),
        ("station-record-type", [], 'Columns left out: "Sensor", "Record Type"'),
        ("ndbc-fill-99", [], "8 stored"),
        ("seabird-bad-flag", [], "8 stored"),
        ("provider-flags", [], "Values that the provider flagged: 3 failed"),
    ],
)
def test_replay_fires_only_expected_alerts(tmp_path, name, expected_alerts, expected_output):
    path, config_text, _ = load_case(name)
    config_path = tmp_path / "bay.toml"
    config_path.write_text(config_text, encoding="utf-8")
    result = CliRunner().invoke(app, ["replay", str(config_path), str(path), "--out", str(tmp_path)])
    assert expected_output in result.output
    rows = csv.DictReader((tmp_path / "alerts.csv").read_text().splitlines())
    alerts = [f"{row['rule']} {row['status']}" for row in rows]
    assert set(expected_alerts) <= set(alerts) if expected_alerts else not alerts
    assert "eutrophic resolved" not in alerts or name != "field-blank"


def test_output_does_not_crash_in_an_ascii_locale(tmp_path, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    path = CASES_DIRECTORY / "train-ascii-locale" / "input.csv"
    result = subprocess.run(
        [sys.executable, "-m", "somstream", "train", str(path)], cwd=tmp_path, capture_output=True, check=False
    )
    assert result.returncode == 0, result.stderr
