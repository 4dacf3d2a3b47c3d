"""Find evidence in a table against the way in which its times, positions, depths and stations would be read."""

import re
from collections.abc import Iterator

import numpy as np

from somstream.core.time_units import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR
from somstream.files.tables.cell_parsing import is_missing, quote_cell
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.layout_detection import is_data_cell
from somstream.files.tables.timestamps import ParsedTimestamps
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water.config_inference.row_keys import ColumnsByRole
from somstream.water.config_inference.variable_columns import CandidateColumn
from somstream.water.config_inference.variable_names import find_unread_unit
from somstream.water.input.cell_annotations import parse_annotated_numbers
from somstream.water.input.coordinates import read_coordinates
from somstream.water.input.section_columns import find_unit_column
from somstream.water.input.variable_values import get_column_unit

_AMERICAN_ZONE_PATTERN = re.compile(r"\b(AK|[AECMP])[SD]T\b|America/|(UTC|GMT) ?-0?[3-9]")
_AMERICAN_LONGITUDES = (52, 170)
_HALF_DAY_US = MICROSECONDS_PER_DAY // 2


def iter_contradictions(
    table: TableChunk,
    columns: ColumnsByRole,
    timestamps: ParsedTimestamps,
    candidates: list[CandidateColumn],
    preamble: str,
) -> Iterator[str]:
    """Yield a message with the cause and the setting for each."""
    has_us_units = any(
        normalize_unit(item.unit) in ("degF", "ft") or item.inferred_unit == "degF" for item in candidates
    )
    if _has_twelve_hour_clock(timestamps):
        yield f"{quote_cell(columns['time'][-1])} may be a 12-hour clock with no AM or PM. Add those to the file."
    if "lon" in columns and _has_unsigned_american_longitudes(table, columns, preamble, has_us_units):
        yield (
            f"{quote_cell(columns['lon'][0])} is positive, but the time zone or the units are American. "
            'Set hemispheres to "NW", "NE", "SW" or "SE".'
        )
    for name in columns.get("depth", []):
        unit_word = find_unread_unit(name, "") or ("feet" if has_us_units else "")
        if unit_word and not has_depth_unit(table, columns):
            yield f'{quote_cell(name)} may be in {unit_word}. Set columns.depth_unit to "m", "ft" or another unit.'
    if "station" not in columns and (labels := _find_station_labels(table, candidates, preamble)):
        yield (
            f"The columns may be those of several stations: {', '.join(map(quote_cell, labels[:3]))}. "
            "If so, save one file for each, and set station_from_filename."
        )


def has_depth_unit(table: TableChunk, columns: ColumnsByRole) -> bool:
    """Return whether the table states the unit of its nominal depth, in any place."""
    (name,) = columns["depth"]
    is_stated = "depth_unit" in columns or get_column_unit(table, name) or find_unit_column(table.header, name)
    return bool(is_stated or parse_annotated_numbers(table, name).units)


def _has_twelve_hour_clock(timestamps: ParsedTimestamps) -> bool:
    """Return whether every hour is from 1 to 12, and the clock steps back by nearly 12 hours."""
    times_us = np.delete(timestamps.times_us, list(timestamps.errors))
    hours = times_us % MICROSECONDS_PER_DAY // MICROSECONDS_PER_HOUR
    steps_us = np.diff(times_us)
    is_noon_step = (steps_us > -_HALF_DAY_US) & (steps_us <= MICROSECONDS_PER_HOUR - _HALF_DAY_US) & (hours[:-1] == 12)
    return bool(is_noon_step.any() and ((hours >= 1) & (hours <= 12)).all())


def _has_unsigned_american_longitudes(
    table: TableChunk, columns: ColumnsByRole, preamble: str, has_us_units: bool
) -> bool:
    longitudes = read_coordinates(table, columns["lon"][0], "lon", "NE").degrees
    longitudes = longitudes[np.isfinite(longitudes)]
    if not ((longitudes > _AMERICAN_LONGITUDES[0]) & (longitudes < _AMERICAN_LONGITUDES[1])).all():
        return False
    time_text = " ".join([preamble, *columns["time"], table.get_timestamp_texts(columns["time"])[0]])
    return has_us_units or bool(_AMERICAN_ZONE_PATTERN.search(time_text))


def _find_station_labels(table: TableChunk, candidates: list[CandidateColumn], preamble: str) -> list[str]:
    """Return what distinguishes several columns of one variable, unless it is a layer, a number or an instrument."""
    lines = [re.split("[,;\t]", line) for line in preamble.splitlines()[-4:]]
    rows_above = [[cell.strip(' "') for cell in cells] for cells in lines if len(cells) >= len(table.column_names) / 2]
    columns_by_key: dict[tuple[str, str], list[CandidateColumn]] = {}
    for item in candidates:
        if item.variable and not item.is_long_table and len(item.values):
            columns_by_key.setdefault((item.variable, item.unit), []).append(item)
    for (variable, _), items in columns_by_key.items():
        if variable == "do" and len(items) > 1 and all(item.unexplained_word_count for item in items):
            return [item.source for item in items]
        indices = [table.column_names.index(item.source) for item in items]
        for cells in rows_above:
            labels = [cells[index] for index in indices if index < len(cells) and not is_missing(cells[index])]
            is_serial_number = all(is_data_cell(label) or re.fullmatch(r"\d\d[A-Z]\d{6}", label) for label in labels)
            if len(set(labels)) > 1 and not is_serial_number:
                return labels
    return []
