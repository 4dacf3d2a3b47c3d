"""Column-oriented tables: a dict of one-dimensional arrays of equal length.

| Column | dtype | Missing |
|---|---|---|
| `time` | `datetime64[us]`, UTC | never |
| measurements | float | NaN |
| counts, flags, neurons | integer | negative |
| text | object, of `str` | `""` |

Stored tables are append-only. A *tombstone* row deletes the earlier rows with its time and key, and
`select_current_rows` applies them. A table or column whose name starts with an underscore is internal: it is stored,
but not exported or published.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Table = dict[str, np.ndarray]

TIME_DTYPE = np.dtype("datetime64[us]")

# With `time`, these columns form a row's key. A later result with the same key replaces the earlier one.
KEY_COLUMNS = ("station", "depth", "replicate", "recording", "rule", "variable", "status", "incident_id")

TOMBSTONE_COLUMN = "_is_tombstone"
# Marks a result that replaces an earlier one.
REPLACEMENT_COLUMN = "_is_replacement"

_INTERNAL_PREFIX = "_"
_MISSING_BY_DTYPE_KIND: dict[str, Any] = {"f": np.nan, "i": -1, "O": "", "b": False}


def get_row_count(table: Table) -> int:
    return len(table["time"]) if table else 0


def select_rows(table: Table, rows: np.ndarray | slice) -> Table:
    return {name: column[rows] for name, column in table.items()}


def is_internal_name(name: str) -> bool:
    return name.startswith(_INTERNAL_PREFIX)


def select_public_columns(table: Table) -> Table:
    return {name: column for name, column in table.items() if not name.startswith(_INTERNAL_PREFIX)}


def build_tombstones(table: Table) -> Table:
    """Return the rows that delete the stored rows `table`."""
    key_columns = {name: column for name, column in table.items() if name == "time" or name in KEY_COLUMNS}
    return key_columns | {TOMBSTONE_COLUMN: np.ones(get_row_count(table), bool)}


def select_current_rows(table_name: str, table: Table) -> Table:
    """Return the rows that are not deleted or replaced, in time order. `table` is in the order of writing."""
    if not table:
        return table
    if table_name == "results":
        table = select_latest_by_key(table)
    else:
        table = select_rows(table, np.argsort(table["time"], kind="stable"))
    if TOMBSTONE_COLUMN not in table:
        return table
    is_current = ~_find_deleted_rows(table)
    return {name: column[is_current] for name, column in table.items() if name != TOMBSTONE_COLUMN}


def _find_deleted_rows(table: Table) -> np.ndarray:
    """Return a mask of the tombstones, and of the rows that precede a tombstone with the same time and key."""
    is_tombstone = table[TOMBSTONE_COLUMN]
    is_deleted = is_tombstone.copy()
    rows = np.flatnonzero(np.isin(table["time"], table["time"][is_tombstone]))[::-1]
    key_columns = [convert_to_sort_key(table[name][rows]).tolist() for name in KEY_COLUMNS if name in table]
    deleted_keys = set()
    for row, key in zip(rows.tolist(), zip(table["time"][rows].tolist(), *key_columns, strict=True), strict=True):
        if is_tombstone[row]:
            deleted_keys.add(key)
        is_deleted[row] = key in deleted_keys
    return is_deleted


def create_missing_column(row_count: int, dtype: np.dtype) -> np.ndarray:
    return np.full(row_count, _MISSING_BY_DTYPE_KIND[dtype.kind], dtype)


def find_missing_values(column: np.ndarray) -> np.ndarray:
    return np.isnan(column) if column.dtype.kind == "f" else column == _MISSING_BY_DTYPE_KIND[column.dtype.kind]


def drop_empty_columns(table: Table) -> Table:
    """Return `table` without the float columns that have no value, such as estimates while nothing is missing."""
    # Empty columns are often one shared array, which is then tested only once.
    empty_column = None
    remaining_columns = {}
    for name, column in table.items():
        if column is empty_column or _is_empty_column(column):
            empty_column = column
        else:
            remaining_columns[name] = column
    return remaining_columns


def _is_empty_column(column: np.ndarray) -> bool:
    return column.dtype.kind == "f" and len(column) > 0 and math.isnan(column[0]) and math.isnan(np.fmax.reduce(column))


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Return the rows of `tables` in order. A column that a table lacks, as after a config change, is missing there."""
    if len(tables) == 1:
        return tables[0]
    dtypes = {name: column.dtype for table in tables for name, column in table.items()}
    return {
        name: np.concatenate(
            [table[name] if name in table else create_missing_column(get_row_count(table), dtype) for table in tables]
        )
        for name, dtype in dtypes.items()
    }


def find_distinct_values(values: list[Any]) -> set[Any]:
    # Most text columns are constant, and counting one value is faster than hashing all.
    is_constant = values and values[0] is values[-1] and values.count(values[0]) == len(values)
    return {values[0]} if is_constant else set(values)


def encode_categories(column: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the sorted distinct values, and each row's index into them. Faster than `np.unique` on text."""
    values = column.tolist()
    categories = sorted(find_distinct_values(values))
    if len(categories) == 1:
        return categories, np.zeros(len(values), np.int32)
    index_by_value = {value: index for index, value in enumerate(categories)}
    return categories, np.fromiter(map(index_by_value.__getitem__, values), np.int32, len(values))


def select_latest_by_key(table: Table, *, by_series: bool = False) -> Table:
    """Return the last row under each key, sorted by time and then by key, or with `by_series` by key and then time."""
    if not get_row_count(table) or (not by_series and _is_increasing(table["time"])):
        return table
    sort_keys = [convert_to_sort_key(table[name]) for name in KEY_COLUMNS if name in table]
    sort_keys.insert(len(sort_keys) if by_series else 0, table["time"].view(np.int64))
    sort_keys = [key for key in sort_keys if key.min() != key.max()] or sort_keys[:1]
    order = np.lexsort(sort_keys[::-1])
    is_last = np.ones(len(order), bool)
    is_last[:-1] = np.any([key[order[1:]] != key[order[:-1]] for key in sort_keys], axis=0)
    return table if is_last.all() and _is_increasing(order) else select_rows(table, order[is_last])


def convert_to_sort_key(column: np.ndarray) -> np.ndarray:
    return encode_categories(column)[1] if column.dtype == object else np.nan_to_num(column, nan=-np.inf)


def _is_increasing(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).all())
