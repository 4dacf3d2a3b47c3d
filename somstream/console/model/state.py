"""The views that the console displays, and the user's selection.

Every change increments a counter in `ConsoleState.revisions`. A panel redraws when a counter that it watches changes.
"""

import math
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, tzinfo
from typing import Any, Literal, NamedTuple

import numpy as np

from somstream.console.model.history import HistoryState, Period, clip_period, extend_to_onset, get_bin_count
from somstream.console.model.local_time import get_zone
from somstream.console.model.signal_display import SignalDisplay
from somstream.console.model.triage import AlertRow, rank_stations
from somstream.console.model.view_models import StatusMessage
from somstream.core.history_schemas import MAX_QUERY_STATIONS, SeriesQuery
from somstream.core.topics import encode_topic_level
from somstream.core.view_schemas import (
    TROPHIC_VIEW_KEY,
    BayView,
    FieldView,
    GridView,
    MapView,
    SignalView,
    TrialsView,
    TrophicView,
)

SourceKind = Literal["water", "meg", "model"]
MAX_NAME_LENGTH = 256
_PLAYBACK_FRAME_COUNT = 150
_PLAYBACK_FRAME_S = 0.12


class Notification(NamedTuple):
    text: str
    is_error: bool = False


class ConsoleState:
    """The state that the data source and all panels share.

    Attributes
    ----------
    revisions
        A change counter for each view key, and for "selection", "option", "history", "series",
        "notification" and "rasters".
    history_time_s
        The past time that the user selected, or None for the live state.
    loaded_history_time_s
        The time of the displayed historical views. It differs from `history_time_s` until the daemon replies.
    selected_options
        The option selected in each panel's selector, by the panel's `layout_key`.
    selected_alert_keys
        The alerts that the user selected. If there is none, actions apply to those of the selected stations.
    search_texts
        The text in each panel's search field, by the panel's `layout_key`.
    station_sort_order
        The column by which the table of stations is sorted, and whether it is descending.
    selected_axis_value
        The selected latency or frequency of the class averages, in `TrialsView.axis_unit`.
    """

    def __init__(self, source_name: str, source_kind: SourceKind) -> None:
        self.source_name = source_name
        self.source_kind = source_kind
        self.revisions: Counter[str] = Counter()
        self.status: StatusMessage | None = None
        self.notification = Notification("")
        self.history = HistoryState()
        self.stored_time_range_s: tuple[float, float] | None = None
        self.history_time_s: float | None = None
        self.loaded_history_time_s: float | None = None
        self.selected_options: dict[str, str] = {}
        self.selected_station: str | None = None
        self.signal_display = SignalDisplay()
        self.selected_channel: str | None = None
        self.selected_axis_value: float | None = None
        self._selected_neurons: frozenset[int] = frozenset()
        self._compared_stations: list[str] = []
        self.selected_alert_keys: set[tuple[int, str, str]] = set()
        self.search_texts: dict[str, str] = {}
        self.station_sort_order = (1, False)
        self._live_views: dict[str, Any] = {}
        self._historical_views: dict[str, Any] | None = None

    def increment_revision(self, key: str) -> None:
        self.revisions[key] += 1

    def show_notification(self, text: str, *, is_error: bool = False) -> None:
        self.notification = Notification(text, is_error)
        self.increment_revision("notification")

    # Views

    def set_view(self, view_key: str, view: Any) -> None:
        self._live_views[view_key] = view
        self.increment_revision(view_key)

    def set_history_time(self, time_s: float | None) -> None:
        """Request the state at `time_s`, or return to the live state if it is None."""
        self.history_time_s = time_s
        if time_s is None:
            self.history.is_playing = False
            self.loaded_history_time_s = None
            self._historical_views = None
        self.increment_revision("history")

    def set_historical_views(self, time_s: float, views: dict[str, Any]) -> None:
        """Display the `views` of `time_s`, unless the user has already returned to the live state."""
        if self.history_time_s is not None:
            self.loaded_history_time_s = time_s
            self._historical_views = views
            self.increment_revision("history")

    def _get_view(self, view_key: str) -> Any:
        """Return the displayed view. A live field or bay view never substitutes for a missing historical one."""
        if self._historical_views is None or view_key == "map":
            return self._live_views.get(view_key)
        fallback_view = self._live_views.get(view_key) if view_key == "grid" else None
        return self._historical_views.get(view_key, fallback_view)

    @property
    def is_live(self) -> bool:
        return self.history_time_s is None

    @property
    def zone(self) -> tzinfo:
        return get_zone(self.live_bay.timezone) if self.live_bay else UTC

    @property
    def map(self) -> MapView | None:
        return self._get_view("map")

    @property
    def bay(self) -> BayView | None:
        return self._get_view("bay")

    @property
    def live_bay(self) -> BayView | None:
        return self._live_views.get("bay")

    @property
    def grid(self) -> GridView | None:
        return self._get_view("grid")

    @property
    def trophic(self) -> TrophicView | None:
        return self._get_view(TROPHIC_VIEW_KEY)

    @property
    def signal(self) -> SignalView | None:
        return self._get_view("signal")

    @property
    def trials(self) -> TrialsView | None:
        return self._get_view("trials")

    def get_field(self, variable: str) -> FieldView | None:
        view = self._get_view(get_field_view_key(variable))
        return view if isinstance(view, FieldView) else None

    def get_live_field(self, variable: str) -> FieldView | None:
        view = self._live_views.get(get_field_view_key(variable))
        return view if isinstance(view, FieldView) else None

    def get_station_neurons(self) -> dict[str, int]:
        """Return the most recent winning neuron of each station that has one."""
        bay = self.bay
        if bay is None or self.map is None:
            return {}
        neuron_count = self.map.neuron_count
        pairs = zip(bay.stations["station"].tolist(), bay.stations["neuron"].tolist(), strict=True)
        return {station: neuron for station, neuron in pairs if 0 <= neuron < neuron_count}

    # Selection

    def select_option(self, layout_key: str, option: str) -> None:
        self.selected_options[layout_key] = option
        self.increment_revision("option")

    def set_selection(self, *, station: str | None = None, neurons: Iterable[int] = ()) -> None:
        """Select a station, which implies its current neuron, or neurons, which imply their current stations."""
        self.selected_station = station
        self._selected_neurons = frozenset(neurons)
        self._compared_stations = []
        self.selected_alert_keys = set()
        self.history.focused_alert = None
        self.increment_revision("selection")

    def select_station(self, station: str | None, *, extend_selection: bool = False) -> None:
        """Select only `station`, or with `extend_selection` toggle it among the plotted stations."""
        stations = self.get_plotted_stations() if extend_selection else []
        if station in stations:
            stations.remove(station)
        elif len(stations) == MAX_QUERY_STATIONS:
            self.show_notification(f"At most {MAX_QUERY_STATIONS} stations can be compared.", is_error=True)
        elif station is not None:
            stations.append(station)
        alert = self.history.focused_alert
        self.set_selection(station=next(iter(stations), None))
        self._compared_stations = stations[1:]
        if alert and alert.station in stations:
            self.history.focused_alert = alert

    def select_neuron(self, neuron: int, *, extend_selection: bool = False) -> None:
        """Select only `neuron`, or with `extend_selection` toggle it in the current selection."""
        self.set_selection(neurons=self.get_selected_neurons() ^ {neuron} if extend_selection else {neuron})

    def select_sample(self, channel: str | None, axis_value: float | None) -> None:
        self.selected_channel = channel
        self.selected_axis_value = axis_value
        self.increment_revision("selection")

    def clear_selection(self) -> None:
        self.set_selection()
        self.select_sample(None, None)

    def select_adjacent_station(self, step: int) -> None:
        """Select the next worst station if `step` is 1, or the previous one if it is -1."""
        stations = rank_stations(self.bay) if self.bay else []
        if not stations:
            return
        if self.selected_station in stations:
            index = (stations.index(self.selected_station) + step) % len(stations)
        else:
            index = 0 if step > 0 else -1
        self.set_selection(station=stations[index])

    def get_selected_neurons(self) -> set[int]:
        if self.selected_station is not None:
            neuron = self.get_station_neurons().get(self.selected_station)
            return set() if neuron is None else {neuron}
        return {neuron for neuron in self._selected_neurons if self.map and neuron < self.map.neuron_count}

    def get_selected_stations(self) -> list[str]:
        if self.selected_station is not None:
            return [self.selected_station, *self._compared_stations]
        if not self._selected_neurons:
            return []
        return [station for station, neuron in self.get_station_neurons().items() if neuron in self._selected_neurons]

    def get_plotted_stations(self) -> list[str]:
        """Return the stations whose history is plotted: the selected ones, or else the one that is worst now."""
        bay = self.live_bay
        return self.get_selected_stations()[:MAX_QUERY_STATIONS] or (rank_stations(bay)[:1] if bay else [])

    def select_alert(self, alert: AlertRow) -> None:
        """Select the station of `alert`, and plot its variable with the onset in view."""
        self.set_selection(station=alert.station or None)
        self.selected_alert_keys = {alert.key}
        history = self.history
        history.focused_alert = alert
        if alert.variable and alert.variable not in history.variables:
            history.variables = [alert.variable, *(history.variables if len(history.variables) > 1 else [])]
        if query := self.build_series_query():
            history.fixed_period = extend_to_onset((query.start, query.end), alert.start_time_s) or history.fixed_period

    # History

    def build_series_query(self) -> SeriesQuery | None:
        """Return the query for what the History panel should show, or None if there is no station."""
        bay = self.live_bay
        stations = [station for station in self.get_plotted_stations() if len(station) <= MAX_NAME_LENGTH]
        if bay is None or not stations:
            return None
        history = self.history
        start_s, end_s = history.get_period(bay, stations, self.stored_time_range_s)
        if history.fixed_period is None and self.history_time_s is not None and self.history_time_s < start_s:
            # Page backward by whole spans, so that the plot stands still while the time moves within one.
            span_s = end_s - start_s
            shift_s = math.ceil((start_s - self.history_time_s) / span_s) * span_s
            start_s, end_s = clip_period(start_s - shift_s, end_s - shift_s)
        variables = [variable[:MAX_NAME_LENGTH] for variable in history.get_variables(bay, stations[0])]
        bin_count = get_bin_count(len(stations) * len(variables))
        return SeriesQuery(stations=stations, variables=variables, start=start_s, end=end_s, bins=bin_count)

    def set_period(self, period: Period | None) -> None:
        """Fix the plotted period and stations, or with None follow the newest readings."""
        self.history.fixed_period = period and clip_period(*period)
        if period and not self.get_selected_stations():
            # Otherwise a station that becomes the worst would replace the one under investigation.
            self.set_selection(station=next(iter(self.get_plotted_stations()), None))

    def step_history_time(self, step: int) -> None:
        """Look back at the next reading of the plotted station if `step` is 1, or the previous one if it is -1."""
        bay = self.live_bay
        if bay is None or self.stored_time_range_s is None:
            return
        first_s, last_s = self.stored_time_range_s
        station = next(iter(self.get_plotted_stations()), "")
        time_s = last_s if self.history_time_s is None else self.history_time_s
        time_s = max(self.history.find_adjacent_time_s(bay, station, time_s, step), first_s)
        self.set_history_time(time_s if time_s < last_s else None)

    def toggle_playback(self) -> None:
        """Pause, or play the plotted period from the displayed time, or from its start if that time is outside it."""
        query = self.build_series_query()
        if self.history.is_playing or query is None or self.stored_time_range_s is None:
            self.history.is_playing = False
            return
        if self.history_time_s is None or not query.start <= self.history_time_s < query.end:
            self.set_history_time(max(query.start, self.stored_time_range_s[0]))
        self.history.is_playing = True

    def advance_playback(self, elapsed_s: float) -> None:
        """Request the next frame once the previous one is displayed. Playback ends with a fixed period."""
        history = self.history
        query = self.build_series_query() if history.is_playing else None
        if query is None or self.live_bay is None or self.stored_time_range_s is None or self.history_time_s is None:
            return
        history.frame_age_s += elapsed_s
        if self.loaded_history_time_s != self.history_time_s or history.frame_age_s < _PLAYBACK_FRAME_S:
            return
        history.frame_age_s = 0
        step_s = max(history.get_interval_s(self.live_bay), (query.end - query.start) / _PLAYBACK_FRAME_COUNT)
        time_s = self.history_time_s + step_s
        if history.fixed_period and time_s >= query.end:
            time_s = query.end
            history.is_playing = False
        self.set_history_time(time_s if time_s < self.stored_time_range_s[1] else None)

    # MEG

    def get_focused_sample(self) -> tuple[int, int]:
        """Return the selected (channel index, sample index) of the averages. Each defaults to the highest contrast."""
        trials = self.trials
        assert trials is not None
        if self.selected_channel in trials.channels:
            channel_index = trials.channels.index(self.selected_channel)
        else:
            channel_index = int(trials.contrast.max(axis=1).argmax())
        if self.selected_axis_value is None:
            return channel_index, int(trials.contrast[channel_index].argmax())
        return channel_index, int(np.abs(trials.axis_values - self.selected_axis_value).argmin())


def get_field_view_key(variable: str) -> str:
    return f"field/{encode_topic_level(variable)}"
