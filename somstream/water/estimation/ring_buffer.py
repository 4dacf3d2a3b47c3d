"""Ring buffers of hourly values. An hour is a count of hours since 1970, and a missing value is NaN."""

import numpy as np

from somstream.core.jit import compile_subroutine

HOURS_PER_DAY = 24

# Row i holds the sine and cosine of the first two daily harmonics at hour i of the UTC day.
_DAILY_PHASES = 2 * np.pi * np.arange(HOURS_PER_DAY) / HOURS_PER_DAY
DAILY_HARMONICS = np.column_stack(
    [np.sin(_DAILY_PHASES), np.cos(_DAILY_PHASES), np.sin(2 * _DAILY_PHASES), np.cos(2 * _DAILY_PHASES)]
)


@compile_subroutine
def get_value(buffer: np.ndarray, hour: int) -> float:
    """Return the value at `hour`. The length of every buffer is a power of 2."""
    return buffer[np.uint64(hour & (len(buffer) - 1))]


@compile_subroutine
def get_recent_value(buffer: np.ndarray, hour: int) -> float:
    """Return the value at `hour`, or else that of the hour before, since a reading may come in several messages."""
    value = get_value(buffer, hour)
    return get_value(buffer, hour - 1) if np.isnan(value) else value


@compile_subroutine
def set_value(buffer: np.ndarray, hour: int, value: float) -> None:
    buffer[np.uint64(hour & (len(buffer) - 1))] = value


@compile_subroutine
def clear_hours(buffer: np.ndarray, previous_hour: int, hour: int) -> None:
    """Clear the hours after `previous_hour` up to `hour`, or the whole buffer if the clock moved backward."""
    hour_count = hour - previous_hour if 0 <= hour - previous_hour < len(buffer) else len(buffer)
    for offset in range(hour_count):
        set_value(buffer, hour - offset, np.nan)


@compile_subroutine
def compute_mean(buffer: np.ndarray, last_hour: int, count: int, step_h: int) -> float:
    """Return the mean of `count` values that are `step_h` apart and end at `last_hour`, without the missing ones."""
    total = 0.0
    value_count = 0
    for index in range(count):
        value = get_value(buffer, last_hour - index * step_h)
        if not np.isnan(value):
            total += value
            value_count += 1
    return total / value_count if value_count else np.nan


@compile_subroutine
def compute_range(buffer: np.ndarray, last_hour: int, hour_count: int) -> tuple[float, float, int]:
    """Return the minimum, the maximum and the number of the values in the `hour_count` hours up to `last_hour`."""
    minimum = np.inf
    maximum = -np.inf
    value_count = 0
    for offset in range(hour_count):
        value = get_value(buffer, last_hour - offset)
        if not np.isnan(value):
            minimum = min(minimum, value)
            maximum = max(maximum, value)
            value_count += 1
    if not value_count:
        return np.nan, np.nan, 0
    return minimum, maximum, value_count
