"""The active alerts, their acknowledgements and silences, and the rows that announce their transitions.

A firing and its resolution share an `alert_id`. The table `alert_log` holds every row as it was announced. The table
`alerts` is the record as it now stands, which a revision may change.

A resolution is notified only if its firing was. An alert that outlasts its silence is notified when the silence ends.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, Codec, Stored
from somstream.core.errors import InputError
from somstream.core.table import TIME_DTYPE, Table, build_tombstones, concatenate_tables, get_row_count
from somstream.water.batch import convert_to_unix_seconds
from somstream.water.iso_times import format_iso_time
from somstream.water.series import SeriesRegistry
from somstream.water.transitions import AlertKey, AlertTransition

MAX_SILENCES = 10_000
_COLUMN_DTYPES: dict[str, Any] = {
    "time": TIME_DTYPE,
    "station": object,
    "rule": object,
    "status": object,
    "value": float,
    "variable": object,
    "reason": object,
    "notify": np.int8,
    "depth": float,
    "replicate": object,
    "alert_id": np.int64,
    "fault_evidence": object,
}
_EMPTY_ALERT_TABLE = {name: np.empty(0, dtype) for name, dtype in _COLUMN_DTYPES.items()}
_EMPTY_LOG_COLUMN = {"announced": np.empty(0, object)}
# An alert of the first rule is doubtful if the second fires for the same sensor while it lasts.
_HYPOXIA_RULE = "hypoxia"
_FAULT_RULE = "sensor_fault"

# A station and a rule. None matches any.
_SilenceKey = tuple[str | None, str | None]


class AlertRow(NamedTuple):
    """A row of `alerts` or `alert_log`. `amended_row` replaces an earlier firing that it makes doubtful."""

    transition: AlertTransition
    should_notify: bool
    alert_id: int
    is_retraction: bool = False
    amended_row: "AlertRow | None" = None

    @property
    def status(self) -> str:
        if self.is_retraction:
            return "retracted"
        return "firing" if self.transition.is_firing else "resolved"


@dataclass
class ActiveAlert:
    alert_id: int
    time_s: float
    value: float
    reason: str
    is_notified: bool
    is_acknowledged: bool = False
    fault_evidence: str = ""

    def get_firing_row(self, key: AlertKey) -> AlertRow:
        transition = AlertTransition(self.time_s, key, True, self.value, self.reason, self.fault_evidence)
        return AlertRow(transition, self.is_notified, self.alert_id)


def create_series_transition(
    series_registry: SeriesRegistry,
    series_index: int,
    *,
    rule: str,
    variable: str,
    time_s: float,
    is_firing: bool,
    value: float,
    reason: str,
) -> AlertTransition:
    """Return a transition of an alert on one series. The reason is prefixed with the series' layer, if it has one."""
    layer = series_registry.layers[series_index]
    key = AlertKey(series_registry.stations[series_index], series_registry.depths[series_index], rule, variable, layer)
    return AlertTransition(time_s, key, is_firing, value, f'Layer "{layer}": {reason}' if layer else reason)


def build_alert_table(alert_rows: Sequence[AlertRow]) -> Table:
    if not alert_rows:
        return dict(_EMPTY_ALERT_TABLE)
    rows = [
        {
            "time": round(row.transition.time_s * 1e6),
            "station": row.transition.key.station,
            "rule": row.transition.key.rule,
            "status": row.status,
            "value": row.transition.value,
            "variable": row.transition.key.variable,
            "reason": row.transition.reason,
            "notify": row.should_notify,
            "depth": row.transition.key.depth,
            "replicate": row.transition.key.layer,
            "alert_id": row.alert_id,
            "fault_evidence": row.transition.fault_evidence,
        }
        for row in alert_rows
    ]
    return {name: np.array([row[name] for row in rows], dtype) for name, dtype in _COLUMN_DTYPES.items()}


def build_record_table(alert_rows: Sequence[AlertRow]) -> Table:
    """Return the rows to append to `alerts`: `alert_rows`, each followed by the replacement of its `amended_row`."""
    tables = []
    start = 0
    for stop, row in enumerate(alert_rows, 1):
        if row.amended_row:
            replacement = build_alert_table([row.amended_row])
            tables += [build_alert_table(alert_rows[start:stop]), build_tombstones(replacement), replacement]
            start = stop
    return concatenate_tables([*tables, build_alert_table(alert_rows[start:])])


def build_log_table(alert_table: Table, announcement_times_s: Sequence[float] | float) -> Table:
    """Return the rows to append to `alert_log`, with the clock time at which each, or all, were announced."""
    if not get_row_count(alert_table):
        return alert_table | _EMPTY_LOG_COLUMN
    times_s = np.broadcast_to(announcement_times_s, get_row_count(alert_table)).tolist()
    return alert_table | {"announced": np.array(list(map(format_iso_time, times_s)), object)}


def parse_alert_table(table: Table) -> list[AlertRow]:
    """Invert `build_alert_table`. The `alert_id` is -1 in rows that were stored before alerts had one."""
    if not table:
        return []
    times_s = convert_to_unix_seconds(table["time"]).tolist()
    depths = [None if np.isnan(depth) else depth for depth in table["depth"].tolist()]
    keys = map(AlertKey, table["station"], depths, table["rule"], table["variable"], table["replicate"])
    is_firing = (table["status"] == "firing").tolist()
    evidence_texts = table.get("fault_evidence", [""] * len(times_s))
    transitions = map(
        AlertTransition, times_s, keys, is_firing, table["value"].tolist(), table["reason"], evidence_texts
    )
    alert_ids = table.get("alert_id", np.full(len(times_s), -1)).tolist()
    is_retraction = (table["status"] == "retracted").tolist()
    return list(map(AlertRow, transitions, (table["notify"] > 0).tolist(), alert_ids, is_retraction))


def _encode_active_alerts(alerts: dict[AlertKey, ActiveAlert]) -> list[CheckpointState]:
    return [
        {
            "station": key.station,
            "depth": key.depth,
            "rule": key.rule,
            "variable": key.variable,
            "layer": key.layer,
            "alert_id": alert.alert_id,
            "time_s": alert.time_s,
            "value": alert.value,
            "reason": alert.reason,
            "is_notified": alert.is_notified,
            "is_acknowledged": alert.is_acknowledged,
            "fault_evidence": alert.fault_evidence,
        }
        for key, alert in alerts.items()
    ]


def _decode_active_alerts(items: list[CheckpointState], _current: Any) -> dict[AlertKey, ActiveAlert]:
    alerts = {}
    for item in items:
        key = AlertKey(
            station=item["station"],
            depth=item["depth"],
            rule=item["rule"],
            variable=item["variable"],
            layer=item["layer"],
        )
        alerts[key] = ActiveAlert(
            alert_id=item["alert_id"],
            time_s=item["time_s"],
            value=item["value"],
            reason=item["reason"],
            is_notified=item["is_notified"],
            is_acknowledged=item["is_acknowledged"],
            fault_evidence=item["fault_evidence"],
        )
    return alerts


def _encode_silences(end_times_s: dict[_SilenceKey, float]) -> list[CheckpointState]:
    return [{"station": station, "rule": rule, "end_time_s": end_s} for (station, rule), end_s in end_times_s.items()]


def _decode_silences(items: list[CheckpointState], _current: Any) -> dict[_SilenceKey, float]:
    return {(item["station"], item["rule"]): item["end_time_s"] for item in items}


class AlertManager(Checkpointable):
    """`get_maintenance_end_s(station, time_s)` returns the end of the station's maintenance at that time, or -inf.

    In the methods that take a `station` and a `rule`, None matches any.
    """

    STATE = {
        "active_alerts": Stored("active_alerts", Codec(_encode_active_alerts, _decode_active_alerts)),
        "silences": Stored("_silence_end_times_s", Codec(_encode_silences, _decode_silences)),
        "last_alert_id": "_last_alert_id",
    }

    def __init__(self, get_maintenance_end_s: Callable[[str, float], float]) -> None:
        self.active_alerts: dict[AlertKey, ActiveAlert] = {}
        self._last_alert_id = 0
        self._get_maintenance_end_s = get_maintenance_end_s
        # In wall time.
        self._silence_end_times_s: dict[_SilenceKey, float] = {}

    @classmethod
    def from_alert_table(cls, table: Table) -> "AlertManager":
        """Return a manager with the alerts that are active after the stored rows `table`."""
        manager = cls(lambda station, time_s: -np.inf)
        for row in parse_alert_table(table):
            if row.transition.is_firing:
                manager.activate_alert(row)
            else:
                manager.active_alerts.pop(row.transition.key, None)
        return manager

    def allocate_alert_id(self) -> int:
        self._last_alert_id += 1
        return self._last_alert_id

    def create_firing_row(self, transition: AlertTransition) -> AlertRow:
        """Return the first row of a new alert, without making it active."""
        key = transition.key
        should_notify = not self.is_silenced(key) and not self._is_in_maintenance(key, transition.time_s)
        return AlertRow(transition, should_notify, self.allocate_alert_id())

    def activate_alert(self, firing_row: AlertRow) -> None:
        transition = firing_row.transition
        self.active_alerts[transition.key] = ActiveAlert(
            firing_row.alert_id,
            transition.time_s,
            transition.value,
            transition.reason,
            firing_row.should_notify,
            fault_evidence=transition.fault_evidence,
        )

    def apply_transition(self, transition: AlertTransition) -> AlertRow | None:
        """Update the active alerts and return the new row. Resolving an inactive alert has no effect."""
        key = transition.key
        if transition.is_firing:
            if key.rule == _HYPOXIA_RULE and (fault := self.active_alerts.get(key._replace(rule=_FAULT_RULE))):
                transition = transition._replace(fault_evidence=_format_fault_evidence(fault.time_s, fault.reason))
            row = self.create_firing_row(transition)
            self.activate_alert(row)
            return row._replace(amended_row=self._attach_fault_evidence(transition)) if key.rule == _FAULT_RULE else row
        if alert := self.active_alerts.pop(key, None):
            should_notify = alert.is_notified and not self.is_silenced(key)
            return AlertRow(transition._replace(fault_evidence=alert.fault_evidence), should_notify, alert.alert_id)
        return None

    def apply_transitions(self, transitions: Iterable[AlertTransition]) -> Table:
        return build_alert_table([row for row in map(self.apply_transition, transitions) if row])

    def renotify_unsilenced_alerts(self, wall_time_s: float, watermark_s: float) -> Table:
        """Remove expired silences, and return a row for each active alert whose notification is no longer muted."""
        self._silence_end_times_s = {
            key: end_time_s for key, end_time_s in self._silence_end_times_s.items() if end_time_s > wall_time_s
        }
        rows = []
        for key, alert in self.active_alerts.items():
            if alert.is_notified or alert.is_acknowledged or self.is_silenced(key):
                continue
            time_s = max(watermark_s, alert.time_s + 1, self._get_maintenance_end_s(key.station, alert.time_s))
            if time_s <= wall_time_s and not self._is_in_maintenance(key, time_s):
                alert.is_notified = True
                transition = AlertTransition(
                    time_s, key, True, alert.value, f"Still firing: {alert.reason}", alert.fault_evidence
                )
                rows.append(AlertRow(transition, True, alert.alert_id))
        return build_alert_table(rows)

    def find_active_alerts(self, station: str | None, rule: str | None) -> list[ActiveAlert]:
        return [
            alert
            for key, alert in self.active_alerts.items()
            if station in (None, key.station) and rule in (None, key.rule)
        ]

    def retain_alerts(self, should_retain: Callable[[AlertKey], bool]) -> None:
        """Remove the other active alerts, without a row in the `alerts` table."""
        self.active_alerts = {key: alert for key, alert in self.active_alerts.items() if should_retain(key)}

    def add_silence(self, station: str | None, rule: str | None, end_time_s: float) -> None:
        if len(self._silence_end_times_s) >= MAX_SILENCES:
            raise InputError(f"the stream already has its limit of {MAX_SILENCES:,} silences. Lift some, with 0 hours.")
        self._silence_end_times_s[station, rule] = end_time_s

    def shift_silences(self, step_s: float) -> None:
        """Keep the remaining duration of each silence when the wall clock is stepped by `step_s`."""
        self._silence_end_times_s = {key: end_s + step_s for key, end_s in self._silence_end_times_s.items()}

    def remove_silences(self, station: str | None, rule: str | None) -> int:
        """Remove the matching silences and return their number."""
        matching_keys = [
            (silenced_station, silenced_rule)
            for silenced_station, silenced_rule in self._silence_end_times_s
            if station in (None, silenced_station) and rule in (None, silenced_rule)
        ]
        for key in matching_keys:
            del self._silence_end_times_s[key]
        return len(matching_keys)

    def is_silenced(self, key: AlertKey) -> bool:
        return not self._silence_end_times_s.keys().isdisjoint(product((None, key.station), (None, key.rule)))

    def build_active_alert_table(self) -> Table:
        """Return the active alerts, with the further columns `acknowledged` and `silenced`."""
        table = build_alert_table([alert.get_firing_row(key) for key, alert in self.active_alerts.items()])
        table["acknowledged"] = np.array([alert.is_acknowledged for alert in self.active_alerts.values()], bool)
        table["silenced"] = np.array([self.is_silenced(key) for key in self.active_alerts], bool)
        return table

    def _attach_fault_evidence(self, fault: AlertTransition) -> AlertRow | None:
        """Add the evidence of `fault` to the alert of the same sensor, and return its firing row if it changed."""
        key = fault.key._replace(rule=_HYPOXIA_RULE)
        alert = self.active_alerts.get(key)
        if alert is None or alert.fault_evidence:
            return None
        alert.fault_evidence = _format_fault_evidence(fault.time_s, fault.reason)
        return alert.get_firing_row(key)

    def _is_in_maintenance(self, key: AlertKey, time_s: float) -> bool:
        return self._get_maintenance_end_s(key.station, time_s) > time_s


def _format_fault_evidence(time_s: float, evidence: str) -> str:
    return f"{_FAULT_RULE} at {format_iso_time(time_s)}: {evidence}"
