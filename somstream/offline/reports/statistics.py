"""Exact statistics of each station and variable in a period, and `summary.csv`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from somstream.core.table import Table, encode_categories
from somstream.files.atomic_write import open_atomic_write
from somstream.files.tables.serializers import serialize_csv, serialize_csv_line
from somstream.offline.reports.period import ReportPeriod, TableSource
from somstream.water.batch import convert_to_unix_seconds
from somstream.water.config.limits import Limit, find_limits
from somstream.water.config.stream import WaterConfig

# A median needs all of a station's values at once. Stations are read in as many passes as this budget requires.
_MAX_VALUES_PER_PASS = 10_000_000
# An interval of this many median intervals or more is a data gap.
_GAP_FACTOR = 1.5
_SUMMARY_COLUMNS = (
    "station",
    "variable",
    "unit",
    "count",
    "completeness",
    "mean",
    "median",
    "p90",
    "min",
    "max",
    "exceedance_days",
)


class VariableStatistics(NamedTuple):
    """One row of `summary.csv`, in its order, and the days past each limit. A statistic without values is NaN."""

    station: str
    variable: str
    unit: str
    value_count: int
    completeness: float
    mean: float
    median: float
    p90: float
    minimum: float
    maximum: float
    # The number of days past any limit, or -1 if the variable has no limit or no values.
    exceedance_day_count: int
    day_counts_by_limit: dict[Limit, int]


def get_usable_values(chunk: Table, variable: str) -> np.ndarray:
    """Return the values flagged 1 to 3, and NaN elsewhere, as also before the config had `variable`."""
    if variable not in chunk:
        return np.full(len(chunk["time"]), np.nan)
    flags = chunk[f"{variable}_flag"]
    return np.where((flags >= 1) & (flags <= 3), chunk[variable], np.nan)


def compute_statistics(
    source: TableSource, config: WaterConfig, period: ReportPeriod, row_counts: Mapping[str, int]
) -> dict[str, list[VariableStatistics]]:
    """Return the statistics of each variable, by station. `row_counts` has each station's number of readings."""
    statistics = {}
    day_starts_s = period.compute_day_starts_s()
    for stations in _partition_stations(row_counts, _MAX_VALUES_PER_PASS // (len(config.variables) + 1)):
        columns_by_station = _read_stations(source, config, period, stations)
        for station in stations:
            parts = columns_by_station.pop(station)
            times_s, values, is_non_detect = (np.concatenate(columns, axis=-1) for columns in zip(*parts, strict=True))
            summarizer = _StationSummarizer(station, config.get_station_config(station), period, times_s, day_starts_s)
            statistics[station] = list(map(summarizer.summarize_variable, config.variables, values, is_non_detect))
    return statistics


def write_summary_csv(path: Path, statistics: Mapping[str, Sequence[VariableStatistics]]) -> None:
    rows = [row for station in sorted(statistics) for row in statistics[station]]
    table = {
        name: np.array(cells, object if isinstance(cells[0], str) else None)
        for name, cells in zip(_SUMMARY_COLUMNS, zip(*rows, strict=True), strict=False)
    }
    with open_atomic_write(path) as file:
        file.write(serialize_csv_line(list(_SUMMARY_COLUMNS)))
        if rows:
            file.write(serialize_csv(table))


def _partition_stations(row_counts: Mapping[str, int], max_row_count: int) -> Iterator[list[str]]:
    stations: list[str] = []
    total_row_count = 0
    for station, row_count in row_counts.items():
        if stations and total_row_count + row_count > max_row_count:
            yield stations
            stations = []
            total_row_count = 0
        stations.append(station)
        total_row_count += row_count
    if stations:
        yield stations


def _read_stations(
    source: TableSource, config: WaterConfig, period: ReportPeriod, stations: list[str]
) -> dict[str, list[tuple[np.ndarray, np.ndarray, np.ndarray]]]:
    """Return each station's times, usable values and non-detect marks in parts. The last axis is the rows."""
    variables = list(config.variables)
    no_rows = (np.empty(0), np.empty((len(variables), 0)), np.empty((len(variables), 0), bool))
    parts = {station: [no_rows] for station in stations}
    for chunk, _ in period.iter_results(source):
        times_s = convert_to_unix_seconds(chunk["time"])
        values = np.array([get_usable_values(chunk, variable) for variable in variables])
        texts, text_codes = encode_categories(chunk["below_limit"])
        is_non_detect = np.array([[variable in text.split() for text in texts] for variable in variables])[
            :, text_codes
        ]
        names, codes = encode_categories(chunk["station"])
        rows_by_code = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        for station, rows in zip(names, rows_by_code, strict=True):
            if station in parts:
                parts[station].append((times_s[rows], values[:, rows], is_non_detect[:, rows]))
    return parts


def _compute_typical_interval_s(times_s: np.ndarray) -> float:
    """Return the mean interval without data gaps. The median alone would take monthly surveys for 28 days apart."""
    intervals_s = np.diff(times_s)
    intervals_s = intervals_s[intervals_s > 0]
    if not len(intervals_s):
        return np.nan
    return float(intervals_s[intervals_s < _GAP_FACTOR * np.median(intervals_s)].mean())


class _StationSummarizer:
    def __init__(
        self, station: str, config: WaterConfig, period: ReportPeriod, times_s: np.ndarray, day_starts_s: np.ndarray
    ) -> None:
        self._station = station
        self._config = config
        self._period = period
        self._times_s = times_s
        self._day_starts_s = day_starts_s
        self._day_indices = np.searchsorted(day_starts_s, times_s, "right") - 1
        self._limits = find_limits(config)
        self._interval_s = _compute_typical_interval_s(times_s)

    def summarize_variable(self, variable: str, values: np.ndarray, is_non_detect: np.ndarray) -> VariableStatistics:
        is_usable = ~np.isnan(values)
        usable_values = values[is_usable]
        days_by_limit = {
            limit: self._find_exceedance_days(limit, values, is_non_detect)
            for limit in self._limits
            if limit.variable == variable and len(usable_values)
        }
        minimum, median, p90, maximum = (
            np.quantile(usable_values, [0, 0.5, 0.9, 1]) if len(usable_values) else [np.nan] * 4
        )
        return VariableStatistics(
            station=self._station,
            variable=variable,
            unit=self._config.variables[variable].unit,
            value_count=len(usable_values),
            completeness=self._compute_completeness(self._times_s[is_usable]),
            mean=usable_values.mean() if len(usable_values) else np.nan,
            median=median,
            p90=p90,
            minimum=minimum,
            maximum=maximum,
            exceedance_day_count=len(set().union(*days_by_limit.values())) if days_by_limit else -1,
            day_counts_by_limit={limit: len(days) for limit, days in days_by_limit.items()},
        )

    def _compute_completeness(self, usable_times_s: np.ndarray) -> float:
        """Return the number of distinct times with a value, over the number expected at the typical interval."""
        time_count = np.count_nonzero(np.diff(usable_times_s, prepend=-np.inf))
        if not time_count:
            return 0.0
        expected_count = np.maximum(np.round(self._period.duration_s / self._interval_s), 1)
        return float(np.minimum(time_count / expected_count, 1))

    def _find_exceedance_days(self, limit: Limit, values: np.ndarray, is_non_detect: np.ndarray) -> set[int]:
        is_past = (values > limit.threshold) & ~is_non_detect if limit.is_upper else values < limit.threshold
        days = np.unique(self._day_indices[is_past]).tolist()
        if not limit.months:
            return set(days)
        return {day for day in days if self._period.get_local_time(self._day_starts_s[day]).month in limit.months}
