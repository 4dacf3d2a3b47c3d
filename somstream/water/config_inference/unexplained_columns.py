"""Find the columns that have no use in the config, although they could change what a table's readings mean.

Each message names the cause and the setting. `init` writes it under `unresolved` unless a variable reads the column.
"""

import re

from somstream.files.tables.cell_parsing import quote_cell
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_names import parse_column_name
from somstream.files.tables.column_roles import ColumnRole, has_role
from somstream.files.tables.timestamps import ParsedTimestamps
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water.config_inference.column_contents import (
    ColumnContent,
    count_categories,
    format_column,
    infer_column_content,
    is_comment_name,
)
from somstream.water.config_inference.row_keys import ColumnsByRole, RowKeys, list_unassigned_columns
from somstream.water.config_inference.time_columns import has_time_of_day_cells
from somstream.water.config_inference.variable_names import is_water_property, match_variable_name
from somstream.water.input.section_columns import find_unit_column

# Rows that differ only in such a column are replicates of one sample.
_REPLICATE_NAME_PATTERN = re.compile(
    r"^id$|\b(rep\w*|dup\w*|method\w*|lab\w*|bottle|analy\w*|project|program\w*|source|agency|limit|mdl|rl"
    r"|comments?|notes?|remark|date|record|row|scan|flag|qualifier|status|unit"
    r"|(sample|activity|result|event) (id\w*|type|n\w+))\b"
)
_REJECTION_PATTERN = re.compile(
    r"(?i)do not use|don.t use|\brejected|\binvalid|bad (data|read|val)|out of (the )?water"
)
_MIN_CONFLICT_FRACTION = 0.1


def find_unexplained_columns(table: TableChunk, columns: ColumnsByRole, timestamps: ParsedTimestamps) -> dict[str, str]:
    """Return a message by column name."""
    names = list_unassigned_columns(table, columns)
    messages = {name: cause for name in names if (cause := _find_cause(table, name, columns, timestamps))}
    row_keys = RowKeys(table, columns, timestamps)
    if row_keys.duplicate_count > _MIN_CONFLICT_FRACTION * len(table):
        names = [name for name in names if not is_water_property(name)]
        # In a single cast, no value recurs.
        for name in (row_keys.find_separating_columns(names) or list(filter(row_keys.is_ordered_by, names)))[:1]:
            if not _REPLICATE_NAME_PATTERN.search(parse_column_name(name).quantity):
                messages[name] = (
                    "separates rows that have the same station, time and depth. "
                    "Add it to columns.station, columns.depth, columns.replicate or exclude_rows"
                )
    return {name: f"{format_column(table, name)} {cause}." for name, cause in messages.items()}


def _find_cause(table: TableChunk, name: str, columns: ColumnsByRole, timestamps: ParsedTimestamps) -> str:
    content = infer_column_content(table, name)
    is_long_table = "variable" in columns
    if content is ColumnContent.UNIT and not is_long_table:
        previous_name = table.column_names[table.column_names.index(name) - 1]
        match = match_variable_name(previous_name)
        is_paired = any(find_unit_column(table.header, other) == name for other in table.column_names if other != name)
        if match and not is_paired and not table.header.parse_name(previous_name).unit:
            return f"may hold the unit of {quote_cell(previous_name)}. Check that unit under variables"
    if content is ColumnContent.SPECIATION and not is_long_table:
        return 'may state what the mass of a nutrient counts. Check each unit under variables, such as "mg/L as N"'
    if is_comment_name(name) and (cell := next(filter(_REJECTION_PATTERN.search, table.get_cells(name)), None)):
        return f"may reject rows, as with {quote_cell(cell)}. Add such cells to exclude_rows"
    is_time_name = re.fullmatch(r"((utc|gmt|local|sample|start) )?(time|hour)( \w+)?", parse_column_name(name).quantity)
    if timestamps.date_only.all() and (has_time_of_day_cells(table, name) or (is_time_name and table.is_numeric(name))):
        return "may be the time of day, which the dates lack. Add it to columns.time, written like 9:30"
    if has_role(name, ColumnRole.DEPTH) and not columns.get("depth") and len(count_categories(table, name)) > 1:
        return "is a sampling depth that is not a number. Add it to columns.replicate, or correct the file"
    unit = table.header.parse_name(name).unit
    match = match_variable_name(name, unit)
    if match and match.variable == "sonde_depth" and normalize_unit(unit) is None and "depth" not in columns:
        return f"may be a depth, in the unknown unit {quote_cell(unit)}. Convert it, and set columns.depth"
    return ""
