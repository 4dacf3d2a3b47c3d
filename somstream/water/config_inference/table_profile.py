"""Infer everything about one table that its config needs. `generator` combines the profiles of several tables."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, timedelta, timezone
from pathlib import Path

import numpy as np

from somstream.core.errors import ConfigError, InputError
from somstream.files.station_positions import StationEntry, is_station_table, read_station_table
from somstream.files.tables.chunk import TableChunk, infer_date_order, measure_date_spans
from somstream.files.tables.column_names import PREAMBLE_PREFIX
from somstream.files.tables.reader import SeveralSheetsError, TableReader, open_table, read_all_rows
from somstream.files.tables.sources import InputPath, expand_archives
from somstream.files.tables.timestamps import ParsedTimestamps
from somstream.water.config_inference.column_contents import format_column
from somstream.water.config_inference.contradictions import has_depth_unit, iter_contradictions
from somstream.water.config_inference.excluded_rows import infer_excluded_rows, remove_excluded_rows
from somstream.water.config_inference.flag_columns import FlagAssignment, assign_flag_columns
from somstream.water.config_inference.key_columns import infer_key_columns
from somstream.water.config_inference.row_keys import ColumnsByRole, RowKeys, list_unassigned_columns
from somstream.water.config_inference.stated_timezones import StatedTimezone, find_stated_timezone
from somstream.water.config_inference.time_columns import infer_time_columns
from somstream.water.config_inference.unexplained_columns import find_unexplained_columns
from somstream.water.config_inference.variable_columns import CandidateColumn, find_candidates
from somstream.water.input.preamble import find_preamble_station

NO_DATE_ORDER_EVIDENCE = "Nothing tells which"

_MAX_SAMPLE_LINES = 200_000
_MIN_SAMPLE_LINES_PER_FILE = 5000


@dataclass
class TableProfile:
    """The inferred structure of one table.

    Attributes
    ----------
    date_order_evidence : str
        The evidence for `date_order` if other orders are valid too, else "".
    has_local_times : bool
        Whether a timestamp has no zone, in its cell or in the header.
    time_example : str
        How a numeric time of day, such as `945`, is read, or "" if the table has none.
    notes : str
        The text above the header and below the rows.
    unexplained_columns : dict
        A message for each column that could change what the readings mean, and that has no key in `columns`.
    """

    file_name: str
    sheet: str | None
    row_count: int
    column_names: list[str]
    columns: ColumnsByRole
    candidates: list[CandidateColumn]
    is_survey: bool
    date_order: str | None
    date_order_evidence: str
    has_local_times: bool
    stated_timezone: StatedTimezone
    notes: str
    contradictions: list[str]
    is_depth_unit_assumed: bool
    has_constant_depth: bool
    excluded_rows: dict[str, list[str]]
    unexplained_columns: dict[str, str]
    has_station: bool
    duplicate_count: int
    time_example: str


@dataclass
class InputProfile:
    """The tables of readings, the stations, and a reason for each other file."""

    tables: list[TableProfile] = field(default_factory=list)
    stations: dict[str, StationEntry] = field(default_factory=dict)
    sheets: list[str] = field(default_factory=list)  # Only those that hold the same table as another sheet.
    skipped_files: list[str] = field(default_factory=list)


def create_input_profile(paths: Sequence[Path]) -> InputProfile:
    """Raise `InputError` for a file that holds neither readings nor stations, unless it is in an archive."""
    profile = InputProfile()
    input_paths = expand_archives(paths)
    line_limit = max(_MIN_SAMPLE_LINES_PER_FILE, 10 * _MAX_SAMPLE_LINES // max(10, len(input_paths)))
    for path in input_paths:
        try:
            for reader in _open_readers(path, profile):
                table = read_all_rows(reader, line_limit=line_limit)
                if len(input_paths) > 1 and is_station_table(table.header) and not _has_repeated_readings(table):
                    profile.stations |= read_station_table(table)
                else:
                    profile.tables.append(_create_table_profile(path.name, reader, table))
        except InputError as error:
            if not isinstance(path, zipfile.Path):
                raise
            profile.skipped_files.append(str(error))
    if not profile.tables:
        raise InputError(f"{paths[0]} holds no table of readings. {' '.join(profile.skipped_files[:3])}".strip())
    return profile


def _open_readers(path: InputPath, profile: InputProfile) -> list[TableReader]:
    try:
        return [open_table(path)]
    except SeveralSheetsError as error:
        profile.sheets += [sheet for sheet in error.sheets if sheet not in profile.sheets]
        return [open_table(path, sheet=sheet) for sheet in error.sheets]


def _has_repeated_readings(table: TableChunk) -> bool:
    """Return whether a table with stations and positions also has timestamps and a known variable."""
    try:
        columns = {"time": infer_time_columns(table)}
    except InputError:
        return False
    timestamps = table.parse_timestamps(columns["time"], UTC, "mdy")
    is_long_table = "variable" in infer_key_columns(table, columns["time"], timestamps).columns
    candidates = find_candidates(table, columns, FlagAssignment({}, []))
    return is_long_table or any(item.variable not in (None, "sonde_depth") for item in candidates)


def _create_table_profile(file_name: str, reader: TableReader, table: TableChunk) -> TableProfile:
    excluded_rows = infer_excluded_rows(table)
    table = remove_excluded_rows(table, excluded_rows)
    time_columns = infer_time_columns(table)
    date_order, date_order_evidence = _select_date_order(table, time_columns)
    timestamps = table.parse_timestamps(time_columns, UTC, date_order)
    # If the default zone has no effect on the result, every timestamp has its own zone.
    shifted_timestamps = table.parse_timestamps(time_columns, timezone(timedelta(hours=1)), date_order)
    columns, key_messages = infer_key_columns(table, time_columns, timestamps)
    if find_preamble_station(reader.preamble) and columns.get("station", [""])[0].startswith(PREAMBLE_PREFIX):
        del columns["station"]  # The reader finds it in each file.
    has_local_times = bool((timestamps.times_us != shifted_timestamps.times_us).any())
    notes = reader.preamble + "".join(reader.notes)
    flags = assign_flag_columns(table, list_unassigned_columns(table, columns), columns.get("value", [""])[0])
    unexplained_columns = find_unexplained_columns(table, columns, timestamps) | {
        name: f"{format_column(table, name)} may hold quality flags. "
        "If so, set flag_column and flag_scheme of its variable."
        for name in flags.unexplained_columns
    }
    candidates = find_candidates(table, columns, flags)
    row_keys = RowKeys(table, columns, timestamps)
    return TableProfile(
        file_name=file_name,
        sheet=reader.source.sheet,
        row_count=len(table),
        column_names=table.column_names,
        columns=columns,
        candidates=candidates,
        is_survey=row_keys.is_survey,
        date_order=date_order,
        date_order_evidence=date_order_evidence,
        has_local_times=has_local_times,
        stated_timezone=find_stated_timezone(table, time_columns, notes) if has_local_times else StatedTimezone(),
        notes=notes,
        contradictions=[*key_messages, *iter_contradictions(table, columns, timestamps, candidates, reader.preamble)],
        is_depth_unit_assumed=bool(columns.get("depth")) and not has_depth_unit(table, columns),
        has_constant_depth=any(len(table.count_cells(name)) == 1 for name in columns.get("depth", [])),
        excluded_rows=excluded_rows,
        unexplained_columns=unexplained_columns,
        has_station="station" in columns or bool(find_preamble_station(reader.preamble)),
        duplicate_count=row_keys.duplicate_count,
        time_example=_format_time_example(table, time_columns, timestamps),
    )


def _select_date_order(table: TableChunk, time_columns: list[str]) -> tuple[str | None, str]:
    """Return the date order, or None if the dates need none, and the evidence for it if it is a guess."""
    spans_us = measure_date_spans(table, time_columns)
    try:
        date_order = infer_date_order(table, time_columns)
    except ConfigError:
        if "ymd" not in spans_us:
            raise
        date_order = None
    if len(spans_us) < 2 or (date_order and date_order == table.get_declared_date_order(time_columns)):
        return date_order or next(iter(spans_us), None), ""
    valid_orders = " and ".join(f'"{order}"' for order in spans_us)
    if len({table.parse_timestamps(time_columns, UTC, order).times_us.tobytes() for order in spans_us}) == 1:
        return None, ""  # As with 05/05/2026.
    if "." in table.get_timestamp_texts(time_columns)[0][:6] and "dmy" in spans_us:
        return "dmy", f"every date is valid as {valid_orders}. Periods usually mean that the day is first"
    shortest_order = min(spans_us, key=spans_us.__getitem__)
    shortest_span_us, next_span_us = sorted(spans_us.values())[:2]
    evidence = "This order gives the shortest time span" if shortest_span_us < next_span_us else NO_DATE_ORDER_EVIDENCE
    return shortest_order, f"every date is valid as {valid_orders}. {evidence}"


def _format_time_example(table: TableChunk, time_columns: list[str], timestamps: ParsedTimestamps) -> str:
    if len(time_columns) in (2, 3) and table.is_numeric(time_columns[1]):
        for row in range(len(table)):
            if row not in timestamps.errors and not timestamps.date_only[row]:
                cells = [table.get_cells(name)[row] for name in time_columns]
                return f"{cells} is {np.datetime64(int(timestamps.times_us[row]), 'us').astype('datetime64[s]')}"
    return ""
