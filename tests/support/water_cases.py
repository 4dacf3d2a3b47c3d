"""Real water series, and the metrics on them that the benchmarks report and the tests assert."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somstream.core.table import Table, select_rows
from somstream.water.batch import Readings
from somstream.water.config.stream import WaterConfig
from somstream.water.input.file_reader import read_readings
from somstream.water.stream import open_pipeline
from tests.support.in_memory_history import InMemoryHistory
from tests.support.requirements import DATA_DIRECTORY

ONE_DAY = np.timedelta64(1, "D")
_BRISBANE_UTC_OFFSET = np.timedelta64(10, "h")
_DAYS_PER_MONTH = 30.44
_QARTOD_FAIL = 4
SERIES_FILES = {
    "brisbane": "brisbane/brisbane_water_quality.csv.gz",
    "tampa": "tampa/epc.csv.gz",
    "piney_point": "piney_point/response.csv.gz",
    "peconic": "peconic/lab_1976_2020.xlsx",
    "geas": "texas_sondes/0618-GEAS_17H104161_060718_060000.csv.gz",
    "obb": "texas_sondes/OBB_TEST.csv.gz",
}
_SONDE_CONFIGS = """
[geas]
scale = "estuary"
date_order = "mdy"
columns.time = ["Date (MM/DD/YYYY)", "Time (HH:MM:SS)"]
variables.chl = { unit = "ug/L", from = "Chlorophyll µg/L" }
variables.do = { unit = "mg/L", from = "ODO mg/L" }
variables.sal = { unit = "psu", from = "Sal psu" }
variables.temp = { unit = "degC", from = "Temp °C" }
variables.sonde_depth = { unit = "m", from = "Depth m" }
[obb]
scale = { classes = ["usual", "high"], bounds = { chl = [3.0] }, alert_from = "high" }
columns.time = "Date Time"
variables.chl = { unit = "RFU", from = "Chlorophyll-a Fluorescence (RFU) (1172443)" }
variables.do = { unit = "mg/L", from = "RDO Concentration (mg/L) (1162719)" }
variables.sal = { unit = "psu", from = "Salinity (PSU) (1162744)" }
variables.temp = { unit = "degC", from = "Temperature (°C) (1169309)" }
variables.sonde_depth = { unit = "m", from = "Depth (m) (1168206)" }
"""


def load_series_config(series: str, **overrides: Any) -> WaterConfig:
    """Return the config of a key of `SERIES_FILES`, with top-level keys replaced by `overrides`."""
    stream_section = tomllib.loads(_SONDE_CONFIGS).get(series)
    if stream_section is None:
        config_path = Path(__file__).parents[2] / "configs" / f"{series}.toml"
        stream_section = tomllib.loads(config_path.read_text(encoding="utf-8"))["streams"][series]
    return WaterConfig.model_validate(stream_section | overrides)


@cache
def load_series_readings(series: str) -> Readings:
    """Return the readings of a key of `SERIES_FILES`. The result is cached, so callers must not modify it."""
    path = DATA_DIRECTORY / "water" / SERIES_FILES[series]
    return read_readings(series, load_series_config(series), [path], lambda fraction_done: None)[0]


def run_pipeline(config: WaterConfig, readings: Readings) -> tuple[Table, Table]:
    """Return the results table, and the rows of the alerts table whose status is "firing"."""
    history = _process_readings(config, readings)
    alerts = history.get_rows_between("alerts")
    return history.get_rows_between("results"), select_rows(alerts, alerts["status"] == "firing")


def compute_class_agreement(results: Table, classes: list[str]) -> dict[str, float]:
    """Return, for each measured class, the fraction of its readings whose `map_class` is that class."""
    measured = select_rows(results, results["chl_flag"] < _QARTOD_FAIL)
    agreement = {}
    for class_name in classes:
        row_mask = measured["state"] == class_name
        if row_mask.any():
            agreement[class_name] = float(np.mean(measured["map_class"][row_mask] == class_name))
    return agreement


def measure_brisbane_alerts() -> dict[str, float]:
    """Return the number of episodes, how many had an alert, and the monthly rates of eutrophic and of all alerts.

    An episode is a run of consecutive local days whose median chlorophyll is above 5 µg/L.
    """
    readings = load_series_readings("brisbane")
    alerts = _process_readings(load_series_config("brisbane"), readings).get_rows_between("alerts")
    # The rows of one rule alternate between firing and resolved.
    transition_times = alerts["time"][alerts["rule"] == "eutrophic"] + _BRISBANE_UTC_OFFSET
    alert_starts = transition_times[::2]
    alert_ends = np.append(transition_times, readings.time[-1] + ONE_DAY)[1::2]

    local_days = (readings.time + _BRISBANE_UTC_OFFSET).astype("datetime64[D]")
    days, daily_medians = _compute_period_medians(local_days, readings.values[:, :1])
    bloom_days = days[daily_medians[:, 0] > 5]
    episodes = np.split(bloom_days, np.flatnonzero(np.diff(bloom_days) > ONE_DAY) + 1)
    has_alert = [((alert_starts < episode[-1] + ONE_DAY) & (alert_ends > episode[0])).any() for episode in episodes]
    month_count = (readings.time[-1] - readings.time[0]) / ONE_DAY / _DAYS_PER_MONTH
    fired_count = np.count_nonzero((alerts["status"] == "firing") & (alerts["rule"] != "silence"))
    return {
        "episodes": len(episodes),
        "alerted": int(np.count_nonzero(has_alert)),
        "eutrophic": len(alert_starts) / month_count,
        "all": fired_count / month_count,
    }


def run_oxygen_drop_case(*, steady_depth: bool) -> list[str]:
    """Return the rules that fire at GEAS from 18 July 2018. `steady_depth` holds the sonde's depth constant."""
    cached_readings = load_series_readings("geas")
    # Selecting by an index array copies the values.
    readings = cached_readings.select_rows(np.arange(len(cached_readings)))
    if steady_depth:
        depth_column = 4
        rows_after_move = np.flatnonzero(readings.time >= np.datetime64("2018-07-18T15:25"))
        readings.values[rows_after_move, depth_column] = readings.values[rows_after_move[0] - 1, depth_column]
    _, alerts = run_pipeline(load_series_config("geas"), readings)
    return alerts["rule"][alerts["time"] >= np.datetime64("2018-07-18T15:00")].tolist()


def measure_piney_point_delay_days() -> float:
    """Return the delay from the first survey above the class bound to the first eutrophic alert."""
    results, alerts = run_pipeline(load_series_config("piney_point"), load_series_readings("piney_point"))
    first_alert_time = alerts["time"][alerts["rule"] == "eutrophic"][0]
    first_exceedance_time = results["time"][results["chl"] > 20][0]
    return float((first_alert_time - first_exceedance_time) / ONE_DAY)


def measure_slow_bloom(kind: str, factor: float = 10) -> dict[str, float]:
    """Return the recall, the false positive rate and the first day of a novelty alert for the model type `kind`.

    The input is Brisbane's hourly medians, with chlorophyll multiplied by a ramp from 1 on day 60 to `factor` on
    day 120, and by `factor` afterwards.
    """
    source = load_series_readings("brisbane")
    hours, values = _compute_period_medians(source.time.astype("datetime64[h]"), source.values[:, [0, 1, 3]])
    has_chlorophyll = ~np.isnan(values[:, 0])
    hours = hours[has_chlorophyll]
    values = values[has_chlorophyll]
    days = (hours - hours[0]) / ONE_DAY
    bloom_bound = float(np.quantile(values[days < 60, 0], 0.75))
    values[:, 0] *= factor ** np.clip((days - 60) / 60, 0, 1)
    config = load_series_config(
        "brisbane",
        scale={"classes": ["clear", "bloom"], "bounds": {"chl": [bloom_bound]}, "alert_from": "bloom"},
        variables={"chl": "ug/L", "do": "mg/L", "temp": "degC"},
        model={"kind": kind},
    )
    results, alerts = run_pipeline(config, Readings.from_columns(hours, ["buoy"] * len(hours), values))
    is_bloom = results["chl"] > bloom_bound
    is_predicted_bloom = results["map_class"] == "bloom"
    novelty_times = alerts["time"][alerts["rule"] == "novelty"]
    return {
        "recall": is_predicted_bloom[is_bloom & (days >= 150)].mean(),
        "false_positives": is_predicted_bloom[~is_bloom & (days >= 60)].mean(),
        "novelty_day": (novelty_times[0] - hours[0]) / ONE_DAY if len(novelty_times) else np.inf,
    }


def _process_readings(config: WaterConfig, readings: Readings) -> InMemoryHistory:
    history = InMemoryHistory()
    history.add_output(open_pipeline("bay", config).process_readings(readings, history))
    return history


def _compute_period_medians(periods: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `periods`, and the median of each column of `values` in each."""
    medians = pd.DataFrame(values).groupby(periods.view(np.int64)).median()
    return medians.index.to_numpy().view(periods.dtype), medians.to_numpy(copy=True)
