"""The last pipeline stage: turn alerts into the `incidents` and `notifications` tables.

The stage has a clock of its own, which decreases only if the wall clock is set back. In a live stream it is the
arrival time of each reading and tick. A replay has no arrival times, so the clock is the readings' own time, as if
each had arrived at once.

Incidents are evaluated when the clock passes a deadline. A change sets the deadline to the present, so alerts that
arrive together share a message. The stage steps through a batch from one alert or deadline to the next, so each
message shows the values of that moment, wherever the batch ends.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, time, timedelta

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState
from somstream.core.notifications import NOTIFICATIONS_TABLE, Notification, build_notification_table
from somstream.core.table import Table
from somstream.core.time_units import SECONDS_PER_DAY
from somstream.water.alerts.manager import AlertManager, AlertRow
from somstream.water.batch import ReadingBatch
from somstream.water.config.stream import WaterConfig
from somstream.water.incidents.catalog import RuleCatalog, is_outage
from somstream.water.incidents.descriptions import AlertDescriber
from somstream.water.incidents.grouping import IncidentRegistry
from somstream.water.incidents.messages import MessageComposer
from somstream.water.incidents.peaks import PeakTracker
from somstream.water.incidents.policy import NotificationPolicy
from somstream.water.incidents.records import CRITICAL, AlertRecord, Incident
from somstream.water.incidents.series_monitor import SeriesMonitor
from somstream.water.incidents.tracker import AlertTracker
from somstream.water.revisions.reviser import Reviser
from somstream.water.series import SeriesRegistry
from somstream.water.transitions import AlertKey, AlertTransition

_DIGEST_LOCAL_TIME = time(8)
# In a live stream, readings that were sent together arrive within about this time.
_COALESCING_DELAY_S = 0.1
# Slightly less than the time to the first regular tick.
_STARTUP_DURATION_S = 50.0
# A tick that is further behind the clock means that the wall clock was set back.
_MIN_CLOCK_STEP_S = 60.0
# In a replay, a reading that is further past the stream's watermark has a wrong date, and does not advance the clock.
_MAX_REPLAY_LEAD_S = 366 * SECONDS_PER_DAY
_EMPTY_NOTIFICATION_TABLE = build_notification_table([])


class IncidentStage(Checkpointable):
    STATE = {
        "monitor": "_monitor",
        "registry": "registry",
        "clock_s": "_clock_s",
        "next_evaluation_s": "next_evaluation_s",
        "next_digest_s": "_next_digest_s",
    }

    def __init__(
        self,
        stream_name: str,
        config: WaterConfig,
        series_registry: SeriesRegistry,
        alert_manager: AlertManager,
        get_maintenance_end_s: Callable[[str, float], float],
        positions: Mapping[str, tuple[float, float]],
    ) -> None:
        self._get_maintenance_end_s = get_maintenance_end_s
        self._config = config
        self._series_registry = series_registry
        self._alert_manager = alert_manager
        self._monitor = SeriesMonitor(list(config.variables))
        self.registry = IncidentRegistry()
        self._clock_s = -math.inf
        self.next_evaluation_s = math.inf
        self._next_digest_s = math.inf

        catalog = RuleCatalog(config)
        self._catalog = catalog
        self._describer = AlertDescriber(config, catalog, self.registry, self._monitor, series_registry, positions)
        self.peaks = PeakTracker(catalog, self.registry, self._monitor)
        self._tracker = AlertTracker(config, catalog, self.registry, self.peaks, series_registry)
        self._policy = NotificationPolicy(self._monitor, self._get_mute_end_s)
        self._composer = MessageComposer(stream_name, config, catalog, self._describer)
        self._notifications: list[Notification] = []
        self._rerun_batches: list[ReadingBatch] = []

    def process_batch(self, batch: ReadingBatch, alert_rows: Sequence[tuple[int, AlertRow]]) -> list[float]:
        """Return the clock time of each of `alert_rows`: the new rows of `alert_log`, each with its batch row."""
        announcement_times_s: list[float] = []
        if not len(batch):
            return announcement_times_s
        self._monitor.ensure_series_count(batch.series_count)
        is_replay = math.isnan(batch.readings.arrival_s[0])
        if is_replay:
            watermarks_s = batch.event_times["stream_watermark_s"]
            arrivals_s = np.where(batch.times_s - watermarks_s > _MAX_REPLAY_LEAD_S, watermarks_s, batch.times_s)
        else:
            arrivals_s = batch.readings.arrival_s
        clock_s = np.fmax(np.fmax.accumulate(arrivals_s), self._clock_s)
        next_row = 0
        for row, alert_row in alert_rows:
            next_row = self._observe_rows(batch, clock_s, next_row, row)
            transition = alert_row.transition
            is_outage_start = transition.is_firing and is_outage(transition.key)
            if is_replay and next_row == row and is_outage_start and not self._has_reading_after(transition):
                # In a live stream a tick would have fired this alert, before the row arrived.
                self._advance_clock(min(transition.time_s, clock_s[row]))
            else:
                next_row = self._observe_rows(batch, clock_s, next_row, row + 1)
            self.apply_alert_rows([alert_row], 0.0 if is_replay else _COALESCING_DELAY_S)
            announcement_times_s.append(self._clock_s)
        self._observe_rows(batch, clock_s, next_row, len(batch))
        return announcement_times_s

    def apply_alert_rows(self, alert_rows: Iterable[AlertRow], delay_s: float = _COALESCING_DELAY_S) -> None:
        """Apply rows of `alert_log` at the present clock time, and evaluate the incidents `delay_s` later."""
        retractions: dict[Incident, list[AlertRecord]] = {}
        for alert_row in alert_rows:
            if retraction := self._tracker.apply_alert_row(alert_row):
                retractions.setdefault(retraction[0], []).append(retraction[1])
            self.request_evaluation(delay_s)
        for incident, alerts in retractions.items():
            self._notifications.append(self._composer.compose_retraction(incident, alerts, self._clock_s))
            # If none of the announced alerts remains, the retraction is the incident's last message.
            incident.is_announced_open &= any(alert.is_announced for alert in incident.alerts.values())

    def add_rerun_batch(self, batch: ReadingBatch) -> None:
        """Keep a batch of the present revision step until `apply_revision`."""
        self._rerun_batches.append(batch)

    def apply_revision(self, alert_rows: Sequence[AlertRow], reviser: Reviser) -> None:
        """Apply one step of a revision. The alerts that it changes wait until their series is no longer stale."""
        self._monitor.ensure_series_count(len(self._series_registry))
        changed_ids = {alert_row.alert_id for alert_row in alert_rows}
        if changed_ids:
            self.registry.restore_alerts(list(changed_ids))
            self.apply_alert_rows(alert_rows)
            self.registry.prune_incidents()
        self._revise_peaks(changed_ids, reviser)
        for alert in self.registry.iter_alerts():
            if alert.is_provisional or alert.id in changed_ids:
                alert.is_provisional = alert.series_index in reviser.stale_series_indices
                self.request_evaluation(_COALESCING_DELAY_S)

    def acknowledge_alerts(self, alert_ids: Iterable[int], operator: str, comment: str) -> None:
        """End the reminders of these alerts. An empty `comment` keeps an earlier one."""
        for alert_id in alert_ids:
            if incident := self.registry.find_incident(alert_id):
                alert = incident.alerts[alert_id]
                alert.is_acknowledged = True
                alert.acknowledged_by = operator
                alert.comment = comment or alert.comment

    def describe_alert(self, alert: AlertRecord) -> str:
        return self._describer.describe_alert(alert, self._clock_s)

    def send_test_notification(self, now_s: float) -> None:
        body = "This is a test of the notifications. Nothing is wrong."
        self._notifications.append(Notification(now_s, "", "test", "info", "test", body))

    def request_evaluation(self, delay_s: float = 0.0) -> None:
        self.next_evaluation_s = min(self.next_evaluation_s, self._clock_s + delay_s)

    @property
    def clock_s(self) -> float:
        return self._clock_s

    @property
    def is_starting_up(self) -> bool:
        """Whether messages from before the last start may still be queued at the broker, so that none is overdue."""
        return self._clock_s - self._monitor.startup_s < _STARTUP_DURATION_S

    def set_wall_time(self, now_s: float, *, is_starting: bool = False) -> None:
        if now_s < self._clock_s - _MIN_CLOCK_STEP_S:
            self._alert_manager.shift_silences(now_s - self._clock_s)
            self._rewind_clock(now_s)
        self._clock_s = max(self._clock_s, now_s)
        if is_starting:
            self._monitor.startup_s = self._clock_s
            self._synchronize_alerts()

    def handle_tick(self, alert_rows: Iterable[AlertRow], *, is_starting: bool = False) -> None:
        """Apply the alerts of a tick, after `set_wall_time`, and evaluate all incidents unless `is_starting`."""
        self.apply_alert_rows(alert_rows)
        if not is_starting:
            self._evaluate_incidents()

    def find_inactive_alerts(self, *, include_current: bool) -> list[tuple[AlertKey, int, float]]:
        """Return the key, the series and its last time for each firing alert whose station or sensor is inactive.

        Without `include_current`, omit those of stations that are sending readings all the same.
        """
        matches = []
        for alert in self.registry.get_firing_alerts() if self._config.stations else ():
            is_active = self._catalog.get_traits(alert.key).is_active
            if not is_active and (include_current or not self._monitor.is_current(alert.series_index, self._clock_s)):
                last_time_s = max(float(self._monitor.series[alert.series_index]["time_s"]), alert.start_s)
                matches.append((alert.key, alert.series_index, last_time_s))
        return matches

    def load_state(self, state: CheckpointState | None) -> None:
        if state is not None:
            super().load_state(state)

    def finish_replay(self) -> None:
        """Send what is due after the last reading, and the digest that would follow it."""
        if math.isfinite(self._clock_s):
            self._evaluate_incidents()
        if math.isfinite(self._next_digest_s):
            self._clock_s = self._next_digest_s
            self._send_digests()

    def take_tables(self) -> dict[str, Table]:
        """Return the rows that were produced since the last call."""
        notifications = self._notifications
        self._notifications = []
        notification_table = build_notification_table(notifications) if notifications else _EMPTY_NOTIFICATION_TABLE
        return {"incidents": self.registry.take_changed_rows(), NOTIFICATIONS_TABLE: notification_table}

    def _revise_peaks(self, changed_ids: set[int], reviser: Reviser) -> None:
        """Apply the rerun batches to the peaks. Where they do not suffice, have the alert's whole period rerun."""
        batches = self._rerun_batches
        self._rerun_batches = []
        # The first rerun time of each series.
        first_times_s: dict[int, float] = {}
        for batch in reversed(batches):
            series_indices, first_rows = np.unique(batch.series_indices, return_index=True)
            first_times_s.update(zip(series_indices.tolist(), batch.times_s[first_rows].tolist(), strict=True))
            self._monitor.replace_revised_values(batch)
        for series_index in first_times_s:
            self.peaks.collect_extremes(series_index)
        for alert in self.registry.iter_alerts():
            first_time_s = first_times_s.get(alert.series_index, math.inf)
            if first_time_s == math.inf or (first_time_s > alert.end_s and alert.id not in changed_ids):
                continue
            is_incomplete = alert.id in changed_ids and alert.start_s < first_time_s
            is_incomplete |= self.peaks.revise_peak(alert, batches)
            # No message will show the peak of an alert that ended long ago.
            if (
                is_incomplete
                and self._catalog.get_traits(alert.key).watched
                and self._monitor.is_recent_event(alert.series_index, alert.end_s, self._clock_s)
            ):
                reviser.mark_stale_seconds(alert.series_index, alert.start_s, alert.end_s)

    def _rewind_clock(self, now_s: float) -> None:
        """Follow a wall clock that was set back. Otherwise every new reading would seem old."""
        self._clock_s = now_s
        self._monitor.clip_times(now_s)
        for incident in self.registry.incidents.values():
            incident.last_message_s = min(incident.last_message_s, now_s)
        for alert in self.registry.iter_alerts():
            alert.waiting_since_s = math.inf
        self._next_digest_s = math.inf
        if any(alert.is_queued_for_digest for alert in self.registry.iter_alerts()):
            self._schedule_digest()
        self.request_evaluation()

    def _synchronize_alerts(self) -> None:
        """Adopt active alerts from a store without incidents, and apply a changed config to the firing ones."""
        self._monitor.ensure_series_count(len(self._series_registry))
        active_rows = {
            alert.alert_id: alert.get_firing_row(key) for key, alert in self._alert_manager.active_alerts.items()
        }
        for alert in self.registry.get_firing_alerts():
            incident = self.registry.find_incident(alert.id)
            if incident and active_rows.pop(alert.id, None):
                self._tracker.apply_config(incident, alert)
            elif incident:
                self._tracker.end_alert(incident, alert, self._clock_s)
            self.request_evaluation()
        self.apply_alert_rows(active_rows.values())

    def _observe_rows(self, batch: ReadingBatch, clock_s: np.ndarray, start: int, stop: int) -> int:
        """Observe the rows from `start` to `stop`, evaluating each deadline on the way. Return the next row."""
        while start < stop:
            self._advance_clock(clock_s[start])
            deadline_row = int(clock_s.searchsorted(self.next_evaluation_s, "right"))
            start, has_become_current = self._monitor.observe_rows(batch, clock_s, start, min(deadline_row, stop))
            self._clock_s = float(clock_s[start - 1])
            if has_become_current and any(map(_is_waiting_for_data, self.registry.incidents.values())):
                self.request_evaluation()
        return start

    def _has_reading_after(self, transition: AlertTransition) -> bool:
        return bool(self._monitor.series["time_s"][self._tracker.find_series(transition.key)] > transition.time_s)

    def _advance_clock(self, time_s: float) -> None:
        while self.next_evaluation_s < time_s:
            self._clock_s = max(self._clock_s, self.next_evaluation_s)
            self._evaluate_incidents()
        self._clock_s = max(self._clock_s, float(time_s))

    def _evaluate_incidents(self) -> None:
        now_s = self._clock_s
        deadlines_s = [self._tracker.update_outages(now_s)]
        has_finished_incident = False
        for incident in self.registry.incidents.values():
            if not incident.is_active:
                continue
            decision = self._policy.evaluate_incident(incident, now_s)
            deadlines_s.append(decision.next_evaluation_s)
            has_finished_incident |= not incident.is_active
            if decision.has_digest_alerts:
                self._schedule_digest()
            if decision.kind:
                firing_alerts = self._policy.select_audible_alerts(incident, now_s)
                self._notifications.append(
                    self._composer.compose_incident_message(
                        incident, decision.kind, decision.new_alerts, firing_alerts, now_s
                    )
                )
        if self._find_reporting_inactive_stations():
            self._schedule_digest()
        is_digest_due = now_s >= self._next_digest_s
        if is_digest_due:
            self._send_digests()
        if has_finished_incident or is_digest_due:
            self.registry.prune_incidents()
        self.next_evaluation_s = min(*deadlines_s, self._next_digest_s)

    def _schedule_digest(self) -> None:
        if self._next_digest_s == math.inf:
            zone = self._config.zone
            local_time = datetime.fromtimestamp(0, zone) + timedelta(seconds=self._clock_s)
            local_date = local_time.date()
            dates = [local_date + timedelta(days=offset) for offset in (-1, 0, 1, 2)]
            times_s = [datetime.combine(date, _DIGEST_LOCAL_TIME, zone).timestamp() for date in dates]
            self._next_digest_s = min(time_s for time_s in times_s if time_s > self._clock_s)

    def _send_digests(self) -> None:
        self._next_digest_s = math.inf
        contents: dict[str, tuple[list[AlertRecord], list[str]]] = {}
        for incident in self.registry.incidents.values():
            for alert in incident.alerts.values():
                if alert.is_queued_for_digest:
                    alert.is_queued_for_digest = False
                    alert.is_in_digest = True
                    contents.setdefault(incident.group, ([], []))[0].append(alert)
        for station in self._find_reporting_inactive_stations():
            contents.setdefault(self._config.get_station_group(station), ([], []))[1].append(station)
        for group, (alerts, stations) in contents.items():
            self._notifications.append(self._composer.compose_digest(group, alerts, stations, self._clock_s))

    def _find_reporting_inactive_stations(self) -> list[str]:
        live_times_s = self._monitor.series["live_time_s"]
        return [
            station
            for station in self._config.stations
            if not self._config.is_active(station)
            for series_index in self._series_registry.series_by_station.get(station, [])[:1]
            if series_index < len(live_times_s) and self._clock_s - live_times_s[series_index] < SECONDS_PER_DAY
        ]

    def _get_mute_end_s(self, alert: AlertRecord, now_s: float) -> float:
        if self._alert_manager.is_silenced(alert.key):
            return math.inf
        return self._get_maintenance_end_s(alert.key.station, min(now_s, alert.end_s))


def _is_waiting_for_data(incident: Incident) -> bool:
    """Return whether a message or a reminder may be due as soon as a station of `incident` has current data."""
    return bool(incident.pending or (incident.firing and incident.announced_level == CRITICAL))
