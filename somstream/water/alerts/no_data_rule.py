"""The no-data rule, which users know as `silence`: a series has stopped, or one sensor has while the others report.

A series is overdue by the stream's watermark, counted from the arrival of its last row, so a station that is sending a
backlog is not overdue. When no readings arrive at all, ticks of the wall clock count instead. A row that is ahead of
the stream shows that its series is alive, but ends no gap until its time is confirmed.
"""

from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, StateTable, create_state_record
from somstream.core.jit import compile_kernel, compile_subroutine
from somstream.core.time_units import SECONDS_PER_HOUR, format_duration
from somstream.water.alerts.manager import create_series_transition
from somstream.water.batch import ReadingBatch
from somstream.water.config.stream import WaterConfig
from somstream.water.intervals import (
    INTERVAL_ESTIMATE_FIELDS,
    compute_gap_timeout,
    reset_interval_estimate,
    update_interval_estimate,
)
from somstream.water.quality.flags import FLAG_FAIL, MIN_FAILING_QC_CODE
from somstream.water.series import SeriesRegistry
from somstream.water.station_groups import find_group_indices
from somstream.water.transitions import AlertKey, AlertTransition

NO_DATA_RULE_NAME = "silence"
# Substitutes for a variable's column in a transition of a whole series.
_WHOLE_SERIES = -1
# A variable is monitored after this many intervals or failures, so a lab sample in a buoy's stream is not.
_MIN_SENSOR_OBSERVATIONS = 3

# Row, series index, column, is firing, time and duration without data, both in seconds.
_KernelTransition = tuple[int, int, int, bool, float, float]

_SERIES_STATE = create_state_record(
    is_firing=False,
    # The firing was not reported, because the config exempts the station or sensor.
    is_muted=False,
    last_time_s=np.nan,
    # The stream's watermark when the last row arrived.
    arrival_watermark_s=np.nan,
    # The wall time of the first tick after the last row, or NaN until that tick.
    first_tick_time_s=np.nan,
    timeout_s=np.inf,
    # The time of the first row that was ahead of the stream, since the last one that was not.
    unconfirmed_time_s=np.nan,
    **INTERVAL_ESTIMATE_FIELDS,
)
_SENSOR_STATE = create_state_record(
    is_firing=False,
    is_muted=False,
    last_time_s=-np.inf,
    # How long the series has reported without a usable value of this sensor.
    missing_duration_s=0.0,
    failure_count=0,
    **INTERVAL_ESTIMATE_FIELDS,
)


class NoDataRule(Checkpointable):
    STATE = {"series_states": "_series_states", "sensor_states": "_sensor_states"}

    def __init__(self, config: WaterConfig, series_registry: SeriesRegistry) -> None:
        self._settings = np.concatenate(list(map(_build_settings, config.group_configs.values())))
        self._variables = list(config.variables)
        self._config = config
        self._series_registry = series_registry
        self._series_states = StateTable(_SERIES_STATE)
        self._sensor_states = StateTable(_SENSOR_STATE, self._variables)
        # A lower bound on the time at which any series is overdue. A bound that is too low costs only a scan.
        self._next_deadline_s = np.array([-np.inf])

    def can_fire(self, key: AlertKey) -> bool:
        return key.rule == NO_DATA_RULE_NAME and self._is_monitored(key.station, key.variable)

    def evaluate_batch(self, batch: ReadingBatch) -> list[tuple[int, AlertTransition]]:
        """Return each transition with its row."""
        transitions = _detect_missing_data(
            self._series_states.ensure_row_count(batch.series_count),
            self._sensor_states.ensure_row_count(batch.series_count),
            self._next_deadline_s,
            self._settings,
            find_group_indices(self._config, batch.readings.station),
            batch.event_times,
            batch.quality.flags,
            batch.quality.sonde_codes,
            batch.merges.is_merged,
        )
        return [
            (row, self._create_transition(series_index, column, *details))
            for row, series_index, column, *details in transitions
            if not self._record_exemption(series_index, column)
        ]

    def evaluate_tick(self, wall_time_s: float) -> list[AlertTransition]:
        """Fire for each series that has sent nothing for its timeout, in wall time."""
        states = self._series_states.rows[:, 0]
        first_tick_times_s = states["first_tick_time_s"]
        # This replaces NaN, and also a later time after the wall clock was set back.
        np.fmin(first_tick_times_s, wall_time_s, out=first_tick_times_s)
        is_newly_overdue = ~states["is_firing"] & (wall_time_s - first_tick_times_s > states["timeout_s"])
        states["is_firing"][is_newly_overdue] = True
        transitions = []
        for series_index in np.flatnonzero(is_newly_overdue).tolist():
            if self._record_exemption(series_index, _WHOLE_SERIES):
                continue
            timeout_s = float(states["timeout_s"][series_index])
            deadline_s = float(states["last_time_s"][series_index]) + timeout_s
            transitions.append(self._create_transition(series_index, _WHOLE_SERIES, True, deadline_s, timeout_s))
        return transitions

    def load_state(self, state: CheckpointState) -> None:
        super().load_state(state)
        self._next_deadline_s[0] = -np.inf
        # The config may have changed. What it no longer exempts must be able to fire again.
        for table, first_column in ((self._series_states, _WHOLE_SERIES), (self._sensor_states, 0)):
            for series_index, offset in np.argwhere(table.rows["is_firing"] | table.rows["is_muted"]).tolist():
                record = table.rows[series_index, offset]
                if not self._record_exemption(series_index, first_column + offset) and record["is_muted"]:
                    record["is_firing"] = False
                    record["is_muted"] = False

    def _is_monitored(self, station: str, variable: str) -> bool:
        is_enabled = self._config.get_station_config(station).alerts.silence.enabled
        return is_enabled and variable in ("", *self._variables) and self._config.is_active(station, variable)

    def _record_exemption(self, series_index: int, column: int) -> bool:
        """Return whether the config exempts a series or sensor from this rule, and if so record it."""
        variable = "" if column == _WHOLE_SERIES else self._variables[column]
        if self._is_monitored(self._series_registry.stations[series_index], variable):
            return False
        table = self._sensor_states if variable else self._series_states
        table.rows["is_muted"][series_index, max(column, 0)] = True
        return True

    def _create_transition(
        self, series_index: int, column: int, is_firing: bool, time_s: float, duration_s: float
    ) -> AlertTransition:
        variable = "" if column == _WHOLE_SERIES else self._variables[column]
        duration = format_duration(duration_s)
        if not is_firing:
            reason = f"{variable or 'The station'} is back after {duration}."
        elif variable:
            reason = f"No usable {variable} for {duration}, though the station is reporting."
        else:
            reason = f"No reading for {duration}."
        return create_series_transition(
            self._series_registry,
            series_index,
            rule=NO_DATA_RULE_NAME,
            variable=variable,
            time_s=time_s,
            is_firing=is_firing,
            value=duration_s / SECONDS_PER_HOUR,
            reason=reason,
        )


def _build_settings(config: WaterConfig) -> np.ndarray:
    rule_config = config.alerts.silence
    return create_state_record(
        timeout_intervals=float(rule_config.intervals),
        min_series_timeout_s=float(rule_config.at_least_h * SECONDS_PER_HOUR),
        min_sensor_timeout_s=float(rule_config.sensor_h * SECONDS_PER_HOUR),
    )


@compile_kernel
def _detect_missing_data(
    series_states: Any,
    sensor_states: Any,
    next_deadline_s: np.ndarray,
    group_settings: Any,
    group_indices: np.ndarray,
    event_times: Any,
    flags: np.ndarray,
    sonde_codes: np.ndarray,
    is_merged: np.ndarray,
) -> list[_KernelTransition]:
    # An empty list from which Numba can infer the item type.
    transitions = [(0, 0, 0, False, 0.0, 0.0) for _ in range(0)]
    for row in range(len(event_times)):
        event = event_times[row]
        settings = group_settings[group_indices[row]]
        series_index = event.series_index
        series = series_states[series_index, 0]
        interval_s = 0.0
        if event.is_ahead:
            series.unconfirmed_time_s = np.fmin(series.unconfirmed_time_s, event.time_s)
        else:
            interval_s = _record_reading(series, event, row, transitions)
            if interval_s > 0:
                timeout_s = compute_gap_timeout(series, settings.timeout_intervals, settings.min_series_timeout_s)
                series.timeout_s = timeout_s + event.upload_delay_s
        # The first station after an outage is ahead of the stream's watermark until others confirm its time.
        series.arrival_watermark_s = max(event.stream_watermark_s, -np.inf if event.is_future else event.time_s)
        series.first_tick_time_s = np.nan
        next_deadline_s[0] = min(next_deadline_s[0], series.arrival_watermark_s + series.timeout_s)
        if event.stream_watermark_s > next_deadline_s[0]:
            next_deadline_s[0] = _fire_overdue_series(series_states, event.stream_watermark_s, row, transitions)

        # A gap and a failed sonde have their own alerts, so they do not count against a sensor.
        is_regular = 0 < interval_s <= event.gap_timeout_s and interval_s < np.inf
        elapsed_s = interval_s if is_regular and sonde_codes[row] < MIN_FAILING_QC_CODE else 0.0
        for column in range(flags.shape[1]):
            sensor = sensor_states[series_index, column]
            has_new_value = flags[row, column] < FLAG_FAIL and not is_merged[row, column] and not event.is_ahead
            sensor.failure_count += flags[row, column] == FLAG_FAIL and elapsed_s > 0
            was_firing = sensor.is_firing
            missing_duration_s = sensor.missing_duration_s + elapsed_s
            _update_sensor(sensor, event, has_new_value, elapsed_s, settings)
            if sensor.is_firing != was_firing:
                time_s = event.time_s
                transitions.append((row, series_index, column, sensor.is_firing, time_s, missing_duration_s))
    return transitions


@compile_subroutine(_nrt=True)
def _record_reading(series: Any, event: Any, row: int, transitions: list[_KernelTransition]) -> float:
    """Append the transitions of the gap that a row ends. Return the row's interval, which is not positive if late."""
    if series.last_time_s > event.station_time_s:
        # The station's clock was ahead and has been corrected.
        series.last_time_s = np.nan
        reset_interval_estimate(series)
    is_first = np.isnan(series.last_time_s)
    interval_s = np.inf if is_first else event.time_s - series.last_time_s
    if interval_s <= 0:
        return interval_s

    return_time_s = event.time_s
    if series.last_time_s < series.unconfirmed_time_s < event.time_s:
        return_time_s = series.unconfirmed_time_s
    gap_s = 0.0 if is_first else return_time_s - series.last_time_s
    deadline_s = series.last_time_s + series.timeout_s
    was_overdue = gap_s > series.timeout_s
    if was_overdue and not series.is_firing:
        # No other station advanced the watermark during the gap. Report what ticks would have reported.
        transitions.append((row, event.series_index, _WHOLE_SERIES, True, deadline_s, series.timeout_s))
    if was_overdue or series.is_firing:
        time_s = return_time_s if is_first else max(return_time_s, deadline_s + 1)
        transitions.append((row, event.series_index, _WHOLE_SERIES, False, time_s, gap_s))
    update_interval_estimate(series, interval_s, event.is_discrete_sample)
    series.is_firing = False
    series.last_time_s = event.time_s
    series.unconfirmed_time_s = np.nan
    return interval_s


@compile_subroutine(_nrt=True)
def _fire_overdue_series(
    series_states: Any, watermark_s: float, row: int, transitions: list[_KernelTransition]
) -> float:
    """Append a transition for each series that is overdue at `watermark_s`. Return the next deadline of the others."""
    next_deadline_s = np.inf
    for series_index in range(len(series_states)):
        series = series_states[series_index, 0]
        if series.is_firing:
            continue
        deadline_s = series.arrival_watermark_s + series.timeout_s
        if watermark_s > deadline_s:
            series.is_firing = True
            time_s = series.last_time_s + series.timeout_s
            transitions.append((row, series_index, _WHOLE_SERIES, True, time_s, series.timeout_s))
        elif deadline_s < next_deadline_s:
            next_deadline_s = deadline_s
    return next_deadline_s


@compile_subroutine
def _update_sensor(sensor: Any, event: Any, has_new_value: bool, elapsed_s: float, settings: Any) -> None:
    if sensor.last_time_s > event.station_time_s:
        # The series' clock was in the future and has been corrected.
        sensor.last_time_s = -np.inf
        reset_interval_estimate(sensor)
    if has_new_value and event.time_s > sensor.last_time_s:
        update_interval_estimate(sensor, event.time_s - sensor.last_time_s, event.is_discrete_sample)
        sensor.last_time_s = event.time_s
        sensor.missing_duration_s = 0.0
        sensor.is_firing = False
    else:
        sensor.missing_duration_s += elapsed_s
        is_monitored = max(sensor.interval_count, sensor.failure_count) >= _MIN_SENSOR_OBSERVATIONS
        timeout_s = max(settings.timeout_intervals * sensor.typical_interval_s, settings.min_sensor_timeout_s)
        sensor.is_firing |= is_monitored and sensor.missing_duration_s >= timeout_s
