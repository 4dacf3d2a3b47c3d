"""The alerts, incidents, edits and notifications that overlap a report's period. Times are Unix seconds."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from somstream.core.table import Table
from somstream.offline.reports.period import ReportPeriod, TableSource
from somstream.water.batch import convert_to_unix_seconds
from somstream.water.config.alerts import get_rule_spec

_SEVERITY_ORDER = ("critical", "warning", "info")


class AlertInterval(NamedTuple):
    """An alert from firing to resolution. `end_s` is infinite if it is not resolved."""

    station: str
    rule: str
    variable: str
    reason: str
    start_s: float
    end_s: float

    @property
    def is_about_water(self) -> bool:
        return not get_rule_spec(self.rule).is_about_equipment


class IncidentInterval(NamedTuple):
    """`end_s` is infinite while the incident is open."""

    family: str
    group: str
    severity: str
    stations: str
    start_s: float
    end_s: float


class EditInterval(NamedTuple):
    """The period that an edit changed. `variable` is empty for an edit of all variables."""

    station: str
    variable: str
    description: str
    author: str
    reason: str
    start_s: float
    end_s: float


class ReportEvents(NamedTuple):
    """Incidents are sorted by severity, and then by descending duration. The other lists are in time order."""

    alerts: list[AlertInterval]
    incidents: list[IncidentInterval]
    edits: list[EditInterval]


def read_events(source: TableSource, period: ReportPeriod) -> ReportEvents:
    def select_overlapping(intervals: Iterable[Any]) -> list[Any]:
        return [item for item in intervals if item.start_s <= period.end_s and item.end_s >= period.start_s]

    alerts = find_alert_intervals(chunk for chunk, _ in source.iter_chunks("alerts"))
    hypoxia_alerts = [alert for alert in alerts if alert.rule == "hypoxia"]
    incidents = [_mark_forecast(incident, hypoxia_alerts) for incident in select_overlapping(_iter_incidents(source))]
    incidents.sort(key=lambda incident: (_SEVERITY_ORDER.index(incident.severity), incident.start_s - incident.end_s))
    return ReportEvents(select_overlapping(alerts), incidents, select_overlapping(_iter_edits(source)))


def iter_rows(source: TableSource, table_name: str) -> Iterator[dict[str, Any]]:
    """Yield the rows of a small table, with datetime columns as Unix seconds."""
    for chunk, _ in source.iter_chunks(table_name):
        columns = [convert_to_unix_seconds(column) if column.dtype.kind == "M" else column for column in chunk.values()]
        for cells in zip(*(column.tolist() for column in columns), strict=True):
            yield dict(zip(chunk, cells, strict=True))


def find_alert_intervals(chunks: Iterable[Table]) -> list[AlertInterval]:
    """Pair the rows of the alerts table into intervals, in order of firing.

    An alert that fires again before it is resolved ends its previous interval.
    """
    intervals: list[AlertInterval] = []
    open_index_by_key: dict[tuple[str, float, str, str, str], int] = {}
    for chunk in chunks:
        times_s = convert_to_unix_seconds(chunk["time"]).tolist()
        # NaN is not equal to itself, so it cannot be part of a key.
        depths = np.nan_to_num(chunk["depth"], nan=-np.inf).tolist()
        columns = [chunk[name].tolist() for name in ("station", "replicate", "rule", "variable", "reason", "status")]
        rows = zip(times_s, depths, *columns, strict=True)
        for time_s, depth, station, layer, rule, variable, reason, status in rows:
            alert_key = (station, depth, layer, rule, variable)
            open_index = open_index_by_key.pop(alert_key, None)
            if open_index is not None:
                intervals[open_index] = intervals[open_index]._replace(end_s=time_s)
            if status == "firing":
                open_index_by_key[alert_key] = len(intervals)
                intervals.append(AlertInterval(station, rule, variable, reason, time_s, np.inf))
    return [interval for interval in intervals if interval.rule != "test"]


def _iter_incidents(source: TableSource) -> Iterator[IncidentInterval]:
    for row in iter_rows(source, "incidents"):
        end_s = _parse_time_s(row["closed"])
        yield IncidentInterval(
            row["family"], row["group"], row["severity"], row["stations"], _parse_time_s(row["opened"]), end_s
        )


def _mark_forecast(incident: IncidentInterval, hypoxia_alerts: list[AlertInterval]) -> IncidentInterval:
    """Rename an incident of the hypoxia family in which only `hypoxia_risk` fired."""
    if incident.family != "hypoxia":
        return incident
    stations = incident.stations.split(", ")
    for alert in hypoxia_alerts:
        if alert.station in stations and alert.start_s <= incident.end_s and alert.end_s >= incident.start_s:
            return incident
    return incident._replace(family="risk of hypoxia (forecast only)")


def _iter_edits(source: TableSource) -> Iterator[EditInterval]:
    """Yield the edits that are in force. The rows of one edit, such as a superseding file, are merged by series."""
    edits: dict[tuple[int, str, str], EditInterval] = {}
    undo_changes = set()
    for row in iter_rows(source, "edits"):
        if row["action"] == "undo":
            undo_changes.add(row["change"])
            continue
        start_s = _parse_time_s(row["start"])
        end_s = _parse_time_s(row["end"])
        edit = EditInterval(row["station"], row["variable"], row["change"], row["by"], row["reason"], start_s, end_s)
        key = (row["id"], edit.station, edit.variable)
        merged = edits.get(key, edit)
        edits[key] = merged._replace(start_s=min(merged.start_s, start_s), end_s=max(merged.end_s, end_s))
    yield from (edit for (edit_id, *_), edit in edits.items() if f"undo {edit_id}" not in undo_changes)


def _parse_time_s(text: str) -> float:
    """Return an ISO 8601 time in UTC as Unix seconds, or infinity if `text` is empty."""
    return float(convert_to_unix_seconds(np.datetime64(text.removesuffix("Z"), "us"))) if text else np.inf
