"""Read the stored series of some stations, reduced to a bounded number of readings that includes every peak."""

from collections.abc import Iterable, Iterator

import numpy as np

from somstream.core.errors import InputError
from somstream.core.estimate_columns import ESTIMATE_SUFFIXES
from somstream.core.history_schemas import SERIES_VALUE_COLUMNS, SeriesQuery, SeriesView
from somstream.core.pipeline import View
from somstream.core.table import Table, concatenate_tables, get_row_count, select_rows
from somstream.core.view_schemas import build_view
from somstream.water.batch import ReadingBatch, convert_to_unix_seconds
from somstream.water.quality.flags import FLAG_FAIL, FLAG_SUSPECT
from somstream.water.revisions.stored_readings import restore_readings
from somstream.water.series import SeriesRegistry

MAX_SERIES_COUNT = 96
# A series with at most this many readings for each bin is not reduced.
MAX_UNREDUCED_ROWS_PER_BIN = 4
_MAX_BUFFERED_ROWS = 100_000


class _SeriesReducer:
    """Collects the rows of one series in time order, in bounded memory."""

    def __init__(self, query: SeriesQuery) -> None:
        self.row_count = 0
        self._query = query
        self._bin_s = (query.end - query.start) / query.bins
        self._tables: list[Table] = []
        self._buffered_row_count = 0
        self._intervals_s: list[np.ndarray] = []

    def add_rows(self, table: Table) -> None:
        if sum(map(len, self._intervals_s)) < _MAX_BUFFERED_ROWS:
            previous_times = self._tables[-1]["time"][-1:] if self._tables else table["time"][:0]
            self._intervals_s.append(np.diff(convert_to_unix_seconds(np.append(previous_times, table["time"]))))
        self._tables.append(table)
        self.row_count += get_row_count(table)
        self._buffered_row_count += get_row_count(table)
        if self._buffered_row_count > _MAX_BUFFERED_ROWS:
            self._tables = [self._select_extremes(concatenate_tables(self._tables))]
            self._buffered_row_count = 0

    def build_view(self, station: str, layer: str, variable: str) -> View:
        table = concatenate_tables(self._tables)
        is_reduced = self.row_count > MAX_UNREDUCED_ROWS_PER_BIN * self._query.bins
        intervals_s = np.concatenate(self._intervals_s)
        intervals_s = intervals_s[intervals_s > 0]
        return build_view(
            SeriesView,
            station=station,
            layer=layer,
            variable=variable,
            table=self._select_extremes(table) if is_reduced else table,
            row_count=self.row_count,
            bin_s=self._bin_s if is_reduced else 0.0,
            interval_s=float(np.median(intervals_s)) if len(intervals_s) else 0.0,
        )

    def _select_extremes(self, table: Table) -> Table:
        """Return each bin's lowest and highest value under each flag, and the ends of its widest estimates.

        The flags are separate so that a failed spike does not displace a real peak. The newest row is always kept.
        """
        bins = ((convert_to_unix_seconds(table["time"]) - self._query.start) // self._bin_s).astype(np.int64)
        flag_bins = 3 * bins + (table["flag"] == FLAG_SUSPECT) + 2 * (table["flag"] == FLAG_FAIL)
        rows = [
            _find_group_minima(flag_bins, table["value"]),
            _find_group_minima(flag_bins, -table["value"]),
            _find_group_minima(bins, table["estimate_low"]),
            _find_group_minima(bins, -table["estimate_high"]),
            np.array([len(bins) - 1]),
        ]
        return select_rows(table, np.unique(np.concatenate(rows)))


def _find_group_minima(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of the lowest of `values` in each group that has one that is not NaN."""
    minima = np.full(groups.max() + 1, np.nan)
    np.fmin.at(minima, groups, values)
    rows = np.flatnonzero(values == minima[groups])
    return rows[np.unique(groups[rows], return_index=True)[1]]


def read_series(chunks: Iterable[Table], query: SeriesQuery) -> list[View]:
    """Return a `SeriesView` for each station, layer and variable that has a reading in the chunks of `results`."""
    registry = SeriesRegistry()
    reducers: dict[tuple[int, str], _SeriesReducer] = {}
    for chunk in filter(get_row_count, chunks):
        for series_index, rows in _split_by_series(chunk, query.stations, registry):
            for variable in query.variables:
                table = _select_variable(chunk, rows, variable)
                if get_row_count(table):
                    reducers.setdefault((series_index, variable), _SeriesReducer(query)).add_rows(table)
        if len(reducers) > MAX_SERIES_COUNT:
            raise InputError(
                f"The request is too large: it has more than {MAX_SERIES_COUNT} combinations of station, depth and "
                "variable. Select fewer stations or variables."
            )
    return [
        reducer.build_view(registry.stations[series_index], _format_layer(registry, series_index), variable)
        for (series_index, variable), reducer in sorted(reducers.items())
    ]


def _split_by_series(chunk: Table, stations: list[str], registry: SeriesRegistry) -> Iterator[tuple[int, np.ndarray]]:
    batch = ReadingBatch.from_stored_readings(restore_readings([], chunk))
    for station_index, station in enumerate(stations):
        batch.partition_indices[chunk["station"] == station] = station_index
    registry.assign_series(batch)
    for series_index in np.unique(batch.series_indices).tolist():
        yield series_index, np.flatnonzero(batch.series_indices == series_index)


def _format_layer(registry: SeriesRegistry, series_index: int) -> str:
    """Return the layer and depth of a series, or "" if its station has no other series."""
    if len(registry.series_by_station[registry.stations[series_index]]) == 1:
        return ""
    depth_m = registry.depths[series_index]
    return f"{registry.layers[series_index]} {'' if depth_m is None else f'{depth_m:g} m'}".strip()


def _select_variable(chunk: Table, rows: np.ndarray, variable: str) -> Table:
    """Return the `rows` in which `variable` has a value or an estimate, as a `SeriesTable`."""
    if f"{variable}_flag" not in chunk:
        return {}
    table = {"time": chunk["time"][rows], "flag": chunk[f"{variable}_flag"][rows]}
    stored_names = [*(variable + suffix for suffix in ("", "_raw", *ESTIMATE_SUFFIXES)), "hypoxia_probability"]
    for name, stored_name in zip(SERIES_VALUE_COLUMNS, stored_names, strict=True):
        column = chunk.get(stored_name)
        table[name] = np.full(len(rows), np.nan) if column is None else column[rows].astype(float)
    return select_rows(table, np.isfinite(table["value"]) | np.isfinite(table["estimate"]))
