"""The alerts of a stream with their incidents and acknowledgements, for `somstream alert list`."""

from collections.abc import Iterator
from typing import Any

from somstream.core.pipeline import HistoryReader
from somstream.core.service_config import SEVERITIES
from somstream.water.alerts.manager import AlertRow, parse_alert_table
from somstream.water.incidents.catalog import RuleCatalog
from somstream.water.iso_times import format_iso_time
from somstream.water.pipeline import WaterPipeline
from somstream.water.transitions import AlertKey


def list_alerts(pipeline: WaterPipeline, history: HistoryReader, *, include_resolved: bool) -> list[dict[str, Any]]:
    """Return JSON-serializable alerts: the firing ones by severity, and then the resolved ones, newest first."""
    catalog = RuleCatalog(pipeline.config)
    active_alerts = pipeline.alert_manager.active_alerts
    intervals: list[tuple[AlertRow, float | None]] = [
        (alert.get_firing_row(key), None) for key, alert in active_alerts.items()
    ]
    if include_resolved:
        intervals += _iter_resolved_alerts(history)
    items = []
    for firing_row, end_s in sorted(intervals, key=lambda interval: -interval[0].transition.time_s):
        key = firing_row.transition.key
        # An old incident is no longer in the pipeline's state.
        incident = pipeline.incident_stage.registry.find_incident(firing_row.alert_id)
        record = incident.alerts[firing_row.alert_id] if incident else None
        traits = catalog.get_traits(key)
        items.append(
            {
                "alert_id": firing_row.alert_id,
                "incident_id": incident.id if incident else None,
                "family": traits.family,
                "group": pipeline.config.get_station_group(key.station),
                "severity": SEVERITIES[record.level if record else traits.level],
                "status": "firing" if end_s is None else "resolved",
                "station": key.station,
                "station_name": pipeline.config.get_station_name(key.station),
                "rule": key.rule,
                "variable": key.variable,
                "since": format_iso_time(firing_row.transition.time_s),
                "until": None if end_s is None else format_iso_time(end_s),
                "acknowledged": record.is_acknowledged if record else False,
                "acknowledged_by": record.acknowledged_by if record else "",
                "comment": record.comment if record else "",
                "fault_evidence": firing_row.transition.fault_evidence,
                "silenced": end_s is None and pipeline.alert_manager.is_silenced(key),
                "description": pipeline.incident_stage.describe_alert(record)
                if record
                else firing_row.transition.reason,
            }
        )
    return sorted(items, key=lambda item: 1 if item["until"] else -SEVERITIES.index(item["severity"]))


def _iter_resolved_alerts(history: HistoryReader) -> Iterator[tuple[AlertRow, float]]:
    firing_rows: dict[AlertKey, AlertRow] = {}
    for table, _fraction in history.iter_chunks("alerts"):
        for row in parse_alert_table(table):
            if row.transition.is_firing:
                firing_rows[row.transition.key] = row
            elif firing_row := firing_rows.pop(row.transition.key, None):
                yield firing_row, row.transition.time_s


def format_alert_item(item: dict[str, Any]) -> list[str]:
    """Return the lines that show one item of `list_alerts`."""
    states = [item["severity"], item["status"], item["rule"]]
    if item["incident_id"]:
        states.append(f"incident {item['incident_id']}")
    if item["silenced"]:
        states.append("silenced")
    lines = [f"{item['station'] or 'whole stream'}: {', '.join(states)}", item["description"]]
    if not item["incident_id"]:
        lines.append(f"From {item['since']}" + (f" to {item['until']}." if item["until"] else "."))
    if item["fault_evidence"]:
        lines.append(f"Doubtful, by {item['fault_evidence']}")
    if item["acknowledged"]:
        operator = f" by {item['acknowledged_by']}" if item["acknowledged_by"] else ""
        lines.append(f"Acknowledged{operator}" + (f": {item['comment']}" if item["comment"] else "."))
    return lines
