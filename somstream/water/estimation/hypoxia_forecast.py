"""The probability that oxygen falls below the hypoxia threshold within 12 hours.

Once an hour, a ridge regression forecasts the coming minimum. A logistic regression then calibrates the margin between
that minimum and the threshold. Both work on the level, `2 * sqrt(oxygen in mg/L)`, whose errors vary less with oxygen.
"""

from typing import Any

import numpy as np

from somstream.core.jit import compile_subroutine
from somstream.water.estimation.ridge import MAX_SAMPLE_SIZE, RIDGE_FIELDS, add_sample, clip_features, predict_target
from somstream.water.estimation.ring_buffer import (
    DAILY_HARMONICS,
    HOURS_PER_DAY,
    clear_hours,
    compute_mean,
    compute_range,
    get_recent_value,
    get_value,
    set_value,
)
from somstream.water.estimation.scores import SCORE_FIELDS, record_score

HORIZON_H = 12

_HISTORY_LENGTH_H = 64
_PENDING_COUNT = 16
_LAGS_H = (1, 2, 6, 24)
_OWN_SAMPLE_SIZE = 22
# This many features, from the first, are an earlier level minus the present level.
_LEVEL_DIFFERENCE_COUNT = 10
_FEATURES_PER_PREDICTOR = 3
_LEVEL_WEIGHT = 0.3
_TYPICAL_LEVEL = 5.0
_MEMORY_SAMPLE_COUNT = 365.0 * HOURS_PER_DAY
_MIN_SAMPLE_COUNT = 48
_ERROR_MEMORY_COUNT = 120
_INITIAL_ERROR = 0.3
_MIN_ERROR = 0.02
# The ratio of the standard deviation to the mean absolute value, for a normal distribution.
_DEVIATION_PER_ERROR = 1.25

# The calibration inputs: an intercept, and the threshold minus the forecast, the 24 h minimum and the present level.
_INPUT_COUNT = 4
# With these weights the logistic function approximates the normal distribution of the forecast's error.
_PRIOR_WEIGHTS = (0.0, 1.7, 0.0, 0.0)
_PRIOR_PRECISION = 20.0
_CALIBRATION_MEMORY = 1000.0
_MAX_MARGIN = 8.0
_MAX_LEVEL_DIFFERENCE = 3.0
# Without events both Brier scores are almost 0, and their difference must not withhold the first warning.
_BRIER_TOLERANCE = 0.002

FORECASTER_DTYPE = np.dtype(
    [
        *RIDGE_FIELDS,
        # The first and the lowest level of each hour.
        ("levels", np.float32, _HISTORY_LENGTH_H),
        ("min_levels", np.float32, _HISTORY_LENGTH_H),
        # Forecasts that await their outcome. The predicted change is NaN for an hour without a forecast.
        ("pending_changes", np.float32, _PENDING_COUNT),
        ("pending_samples", np.float32, (_PENDING_COUNT, MAX_SAMPLE_SIZE)),
        ("pending_inputs", np.float64, (_PENDING_COUNT, _INPUT_COUNT)),
        ("pending_probabilities", np.float32, _PENDING_COUNT),
        ("sample_size", np.int64),
        ("mean_absolute_error", np.float64),
        ("outcome_count", np.int64),
        # The calibration, as differences from its prior.
        ("weight_offsets", np.float64, _INPUT_COUNT),
        ("information_matrix", np.float64, (_INPUT_COUNT, _INPUT_COUNT)),
        # Calibrated persistence: counts by whether the last 24 h were hypoxic, and by outcome.
        ("persistence_counts", np.float64, (2, 2)),
        *SCORE_FIELDS,
    ]
)


@compile_subroutine
def convert_to_level(oxygen_mg_per_l: float) -> float:
    return float(np.float32(2 * np.sqrt(max(oxygen_mg_per_l, 0.0))))


@compile_subroutine
def advance_forecaster(forecaster: Any, previous_hour: int, hour: int, threshold_level: float) -> None:
    """Learn from the forecasts whose horizon ended before `hour`, and clear the buffers for the hours up to it."""
    for issue_hour in range(previous_hour - HORIZON_H, min(hour - HORIZON_H, previous_hour)):
        if not np.isnan(get_value(forecaster.pending_changes, issue_hour)):
            _learn_outcome(forecaster, issue_hour, min(issue_hour + HORIZON_H, previous_hour), threshold_level)
    clear_hours(forecaster.levels, previous_hour, hour)
    clear_hours(forecaster.min_levels, previous_hour, hour)
    clear_hours(forecaster.pending_changes, previous_hour, hour)


@compile_subroutine
def predict_hypoxia(
    forecaster: Any,
    histories: Any,
    predictors: np.ndarray,
    hour: int,
    level: float,
    threshold_level: float,
    is_learnable: bool,
) -> float:
    """Return the probability for one reading. It is 1 below the threshold, and NaN while untrained or withheld."""
    slot = hour % _PENDING_COUNT
    is_new_forecast = is_learnable and np.isnan(get_value(forecaster.levels, hour))
    if is_learnable and not level >= get_value(forecaster.min_levels, hour):
        set_value(forecaster.min_levels, hour, level)
    if is_new_forecast:
        set_value(forecaster.levels, hour, level)
        _create_forecast(forecaster, histories, predictors, hour, threshold_level)
    if level < threshold_level:
        return 1.0
    if np.isnan(get_value(forecaster.levels, hour)):
        # A suspect value before the hour's forecast uses that of the previous hour.
        hour -= 1
        slot = hour % _PENDING_COUNT
    if np.isnan(get_value(forecaster.pending_changes, hour)):
        return np.nan
    forecast_level = get_value(forecaster.levels, hour)
    min_level = forecast_level + get_value(forecaster.pending_changes, hour)
    if is_learnable:
        min_level += _compute_level_sensitivity(forecaster) * (level - forecast_level)
    probability = _compute_probability(forecaster, slot, _compute_margin(forecaster, threshold_level, min_level))
    if is_new_forecast:
        set_value(forecaster.pending_probabilities, hour, probability)
    is_available = forecaster.outcome_count >= _MIN_SAMPLE_COUNT and not forecaster.is_withheld
    return probability if is_available else np.nan


@compile_subroutine
def _create_forecast(
    forecaster: Any, histories: Any, predictors: np.ndarray, hour: int, threshold_level: float
) -> None:
    slot = hour % _PENDING_COUNT
    sample = forecaster.pending_samples[slot]
    levels = forecaster.levels
    min_levels = forecaster.min_levels
    level = get_value(levels, hour)
    daily_min, daily_max, _ = compute_range(min_levels, hour, HOURS_PER_DAY)
    amplitude = daily_max - daily_min
    for index in range(len(_LAGS_H)):
        sample[1 + index] = get_value(levels, hour - _LAGS_H[index]) - level
    sample[5] = compute_range(min_levels, hour, HORIZON_H // 2)[0] - level
    sample[6] = compute_range(min_levels, hour, HORIZON_H)[0] - level
    # The minima in the forecast's window of the day, one and two days earlier.
    sample[7] = compute_range(min_levels, hour + HORIZON_H - HOURS_PER_DAY, HORIZON_H)[0] - level
    sample[8] = compute_range(min_levels, hour + HORIZON_H - 2 * HOURS_PER_DAY, HORIZON_H)[0] - level
    sample[9] = compute_mean(levels, hour, HOURS_PER_DAY, 1) - level
    sample[10] = compute_mean(levels, hour, 12, 5) - level
    sample[11] = amplitude
    for index in range(4):
        sample[12 + index] = amplitude * DAILY_HARMONICS[hour % HOURS_PER_DAY, index]
    for index in range(2):
        sample[16 + index] = DAILY_HARMONICS[hour % HOURS_PER_DAY, index]
        sample[18 + index] = (level - daily_min) * DAILY_HARMONICS[hour % HOURS_PER_DAY, index]
    sample[20] = _LEVEL_WEIGHT * (level - _TYPICAL_LEVEL)
    sample[21] = _LEVEL_WEIGHT

    sample_size = _OWN_SAMPLE_SIZE
    feature_mask = (1 << _OWN_SAMPLE_SIZE) - 2
    for predictor in predictors:
        if predictor < 0:
            break
        history = histories[predictor]
        value = get_recent_value(history.hourly_values, hour)
        sample[sample_size] = value - get_value(history.hourly_values, hour - 2)
        sample[sample_size + 1] = value - get_value(history.daily_means, hour - 1)
        sample[sample_size + 2] = _LEVEL_WEIGHT * value
        if not np.isnan(value):
            feature_mask |= ((1 << _FEATURES_PER_PREDICTOR) - 1) << sample_size
        sample_size += _FEATURES_PER_PREDICTOR
    forecaster.sample_size = sample_size
    clip_features(sample[:sample_size])
    change = predict_target(forecaster, sample[:sample_size], feature_mask)
    set_value(forecaster.pending_changes, hour, change)
    inputs = forecaster.pending_inputs[slot]
    inputs[0] = 1.0
    inputs[1] = _compute_margin(forecaster, threshold_level, level + change)
    inputs[2] = _clip_magnitude(threshold_level - daily_min, _MAX_LEVEL_DIFFERENCE)
    inputs[3] = _clip_magnitude(threshold_level - level, _MAX_LEVEL_DIFFERENCE)


@compile_subroutine
def _compute_level_sensitivity(forecaster: Any) -> float:
    """Return how far the forecast minimum follows a change of the present level, for the later readings of an hour."""
    sensitivity = 1.0
    for index in range(1, _LEVEL_DIFFERENCE_COUNT + 1):
        sensitivity -= forecaster.coefficients[index]
    return min(max(sensitivity, 0.0), 1.0)


@compile_subroutine
def _compute_probability(forecaster: Any, slot: int, margin: float) -> float:
    """Return the probability of the forecast in `slot`, with `margin` in place of its own."""
    logit = 0.0
    for index in range(_INPUT_COUNT):
        value = margin if index == 1 else forecaster.pending_inputs[slot, index]
        logit += (_PRIOR_WEIGHTS[index] + forecaster.weight_offsets[index]) * value
    return float(1 / (1 + np.exp(-logit)))


@compile_subroutine
def _learn_outcome(forecaster: Any, issue_hour: int, last_hour: int, threshold_level: float) -> None:
    """Learn the forecast of `issue_hour` from the levels up to `last_hour`, if they reach its horizon's second half."""
    min_level, _, value_count = compute_range(forecaster.min_levels, last_hour, last_hour - issue_hour)
    if not value_count or last_hour - issue_hour <= HORIZON_H // 2:
        return
    slot = issue_hour % _PENDING_COUNT
    level = get_value(forecaster.levels, issue_hour)
    inputs = forecaster.pending_inputs[slot]
    sample = forecaster.pending_samples[slot, : forecaster.sample_size]
    sample[0] = min_level - level
    if level >= threshold_level and forecaster.outcome_count >= _MIN_SAMPLE_COUNT:
        is_event = min_level < threshold_level
        counts = forecaster.persistence_counts[int(inputs[2] > 0)]
        persistence = (counts[1] + 0.5 * (inputs[2] > 0)) / (counts[0] + counts[1] + 1)
        counts[int(is_event)] += 1
        error = is_event - get_value(forecaster.pending_probabilities, issue_hour)
        record_score(forecaster, last_hour, error, is_event - persistence, is_event, _BRIER_TOLERANCE)
        _update_calibration(forecaster, slot, is_event)
    forecaster.outcome_count += 1
    absolute_error = abs(sample[0] - get_value(forecaster.pending_changes, issue_hour))
    rate = 1 / min(forecaster.outcome_count, _ERROR_MEMORY_COUNT)
    forecaster.mean_absolute_error += rate * (absolute_error - forecaster.mean_absolute_error)
    # Days that came close to the threshold get the most weight.
    weight = 1 / (1 + min(inputs[2], 0.0) ** 2)
    add_sample(forecaster, sample, weight, _MEMORY_SAMPLE_COUNT)


@compile_subroutine(_nrt=True)
def _update_calibration(forecaster: Any, slot: int, is_event: bool) -> None:
    """Take one online Newton step of the logistic regression."""
    inputs = forecaster.pending_inputs[slot]
    probability = _compute_probability(forecaster, slot, inputs[1])
    variance = probability * (1 - probability)
    information = forecaster.information_matrix
    # Gauss-Jordan elimination of [prior + information | gradient]. The matrix is positive definite.
    system = np.empty((_INPUT_COUNT, _INPUT_COUNT + 1))
    for row in range(_INPUT_COUNT):
        for column in range(_INPUT_COUNT):
            increment = inputs[row] * inputs[column] - information[row, column] / _CALIBRATION_MEMORY
            information[row, column] += variance * increment
            system[row, column] = information[row, column] + _PRIOR_PRECISION * (row == column)
        system[row, _INPUT_COUNT] = (is_event - probability) * inputs[row]
    for pivot in range(_INPUT_COUNT):
        for row in range(_INPUT_COUNT):
            if row != pivot:
                factor = system[row, pivot] / system[pivot, pivot]
                for column in range(pivot, _INPUT_COUNT + 1):
                    system[row, column] -= factor * system[pivot, column]
    for row in range(_INPUT_COUNT):
        forecaster.weight_offsets[row] += system[row, _INPUT_COUNT] / system[row, row]


@compile_subroutine
def _compute_margin(forecaster: Any, threshold_level: float, min_level: float) -> float:
    """Return how far `min_level` is below the threshold, in standard deviations of the forecast's error."""
    error = forecaster.mean_absolute_error if forecaster.outcome_count else _INITIAL_ERROR
    return _clip_magnitude((threshold_level - min_level) / (_DEVIATION_PER_ERROR * max(error, _MIN_ERROR)), _MAX_MARGIN)


@compile_subroutine
def _clip_magnitude(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
