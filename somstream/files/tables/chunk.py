"""Typed column access to a chunk of table rows: names, numbers, coordinates and timestamps."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import compress
from math import isnan

import numpy as np

from somstream.core.errors import ConfigError, InputError, format_suggestions
from somstream.core.pipeline import RejectedInput
from somstream.core.table import TIME_DTYPE
from somstream.core.time_units import MICROSECONDS_PER_HOUR
from somstream.files.tables.cell_parsing import (
    ParsedNumbers,
    clean_name,
    clean_names,
    find_ambiguous_decimals,
    infer_decimal_separator,
    is_missing,
    parse_degrees,
    parse_numbers,
    quote_cell,
)
from somstream.files.tables.column_names import find_timezone_text
from somstream.files.tables.column_vocabulary import translate_column_name
from somstream.files.tables.datetime_text import count_date_orders
from somstream.files.tables.layout_detection import TableHeader
from somstream.files.tables.timestamps import ParsedTimestamps, parse_timestamps
from somstream.files.tables.timezones import abbreviate_zone_names, resolve_stated_timezone

# How the translated names of year, month and day columns start.
_DATE_PART_PREFIXES = ("y|j|an", "m", "d|t")
_INTEGER_TIME_PATTERN = re.compile(r" *(\d{1,6})(?:\.0)? *", re.ASCII)
_DATE_FORMAT_PATTERN = re.compile(
    r"\b(y|mm?|dd?)(?:y*|on(?:th)?|ay)[-/.]?(m|d)(?:[md]?|on(?:th)?|ay)[-/.]?(y[yre]|d|aa|jj)"
)
# Databases add midnight to a date whose time of day is in another column.
_MIDNIGHT_PATTERN = re.compile(r"[ T](0?0:00(:00(\.0+)?)?|12:00(:00)? AM)$")
_COMPACT_DATE_PATTERN = re.compile(r"^(\d\d?)(\d\d)(\d\d)$", re.ASCII)  # 071425, under a header like MMDDYY
_TIME_FIRST_PATTERN = re.compile(r"^ *(\d\d?:[\d:]+)[ _]+(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}) *$", re.ASCII)
_SHORT_DATE_PATTERN = re.compile(r"\s*\d\d?[-/.] ?\d\d?[-/.] ?\d{2,4}", re.ASCII)
_EPOCH_PATTERN = re.compile(
    r"(?i)(?P<unit>day|hour|minute|second)s?[ _]since[ _](?P<date>\d{4}-\d\d?-\d\d?)(?:[ T](?P<time>\d\d?:[\d:]+))?"
)
_SECONDS_PER_UNIT = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_FORMAT_SAMPLE_SIZE = 20
_MAX_SAME_NIGHT_GAP_US = 6 * MICROSECONDS_PER_HOUR
_MIN_DATE_ORDER_MAJORITY_RATIO = 20


@dataclass
class TableChunk:
    """Consecutive rows that share one header.

    Methods match column names as `TableHeader.find_column` does. The `parse_` methods return the errors of invalid
    cells by row index, and the `require_` methods raise the first one.

    Attributes
    ----------
    source : str
        The file and sheet, for messages.
    line_numbers : ndarray of shape (row_count,)
        The first line of each row in the file.
    row_texts : list of str
        The text of each row in the file. It is empty in the chunk of a whole table.
    cells : callable
        Returns the cells of the column with exactly the given name.
    decimal : str or None
        The decimal separator, if it is configured or was detected.
    has_semicolons : bool
        Whether the delimiter is a semicolon.
    rejected_rows : list of RejectedInput
        The lines that do not match the header.
    max_integer_times : dict
        The largest integer time of day so far, by column. All chunks of a table share it, because one chunk may hold
        only the minutes after midnight.
    """

    source: str
    header: TableHeader
    line_numbers: np.ndarray
    row_texts: list[str]
    cells: Callable[[str], list[str]]
    decimal: str | None
    has_semicolons: bool
    rejected_rows: list[RejectedInput]
    max_integer_times: dict[str, int] = field(default_factory=dict)
    _cell_counts: dict[str, Counter[str]] = field(default_factory=dict, init=False)
    _is_numeric: dict[str, bool] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.line_numbers)

    @property
    def column_names(self) -> list[str]:
        return self.header.names

    def format_location(self, row: int) -> str:
        return f"{self.source}, line {self.line_numbers[row]}"

    def select_rows(self, row_mask: np.ndarray) -> "TableChunk":
        is_selected = row_mask.tolist()
        return replace(
            self,
            line_numbers=self.line_numbers[row_mask],
            row_texts=list(compress(self.row_texts, is_selected)),
            cells=lambda name: list(compress(self.cells(name), is_selected)),
        )

    def find_column(self, name: str) -> str | None:
        return self.header.find_column(name)

    def require_column(self, name: str) -> str:
        column = self.find_column(name)
        if column is None:
            raise ConfigError(f'no column "{name}" in {self.source}.{format_suggestions(name, self.column_names)}')
        return column

    def get_unit(self, name: str) -> str:
        return self.header.get_unit(self.require_column(name))

    def get_cells(self, name: str) -> list[str]:
        return self.cells(self.require_column(name))

    def count_cells(self, name: str) -> Counter[str]:
        """Return how often each distinct cell occurs. The result is cached, and must not be modified."""
        if name not in self._cell_counts:
            self._cell_counts[name] = Counter(self.get_cells(name))
        return self._cell_counts[name]

    def get_names(self, *columns: str) -> np.ndarray:
        """Return stations or labels in their canonical spelling. Several columns are joined with a space."""
        if len(columns) == 1:
            return clean_names(self.get_cells(columns[0]))
        return clean_names([" ".join(parts) for parts in zip(*map(self.get_names, columns), strict=True)])

    def is_numeric(self, name: str) -> bool:
        if name not in self._is_numeric:
            self._is_numeric[name] = self.parse_numbers(name).is_mostly_numeric
        return self._is_numeric[name]

    def parse_numbers(self, name: str) -> ParsedNumbers:
        """Parse a numeric column. If the table's decimal separator is unknown, infer it from this column."""
        cells = self.get_cells(name)
        numbers = parse_numbers(cells, self.decimal)
        if self.decimal is None and (numbers.errors or self.has_semicolons):
            if decimal := infer_decimal_separator(cells):
                return parse_numbers(cells, decimal)
            # Spreadsheets delimit with semicolons in locales whose decimal separator is the comma.
            if self.has_semicolons:
                if not any("." in cell for cell in cells):
                    return parse_numbers(cells, ",")
                numbers.errors.update(find_ambiguous_decimals(cells))
        return numbers

    def require_numbers(self, name: str) -> np.ndarray:
        """Return a numeric column. A missing value is NaN, and a non-detect is its detection limit."""
        numbers = self.parse_numbers(name)
        self._raise_first_error(numbers.errors, name)
        return numbers.values

    def parse_degrees(self, name: str, axis: str) -> ParsedNumbers:
        """Parse coordinates, which may have hemispheres, minutes and seconds. `axis` is "lat" or "lon"."""
        numbers = self.parse_numbers(name)
        if not numbers.errors:
            return numbers
        cells = self.get_cells(name)
        degrees_by_cell = {cell: parse_degrees(cell, axis) for cell in {cells[row] for row in numbers.errors}}
        errors = {}
        for row in numbers.errors:
            degrees = degrees_by_cell[cells[row]]
            numbers.values[row] = degrees
            if isnan(degrees):
                errors[row] = InputError(f'{quote_cell(cells[row])} is not a position like "-41.5" or "41°30.0\'S"')
        return numbers._replace(errors=errors)

    def require_degrees(self, name: str, axis: str) -> np.ndarray:
        numbers = self.parse_degrees(name, axis)
        self._raise_first_error(numbers.errors, name)
        return numbers.values

    def get_timestamp_texts(self, columns: Sequence[str]) -> list[str]:
        """Return one text per row, joined from date, time and zone columns, or from year, month, day and so on."""
        parts = [self.get_cells(column) for column in columns]
        first_cells = parts[0][:_FORMAT_SAMPLE_SIZE]
        if self.get_declared_date_order(columns) and any(map(_COMPACT_DATE_PATTERN.fullmatch, first_cells)):
            parts[0] = [_COMPACT_DATE_PATTERN.sub(r"\1/\2/\3", cell) for cell in parts[0]]
        if match := _EPOCH_PATTERN.search(f"{columns[0]} {self.header.get_unit_cell(self.require_column(columns[0]))}"):
            parts[0] = _format_elapsed_times(self.parse_numbers(columns[0]).values, match)
        if any(map(_TIME_FIRST_PATTERN.fullmatch, first_cells)):
            parts[0] = [_TIME_FIRST_PATTERN.sub(r"\2 \1", cell) for cell in parts[0]]
        if len(parts) == 1:
            return parts[0]
        if is_timezone_name(columns[-1]):  # An offset in hours may have lost its plus sign.
            parts[-1] = [f"+{cell}" if cell[:1].isdigit() else cell for cell in parts[-1]]
        if is_day_of_year_name(columns[1]):
            parts[:2] = [list(map(_format_day_of_year, *parts[:2]))]
            return self._join_date_and_time(columns[1:], parts)
        has_split_date = len(parts) >= 3 and any(
            re.fullmatch(r"\w{1,4}", clean_name(cell)) for cell in parts[0][:_FORMAT_SAMPLE_SIZE]
        )
        if not has_split_date:
            return self._join_date_and_time(columns, parts)
        if len(parts) == 4:
            parts[3] = self._format_integer_times(columns[3], parts[3])
        date_parts = [parts[index] for index in _find_date_part_indices(columns)]
        rows = (list(map(clean_name, cells)) for cells in zip(*date_parts, *parts[3:], strict=True))
        return [_join_time_parts("-".join(cells[:3]), cells[3:]) for cells in rows]

    def get_declared_date_order(self, columns: Sequence[str]) -> str | None:
        """Return the date order that a header like `Date (MM/DD/YYYY)` declares."""
        match = _DATE_FORMAT_PATTERN.search(f"{columns[0]} {self.get_unit(columns[0])}".lower())
        if not match:
            return None
        date_order = re.sub("[aj]", "y", "".join(part[0] for part in match.groups()))
        return date_order if date_order in ("mdy", "dmy", "ymd") else None

    def find_stated_timezone(self, columns: Sequence[str], local_zone: tzinfo) -> tzinfo | None:
        """Return the zone in the header of the time `columns`, as in `time (UTC)` or `Date-Time (PDT)`."""
        for column in map(self.require_column, columns):
            if is_timezone_name(column):  # `UTC offset` does not say that the times are in UTC.
                continue
            if text := find_timezone_text(f"{column} {self.header.get_unit_cell(column)}"):
                return resolve_stated_timezone(text, local_zone)
        return None

    def parse_timestamps(
        self, columns: Sequence[str], zone: tzinfo, date_order: str | None, *, use_header_zone: bool = True
    ) -> ParsedTimestamps:
        """Parse the timestamps in `columns`. With `use_header_zone`, a zone in the header overrides `zone`."""
        if use_header_zone:
            zone = self.find_stated_timezone(columns, zone) or zone
        timestamps = parse_timestamps(self.get_timestamp_texts(columns), zone, date_order, allow_serial_dates=True)
        # Spreadsheets omit the 00:00 of midnight. A date next to a timestamp of the same night means midnight.
        if timestamps.date_only.any() and len(columns) == 1:
            is_same_night = np.abs(np.diff(timestamps.times_us)) <= _MAX_SAME_NIGHT_GAP_US
            has_time_of_day = ~timestamps.date_only
            timestamps.date_only[1:] &= ~(is_same_night & has_time_of_day[:-1])
            timestamps.date_only[:-1] &= ~(is_same_night & has_time_of_day[1:])
        return timestamps

    def require_times(self, columns: Sequence[str], zone: tzinfo = UTC, date_order: str | None = None) -> np.ndarray:
        """Return the timestamps in `columns` as datetime64 in UTC."""
        date_order = date_order or infer_date_order(self, columns)
        timestamps = self.parse_timestamps(columns, zone, date_order)
        self._raise_first_error(timestamps.errors, columns[0])
        return timestamps.times_us.view(TIME_DTYPE)

    def _join_date_and_time(self, columns: Sequence[str], parts: list[list[str]]) -> list[str]:
        """Join dates with a time of day or with hours, minutes and seconds, and with a zone."""
        dates, *other_parts = parts
        if len(other_parts) > 1 and any(clean_name(cell).isdigit() for cell in other_parts[1][:_FORMAT_SAMPLE_SIZE]):
            return [_join_time_parts(date, list(map(clean_name, cells))) for date, *cells in zip(*parts, strict=True)]
        if other_parts:
            times = other_parts[0] = self._format_integer_times(columns[1], other_parts[0])
            if ":" in "".join(dates[:_FORMAT_SAMPLE_SIZE]):
                dates = [
                    _MIDNIGHT_PATTERN.sub("", date) if time.strip()[:1].isdigit() else date
                    for date, time in zip(dates, times, strict=True)
                ]
        return list(map(" ".join, zip(dates, *other_parts, strict=True)))

    def _format_integer_times(self, column: str, cells: list[str]) -> list[str]:
        """Convert integer times of day, which have lost their leading zeros, to `hh:mm` or `hh:mm:ss`.

        `15` is 00:15 in a column that also has `945`, and otherwise 15:00.
        """
        if ":" in "".join(cells[:_FORMAT_SAMPLE_SIZE]):
            return cells
        digits_by_cell = {cell: match[1] for cell in set(cells) if (match := _INTEGER_TIME_PATTERN.fullmatch(cell))}
        max_time = self.max_integer_times.get(column, 0)
        for digits in digits_by_cell.values():
            is_fill_value = len(digits) >= 3 and set(digits) == {"9"}
            if not is_fill_value:
                max_time = max(max_time, int(digits), 10 ** (len(digits) - 1))  # A leading zero also shows the width.
        self.max_integer_times[column] = max_time

        if max_time <= 24:
            digit_count = 2
        elif max_time < 10_000:
            digit_count = 4
        else:
            digit_count = 6
        times_by_cell = {
            cell: ":".join(re.findall("..?", digits.zfill(digit_count).ljust(4, "0")))
            for cell, digits in digits_by_cell.items()
        }
        return [times_by_cell.get(cell, cell) for cell in cells]

    def _raise_first_error(self, errors: Mapping[int, InputError | str], column: str) -> None:
        if errors:
            row = min(errors)
            remainder = f" {len(errors) - 1} more cells are invalid." if len(errors) > 1 else ""
            raise InputError(f"{self.format_location(row)}, column {quote_cell(column)}: {errors[row]}.{remainder}")


def infer_date_order(chunk: TableChunk, columns: Sequence[str]) -> str | None:
    """Return the order that dates like 13/01/2026, or else the header, determine. Rare exceptions are tolerated."""
    declared_order = chunk.get_declared_date_order(columns)
    if declared_order == "ymd" and "ymd" in measure_date_spans(chunk, columns):
        return declared_order
    order_counts = count_date_orders(chunk.get_timestamp_texts(columns))
    minority_count, majority_count = sorted((order_counts["mdy"], order_counts["dmy"]))
    if minority_count * _MIN_DATE_ORDER_MAJORITY_RATIO > majority_count:
        raise ConfigError(f'{chunk.source} has both day-first and month-first dates. Set date_order = "mdy" or "dmy".')
    if not majority_count:
        return declared_order
    date_order = "mdy" if order_counts["mdy"] == majority_count else "dmy"
    spans_us = {} if declared_order else measure_date_spans(chunk, columns)
    if "ymd" in spans_us and spans_us["ymd"] < spans_us.get(date_order, 0):
        raise ConfigError(f'{chunk.source} may have two-digit years first. Set date_order = "ymd" or "{date_order}".')
    return date_order


def measure_date_spans(chunk: TableChunk, columns: Sequence[str]) -> dict[str, int]:
    """Return the time span in µs under each date order that gives the most valid dates like `01/02/03`."""
    dates = {match[0] for text in set(chunk.get_timestamp_texts(columns)) if (match := _SHORT_DATE_PATTERN.match(text))}
    has_short_years = all(len(re.findall(r"\d+", date)[-1]) <= 2 for date in dates)
    times_by_order = {}
    for date_order in ("mdy", "dmy", "ymd") if has_short_years else ("mdy", "dmy"):
        timestamps = parse_timestamps(list(dates), UTC, date_order)
        times_by_order[date_order] = np.delete(timestamps.times_us, list(timestamps.errors))
    max_count = max(map(len, times_by_order.values()))
    return {order: int(np.ptp(times)) for order, times in times_by_order.items() if 0 < len(times) == max_count}


def _find_date_part_indices(columns: Sequence[str]) -> list[int]:
    """Return the indices of year, month and day among the first three `columns`: by name, or else in that order."""
    indices = [
        next((index for index in range(3) if re.match(prefix, translate_column_name(columns[index]))), -1)
        for prefix in _DATE_PART_PREFIXES
    ]
    return indices if set(indices) == {0, 1, 2} else [0, 1, 2]


def is_day_of_year_name(column: str) -> bool:
    return bool(
        re.fullmatch(
            "doy|day ?of ?year|julian( ?day)?|j ?day|day ?(num|number)|year ?day", translate_column_name(column)
        )
    )


def is_timezone_name(column: str) -> bool:
    """Return whether `column` holds zones or offsets, unlike `Local Time (Eastern Time Zone)`, which names one."""
    words = translate_column_name(abbreviate_zone_names(column))
    return bool(re.search(r"(time ?|^)zone|\btz\b|(utc|gmt|time) ?offset|offset.*(utc|gmt)", words))


def _format_elapsed_times(counts: np.ndarray, epoch_match: re.Match[str]) -> list[str]:
    """Return ISO 8601 texts for `counts` in a unit like `days since 1950-01-01`. An invalid count gives ""."""
    epoch_us = parse_timestamps([f"{epoch_match['date']} {epoch_match['time'] or ''}"], UTC)
    seconds = np.rint(counts * _SECONDS_PER_UNIT[epoch_match["unit"].lower()])
    seconds[(np.abs(seconds) > 1e11) | bool(epoch_us.errors)] = np.nan
    times = epoch_us.times_us.view(TIME_DTYPE) + seconds.astype("timedelta64[s]")
    return ["" if text == "NaT" else f"{text}Z" for text in np.datetime_as_string(times, "s").tolist()]


def _format_day_of_year(year: str, day: str) -> str:
    """Return the date of `day`, which counts from 1, or else the cells, which are then reported as invalid."""
    whole_day, _, fraction = clean_name(day).partition(".")
    with suppress(ValueError):
        start = datetime.strptime(f"{clean_name(year)} {whole_day}", "%Y %j")
        return str(start + timedelta(seconds=round(float(f"0.{fraction}") * 86_400)) if fraction else start.date())
    return f"{year} day {day}"


def _join_time_parts(date: str, parts: list[str]) -> str:
    """Join `date` with any further parts, such as hour, minute and zone."""
    time_parts = [part.zfill(2) for part in parts if part.isdigit()]
    if len(time_parts) == 1 and len(time_parts[0]) == 2:
        time_parts.append("00")
    text_parts = [part for part in parts if not part.isdigit() and not is_missing(part)]
    return " ".join([date, ":".join(time_parts), *text_parts])
