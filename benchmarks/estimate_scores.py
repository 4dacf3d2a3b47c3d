"""Scores of a water stream's learned outputs on real series, test-then-train, with default settings.

The technicians' codes in the NERRS files are labels, and are not passed to somstream.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks.timing import DATA_DIRECTORY
from somstream.config import load_config
from somstream.core.estimate_columns import ESTIMATE_SUFFIXES
from somstream.runtime.replay import replay_files
from somstream.water.estimation.silent_stations import SilentStationEstimator
from tests.support.field_data import compute_rms

NERRS_STATIONS = ("apacp", "elksm", "noczb")
_UNITS = {
    "chl": "ug/L",
    "do": "mg/L",
    "temp": "degC",
    "sal": "psu",
    "ph": "",
    "turb": "NTU",
    "level": "m",
    "spcond": "uS/cm",
}
_CHLOROPHYLL_SCALE = '"estuary"'
_OXYGEN_SCALE = '{ classes = ["oxic", "low"], bounds = { do = [4.0] }, lower_is_worse = ["do"], alert_from = "low" }'
_BRISBANE_COLUMNS = {
    "Timestamp": "time",
    "Chlorophyll": "chl",
    "Dissolved Oxygen": "do",
    "Salinity": "sal",
    "Temperature": "temp",
    "pH": "ph",
    "Turbidity": "turb",
}
_SURVEY_FILES = {
    "Tampa": ("tampa/epc.csv.gz", "chla > 0", ["SampleTime", "epchc_station", "Longitude", "Latitude", "chla"]),
    "Peconic": (
        "peconic/tidy_chl_tn_secchi.csv.gz",
        "name == 'chla' and value > 0",
        ["Date", "BayStation", "Longitude", "Latitude", "value"],
    ),
}
_NORMAL_95TH_PERCENTILE = 1.645
_FAULT_CODES = "SBO|CBF|SSD|SPC|SSM|SBF|SIC|SWM|SOW|GOW|SQR|GQR|CMD|SSR|SNV|GIM"
_HOUR = pd.Timedelta(hours=1)
_FIRST_SCORED_TIME_S = pd.Timestamp("2010-01-01").timestamp()
_WARM_UP_H = 30 * 24
_GAP_REPLAY_COUNT = 5
_FLAG_FAIL = 4
_HYPOXIA_MG_PER_L = 2.0
_MIN_CHLOROPHYLL = 0.02


class ReplayOutput(NamedTuple):
    """`results` has the rows of the input table, in the same order."""

    results: pd.DataFrame
    alerts: pd.DataFrame


class GapScores(NamedTuple):
    rmse_ratio: float
    coverage: float
    # The fraction of the hidden values that got an estimate.
    availability: float


@cache
def load_series(name: str) -> pd.DataFrame:
    """Return a NERRS station, `brisbane` or `yolo`. `is_good` marks the rows that are scored."""
    directory = DATA_DIRECTORY / "water"
    if name == "brisbane":
        table = pd.read_csv(directory / "brisbane/brisbane_water_quality.csv.gz").rename(columns=_BRISBANE_COLUMNS)
        table = table.assign(station=name, is_good=True)
    elif name == "yolo":
        table = pd.read_csv(directory / "yolo/tidy.csv.gz").assign(is_good=True)
    else:
        table = pd.read_csv(directory / f"nerrs_hourly/{name}.csv.gz", low_memory=False)
        codes = table["do_code"].fillna("").where(table["do"].notna(), "")
        table["is_good"] = codes.str.startswith("<0>")
        table["is_fault"] = codes.str.contains("<-3>|<1>") & codes.str.contains(_FAULT_CODES)
        table["is_fault"] &= ~codes.str.contains("SCF|STF")
    table["time"] = pd.to_datetime(table["time"], utc=True)
    return table.drop_duplicates(["station", "time"]).sort_values(["time", "station"], ignore_index=True)


def _get_units(table: pd.DataFrame) -> dict[str, str]:
    return {name: unit for name, unit in _UNITS.items() if name in table}


def _format_config(units: dict[str, str], settings: str) -> str:
    """Return the TOML of a stream's section, which ends with `settings`."""
    scale = _CHLOROPHYLL_SCALE if "chl" in units else _OXYGEN_SCALE
    return f"scale = {scale}\n" + "".join(f'variables.{name} = "{unit}"\n' for name, unit in units.items()) + settings


def _write_input(directory: Path, table: pd.DataFrame, units: dict[str, str], settings: str) -> tuple[Path, Path]:
    """Write a config and a table with the variables of `units`, and return their paths."""
    config_path = directory / "bay.toml"
    config_path.write_text('[streams.bay]\nkind = "water"\n' + _format_config(units, settings))
    rows = table.filter(["time", "station", "lat", "lon", *units]).dropna(how="all", subset=list(units))
    times = np.datetime_as_string(pd.to_datetime(rows["time"], utc=True).dt.tz_localize(None), "s", "UTC")
    rows.assign(time=times).to_csv(directory / "input.csv", index=False)
    return config_path, directory / "input.csv"


def replay_results(table: pd.DataFrame, settings: str) -> pd.DataFrame:
    """Run `table` as a file through the function of `replay`, without its report. Return the results."""
    with tempfile.TemporaryDirectory() as directory:
        config_path, table_path = _write_input(Path(directory), table, _get_units(table), settings)
        stream_config = load_config(config_path).streams["bay"]
        with replay_files("bay", stream_config, [table_path], Path(directory), lambda _: None) as (_, store):
            return pd.DataFrame(store.get_rows_between("results"))


def _align_results(table: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    results["time"] = pd.to_datetime(results["time"], utc=True, format="ISO8601")
    return table[["time", "station"]].merge(results, how="left", on=["time", "station"])


@contextmanager
def open_replay_output(table: pd.DataFrame, units: dict[str, str], settings: str = "") -> Iterator[Path]:
    """Run `somstream replay` on the variables of `units`, and yield its output directory."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        arguments = ["replay", *_write_input(directory, table, units, settings), "--out", directory / "output"]
        subprocess.run([sys.executable, "-m", "somstream", *arguments], check=True, stdout=subprocess.DEVNULL)
        yield directory / "output"


@cache
def replay_series(name: str) -> ReplayOutput:
    table = load_series(name)
    with open_replay_output(table, _get_units(table)) as directory:
        results = pd.read_csv(directory / "results.csv", low_memory=False)
        alerts = pd.read_csv(directory / "alerts.csv")
    alerts["time"] = pd.to_datetime(alerts["time"], utc=True, format="ISO8601")
    return ReplayOutput(_align_results(table, results), alerts)


@cache
def score_gaps(name: str, variable: str, gap_h: int, settings: str = "") -> GapScores:
    """Hide each hour after the warm-up once, in gaps of `gap_h`, and score the estimates.

    The RMSE is that of the second half of each gap, and of the logarithm for chlorophyll. Persistence repeats the last
    value before the gap that did not fail.
    """
    table = load_series(name)
    age_h = (table["time"] - table.groupby("station")["time"].transform("min")) / _HOUR
    gaps = []
    for replay_index in range(_GAP_REPLAY_COUNT):
        # The extra hour moves the start of each gap through the day.
        phase_h = (age_h - _WARM_UP_H - replay_index * gap_h) % (_GAP_REPLAY_COUNT * gap_h + 1)
        is_hidden = (age_h >= _WARM_UP_H) & (phase_h < gap_h)
        results = _align_results(
            table, replay_results(table.assign(**{variable: table[variable].mask(is_hidden)}), settings)
        )
        usable_values = results[variable].where(results[f"{variable}_flag"] < _FLAG_FAIL)
        columns = {suffix.rpartition("_")[2]: results[variable + suffix] for suffix in ESTIMATE_SUFFIXES}
        columns["persistence"] = usable_values.groupby(table["station"]).ffill()
        rows = pd.DataFrame(columns | {"value": table[variable], "is_second_half": phase_h >= gap_h / 2})
        gaps.append(rows[is_hidden & table["is_good"]].dropna(subset=["value", "persistence"]))
    hidden = pd.concat(gaps)
    estimated = hidden.dropna()
    values = estimated.loc[estimated["is_second_half"], ["value", "estimate", "persistence"]]
    if variable == "chl":
        values = np.log10(values.clip(lower=_MIN_CHLOROPHYLL))
    return GapScores(
        rmse_ratio=compute_rms(values["estimate"] - values["value"])
        / compute_rms(values["persistence"] - values["value"]),
        coverage=estimated["value"].between(estimated["low"], estimated["high"]).mean(),
        availability=len(estimated) / len(hidden),
    )


def score_hypoxia_forecast(name: str) -> dict[str, float]:
    """Score good hours at or above the threshold that have 9 or more good hours among the next 12.

    The baseline is refitted every 30 days on all earlier hours. An hour without a probability counts as 0.
    """
    table = load_series(name)
    results, alerts = replay_series(name)
    oxygen = table["do"].where(table["is_good"]).set_axis(table["time"]).asfreq("h")
    future_min = oxygen[::-1].rolling(12, min_periods=9).min()[::-1].shift(-1)
    is_valid = ((oxygen >= _HYPOXIA_MG_PER_L) & future_min.notna()).to_numpy()
    is_event = (future_min < _HYPOXIA_MG_PER_L).to_numpy()
    hours = np.arange(len(oxygen))
    phases = 2 * np.pi * hours / 24
    features = np.column_stack([oxygen, oxygen.rolling(24, min_periods=1).min(), np.sin(phases), np.cos(phases)])
    baseline = np.zeros(len(oxygen))
    for start in range(_WARM_UP_H, len(oxygen), _WARM_UP_H):
        is_training = is_valid & (hours < start - 12)
        is_test = is_valid & (hours >= start) & (hours < start + _WARM_UP_H)
        if is_event[is_training].any() and is_test.any():
            model = LogisticRegression().fit(features[is_training], is_event[is_training])
            baseline[is_test] = model.predict_proba(features[is_test])[:, 1]
    probabilities = results.set_index("time")["hypoxia_probability"].reindex(oxygen.index).fillna(0).to_numpy()
    is_scored = is_valid & (hours >= _WARM_UP_H)

    def compute_skill(forecasts: np.ndarray) -> float:
        return float(1 - np.mean((forecasts - is_event)[is_scored] ** 2) / is_event[is_scored].var())

    firings = alerts[alerts["status"] == "firing"]
    onsets = firings["time"][firings["rule"] == "hypoxia"]
    risk_times = firings["time"][firings["rule"] == "hypoxia_risk"]
    is_warned = find_open_times(onsets - 2 * _HOUR, alerts, "hypoxia_risk")
    is_confirmed = [(oxygen[start : start + 24 * _HOUR] < _HYPOXIA_MG_PER_L).any() for start in risk_times]
    return {
        "skill": compute_skill(probabilities),
        "baseline_skill": compute_skill(baseline),
        "hypoxia_alerts": len(onsets),
        "warned": is_warned.sum(),
        "risk_alerts": len(risk_times),
        "confirmed": sum(is_confirmed),
    }


def find_open_times(times: pd.Series, alerts: pd.DataFrame, rule: str) -> np.ndarray:
    """Return whether an alert of `rule` is open at each of `times`. `alerts` are those of one series."""
    transitions = alerts[alerts["rule"] == rule].sort_values("time", kind="stable")
    is_firing = np.append(False, transitions["status"] == "firing")
    return is_firing[transitions["time"].searchsorted(times, side="right")]


def compute_open_fractions(rule: str) -> dict[str, float]:
    """Return the fraction of each kind of NERRS hour in which an alert of `rule` is open."""
    table = pd.concat(
        load_series(name).assign(is_open=find_open_times(load_series(name)["time"], replay_series(name).alerts, rule))
        for name in NERRS_STATIONS
    )
    is_low = table["do"] < _HYPOXIA_MG_PER_L
    return {
        "low_fault": table["is_open"][table["is_fault"] & is_low].mean(),
        "low_good": table["is_open"][table["is_good"] & is_low].mean(),
        "good": table["is_open"][table["is_good"]].mean(),
    }


def score_silent_stations(name: str, *, is_monthly: bool) -> dict[str, float]:
    """Replay a survey. Before the stream learns a sample, leave out each station that has a new value in it.

    The samples since 2010 with 15 or more new values are scored. With `is_monthly`, the input has one row for each
    station and month, with the geometric mean of its visits.
    """
    path, query, columns = _SURVEY_FILES[name]
    table = pd.read_csv(DATA_DIRECTORY / "water" / path, low_memory=False).query(query)[columns].dropna()
    table = table.set_axis(["time", "station", "lon", "lat", "chl"], axis=1).astype({"station": str})
    if is_monthly:
        months = pd.to_datetime(table["time"]).dt.to_period("M").dt.start_time
        table[["lon", "lat"]] = table.groupby("station")[["lon", "lat"]].transform("median")
        table = table.assign(time=months, chl=np.log(table["chl"])).groupby(["time", "station"], as_index=False).mean()
        table["chl"] = np.exp(table["chl"])
    learn_sample = SilentStationEstimator.learn_sample
    last_values: dict[str, float] = {}
    scores = []

    def score_and_learn_sample(
        estimator: SilentStationEstimator, names: np.ndarray, stations_xy: np.ndarray, values: np.ndarray, time_s: float
    ) -> None:
        rows = np.flatnonzero(~np.isnan(values[:, 0]) & (values[:, 0] != list(map(last_values.get, names))))
        for row in rows if time_s >= _FIRST_SCORED_TIME_S and len(rows) >= 15 else ():
            others = np.where(np.arange(len(names))[:, np.newaxis] == row, np.nan, values)
            estimate, error = estimator.estimate_values(names, stations_xy, others, time_s)[row, 0]
            scores.append((names[row], estimate - values[row, 0], error))
        last_values.update(zip(names[rows], values[rows, 0], strict=True))
        learn_sample(estimator, names, stations_xy, values, time_s)

    # No table holds these estimates, which are part of the fields.
    with patch.object(SilentStationEstimator, "learn_sample", score_and_learn_sample):
        replay_results(table, 'sampling = "survey"\n')
    errors = pd.DataFrame(scores, columns=["station", "error", "standard_error"]).dropna()
    is_covered = errors["error"].abs() <= _NORMAL_95TH_PERCENTILE * errors["standard_error"]
    by_station = is_covered.groupby(errors["station"]).agg(["mean", "size"]).query("size >= 30")["mean"]
    return {
        "rmse": compute_rms(errors["error"]),
        "availability": len(errors) / len(scores),
        "min_coverage": by_station.min(),
        "max_coverage": by_station.max(),
    }
