"""The `clock_error` rule: a station keeps sending, while none of its readings has a plausible current time.

A time in the future, or decades in the past, is wrong as soon as it repeats. Any other offset must last `hold_h`, and
must not shrink meanwhile as that of a backlog does. Files and discrete samples are old by nature, and are not tested.
"""

from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, StateTable, create_state_record
from somstream.core.jit import compile_kernel, compile_subroutine
from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR, SECONDS_PER_MINUTE, format_duration
from somstream.water.batch import ReadingBatch
from somstream.water.config.stream import WaterConfig
from somstream.water.station_groups import find_group_indices
from somstream.water.stream_clock import CLOCK_TOLERANCE_S
from somstream.water.transitions import AlertKey, AlertTransition

CLOCK_RULE_NAME = "clock_error"
_MIN_READING_COUNT = 3
# A GPS week rollover, or a reset to 1970 or 2000, exceeds this.
_MAX_BACKLOG_AGE_S = 10 * 365 * SECONDS_PER_DAY
# A whole network may be relayed with this latency, so a smaller lag counts only against the other stations.
_MAX_NETWORK_LATENCY_S = SECONDS_PER_DAY

# Row, whether the alert is the one on oxygen, and whether it fires.
_KernelTransition = tuple[int, bool, bool]

_STATION_STATE = create_state_record(
    is_firing=False,
    is_oxygen_firing=False,
    # The present run of implausible times: its length, its first time, and the true time that has passed since.
    reading_count=0,
    start_time_s=np.nan,
    elapsed_s=0.0,
    # The three clocks at the last row of that run.
    last_time_s=np.nan,
    last_arrival_s=np.nan,
    last_age_s=np.nan,
)


class ClockErrorRule(Checkpointable):
    """A `hypoxia` alert at a wrong time notifies nobody, so low oxygen raises a second `clock_error`."""

    STATE = {"station_states": "_station_states"}

    def __init__(self, config: WaterConfig) -> None:
        self._config = config
        self._rule_config = config.alerts.clock_error
        self._units = {name: variable.unit for name, variable in config.variables.items()}
        self._oxygen_variable = next(iter(config.find_variables_by_type("do")), "")
        self._oxygen_column = list(config.variables).index(self._oxygen_variable) if self._oxygen_variable else 0
        self._group_thresholds = np.array(list(map(self._get_hypoxia_threshold, config.group_configs.values())))
        self._station_states = StateTable(_STATION_STATE)

    def can_fire(self, key: AlertKey) -> bool:
        return self._rule_config.enabled and key.rule == CLOCK_RULE_NAME and key.variable in ("", self._oxygen_variable)

    def evaluate_batch(self, batch: ReadingBatch) -> list[tuple[int, AlertTransition]]:
        """Return each transition with its row."""
        if not self._rule_config.enabled:
            return []
        thresholds = self._group_thresholds
        if self._config.groups:
            thresholds = thresholds[find_group_indices(self._config, batch.readings.station)]
        transitions = _detect_clock_errors(
            self._station_states.ensure_row_count(batch.series_count),
            self._rule_config.hold_h * SECONDS_PER_HOUR,
            self._rule_config.behind_h * SECONDS_PER_HOUR,
            batch.event_times,
            batch.readings.arrival_s,
            batch.readings.is_live,
            batch.quality.usable_values[:, self._oxygen_column] < thresholds,
        )
        return [(row, self._create_transition(batch, row, *details)) for row, *details in transitions]

    def load_state(self, state: CheckpointState) -> None:
        if self._rule_config.enabled:
            super().load_state(state)

    def _get_hypoxia_threshold(self, group_config: WaterConfig) -> float:
        is_enabled = self._oxygen_variable and group_config.alerts.hypoxia.enabled
        return group_config.get_hypoxia_threshold(self._oxygen_variable) if is_enabled else -np.inf

    def _create_transition(self, batch: ReadingBatch, row: int, is_oxygen: bool, is_firing: bool) -> AlertTransition:
        event = batch.event_times[row]
        arrival_s = float(batch.readings.arrival_s[row])
        offset_s = float(event["time_s"] - event["stream_watermark_s"])
        reference = "the stream"
        if event["is_future"] or not (event["is_ahead"] or -offset_s > self._rule_config.behind_h * SECONDS_PER_HOUR):
            offset_s = float(event["time_s"]) - arrival_s
            reference = "the daemon"
        reason = "The station's clock is right again."
        if is_firing:
            values = zip(self._units.items(), batch.quality.usable_values[row].tolist(), strict=True)
            quantities = [f"{name} {value:.3g} {unit}".rstrip() for (name, unit), value in values if np.isfinite(value)]
            reason = (
                f"The station's clock reads {batch.readings.time[row].astype('datetime64[s]')}Z, "
                f"{format_duration(abs(offset_s))} {'ahead of' if offset_s > 0 else 'behind'} {reference}. "
                f"It reports {', '.join(quantities) or 'no usable value'}."
            )
            if is_oxygen:
                threshold = self._get_hypoxia_threshold(self._config.get_station_config(batch.readings.station[row]))
                reason = f"{self._oxygen_variable} is below {threshold:.4g} at a wrong time. {reason}"
        key = AlertKey(batch.readings.station[row], None, CLOCK_RULE_NAME, self._oxygen_variable if is_oxygen else "")
        return AlertTransition(arrival_s, key, is_firing, offset_s / SECONDS_PER_HOUR if is_firing else 0.0, reason)


@compile_kernel
def _detect_clock_errors(
    station_states: Any,
    hold_s: float,
    max_lag_s: float,
    event_times: Any,
    arrival_times_s: np.ndarray,
    is_live: np.ndarray,
    is_hypoxic: np.ndarray,
) -> list[_KernelTransition]:
    # An empty list from which Numba can infer the item type.
    transitions = [(0, False, False) for _ in range(0)]
    for row in range(len(event_times)):
        event = event_times[row]
        if not is_live[row] or event.is_discrete_sample:
            continue
        station = station_states[event.station_id, 0]
        is_firing = _update_station(station, event, arrival_times_s[row], hold_s, max_lag_s)
        if is_firing != station.is_firing:
            station.is_firing = is_firing
            transitions.append((row, False, is_firing))
        is_oxygen_firing = is_firing and (station.is_oxygen_firing or is_hypoxic[row])
        if is_oxygen_firing != station.is_oxygen_firing:
            station.is_oxygen_firing = is_oxygen_firing
            transitions.append((row, True, is_oxygen_firing))
    return transitions


@compile_subroutine
def _update_station(station: Any, event: Any, arrival_s: float, hold_s: float, max_lag_s: float) -> bool:
    """Apply one row, and return whether the station's alert is firing after it."""
    lag_s = event.stream_watermark_s - event.time_s
    agrees_with_stream = not event.is_ahead and lag_s <= max_lag_s
    if agrees_with_stream and arrival_s - event.time_s <= max(max_lag_s, _MAX_NETWORK_LATENCY_S):
        station.reading_count = 0
        return False
    if event.is_ahead and not (event.is_future or event.is_contradicted):
        # The first station to return from an outage is ahead until the others confirm its time.
        return station.is_firing

    step_s = event.time_s - station.last_time_s
    wait_s = arrival_s - station.last_arrival_s
    # While a backlog of the whole stream arrives, the other stations measure the true time.
    stream_step_s = 0.0 if agrees_with_stream else min(event.stream_age_s - station.last_age_s, step_s)
    station.elapsed_s += max(wait_s, stream_step_s, 0.0)
    station.last_time_s = event.time_s
    station.last_arrival_s = arrival_s
    station.last_age_s = event.stream_age_s

    is_impossible = event.is_future or lag_s > _MAX_BACKLOG_AGE_S
    progress_s = event.time_s - station.start_time_s
    is_offset_steady = -CLOCK_TOLERANCE_S <= progress_s <= station.elapsed_s + CLOCK_TOLERANCE_S
    if not station.reading_count or not (is_impossible or is_offset_steady):
        station.reading_count = 1
        station.start_time_s = event.time_s
        station.elapsed_s = 0.0
        return station.is_firing and not (agrees_with_stream and abs(step_s) > CLOCK_TOLERANCE_S)
    # The parts and depths of one reading count once.
    station.reading_count += step_s != 0 or wait_s >= SECONDS_PER_MINUTE
    has_lasted = station.reading_count >= _MIN_READING_COUNT and (is_impossible or station.elapsed_s >= hold_s)
    return station.is_firing or has_lasted
