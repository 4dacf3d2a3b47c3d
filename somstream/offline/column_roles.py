"""Assign roles to the columns of a table for the offline tools, and convert a long table to a wide one."""

from collections import Counter
from dataclasses import replace

import numpy as np

from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_roles import ColumnRole, find_columns_with_role, infer_column_role
from somstream.files.tables.layout_detection import TableHeader

_KEY_ROLES = (ColumnRole.STATION, ColumnRole.TIME, ColumnRole.LATITUDE, ColumnRole.LONGITUDE)
_KEY_COLUMN_NAMES = ("depth", "replicate", "sample", "sample_id")


def infer_column_roles(table: TableChunk) -> dict[str, ColumnRole]:
    """Return the role of each column that has one."""
    column_names = table.column_names
    roles = {name: role for name in column_names if (role := infer_column_role(name))}
    # pandas and R write their row index to an unnamed first column.
    if column_names[0] == "column 1" and "column 2" not in column_names:
        roles["column 1"] = ColumnRole.IDENTIFIER
    # x and y are coordinates only if another column is measured. Alone, or with z, they are variables.
    x_column = table.find_column("x")
    y_column = table.find_column("y")
    if x_column and y_column:
        excluded_columns = {*roles, x_column, y_column, table.find_column("z")}
        if any(table.is_numeric(name) for name in column_names if name not in excluded_columns):
            roles[x_column] = ColumnRole.LONGITUDE
            roles[y_column] = ColumnRole.LATITUDE
    return roles


def find_column_by_role(roles: dict[str, ColumnRole], role: ColumnRole) -> str | None:
    """Return the first column in `roles` that has `role`."""
    return next((name for name, column_role in roles.items() if column_role is role), None)


def pivot_long_table(table: TableChunk) -> TableChunk:
    """Convert a long table (one row per measurement) to one row per sample. Return any other table unchanged."""
    variable_column = _find_first_column(table, ColumnRole.VARIABLE)
    value_column = _find_first_column(table, ColumnRole.VALUE)
    unit_column = _find_first_column(table, ColumnRole.UNIT)
    key_columns = [name for name, role in infer_column_roles(table).items() if role in _KEY_ROLES]
    key_columns += [column for name in _KEY_COLUMN_NAMES if (column := table.find_column(name))]
    if not (variable_column and value_column and key_columns):
        return table

    # A quantity is a (variable, unit) pair.
    units = table.get_names(unit_column) if unit_column else [""] * len(table)
    quantities = list(zip(table.get_names(variable_column), units, strict=True))
    column_by_quantity = _assign_column_names(set(quantities))
    keys = zip(*map(table.get_cells, key_columns), strict=True)
    measurements = zip(table.line_numbers, keys, quantities, table.get_cells(value_column), strict=True)
    occurrence_counts: Counter[object] = Counter()
    wide_rows: dict[object, dict[str, str]] = {}
    line_numbers = []
    for line_number, key, quantity, cell in measurements:
        # A second measurement with the same key and quantity starts a new row.
        occurrence_counts[key, quantity] += 1
        row_key = (key, occurrence_counts[key, quantity])
        if row_key not in wide_rows:
            wide_rows[row_key] = dict(zip(key_columns, key, strict=True))
            line_numbers.append(line_number)
        wide_rows[row_key][column_by_quantity[quantity]] = cell

    def get_wide_cells(column_name: str) -> list[str]:
        return [row.get(column_name, "") for row in wide_rows.values()]

    header = TableHeader(
        [*key_columns, *column_by_quantity.values()],
        [*map(table.get_unit, key_columns), *(unit for _, unit in column_by_quantity)],
    )
    return replace(table, header=header, line_numbers=np.array(line_numbers), cells=get_wide_cells)


def _assign_column_names(quantities: set[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Name each (variable, unit) pair after its variable, with the unit appended if the variable has several."""
    unit_counts = Counter(variable for variable, _ in quantities)
    return {
        (variable, unit): variable if unit_counts[variable] == 1 else f"{variable} ({unit})"
        for variable, unit in sorted(quantities)
    }


def _find_first_column(table: TableChunk, role: ColumnRole) -> str | None:
    return next(iter(find_columns_with_role(table.column_names, role)), None)
