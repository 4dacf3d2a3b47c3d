"""Find the station and the time zone that a logger or a sonde names above a table's header."""

import re

from somstream.files.tables.cell_parsing import clean_name
from somstream.files.tables.timezones import parse_utc_offset

_STATION_PATTERN = re.compile(r'^"?(?:(?:TOA5|Site:?)"?[,;\t] *"?|Location Name = )([^",;<\t\r\n]+)', re.MULTILINE)
_TIMEZONE_PATTERN = re.compile(
    r'(?i:time ?(?:zone|offset)|times? (?:are|is) (?:given |reported )?in)[ =,;:("\t]*'
    r"((?:UTC|GMT)? ?[+-][\d:]+|[A-Z]{3,4}\b)"
)


def find_preamble_station(preamble: str) -> str | None:
    match = _STATION_PATTERN.search(preamble)
    return clean_name(match[1]) if match else None


def find_preamble_timezone(preamble: str) -> str | None:
    """Return an offset or an abbreviation that is a valid value of the config key `timezone`."""
    match = _TIMEZONE_PATTERN.search(preamble)
    return match[1].strip() if match and parse_utc_offset(match[1]) is not None else None
