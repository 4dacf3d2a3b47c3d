"""Write tables as Parquet, one row group at a time."""

from collections.abc import Iterable, Mapping
from typing import IO, Any

import numpy as np

from somstream.core.extras import import_extra
from somstream.core.table import Table


def write_parquet(
    file: IO[bytes], dtypes: Mapping[str, np.dtype], chunks: Iterable[Table], units: Mapping[str, str]
) -> int:
    """Write `chunks` and return the row count. Missing values become nulls, and `units` become field metadata."""
    pyarrow = import_extra("pyarrow", "formats", "Writing Parquet")
    parquet = import_extra("pyarrow.parquet", "formats", "Writing Parquet")
    schema = pyarrow.schema(
        pyarrow.field(name, _get_arrow_type(pyarrow, dtype), metadata={"units": units[name]} if name in units else None)
        for name, dtype in dtypes.items()
    )
    row_count = 0
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for chunk in chunks:
            arrays = [
                pyarrow.array(chunk[field.name], field.type, _find_missing(chunk[field.name])) for field in schema
            ]
            writer.write_batch(pyarrow.record_batch(arrays, schema=schema))
            row_count += len(arrays[0])
    return row_count


def _get_arrow_type(pyarrow: Any, dtype: np.dtype) -> Any:
    if dtype.kind == "M":
        return pyarrow.timestamp("us", "UTC")
    return pyarrow.string() if dtype.kind == "O" else pyarrow.from_numpy_dtype(dtype)


def _find_missing(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "O":
        return column == ""
    return column < 0 if column.dtype.kind == "i" else np.isnan(column)
