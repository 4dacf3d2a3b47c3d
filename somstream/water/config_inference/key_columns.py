"""Infer the `columns` section: position, long-table, station, depth and replicate columns, in that order."""

import re
from typing import NamedTuple

import numpy as np

from somstream.files.tables.cell_parsing import is_missing
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_names import LAYERS
from somstream.files.tables.column_roles import ColumnRole, find_columns_with_role, infer_column_role
from somstream.files.tables.column_vocabulary import translate_column_name
from somstream.files.tables.timestamps import ParsedTimestamps
from somstream.water.config_inference.column_contents import ColumnContent, has_numbers, infer_column_content
from somstream.water.config_inference.depth_columns import select_depth_column
from somstream.water.config_inference.row_keys import ColumnsByRole, RowKeys, list_unassigned_columns
from somstream.water.config_inference.station_columns import select_station_columns
from somstream.water.config_inference.variable_names import count_variable_names, match_variable_name
from somstream.water.flag_schemes import parse_phrase
from somstream.water.input.coordinates import read_coordinates

# The keys of `columns` after `time`, in the order in which they are written.
_ROLES_BY_KEY = {
    "station": ColumnRole.STATION,
    "lat": ColumnRole.LATITUDE,
    "lon": ColumnRole.LONGITUDE,
    "depth": ColumnRole.DEPTH,
    "depth_unit": ColumnRole.DEPTH_UNIT,
    "replicate": ColumnRole.REPLICATE,
    "sample_type": ColumnRole.SAMPLE_TYPE,
    "variable": ColumnRole.VARIABLE,
    "value": ColumnRole.VALUE,
    "unit": ColumnRole.UNIT,
    "speciation": ColumnRole.SPECIATION,
    "qualifier": ColumnRole.QUALIFIER,
    "limit": ColumnRole.LIMIT,
    "limit_unit": ColumnRole.LIMIT_UNIT,
}


class KeyColumns(NamedTuple):
    """The `columns` section, and a message for each of its keys that the table does not settle."""

    columns: ColumnsByRole
    unresolved_messages: list[str]


def infer_key_columns(table: TableChunk, time_columns: list[str], timestamps: ParsedTimestamps) -> KeyColumns:
    """Return the whole `columns` section, given the time columns and their parsed `timestamps`."""
    columns = {"time": time_columns} | _find_position_columns(table)
    columns |= _find_columns_by_name(table, "replicate", "sample_type")
    columns |= _find_long_table_columns(table, columns)
    if layer_column := _find_layer_column(table):
        columns["replicate"] = [layer_column, *columns.get("replicate", [])]

    station = select_station_columns(RowKeys(table, columns, timestamps))
    if station.columns:
        columns["station"] = station.columns
    depth = select_depth_column(RowKeys(table, columns, timestamps))
    if depth.columns:
        columns |= {"depth": depth.columns} | _find_columns_by_name(table, "depth_unit")
    elif (name := table.header.find_column("depth", ignore_unit=False)) and name not in depth.measured_columns:
        columns["depth"] = []  # Otherwise the reader would use the column that has the key's name.
    ordered_columns = {role: columns[role] for role in ("time", *_ROLES_BY_KEY) if role in columns}
    return KeyColumns(ordered_columns, [*station.unresolved_messages, *depth.unresolved_messages])


def _find_filled_columns(table: TableChunk, role: ColumnRole) -> list[str]:
    names = find_columns_with_role(table.column_names, role)
    return [name for name in names if not all(map(is_missing, table.count_cells(name).keys()))]


def _find_columns_by_name(table: TableChunk, *keys: str, allow_empty: bool = False) -> ColumnsByRole:
    columns = {}
    for key in keys:
        names = _find_filled_columns(table, _ROLES_BY_KEY[key])
        if allow_empty:
            names += find_columns_with_role(table.column_names, _ROLES_BY_KEY[key])
        if names:
            columns[key] = names[:1]
    return columns


def _find_position_columns(table: TableChunk) -> ColumnsByRole:
    """Return the columns of latitude and longitude, if both hold degrees. `y` and `x` count if they do."""
    columns = {}
    for axis, letter, limit in (("lat", "y", 90), ("lon", "x", 360)):
        for name in filter(None, [*_find_filled_columns(table, _ROLES_BY_KEY[axis]), table.find_column(letter)]):
            degrees, errors, _ = read_coordinates(table, name, axis, "NE")
            if np.isfinite(degrees).sum() > len(errors) and np.nanmedian(np.abs(degrees)) <= limit:
                columns[axis] = [name]
                break
    return columns if len(columns) == 2 else {}


def _find_long_table_columns(table: TableChunk, key_columns: ColumnsByRole) -> ColumnsByRole:
    """Return the columns that only a long table has, or an empty dict for a wide table."""
    unassigned_names = list_unassigned_columns(table, key_columns)
    named_columns = _find_filled_columns(table, ColumnRole.VARIABLE)
    text_columns = [name for name in unassigned_names if not table.is_numeric(name)]
    name_counts = {name: count_variable_names(table.count_cells(name)) for name in (*named_columns, *text_columns)}
    variable_columns = [name for name in named_columns if name_counts[name] or name in text_columns]
    variable_columns += [name for name in text_columns if name_counts[name] > max(1, len(table.count_cells(name)) / 5)]
    if not variable_columns:
        return {}
    variable_column = max(variable_columns, key=lambda name: (name_counts[name], name in named_columns))

    value_columns = sorted(_find_filled_columns(table, ColumnRole.VALUE), key=lambda name: not has_numbers(table, name))
    if not value_columns and name_counts[variable_column] > 1:
        # The value is the next numeric column, unless the variables also have columns of their own.
        numeric_columns = [name for name in unassigned_names if name not in text_columns]
        matches = filter(None, map(match_variable_name, numeric_columns))
        if all(match.variable == "sonde_depth" for match in matches):
            following_names = table.column_names[table.column_names.index(variable_column) + 1 :]
            value_columns = [
                name for name in following_names if name in numeric_columns and not infer_column_role(name)
            ]
    if not value_columns:
        return {}
    # In the Water Quality Portal, the sample fraction (total or dissolved) is part of a variable's identity.
    columns = {
        "variable": [variable_column, *_find_filled_columns(table, ColumnRole.FRACTION)[:1]],
        "value": value_columns[:1],
    }
    optional_keys = ("unit", "speciation", "qualifier", "limit", "limit_unit")
    columns |= _find_columns_by_name(table, *optional_keys, allow_empty=True)
    # Whatever its name, such a column changes what the values mean.
    for name in list_unassigned_columns(table, key_columns | columns):
        content = infer_column_content(table, name)
        if content is ColumnContent.COMPARATOR:
            if not any("<" in table.get_cells(other) for other in columns.get("qualifier", [])):
                columns["qualifier"] = [name]
        elif content is ColumnContent.STATUS and "non_detect" in map(parse_phrase, table.count_cells(name).keys()):
            columns.setdefault("qualifier", [name])
        elif content is ColumnContent.UNIT and "depth" not in translate_column_name(name):
            columns.setdefault("unit", [name])
        elif content is ColumnContent.SPECIATION:
            columns.setdefault("speciation", [name])
        elif content is ColumnContent.FRACTION and len(columns["variable"]) == 1:
            columns["variable"].append(name)
    return columns


def _find_layer_column(table: TableChunk) -> str | None:
    """Return the column that distinguishes samples with words such as `surface` and `bottom`."""
    for name in table.column_names:
        cells = table.count_cells(name).keys() - {""}
        if re.search("location|level|layer|position|depth", translate_column_name(name)):
            has_layer_letters = {"S", "B"} <= cells and all(len(cell) <= 2 for cell in cells)
            if has_layer_letters or any(translate_column_name(cell) in LAYERS for cell in cells if cell.isalpha()):
                return name
        if infer_column_content(table, name) is ColumnContent.LAYER and not any(map(match_variable_name, cells)):
            return name
    return None
