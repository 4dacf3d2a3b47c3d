"""Look up time zones by name, offset or abbreviation. Imports no NumPy, because config validation uses it."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from somstream.core.errors import InputError, format_suggestions

_MAX_OFFSET = timedelta(hours=14)
_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?)(?::?([0-5]\d)|\.(0+|50?|75))?(?::00)?", re.IGNORECASE)
_OFFSET_HOURS_BY_ABBREVIATION = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3,
    "AST": -4, "ADT": -3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
    "AKST": -9, "AKDT": -8, "HST": -10, "JST": 9, "AWST": 8, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "MEZ": 1, "MESZ": 2, "SAST": 2, "MSK": 3, "BRT": -3, "NST": -3.5, "NDT": -2.5, "HKT": 8, "SGT": 8, "KST": 9,
    "ACST": 9.5, "ACDT": 10.5, "HAST": -10, "CHST": 10, "HNE": -5, "HAE": -4,
}  # fmt: skip
# A header that names both abbreviations of a zone describes a clock that observes daylight saving.
_ZONES_BY_ABBREVIATION_PAIR = {
    "ADT/AST": "America/Halifax", "EDT/EST": "America/New_York", "CDT/CST": "America/Chicago",
    "MDT/MST": "America/Denver", "PDT/PST": "America/Los_Angeles", "AKDT/AKST": "America/Anchorage",
    "BST/GMT": "Europe/London", "CEST/CET": "Europe/Berlin", "MESZ/MEZ": "Europe/Berlin",
    "AEDT/AEST": "Australia/Sydney", "NZDT/NZST": "Pacific/Auckland",
}  # fmt: skip
_IANA_NAME_PATTERN = re.compile(r"\b[A-Z][A-Za-z]+(?:/[A-Z][\w+-]+){1,2}", re.ASCII)
_SPELLED_ZONE_PATTERN = re.compile(
    r"\b(?:(?:australian )?(?:eastern|central|western|mountain|pacific|atlantic|alaskan?|hawaii|newfoundland|japan"
    r"|new zealand)[ _](?:standard|daylight)(?:[ _]savings?)?(?:[ _]time)?|(?:central|eastern|western) european"
    r"(?: summer)? time|british summer time|greenwich mean time|(?:coordinated )?universal time)\b",
    re.IGNORECASE,
)
_CIVIL_ZONE_PATTERN = re.compile(
    r"(?i)(?<!australian )\b(eastern|central|mountain|pacific)[ _]time( zone)?\b|((?<=time[ _(])|(?<=time \())[ECMP]T\b"
)
# These abbreviations are also IANA names of zones that observe daylight saving.
_IANA_ABBREVIATIONS = ("CET", "EET", "WET")


@lru_cache(maxsize=64)
def find_timezone(name: str) -> tzinfo:
    """Return the zone for an IANA name, which observes daylight saving, or for a fixed offset such as `-05:00`."""
    if "/" not in name and name not in _IANA_ABBREVIATIONS:
        offset = parse_utc_offset(name)
        if offset is not None:
            return timezone(offset)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        suggestions = format_suggestions(name, sorted(available_timezones()))
        raise InputError(
            f'"{name}" is not a time zone. Use a name like "America/New_York" or an offset like "-05:00".{suggestions}'
        ) from None


def abbreviate_zone_names(text: str) -> str:
    """Return `text` with each name like `Pacific Standard Time` abbreviated, and `Pacific Time` as `PDT/PST`."""

    def abbreviate_name(match: re.Match[str]) -> str:
        words = [word for word in re.split("[ _]", match[0].upper()) if word not in ("TIME", "SAVING", "SAVINGS")]
        initials = "".join("AK" if word.startswith("ALASKA") else word[0] for word in words)
        return "UTC" if "UNIVERSAL" in words else f"{initials}T"

    text = _SPELLED_ZONE_PATTERN.sub(abbreviate_name, text)
    return _CIVIL_ZONE_PATTERN.sub(lambda match: f"{match[0][0].upper()}DT/{match[0][0].upper()}ST", text)


def find_iana_name(text: str) -> str | None:
    """Return the first name like `Europe/Paris` in `text` that is that of a zone."""
    for name in _IANA_NAME_PATTERN.findall(text):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name).key
    return None


def resolve_stated_timezone(text: str, local_zone: tzinfo) -> tzinfo | None:
    """Return the zone for a header's `text`, such as `PDT`, `GMT-07:00` or `PDT/PST`, or None if it names none."""
    if name := _ZONES_BY_ABBREVIATION_PAIR.get(text) or find_iana_name(text):
        return ZoneInfo(name)
    offset = parse_utc_offset(text, local_zone)
    return None if offset is None else timezone(offset)


@lru_cache(maxsize=256)
def parse_utc_offset(text: str, local_zone: tzinfo = UTC) -> timedelta | None:
    """Return the UTC offset for text such as `+02:00` or `EDT`, or None if it is not recognized.

    The abbreviations of `local_zone` take precedence, because some, such as CST, are ambiguous.
    """
    text = abbreviate_zone_names(text).strip("() ").replace("−", "-").upper()
    if match := _OFFSET_PATTERN.fullmatch(text):
        offset = timedelta(hours=float(f"{match[2]}.{match[4] or 0}"), minutes=int(match[3] or 0))
        if offset > _MAX_OFFSET:
            return None
        return -offset if match[1] == "-" else offset
    for month in (1, 7):  # One of these months has standard time, and the other daylight saving time.
        local_time = datetime(2020, month, 15, tzinfo=local_zone)
        if local_time.tzname() == text:
            return local_time.utcoffset()
    if text in _OFFSET_HOURS_BY_ABBREVIATION:
        return timedelta(hours=_OFFSET_HOURS_BY_ABBREVIATION[text])
    return None
