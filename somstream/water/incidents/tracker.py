"""Apply the rows of `alert_log` to the incidents."""

import math

from somstream.core.notifications import ALL_GROUPS
from somstream.core.time_units import SECONDS_PER_DAY
from somstream.water.alerts.manager import AlertRow
from somstream.water.config.alerts import TELEMETRY_FAMILY
from somstream.water.config.stream import WaterConfig
from somstream.water.incidents.catalog import RuleCatalog, is_outage
from somstream.water.incidents.grouping import IncidentRegistry
from somstream.water.incidents.peaks import PeakTracker
from somstream.water.incidents.records import WARNING, AlertRecord, Incident
from somstream.water.series import SeriesRegistry
from somstream.water.transitions import AlertKey

# An outage is a warning once it has lasted this long.
_LONG_OUTAGE_S = SECONDS_PER_DAY


class AlertTracker:
    def __init__(
        self,
        config: WaterConfig,
        catalog: RuleCatalog,
        registry: IncidentRegistry,
        peaks: PeakTracker,
        series_registry: SeriesRegistry,
    ) -> None:
        self._config = config
        self._catalog = catalog
        self._registry = registry
        self._peaks = peaks
        self._series_registry = series_registry

    def apply_alert_row(self, row: AlertRow) -> tuple[Incident, AlertRecord] | None:
        """Add, end, revise or remove an alert. Return it with its incident if it was announced and is now retracted."""
        transition = row.transition
        time_s = float(transition.time_s)
        incident = self._registry.find_incident(row.alert_id)
        if incident is None:
            if transition.is_firing and not row.is_retraction:
                self._add_alert(row)
            return None
        alert = incident.alerts[row.alert_id]
        if row.is_retraction:
            self._registry.regroup_alerts(incident, removed_alert=alert)
            # `notify` is 0 if the alert has only become a part of a longer one.
            was_reported = alert.is_announced or alert.is_in_digest
            return (incident, alert) if was_reported and row.should_notify else None
        if transition.is_firing:
            if not alert.is_firing:
                # A revision has removed the end that people may have been told of.
                incident.pending[alert.id] = alert
            alert.start_s = time_s
            alert.end_s = math.inf
            alert.reason = transition.reason
            self._registry.regroup_alerts(incident)
        else:
            if alert.was_muted and not row.should_notify:
                incident.pending.pop(alert.id, None)
            self.end_alert(incident, alert, time_s)
        return None

    def end_alert(self, incident: Incident, alert: AlertRecord, time_s: float) -> None:
        is_revision = not alert.is_firing
        self._collect_extremes(alert)
        alert.end_s = max(time_s, alert.start_s)
        if alert.is_reported:
            incident.pending.pop(alert.id, None)
        previous_level = alert.level
        if is_outage(alert.key) and not alert.is_announced:
            # The clock may have promoted an outage whose end was still in a backlog, or may not have had the chance.
            alert.level = self._catalog.get_traits(alert.key).level
            self._promote_outage(incident, alert, alert.end_s)
        self._registry.end_alert(incident, alert)
        if is_revision or alert.level < previous_level:
            self._registry.regroup_alerts(incident)
        else:
            self._registry.merge_overlapping_incidents(incident)

    def apply_config(self, incident: Incident, alert: AlertRecord) -> None:
        """If the station of `alert` is now in another group or active again, move it, so that it is announced again."""
        group = self._config.get_station_group(alert.key.station)
        traits = self._catalog.get_traits(alert.key)
        if traits.is_active and (incident.group not in (group, ALL_GROUPS) or incident.family != traits.family):
            self._registry.regroup_alerts(incident, removed_alert=alert)
            alert.level = max(alert.level, traits.level)
            self._registry.add_alert(alert, traits.family, group)

    def update_outages(self, now_s: float) -> float:
        """Promote the outages that have become long, and return the time at which the next will, or infinity."""
        incidents = [
            incident
            for incident in self._registry.incidents.values()
            if incident.family == TELEMETRY_FAMILY and incident.firing
        ]
        outages = [
            (incident, alert) for incident in incidents for alert in incident.firing.values() if is_outage(alert.key)
        ]
        next_promotion_s = min((self._promote_outage(*outage, now_s) for outage in outages), default=math.inf)
        if len(incidents) > 1:
            reporting_stations = self._series_registry.series_by_station.keys() - {
                alert.key.station for _, alert in outages
            }
            if not any(map(self._config.is_active, reporting_stations)):
                # The whole network is down, which is one incident whatever its groups.
                self._registry.merge_incidents(incidents)
        return next_promotion_s

    def _promote_outage(self, incident: Incident, alert: AlertRecord, time_s: float) -> float:
        """Make `alert` a warning if it is long at `time_s`. Return the time at which it will be, or infinity."""
        if alert.level >= WARNING:
            return math.inf
        promotion_s = alert.onset_s + _LONG_OUTAGE_S
        if time_s < promotion_s:
            return promotion_s
        alert.level = WARNING
        if not alert.is_announced:
            incident.pending[alert.id] = alert
        self._registry.update_alert(incident, alert)
        return math.inf

    def _add_alert(self, row: AlertRow) -> None:
        transition = row.transition
        key = transition.key
        traits = self._catalog.get_traits(key)
        is_derived = traits.watched is not None and traits.watched.is_derived
        alert = AlertRecord(
            id=row.alert_id,
            key=key,
            series_index=self.find_series(key),
            level=traits.level,
            start_s=float(transition.time_s),
            reason=transition.reason,
            peak=math.nan if is_derived else float(transition.value),
            peak_time_s=float(transition.time_s),
            was_muted=not row.should_notify,
        )
        self._collect_extremes(alert)
        self._registry.add_alert(alert, traits.family, self._config.get_station_group(key.station))

    def _collect_extremes(self, alert: AlertRecord) -> None:
        if alert.series_index >= 0 and self._catalog.get_traits(alert.key).watched:
            self._peaks.collect_extremes(alert.series_index)

    def find_series(self, key: AlertKey) -> int:
        registry = self._series_registry
        station_series = registry.series_by_station.get(key.station, [-1]) if key.station else [-1]
        for index in station_series:
            if index >= 0 and (registry.depths[index], registry.layers[index]) == (key.depth, key.layer):
                return index
        return station_series[0]
