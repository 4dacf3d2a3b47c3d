"""The `notifications` table: what a stream asks its notifiers to send. A row is complete, and is plain text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from somstream.core.service_config import Severity
from somstream.core.table import TIME_DTYPE, Table
from somstream.core.time_units import MICROSECONDS_PER_SECOND

NOTIFICATIONS_TABLE = "notifications"
# The `group` of a notification that concerns the whole stream. Every notifier of the stream matches it.
ALL_GROUPS = "*"


class Notification(NamedTuple):
    """One row. The last line of `body` is kept when a service's size limit truncates it."""

    time_s: float
    # Empty for a digest, a test and a problem.
    incident_id: str
    # opened, escalated, reminder, closed, retracted, digest, test or problem
    kind: str
    severity: Severity
    title: str
    body: str
    group: str = ALL_GROUPS
    # The rules and the alerts that the message covers, separated by spaces.
    rules: str = ""
    alert_ids: str = ""
    # A `PlotSpec` as JSON, or empty.
    plot: str = ""


class PlotSpec(NamedTuple):
    """A plot of one column of the `results` table, up to `end_s`. `labels` maps each station to its display name."""

    column: str
    axis_label: str
    labels: dict[str, str]
    limit: float | None
    start_s: float
    end_s: float
    timezone: str


_TEXT_COLUMNS = Notification._fields[1:]


def build_notification_table(notifications: Sequence[Notification]) -> Table:
    times_us = [round(notification.time_s * MICROSECONDS_PER_SECOND) for notification in notifications]
    return {"time": np.array(times_us, TIME_DTYPE)} | {
        name: np.array([getattr(notification, name) for notification in notifications], object)
        for name in _TEXT_COLUMNS
    }


def parse_notification_table(table: Table) -> list[Notification]:
    times_s = table["time"].view(np.int64) / MICROSECONDS_PER_SECOND
    columns: list[Any] = [times_s.tolist(), *(table[name].tolist() for name in _TEXT_COLUMNS)]
    return list(map(Notification, *columns))


def build_problem_table(time_s: float, title: str, body: str, severity: Severity = "warning") -> Table:
    """Return one row that reports a problem of the runtime, such as lost input, to the stream's notifiers."""
    return build_notification_table([Notification(time_s, "", "problem", severity, title, body)])
