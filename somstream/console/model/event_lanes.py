"""The alerts and edits of the plotted stations, as bars in lanes above the plots."""

import math
from datetime import tzinfo
from typing import NamedTuple

from somstream.console.model.formatting import format_units_in_text
from somstream.console.model.local_time import format_local_time
from somstream.console.model.triage import AlertRow, get_severity_level, shorten_label
from somstream.console.model.view_models import get_times_s
from somstream.core.history_schemas import HistoryView
from somstream.core.service_config import SEVERITIES

MAX_LANE_COUNT = 6


class EventBar(NamedTuple):
    """An alert, with its severity `level`, or else an edit, with its `edit_id`."""

    start_s: float
    end_s: float
    station: str
    text: str
    heading: str
    details: str
    level: int | None = None
    edit_id: int | None = None
    author: str = ""

    def format_tooltip(self, zone: tzinfo) -> str:
        return f"{self.heading}\n{_format_span(self.start_s, self.end_s, zone)}\n{format_units_in_text(self.details)}"


class EventLane(NamedTuple):
    title: str
    bars: list[EventBar]


def build_event_lanes(history: HistoryView, live_alerts: list[AlertRow]) -> list[EventLane]:
    """Return a lane for each station and family, most severe first, and one for the edits.

    If there are too many lanes, each family has one lane for all stations.
    """
    alerts = list(zip(history.alerts["family"].tolist(), _build_alert_bars(history, live_alerts), strict=True))
    is_by_station = len({(family, bar.station) for family, bar in alerts}) < MAX_LANE_COUNT
    bars_by_key: dict[tuple[str, str], list[EventBar]] = {}
    # Severe alerts are drawn last, over the others.
    for family, bar in sorted(alerts, key=lambda alert: alert[1].level or 0):
        bars_by_key.setdefault((family, bar.station if is_by_station else ""), []).append(bar)
    lanes = [EventLane(f"{station} {family}".strip(), bars) for (family, station), bars in sorted(bars_by_key.items())]
    lanes.sort(key=lambda lane: -(lane.bars[-1].level or 0))
    if edit_bars := build_edit_bars(history):
        lanes.append(EventLane("edits", edit_bars))
    return lanes


def build_edit_bars(history: HistoryView) -> list[EventBar]:
    """Return the edits, oldest first."""
    edits = history.edits
    columns = [edits[name].tolist() for name in ("end_s", "id", "station", "variable", "change", "by", "reason")]
    bars = []
    for start_s, end_s, edit_id, station, variable, change, author, reason in zip(
        get_times_s(edits).tolist(), *columns, strict=True
    ):
        heading = f"Edit {edit_id}: {change}, {station} {variable or 'all variables'}"
        details = f"{author or 'Unknown operator'}: {reason}\nClick to undo"
        bars.append(EventBar(start_s, end_s, station, f"{change}: {reason}", heading, details, None, edit_id, author))
    return bars


def _build_alert_bars(history: HistoryView, live_alerts: list[AlertRow]) -> list[EventBar]:
    # The store has only the severity of an alert's rule, but a long outage is promoted while it fires.
    live_levels = {(alert.station, alert.label, alert.start_time_s): alert.level for alert in live_alerts}
    alerts = history.alerts
    columns = [alerts[name].tolist() for name in ("end_s", "station", "label", "severity", "incident_id", "reason")]
    bars = []
    for start_s, end_s, station, label, severity, incident_id, reason in zip(
        get_times_s(alerts).tolist(), *columns, strict=True
    ):
        text = shorten_label(label) + (f" · incident #{incident_id}" if incident_id > 0 else "")
        level = live_levels.get((station, label, start_s), get_severity_level(severity))
        heading = f"{station}: {text}, {SEVERITIES[level]}"
        bars.append(EventBar(start_s, end_s, station, text, heading, reason, level))
    return bars


def _format_span(start_s: float, end_s: float, zone: tzinfo) -> str:
    if end_s == math.inf:
        return f"Since {format_local_time(start_s, zone, with_zone=True)}"
    return f"{format_local_time(start_s, zone)} to {format_local_time(end_s, zone, with_zone=True)}"
