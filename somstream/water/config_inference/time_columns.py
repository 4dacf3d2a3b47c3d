"""Infer which columns of a table hold the timestamp, from their names and their cells."""

import re
from collections.abc import Sequence
from datetime import UTC, timedelta, timezone

import numpy as np

from somstream.core.errors import InputError
from somstream.core.time_units import MICROSECONDS_PER_DAY
from somstream.files.tables.cell_parsing import is_missing
from somstream.files.tables.chunk import TableChunk, is_day_of_year_name
from somstream.files.tables.column_names import PREAMBLE_PREFIX, find_timezone_text
from somstream.files.tables.column_vocabulary import translate_column_name
from somstream.files.tables.timestamps import ParsedTimestamps, parse_timestamps
from somstream.files.tables.timezones import parse_utc_offset
from somstream.water.config_inference.column_contents import (
    ColumnContent,
    format_column,
    has_timezones,
    infer_column_content,
)

_MAX_SAMPLE_CELLS = 200
_MAX_COLUMNS_AFTER_DATE = 4  # The time of day is expected among these.

_DATE_NAME_PATTERN = re.compile(r"time|date|since|\b(dt|ts|tm)\b")
# These dates are about the record, not about the sample.
_OTHER_DATE_NAME_PATTERN = re.compile(r"\b(analy|modif|updat|creat|prep|receiv|upload|retriev|deploy|calib|end\b)")
_TIME_OF_DAY_NAME_PATTERN = re.compile(
    r"((sampl|collect|obs)\w* |start |local )*(time|hour|hr|hh|hhmm)"
    r"( (utc|gmt|local|\w\w?[sd]t|hh.*|24.*|(of|de) .*|collected|sampled|start|sample))*"
)
_TIME_OF_DAY_CELL_PATTERN = re.compile(r"(\S*(1899|1900)\S*[ T])?\d\d?(:\d\d.*| ?[hH] ?(\d\d)?| ?[aApP][mM])")
# The first `MM` column is the month, and a second one is the minute.
_DATE_PART_NAME_PATTERNS = ("year4?|yr|yy|yyyy", "month|mon?|mm", "day|dy|dd|tag")
_TIME_PART_NAME_PATTERNS = ("hour|hr|hh|time|stunde", "minute|min|mn|mm", "second|sec|ss")


def infer_time_columns(table: TableChunk) -> list[str]:
    """Return the best date column with its time-of-day and zone columns, or the year, month and day columns."""
    candidates = [columns for name in table.column_names if (columns := _complete_date_column(table, name))]
    candidates += filter(None, [_find_date_part_columns(table)])
    if len(candidates) > 1:
        return _select_time_columns(table, candidates)
    if candidates:
        return candidates[0]
    for name in table.column_names:
        if re.search("(?i)date|^month$", name) and _sample_cells(table, name):
            raise InputError(f"{table.source}: {format_column(table, name)} has an unknown format. Write 2026-07-01.")
    raise InputError(f"{table.source} has no date or time column, so it holds no readings. Choose another file.")


def has_time_of_day_cells(table: TableChunk, column: str) -> bool:
    """Return whether most cells can only be times of day, such as `9:45` or `9h45`, but not `945`."""
    cells = _sample_cells(table, column)
    return sum(_TIME_OF_DAY_CELL_PATTERN.fullmatch(cell.strip()) is not None for cell in cells) > len(cells) / 2


def _select_time_columns(table: TableChunk, candidates: list[list[str]]) -> list[str]:
    """Choose the sample's day by name and coverage. Of the candidates that agree with it, return the most precise."""
    times_us = [_read_times(table, columns) for columns in candidates]

    def rank_day(index: int) -> tuple[bool, ...]:
        name, *other_names = candidates[index]
        return (
            np.isfinite(times_us[index]).mean() > 0.5,
            not name.startswith(PREAMBLE_PREFIX),
            not _is_other_date(name),
            bool(other_names or _DATE_NAME_PATTERN.search(translate_column_name(name))),
        )

    def rank_precision(index: int) -> tuple[bool, ...]:
        name = candidates[index][0]
        return (
            (np.abs(times_us[index] - times_us[best]) <= 2 * MICROSECONDS_PER_DAY).sum() >= 0.9 * dated_count,
            rank_day(index)[:3] == rank_day(best)[:3],
            np.isfinite(times_us[index]).sum() >= dated_count,
            (times_us[index] % MICROSECONDS_PER_DAY > 0).any(),
            _is_zoned_datetime(table, name),
            index == best,
        )

    best = max(range(len(candidates)), key=rank_day)
    dated_count = np.isfinite(times_us[best]).sum()
    return candidates[max(range(len(candidates)), key=rank_precision)]


def _read_times(table: TableChunk, columns: list[str]) -> np.ndarray:
    """Return each row's time in microseconds, or NaN, in the date order with the fewest errors."""
    attempts = (table.parse_timestamps(columns, UTC, order) for order in ("mdy", "dmy"))
    timestamps = min(attempts, key=lambda attempt: len(attempt.errors))
    times_us = timestamps.times_us.astype(float)
    times_us[list(timestamps.errors)] = np.nan
    return times_us


def _complete_date_column(table: TableChunk, column: str) -> list[str]:
    """Return `column` with its time-of-day and zone columns, or an empty list if it holds no dates."""
    cells = _sample_cells(table, column)
    is_named = _DATE_NAME_PATTERN.search(translate_column_name(column))
    if not cells or (not is_named and table.is_numeric(column) and not _has_compact_dates(cells)):
        return []
    cells = _sample_texts(table.get_timestamp_texts([column]))
    for date_order in ("mdy", "dmy"):
        timestamps = parse_timestamps(cells, UTC, date_order, allow_serial_dates=True)
        if len(timestamps.errors) < len(cells) / 2:
            clock_columns = _find_clock_columns(table, column, timestamps, date_order)
            return [column, *clock_columns, *_find_zone_columns(table, column)]
    return []


def _find_clock_columns(table: TableChunk, date_column: str, dates: ParsedTimestamps, date_order: str) -> list[str]:
    """Return the columns that complete `dates`: a time of day, or hours, minutes and seconds, and AM or PM."""
    meridiem_columns = [
        name for name in table.column_names if infer_column_content(table, name) is ColumnContent.MERIDIEM
    ]
    if not dates.date_only.any() and (dates.times_us % MICROSECONDS_PER_DAY).any():
        return meridiem_columns[:1] if _has_only_morning_times(table, date_column) else []
    columns = _find_time_of_day_columns(table, date_column, date_order)[:1]
    if not columns:
        return []
    if table.is_numeric(columns[0]) and re.fullmatch(_TIME_PART_NAME_PATTERNS[0], translate_column_name(columns[0])):
        columns += _find_part_columns(table, _TIME_PART_NAME_PATTERNS[1:], [date_column, *columns])
    return columns + (meridiem_columns[:1] if _has_only_morning_times(table, columns[0]) else [])


def _has_only_morning_times(table: TableChunk, column: str) -> bool:
    """Return whether no cell has an hour above 12, or an AM or PM of its own."""
    return not any(re.search(r"(?i)(^|[ T])(1[3-9]|2\d):|[ap]m", cell) for cell in table.count_cells(column))


def _find_zone_columns(table: TableChunk, date_column: str) -> list[str]:
    """Return the nearest column of offsets or abbreviations, unless the header of `date_column` states a zone."""
    if find_timezone_text(date_column) or _has_zoned_cells(table, date_column):
        return []
    return [name for name in _sort_by_distance(table, date_column) if _is_timezone_column(table, name)][:1]


def _has_zoned_cells(table: TableChunk, column: str) -> bool:
    cells = _sample_texts(table.get_timestamp_texts([column]))
    times_us = [parse_timestamps(cells, zone, "mdy").times_us for zone in (UTC, timezone(timedelta(hours=1)))]
    return bool(times_us[0].any() and (times_us[0] == times_us[1]).all() and not re.match(r"\d{5}\b", cells[0]))


def _sort_by_distance(table: TableChunk, column: str) -> list[str]:
    """Return the columns after `column`, and then those before it, each with the nearest first."""
    index = table.column_names.index(column)
    return [*table.column_names[index + 1 :], *reversed(table.column_names[:index])]


def _has_compact_dates(cells: list[str]) -> bool:
    return all(re.fullmatch(r"(19[5-9]|20[0-4])\d(0[1-9]|1[0-2])[0-3]\d", cell) for cell in cells)


def _is_other_date(column: str) -> bool:
    return bool(_OTHER_DATE_NAME_PATTERN.search(translate_column_name(column)))


def _is_zoned_datetime(table: TableChunk, column: str) -> bool:
    """Return whether a column has dates and times of day, with a zone in its header or in its cells."""
    has_datetimes = any(re.search(r"\d[ T]\d\d?:\d\d", cell) for cell in _sample_cells(table, column))
    header_text = f"{column} {table.header.get_unit_cell(column)}"
    return has_datetimes and (find_timezone_text(header_text) is not None or _has_zoned_cells(table, column))


def _find_date_part_columns(table: TableChunk) -> list[str]:
    """Return the year, month and day columns and any time parts, or an empty list if a date part is missing."""
    columns = _find_part_columns(table, _DATE_PART_NAME_PATTERNS, [])
    if len(columns) < len(_DATE_PART_NAME_PATTERNS):
        columns = columns[:1] + list(filter(is_day_of_year_name, table.column_names))[:1]
        if len(columns) < 2:
            return []
    return columns + _find_part_columns(table, _TIME_PART_NAME_PATTERNS, columns)


def _get_part_name(column: str) -> str:
    return re.sub(
        r"^(sample|sampling|start|utc|gmt) | (utc|gmt|local|\w\w?[sd]t|\d)$", "", translate_column_name(column)
    )


def _find_part_columns(table: TableChunk, patterns: Sequence[str], used_columns: list[str]) -> list[str]:
    """Return a column for each of `patterns`, up to the first that has none."""
    columns: list[str] = []
    for pattern in patterns:
        names = (name for name in table.column_names if name not in (*used_columns, *columns))
        column = next((name for name in names if re.fullmatch(pattern, _get_part_name(name))), None)
        if column is None:
            break
        columns.append(column)
    return columns


def _find_time_of_day_columns(table: TableChunk, date_column: str, date_order: str) -> list[str]:
    """Cells like `945` or `9.45` count as times of day only if the column's name indicates a time."""

    def has_valid_times(column: str) -> bool:
        timestamps = table.parse_timestamps([date_column, column], UTC, date_order)
        valid_count = len(table) - len(timestamps.errors) - timestamps.date_only.sum()
        return valid_count > len(timestamps.errors)

    names = _sort_by_distance(table, date_column)
    names = [name for name in names if not _is_other_date(name) or _is_other_date(date_column)]
    clock_columns = [name for name in names if has_time_of_day_cells(table, name)]
    adjacent_names = [*names[:_MAX_COLUMNS_AFTER_DATE], table.column_names[table.column_names.index(date_column) - 1]]
    if columns := [name for name in adjacent_names if name in clock_columns]:
        return columns
    matches = {name: _TIME_OF_DAY_NAME_PATTERN.match(translate_column_name(name)) for name in names}
    return [
        name
        for name, match in matches.items()
        if match and (name in clock_columns or match[0] == match.string) and has_valid_times(name)
    ]


def _is_timezone_column(table: TableChunk, column: str) -> bool:
    if not has_timezones(table, column):
        return False
    cells = (f"+{cell}" if cell[0].isdigit() else cell for cell in _sample_cells(table, column))
    return any(parse_utc_offset(cell) is not None for cell in cells)


def _sample_cells(table: TableChunk, column: str) -> list[str]:
    return _sample_texts(table.get_cells(column))


def _sample_texts(cells: list[str]) -> list[str]:
    """Return evenly spaced `cells`, without missing values."""
    step = len(cells) // _MAX_SAMPLE_CELLS + 1
    return [cell for cell in cells[::step] if not is_missing(cell)]
