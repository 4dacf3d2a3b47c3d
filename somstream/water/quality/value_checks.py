"""The QARTOD tests in causal form: a flag depends only on its value and earlier ones, so it needs no later one.

A late value, or a second value at the same time, gets only the tests that need no history, until it is revised.
"""

from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel, compile_subroutine
from somstream.water.batch import QualityResult, ReadingBatch
from somstream.water.config.stream import WaterConfig
from somstream.water.quality.flags import (
    FLAG_FAIL,
    FLAG_GOOD,
    FLAG_MISSING,
    FLAG_SUSPECT,
    FLAG_UNKNOWN,
    MIN_FAILING_QC_CODE,
    QC_FLAG_MULTIPLIER,
    QualityTest,
    build_qc_code,
)
from somstream.water.quality.sonde_checks import SondeChecker
from somstream.water.quality.thresholds import build_climatology_ranges, build_thresholds
from somstream.water.station_groups import find_group_indices

_MIN_FLAT_LINE_READINGS = 4
# A coarse resolution lengthens the time to a suspect flat line by at most this factor.
_MAX_FLAT_LINE_STRETCH = 10.0
# The estimated resolution grows by this factor at each larger step, so that it follows a replaced sensor.
_RESOLUTION_GROWTH = 1.05
_QC_PASSED = build_qc_code(FLAG_GOOD)
_QC_MISSING = build_qc_code(FLAG_MISSING)
_QC_NOT_TESTED = build_qc_code(FLAG_UNKNOWN)
_QC_AFTER_GAP = build_qc_code(FLAG_UNKNOWN, QualityTest.GAP)
_QC_QUEUED = build_qc_code(FLAG_SUSPECT, QualityTest.QUEUED)
_QC_OUT_OF_SEASON = build_qc_code(FLAG_SUSPECT, QualityTest.CLIMATOLOGY)

_SENSOR_STATE = create_state_record(
    last_time_s=-np.inf,
    last_value=np.nan,
    # The last value that was not a spike.
    baseline=np.nan,
    # The last `flat_count` values, since `flat_start_s`, are between `flat_min` and `flat_max`.
    flat_start_s=0.0,
    flat_count=0,
    flat_min=np.nan,
    flat_max=np.nan,
    # The smallest recent step between two values, or infinity before the first step.
    resolution=np.inf,
)


class ValueChecker(Checkpointable):
    STATE = {"sensor_states": "_sensor_states"}

    def __init__(self, config: WaterConfig, sonde_checker: SondeChecker) -> None:
        self._config = config
        group_configs = config.group_configs.values()
        self._thresholds = np.stack([build_thresholds(group_config) for group_config in group_configs])
        self._climatology_ranges = np.stack([build_climatology_ranges(group_config) for group_config in group_configs])
        self._has_climatology = bool(np.isfinite(self._climatology_ranges).any())
        self._sonde_checker = sonde_checker
        self._sensor_states = StateTable(_SENSOR_STATE, list(config.variables))

    def flag_values(self, batch: ReadingBatch) -> None:
        """Run the sonde tests and the value tests, and set `batch.quality`."""
        readings = batch.readings
        shape = readings.values.shape
        if self._has_climatology:
            months = readings.time.astype("datetime64[M]").view(np.int64) % 12
        else:
            months = np.zeros(shape[0], np.int64)
        group_indices = find_group_indices(self._config, readings.station)
        batch.quality = QualityResult(
            flags=np.empty(shape, np.int8),
            tests=np.empty(shape, np.int8),
            usable_values=np.empty(shape),
            alertable_values=np.empty(shape),
            sonde_codes=self._sonde_checker.check_sondes(batch, group_indices),
        )
        _flag_values(
            self._sensor_states.ensure_row_count(batch.series_count),
            self._thresholds,
            self._climatology_ranges,
            group_indices,
            batch.event_times,
            months,
            readings.values,
            readings.below,
            np.ascontiguousarray(readings.provider_flags),
            batch.edit_qc_codes,
            *batch.merges,
            *batch.quality,
        )


@compile_in_place_kernel
def _flag_values(
    sensor_states: Any,
    all_thresholds: Any,
    climatology_ranges: np.ndarray,
    group_indices: np.ndarray,
    event_times: Any,
    months: np.ndarray,
    values: np.ndarray,
    is_below_detection_limit: np.ndarray,
    provider_flags: np.ndarray,
    edit_qc_codes: np.ndarray,
    # The fields of `MergeResult`.
    is_merged: np.ndarray,
    stored_qc_codes: np.ndarray,
    source_rows: np.ndarray,
    # The fields of `QualityResult`. All but `sonde_codes` are outputs.
    flags: np.ndarray,
    tests: np.ndarray,
    usable_values: np.ndarray,
    alertable_values: np.ndarray,
    sonde_codes: np.ndarray,
) -> None:
    for row in range(len(event_times)):
        event = event_times[row]
        group = group_indices[row]
        for column in range(values.shape[1]):
            value = values[row, column]
            thresholds = all_thresholds[group, column]
            is_non_detect = is_below_detection_limit[row, column]
            edit_code = 0 if np.isnan(value) else edit_qc_codes[row, column]
            if np.isnan(value):
                qc_code = _QC_MISSING
            elif not is_merged[row, column]:
                qc_code = _run_gross_range_test(thresholds, value)
                provider_flag = provider_flags[row, column]
                is_failed = (
                    max(qc_code, sonde_codes[row], edit_code) >= MIN_FAILING_QC_CODE or provider_flag == FLAG_FAIL
                )
                if not is_failed and not is_non_detect:
                    sensor = sensor_states[event.series_index, column]
                    qc_code = max(qc_code, _run_history_tests(sensor, thresholds, event, value))
                month = months[row]
                if (
                    not climatology_ranges[group, month, column, 0]
                    <= value
                    <= climatology_ranges[group, month, column, 1]
                ):
                    qc_code = max(qc_code, _QC_OUT_OF_SEASON)
                if provider_flag > qc_code // QC_FLAG_MULTIPLIER:
                    qc_code = provider_flag * QC_FLAG_MULTIPLIER + QualityTest.PROVIDER.value
            elif stored_qc_codes[row, column]:
                qc_code = stored_qc_codes[row, column]
            else:
                qc_code = flags[source_rows[row], column] * QC_FLAG_MULTIPLIER + tests[source_rows[row], column]

            flag, test = divmod(edit_code or max(qc_code, sonde_codes[row]), QC_FLAG_MULTIPLIER)
            flags[row, column] = flag
            tests[row, column] = test
            if flag >= FLAG_FAIL:
                value = np.nan
            usable_values[row, column] = value / 2 if is_non_detect else value
            if flag == FLAG_SUSPECT and event.is_discrete_sample:
                value = np.nan
            # Multiplying by 0 preserves NaN.
            alertable_values[row, column] = value * 0 if is_non_detect else value


@compile_subroutine
def _select_qc_code(is_suspect: bool, is_failed: bool, test: int) -> int:
    if is_failed:
        return FLAG_FAIL * QC_FLAG_MULTIPLIER + test
    if is_suspect:
        return FLAG_SUSPECT * QC_FLAG_MULTIPLIER + test
    return _QC_PASSED


@compile_subroutine
def _run_gross_range_test(thresholds: Any, value: float) -> int:
    if not thresholds.is_tested:
        return _QC_NOT_TESTED
    is_suspect = not thresholds.suspect_min <= value <= thresholds.suspect_max
    is_failed = not thresholds.fail_min <= value <= thresholds.fail_max
    return _select_qc_code(is_suspect, is_failed, QualityTest.GROSS_RANGE.value)


@compile_subroutine
def _run_history_tests(sensor: Any, thresholds: Any, event: Any, value: float) -> int:
    """Run the rate-of-change, spike, flat-line and gap tests, and return the worst QC code."""
    interval_s = event.time_s - sensor.last_time_s
    if interval_s <= 0:
        return _QC_PASSED
    if interval_s < thresholds.queued_interval_s:
        sensor.last_time_s = event.time_s
        sensor.last_value = value
        return _QC_QUEUED
    rate_per_s = abs(value - sensor.last_value) / max(interval_s, thresholds.rate_min_interval_s)
    qc_code = _select_qc_code(
        rate_per_s > thresholds.rate_suspect_per_s,
        rate_per_s > thresholds.rate_fail_per_s,
        QualityTest.RATE_OF_CHANGE.value,
    )
    if event.is_high_frequency and interval_s <= event.gap_timeout_s and not np.isnan(sensor.last_value):
        qc_code = max(qc_code, _run_spike_test(sensor, thresholds, value))
        qc_code = max(qc_code, _run_flat_line_test(sensor, thresholds, event.time_s, value))
    else:
        sensor.baseline = value
        _restart_flat_line(sensor, event.time_s, value)
        if event.is_high_frequency and event.interval_s > event.gap_timeout_s:
            qc_code = max(qc_code, _QC_AFTER_GAP)
    sensor.last_time_s = event.time_s
    sensor.last_value = value
    return qc_code


@compile_subroutine
def _run_spike_test(sensor: Any, thresholds: Any, value: float) -> int:
    """Flag a value far from both the last value and the baseline. The return from a spike and a lasting step pass."""
    is_nearer_to_baseline = abs(value - sensor.baseline) < abs(value - sensor.last_value)
    reference = sensor.baseline if is_nearer_to_baseline else sensor.last_value
    deviation = abs(value - reference)
    if deviation <= thresholds.spike_relative * min(abs(value), abs(reference)):
        deviation = 0.0
    qc_code = _select_qc_code(
        deviation > thresholds.spike_suspect, deviation > thresholds.spike_fail, QualityTest.SPIKE.value
    )
    if qc_code == _QC_PASSED:
        sensor.baseline = value
    return qc_code


@compile_subroutine
def _run_flat_line_test(sensor: Any, thresholds: Any, time_s: float, value: float) -> int:
    sensor.flat_min = min(sensor.flat_min, value)
    sensor.flat_max = max(sensor.flat_max, value)
    sensor.flat_count = min(sensor.flat_count + 1, _MIN_FLAT_LINE_READINGS)
    step = abs(value - sensor.last_value)
    if step >= thresholds.flat_tolerance:
        sensor.resolution = min(step, sensor.resolution * _RESOLUTION_GROWTH)
    if not sensor.flat_max - sensor.flat_min < thresholds.flat_tolerance:
        _restart_flat_line(sensor, time_s, value)
    if sensor.flat_count < _MIN_FLAT_LINE_READINGS or value <= thresholds.flat_floor:
        return _QC_PASSED
    duration_s = time_s - sensor.flat_start_s
    stretch = _compute_flat_line_stretch(sensor.resolution, thresholds.flat_resolution, value)
    suspect_s = stretch * thresholds.flat_suspect_s
    fail_s = max(thresholds.flat_fail_s, 2 * suspect_s) if stretch > 1 else thresholds.flat_fail_s
    return _select_qc_code(duration_s >= suspect_s, duration_s >= fail_s, QualityTest.FLAT_LINE.value)


@compile_subroutine
def _compute_flat_line_stretch(resolution: float, reference_resolution: float, value: float) -> float:
    """Return how much longer steady water repeats a value at `resolution` than at `reference_resolution`."""
    if resolution == np.inf:
        # Without a step, the only evidence is that the value has at most one decimal.
        resolution = 0.1 if abs(10 * value - np.rint(10 * value)) < 1e-6 else 0.0
    return min(max(np.rint(resolution / reference_resolution), 1.0), _MAX_FLAT_LINE_STRETCH)


@compile_subroutine
def _restart_flat_line(sensor: Any, time_s: float, value: float) -> None:
    sensor.flat_min = value
    sensor.flat_max = value
    sensor.flat_start_s = time_s
    sensor.flat_count = 1
