"""Test-then-train scores of a model against persistence over the last 13 weeks, and the decision to withhold it.

Errors are autocorrelated, so the significance test treats each week as one observation.
"""

from typing import Any

import numpy as np

from somstream.core.jit import compile_subroutine

WEEK_COUNT = 13
_HOURS_PER_WEEK = 168
_MIN_TESTED_WEEK_COUNT = 6
# One-sided p is below 0.025 for 6 or more weeks.
_CRITICAL_T_STATISTIC = 2.6

# The columns of `weekly_scores`. Errors are sums of squares. A hit is an interval that held the value, or an event.
SAMPLE_COUNT, MODEL_ERROR, PERSISTENCE_ERROR, HIT_COUNT = range(4)

SCORE_FIELDS: list[Any] = [
    ("weekly_scores", np.float32, (WEEK_COUNT, 4)),
    ("score_week", np.int64),
    ("is_withheld", np.bool_),
]


@compile_subroutine
def record_score(
    model: Any, hour: int, model_error: float, persistence_error: float, is_hit: bool, tolerance: float
) -> None:
    """Add one prediction. An excess of mean squared error up to `tolerance` is no reason to withhold the model."""
    scores = model.weekly_scores
    week = hour // _HOURS_PER_WEEK
    if week != model.score_week:
        model.is_withheld = _is_significantly_worse(scores, tolerance)
        for offset in range(min(abs(week - model.score_week), WEEK_COUNT)):
            scores[(week - offset) % WEEK_COUNT].fill(0)
        model.score_week = week
    index = week % WEEK_COUNT
    scores[index, SAMPLE_COUNT] += 1
    scores[index, MODEL_ERROR] += model_error**2
    scores[index, PERSISTENCE_ERROR] += persistence_error**2
    scores[index, HIT_COUNT] += is_hit


@compile_subroutine
def _is_significantly_worse(scores: np.ndarray, tolerance: float) -> bool:
    week_count = 0
    total = 0.0
    sum_of_squares = 0.0
    for index in range(WEEK_COUNT):
        if scores[index, SAMPLE_COUNT]:
            excess = scores[index, MODEL_ERROR] - scores[index, PERSISTENCE_ERROR]
            excess -= tolerance * scores[index, SAMPLE_COUNT]
            week_count += 1
            total += excess
            sum_of_squares += excess**2
    if week_count < _MIN_TESTED_WEEK_COUNT:
        return False
    mean = total / week_count
    variance = max(sum_of_squares - total * mean, 0.0) / (week_count - 1)
    return bool(mean > _CRITICAL_T_STATISTIC * np.sqrt(variance / week_count))
