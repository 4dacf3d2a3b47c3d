"""Convert columns of timestamps to UTC, including local times at daylight saving transitions."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import repeat

import numpy as np

from somstream.core.errors import InputError
from somstream.core.table import TIME_DTYPE
from somstream.core.time_units import MICROSECONDS_PER_DAY, MICROSECONDS_PER_SECOND
from somstream.files.tables.cell_parsing import is_missing, quote_cell
from somstream.files.tables.datetime_text import (
    convert_spreadsheet_serial,
    parse_datetime_text,
    parse_numeric_date,
    parse_time_of_day,
)
from somstream.files.tables.timezones import parse_utc_offset

MIN_TIME_US = int(np.datetime64("1900", "us").view(np.int64))
MAX_TIME_US = int(np.datetime64("2200", "us").view(np.int64))

_MAX_TIMESTAMP_LENGTH = 64
# A number's magnitude determines its unit.
_MIN_UNIX_SECONDS = 1e8
_MIN_UNIX_MILLISECONDS = 1e11

_NO_OFFSET = np.iinfo(np.int64).min
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_ISO_TEMPLATE_PATTERN = re.compile(rb"(0000-00-00(?:[T ]00:00(?::00(?:\.0{1,6})?)?)?)(Z|[+-]00:00)?\n")
_NUMBER_PATTERN = re.compile(r"-?\d{1,19}([.,]\d*)?([eE]\+?\d\d?)?", re.ASCII)
_COMPACT_DATETIME_PATTERN = re.compile(r"((?:19|2[01])\d{6})(\d{4}|\d{6})?(?:\.0)?", re.ASCII)  # 202607211330

# Wall-clock times in µs, UTC offsets in µs (`_NO_OFFSET` where a cell gives none), and the date-only mask.
_WallClockColumns = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass
class ParsedTimestamps:
    """A column of cells parsed as timestamps.

    Attributes
    ----------
    times_us : ndarray of int64, shape (row_count,)
        Microseconds since 1970 in UTC. An ambiguous local time has its first occurrence.
    date_only : ndarray of bool, shape (row_count,)
        True where the cell has no time of day.
    ambiguous_shifts_us : dict
        For each row whose local time occurs twice when daylight saving ends, the µs to the second occurrence.
    errors : dict
        The error message of each invalid cell, by row index.
    """

    times_us: np.ndarray
    date_only: np.ndarray
    ambiguous_shifts_us: dict[int, int]
    errors: dict[int, str]


def parse_timestamps(
    cells: Sequence[str], zone: tzinfo, date_order: str | None = None, *, allow_serial_dates: bool = False
) -> ParsedTimestamps:
    """Parse a column of timestamps. `zone` applies to the cells that give no UTC offset.

    Numbers are Unix seconds or milliseconds. With `allow_serial_dates`, small numbers are spreadsheet serial dates.
    """
    errors: dict[int, str] = {}
    columns = (
        _parse_uniform_iso(cells)
        or _parse_dates_and_times(cells, zone, date_order)
        or _parse_distinct_cells(cells, zone, date_order, allow_serial_dates, errors)
    )
    wall_times_us, offsets_us, date_only = columns
    for row in np.flatnonzero((wall_times_us < MIN_TIME_US) | (wall_times_us >= MAX_TIME_US)).tolist():
        wall_times_us[row] = 0
        errors[row] = f"{quote_cell(cells[row])} is not between the years 1900 and 2199. Check the logger's clock"

    ambiguous_shifts_us = {}
    local_rows = np.flatnonzero(offsets_us == _NO_OFFSET)
    if local_rows.size:
        offsets_before_us, offsets_after_us = _compute_zone_offsets(wall_times_us[local_rows], zone)
        offsets_us[local_rows] = offsets_before_us
        shifts_us = offsets_before_us - offsets_after_us
        is_in_transition = (shifts_us != 0) & ~date_only[local_rows]
        transition_rows = local_rows[is_in_transition].tolist()
        for row, shift_us in zip(transition_rows, shifts_us[is_in_transition].tolist(), strict=True):
            if shift_us > 0:
                ambiguous_shifts_us[row] = shift_us
            else:
                errors[row] = (
                    f"{quote_cell(cells[row])} was skipped by daylight saving in {zone}. "
                    'If the clock stays on standard time, set timezone to its offset, like "-05:00"'
                )
    return ParsedTimestamps(wall_times_us - offsets_us, date_only, ambiguous_shifts_us, errors)


def parse_unix_seconds(numbers: Sequence[float]) -> ParsedTimestamps | None:
    """Fast path of `parse_timestamps` for numbers. Return None unless all of them are valid Unix seconds."""
    if not _MIN_UNIX_SECONDS <= min(numbers) <= max(numbers) < MAX_TIME_US / MICROSECONDS_PER_SECOND:
        return None
    times_s = np.array(numbers, float)
    if np.isnan(times_s).any():
        return None
    times_us = np.rint(times_s * MICROSECONDS_PER_SECOND).astype(np.int64)
    return ParsedTimestamps(times_us, np.zeros(len(times_us), bool), {}, {})


def resolve_ambiguous_times(
    times_us: np.ndarray, ambiguous_shifts_us: dict[int, int], get_series_key: Callable[[int], Hashable]
) -> None:
    """Move ambiguous times to their second occurrence, in place, once their series' clock repeats or steps back.

    `ambiguous_shifts_us` must be in chronological order. `get_series_key` maps a row index to its series.
    """
    previous_times_us: dict[Hashable, int] = {}
    stepped_back_keys: set[Hashable] = set()
    for row, shift_us in ambiguous_shifts_us.items():
        time_us = int(times_us[row])
        week_index = (time_us + shift_us) // (7 * MICROSECONDS_PER_DAY)  # Separates the transitions of different years.
        key = (get_series_key(row), week_index)
        if time_us < previous_times_us.get(key, time_us):
            stepped_back_keys.add(key)
        if key in stepped_back_keys or time_us == previous_times_us.get(key):
            times_us[row] += shift_us
        previous_times_us[key] = time_us


def _parse_uniform_iso(cells: Sequence[str]) -> _WallClockColumns | None:
    """Parse with NumPy, which is ten times faster. Return None unless all cells have the same ISO 8601 format."""
    row_count = len(cells)
    content = ("\n".join(cells) + "\n").encode(errors="replace")
    templates = content.translate(_DIGITS_TO_ZERO)
    match = _ISO_TEMPLATE_PATTERN.match(templates)
    if not match or templates != match[0] * row_count:
        return None
    datetime_length = len(match[1])
    is_date_only = datetime_length == len("0000-00-00")
    offsets_us = np.full(row_count, _NO_OFFSET)
    if match[2]:
        offset_text = cells[0][datetime_length:]
        offset = parse_utc_offset(offset_text)
        if is_date_only or offset is None or content.count(f"{offset_text}\n".encode()) != row_count:
            return None
        offsets_us[:] = int(offset.total_seconds()) * MICROSECONDS_PER_SECOND
    datetime_texts = np.ndarray(row_count, f"S{datetime_length}", content, strides=len(match[0]))
    try:
        # Convert through a list: NumPy's direct cast from bytes can crash on an invalid calendar date.
        wall_times_us = np.array(datetime_texts.tolist(), TIME_DTYPE).view(np.int64)
    except ValueError:
        return None
    return wall_times_us, offsets_us, np.full(row_count, is_date_only)


def _parse_dates_and_times(cells: Sequence[str], zone: tzinfo, date_order: str | None) -> _WallClockColumns | None:
    """Parse each distinct date and time of day once. Return None unless all cells are like `7/21/2026 13:30`."""
    if len(cells) < 2 or max(map(len, cells)) > _MAX_TIMESTAMP_LENGTH:
        return None
    dates, _, times = zip(*map(str.partition, cells, repeat(" ")), strict=True)
    try:
        days_by_date = {text: parse_numeric_date(text, date_order) for text in set(dates)}
        if None in days_by_date.values():
            return None
        codes_by_time = {text: code for code, text in enumerate(set(times))}
        clocks = [parse_time_of_day(text, zone) for text in codes_by_time]
    except InputError:
        return None
    days = np.fromiter(map(days_by_date.__getitem__, dates), np.int64, len(cells))
    codes = np.fromiter(map(codes_by_time.__getitem__, times), np.intp, len(cells))
    times_of_day_us = np.array([time_us or 0 for time_us, _ in clocks], np.int64)
    offsets_us = np.array([_NO_OFFSET if offset_us is None else offset_us for _, offset_us in clocks], np.int64)
    date_only = np.array([time_us is None for time_us, _ in clocks])
    return days * MICROSECONDS_PER_DAY + times_of_day_us[codes], offsets_us[codes], date_only[codes]


def _parse_distinct_cells(
    cells: Sequence[str], zone: tzinfo, date_order: str | None, allow_serial_dates: bool, errors: dict[int, str]
) -> _WallClockColumns:
    """Parse each distinct cell once, and add the rows of invalid cells to `errors`."""
    results_by_cell = {}
    errors_by_cell = {}
    for cell in set(cells):
        try:
            wall_time_us, offset_us, is_date_only = _parse_cell(cell.strip(), zone, date_order, allow_serial_dates)
            results_by_cell[cell] = (wall_time_us, _NO_OFFSET if offset_us is None else offset_us, is_date_only)
        except InputError as error:
            results_by_cell[cell] = (0, 0, False)
            errors_by_cell[cell] = "the value is missing" if is_missing(cell) else f"{quote_cell(cell)} {error}"
    if errors_by_cell:
        errors.update((row, errors_by_cell[cell]) for row, cell in enumerate(cells) if cell in errors_by_cell)
    results = np.array([results_by_cell[cell] for cell in cells], np.int64).reshape(-1, 3)
    return results[:, 0], results[:, 1], results[:, 2].astype(bool)


def _parse_cell(
    text: str, zone: tzinfo, date_order: str | None, allow_serial_dates: bool
) -> tuple[int, int | None, bool]:
    """Extend `parse_datetime_text` to numeric timestamps."""
    if len(text) > _MAX_TIMESTAMP_LENGTH:
        raise InputError(f"exceeds the limit of {_MAX_TIMESTAMP_LENGTH} characters for a timestamp")
    if not _NUMBER_PATTERN.fullmatch(text):
        return parse_datetime_text(text, date_order, zone)
    if match := _COMPACT_DATETIME_PATTERN.fullmatch(text):
        return parse_datetime_text(f"{match[1]} {match[2] or ''}", date_order, zone)
    number = float(text.replace(",", "."))
    if number >= _MIN_UNIX_SECONDS or not allow_serial_dates:
        time_us = number * (1000 if number >= _MIN_UNIX_MILLISECONDS else MICROSECONDS_PER_SECOND)
        return round(max(-1e18, min(1e18, time_us))), 0, False  # Clamped to fit in int64.
    if not 10_000 <= number < 60_000 or text.startswith("0"):
        raise InputError("is a number, but neither Unix seconds nor a spreadsheet serial date")
    return convert_spreadsheet_serial(number), None, text.isdigit()


def _compute_zone_offsets(wall_times_us: np.ndarray, zone: tzinfo) -> tuple[np.ndarray, np.ndarray]:
    """Return the UTC offsets in µs before and after any transition at each wall-clock time.

    Offsets are looked up once per day, and per row only on a day that has a transition.
    """
    days, day_indices = np.unique(wall_times_us // MICROSECONDS_PER_DAY, return_inverse=True)
    day_offsets_us = np.array(
        [
            (_get_zone_offset(start_us, zone, 0), _get_zone_offset(start_us + MICROSECONDS_PER_DAY, zone, 1))
            for start_us in (days * MICROSECONDS_PER_DAY).tolist()
        ]
    )
    offsets_before_us = day_offsets_us[day_indices, 0]
    offsets_after_us = day_offsets_us[day_indices, 1]
    for row in np.flatnonzero(offsets_before_us != offsets_after_us).tolist():
        offsets_before_us[row] = _get_zone_offset(int(wall_times_us[row]), zone, 0)
        offsets_after_us[row] = _get_zone_offset(int(wall_times_us[row]), zone, 1)
    return offsets_before_us, offsets_after_us


@lru_cache(maxsize=4096)
def _get_zone_offset(wall_time_us: int, zone: tzinfo, fold: int) -> int:
    """Return the UTC offset in µs. `fold` is as in `datetime`: 0 before a transition and 1 after it."""
    wall_time = (datetime(1970, 1, 1) + timedelta(microseconds=wall_time_us)).replace(fold=fold)
    offset = zone.utcoffset(wall_time) or timedelta()
    return int(offset.total_seconds()) * MICROSECONDS_PER_SECOND
