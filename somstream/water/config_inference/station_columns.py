"""Infer the columns that identify the station, by scoring each column of labels on its name and on its structure.

A name is worth up to 5, labels that separate rows and recur up to 5, and one position for each label up to 4.
"""

import re
from itertools import takewhile

import numpy as np

from somstream.files.tables.cell_parsing import is_missing
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_names import parse_column_name
from somstream.files.tables.column_roles import ColumnRole, find_role_priority, has_role
from somstream.files.tables.layout_detection import is_data_cell
from somstream.water.config_inference.column_choice import ColumnChoice, ScoredColumn, choose_column
from somstream.water.config_inference.column_contents import format_column, infer_column_content, is_comment_name
from somstream.water.config_inference.row_keys import (
    RowKeys,
    combine_codes,
    compute_group_ranges,
    count_groups,
    is_split_by,
    list_unassigned_columns,
)
from somstream.water.config_inference.time_columns import has_time_of_day_cells
from somstream.water.config_inference.variable_names import count_variable_names, is_water_property
from somstream.water.input.coordinates import read_coordinates

_STATION_NAME_SCORE = 5.0
_PLACE_NAME_SCORE = 3.25
_PLACE_WORDS = "lake|pond|pool|tank|cage|reservoir|river|stream|creek|estuary|bay|water ?body|transect|line"
_INSTRUMENT_PATTERN = r"\b(logger|sensor|device|sonde|instrument|serial)\b"
_SAMPLE_ID_PATTERN = r"\bsample (id|name|label)$|^id$"
# The score of any other name is that of the first pattern that it contains.
_SCORES_BY_NAME_PATTERN = {
    rf"^({_PLACE_WORDS})( ?(name|id))?$": _PLACE_NAME_SCORE,
    r"^id$|profile|cast|batch|sampl|event|activity|record|observer|crew|by\b|person|staff|tide|season|month|day|type"
    r"|method|equipment|gear|lab|project|agency|source|cruise|survey|program|org": -3.0,
    rf"{_INSTRUMENT_PATTERN}|\b(node|id|identifier|code)\b": 0.5,
}
_BOOLEAN_CELLS = {"yes", "no", "true", "false", "y", "n", ""}
_MAX_STATION_EXTENT_DEG = 0.02  # A boat returns to within about a kilometer.
_MAX_UNREPEATED_STATION_COUNT = 20


def select_station_columns(row_keys: RowKeys) -> ColumnChoice:
    """Return the best column, with any other that tells apart places that share one of its labels."""
    table = row_keys.table
    positions = _read_positions(row_keys)
    leading_names = set(takewhile(lambda name: not is_water_property(name), table.column_names))
    candidates = []
    for name in list_unassigned_columns(table, row_keys.columns):
        name_score = _score_name(name)
        if _has_labels(table, name, name_score) and not _is_deployment(row_keys, name):
            codes = row_keys.encode_columns(name)
            if re.search(_SAMPLE_ID_PATTERN, parse_column_name(name).quantity) and is_split_by(codes, row_keys.days):
                name_score = max(name_score, 0.0)  # A laboratory calls its client's station a sample id.
            name_score -= "://" in table.get_cells(name)[0]  # The same station usually has a code too.
            # A table names its station before its measurements, unlike its observers and its weather.
            order_score = 0.5 if name in leading_names else -2.0 + (name_score > 0)
            score = name_score + order_score + _score_labels(row_keys, codes) + _score_positions(positions, codes)
            candidates.append(ScoredColumn(name, score, codes))
    choice = choose_column(row_keys, "station", candidates)
    if choice.columns:
        return _add_qualifying_columns(row_keys, choice, candidates, positions)
    # A survey with no labels has a station at each position, if the times do not tell its samples apart.
    position_names = [*row_keys.columns.get("lat", []), *row_keys.columns.get("lon", [])]
    is_scattered = (compute_group_ranges(positions.real, row_keys.codes) > _MAX_STATION_EXTENT_DEG / 10).mean() > 0.1
    return ColumnChoice(position_names if is_scattered else [], [])


def _score_name(name: str) -> float:
    if (priority := find_role_priority(name, ColumnRole.STATION)) is not None:
        return _STATION_NAME_SCORE - priority / 4
    quantity = parse_column_name(name).quantity
    return next((score for pattern, score in _SCORES_BY_NAME_PATTERN.items() if re.search(pattern, quantity)), 0.0)


def _has_labels(table: TableChunk, column: str, name_score: float) -> bool:
    """Return whether `column` is filled with text that has no other known meaning. Numbers need a name as evidence."""
    cell_counts = table.count_cells(column)
    if name_score >= _PLACE_NAME_SCORE:
        return not all(map(is_missing, cell_counts))
    if cell_counts[""] > len(table) / 20 or has_role(column, ColumnRole.TIME) or has_role(column, ColumnRole.FLAG):
        return False
    if table.is_numeric(column):
        return name_score > 0 and not has_role(column, ColumnRole.VARIABLE)
    data_count = sum(count for cell, count in cell_counts.items() if is_missing(cell) or is_data_cell(cell))
    return not (
        data_count > len(table) / 2
        or set(map(str.lower, cell_counts)) <= _BOOLEAN_CELLS
        or is_comment_name(column)
        or has_time_of_day_cells(table, column)
        or infer_column_content(table, column)
        or count_variable_names(cell_counts) > max(1, len(cell_counts) / 2)
    )


def _is_deployment(row_keys: RowKeys, column: str) -> bool:
    """Return whether `column` names instruments that replace one another in a continuous series."""
    if row_keys.is_survey or not re.search(_INSTRUMENT_PATTERN, parse_column_name(column).quantity):
        return False
    codes = row_keys.encode_columns(column)
    return bool(0 < np.count_nonzero(np.diff(codes)) < count_groups(codes))


def _score_labels(row_keys: RowKeys, codes: np.ndarray) -> float:
    """Score the partition `codes`. Stations are sampled side by side and repeatedly, unlike deployments and samples."""
    label_count = count_groups(codes)
    if label_count <= 1 or (label_count > _MAX_UNREPEATED_STATION_COUNT and not is_split_by(codes, row_keys.times_us)):
        return -1.5
    visit_codes = row_keys.encode_visits(row_keys.station_codes)
    is_revisited = is_split_by(codes, row_keys.days if row_keys.has_daily_visits else row_keys.times_us)
    is_concurrent = is_split_by(visit_codes, codes)
    is_interleaved = np.count_nonzero(np.diff(codes)) >= max(label_count, len(np.unique(row_keys.times_us)) / 10)
    is_survey_label = row_keys.is_survey and (is_concurrent or is_revisited)
    return (
        2 * row_keys.measure_separation(codes)
        + is_revisited * (is_interleaved + 1.5 * is_concurrent)
        + is_survey_label / 2
    )


def _read_positions(row_keys: RowKeys) -> np.ndarray:
    """Return each row's latitude and longitude as a complex number, or NaN."""
    if "lat" not in row_keys.columns:
        return np.full(len(row_keys.rows), np.nan, complex)
    lat, lon = (read_coordinates(row_keys.table, row_keys.columns[axis][0], axis, "NE")[0] for axis in ("lat", "lon"))
    return (lat + 1j * lon)[row_keys.rows]


def _score_positions(positions: np.ndarray, codes: np.ndarray) -> float:
    """Score the partition `codes`. A station has one position, and a position has one station."""
    is_known = np.isfinite(positions)
    position_codes = np.unique(positions[is_known], return_inverse=True)[1]
    if count_groups(position_codes) < 2:
        return 0.0
    if _is_dispersed(positions, codes):
        return -2.0
    if is_split_by(position_codes, codes[is_known]):
        return -1.0
    return 4.0 if _is_dispersed(positions, np.zeros_like(codes)) else 1.0


def _is_dispersed(positions: np.ndarray, codes: np.ndarray) -> bool:
    """Return whether many rows are in groups of `codes` that extend further than one station does."""
    extents_deg = np.hypot(compute_group_ranges(positions.real, codes), compute_group_ranges(positions.imag, codes))
    return bool((extents_deg[codes] > _MAX_STATION_EXTENT_DEG).mean() > 0.5)


def _add_qualifying_columns(
    row_keys: RowKeys, choice: ColumnChoice, candidates: list[ScoredColumn], positions: np.ndarray
) -> ColumnChoice:
    """Add each column that distinguishes places with one label, such as the lake of a station 1, or a river's reach."""
    table = row_keys.table
    names, messages = choice
    for other in sorted(candidates, key=lambda item: -item.score):
        name_score = _score_name(other.name)
        station_codes = row_keys.encode_columns(*names)
        if name_score < 0 or not is_split_by(station_codes, other.codes):
            continue
        codes = combine_codes(other.codes, station_codes)
        new_names = sorted([*names, other.name], key=table.column_names.index)
        is_adjacent = np.ptp([table.column_names.index(name) for name in new_names]) == len(names)
        is_numbered = is_adjacent and all(re.fullmatch(r"\d\d?", cell) for cell in table.count_cells(new_names[-1]))
        is_concurrent = is_split_by(row_keys.encode_visits(station_codes), other.codes)
        has_positions = _is_dispersed(positions, station_codes) and not _is_dispersed(positions, codes)
        if name_score >= _PLACE_NAME_SCORE:
            # A second name of a station often splits the first one, but only where stations were renamed.
            is_qualifier = name_score == _PLACE_NAME_SCORE or is_concurrent or is_numbered or has_positions
        else:
            is_qualifier = is_split_by(codes, row_keys.times_us) and (has_positions or (is_concurrent and is_adjacent))
        if is_qualifier:
            is_sufficient = count_groups(codes) == count_groups(other.codes) > count_groups(station_codes) > 1
            names = [other.name] if is_sufficient and not is_numbered else new_names
            messages = []
        elif is_numbered and new_names[0] == other.name:
            cause = "may tell apart stations that have the same number. If so, add it to columns.station"
            messages = [f"{format_column(table, other.name)} {cause}."]
    return ColumnChoice(names, messages)
