"""`somstream report` on a real store, against pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from somstream import read_results
from somstream.core.errors import InputError
from somstream.offline.reports import statistics
from tests.support.report_oracle import assert_summary_equals_pandas
from tests.support.stores import create_store

TIMEZONE = "America/New_York"
CONFIG = f"""
[streams.bay]
kind = "water"
scale = "estuary"
sampling = "survey"
timezone = "{TIMEZONE}"
variables = {{ chl = "ug/L", do = "mg/L", temp = "degC" }}
stations.north.name = "<i>North</i> shore"
stations.absent.name = "Lost buoy"
groups.strict = {{ stations = ["south"], alerts.hypoxia.below = 6.0 }}
"""
YEARS = range(2015, 2022)


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    """Surveys late on each 10th and last day of a month. Chlorophyll at `north` rises by 2 a year."""
    rng = np.random.default_rng(0)
    month_starts = pd.date_range(f"{YEARS[0]}-01", f"{YEARS[-1]}-12", freq="MS")
    days = (month_starts + pd.Timedelta(days=9)).union(month_starts + pd.offsets.MonthEnd())
    frames = []
    for index, station in enumerate(["north", "south", "unequipped"]):
        chl = 10 + 3 * np.sin(days.month) + rng.normal(0, 0.1, len(days)) + 2 * (days.year - YEARS[0]) * (index == 0)
        frame = {"time": days + pd.Timedelta(hours=22), "station": station, "lat": 27.5 + index / 50, "lon": -82.5}
        frame |= {"chl": np.nan if index == 2 else chl, "do": rng.uniform(3, 9, len(days)), "temp": 20.0}
        frames.append(pd.DataFrame(frame))
    readings = pd.concat(frames).round({"chl": 3, "do": 3})
    readings.loc[(readings["time"] == "2021-07-10 22:00") & (readings["station"] == "north"), "chl"] = 5000
    return create_store(tmp_path_factory.mktemp("report"), CONFIG, readings)


@pytest.fixture
def write_report(run_cli, config_path):
    def run_report(*options):
        run_cli("report", config_path, "-o", "out", *options)
        return Path("out/report.html").read_text(encoding="utf-8"), pd.read_csv("out/summary.csv")

    return run_report


@pytest.mark.parametrize("max_values_per_pass", [10**7, 1])
def test_summary_equals_pandas(write_report, config_path, monkeypatch, max_values_per_pass):
    monkeypatch.setattr(statistics, "_MAX_VALUES_PER_PASS", max_values_per_pass)
    _, summary = write_report()
    assert_summary_equals_pandas(summary, read_results(config_path), TIMEZONE, {("south", "do"): 6.0})


def test_end_date_includes_its_local_day_and_failed_values_are_excluded(write_report):
    _, summary = write_report("--start", "2021-07-01", "--end", "2021-07-31")
    chl = summary[summary["variable"] == "chl"].set_index("station")
    assert chl["count"].to_dict() == {"north": 1, "south": 2, "unequipped": 0}
    assert chl.loc["north", "max"] < 30


def test_report_states_change_and_trend(write_report):
    report, _ = write_report("--start", "2021-01-01", "--end", "2021-12-31")
    # The earlier years average 2.5 years after the first, and the period is 6 years after it.
    change_row = report.split("Other stations<td")[1].split("<tr>")[0]
    assert float(change_row.split('class="strong">')[1].split("<")[0]) == pytest.approx(7, abs=0.15)
    assert "+2 <small>(p &lt; 0.001, 2015–2021)" in report


def test_report_names_groups_and_absent_stations_as_text(write_report):
    report, _ = write_report()
    assert "&lt;i&gt;North&lt;/i&gt; shore" in report
    assert "<i>North" not in report
    assert "No reading came from Lost buoy" in report
    assert "Hypoxia, do below 6 mg/L" in report
    assert "unknown 100%" in report


def test_empty_period_is_named(write_report):
    with pytest.raises(InputError, match=r"no results from 2030-01-01 05:00 UTC.*run from 2015-01-11"):
        write_report("--start", "2030-01-01")
    assert not Path("out").exists()
