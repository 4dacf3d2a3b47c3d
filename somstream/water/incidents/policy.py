"""Decide what to send, by comparing an incident's present state with what people have been told.

| Message     | When                                                                                          |
|-------------|-----------------------------------------------------------------------------------------------|
| `opened`    | a warning or critical alert is firing on current data, and nobody has been told               |
| `escalated` | a critical alert has fired, the stations have doubled, or a closed incident has fired again   |
| `reminder`  | a critical alert is unacknowledged on current data, a day after the last message              |
| `closed`    | the last alert has ended, and people were told, or it ended recently or during an outage      |

Every other reportable alert goes to the daily digest. No decision depends on when an alert began, so no delay can
lose a message, and evaluating an incident twice sends nothing twice.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR, SECONDS_PER_MINUTE
from somstream.water.alerts.clock_rule import CLOCK_RULE_NAME
from somstream.water.config.alerts import TELEMETRY_FAMILY
from somstream.water.incidents.catalog import is_outage
from somstream.water.incidents.grouping import INCIDENT_GAP_S
from somstream.water.incidents.records import CRITICAL, WARNING, AlertRecord, Incident, count_stations
from somstream.water.incidents.series_monitor import SeriesMonitor

_REMINDER_INTERVAL_S = SECONDS_PER_DAY
# The stations of one outage become overdue one by one, which must not send a message at each doubling.
_MIN_OUTAGE_DOUBLING_INTERVAL_S = SECONDS_PER_HOUR
# Doubling is counted anew once the firing alerts have decreased by more than this factor.
_RECOVERY_FACTOR = 2
_BACKLOG_POLL_INTERVAL_S = 0.25
# A station whose clock is behind always seems to be catching up, so the wait for a backlog is limited.
_MAX_BACKLOG_WAIT_S = 5 * SECONDS_PER_MINUTE
_MAX_REVISION_WAIT_S = SECONDS_PER_HOUR


@dataclass
class Decision:
    """The outcome of one evaluation. `kind` is empty if no message is due."""

    kind: str = ""
    # The alerts that nobody has been told of, and that the message must name.
    new_alerts: list[AlertRecord] = field(default_factory=list)
    has_digest_alerts: bool = False
    # The clock time at which the incident must be evaluated again, even if no alert changes.
    next_evaluation_s: float = math.inf

    def schedule_evaluation(self, time_s: float) -> None:
        self.next_evaluation_s = min(self.next_evaluation_s, time_s)


class NotificationPolicy:
    """`get_mute_end_s(alert, now_s)` returns the end of the maintenance that covers `alert`, or else -inf.

    For a silenced alert it returns infinity, since a silence ends at a tick or a command, and each is evaluated.
    """

    def __init__(self, monitor: SeriesMonitor, get_mute_end_s: Callable[[AlertRecord, float], float]) -> None:
        self._monitor = monitor
        self._get_mute_end_s = get_mute_end_s

    def evaluate_incident(self, incident: Incident, now_s: float) -> Decision:
        """Return what is due at `now_s`, and record in `incident` that it has been sent."""
        decision = Decision()
        reportable_alerts = self._take_reportable_alerts(incident, now_s, decision)
        urgent_alerts = [alert for alert in reportable_alerts if alert.level >= WARNING]
        # An alert that is firing where an archive ends is not reportable, and must not delay the closing message.
        if any(
            alert.id not in incident.pending or self._is_reportable(alert, now_s) for alert in incident.firing.values()
        ):
            decision.kind = self._select_open_kind(incident, urgent_alerts, now_s, decision)
        elif math.isfinite(incident.last_end_s) and (urgent_alerts or self._is_closing_due(incident, now_s, decision)):
            decision.kind = "closed"
        if decision.kind:
            decision.new_alerts = reportable_alerts
            self._record_message(incident, decision, now_s)
        else:
            for alert in reportable_alerts:
                alert.is_queued_for_digest = True
                decision.has_digest_alerts = True
        if incident.announced_level == CRITICAL and incident.firing:
            reminder_s = incident.last_message_s + _REMINDER_INTERVAL_S
            decision.schedule_evaluation(reminder_s if reminder_s > now_s else math.inf)
        return decision

    def _take_reportable_alerts(self, incident: Incident, now_s: float, decision: Decision) -> list[AlertRecord]:
        """Remove from `incident.pending` the alerts that can be judged now, and return those to report."""
        reportable_alerts = []
        for alert in list(incident.pending.values()):
            mute_end_s = self._get_mute_end_s(alert, now_s)
            is_seen = alert.is_acknowledged and self._is_reportable(alert, now_s)
            if is_seen or (mute_end_s > -math.inf and not alert.is_firing):
                del incident.pending[alert.id]
            elif mute_end_s > -math.inf:
                decision.schedule_evaluation(mute_end_s if mute_end_s > now_s else math.inf)
            elif not self._is_reportable(alert, now_s):
                # A firing alert stays pending until its station has current data.
                if not alert.is_firing:
                    del incident.pending[alert.id]
            elif not self._wait_for_backlog(alert, now_s, decision):
                del incident.pending[alert.id]
                reportable_alerts.append(alert)
        return reportable_alerts

    def _is_reportable(self, alert: AlertRecord, now_s: float) -> bool:
        series_index = self._get_series_index(alert)
        if alert.key.rule == CLOCK_RULE_NAME:
            # The station is sending now, whatever its timestamps say.
            return True
        if not alert.is_firing:
            return self._monitor.is_recent_event(series_index, alert.end_s, now_s)
        if is_outage(alert.key):
            return self._monitor.has_live_readings(series_index)
        return self._monitor.is_current(series_index, now_s)

    def _wait_for_backlog(self, alert: AlertRecord, now_s: float, decision: Decision) -> bool:
        """Return whether the station of `alert` is catching up or being revised. If so, schedule another evaluation."""
        if not alert.is_provisional and not self._monitor.is_catching_up(self._get_series_index(alert), now_s):
            alert.waiting_since_s = math.inf
            return False
        alert.waiting_since_s = min(alert.waiting_since_s, now_s)
        deadline_s = alert.waiting_since_s + (_MAX_REVISION_WAIT_S if alert.is_provisional else _MAX_BACKLOG_WAIT_S)
        if now_s >= deadline_s:
            return False
        # Each step of a revision requests an evaluation itself.
        decision.schedule_evaluation(deadline_s if alert.is_provisional else now_s + _BACKLOG_POLL_INTERVAL_S)
        return True

    def _select_open_kind(
        self, incident: Incident, urgent_alerts: list[AlertRecord], now_s: float, decision: Decision
    ) -> str:
        has_critical_alert = any(alert.level == CRITICAL for alert in urgent_alerts)
        if not incident.is_announced_open:
            if not (has_critical_alert or any(alert.is_firing for alert in urgent_alerts)):
                return ""
            is_recurrence = min(alert.start_s for alert in urgent_alerts) - incident.last_end_s < INCIDENT_GAP_S
            return "escalated" if incident.announced_level >= 0 and is_recurrence else "opened"
        if has_critical_alert:
            return "escalated"
        if self._has_station_count_doubled(incident, now_s):
            earliest_s = incident.last_message_s + _MIN_OUTAGE_DOUBLING_INTERVAL_S
            if incident.family != TELEMETRY_FAMILY or now_s >= earliest_s:
                return "escalated"
            decision.schedule_evaluation(earliest_s)
        if incident.announced_level == CRITICAL and now_s >= incident.last_message_s + _REMINDER_INTERVAL_S:
            for alert in self.select_audible_alerts(incident, now_s):
                if alert.needs_acknowledgement and self._is_reportable(alert, now_s):
                    return "" if self._wait_for_backlog(alert, now_s, decision) else "reminder"
        return ""

    def _has_station_count_doubled(self, incident: Incident, now_s: float) -> bool:
        if _RECOVERY_FACTOR * len(incident.firing) < incident.announced_station_count:
            # One lasting alert keeps an incident open, and must not hide the next large event in it.
            incident.announced_station_count = len(incident.firing)
        required_count = 2 * max(incident.announced_station_count, 1)
        if len(incident.firing) < required_count:
            return False
        alerts = self.select_audible_alerts(incident, now_s)
        return count_stations(alert for alert in alerts if alert.level >= WARNING) >= required_count

    def _is_closing_due(self, incident: Incident, now_s: float, decision: Decision) -> bool:
        if not incident.is_announced_open or incident.pending.keys() - incident.firing.keys():
            return False
        # An incident that has reopened may be flapping, so it is reported as closed only once that is final.
        earliest_s = incident.last_end_s + INCIDENT_GAP_S if incident.closing_message_count else -math.inf
        if now_s < earliest_s:
            decision.schedule_evaluation(earliest_s)
            return False
        last_alert = max(incident.alerts.values(), key=lambda alert: (not alert.is_firing, alert.end_s))
        is_silenced = self._get_mute_end_s(last_alert, now_s) == math.inf
        return not is_silenced and not self._wait_for_backlog(last_alert, now_s, decision)

    def select_audible_alerts(self, incident: Incident, now_s: float) -> list[AlertRecord]:
        """Return the firing alerts that have been judged reportable, and are not muted."""
        return [
            alert
            for alert in incident.firing.values()
            if alert.id not in incident.pending and self._get_mute_end_s(alert, now_s) == -math.inf
        ]

    def _record_message(self, incident: Incident, decision: Decision, now_s: float) -> None:
        audible_alerts = self.select_audible_alerts(incident, now_s)
        for alert in (*decision.new_alerts, *audible_alerts):
            alert.is_announced = True
            alert.is_queued_for_digest = False
            incident.announced_level = max(incident.announced_level, alert.level)
        incident.announced_station_count = max(incident.announced_station_count, count_stations(audible_alerts))
        incident.is_announced_open = decision.kind != "closed"
        incident.closing_message_count += decision.kind == "closed"
        incident.last_message_s = now_s

    def _get_series_index(self, alert: AlertRecord) -> int:
        return alert.series_index if alert.series_index >= 0 else self._monitor.get_newest_series()
