"""Determine a table's date order and time zone before its rows are read."""

import re
from collections.abc import Iterator
from datetime import timezone, tzinfo
from typing import NamedTuple

import numpy as np

from somstream.core.errors import ConfigError
from somstream.files.tables.chunk import TableChunk, infer_date_order
from somstream.files.tables.datetime_text import count_date_orders
from somstream.files.tables.reader import TableReader
from somstream.files.tables.timezones import find_timezone
from somstream.water.config.input import WaterInputConfig
from somstream.water.input.preamble import find_preamble_timezone
from somstream.water.input.section_columns import SectionColumns

_DAY_OR_MONTH_FIRST_PATTERN = re.compile(r"\s*\d\d?[-/]\d")


class TimeFormat(NamedTuple):
    """The arguments of `TableChunk.parse_timestamps` for one table."""

    zone: tzinfo
    date_order: str | None
    use_header_zone: bool


def detect_time_format(
    reader: TableReader, config: WaterInputConfig, key_path: str, warnings: dict[object, str]
) -> TimeFormat:
    """Raise `ConfigError` if the date order is ambiguous. Add to `warnings` if `timezone` contradicts the file."""
    date_order = config.effective_date_order or _detect_date_order(reader, config, key_path)
    zone = config.zone
    if stated_zone := find_preamble_timezone(reader.preamble):
        if "timezone" not in config.model_fields_set:
            zone = find_timezone(stated_zone)
        elif find_timezone(stated_zone) != zone:
            warnings["preamble zone"] = (
                f'{reader.name} states the time zone "{stated_zone}" above its header, but {key_path}.timezone = '
                f'"{config.timezone}" is used. Remove that key to use the zone of each file.'
            )
    return TimeFormat(zone, date_order, not _has_daylight_saving(reader, config, date_order))


def _iter_time_columns(reader: TableReader, config: WaterInputConfig) -> Iterator[tuple[TableChunk, list[str]]]:
    for chunk in reader.iter_chunks():
        if columns := SectionColumns(chunk.header, config.column_layouts).find_columns("time"):
            yield chunk, columns


def _detect_date_order(reader: TableReader, config: WaterInputConfig, key_path: str) -> str | None:
    """Read until a date determines the order of day and month."""
    ambiguous_example = None
    for chunk, time_columns in _iter_time_columns(reader, config):
        if date_order := infer_date_order(chunk, time_columns):
            return date_order
        if ambiguous_example:
            continue
        texts = chunk.get_timestamp_texts(time_columns)
        if count_date_orders(texts)["ambiguous"]:
            row = next(row for row, text in enumerate(texts) if count_date_orders([text])["ambiguous"])
            ambiguous_example = f'{chunk.format_location(row)}: "{texts[row].strip()}"'
        elif texts and not any(map(_DAY_OR_MONTH_FIRST_PATTERN.match, texts)):
            return None
    if ambiguous_example:
        raise ConfigError(
            f'{ambiguous_example} may be month-first or day-first. In [{key_path}], set date_order = "mdy" or "dmy".'
        )
    return None


def _has_daylight_saving(reader: TableReader, config: WaterInputConfig, date_order: str | None) -> bool:
    """Return whether, despite a fixed offset in the header, the clock repeats the hour that `timezone` repeats."""
    if isinstance(config.zone, timezone):
        return False
    for chunk, columns in _iter_time_columns(reader, config):
        if not chunk.find_stated_timezone(columns, config.zone):
            return False
        timestamps = chunk.parse_timestamps(columns, config.zone, date_order, use_header_zone=False)
        steps_us = np.diff(timestamps.times_us)
        is_ambiguous = np.isin(np.arange(len(chunk)), list(timestamps.ambiguous_shifts_us))
        is_within_hour = is_ambiguous[1:] & is_ambiguous[:-1]
        if np.count_nonzero(steps_us <= 0) == 1 and is_within_hour[steps_us <= 0].all():
            return True
    return False
