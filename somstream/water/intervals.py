"""Estimate the reporting interval of a series, a sensor or a rule's input, and derive its gap timeout.

The kernels work on any state record that includes `INTERVAL_ESTIMATE_FIELDS`. The record forgets old intervals
completely, so that a revision soon reaches the stored state again.
"""

from typing import Any

import numpy as np

from somstream.core.jit import compile_subroutine
from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR, SECONDS_PER_MINUTE

_WARMUP_INTERVAL_COUNT = 4
_MAX_VISIT_DURATION_S = 12 * SECONDS_PER_HOUR
# A shorter interval is never a pause, and a shorter run of readings may be a burst.
_BURST_THRESHOLD_S = 300.0
_MIN_PAUSE_RATIO = 6.0
# Until a series that reports this often has run for this long, it may be in its first burst.
_MAX_BURST_INTERVAL_S = 2 * SECONDS_PER_MINUTE
_MAX_FIRST_BURST_DURATION_S = SECONDS_PER_HOUR
# Messages that leave a queue together get arrival times that are closer than this.
_MIN_REPORTING_INTERVAL_S = 1e-3

INTERVAL_ESTIMATE_FIELDS = {
    # `steady_interval_s`, or `pause_s` for a logger that samples in bursts.
    "typical_interval_s": 0.0,
    "interval_count": 0,
    "steady_interval_s": 0.0,
    "previous_interval_s": 0.0,
    # The interval between two bursts.
    "pause_s": 0.0,
    # The time since the last pause, or infinity if that is long past. The series is in burst mode while this is
    # below `max_burst_duration_s`.
    "run_duration_s": 0.0,
    "max_burst_duration_s": 0.0,
}


@compile_subroutine
def update_interval_estimate(estimate: Any, interval_s: float, is_discrete_sample: bool) -> None:
    """Track the longer intervals, but not a single outage. Discrete samples of one visit count as one reading."""
    if not (_MAX_VISIT_DURATION_S if is_discrete_sample else _MIN_REPORTING_INTERVAL_S) <= interval_s < np.inf:
        return
    if estimate.interval_count < _WARMUP_INTERVAL_COUNT:
        estimate.steady_interval_s = max(estimate.steady_interval_s, interval_s)
    else:
        estimate.steady_interval_s = _limit_change(estimate.steady_interval_s, interval_s)

    is_in_burst_mode = estimate.run_duration_s < estimate.max_burst_duration_s
    is_pause = interval_s > _BURST_THRESHOLD_S and (
        interval_s > _MIN_PAUSE_RATIO * estimate.previous_interval_s
        or (is_in_burst_mode and interval_s > estimate.pause_s / 2)
    )
    if not is_pause:
        estimate.run_duration_s += interval_s
        if estimate.run_duration_s > max(2 * estimate.pause_s, estimate.max_burst_duration_s, SECONDS_PER_DAY):
            estimate.run_duration_s = np.inf
            estimate.pause_s = 0.0
            estimate.max_burst_duration_s = 0.0
    elif is_in_burst_mode:
        estimate.pause_s = _limit_change(estimate.pause_s, interval_s)
        estimate.run_duration_s = 0.0
    else:
        # After a long run, a pause may be an outage. It counts only when it recurs.
        is_recurring = estimate.pause_s / 2 <= interval_s <= 2 * estimate.pause_s
        run_duration_s = estimate.run_duration_s
        is_burst_like = run_duration_s <= _BURST_THRESHOLD_S or is_recurring or _is_possible_first_burst(estimate)
        was_burst = 0 < run_duration_s < interval_s and is_burst_like
        estimate.pause_s = interval_s
        estimate.max_burst_duration_s = 2 * run_duration_s + _BURST_THRESHOLD_S if was_burst else 0.0
        estimate.run_duration_s = 0.0

    if estimate.run_duration_s < estimate.max_burst_duration_s:
        estimate.typical_interval_s = max(estimate.steady_interval_s, estimate.pause_s)
    else:
        estimate.typical_interval_s = estimate.steady_interval_s
    estimate.previous_interval_s = interval_s
    estimate.interval_count = min(estimate.interval_count + 1, _WARMUP_INTERVAL_COUNT)


@compile_subroutine
def compute_gap_timeout(estimate: Any, timeout_intervals: float, min_timeout_s: float) -> float:
    """Return the interval in seconds above which a series has a data gap.

    The timeout is `timeout_intervals` times the typical interval, and at least `min_timeout_s`. It is infinite until
    one interval has been observed, and at least one day during a possible first burst.
    """
    if not estimate.interval_count:
        return np.inf
    if min_timeout_s > _BURST_THRESHOLD_S and _is_possible_first_burst(estimate):
        min_timeout_s = max(min_timeout_s, SECONDS_PER_DAY)
    return max(timeout_intervals * estimate.typical_interval_s, min_timeout_s)


@compile_subroutine
def reset_interval_estimate(estimate: Any) -> None:
    estimate.typical_interval_s = 0.0
    estimate.interval_count = 0
    estimate.steady_interval_s = 0.0
    estimate.previous_interval_s = 0.0
    estimate.pause_s = 0.0
    estimate.run_duration_s = 0.0
    estimate.max_burst_duration_s = 0.0


@compile_subroutine
def _is_possible_first_burst(estimate: Any) -> bool:
    return (
        estimate.pause_s == 0
        and estimate.previous_interval_s <= _MAX_BURST_INTERVAL_S
        and estimate.run_duration_s <= _MAX_FIRST_BURST_DURATION_S
    )


@compile_subroutine
def _limit_change(current_s: float, target_s: float) -> float:
    return min(max(target_s, 0.9 * current_s), 1.3 * current_s)
