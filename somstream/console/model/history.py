"""What the History panel shows: the selected variables and period, and the daemon's last reply."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from somstream.console.model.local_time import MAX_TIME_S, MIN_TIME_S
from somstream.console.model.triage import CRITICAL, AlertRow, get_worst_alerts
from somstream.console.model.view_models import get_sorted_variables, get_times_s
from somstream.core.history_schemas import MAX_QUERY_VARIABLES, HistoryView, SeriesQuery, SeriesView
from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR, SECONDS_PER_MINUTE
from somstream.core.view_schemas import BayView

MIN_SPAN_S = 10 * SECONDS_PER_MINUTE
SECONDS_PER_YEAR = 365.25 * SECONDS_PER_DAY
SPAN_PRESETS_S = {
    "Last 24 hours": SECONDS_PER_DAY,
    "Last 7 days": 7 * SECONDS_PER_DAY,
    "Last 30 days": 30 * SECONDS_PER_DAY,
    "Last 90 days": 90 * SECONDS_PER_DAY,
    "Last year": SECONDS_PER_YEAR,
    "Last 5 years": 5 * SECONDS_PER_YEAR,
    "All": MAX_TIME_S,
}
_DEFAULT_PRESET_BY_SAMPLING = {"continuous": "Last 7 days", "survey": "Last 5 years"}
_DEFAULT_INTERVAL_S_BY_SAMPLING = {"continuous": SECONDS_PER_HOUR, "survey": 30 * SECONDS_PER_DAY}
# The fraction of a period that follows its newest reading, or precedes the onset of an alert.
_END_MARGIN = 0.01
_ONSET_MARGIN = 0.1
_MIN_BIN_COUNT = 200
_MAX_BIN_COUNT = 1000
_TOTAL_BIN_COUNT = 4000

Period = tuple[float, float]


class LoadedHistory(NamedTuple):
    query: SeriesQuery
    view: HistoryView


class PendingEdit(NamedTuple):
    """A range that the user has selected for a flag."""

    station: str
    variable: str
    period: Period


@dataclass
class HistoryState:
    """The part of `ConsoleState` that belongs to the History panel.

    Attributes
    ----------
    variables
        The variables that the user selected. If there is none, the first station's most urgent one is shown.
    fixed_period
        The period that the user entered, zoomed or panned to. If it is None, `preset` follows the newest reading.
    focused_alert
        The alert whose onset is marked.
    error_message
        Why the last request failed, or empty.
    is_updating
        Whether an edit was sent whose revision is not yet in `loaded`.
    """

    variables: list[str] = field(default_factory=list)
    preset: str = ""
    fixed_period: Period | None = None
    focused_alert: AlertRow | None = None
    pending_edit: PendingEdit | None = None
    loaded: LoadedHistory | None = None
    error_message: str = ""
    is_updating: bool = False
    last_edited_station: str = ""
    is_playing: bool = False
    frame_age_s: float = 0.0

    def get_variables(self, bay: BayView, station: str) -> list[str]:
        if variables := [variable for variable in self.variables if variable in bay.variables]:
            return variables[:MAX_QUERY_VARIABLES]
        alert = get_worst_alerts(bay).get(station)
        if alert and alert.level == CRITICAL and alert.variable in bay.variables:
            return [alert.variable]
        return get_sorted_variables(bay)[:1]

    def get_preset(self, bay: BayView) -> str:
        return self.preset or _DEFAULT_PRESET_BY_SAMPLING[bay.sampling]

    def get_period(self, bay: BayView, stations: list[str], stored_period: Period | None) -> Period:
        """Return the fixed period, or else the preset's, which ends at the newest reading of `stations`."""
        if self.fixed_period:
            return self.fixed_period
        rows = [bay.station_rows[station] for station in stations if station in bay.station_rows]
        end_s = float(get_times_s(bay.stations)[rows].max(initial=MIN_TIME_S))
        start_s = end_s - SPAN_PRESETS_S[self.get_preset(bay)]
        if stored_period:
            start_s = min(max(start_s, stored_period[0]), end_s - SECONDS_PER_HOUR)
        return clip_period(start_s, end_s + _END_MARGIN * (end_s - start_s))

    def get_interval_s(self, bay: BayView) -> float:
        """Return the typical time between two readings of the plotted stations."""
        intervals_s = [series.interval_s for series in self.series if series.interval_s > 0]
        return float(np.median(intervals_s)) if intervals_s else _DEFAULT_INTERVAL_S_BY_SAMPLING[bay.sampling]

    @property
    def series(self) -> list[SeriesView]:
        return self.loaded.view.series if self.loaded else []

    def find_adjacent_time_s(self, bay: BayView, station: str, time_s: float, step: int) -> float:
        """Return the time of the reading of `station` after `time_s` if `step` is 1, or before it if `step` is -1.

        Outside the loaded readings, step by their typical interval.
        """
        interval_s = self.get_interval_s(bay)
        for series in self.series:
            if series.station == station and not series.bin_s:
                distances_s = step * (get_times_s(series.table) - time_s)
                # The depths and replicates of one survey have slightly different times.
                distances_s = distances_s[distances_s > interval_s / 4]
                if len(distances_s) and distances_s.min() < 4 * interval_s:
                    return time_s + step * float(distances_s.min())
        return time_s + step * interval_s


def get_bin_count(curve_count: int) -> int:
    """Return the bins of each curve. Many curves get fewer, which bounds the size of a reply and of a frame."""
    return min(max(_TOTAL_BIN_COUNT // curve_count, _MIN_BIN_COUNT), _MAX_BIN_COUNT)


def clip_period(start_s: float, end_s: float) -> Period:
    """Return the nearest period that can be plotted."""
    start_s = min(max(start_s, MIN_TIME_S), MAX_TIME_S - MIN_SPAN_S)
    return start_s, min(max(end_s, start_s + MIN_SPAN_S), MAX_TIME_S)


def extend_to_onset(period: Period, onset_s: float) -> Period | None:
    """Return a period from before `onset_s` to the end of `period`, or None if `period` already shows the onset."""
    start_s, end_s = period
    if start_s + _ONSET_MARGIN * (end_s - start_s) / 2 <= onset_s <= end_s:
        return None
    end_s = max(end_s, onset_s + SECONDS_PER_HOUR)
    return clip_period(onset_s - 2 * _ONSET_MARGIN * (end_s - onset_s), end_s)
