"""Time constants with the unit in the name, and times as text. Imports no NumPy, so config modules may use it."""

from datetime import UTC, datetime

SECONDS_PER_MINUTE = 60.0
SECONDS_PER_HOUR = 3600.0
SECONDS_PER_DAY = 86_400.0

MICROSECONDS_PER_SECOND = 1_000_000
MICROSECONDS_PER_HOUR = 3600 * MICROSECONDS_PER_SECOND
MICROSECONDS_PER_DAY = 24 * MICROSECONDS_PER_HOUR


def format_unix_time(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%dT%H:%M:%SZ}"


def format_duration(duration_s: float) -> str:
    """Return a duration in minutes, hours or days, such as "1.5 h"."""
    if duration_s < SECONDS_PER_HOUR:
        return f"{round(duration_s / SECONDS_PER_MINUTE, 1):g} min"
    if duration_s < 3 * SECONDS_PER_DAY:
        return f"{round(duration_s / SECONDS_PER_HOUR, 1):g} h"
    return f"{round(duration_s / SECONDS_PER_DAY, 1):g} days"
