"""Bring the table `alerts` into line with the transitions that a revision found, and announce the differences.

An alert is an interval from its firing to its resolution. A revised alert that overlaps a stored one keeps that one's
id and acknowledgement. A stored alert that nothing overlaps is retracted.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from somstream.core.pipeline import HistoryReader
from somstream.core.table import Table, build_tombstones, concatenate_tables
from somstream.water.alerts.manager import AlertManager, AlertRow, build_alert_table, parse_alert_table
from somstream.water.transitions import AlertKey, AlertTransition

_PAGE_ROW_COUNT = 2048


class _AlertInterval(NamedTuple):
    firing: AlertRow
    resolution: AlertRow | None

    @property
    def start_s(self) -> float:
        return self.firing.transition.time_s

    @property
    def end_s(self) -> float:
        return self.resolution.transition.time_s if self.resolution else math.inf

    def overlaps_interval(self, other: "_AlertInterval") -> bool:
        return self.start_s <= other.end_s and other.start_s <= self.end_s

    def get_rows(self) -> list[AlertRow]:
        return [self.firing, self.resolution] if self.resolution else [self.firing]


@dataclass
class AlertRecordEditor:
    """Collects the changes of one revision step. Each alert key may be revised once in it."""

    manager: AlertManager
    history: HistoryReader
    _deleted_rows: list[AlertRow] = field(default_factory=list)
    _added_rows: list[AlertRow] = field(default_factory=list)
    _announced_rows: list[AlertRow] = field(default_factory=list)

    def replace_transitions(
        self,
        start: np.datetime64,
        end: np.datetime64,
        transitions: Iterable[AlertTransition],
        is_revised_key: Callable[[AlertKey], bool],
        is_final_row: Callable[[AlertRow], bool] = lambda row: False,
    ) -> None:
        """Make `transitions` the record of the revised keys from `start` to `end`, both inclusive.

        Stored rows for which `is_final_row` is true are kept, because their readings no longer exist.
        """
        old_rows_by_key: dict[AlertKey, list[AlertRow]] = defaultdict(list)
        new_rows_by_key: dict[AlertKey, list[AlertRow]] = defaultdict(list)
        for row in parse_alert_table(self.history.get_rows_between("alerts", start, end)):
            if is_revised_key(row.transition.key):
                old_rows_by_key[row.transition.key].append(row)
                if is_final_row(row):
                    new_rows_by_key[row.transition.key].append(row)
        for transition in transitions:
            new_rows_by_key[transition.key].append(AlertRow(transition, False, -1))
        for key in dict.fromkeys([*old_rows_by_key, *new_rows_by_key]):
            old_rows = old_rows_by_key[key]
            new_rows = sorted(new_rows_by_key[key], key=lambda row: row.transition.time_s)
            new_evidence = {row.transition.fault_evidence for row in new_rows} - {
                "",
                *(row.transition.fault_evidence for row in old_rows),
            }
            has_old_format = any(row.alert_id < 0 for row in old_rows)
            if _describe_rows(old_rows) != _describe_rows(new_rows) or new_evidence or has_old_format:
                self._replace_rows(key, old_rows, new_rows, start, end)

    def is_firing_before(self, key: AlertKey, time: np.datetime64) -> bool:
        """Return whether the record has the alert `key` firing just before `time`."""
        # The following rows are searched, since most revisions are near the present.
        row = self._find_nearest_row(key, time, reverse=False)
        return not row.transition.is_firing if row else key in self.manager.active_alerts

    def build_tables(self) -> tuple[Table, Table]:
        """Return the rows for `alert_log` and for `alerts`."""
        record_tables = [build_tombstones(build_alert_table(self._deleted_rows))] if self._deleted_rows else []
        record_rows = build_alert_table(self._added_rows)
        # The empty table comes first, because it sets the order of the columns.
        return build_alert_table(self._announced_rows), concatenate_tables(
            [build_alert_table([]), *record_tables, record_rows]
        )

    def _replace_rows(
        self,
        key: AlertKey,
        old_rows: list[AlertRow],
        new_rows: list[AlertRow],
        start: np.datetime64,
        end: np.datetime64,
    ) -> None:
        """Extend both lists to whole alerts, and replace the old ones."""
        row_lists = [rows for rows in (old_rows, new_rows) if rows]
        preceding_rows = []
        if any(not rows[0].transition.is_firing for rows in row_lists):
            row = self._find_nearest_row(key, start - 1, reverse=True)
            preceding_rows = [row] if row and row.transition.is_firing else []
        following_row = None
        if any(rows[-1].transition.is_firing for rows in row_lists):
            following_row = self._find_nearest_row(key, end + 1, reverse=False)
        following_rows = [following_row] if following_row and not following_row.transition.is_firing else []

        old_rows = preceding_rows + old_rows + following_rows
        old_alerts = _pair_rows(old_rows)
        new_alerts = self._identify_alerts(old_alerts, _pair_rows(preceding_rows + new_rows + following_rows))
        self._deleted_rows += old_rows
        self._added_rows += [row for alert in new_alerts for row in alert.get_rows()]
        # If a later alert exists, that one is the active alert, if any.
        if following_row is None or following_rows:
            self._update_active_alert(key, old_alerts, new_alerts)

    def _identify_alerts(
        self, old_alerts: list[_AlertInterval], new_alerts: list[_AlertInterval]
    ) -> list[_AlertInterval]:
        """Return `new_alerts` with their ids, and announce what is new, changed or retracted."""
        # Matching from the end gives the id of an active alert to the alert that is still active.
        unmatched = list(old_alerts)
        matches: list[_AlertInterval | None] = []
        for alert in reversed(new_alerts):
            match = next((old for old in reversed(unmatched) if old.overlaps_interval(alert)), None)
            matches.insert(0, match)
            unmatched = [old for old in unmatched if old is not match]
        for old in unmatched:
            is_absorbed = any(old.overlaps_interval(alert) for alert in new_alerts)
            self._announce_retraction(old.firing, is_absorbed=is_absorbed)

        identified_alerts = []
        for alert, match in zip(new_alerts, matches, strict=True):
            if match:
                # A revision does not test the sensor again, so an alert keeps its evidence.
                fault_evidence = alert.firing.transition.fault_evidence or match.firing.transition.fault_evidence
                transition = alert.firing.transition._replace(fault_evidence=fault_evidence)
                firing = self._get_current_row(match.firing)._replace(transition=transition)
            else:
                firing = self.manager.create_firing_row(alert.firing.transition)
                if any(old.overlaps_interval(alert) for old in old_alerts):
                    # This is a part of an alert that was announced already.
                    firing = firing._replace(should_notify=False)
            resolution = alert.resolution and firing._replace(
                transition=alert.resolution.transition._replace(fault_evidence=firing.transition.fault_evidence)
            )
            identified_alerts.append(_AlertInterval(firing, resolution))
            self._announce_changes(match, identified_alerts[-1])
        return identified_alerts

    def _announce_changes(self, old: _AlertInterval | None, new: _AlertInterval) -> None:
        """Log each end of an alert that has moved. People are notified only if the alert has opened or closed."""
        if old is None:
            self._announced_rows += new.get_rows()
            return
        if old.firing.alert_id < 0:
            # It was stored before alerts had ids and incidents. These rows give it both.
            self._announced_rows += [row._replace(should_notify=False) for row in new.get_rows()]
            return
        is_audible = not self.manager.is_silenced(new.firing.transition.key) and new.firing.should_notify
        should_notify = is_audible and bool(old.resolution) != bool(new.resolution)
        is_firing_announced = old.start_s != new.start_s or bool(old.resolution and not new.resolution)
        if is_firing_announced:
            self._announced_rows.append(new.firing._replace(should_notify=should_notify and not new.resolution))
        if new.resolution and (is_firing_announced or old.end_s != new.end_s):
            self._announced_rows.append(new.resolution._replace(should_notify=should_notify))

    def _announce_retraction(self, firing: AlertRow, *, is_absorbed: bool) -> None:
        firing = self._get_current_row(firing)
        cause = "It is part of a longer alert" if is_absorbed else "The revised data do not support it"
        reason = f"{cause}. It said: {firing.transition.reason}"
        transition = firing.transition._replace(is_firing=False, reason=reason)
        should_notify = firing.should_notify and not is_absorbed
        self._announced_rows.append(AlertRow(transition, should_notify, firing.alert_id, is_retraction=True))

    def _get_current_row(self, firing: AlertRow) -> AlertRow:
        """Return a stored firing as it now stands: an active alert may have been notified after its silence."""
        active = self.manager.active_alerts.get(firing.transition.key)
        if active and _is_same_time(active.time_s, firing.transition.time_s):
            return firing._replace(should_notify=active.is_notified, alert_id=active.alert_id)
        return firing if firing.alert_id >= 0 else firing._replace(alert_id=self.manager.allocate_alert_id())

    def _update_active_alert(
        self, key: AlertKey, old_alerts: list[_AlertInterval], new_alerts: list[_AlertInterval]
    ) -> None:
        active_alerts = self.manager.active_alerts
        if new_alerts and not new_alerts[-1].resolution:
            firing = new_alerts[-1].firing
            previous = active_alerts.get(key)
            self.manager.activate_alert(firing)
            if previous and previous.alert_id == firing.alert_id:
                transition = firing.transition
                previous.time_s = transition.time_s
                previous.value = transition.value
                previous.reason = transition.reason
                previous.fault_evidence = transition.fault_evidence
                active_alerts[key] = previous
        elif old_alerts and not old_alerts[-1].resolution:
            active_alerts.pop(key, None)

    def _find_nearest_row(self, key: AlertKey, time: np.datetime64, *, reverse: bool) -> AlertRow | None:
        """Return the first stored row of `key` from `time` on, or with `reverse` the last one up to `time`."""
        while True:
            boundary = self.history.find_page_boundary("alerts", time, _PAGE_ROW_COUNT, reverse=reverse)
            start, end = (boundary, time) if reverse else (time, boundary)
            table = self.history.get_rows_between("alerts", start, end)
            rows = [row for row in parse_alert_table(table) if row.transition.key == key]
            if rows or boundary is None:
                return rows[-1 if reverse else 0] if rows else None
            time = boundary - 1 if reverse else boundary + 1


def _pair_rows(rows: list[AlertRow]) -> list[_AlertInterval]:
    """Return the alerts of one key's rows. A repeated firing and a resolution without a firing are ignored."""
    alerts: list[_AlertInterval] = []
    for row in rows:
        is_open = bool(alerts) and alerts[-1].resolution is None
        if row.transition.is_firing and not is_open:
            alerts.append(_AlertInterval(row, None))
        elif is_open and not row.transition.is_firing:
            alerts[-1] = alerts[-1]._replace(resolution=row)
    return alerts


def _describe_rows(rows: list[AlertRow]) -> list[tuple[int, bool, str, str]]:
    transitions = [row.transition for row in rows]
    return [(round(item.time_s * 1e6), item.is_firing, str(float(item.value)), item.reason) for item in transitions]


def _is_same_time(first_s: float, second_s: float) -> bool:
    return round(first_s * 1e6) == round(second_s * 1e6)
