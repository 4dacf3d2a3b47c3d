"""Estimate a missing variable from its own history and the other variables of its series.

A regression predicts the change from an anchor: the last measured value in a short gap, and the last daily mean in a
longer one. Each variable has one model for each range of gap lengths. Every hour, one of them is tested and then
trained on a simulated gap that ends at that hour. All values are standardized by `FeatureScaler`.
"""

from typing import Any

import numpy as np

from somstream.core.jit import compile_subroutine
from somstream.water.estimation.ridge import RIDGE_FIELDS, add_sample, clip_features, predict_target
from somstream.water.estimation.ring_buffer import (
    DAILY_HARMONICS,
    HOURS_PER_DAY,
    compute_mean,
    get_recent_value,
    get_value,
)
from somstream.water.estimation.scores import SCORE_FIELDS, record_score

# Model i serves gaps longer than item i, up to item i + 1.
GAP_BOUNDS_H = (0, 2, 8, 30, 120, 720)
GAP_MODEL_COUNT = len(GAP_BOUNDS_H) - 1
MAX_GAP_H = GAP_BOUNDS_H[-1]
MAX_PREDICTOR_COUNT = 6
HISTORY_LENGTH_H = 1024
# The map's lattice is divided into this many regions along each side. Each region has a local model.
REGIONS_PER_SIDE = 4

_MAX_SHORT_GAP_H = 8
_TIDAL_PERIOD_H = 12.42
# A series with a longer interval between readings gets no training samples.
_MAX_ANCHOR_SEARCH_H = 24
_OWN_SAMPLE_SIZE = 14
_FEATURES_PER_PREDICTOR = 4
# Scales the intercept and the level, so that the penalty shrinks them more than the changes.
_LEVEL_WEIGHT = 0.3
_MEMORY_SAMPLE_COUNT = 365 * HOURS_PER_DAY / GAP_MODEL_COUNT
_MIN_SAMPLE_COUNT = 16
_SCORE_TOLERANCE = 1e-6

# The fraction of simulated gaps that each model's interval may miss. A model keeps learning during a simulated gap,
# which it cannot do during a real one, so long gaps need a lower rate to reach 90% coverage.
_MISS_RATES = (0.1, 0.1, 0.1, 0.09, 0.06)
_INITIAL_LOG_MULTIPLIER = 0.6
_MULTIPLIER_STEP = 0.03
# Training residuals understate the error of a young model. This many samples double its interval.
_OVERFIT_SAMPLE_COUNT = 12.0
_MIN_RESIDUAL_RMS = 1e-4
_LOG_MIDDLE_GAPS = np.log((np.add(GAP_BOUNDS_H[:-1], GAP_BOUNDS_H[1:]) + 1) / 2)
# That of a random walk.
_MAX_GROWTH_EXPONENT = 0.5

# The columns of `local_sums`: sums over a region's samples, with prediction and error in units of `residual_rms`.
_LOCAL_COUNT, _LOCAL_ABSOLUTE_ERROR, _LOCAL_PRODUCT, _LOCAL_SQUARE = range(4)
_LOCAL_DECAY = 0.99
_LOCAL_PRIOR_COUNT = 20.0
_LOCAL_GAIN_PENALTY = 200.0
_MAX_LOCAL_ERROR = 4.0
# The mean absolute value of a residual with unit RMS and typical tails.
_TYPICAL_ABSOLUTE_ERROR = 0.75

HISTORY_DTYPE = np.dtype(
    [
        # The last unflagged value of each hour, and the mean of the 24 hours up to it.
        ("hourly_values", np.float32, HISTORY_LENGTH_H),
        ("daily_means", np.float32, HISTORY_LENGTH_H),
        ("has_value", np.bool_),
        ("first_hour", np.int64),
        ("last_hour", np.int64),
        ("training_step", np.int64),
        # The lowest estimate, in the configured unit: 0, unless a negative value has been measured.
        ("lower_limit", np.float64),
    ],
)
GAP_MODEL_DTYPE = np.dtype(
    [
        *RIDGE_FIELDS,
        ("log_multiplier", np.float64),
        ("local_sums", np.float32, (REGIONS_PER_SIDE**2, 4)),
        *SCORE_FIELDS,
    ]
)


@compile_subroutine
def estimate_value(
    histories: Any,
    models: Any,
    regions: np.ndarray,
    column: int,
    predictors: np.ndarray,
    anchor_hour: int,
    hour: int,
    sample: np.ndarray,
) -> tuple[float, float]:
    """Return the estimate of variable `column` at `hour` and the half-width of its 90% interval, or NaN for both.

    The estimate uses the variable's own values up to `anchor_hour`, and those of the columns in `predictors` up to
    `hour`. `models` are the variable's own, `regions` is the ring buffer of map regions, and `sample` is scratch space.
    """
    if hour - anchor_hour > MAX_GAP_H:
        return np.nan, np.nan
    model = models[_find_model_index(hour - anchor_hour)]
    if model.is_withheld or model.effective_sample_count < _MIN_SAMPLE_COUNT:
        return np.nan, np.nan
    anchor, sample_size, feature_mask = _build_sample(histories, column, predictors, anchor_hour, hour, sample)
    change = predict_target(model, sample[:sample_size], feature_mask)
    gain, half_width = _apply_local_model(model, int(get_value(regions, anchor_hour)))
    return anchor + gain * change, half_width * _compute_gap_factor(models, hour - anchor_hour)


@compile_subroutine
def train_on_simulated_gap(
    histories: Any, models: Any, regions: np.ndarray, column: int, predictors: np.ndarray, hour: int, sample: np.ndarray
) -> None:
    """Score one model of variable `column` on a gap that ends at `hour`, and then train it on that gap."""
    history = histories[column]
    history.training_step += 1
    anchor_hour = find_anchor_hour(history, hour - _choose_gap_length(history, hour))
    if not 0 < hour - anchor_hour <= MAX_GAP_H:
        return
    model_index = _find_model_index(hour - anchor_hour)
    model = models[model_index]
    anchor, sample_size, feature_mask = _build_sample(histories, column, predictors, anchor_hour, hour, sample)
    value = get_value(history.hourly_values, hour)
    sample[0] = value - anchor
    if model.effective_sample_count >= _MIN_SAMPLE_COUNT:
        region = int(get_value(regions, anchor_hour))
        change = predict_target(model, sample[:sample_size], feature_mask)
        gain, half_width = _apply_local_model(model, region)
        gap_factor = _compute_gap_factor(models, hour - anchor_hour)
        error = sample[0] - gain * change
        is_covered = abs(error) <= half_width * gap_factor
        persistence_error = value - get_value(history.hourly_values, anchor_hour)
        record_score(model, hour, error, persistence_error, is_covered, _SCORE_TOLERANCE)
        # A constant variable is always covered, and would shrink the multiplier without limit.
        if model.residual_rms > _MIN_RESIDUAL_RMS:
            model.log_multiplier += _MULTIPLIER_STEP * (1 - is_covered - _MISS_RATES[model_index])
            _update_local_model(model, region, change / gap_factor, (sample[0] - change) / gap_factor)
    add_sample(model, sample[:sample_size], 1.0, _MEMORY_SAMPLE_COUNT)


@compile_subroutine
def find_anchor_hour(history: Any, latest_hour: int) -> int:
    """Return the last hour with a value in the day up to `latest_hour`. Without one, the result exceeds `MAX_GAP_H`."""
    for hour in range(latest_hour, latest_hour - _MAX_ANCHOR_SEARCH_H, -1):
        if not np.isnan(get_value(history.hourly_values, hour)):
            return hour
    return latest_hour - MAX_GAP_H - 1


@compile_subroutine
def _choose_gap_length(history: Any, hour: int) -> int:
    """Return a pseudo-random length within the next model's range, and within the history if that reaches the range."""
    model_index = history.training_step % GAP_MODEL_COUNT
    min_gap_h = GAP_BOUNDS_H[model_index] + 1
    max_gap_h = max(min(GAP_BOUNDS_H[model_index + 1], hour - history.first_hour), min_gap_h)
    # Multiples of the golden ratio cover the unit interval evenly.
    fraction = history.training_step * 0.6180339887498949 % 1
    return min_gap_h + int(fraction * (max_gap_h - min_gap_h + 1))


@compile_subroutine
def _find_model_index(gap_h: int) -> int:
    index = 0
    while gap_h > GAP_BOUNDS_H[index + 1]:
        index += 1
    return index


@compile_subroutine
def _compute_gap_factor(models: Any, gap_h: int) -> float:
    """Return the error at `gap_h` relative to that in the middle of its model's range.

    The error is taken to grow as a power of the gap length, whose exponent is measured between the adjacent models.
    """
    index = _find_model_index(gap_h)
    lower_index = max(index - 1, 0)
    upper_index = min(index + 1, GAP_MODEL_COUNT - 1)
    lower_rms = max(models[lower_index].residual_rms, _MIN_RESIDUAL_RMS)
    growth = np.log(max(models[upper_index].residual_rms / lower_rms, 1.0))
    exponent = min(growth / (_LOG_MIDDLE_GAPS[upper_index] - _LOG_MIDDLE_GAPS[lower_index]), _MAX_GROWTH_EXPONENT)
    return float(np.exp(exponent * (np.log(max(gap_h, 1)) - _LOG_MIDDLE_GAPS[index])))


@compile_subroutine
def _build_sample(
    histories: Any, column: int, predictors: np.ndarray, anchor_hour: int, hour: int, sample: np.ndarray
) -> tuple[float, int, int]:
    """Write the features to `sample`. Return the anchor, the sample size and the mask of available features."""
    values = histories[column].hourly_values
    daily_means = histories[column].daily_means
    gap_h = max(hour - anchor_hour, 1)
    is_short_gap = gap_h <= _MAX_SHORT_GAP_H
    last_value = get_value(values, anchor_hour)
    last_daily_mean = get_value(daily_means, anchor_hour)
    anchor = last_value if is_short_gap else last_daily_mean
    # The last measured hours with the same time of day, and the same tidal phase, as `hour`.
    daily_phase_hour = hour - HOURS_PER_DAY * ((gap_h + HOURS_PER_DAY - 1) // HOURS_PER_DAY)
    tidal_phase_hour = hour - round(_TIDAL_PERIOD_H * np.ceil(gap_h / _TIDAL_PERIOD_H))

    sample[1] = last_value - last_daily_mean
    sample[2] = compute_mean(daily_means, anchor_hour, 7, HOURS_PER_DAY) - anchor
    sample[3] = get_value(values, daily_phase_hour) - anchor
    sample[4] = get_value(values, tidal_phase_hour) - anchor
    if is_short_gap:
        sample[5] = get_value(values, anchor_hour - 1) - anchor
        sample[6] = get_value(values, anchor_hour - HOURS_PER_DAY) - anchor
    else:
        sample[5] = get_value(daily_means, anchor_hour - HOURS_PER_DAY) - anchor
        sample[6] = compute_mean(values, anchor_hour, 3, 1) - anchor
    sample[7] = compute_mean(values, daily_phase_hour, 5, HOURS_PER_DAY)
    sample[7] -= compute_mean(daily_means, anchor_hour, 5, HOURS_PER_DAY)
    for index in range(4):
        harmonic = DAILY_HARMONICS[hour % HOURS_PER_DAY, index]
        if is_short_gap:
            harmonic -= DAILY_HARMONICS[anchor_hour % HOURS_PER_DAY, index]
        sample[8 + index] = _LEVEL_WEIGHT * harmonic
    sample[12] = _LEVEL_WEIGHT * anchor
    sample[13] = _LEVEL_WEIGHT

    sample_size = _OWN_SAMPLE_SIZE
    feature_mask = (1 << _OWN_SAMPLE_SIZE) - 2
    for predictor in predictors:
        if predictor < 0:
            break
        values = histories[predictor].hourly_values
        daily_means = histories[predictor].daily_means
        value = get_recent_value(values, hour)
        daily_mean = get_value(daily_means, hour)
        sample[sample_size] = value - get_value(values, anchor_hour)
        sample[sample_size + 1] = value - get_value(values, daily_phase_hour)
        sample[sample_size + 2] = daily_mean - get_value(daily_means, anchor_hour)
        sample[sample_size + 3] = value - daily_mean
        if not np.isnan(value):
            feature_mask |= ((1 << _FEATURES_PER_PREDICTOR) - 1) << sample_size
        sample_size += _FEATURES_PER_PREDICTOR
    clip_features(sample[:sample_size])
    return anchor, sample_size, feature_mask


@compile_subroutine
def _apply_local_model(model: Any, region: int) -> tuple[float, float]:
    """Return the factor on the predicted change, and the interval's half-width, for a gap that began in `region`."""
    sums = model.local_sums
    gain = 1 + sums[region, _LOCAL_PRODUCT] / (sums[region, _LOCAL_SQUARE] + _LOCAL_GAIN_PENALTY)
    error_sum = sums[region, _LOCAL_ABSOLUTE_ERROR] / _TYPICAL_ABSOLUTE_ERROR
    error_ratio = (error_sum + _LOCAL_PRIOR_COUNT) / (sums[region, _LOCAL_COUNT] + _LOCAL_PRIOR_COUNT)
    multiplier = np.exp(_INITIAL_LOG_MULTIPLIER + model.log_multiplier)
    overfit_factor = 1 + _OVERFIT_SAMPLE_COUNT / model.effective_sample_count
    return gain, max(model.residual_rms, _MIN_RESIDUAL_RMS) * error_ratio * multiplier * overfit_factor


@compile_subroutine
def _update_local_model(model: Any, region: int, change: float, error: float) -> None:
    sums = model.local_sums
    scaled_change = change / model.residual_rms
    scaled_error = min(max(error / model.residual_rms, -_MAX_LOCAL_ERROR), _MAX_LOCAL_ERROR)
    for index in range(sums.shape[1]):
        sums[region, index] *= _LOCAL_DECAY
    sums[region, _LOCAL_COUNT] += 1
    sums[region, _LOCAL_ABSOLUTE_ERROR] += abs(scaled_error)
    sums[region, _LOCAL_PRODUCT] += scaled_change * scaled_error
    sums[region, _LOCAL_SQUARE] += scaled_change**2
