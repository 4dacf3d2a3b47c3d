"""Compare a period with earlier years, and test each station's monthly means for a trend."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from somstream.core.table import Table
from somstream.core.time_units import SECONDS_PER_DAY
from somstream.offline.reports.downsampling import encode_names
from somstream.offline.reports.period import ReportPeriod, TableSource
from somstream.offline.reports.statistics import get_usable_values
from somstream.water.batch import convert_to_unix_seconds

MAX_COMPARED_YEARS = 10
MIN_TREND_YEARS = 5
MAX_TREND_YEARS = 100
_MIN_TREND_MONTHS = 24
_MONTHS_PER_YEAR = 12


class Change(NamedTuple):
    """The mean of one variable over the stations that have values both in the period and in earlier years."""

    variable: str
    station_count: int
    year_count: int
    mean: float
    earlier_mean: float


class Trend(NamedTuple):
    """The result of a seasonal Kendall test. `slope_per_year` is Sen's slope, in the variable's unit."""

    slope_per_year: float
    p_value: float
    first_year: int
    last_year: int


def compute_earlier_means(
    source: TableSource, period: ReportPeriod, stations: Sequence[str], variables: Sequence[str]
) -> np.ndarray:
    """Return the means of the same calendar period in earlier years, with shape (stations, variables, years)."""
    # A longer period would overlap itself.
    year_count = MAX_COMPARED_YEARS if period.duration_s <= 366 * SECONDS_PER_DAY else 0
    means = np.empty((len(stations), len(variables), year_count))
    for index in range(year_count):
        earlier = period.shift_years(-index - 1)
        chunks = (chunk for chunk, _ in earlier.iter_results(source))
        means[:, :, index] = _compute_binned_means(chunks, stations, variables, np.array([-np.inf]))[:, :, 0]
    return means


def compute_changes(variables: Sequence[str], means: np.ndarray, earlier_means: np.ndarray) -> list[Change]:
    """Compare `means` (stations, variables) with `earlier_means`. Pairing keeps a new station from being a change."""
    changes = []
    for index, variable in enumerate(variables):
        has_year = ~np.isnan(earlier_means[:, index])
        is_paired = ~np.isnan(means[:, index]) & has_year.any(axis=1)
        if is_paired.any():
            changes.append(
                Change(
                    variable=variable,
                    station_count=int(is_paired.sum()),
                    year_count=int(has_year[is_paired].any(axis=0).sum()),
                    mean=means[is_paired, index].mean(),
                    earlier_mean=np.nanmean(earlier_means[is_paired, index], axis=1).mean(),
                )
            )
    return changes


def compute_trends(
    source: TableSource, period: ReportPeriod, stations: Sequence[str], variables: Sequence[str]
) -> dict[tuple[str, str], Trend]:
    """Return the trend up to the period's end by station and variable, where there are enough years."""
    last_year = period.get_local_time(period.end_s).year
    time_range = source.get_time_range("results")
    first_year = time_range[0].astype(datetime).year if time_range else last_year
    first_year = max(first_year, last_year - MAX_TREND_YEARS + 1)
    if last_year - first_year + 1 < MIN_TREND_YEARS:
        return {}
    month_starts_s = np.array(
        [
            datetime(year, month, 1, tzinfo=period.zone).timestamp()
            for year in range(first_year, last_year + 1)
            for month in range(1, _MONTHS_PER_YEAR + 1)
        ]
    )
    chunks = (chunk for chunk, _ in period._replace(start_s=month_starts_s[0]).iter_results(source))
    monthly_means = _compute_binned_means(chunks, stations, variables, month_starts_s)
    trends = {}
    for station_index, variable_index in np.ndindex(len(stations), len(variables)):
        means = monthly_means[station_index, variable_index].reshape(-1, _MONTHS_PER_YEAR)
        if trend := run_seasonal_test(means, first_year):
            trends[stations[station_index], variables[variable_index]] = trend
    return trends


def run_seasonal_test(means: np.ndarray, first_year: int) -> Trend | None:
    """Test `means` of shape (years, months), which are NaN where there is no value."""
    has_value = ~np.isnan(means)
    # A month that was sampled in only one year has no pair to compare.
    is_comparable_month = has_value.sum(axis=0) > 1
    has_value &= is_comparable_month
    years = np.flatnonzero(has_value.any(axis=1))
    if len(years) < MIN_TREND_YEARS or has_value.sum() < _MIN_TREND_MONTHS:
        return None
    # Every pair of years is compared within each month. pyMannKendall, the tests' oracle, loops over them in Python.
    earlier_years, later_years = np.triu_indices(len(means), k=1)
    slopes = (means[later_years] - means[earlier_years]) / (later_years - earlier_years)[:, None]
    score = abs(np.nansum(np.sign(slopes)))
    variance = sum(_compute_score_variance(month_means[~np.isnan(month_means)]) for month_means in means.T)
    # The normal approximation, with a continuity correction.
    p_value = math.erfc((score - 1) / math.sqrt(2 * variance)) if score else 1.0
    return Trend(float(np.nanmedian(slopes)), p_value, first_year + int(years[0]), first_year + int(years[-1]))


def _compute_score_variance(values: np.ndarray) -> float:
    """Return the variance of Kendall's score if `values` have no trend, corrected for ties."""
    counts = np.append(len(values), np.unique(values, return_counts=True)[1])
    terms = counts * (counts - 1) * (2 * counts + 5) / 18
    return terms[0] - terms[1:].sum()


def _compute_binned_means(
    chunks: Iterable[Table], stations: Sequence[str], variables: Sequence[str], bin_starts_s: np.ndarray
) -> np.ndarray:
    """Return the means of usable values with shape (stations, variables, bins), and NaN for an empty bin."""
    sums = np.zeros((len(variables), len(stations) * len(bin_starts_s)))
    counts = np.zeros(sums.shape)
    for chunk in chunks:
        station_indices = encode_names(chunk["station"], stations)
        bins = np.searchsorted(bin_starts_s, convert_to_unix_seconds(chunk["time"]), "right") - 1
        flat_indices = station_indices * len(bin_starts_s) + bins
        for index, variable in enumerate(variables):
            values = get_usable_values(chunk, variable)
            is_counted = (station_indices >= 0) & ~np.isnan(values)
            np.add.at(sums[index], flat_indices[is_counted], values[is_counted])
            np.add.at(counts[index], flat_indices[is_counted], 1.0)
    means = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
    return means.reshape(len(variables), len(stations), len(bin_starts_s)).swapaxes(0, 1)
