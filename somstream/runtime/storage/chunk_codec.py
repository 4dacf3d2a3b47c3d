"""The `data` of a stored chunk: a packed map from column names to columns.

Most columns of a chunk hardly vary, such as flags, or estimates while nothing is missing. A column is therefore one of:

- an array, as in `core.packing`;
- `[dtype, item]`, a constant column with the bytes of its one value;
- `[dtype, item, rows, values]`, the same except for `values` at `rows`;
- `{"names": ..., "codes": ...}` for text, where `codes` is a column of indices into `names`.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from somstream.core.packing import pack, unpack_read_only
from somstream.core.table import Table, encode_categories, get_row_count

# A shorter chunk is stored as plain arrays, which then take less space.
_MIN_ENCODED_ROWS = 16
_MAX_SPARSE_FRACTION = 0.25


def encode_chunk(table: Table, *, compress: bool = False) -> bytes:
    if get_row_count(table) < _MIN_ENCODED_ROWS:
        return pack(table, compress=compress)
    columns = {name: column if name == "time" else _encode_column(column) for name, column in table.items()}
    return pack(columns, compress=compress)


def decode_chunk(data: bytes, stations: Collection[str] = ()) -> Table:
    """Invert `encode_chunk`. With `stations`, only their rows are decoded."""
    columns = unpack_read_only(data)
    row_count = len(columns["time"])
    rows: np.ndarray | slice = slice(None)
    if stations:
        rows = _find_station_rows(columns["station"], row_count, stations)
    return {name: _decode_column(column, row_count, rows) for name, column in columns.items()}


def _encode_column(column: np.ndarray) -> Any:
    if column.dtype == object:
        names, codes = encode_categories(column)
        return {"names": names, "codes": _encode_column(codes.astype(np.min_scalar_type(len(names))))}
    # Compared as integers, NaN equals NaN.
    bits = column.view(f"u{column.itemsize}")
    is_exception = bits != bits[0]
    if np.count_nonzero(is_exception) > _MAX_SPARSE_FRACTION * len(column):
        return column
    rows = is_exception.nonzero()[0]
    exceptions = [rows.astype(np.int32), column[rows]] if len(rows) else []
    return [column.dtype.str, column[:1].tobytes(), *exceptions]


def _decode_column(column: Any, row_count: int, rows: np.ndarray | slice) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column[rows].copy()
    if isinstance(column, dict):
        return np.array(column["names"], object)[_decode_column(column["codes"], row_count, rows)]
    dtype, item, *exceptions = column
    if not exceptions:
        return np.frombuffer(bytearray(item) * (row_count if isinstance(rows, slice) else len(rows)), dtype)
    values = np.frombuffer(bytearray(item) * row_count, dtype)
    values[exceptions[0]] = exceptions[1]
    return values[rows]


def _find_station_rows(column: Any, row_count: int, stations: Collection[str]) -> np.ndarray:
    if isinstance(column, np.ndarray):
        names, codes = encode_categories(column)
    else:
        names = column["names"]
        codes = _decode_column(column["codes"], row_count, slice(None))
    return np.flatnonzero(np.array([name in stations for name in names], bool)[codes])
