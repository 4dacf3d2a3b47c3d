"""Measure how the columns of a table partition its rows: the structural evidence for its keys."""

from functools import cached_property

import numpy as np

from somstream.core.table import encode_categories
from somstream.core.time_units import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.timestamps import ParsedTimestamps

ColumnsByRole = dict[str, list[str]]  # The config's `columns` section.

_KEY_ROLES = ("station", "depth", "replicate", "variable", "unit")
_MAX_SMALL_CATEGORY_COUNT = 20
_MAX_SURVEY_TIMES_PER_DAY = 20
_MAX_SPLIT_RATIO = 1.1  # Misspelled and renamed labels split a few groups in any real table.


class RowKeys:
    """The keys that `columns` give to the rows that have a valid time. Each array is sorted by station and time.

    A partition of the rows is an array of codes from 0, which are equal within a group.

    Attributes
    ----------
    rows : ndarray of int
        The indices into `table`.
    codes : ndarray of int
        The partition by time, station, depth, replicate, variable and unit.
    duplicate_count : int
        The rows that have the key of another row.
    """

    def __init__(self, table: TableChunk, columns: ColumnsByRole, timestamps: ParsedTimestamps) -> None:
        self.table = table
        self.columns = columns
        self.has_only_dates = timestamps.date_only.mean() > 0.5
        self.rows = np.delete(np.arange(len(table)), list(timestamps.errors))
        station_codes = self.encode_columns(*columns.get("station", []))
        order = np.lexsort((timestamps.times_us[self.rows], station_codes))
        self.rows = self.rows[order]
        self.station_codes = station_codes[order]
        self.times_us = timestamps.times_us[self.rows]
        self.days = self.times_us // MICROSECONDS_PER_DAY
        self._series_codes = self.encode_columns(*(name for role in _KEY_ROLES for name in columns.get(role, [])))
        self.codes = combine_codes(self.times_us, self._series_codes)
        self.duplicate_count = len(self.rows) - count_groups(self.codes)

    @cached_property
    def is_survey(self) -> bool:
        """True for discrete samples from a boat or a laboratory, and False for continuous monitoring."""
        steps_us = np.diff(self.times_us)
        is_same_station = np.diff(self.station_codes) == 0
        intervals_us = steps_us[is_same_station & (steps_us > 0)]
        # A boat may sample a station twice per visit, but a buoy rarely misses a day.
        if self.has_only_dates or not len(intervals_us) or (intervals_us > MICROSECONDS_PER_DAY).mean() > 0.25:
            return True
        # A boat also leaves within hours of a cast of many rows, and a buoy does not.
        visit_codes = np.r_[0, np.cumsum(~is_same_station | (steps_us > MICROSECONDS_PER_DAY))]
        durations_us = compute_group_ranges(self.times_us, visit_codes)[visit_codes]
        return bool((durations_us < min(3 * MICROSECONDS_PER_HOUR, np.ptp(self.times_us) / 4)).mean() > 0.5)

    def encode_columns(self, *names: str) -> np.ndarray:
        """Return the partition by the cells of `names`."""
        codes = np.zeros(len(self.rows), np.int64)
        for name in names:
            codes = combine_codes(codes, encode_categories(self.table.get_names(name)[self.rows])[1])
        return codes

    @cached_property
    def has_daily_visits(self) -> bool:
        """Whether a day is one visit. Until its stations are known, a survey may resemble a sparse series."""
        return self.is_survey or len(np.unique(self.times_us)) < _MAX_SURVEY_TIMES_PER_DAY * len(np.unique(self.days))

    def encode_visits(self, station_codes: np.ndarray) -> np.ndarray:
        """Return the partition by `station_codes`, the other keys, and the time, which in a survey is the day."""
        codes = combine_codes(station_codes, self._series_codes)
        return combine_codes(self.days if self.has_daily_visits else self.times_us, codes)

    def measure_separation(self, codes: np.ndarray) -> float:
        """Return the fraction of the duplicates that the partition `codes` distinguishes, or 0 if there are few."""
        if self.duplicate_count <= len(self.rows) / 50:
            return 0.0
        return (count_groups(combine_codes(self.codes, codes)) - count_groups(self.codes)) / self.duplicate_count

    def is_ordered_by(self, column: str) -> bool:
        """Return whether the numbers in `column` increase between consecutive rows with equal keys, as in a cast."""
        steps = np.diff(self.table.parse_numbers(column).values[self.rows])[np.diff(self.codes) == 0]
        return len(steps) > 1 and bool((steps > 0).mean() > 0.9)

    def find_separating_columns(self, column_names: list[str]) -> list[str]:
        """Return the columns whose recurring values distinguish half of the duplicates, with the fewest values first.

        A measurement distinguishes rows too, but its values do not recur from one time to the next.
        """
        row_count = len(self.table)
        max_number_count = min(row_count / 2, 3 * np.bincount(self.codes).max(initial=0))
        max_label_count = max(row_count / 2, _MAX_SMALL_CATEGORY_COUNT)
        distinct_counts = {name: len(self.table.count_cells(name)) for name in column_names}
        return [
            name
            for name in sorted(column_names, key=distinct_counts.__getitem__)
            if distinct_counts[name] <= (max_number_count if self.table.is_numeric(name) else max_label_count)
            and self.measure_separation(self.encode_columns(name)) >= 0.5
        ]


def list_unassigned_columns(table: TableChunk, columns: ColumnsByRole) -> list[str]:
    assigned_names = {name for names in columns.values() for name in names}
    return [name for name in table.column_names if name not in assigned_names]


def combine_codes(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the partition by both `values` and the partition `codes`."""
    value_codes = np.unique(values, return_inverse=True)[1]
    return np.unique(value_codes * count_groups(codes) + codes, return_inverse=True)[1]


def count_groups(codes: np.ndarray) -> int:
    return int(codes.max(initial=-1)) + 1


def is_split_by(codes: np.ndarray, values: np.ndarray) -> bool:
    """Return whether more than a few groups of the partition `codes` hold several `values`."""
    return count_groups(combine_codes(values, codes)) > _MAX_SPLIT_RATIO * count_groups(codes)


def compute_group_ranges(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the maximum minus the minimum of `values` for each group of `codes`, or NaN if it has none."""
    maxima = np.full(count_groups(codes), np.nan)
    minima = maxima.copy()
    np.fmax.at(maxima, codes, values.astype(float))
    np.fmin.at(minima, codes, values.astype(float))
    return maxima - minima
