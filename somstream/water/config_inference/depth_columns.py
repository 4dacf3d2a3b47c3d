"""Infer the column of the nominal sampling depth, unlike the depth of a moored sonde or of the bottom."""

import re
from typing import NamedTuple

import numpy as np

from somstream.core.time_units import MICROSECONDS_PER_HOUR
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_names import find_layer, parse_column_name
from somstream.files.tables.column_roles import ColumnRole, has_role
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water import units
from somstream.water.config_inference.column_choice import MIN_SCORE, ScoredColumn, choose_column
from somstream.water.config_inference.column_contents import format_column, has_numbers
from somstream.water.config_inference.row_keys import (
    RowKeys,
    combine_codes,
    compute_group_ranges,
    is_split_by,
    list_unassigned_columns,
)
from somstream.water.config_inference.variable_names import is_water_property
from somstream.water.input.cell_annotations import parse_annotated_numbers
from somstream.water.input.section_columns import find_flag_column
from somstream.water.input.variable_values import get_column_unit

_OTHER_LENGTH_PATTERN = re.compile(
    r"secchi|dist|elev|wave|(?<!low )tide|stage|width|visib|photic|cline|mix|snow|\bice|transp"
    r"|\b(flag|qc|qf|code|unit|(?!mid)\w*id)\b"
)
_BOTTOM_DEPTH_PATTERN = re.compile(
    r"\b(bottom|total|water depth|station|site|bathy\w*|sounding|floor|lake|channel|stream|river|well|seine|tow|net"
    r"|sediment|column)\b"
)
_SAMPLING_DEPTH_SCORE = 4.0
_PROFILE_SCORE = 4.0
_BOTTOM_DEPTH_SCORE = -2.0
_MIN_LEVEL_GAP_M = 0.35  # More than one foot, which is the coarsest resolution at which tides are logged.
_MIN_BOTTOM_DEPTH_M = 1.5
_MIN_CAST_RANGE_M = 3
_MAX_LEVEL_COUNT = 30


class DepthChoice(NamedTuple):
    """A `ColumnChoice`, and the columns that hold the measured depth of a moored sonde."""

    columns: list[str]
    unresolved_messages: list[str]
    measured_columns: list[str]


def select_depth_column(row_keys: RowKeys) -> DepthChoice:
    """Score each length on its name, and on whether it varies within a cast, as no depth of the bottom does."""
    table = row_keys.table
    names = [name for name in list_unassigned_columns(table, row_keys.columns) if _score_name(table, name) is not None]
    flag_columns = {find_flag_column(table.header, name) for name in names}
    name_scores = {
        name: _score_name(table, name) or 0.0 for name in names if name not in flag_columns and has_numbers(table, name)
    }
    has_layered_rows = len({find_layer(name) for name in table.column_names if is_water_property(name)} - {None}) > 1
    candidates = []
    measured_columns = []
    possible_bottoms = []
    earlier_depths_m: list[np.ndarray] = []
    for name, name_score in sorted(name_scores.items(), key=lambda item: -item[1]):
        depths_m = _read_depths(row_keys, name)
        if any(np.isclose(depths_m, other_m, rtol=0.03, atol=0.05).mean() > 0.5 for other_m in earlier_depths_m):
            continue  # It restates another column: in another unit, or as the other end of a sample's range.
        earlier_depths_m.append(depths_m)
        codes = np.unique(depths_m, return_inverse=True)[1]
        if _is_profile(row_keys, depths_m, is_depth=name_score > 0):
            candidates.append(
                ScoredColumn(name, name_score + _PROFILE_SCORE + row_keys.measure_separation(codes), codes)
            )
        elif name_score == _SAMPLING_DEPTH_SCORE:
            candidates.append(ScoredColumn(name, name_score, codes))
        elif not has_layered_rows and not row_keys.is_survey and not _has_fixed_levels(row_keys, depths_m):
            measured_columns.append(name)
        elif not has_layered_rows:
            if row_keys.is_survey and _is_deep_and_irregular(row_keys, depths_m):
                possible_bottoms.append(name)
            if name not in possible_bottoms or not _is_below_secchi_depth(row_keys, depths_m):
                candidates.append(ScoredColumn(name, name_score, codes))
    columns, messages = choose_column(row_keys, "depth", candidates)
    for name in set(columns).intersection(possible_bottoms):
        messages.append(f"{format_column(table, name)} may be the depth of the bottom. If so, set columns.depth = [].")
    return DepthChoice(columns, messages, measured_columns)


def _score_name(table: TableChunk, name: str) -> float | None:
    """Return the evidence in `name` for a sampling depth, or None if it is no depth."""
    parts = parse_column_name(name)
    unit = normalize_unit(get_column_unit(table, name))
    if _OTHER_LENGTH_PATTERN.search(parts.quantity):
        return None
    if has_role(name, ColumnRole.DEPTH) and parts.statistic != "extreme" and find_layer(name) != "bottom":
        return _SAMPLING_DEPTH_SCORE
    if "depth" in parts.quantity.split():
        if parts.statistic in ("extreme", "spread") or _BOTTOM_DEPTH_PATTERN.search(parts.quantity):
            return _BOTTOM_DEPTH_SCORE
        return MIN_SCORE + (2.0 if parts.quantity == "depth" else 1.0)
    if unit == "dbar":
        return MIN_SCORE
    is_pressure = parts.quantity in ("pressure", "ctd pressure") and not unit  # In dbar.
    return _BOTTOM_DEPTH_SCORE if is_pressure or unit in units.get_allowed_units("sonde_depth") else None


def _read_depths(row_keys: RowKeys, name: str) -> np.ndarray:
    values = parse_annotated_numbers(row_keys.table, name).numbers.values[row_keys.rows]
    return np.abs(values) * units.get_meters_per_unit(get_column_unit(row_keys.table, name))


def _is_profile(row_keys: RowKeys, depths_m: np.ndarray, *, is_depth: bool) -> bool:
    """Return whether `depths_m` change in a way that neither tides nor the servicing of a moored sonde explain."""
    # Several depths share one key.
    is_shared = np.bincount(row_keys.codes) > 1
    has_levels = compute_group_ranges(depths_m, row_keys.codes)[is_shared] > _MIN_LEVEL_GAP_M
    if row_keys.duplicate_count > len(depths_m) / 50 and has_levels.mean() >= 0.5:
        return True
    is_submerged = (depths_m > 0) & (depths_m < 999)
    if not is_depth or is_submerged.sum() < 4:
        return False
    depths_m = depths_m[is_submerged]
    times_us = row_keys.times_us[is_submerged]
    station_codes = row_keys.station_codes[is_submerged]

    # Repeated casts, each within one hour, or nothing but a cast.
    hour_codes = combine_codes(times_us // MICROSECONDS_PER_HOUR, station_codes)
    is_cast = compute_group_ranges(depths_m, hour_codes) > _MIN_CAST_RANGE_M
    if is_cast.mean() > (0.1 if is_cast.sum() >= 3 else 0.6):
        return True

    # Many moves that are faster than any tide.
    intervals_us = np.where(np.diff(station_codes) == 0, np.diff(times_us), np.inf)
    if ((np.abs(np.diff(depths_m)) > _MIN_LEVEL_GAP_M) & (intervals_us <= MICROSECONDS_PER_HOUR / 12)).mean() > 0.3:
        return True

    # A few distinct levels, with frequent moves between them.
    sorted_depths_m = np.sort(depths_m)
    level_starts_m = sorted_depths_m[1:][np.diff(sorted_depths_m) > _MIN_LEVEL_GAP_M]
    levels = np.searchsorted(level_starts_m, depths_m, side="right")
    move_count = ((np.diff(levels) != 0) & (intervals_us <= 2 * MICROSECONDS_PER_HOUR)).sum()
    return bool(move_count >= max(3 * (len(level_starts_m) + 1), len(depths_m) / 20))


def _has_fixed_levels(row_keys: RowKeys, depths_m: np.ndarray) -> bool:
    """Return whether each station repeats one depth, or a few that are far apart, as the sensors of a mooring do."""
    if not (compute_group_ranges(depths_m, row_keys.station_codes) > 0).any():
        return True
    levels_m = np.unique(depths_m[np.isfinite(depths_m)])
    return len(levels_m) <= min(_MAX_LEVEL_COUNT, len(depths_m) / 2) and np.diff(levels_m).min() > _MIN_LEVEL_GAP_M


def _is_deep_and_irregular(row_keys: RowKeys, depths_m: np.ndarray) -> bool:
    """Return whether each visit has one depth, as deep and as varied as soundings are, unlike a sampling protocol's."""
    visit_codes = combine_codes(row_keys.days, row_keys.station_codes)
    if (compute_group_ranges(depths_m, visit_codes) > _MIN_LEVEL_GAP_M).mean() > 0.1:
        return False
    is_revisited = is_split_by(row_keys.station_codes, row_keys.days)
    if is_revisited and not (compute_group_ranges(depths_m, row_keys.station_codes) > 0).any():
        return False  # Each station has a sensor at a fixed depth.
    levels_m, counts = np.unique(depths_m[np.isfinite(depths_m)], return_counts=True)
    is_varied = len(levels_m) > 1 and np.sort(counts)[-2:].sum() <= max(2, 0.8 * counts.sum())
    return bool(is_varied and counts[levels_m > _MIN_BOTTOM_DEPTH_M].sum() > counts.sum() / 2)


def _is_below_secchi_depth(row_keys: RowKeys, depths_m: np.ndarray) -> bool:
    """Return whether a Secchi depth is almost never greater, as for the bottom, and unlike a surface sample."""
    names = [name for name in row_keys.table.column_names if "secchi" in parse_column_name(name).quantity]
    margins_m = depths_m - _read_depths(row_keys, names[0]) if names else np.zeros(0)
    return bool((margins_m >= 0).sum() > 10 * (margins_m < 0).sum())
