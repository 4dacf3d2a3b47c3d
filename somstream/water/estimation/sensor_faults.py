"""Evidence that an oxygen sensor is faulty. All values are in mg/L.

Real hypoxia can look like a fault, so this evidence never changes a flag and never suppresses an alert.
"""

from typing import Any

import numpy as np

from somstream.core.jit import compile_subroutine
from somstream.water.estimation.ring_buffer import compute_range, get_recent_value

# The kinds of fault. `NO_RESPONSE`: the range has collapsed, and the other variables do not explain the low values.
NO_FAULT, FLAT_LINE, NO_RESPONSE, EXCHANGE_STEP = range(4)

WINDOW_H = 12
_LOW_OXYGEN_MG_PER_L = 2.0
_RECOVERED_OXYGEN_MG_PER_L = 2.4
# A window is tested if it has this many values, and one in its first two hours.
_MIN_WINDOW_VALUE_COUNT = 6
_MAX_FLAT_RANGE_MG_PER_L = 0.15
_MAX_COLLAPSED_RANGE_RATIO = 1 / 3
_TYPICAL_RANGE_MEMORY_H = 336
_MIN_STEP_MG_PER_L = 0.5
# A step is at least this multiple of the half-width of the estimate's 90% interval.
_MIN_STEP_HALF_WIDTHS = 1.5
# The first value after an exchange may come from the air. A step counts if half of it remains this much later.
_MIN_STEP_AGE_H = 2
_MAX_STEP_AGE_H = 6

# The public part of a detector's state, which each reading gets a copy of.
EVIDENCE_DTYPE = np.dtype(
    [
        ("kind", np.int32),
        # False for a reading without a usable value, and for a late one.
        ("is_tested", np.bool_),
        # The range of the last `WINDOW_H` hours, and its mean while oxygen was not low.
        ("range", np.float32),
        ("typical_range", np.float32),
        # The lower end of the estimate's interval for `NO_RESPONSE`, and the estimate for `EXCHANGE_STEP`.
        ("expected_value", np.float32),
        ("step", np.float32),
        # For `EXCHANGE_STEP`: the first and the last good reading of the previous deployment.
        ("previous_start_s", np.float64),
        ("previous_end_s", np.float64),
    ]
)
DETECTOR_DTYPE = np.dtype(
    [
        *EVIDENCE_DTYPE.descr,
        # The last usable value of each hour.
        ("hourly_values", np.float32, 16),
        ("typical_range_count", np.int64),
        # The last hour whose window was not entirely low.
        ("last_normal_hour", np.int64),
        ("is_exchange_pending", np.bool_),
        # The hour of a step that `confirm_step` has yet to decide on, or 0.
        ("step_hour", np.int64),
        # The first and the last good reading of the present deployment. 0 before the first.
        ("deployment_start_s", np.float64),
        ("deployment_end_s", np.float64),
    ]
)


@compile_subroutine
def check_window(detector: Any, hour: int, oxygen: float) -> bool:
    """Apply the hourly tests to the window that ends at `hour`. Return whether `check_response` has to follow."""
    if detector.kind == EXCHANGE_STEP or oxygen >= _RECOVERED_OXYGEN_MG_PER_L:
        detector.kind = NO_FAULT
    minimum, maximum, value_count = compute_range(detector.hourly_values, hour, WINDOW_H)
    if detector.kind != NO_FAULT or not value_count:
        return False
    detector.range = maximum - minimum
    window_start_value = get_recent_value(detector.hourly_values, hour - WINDOW_H + 2)
    is_complete = value_count >= _MIN_WINDOW_VALUE_COUNT and not np.isnan(window_start_value)
    if maximum >= _LOW_OXYGEN_MG_PER_L:
        detector.last_normal_hour = hour
        if is_complete:
            detector.typical_range_count = min(detector.typical_range_count + 1, _TYPICAL_RANGE_MEMORY_H)
            detector.typical_range += (detector.range - detector.typical_range) / detector.typical_range_count
        return False
    if is_complete and detector.range < _MAX_FLAT_RANGE_MG_PER_L:
        detector.kind = FLAT_LINE
        return False
    return bool(is_complete and detector.range < _MAX_COLLAPSED_RANGE_RATIO * detector.typical_range)


@compile_subroutine
def check_response(detector: Any, oxygen: float, earlier_mean: float, estimate: float, expected_minimum: float) -> None:
    """Compare `oxygen` with an estimate that is anchored before the low period, after a week with mean `earlier_mean`.

    A regression underestimates a fall larger than any it has learned, so explaining half of the fall is enough.
    """
    if oxygen < expected_minimum and estimate > (earlier_mean + oxygen) / 2:
        detector.kind = NO_RESPONSE
        detector.expected_value = expected_minimum


@compile_subroutine
def check_exchange(detector: Any, hour: int, oxygen: float, expected_value: float, half_width: float) -> None:
    """Compare the first good value after a sonde exchange with the estimate that continues the previous sonde."""
    step = oxygen - expected_value
    if abs(step) > _MIN_STEP_HALF_WIDTHS * half_width and abs(step) >= _MIN_STEP_MG_PER_L:
        detector.step_hour = hour
        detector.expected_value = expected_value
        detector.step = step
        detector.previous_start_s = detector.deployment_start_s
        detector.previous_end_s = detector.deployment_end_s
    detector.is_exchange_pending = False
    detector.deployment_start_s = 0.0


@compile_subroutine
def confirm_step(detector: Any, hour: int, oxygen: float) -> None:
    """Report the step of `check_exchange` if it has lasted, with no further exchange and no long gap since."""
    age_h = hour - detector.step_hour
    if not detector.step_hour or (0 <= age_h < _MIN_STEP_AGE_H and not detector.is_exchange_pending):
        return
    detector.step_hour = 0
    has_lasted = (oxygen - detector.expected_value) / detector.step > 0.5
    if has_lasted and _MIN_STEP_AGE_H <= age_h <= _MAX_STEP_AGE_H and not detector.is_exchange_pending:
        detector.kind = EXCHANGE_STEP


@compile_subroutine
def copy_evidence(detector: Any, evidence: Any) -> None:
    evidence.is_tested = True
    evidence.kind = detector.kind
    evidence.range = detector.range
    evidence.typical_range = detector.typical_range
    evidence.expected_value = detector.expected_value
    evidence.step = detector.step
    evidence.previous_start_s = detector.previous_start_s
    evidence.previous_end_s = detector.previous_end_s
