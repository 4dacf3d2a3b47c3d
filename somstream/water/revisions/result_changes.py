"""Compare recomputed columns with the stored results, and build the rows that replace those that differ."""

import numpy as np

from somstream.core.table import (
    REPLACEMENT_COLUMN,
    Table,
    create_missing_column,
    find_missing_values,
    get_row_count,
    select_rows,
)
from somstream.water.revisions.stored_readings import list_received_column_names


def build_replacement_rows(variables: list[str], stored: Table, columns: Table) -> Table:
    """Return the rows to append to `results`. Columns that are not in `columns` keep their values."""
    row_count = get_row_count(stored)
    removed_names = [name for name in list_received_column_names(variables) if name in stored and name not in columns]
    columns = columns | {name: create_missing_column(row_count, stored[name].dtype) for name in removed_names}
    is_changed = np.zeros(row_count, bool)
    for name in columns.keys() - {"time"}:
        column = columns[name]
        old_column = stored[name] if name in stored else create_missing_column(row_count, column.dtype)
        is_missing = find_missing_values(column)
        was_missing = find_missing_values(old_column)
        is_changed |= (column != old_column) & ~(is_missing & was_missing)
    return select_rows(stored | columns | {REPLACEMENT_COLUMN: is_changed}, is_changed)
