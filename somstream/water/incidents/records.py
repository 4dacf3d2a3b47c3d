"""An incident and its alerts. All times are Unix seconds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from somstream.core.checkpoint import CheckpointState
from somstream.core.service_config import SEVERITIES, Severity
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.water.alerts.no_data_rule import NO_DATA_RULE_NAME
from somstream.water.transitions import AlertKey

INFO, WARNING, CRITICAL = range(len(SEVERITIES))


@dataclass(eq=False)
class AlertRecord:
    """One alert, from its firing to its resolution. The field names are stored keys.

    `level` is an index into `SEVERITIES`. An alert is pending until it has been announced, queued for the digest, or
    found to be too old to report.
    """

    id: int
    key: AlertKey
    # The series of the alert, or -1 for an alert on the whole stream.
    series_index: int
    level: int
    start_s: float
    reason: str
    # The worst value of the rule's variable since the alert fired.
    peak: float
    peak_time_s: float
    end_s: float = math.inf
    # Its firing row had `notify` 0.
    was_muted: bool = False
    # A revision that is still running has changed it, and may change it again.
    is_provisional: bool = False
    is_announced: bool = False
    is_queued_for_digest: bool = False
    is_in_digest: bool = False
    is_acknowledged: bool = False
    acknowledged_by: str = ""
    comment: str = ""
    # The clock time since which the alert has been waiting for the end of a backlog.
    waiting_since_s: float = math.inf

    @property
    def is_firing(self) -> bool:
        return self.end_s == math.inf

    @property
    def onset_s(self) -> float:
        """The start, or for a no-data alert the time since which data are missing. Its value is that wait in hours."""
        return self.start_s - self.peak * SECONDS_PER_HOUR if self.key.rule == NO_DATA_RULE_NAME else self.start_s

    @property
    def needs_acknowledgement(self) -> bool:
        return self.level == CRITICAL and not self.is_acknowledged

    @property
    def is_reported(self) -> bool:
        """Whether the alert is in a message or a digest, or will be in the next digest."""
        return self.is_announced or self.is_in_digest or self.is_queued_for_digest


@dataclass(eq=False)
class Incident:
    """The alerts of one family in one station group that are less than a day apart.

    The field names are stored keys. `firing` and `pending` are subsets of `alerts`, all by alert id.
    """

    id: int
    family: str
    group: str
    # The `time` of its row in the `incidents` table, which is part of the row's key and so never changes.
    key_time_s: float
    opened_s: float = math.inf
    last_end_s: float = -math.inf
    level: int = INFO
    stations: list[str] = field(default_factory=list)
    # What the notifiers were told. The level is -1 before the first message.
    announced_level: int = -1
    announced_station_count: int = 0
    is_announced_open: bool = False
    closing_message_count: int = 0
    last_message_s: float = -math.inf
    alerts: dict[int, AlertRecord] = field(default_factory=dict)
    firing: dict[int, AlertRecord] = field(default_factory=dict)
    pending: dict[int, AlertRecord] = field(default_factory=dict)

    @property
    def closed_s(self) -> float:
        """The end of the last alert, or infinity while any is firing."""
        return math.inf if self.firing else self.last_end_s

    @property
    def is_active(self) -> bool:
        """Whether a message may still become due without a new alert."""
        return bool(self.firing or self.pending or self.is_announced_open)

    @property
    def severity(self) -> Severity:
        return SEVERITIES[self.level]

    def add_alert(self, alert: AlertRecord) -> None:
        """Add `alert`, or account for its new end or level."""
        self.alerts[alert.id] = alert
        self.opened_s = min(self.opened_s, alert.start_s)
        self.level = max(self.level, alert.level)
        if alert.key.station and alert.key.station not in self.stations:
            self.stations.append(alert.key.station)
        if alert.is_firing:
            self.firing[alert.id] = alert
        else:
            self.firing.pop(alert.id, None)
            self.last_end_s = max(self.last_end_s, alert.end_s)

    def replace_alerts(self, alerts: Iterable[AlertRecord]) -> None:
        """Keep only `alerts`, and recompute all that depends on them."""
        alerts = list(alerts)
        self.pending = {alert.id: alert for alert in alerts if alert.id in self.pending}
        self.alerts = {}
        self.firing = {}
        self.stations = []
        self.opened_s = math.inf
        self.last_end_s = -math.inf
        self.level = INFO
        for alert in alerts:
            self.add_alert(alert)

    def get_state(self) -> CheckpointState:
        state = {name: value for name, value in vars(self).items() if name != "firing"}
        alerts = [vars(alert) | {"key": alert.key._asdict()} for alert in self.alerts.values()]
        return state | {"alerts": alerts, "pending": list(self.pending), "stations": list(self.stations)}

    @classmethod
    def from_state(cls, state: CheckpointState) -> "Incident":
        alerts = {item["id"]: AlertRecord(**item | {"key": AlertKey(**item["key"])}) for item in state["alerts"]}
        firing = {alert.id: alert for alert in alerts.values() if alert.is_firing}
        pending = {alert_id: alerts[alert_id] for alert_id in state["pending"]}
        fields: CheckpointState = state | {"alerts": alerts, "firing": firing, "pending": pending}
        return cls(**fields)


def count_stations(alerts: Iterable[AlertRecord]) -> int:
    return len({alert.key.station for alert in alerts})
