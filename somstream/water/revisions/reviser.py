"""Recompute the results and alerts of series whose history has changed.

A reading that is not the newest of its series, or an edit, makes a period *stale*. A *run* loads the last snapshot of
the series' state before that period, and passes the stored readings in time order through the same stages as live
readings. It ends at the first later snapshot that equals its own state, since nothing after that can differ. If it
reaches the newest reading instead, its state becomes the live state.

One call of `revise_next_page` reads a bounded number of rows, so live readings wait for one page at most.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable, StateTable, Stored, create_state_record
from somstream.core.jit import compile_in_place_kernel
from somstream.core.pipeline import HistoryReader
from somstream.core.table import TIME_DTYPE, Table, concatenate_tables, get_row_count, select_rows
from somstream.core.time_units import MICROSECONDS_PER_SECOND
from somstream.water.alerts.manager import AlertRow
from somstream.water.batch import ReadingBatch, Readings
from somstream.water.revisions.alert_record import AlertRecordEditor
from somstream.water.revisions.result_changes import build_replacement_rows
from somstream.water.revisions.series_states import SNAPSHOT_TABLE, SeriesSnapshot, SeriesStates
from somstream.water.revisions.stale_periods import (
    MAX_TIME_US,
    MIN_TIME_US,
    STALE_SERIES_CODEC,
    RevisionRun,
    StaleSeries,
)
from somstream.water.revisions.stored_readings import find_pruned_days, restore_readings
from somstream.water.series import SeriesRegistry
from somstream.water.transitions import AlertKey, AlertTransition

PAGE_ROW_COUNT = 8192
_ROWS_PER_SNAPSHOT = 512
_SNAPSHOT_PAGE_ROW_COUNT = 1024
# Most pages go to the oldest run, which others join as it reaches them. This share goes to the newest run.
_PAGES_PER_NEWEST_RUN = 4

_EXTENT_STATE = create_state_record(first_time_us=MAX_TIME_US, last_time_us=MIN_TIME_US, row_count=0)


class RerunResult(NamedTuple):
    """The recomputed columns of `results` for some readings, and the transitions of the revised rules."""

    columns: Table
    transitions: list[tuple[int, AlertTransition]]


# Runs readings, with the series index of each, through the revised stages.
RerunFunction = Callable[[Readings, np.ndarray], RerunResult]


@dataclass
class _SeriesPage:
    """What is left of one series in a page: indices and times of its rows, and its stored snapshots."""

    stale: StaleSeries
    run: RevisionRun
    rows: np.ndarray
    times_us: np.ndarray
    snapshots: list[SeriesSnapshot]
    has_converged: bool = False


class Reviser(Checkpointable):
    """`is_revised_alert` tells the alerts that `rerun_readings` produces from those that are final on arrival."""

    STATE = {
        "series_states": "_series_states",
        "extents": "_extents",
        "stale_series": Stored("_stale_series", STALE_SERIES_CODEC),
        "page_count": "_page_count",
    }

    def __init__(
        self,
        variables: list[str],
        series_registry: SeriesRegistry,
        series_states: SeriesStates,
        rerun_readings: RerunFunction,
        is_revised_alert: Callable[[AlertKey], bool],
    ) -> None:
        self._variables = variables
        self._series_registry = series_registry
        self._series_states = series_states
        self._rerun_readings = rerun_readings
        self._is_revised_alert = is_revised_alert
        self._extents = StateTable(_EXTENT_STATE)
        self._stale_series: dict[int, StaleSeries] = {}
        self._page_count = 0
        self._due_series: list[int] = []

    @property
    def stale_series_count(self) -> int:
        return len(self._stale_series)

    @property
    def stale_series_indices(self) -> Container[int]:
        return self._stale_series.keys()

    def mark_stale(self, series_index: int, start_us: int, end_us: int) -> None:
        self._stale_series.setdefault(series_index, StaleSeries()).add_period(max(start_us, MIN_TIME_US + 1), end_us)

    def mark_stale_seconds(self, series_index: int, start_s: float, end_s: float) -> None:
        """Like `mark_stale`, in Unix seconds. `end_s` may be infinite."""
        end_us = round(min(end_s * MICROSECONDS_PER_SECOND, MAX_TIME_US))
        self.mark_stale(series_index, round(start_s * MICROSECONDS_PER_SECOND), end_us)

    def mark_stations_stale(self, stations: list[str], start_us: int, end_us: int) -> None:
        """Mark a period in every series of `stations` that has readings in it."""
        extents = self._extents.ensure_row_count(len(self._series_registry))[:, 0]
        for station in stations:
            for series_index in self._series_registry.series_by_station.get(station, []):
                first_time_us, last_time_us, _ = extents[series_index].tolist()
                if start_us <= last_time_us and first_time_us <= end_us:
                    self.mark_stale(series_index, max(start_us, first_time_us), end_us)

    def mark_late_rows(self, batch: ReadingBatch, preexisting_max_time_s: float | None) -> None:
        """Mark the rows that are not after the newest row of their series as stale.

        `preexisting_max_time_s` is the end of stored rows that this state has not seen, as after a lost checkpoint.
        """
        extents = self._extents.ensure_row_count(batch.series_count)
        times_us = batch.readings.time.view(np.int64)
        is_late = np.empty(len(batch), bool)
        is_snapshot_due = np.zeros(batch.series_count, bool)
        preexisting_time_us = round(max((preexisting_max_time_s or -np.inf) * 1e6, MIN_TIME_US))
        late_count, due_count = _update_extents(
            extents, batch.series_indices, times_us, preexisting_time_us, _ROWS_PER_SNAPSHOT, is_late, is_snapshot_due
        )
        if late_count:
            self._mark_rows_stale(batch.series_indices[is_late], times_us[is_late])
        self._due_series = np.flatnonzero(is_snapshot_due).tolist() if due_count else []

    def pop_due_snapshots(self) -> dict[str, Table]:
        """Return the snapshots that the last batch made due, as pipeline output. Call this after all stages."""
        snapshots = [
            self._create_snapshot(index, int(self._extents.rows[index, 0]["last_time_us"]))
            for index in self._due_series
            if index not in self._stale_series
        ]
        self._due_series = []
        return self._series_states.build_snapshot_tables(snapshots)

    def revise_next_page(self, history: HistoryReader, alert_editor: AlertRecordEditor) -> dict[str, Table]:
        """Advance the runs by one page, and return the rows to store. The changes to alerts go to `alert_editor`."""
        self._page_count += 1
        select_leader = min if self._page_count % _PAGES_PER_NEWEST_RUN else max
        leader_index = select_leader(sorted(self._stale_series), key=lambda i: self._stale_series[i].next_time_us)
        if not self._stale_series[leader_index].run:
            self._start_runs(history, leader_index)
        start = np.datetime64(self._stale_series[leader_index].next_time_us, "us")
        end = history.find_page_boundary("results", start, PAGE_ROW_COUNT)
        end_us = MAX_TIME_US if end is None else int(end.astype(np.int64))
        results, readings, pages = self._read_page(history, start, np.datetime64(end_us, "us"))

        snapshots: list[SeriesSnapshot] = []
        with self._series_states.preserve_live_state():
            rows, columns = self._rerun_pages(readings, pages, snapshots)
        tables = self._series_states.build_snapshot_tables(snapshots)
        if len(rows):
            tables["results"] = build_replacement_rows(self._variables, select_rows(results, rows), columns)

        for series_index, page in pages.items():
            if page.has_converged:
                self._finish_run(history, alert_editor, series_index, page.run.cursor_us)
            elif end_us >= self._extents.rows[series_index, 0]["last_time_us"]:
                self._series_states.set_vector(series_index, self._series_states.decode_vector(page.run.state))
                self._finish_run(history, alert_editor, series_index, MAX_TIME_US)
            else:
                page.run.cursor_us = end_us
        return tables

    def _mark_rows_stale(self, series_indices: np.ndarray, times_us: np.ndarray) -> None:
        for series_index in np.unique(series_indices).tolist():
            series_times_us = times_us[series_indices == series_index]
            self.mark_stale(series_index, int(series_times_us.min()), int(series_times_us.max()))
            # The live stages have seen these rows out of order, so the live state is recomputed too.
            self.mark_stale(series_index, int(self._extents.rows[series_index, 0]["last_time_us"]), MAX_TIME_US)

    def _create_snapshot(self, series_index: int, time_us: int) -> SeriesSnapshot:
        vector = self._series_states.get_vector(series_index)
        return SeriesSnapshot(series_index, time_us, self._series_states.encode_vector(vector))

    def _start_runs(self, history: HistoryReader, leader_index: int) -> None:
        """Search backward for the leader's snapshot, and also start other runs whose snapshots are found."""
        leader = self._stale_series[leader_index]
        time = np.datetime64(leader.next_time_us, "us")
        end = history.find_page_boundary(SNAPSHOT_TABLE, time, _SNAPSHOT_PAGE_ROW_COUNT // 2)
        end_us = MAX_TIME_US if end is None else int(end.astype(np.int64))
        waiting = {
            index: stale
            for index, stale in self._stale_series.items()
            if not stale.run and stale.next_time_us <= end_us
        }
        initial_state = self._series_states.encode_vector(self._series_states.initial_vector)
        while not leader.run:
            start = history.find_page_boundary(SNAPSHOT_TABLE, time, _SNAPSHOT_PAGE_ROW_COUNT, reverse=True)
            start_us = MIN_TIME_US if start is None else int(start.astype(np.int64))
            table = history.get_rows_between(SNAPSHOT_TABLE, start, end)
            for index, stale in list(waiting.items()):
                first_time_us = int(self._extents.rows[index, 0]["first_time_us"])
                snapshots = self._series_states.parse_snapshot_table(table, index)
                if snapshots := [snapshot for snapshot in snapshots if snapshot.time_us < stale.next_time_us]:
                    stale.run = RevisionRun(snapshots[-1].time_us, snapshots[-1].time_us, snapshots[-1].state)
                elif start_us <= first_time_us:
                    stale.run = RevisionRun(first_time_us - 1, first_time_us - 1, initial_state)
                if stale.run:
                    del waiting[index]
            time = end = np.datetime64(start_us - 1, "us")

    def _read_page(
        self, history: HistoryReader, start: np.datetime64, end: np.datetime64
    ) -> tuple[Table, Readings | None, dict[int, _SeriesPage]]:
        """Return the stored results of the runs that continue in this range, their readings, and each run's part."""
        start_us, end_us = np.array([start, end], TIME_DTYPE).view(np.int64).tolist()
        runs = {
            index: stale.run
            for index, stale in sorted(self._stale_series.items())
            if stale.run and start_us <= stale.next_time_us <= end_us
        }
        stations = {self._series_registry.stations[index] for index in runs}
        results = history.get_rows_between("results", start, end, stations=stations)
        readings = None
        order = series_indices = times_us = np.empty(0, np.int64)
        if get_row_count(results):
            readings = restore_readings(self._variables, results)
            series_indices = self._series_registry.find_series(readings)
            times_us = readings.time.view(np.int64)
            # Replicates are numbered in order of arrival, so rows with one time are ordered by their values.
            order = np.lexsort((*readings.values.T, readings.depth, times_us, series_indices))
            series_indices = series_indices[order]
        snapshot_table = history.get_rows_between(SNAPSHOT_TABLE, start, end, stations=stations)
        pages = {}
        for index, run in runs.items():
            rows = order[slice(*series_indices.searchsorted([index, index + 1]))]
            rows = rows[times_us[rows] > run.cursor_us]
            snapshots = self._series_states.parse_snapshot_table(snapshot_table, index)
            snapshots = [snapshot for snapshot in snapshots if snapshot.time_us > run.cursor_us]
            pages[index] = _SeriesPage(self._stale_series[index], run, rows, times_us[rows], snapshots)
        return results, readings, pages

    def _rerun_pages(
        self, readings: Readings | None, pages: dict[int, _SeriesPage], snapshots: list[SeriesSnapshot]
    ) -> tuple[np.ndarray, Table]:
        """Rerun all series together, each from one snapshot to its next. Return the rows and their new columns."""
        for index, page in pages.items():
            self._series_states.set_vector(index, self._series_states.decode_vector(page.run.state))
        row_parts = [np.empty(0, np.int64)]
        column_parts = []
        while pages:
            stop_times_us = {index: _find_stop_time_us(page) for index, page in pages.items()}
            row_counts = [int(pages[i].times_us.searchsorted(stop_us, "right")) for i, stop_us in stop_times_us.items()]
            if readings and any(row_counts):
                series_indices = np.repeat(list(pages), row_counts)
                rows = np.concatenate(
                    [page.rows[:count] for page, count in zip(pages.values(), row_counts, strict=True)]
                )
                columns, transitions = self._rerun_readings(readings.select_rows(rows), series_indices)
                row_parts.append(rows)
                column_parts.append({"time": readings.time[rows], **columns})
                for row, transition in transitions:
                    pages[series_indices[row]].run.transitions.append(transition)
            for (index, page), row_count in zip(pages.items(), row_counts, strict=True):
                page.rows = page.rows[row_count:]
                page.times_us = page.times_us[row_count:]
                page.run.rows_since_snapshot += row_count
                snapshots += self._advance_run(page, self._create_snapshot(index, stop_times_us[index]))
            pages = {
                index: page
                for index, page in pages.items()
                if not page.has_converged and (len(page.rows) or page.snapshots)
            }
        return np.concatenate(row_parts), concatenate_tables(column_parts)

    def _advance_run(self, page: _SeriesPage, snapshot: SeriesSnapshot) -> list[SeriesSnapshot]:
        """Move a run to `snapshot`, and return the snapshot if it has to be stored."""
        run = page.run
        run.state = snapshot.state
        run.cursor_us = snapshot.time_us
        if page.snapshots and page.snapshots[0].time_us == snapshot.time_us:
            old_vector, new_vector = map(
                self._series_states.decode_vector, (page.snapshots.pop(0).state, snapshot.state)
            )
            run.rows_since_snapshot = 0
            if np.array_equal(old_vector, new_vector, equal_nan=True):
                page.has_converged = not page.stale.overlaps_time(snapshot.time_us)
                return []
        elif run.rows_since_snapshot < _ROWS_PER_SNAPSHOT:
            return []
        run.rows_since_snapshot = 0
        return [snapshot]

    def _finish_run(self, history: HistoryReader, editor: AlertRecordEditor, series_index: int, end_us: int) -> None:
        stale = self._stale_series[series_index]
        assert stale.run
        registry = self._series_registry
        series_key = (registry.stations[series_index], registry.depths[series_index], registry.layers[series_index])

        def is_revised_key(key: AlertKey) -> bool:
            return (key.station, key.depth, key.layer) == series_key and self._is_revised_alert(key)

        def is_pruned_row(row: AlertRow) -> bool:
            day = np.datetime64(round(row.transition.time_s * 1e6), "us").astype("datetime64[D]")
            return bool(find_pruned_days(history, row.transition.key.station, day, day))

        start, end = np.array([stale.run.start_us + 1, end_us], TIME_DTYPE)
        editor.replace_transitions(start, end, stale.run.transitions, is_revised_key, is_pruned_row)
        stale.finish_run(end_us)
        if not stale.periods:
            del self._stale_series[series_index]


def _find_stop_time_us(page: _SeriesPage) -> int:
    """Return the time of the next stored snapshot, or of an earlier row if the snapshots are too far apart."""
    stop_us = page.snapshots[0].time_us if page.snapshots else MAX_TIME_US
    row_count = int(page.times_us.searchsorted(stop_us, "right"))
    if page.snapshots and row_count < 2 * _ROWS_PER_SNAPSHOT:
        return stop_us
    return int(page.times_us[min(row_count, _ROWS_PER_SNAPSHOT) - 1]) if row_count else page.run.cursor_us


@compile_in_place_kernel
def _update_extents(
    extents: Any,
    series_indices: np.ndarray,
    times_us: np.ndarray,
    preexisting_time_us: int,
    rows_per_snapshot: int,
    is_late: np.ndarray,
    is_snapshot_due: np.ndarray,
) -> tuple[int, int]:
    """Fill the two masks, and return how many rows are late and how many snapshots became due."""
    late_count = 0
    due_count = 0
    for row in range(len(times_us)):
        extent = extents[series_indices[row], 0]
        is_unseen_history = extent.first_time_us == MAX_TIME_US and preexisting_time_us > MIN_TIME_US
        if is_unseen_history:
            extent.first_time_us = MIN_TIME_US
            extent.last_time_us = preexisting_time_us
        is_late[row] = is_unseen_history or times_us[row] <= extent.last_time_us
        late_count += is_late[row]
        extent.first_time_us = min(extent.first_time_us, times_us[row])
        extent.last_time_us = max(extent.last_time_us, times_us[row])
        extent.row_count += 1
        if extent.row_count % rows_per_snapshot == 0:
            is_snapshot_due[series_indices[row]] = True
            due_count += 1
    return late_count, due_count
