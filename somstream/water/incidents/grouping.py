"""Group alerts into incidents, and maintain the `incidents` table.

Grouping uses only the alerts' own times, so it is the same in a live stream, a backfill and a replay. An alert that
arrives late can merge two incidents, and a revision can split one.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, Codec, Stored
from somstream.core.notifications import ALL_GROUPS
from somstream.core.table import Table, build_tombstones, concatenate_tables, select_rows
from somstream.core.time_units import SECONDS_PER_DAY
from somstream.water.batch import convert_to_datetimes
from somstream.water.incidents.archive import AlertArchive
from somstream.water.incidents.records import AlertRecord, Incident
from somstream.water.iso_times import format_iso_time

# Alerts that are this far apart are in different incidents.
INCIDENT_GAP_S = SECONDS_PER_DAY
# Older resolved alerts move to the archive.
_MAX_RESOLVED_ALERTS = 500

_INCIDENTS_CODEC = Codec(
    lambda incidents: [incident.get_state() for incident in incidents.values()],
    lambda states, _current: {state["id"]: Incident.from_state(state) for state in states},
)


class IncidentRegistry(Checkpointable):
    STATE = {"incidents": Stored("incidents", _INCIDENTS_CODEC), "last_id": "last_id", "archive": "_archive"}

    def __init__(self) -> None:
        self.incidents: dict[int, Incident] = {}
        self.last_id = 0
        self._archive = AlertArchive()
        self._incident_by_alert_id: dict[int, Incident] = {}
        self._changed_incidents: dict[int, Incident] = {}

    def load_state(self, state: CheckpointState) -> None:
        super().load_state(state)
        self._incident_by_alert_id = {
            alert_id: incident for incident in self.incidents.values() for alert_id in incident.alerts
        }

    def find_incident(self, alert_id: int) -> Incident | None:
        return self._incident_by_alert_id.get(alert_id)

    def iter_alerts(self) -> Iterator[AlertRecord]:
        for incident in self.incidents.values():
            yield from incident.alerts.values()

    def get_firing_alerts(self, series_index: int | None = None) -> list[AlertRecord]:
        """Return the firing alerts of one series, or of all."""
        return [
            alert
            for incident in self.incidents.values()
            for alert in incident.firing.values()
            if series_index is None or alert.series_index == series_index
        ]

    def add_alert(self, alert: AlertRecord, family: str, group: str) -> Incident:
        """Add `alert` to the incident that it is near, which may be new or the result of a merge."""
        self._restore_nearby_incidents(family, group, alert.start_s, alert.start_s)
        nearby_incidents = [
            incident
            for incident in self.incidents.values()
            if incident.family == family
            and incident.group == group
            and alert.start_s - incident.closed_s < INCIDENT_GAP_S
            and incident.opened_s - alert.start_s < INCIDENT_GAP_S
        ]
        incident = self.merge_incidents(nearby_incidents or [self._create_incident(family, group, alert.start_s)])
        incident.pending[alert.id] = alert
        self.update_alert(incident, alert)
        return incident

    def end_alert(self, incident: Incident, alert: AlertRecord) -> None:
        """Record the end of `alert`, after which it may reach other incidents."""
        self._restore_nearby_incidents(incident.family, incident.group, alert.start_s, alert.end_s)
        self.update_alert(incident, alert)

    def update_alert(self, incident: Incident, alert: AlertRecord) -> None:
        """Record that `alert` is new or has changed."""
        incident.add_alert(alert)
        self._incident_by_alert_id[alert.id] = incident
        self._changed_incidents[incident.id] = incident

    def merge_overlapping_incidents(self, incident: Incident) -> None:
        """Merge `incident` with those that it has grown into. Call this once a late alert's end is known."""
        self.merge_incidents(
            [
                other
                for other in self.incidents.values()
                if (
                    (other.family, other.group) == (incident.family, incident.group)
                    and other.opened_s - incident.last_end_s < INCIDENT_GAP_S
                    and incident.opened_s - other.closed_s < INCIDENT_GAP_S
                )
                or other is incident
            ]
        )

    def merge_incidents(self, incidents: list[Incident]) -> Incident:
        """Move all alerts into one of `incidents`, preferably one that people know as open, and return it."""
        target = max(incidents, key=lambda incident: (incident.is_announced_open, -incident.id))
        for incident in incidents:
            if incident is target:
                continue
            self._restore_incident(incident.id)
            for alert in incident.alerts.values():
                self.update_alert(target, alert)
            target.pending |= incident.pending
            target.announced_level = max(target.announced_level, incident.announced_level)
            target.announced_station_count += incident.announced_station_count
            target.last_message_s = max(target.last_message_s, incident.last_message_s)
            if incident.group != target.group:
                target.group = ALL_GROUPS
            self._delete_incident(incident)
        return target

    def regroup_alerts(self, incident: Incident, removed_alert: AlertRecord | None = None) -> None:
        """Split `incident` at each gap that a revision has opened. The newest part keeps its id."""
        self._restore_incident(incident.id)
        if removed_alert:
            del incident.alerts[removed_alert.id]
            del self._incident_by_alert_id[removed_alert.id]
        clusters = _cluster_alerts(incident.alerts.values())
        if not clusters:
            self._delete_incident(incident)
            return
        for cluster in clusters[:-1]:
            earlier_part = self._create_incident(incident.family, incident.group, cluster[0].start_s)
            earlier_part.pending = {alert.id: alert for alert in cluster if alert.id in incident.pending}
            for alert in cluster:
                self.update_alert(earlier_part, alert)
        incident.replace_alerts(clusters[-1])
        self._changed_incidents[incident.id] = incident
        self.merge_overlapping_incidents(incident)

    def restore_alerts(self, alert_ids: Sequence[int]) -> None:
        """Restore the incidents of those of `alert_ids` that are archived."""
        for incident_id in self._archive.find_incident_ids(alert_ids):
            self._restore_incident(incident_id)

    def prune_incidents(self) -> None:
        """Archive the oldest resolved alerts, and remove the incidents that this empties."""
        resolved_alerts = [
            (incident, alert)
            for incident in self.incidents.values()
            for alert in incident.alerts.values()
            if not (alert.is_firing or alert.is_queued_for_digest or alert.id in incident.pending)
        ]
        resolved_alerts.sort(key=lambda item: item[1].end_s)
        archived_alerts = []
        for incident, alert in resolved_alerts[:-_MAX_RESOLVED_ALERTS]:
            if len(incident.alerts) == 1 and incident.is_active:
                continue
            del incident.alerts[alert.id]
            del self._incident_by_alert_id[alert.id]
            archived_alerts.append((incident, alert))
            if not incident.alerts:
                del self.incidents[incident.id]
        if archived_alerts:
            self._archive.add_alerts(archived_alerts)

    def take_changed_rows(self) -> Table:
        """Return a tombstone for each incident that has changed since the last call, and its new row if it has one."""
        if not self._changed_incidents:
            return dict(_EMPTY_TABLE)
        incidents = list(self._changed_incidents.values())
        self._changed_incidents.clear()
        table = _build_incident_table(incidents)
        is_current = np.array([math.isfinite(incident.opened_s) for incident in incidents])
        # The empty table sets the order of the columns.
        return concatenate_tables([_EMPTY_TABLE, build_tombstones(table), select_rows(table, is_current)])

    def _restore_incident(self, incident_id: int) -> None:
        for archived_incident, alert in self._archive.pop_alerts(incident_id):
            incident = self.incidents.setdefault(incident_id, archived_incident)
            incident.add_alert(alert)
            if alert.is_announced:
                incident.announced_level = max(incident.announced_level, alert.level)
            self._incident_by_alert_id[alert.id] = incident

    def _restore_nearby_incidents(self, family: str, group: str, start_s: float, end_s: float) -> None:
        """Restore the wholly archived incidents that an alert from `start_s` to `end_s` may join."""
        period_s = (start_s - INCIDENT_GAP_S, end_s + INCIDENT_GAP_S)
        for incident_id in self._archive.find_overlapping_incident_ids(family, group, *period_s):
            if incident_id not in self.incidents:
                self._restore_incident(incident_id)

    def _create_incident(self, family: str, group: str, time_s: float) -> Incident:
        self.last_id += 1
        incident = Incident(self.last_id, family, group, time_s)
        self.incidents[incident.id] = incident
        return incident

    def _delete_incident(self, incident: Incident) -> None:
        incident.replace_alerts([])
        del self.incidents[incident.id]
        self._changed_incidents[incident.id] = incident


def _cluster_alerts(alerts: Iterable[AlertRecord]) -> list[list[AlertRecord]]:
    clusters: list[list[AlertRecord]] = []
    end_s = -math.inf
    for alert in sorted(alerts, key=attrgetter("start_s")):
        if alert.start_s - end_s >= INCIDENT_GAP_S:
            clusters.append([])
        clusters[-1].append(alert)
        end_s = max(end_s, alert.end_s)
    return clusters


def _build_incident_table(incidents: list[Incident]) -> Table:
    return {
        "time": convert_to_datetimes(np.array([incident.key_time_s for incident in incidents])),
        "id": np.array([incident.id for incident in incidents], np.int64),
        "family": np.array([incident.family for incident in incidents], object),
        "group": np.array([incident.group for incident in incidents], object),
        "severity": np.array([incident.severity for incident in incidents], object),
        "opened": np.array([format_iso_time(incident.opened_s) for incident in incidents], object),
        "closed": np.array([format_iso_time(incident.closed_s) for incident in incidents], object),
        "stations": np.array([", ".join(sorted(incident.stations)) for incident in incidents], object),
        # The key of a row, under the name that it has in `notifications`.
        "incident_id": np.array([str(incident.id) for incident in incidents], object),
    }


_EMPTY_TABLE = _build_incident_table([])
