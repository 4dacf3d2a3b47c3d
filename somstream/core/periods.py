"""Parse the times that users give as the bounds of a period."""

from datetime import UTC, date, datetime, time, tzinfo

import numpy as np

from somstream.core.errors import ConfigError
from somstream.core.time_units import MICROSECONDS_PER_SECOND

TimeArgument = str | date | np.datetime64


def parse_period_bound(name: str, value: TimeArgument, *, is_end: bool, zone: tzinfo = UTC) -> np.datetime64:
    """Return an ISO 8601 time in UTC. A time without an offset is in `zone`, and a date includes its whole day.

    `name` is the option or parameter that an error names.
    """
    text = str(value).strip()
    try:
        timestamp = datetime.fromisoformat(text)
        if len(text) <= len("2021-04-09"):
            timestamp = datetime.combine(timestamp, time.max if is_end else time.min)
        timestamp = timestamp.replace(tzinfo=timestamp.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ConfigError(f'{name}: "{text}" is not a time like 2021-04-09 or 2021-04-09T12:00-04:00.') from None
    return np.datetime64(timestamp.replace(tzinfo=None), "us")


def parse_period(
    start: TimeArgument | None, end: TimeArgument | None, *, prefix: str = "", zone: tzinfo = UTC
) -> tuple[np.datetime64 | None, np.datetime64 | None]:
    """Return the inclusive bounds of a period. Errors name `start` and `end` with `prefix`, such as "--"."""
    start_time = None if start is None else parse_period_bound(f"{prefix}start", start, is_end=False, zone=zone)
    end_time = None if end is None else parse_period_bound(f"{prefix}end", end, is_end=True, zone=zone)
    if start_time is not None and end_time is not None and end_time < start_time:
        raise ConfigError(f"The period is empty: {prefix}end {end} is before {prefix}start {start}.")
    return start_time, end_time


def convert_to_datetime(time_s: float) -> np.datetime64:
    """Return Unix seconds as datetime64[us]."""
    return np.datetime64(round(time_s * MICROSECONDS_PER_SECOND), "us")


def format_utc_time(timestamp: np.datetime64) -> str:
    return f"{np.datetime_as_string(timestamp, 'm').replace('T', ' ')} UTC"
