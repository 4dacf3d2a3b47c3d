"""The grammar of one date and time of day. `timestamps` applies it to columns and converts the results to UTC.

The message of each `InputError` here is a predicate, such as "is not a timestamp". The caller prepends the cell.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache

from somstream.core.errors import InputError
from somstream.core.time_units import MICROSECONDS_PER_DAY, MICROSECONDS_PER_SECOND, SECONDS_PER_DAY
from somstream.files.tables.timezones import parse_utc_offset

_EPOCH_DATE = date(1970, 1, 1)
_EPOCH_DATETIME = datetime(1970, 1, 1, tzinfo=UTC)
_ONE_MICROSECOND = timedelta(microseconds=1)
_SPREADSHEET_EPOCH_DAYS = (date(1899, 12, 30) - _EPOCH_DATE).days

_MONTH_NAMES_BY_LANGUAGE = {
    "French": "janvier fevrier mars avril mai juin juillet aout septembre octobre novembre decembre",
    "German": "januar februar marz april mai juni juli august september oktober november dezember",
    "Spanish": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "Portuguese": "janeiro fevereiro marco abril maio junho julho agosto setembro outubro novembro dezembro",
    "Italian": "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "Dutch": "januari februari maart april mei juni juli augustus september oktober november december",
    "English": "january february march april may june july august september october november december",
}
_MONTHS_BY_NAME = {
    name[:length]: month
    for names in _MONTH_NAMES_BY_LANGUAGE.values()
    for month, name in enumerate(names.split(), 1)
    for length in (3, 4, len(name))
    if name[:length] != "jui"  # It starts both June and July in French.
} | {"mrz": 3, "mrt": 3}
_DATETIME_PATTERN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<date>\d{1,4}[-/.] ?\d\d?[-/.] ?\d{1,4}"  # 2026-07-21, 7/21/26
    r"|\d\d?[-/. ]*[a-z]{3,9}[-/., ]*(?:\d{4}|\d\d)"  # 21 jul 2026
    r"|[a-z]{3,9}\.? \d\d?,? \d{4}"  # july 21, 2026
    r"|\d{4}[-/ ][a-z]{3,9}[-/ ]\d\d?"  # 2026-jul-21
    r"|\d{8}|\d{5})"  # 20260721, or a spreadsheet serial number
    r"(?:[t_,: ]+(?P<time>.*))?",
    re.ASCII,
)
_TIME_OF_DAY_PATTERN = re.compile(
    # Spreadsheets and databases add these to a date-only and to a time-only cell.
    r"(?:00:00:00 (?=\d))?(?:(?:1899-12-3[01]|(?:12.3[01]|3[01].12).1899|1900-01-01|0?1.0?1.1900)[ t])?"
    r"(?:(?P<day_fraction>0[.,]\d{3,}|0[.,]\d)"
    r"|(?P<hour>\d\d?)[:.h]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,](?P<subsecond>\d+))?)?)"
    r" ?(?P<am_pm>[ap]\.?m\b\.?)? ?(?P<zone>.*)",
    re.ASCII,
)
_HOUR_NOTATION_PATTERN = re.compile(r"^(\d\d?)(?: ?h ?(\d\d)| ?h\b|(?= ?[ap]\.?m\b))", re.ASCII)  # 14 h 30, 14h, 2 pm
_ISO_WITH_OFFSET_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-](0\d|1[0-3]):[0-5]\d)", re.ASCII
)
_EAST_ASIAN_DATE_PATTERN = re.compile(r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]")
_NUMERIC_DATE_PATTERN = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}", re.ASCII)
_DAY_AND_MONTH_PATTERN = re.compile(r"\s*(\d\d?)[-/.] ?(\d\d?)[-/.] ?\d\d", re.ASCII)


def parse_datetime_text(text: str, date_order: str | None, local_zone: tzinfo) -> tuple[int, int | None, bool]:
    """Return the wall-clock time in µs since 1970, its UTC offset in µs or None, and whether `text` is only a date."""
    if _ISO_WITH_OFFSET_PATTERN.fullmatch(text):
        with suppress(ValueError):
            return (datetime.fromisoformat(text) - _EPOCH_DATETIME) // _ONE_MICROSECOND, 0, False
    date_text, _, time_text = text.partition(" ")
    epoch_days = parse_numeric_date(date_text, date_order)
    if epoch_days is None:
        match = _DATETIME_PATTERN.fullmatch(_fold_text(text))
        if not match:
            raise InputError("is not a timestamp. Use a format like 2026-07-01T12:00:00Z")
        epoch_days = _parse_date(match["date"], date_order)
        time_text = match["time"] or ""
    time_of_day_us, offset_us = parse_time_of_day(time_text, local_zone)
    return epoch_days * MICROSECONDS_PER_DAY + (time_of_day_us or 0), offset_us, time_of_day_us is None


def convert_spreadsheet_serial(serial: float) -> int:
    """Convert a spreadsheet serial number (days since 1900) to µs since 1970, rounded to the second."""
    return round((serial + _SPREADSHEET_EPOCH_DAYS) * SECONDS_PER_DAY) * MICROSECONDS_PER_SECOND


def count_date_orders(texts: Iterable[str]) -> Counter[str]:
    """Count the dates that are valid only as "mdy", only as "dmy", or as both with different results ("ambiguous").

    A date like 01.02.2026 is not ambiguous, because periods imply that the day comes first.
    """
    order_counts: Counter[str] = Counter()
    for prefix, date_count in Counter(text[:10] for text in texts).items():
        match = _DAY_AND_MONTH_PATTERN.match(prefix)
        if not match:
            continue
        first = int(match[1])
        second = int(match[2])
        if max(first, second) <= 12:
            if first != second and "." not in match[0]:
                order_counts["ambiguous"] += date_count
        elif min(first, second) <= 12 and max(first, second) <= 31:
            order_counts["dmy" if first > 12 else "mdy"] += date_count
    return order_counts


def _fold_text(text: str) -> str:
    """Remove case, accents, extra spaces and the `de` of `14 de julio de 2025`."""
    text = _EAST_ASIAN_DATE_PATTERN.sub(r"\1-\2-\3 ", text)
    letters = (character for character in unicodedata.normalize("NFKD", text) if not unicodedata.combining(character))
    return " ".join(word for word in (text if text.isascii() else "".join(letters)).casefold().split() if word != "de")


@lru_cache(maxsize=4096)
def parse_numeric_date(text: str, date_order: str | None) -> int | None:
    """Cached `_parse_date` for the most common notation. Return None for any other notation."""
    return _parse_date(text, date_order) if _NUMERIC_DATE_PATTERN.fullmatch(text) else None


def _parse_date(text: str, date_order: str | None) -> int:
    """Return a date as days since 1970."""
    if text.isdigit() and len(text) == 5:
        return int(text) + _SPREADSHEET_EPOCH_DAYS
    parts = [text[:4], text[4:6], text[6:]] if text.isdigit() else re.findall(r"\d+|[a-z]+", text)
    first, second, third = parts
    if first.isalpha():
        month, day, year = parts
    elif len(first) > 2 or (date_order == "ymd" and len(third) <= 2):
        year, month, day = parts
    elif second.isalpha() or date_order == "dmy":
        day, month, year = parts
    elif date_order == "mdy" or int(second) > 12 or int(first) == int(second):
        month, day, year = parts
    elif int(first) > 12 or "." in text:
        day, month, year = parts
    else:
        raise InputError('may have the month or the day first. Set date_order = "mdy" or "dmy"')

    century = 0
    if len(year) == 2:
        century = 1900 if int(year) >= 69 else 2000
    try:
        return (date(century + int(year), _MONTHS_BY_NAME.get(month) or int(month), int(day)) - _EPOCH_DATE).days
    except ValueError:
        context = f' with date_order = "{date_order}"' if date_order and len(first) <= 2 else ""
        raise InputError(f"is not a valid calendar date{context}") from None


@lru_cache(maxsize=4096)
def parse_time_of_day(text: str, local_zone: tzinfo) -> tuple[int | None, int | None]:
    """Return the µs since midnight and the UTC offset in µs. Each is None if `text` does not give it."""
    text = " ".join(text.casefold().split())
    if not text or parse_utc_offset(text, local_zone) is not None:
        return None, None
    match = _TIME_OF_DAY_PATTERN.fullmatch(text) or _TIME_OF_DAY_PATTERN.fullmatch(_expand_hour_notation(text))
    offset = parse_utc_offset(match["zone"], local_zone) if match else None
    if not match or (match["zone"] and offset is None):
        raise InputError("has an unrecognized time of day or time zone. Use a format like 2026-07-01T12:00:00-04:00")
    offset_us = None if offset is None else int(offset.total_seconds()) * MICROSECONDS_PER_SECOND
    if match["day_fraction"]:
        day_fraction = float(match["day_fraction"].replace(",", "."))
        return round(day_fraction * SECONDS_PER_DAY) * MICROSECONDS_PER_SECOND, offset_us

    hour = int(match["hour"])
    minute = int(match["minute"])
    second = int(match["second"] or 0)
    am_pm = match["am_pm"]
    max_time = (12, 59, 60) if am_pm else (24, 0, 0)
    if minute > 59 or second > 60 or (hour, minute, second) > max_time:
        raise InputError("has a time of day that is out of range")
    if am_pm:
        hour = hour % 12 + (12 if am_pm.startswith("p") else 0)
    microsecond = int((match["subsecond"] or "")[:6].ljust(6, "0"))
    return (hour * 3600 + minute * 60 + second) * MICROSECONDS_PER_SECOND + microsecond, offset_us


def _expand_hour_notation(text: str) -> str:
    """Convert `14 h 30` to `14:30`, and `2 pm` to `2:00 pm`."""
    return _HOUR_NOTATION_PATTERN.sub(lambda match: f"{match[1]}:{match[2] or '00'}", text)
