"""Incremental ridge regression with exponential forgetting, which can be solved for any subset of its features.

A model accumulates the Gram matrix of its samples. A sample is a float32 vector: the target, then the features.
"""

from typing import Any

import numpy as np

from somstream.core.jit import compile_subroutine

MAX_SAMPLE_SIZE = 40
# The penalty of a feature equals this many samples of its own mean square, so it does not depend on the unit.
_PENALTY_SAMPLE_COUNT = 10.0
# This fraction of the target's mean square is added, which keeps the coefficient of a nearly constant feature small.
_TARGET_PENALTY_FRACTION = 0.2
_MIN_PENALTY = 1e-6
_MAX_FEATURE_MAGNITUDE = 3.0
# A model is solved again when its sample count has grown by this fraction, within these limits.
_SOLVE_GROWTH = 0.2
_MIN_SOLVE_INTERVAL = 8
_MAX_SOLVE_INTERVAL = 96

RIDGE_FIELDS: list[Any] = [
    # The lower triangle, row by row.
    ("gram", np.float32, MAX_SAMPLE_SIZE * (MAX_SAMPLE_SIZE + 1) // 2),
    ("coefficients", np.float32, MAX_SAMPLE_SIZE),
    # The number of samples, discounted like `gram`.
    ("effective_sample_count", np.float64),
    ("samples_since_solve", np.int64),
    # Bit i is set if `coefficients` uses item i of a sample. 0 if the model has to be solved.
    ("feature_mask", np.int64),
    ("residual_rms", np.float64),
]


@compile_subroutine
def clip_features(sample: np.ndarray) -> None:
    """Replace missing features by 0, and limit the magnitude of the others."""
    limit = np.float32(_MAX_FEATURE_MAGNITUDE)
    for index in range(1, len(sample)):
        feature = sample[index]
        sample[index] = np.float32(0) if np.isnan(feature) else min(max(feature, -limit), limit)


@compile_subroutine(fastmath=True)
def add_sample(model: Any, sample: np.ndarray, weight: float, memory_sample_count: float) -> None:
    """Add `sample` to the model. Its `weight` decays by a factor of e over `memory_sample_count` later samples."""
    gram = model.gram
    offset = np.uint64(0)
    for row in range(len(sample)):
        value = np.float32(weight) * sample[row]
        row_size = np.uint64(row + 1)
        for column in range(row_size):
            gram[offset + column] += value * sample[column]
        offset += row_size
    model.effective_sample_count += 1
    model.samples_since_solve += 1
    solve_interval = _SOLVE_GROWTH * model.effective_sample_count
    solve_interval = min(max(solve_interval, _MIN_SOLVE_INTERVAL), _MAX_SOLVE_INTERVAL)
    if model.samples_since_solve >= solve_interval:
        decay = np.float32(np.exp(-model.samples_since_solve / memory_sample_count))
        for index in range(len(gram)):
            gram[index] *= decay
        model.effective_sample_count *= decay
        model.samples_since_solve = 0
        model.feature_mask = 0


@compile_subroutine(fastmath=True)
def predict_target(model: Any, sample: np.ndarray, feature_mask: int) -> float:
    """Return the prediction of `sample[0]` from the items of `sample` that `feature_mask` selects."""
    if model.feature_mask != feature_mask:
        _solve_coefficients(model, feature_mask)
    coefficients = model.coefficients
    prediction = np.float32(0)
    for index in range(1, len(sample)):
        prediction += coefficients[index] * sample[index]
    return float(prediction)


@compile_subroutine(fastmath=True, _nrt=True)
def _solve_coefficients(model: Any, feature_mask: int) -> None:
    """Set `coefficients` and `residual_rms` by a Cholesky factorization with the target as the last row."""
    gram = model.gram
    indices = np.zeros(MAX_SAMPLE_SIZE, np.int64)
    feature_count = 0
    for index in range(1, MAX_SAMPLE_SIZE):
        if feature_mask >> index & 1:
            indices[feature_count] = index
            feature_count += 1
    factor = np.empty((feature_count + 1, feature_count + 1))
    for column in range(feature_count + 1):
        penalty = _compute_penalty(model, indices[column]) if column < feature_count else 0.0
        inverse_pivot = 0.0
        for row in range(column, feature_count + 1):
            larger = max(indices[row], indices[column])
            remainder = float(gram[larger * (larger + 1) // 2 + min(indices[row], indices[column])])
            for inner in range(np.uint64(column)):
                remainder -= factor[row, inner] * factor[column, inner]
            if row == column:
                # In exact arithmetic the remainder is never negative.
                factor[row, column] = np.sqrt(max(remainder, 0.0) + penalty)
                inverse_pivot = 1 / max(factor[row, column], 1e-9)
            else:
                factor[row, column] = remainder * inverse_pivot
    coefficients = model.coefficients
    coefficients.fill(0)
    for row in range(feature_count - 1, -1, -1):
        coefficient = factor[feature_count, row] / factor[row, row]
        coefficients[indices[row]] = coefficient
        for column in range(np.uint64(row)):
            factor[feature_count, column] -= coefficient * factor[row, column]
    model.residual_rms = factor[feature_count, feature_count] / np.sqrt(max(model.effective_sample_count, 1.0))
    model.feature_mask = feature_mask


@compile_subroutine
def _compute_penalty(model: Any, index: int) -> float:
    sum_of_squares = model.gram[index * (index + 3) // 2] + _TARGET_PENALTY_FRACTION * model.gram[0]
    return float(_MIN_PENALTY + _PENALTY_SAMPLE_COUNT * sum_of_squares / max(model.effective_sample_count, 1.0))
