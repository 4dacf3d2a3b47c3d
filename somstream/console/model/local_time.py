"""Format times in the zone of the stream."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from somstream.core.errors import InputError
from somstream.files.tables.timezones import find_timezone

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The years 100 to 9000, which `datetime` can represent in any zone.
MIN_TIME_S = -5.9e10
MAX_TIME_S = 9e10


def get_zone(zone_name: str) -> tzinfo:
    """Return the zone, or UTC if this machine does not know it. Every displayed time names the zone that is used."""
    try:
        return find_timezone(zone_name)
    except InputError:
        return UTC


def convert_to_local(time_s: float, zone: tzinfo) -> datetime:
    return (_EPOCH + timedelta(seconds=min(max(time_s, MIN_TIME_S), MAX_TIME_S))).astimezone(zone)


def format_local_time(time_s: float, zone: tzinfo, *, with_zone: bool = False) -> str:
    """Return a Unix time to the minute, or a dash if it is out of range."""
    if not MIN_TIME_S <= time_s <= MAX_TIME_S:
        return "–"
    text = convert_to_local(time_s, zone).replace(tzinfo=None).isoformat(" ", "minutes")
    return f"{text} {format_zone(zone, time_s)}" if with_zone else text


def format_zone(zone: tzinfo, time_s: float) -> str:
    """Return the zone's name at `time_s`, such as "EDT" or "UTC−08:00"."""
    name = convert_to_local(time_s, zone).tzname() or ""
    return ("UTC" + name if name.startswith(("+", "-")) else name).replace("-", "−")


def localize_times(text: str, zone: tzinfo) -> str:
    """Replace each UTC time in a message of the daemon by the local time, as the rest of the window shows it."""

    def format_match(match: re.Match[str]) -> str:
        try:
            return format_local_time(datetime.fromisoformat(match[0]).timestamp(), zone, with_zone=True)
        except ValueError:
            return match[0]

    return re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", format_match, text)


def describe_zone(zone: tzinfo) -> str:
    """Return a name that holds at any time, such as "America/New_York" or "UTC−08:00"."""
    return zone.key if isinstance(zone, ZoneInfo) else format_zone(zone, 0)


def format_period(start_s: float, end_s: float, zone: tzinfo) -> str:
    """Return a short text, with times of day only if the period is shorter than three days."""
    start = convert_to_local(start_s, zone)
    end = convert_to_local(end_s, zone)
    if start.date() == end.date():
        return f"{start:%b} {start.day}, {start.year}, {start:%H:%M} – {end:%H:%M}"
    if end - start < timedelta(days=3):
        return f"{start:%b} {start.day} {start:%H:%M} – {end:%b} {end.day} {end:%H:%M}, {end.year}"
    # A period that ends at midnight does not include the day that begins then.
    end = convert_to_local(end_s - 1, zone)
    start_year = "" if start.year == end.year else f", {start.year}"
    return f"{start:%b} {start.day}{start_year} – {end:%b} {end.day}, {end.year}"
