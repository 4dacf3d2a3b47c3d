"""Admit new stations while fewer than `max_stations` are in use, and report when that limit rejects readings.

A station is in use for a year after its admission, and after its newest reading. Admission goes by the arrival time,
so that readings with old timestamps cannot add stations without bound.
"""

from collections.abc import Callable, Iterable

import numpy as np

from somstream.core.checkpoint import Checkpointable
from somstream.core.notifications import NOTIFICATIONS_TABLE, build_problem_table
from somstream.core.table import Table, concatenate_tables
from somstream.core.time_units import SECONDS_PER_DAY
from somstream.water.batch import Readings, convert_to_unix_seconds

_EXPIRY_S = 365 * SECONDS_PER_DAY
_NOTIFICATION_INTERVAL_S = SECONDS_PER_DAY


class StationLimit(Checkpointable):
    """`iter_newest_times` yields each admitted station once or more, with the time of a newest reading."""

    STATE = {"admission_times_s": "_admission_times_s", "last_notification_s": "_last_notification_s"}

    def __init__(self, max_stations: int, iter_newest_times: Callable[[], Iterable[tuple[str, float]]]) -> None:
        self._iter_newest_times = iter_newest_times
        self.reason = f"the stream already has its limit of {max_stations:,} stations. Raise max_stations"
        self._max_stations = max_stations
        self._admission_times_s: dict[str, float] = {}
        self._last_notification_s = -np.inf
        self._notifications: list[Table] = []

    def admit_rows(self, readings: Readings) -> np.ndarray:
        """Return the mask of admitted rows."""
        is_admitted = np.ones(len(readings), bool)
        stations = readings.station.tolist()
        new_stations = set(stations).difference(self._admission_times_s)
        if not new_stations:
            return is_admitted
        times_s = convert_to_unix_seconds(readings.time)
        arrival_times_s = np.where(np.isnan(readings.arrival_s), times_s, readings.arrival_s).tolist()
        if len(self._admission_times_s) + len(new_stations) <= self._max_stations:
            for station, arrival_s in zip(stations, arrival_times_s, strict=True):
                self._admission_times_s.setdefault(station, arrival_s)
            return is_admitted

        indices = {station: index for index, station in enumerate(self._admission_times_s)}
        use_times_s = np.array([*self._admission_times_s.values(), *[-np.inf] * len(new_stations)])
        for station, time_s in self._iter_newest_times():
            use_times_s[indices[station]] = max(use_times_s[indices[station]], time_s)
        for row, (station, arrival_s) in enumerate(zip(stations, arrival_times_s, strict=True)):
            if station not in indices:
                if np.count_nonzero(use_times_s[: len(indices)] > arrival_s - _EXPIRY_S) >= self._max_stations:
                    is_admitted[row] = False
                    self._notify_rejection(station, arrival_s)
                    continue
                indices[station] = len(indices)
                self._admission_times_s[station] = arrival_s
                use_times_s[indices[station]] = arrival_s
            use_times_s[indices[station]] = max(use_times_s[indices[station]], times_s[row])
        return is_admitted

    def move_notifications(self, tables: dict[str, Table]) -> None:
        """Add the pending notifications to a pipeline's output `tables`."""
        if self._notifications:
            tables[NOTIFICATIONS_TABLE] = concatenate_tables(
                [tables.get(NOTIFICATIONS_TABLE, {}), *self._notifications]
            )
            self._notifications = []

    def _notify_rejection(self, station: str, arrival_s: float) -> None:
        if arrival_s - self._last_notification_s >= _NOTIFICATION_INTERVAL_S:
            self._last_notification_s = arrival_s
            body = f'Readings of "{station}" and of any other new station are rejected: {self.reason}.'
            self._notifications.append(build_problem_table(arrival_s, "New stations are rejected", body, "critical"))
