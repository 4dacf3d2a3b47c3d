"""The present state of each series: its newest values, how old they are, and whether a backlog is still arriving.

A reading is *current* if it is at most a day old, or 14 days for a discrete sample. Ages are measured by the clock
that the caller passes: the arrival time in a live stream, and the readings' own times in a replay.
"""

import math
from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel
from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR, SECONDS_PER_MINUTE
from somstream.water.batch import ReadingBatch
from somstream.water.quality.flags import FLAG_FAIL, FLAG_MISSING

_MAX_CONTINUOUS_AGE_S = SECONDS_PER_DAY
_MAX_DISCRETE_AGE_S = 14 * SECONDS_PER_DAY
# A longer interval between the arrivals of current readings is an outage, of the station or of the daemon.
_MIN_OUTAGE_S = 12 * SECONDS_PER_HOUR
# A backlog has ended once its series has been idle for this long. Younger readings need less, down to none.
_MAX_IDLE_TIMEOUT_S = 30.0
_MIN_IDLE_TIMEOUT_S = 0.2
_MAX_REAL_TIME_AGE_S = 10 * SECONDS_PER_MINUTE

_SERIES_STATE = create_state_record(
    time_s=-np.inf,
    arrival_s=-np.inf,
    max_age_s=_MAX_CONTINUOUS_AGE_S,
    # The time and the arrival of the last reading that was current when it arrived.
    live_time_s=-np.inf,
    live_arrival_s=-np.inf,
    # `live_time_s` before the last outage, and the arrival that ended that outage.
    outage_start_s=np.inf,
    outage_end_s=-np.inf,
    lon=np.nan,
    lat=np.nan,
)
_SENSOR_STATE = create_state_record(
    # The newest usable value.
    value=np.nan,
    time_s=-np.inf,
    # The result of quality control for the newest value, usable or not.
    flag=FLAG_MISSING,
    test=0,
    # The extremes since `reset_extremes`.
    minimum=np.inf,
    minimum_time_s=np.nan,
    maximum=-np.inf,
    maximum_time_s=np.nan,
)


class SeriesMonitor(Checkpointable):
    STATE = {"series_states": "_series_states", "sensor_states": "_sensor_states", "startup_s": "startup_s"}

    def __init__(self, variables: list[str]) -> None:
        self._series_states = StateTable(_SERIES_STATE)
        self._sensor_states = StateTable(_SENSOR_STATE, variables)
        # The last start of the stream, after which the broker may deliver a backlog for any series.
        self.startup_s = -math.inf

    @property
    def series(self) -> np.ndarray:
        return self._series_states.rows[:, 0]

    @property
    def sensors(self) -> np.ndarray:
        """Records of shape (series, variables)."""
        return self._sensor_states.rows

    def ensure_series_count(self, series_count: int) -> None:
        self._series_states.ensure_row_count(series_count)
        self._sensor_states.ensure_row_count(series_count)

    def observe_rows(self, batch: ReadingBatch, clock_s: np.ndarray, start: int, stop: int) -> tuple[int, bool]:
        """Apply the rows from `start` to `stop`, or up to the first that makes an outdated series current.

        Return the next row, and whether a series became current.
        """
        return _observe_rows(
            self._series_states.rows,
            self._sensor_states.rows,
            batch.event_times,
            clock_s,
            batch.readings.lon,
            batch.readings.lat,
            batch.quality.usable_values,
            batch.quality.flags,
            batch.quality.tests,
            start,
            stop,
        )

    def clip_times(self, max_time_s: float) -> None:
        self.startup_s = min(self.startup_s, max_time_s)
        for name in ("time_s", "arrival_s", "live_time_s", "live_arrival_s", "outage_end_s"):
            self.series[name] = np.minimum(self.series[name], max_time_s)

    def reset_extremes(self, series_index: int) -> None:
        self.sensors["minimum"][series_index] = np.inf
        self.sensors["maximum"][series_index] = -np.inf

    def get_extreme(self, series_index: int, column: int, sign: int) -> tuple[float, float]:
        """Return the extreme since `reset_extremes`, which is infinite if there is none, and its time."""
        name = "maximum" if sign > 0 else "minimum"
        sensor = self.sensors[series_index, column]
        return float(sensor[name]), float(sensor[f"{name}_time_s"])

    def replace_revised_values(self, batch: ReadingBatch) -> None:
        """Take each value of a revision that is the newest of its sensor. One that has failed is forgotten."""
        is_newest = self.sensors["time_s"][batch.series_indices] == batch.times_s[:, np.newaxis]
        rows, columns = np.nonzero(is_newest & (batch.quality.flags != FLAG_MISSING))
        for name, values in [
            ("value", batch.quality.usable_values),
            ("flag", batch.quality.flags),
            ("test", batch.quality.tests),
        ]:
            self.sensors[name][batch.series_indices[rows], columns] = values[rows, columns]

    def get_newest_series(self) -> int:
        """Return the series with the newest reading, which represents the stream in an alert without a station."""
        return int(self.series["time_s"].argmax())

    def is_current(self, series_index: int, now_s: float) -> bool:
        series = self.series[series_index]
        return bool(now_s - series["time_s"] <= series["max_age_s"])

    def has_live_readings(self, series_index: int) -> bool:
        """Return False if the series is known only from an archive."""
        return bool(self.series[series_index]["live_time_s"] > -np.inf)

    def is_recent_event(self, series_index: int, time_s: float, now_s: float) -> bool:
        """Return whether an event at `time_s` is recent, or fell in an outage that is ongoing or has just ended."""
        series = self.series[series_index]
        earliest_s = now_s - series["max_age_s"]
        if series["outage_end_s"] >= now_s - SECONDS_PER_DAY:
            earliest_s = min(earliest_s, series["outage_start_s"])
        if self.has_live_readings(series_index):
            earliest_s = min(earliest_s, series["live_time_s"])
        return bool(time_s >= earliest_s)

    def is_catching_up(self, series_index: int, now_s: float) -> bool:
        """Return whether newer readings may be about to arrive. The older the newest is, the longer that is assumed."""
        series = self.series[series_index]
        arrival_s = max(series["arrival_s"], self.startup_s)
        age_s = arrival_s - series["time_s"]
        if age_s <= _MAX_REAL_TIME_AGE_S:
            return False
        idle_timeout_s = _MAX_IDLE_TIMEOUT_S * min(age_s / series["max_age_s"], 1) ** 2
        return bool(now_s - arrival_s < max(idle_timeout_s, _MIN_IDLE_TIMEOUT_S))


@compile_in_place_kernel
def _observe_rows(
    series_states: Any,
    sensor_states: Any,
    event_times: Any,
    clock_s: np.ndarray,
    lons: np.ndarray,
    lats: np.ndarray,
    usable_values: np.ndarray,
    flags: np.ndarray,
    tests: np.ndarray,
    start: int,
    stop: int,
) -> tuple[int, bool]:
    for row in range(start, stop):
        event = event_times[row]
        now_s = clock_s[row]
        series = series_states[event.series_index, 0]
        # A station whose clock is ahead still reports the present.
        time_s = min(event.time_s, now_s)
        if time_s < series.time_s:
            continue
        was_current = now_s - series.time_s <= series.max_age_s
        series.time_s = time_s
        series.arrival_s = now_s
        series.max_age_s = _MAX_DISCRETE_AGE_S if event.is_discrete_sample else _MAX_CONTINUOUS_AGE_S
        if not np.isnan(lons[row]):
            series.lon = lons[row]
            series.lat = lats[row]
        for column in range(flags.shape[1]):
            if flags[row, column] == FLAG_MISSING:
                continue
            sensor = sensor_states[event.series_index, column]
            sensor.flag = flags[row, column]
            sensor.test = tests[row, column]
            if flags[row, column] < FLAG_FAIL:
                sensor.value = usable_values[row, column]
                sensor.time_s = time_s
                if sensor.value < sensor.minimum:
                    sensor.minimum = sensor.value
                    sensor.minimum_time_s = event.time_s
                if sensor.value > sensor.maximum:
                    sensor.maximum = sensor.value
                    sensor.maximum_time_s = event.time_s
        if now_s - time_s <= series.max_age_s:
            if _MIN_OUTAGE_S < now_s - series.live_arrival_s < np.inf:
                series.outage_start_s = series.live_time_s
                series.outage_end_s = now_s
            series.live_time_s = time_s
            series.live_arrival_s = now_s
            if not was_current:
                return row + 1, True
    return stop, False
