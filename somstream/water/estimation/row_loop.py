"""The compiled loop of the estimation stage: for each reading, advance its series' clock, estimate, then record.

A series learns from an hour when its first reading of a later hour arrives. Late readings get no outputs and change no
state, and neither do readings whose time is in the future.
"""

from typing import Any

import numpy as np

from somstream.core.jit import compile_in_place_kernel, compile_subroutine
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.water.classification.standardization import restore_value, standardize_value
from somstream.water.estimation.hypoxia_forecast import advance_forecaster, convert_to_level, predict_hypoxia
from somstream.water.estimation.ring_buffer import HOURS_PER_DAY, clear_hours, compute_mean, get_value, set_value
from somstream.water.estimation.sensor_faults import (
    EXCHANGE_STEP,
    FLAT_LINE,
    NO_RESPONSE,
    WINDOW_H,
    check_exchange,
    check_response,
    check_window,
    confirm_step,
    copy_evidence,
)
from somstream.water.estimation.virtual_sensor import (
    GAP_MODEL_COUNT,
    HISTORY_LENGTH_H,
    MAX_GAP_H,
    MAX_PREDICTOR_COUNT,
    estimate_value,
    find_anchor_hour,
    train_on_simulated_gap,
)
from somstream.water.quality.flags import FLAG_SUSPECT, QC_MAINTENANCE, QC_MOVED_SONDE, QC_OUT_OF_WATER

_EXCHANGE_CODES = (QC_MAINTENANCE, QC_MOVED_SONDE, QC_OUT_OF_WATER)
# A failing sensor often drifts before it stays low, so the estimate that it is compared with begins this much earlier.
_FAULT_ANCHOR_OFFSET_H = WINDOW_H + HOURS_PER_DAY

CLOCK_DTYPE = np.dtype(
    [
        ("is_started", np.bool_),
        ("hour", np.int64),
        # The map region of each hour's last reading.
        ("regions", np.int8, HISTORY_LENGTH_H),
    ]
)
VARIABLE_SETTINGS_DTYPE = np.dtype(
    [
        # The columns of the variables that predict this one, padded with -1.
        ("predictors", np.int64, MAX_PREDICTOR_COUNT),
        # The position among the oxygen variables, or -1.
        ("oxygen_index", np.int64),
        ("mg_per_l_factor", np.float64),
    ]
)


@compile_in_place_kernel
def assign_slots(slots: Any, event_times: Any, slot_count: int, max_slot_count: int) -> int:
    """Give each series a slot at its first high-frequency reading, and return the new number of slots."""
    for event in event_times:
        series = slots[event.series_index, 0]
        if series.slot < 0 and event.is_high_frequency:
            series.is_rejected = slot_count >= max_slot_count
            if not series.is_rejected:
                series.slot = slot_count
                slot_count += 1
    return slot_count


@compile_in_place_kernel
def process_rows(
    slots: Any,
    clocks: Any,
    histories: Any,
    gap_models: Any,
    forecasters: Any,
    detectors: Any,
    settings: Any,
    scaling: Any,
    region_by_neuron: np.ndarray,
    thresholds_mg_per_l: np.ndarray,
    rows: np.ndarray,
    event_times: Any,
    values: np.ndarray,
    flags: np.ndarray,
    sonde_codes: np.ndarray,
    is_after_maintenance: np.ndarray,
    neurons: np.ndarray,
    estimates: np.ndarray,
    probabilities: np.ndarray,
    evidence: Any,
    sample: np.ndarray,
) -> None:
    """Fill `estimates`, `probabilities` and `evidence`, in the order of `rows`.

    `slots` and `thresholds_mg_per_l` are indexed by series. `sample` is scratch space.
    """
    for row in rows:
        event = event_times[row]
        slot = slots[event.series_index, 0].slot
        # A series watermark after the station's time is from before a clock correction.
        is_late = event.time_s < event.series_watermark_s <= event.station_time_s
        if slot < 0 or is_late or event.is_future or event.is_discrete_sample:
            continue
        clock = clocks[slot, 0]
        if not (clock.is_started or event.is_high_frequency):
            continue
        hour = int(event.time_s // SECONDS_PER_HOUR)
        if hour != clock.hour or not clock.is_started:
            _advance_clock(clock, histories[slot], gap_models[slot], detectors[slot], settings, hour, sample)
            for index in range(forecasters.shape[1]):
                threshold_level = convert_to_level(thresholds_mg_per_l[event.series_index, index])
                advance_forecaster(forecasters[slot, index], clock.hour, hour, threshold_level)
                clear_hours(detectors[slot, index].hourly_values, clock.hour, hour)
            clock.hour = hour
            clock.is_started = True
        set_value(clock.regions, hour, region_by_neuron[max(neurons[row], 0)])

        # An estimate at a sonde exchange continues the previous sonde, so it precedes the new sonde's values.
        for column in range(len(settings)):
            index = settings[column].oxygen_index
            if index >= 0:
                detector = detectors[slot, index]
                detector.is_exchange_pending |= is_after_maintenance[row] or sonde_codes[row] in _EXCHANGE_CODES
                if not np.isnan(values[row, column]):
                    oxygen = values[row, column] * settings[column].mg_per_l_factor
                    is_good = flags[row, column] < FLAG_SUSPECT
                    if np.isnan(get_value(detector.hourly_values, hour)) or detector.is_exchange_pending:
                        _check_sensor(
                            clock, histories[slot], gap_models[slot], detector, settings, scaling, column, oxygen,
                            is_good, sample,
                        )  # fmt: skip
                    set_value(detector.hourly_values, hour, oxygen)
                    if is_good:
                        detector.deployment_start_s = detector.deployment_start_s or event.time_s
                        detector.deployment_end_s = event.time_s
                    copy_evidence(detector, evidence[row, index])

        for column in range(len(settings)):
            if flags[row, column] < FLAG_SUSPECT:
                _record_value(histories[slot, column], scaling[column], hour, values[row, column])

        has_daily_means = False
        for column in range(len(settings)):
            history = histories[slot, column]
            index = settings[column].oxygen_index
            if not np.isnan(values[row, column]):
                if index >= 0:
                    probabilities[row, index] = predict_hypoxia(
                        forecasters[slot, index],
                        histories[slot],
                        settings[column].predictors,
                        hour,
                        convert_to_level(values[row, column] * settings[column].mg_per_l_factor),
                        convert_to_level(thresholds_mg_per_l[event.series_index, index]),
                        flags[row, column] < FLAG_SUSPECT,
                    )
            elif history.has_value and hour - history.last_hour <= MAX_GAP_H:
                if not has_daily_means:
                    _update_daily_means(histories[slot], hour)
                    has_daily_means = True
                estimates[0, row, column], estimates[1, row, column], estimates[2, row, column] = _estimate_interval(
                    clock, histories[slot], gap_models[slot], settings, scaling, column, history.last_hour, sample
                )


@compile_subroutine
def _advance_clock(
    clock: Any, histories: Any, gap_models: Any, detectors: Any, settings: Any, hour: int, sample: np.ndarray
) -> None:
    """Learn from the hour `clock.hour`, and clear the histories for the hours up to `hour`."""
    if not clock.is_started:
        # An empty buffer is all NaN, which a step backward gives.
        clock.hour = hour + 1
    elif hour > clock.hour:
        _update_daily_means(histories, clock.hour)
        for column in range(len(histories)):
            index = settings[column].oxygen_index
            is_faulty = index >= 0 and detectors[index].kind in (FLAT_LINE, NO_RESPONSE)
            if not is_faulty and not np.isnan(get_value(histories[column].hourly_values, clock.hour)):
                models = gap_models[column * GAP_MODEL_COUNT : (column + 1) * GAP_MODEL_COUNT]
                predictors = settings[column].predictors
                train_on_simulated_gap(histories, models, clock.regions, column, predictors, clock.hour, sample)
    for history in histories:
        clear_hours(history.hourly_values, clock.hour, hour)
        clear_hours(history.daily_means, clock.hour, hour)
        history.has_value &= hour > clock.hour


@compile_subroutine
def _record_value(history: Any, parameters: Any, hour: int, value: float) -> None:
    set_value(history.hourly_values, hour, standardize_value(parameters, value))
    if not history.has_value:
        history.first_hour = hour
    history.has_value = True
    history.last_hour = hour
    if value < 0 and parameters.min_value < 0:
        history.lower_limit = -np.inf


@compile_subroutine
def _update_daily_means(histories: Any, hour: int) -> None:
    for history in histories:
        set_value(history.daily_means, hour, compute_mean(history.hourly_values, hour, HOURS_PER_DAY, 1))


@compile_subroutine
def _estimate_interval(
    clock: Any,
    histories: Any,
    gap_models: Any,
    settings: Any,
    scaling: Any,
    column: int,
    anchor_hour: int,
    sample: np.ndarray,
) -> tuple[float, float, float]:
    """Return the estimate at the clock's hour and the ends of its interval, in the configured unit."""
    models = gap_models[column * GAP_MODEL_COUNT : (column + 1) * GAP_MODEL_COUNT]
    predictors = settings[column].predictors
    center, half_width = estimate_value(
        histories, models, clock.regions, column, predictors, anchor_hour, clock.hour, sample
    )
    if np.isnan(center):
        return np.nan, np.nan, np.nan
    lower_limit = histories[column].lower_limit
    return (
        max(restore_value(scaling[column], center), lower_limit),
        max(restore_value(scaling[column], center - half_width), lower_limit),
        max(restore_value(scaling[column], center + half_width), lower_limit),
    )


@compile_subroutine
def _check_sensor(
    clock: Any,
    histories: Any,
    gap_models: Any,
    detector: Any,
    settings: Any,
    scaling: Any,
    column: int,
    oxygen_mg_per_l: float,
    is_good: bool,
    sample: np.ndarray,
) -> None:
    history = histories[column]
    set_value(detector.hourly_values, clock.hour, oxygen_mg_per_l)
    needs_response_check = check_window(detector, clock.hour, oxygen_mg_per_l)
    confirm_step(detector, clock.hour, oxygen_mg_per_l)
    is_new_deployment = detector.is_exchange_pending and is_good
    if not (needs_response_check or is_new_deployment):
        return
    anchor_hour = history.last_hour if history.has_value else clock.hour - MAX_GAP_H - 1
    if not is_new_deployment:
        latest_hour = max(detector.last_normal_hour - _FAULT_ANCHOR_OFFSET_H, clock.hour - MAX_GAP_H)
        anchor_hour = find_anchor_hour(history, min(latest_hour, clock.hour))
    _update_daily_means(histories, clock.hour)
    center, low, high = _estimate_interval(clock, histories, gap_models, settings, scaling, column, anchor_hour, sample)
    factor = settings[column].mg_per_l_factor
    if is_new_deployment:
        check_exchange(detector, clock.hour, oxygen_mg_per_l, center * factor, (high - center) * factor)
    elif detector.kind != EXCHANGE_STEP and not detector.step_hour:
        earlier_mean = restore_value(scaling[column], compute_mean(history.daily_means, anchor_hour, 7, HOURS_PER_DAY))
        check_response(detector, oxygen_mg_per_l, earlier_mean * factor, center * factor, low * factor)
