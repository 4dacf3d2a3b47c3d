"""Read a stream's stored tables from Python."""

from collections.abc import Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from somstream.config import load_config
from somstream.core.errors import ConfigError, InputError, format_suggestions
from somstream.core.extras import import_extra
from somstream.core.periods import TimeArgument, parse_period
from somstream.runtime.export import open_current_store
from somstream.runtime.selection import STANDARD_TABLES, TableSelection

if TYPE_CHECKING:
    import pandas as pd
else:
    pd = import_extra("pandas", "analysis", "read_results")


def read_results(
    config: str | PathLike[str],
    table: str = "results",
    *,
    station: str | Sequence[str] | None = None,
    start: TimeArgument | None = None,
    end: TimeArgument | None = None,
    stream: str | None = None,
) -> pd.DataFrame:
    """Return a stored table of a running or stopped stream, with everything that it has received so far.

    Parameters
    ----------
    config : str or path
        The stream's TOML config file. The store under its `data_dir` must be readable.
    table : str, default "results"
        Any table that `somstream export` writes, such as "alerts" or "incidents".
    station : str or list of str, optional
        The stations to select. The default is all.
    start, end : str, date, datetime or datetime64, optional
        The inclusive bounds of the period. A time without an offset is in UTC. A date includes its whole day.
    stream : str, optional
        The stream's name. Required if the config has several streams.

    Returns
    -------
    frame : pandas.DataFrame of shape (n_rows, n_columns)
        The rows in time order, in the configured units. Times are timezone-aware, in UTC. Integers are nullable,
        text has the `str` dtype, and a missing cell of any type is NA.

    Raises
    ------
    ValueError
        If the table or a station is unknown, or if `table` is "results" and no row is selected.

    Examples
    --------
    With a stream that has stored readings, the daily means of the values that did not fail are::

        from somstream import read_results

        readings = read_results("bay.toml", station="RD22", start="2026-07-01")
        readings[readings.chl_flag < 4].resample("D", on="time").chl.mean()
    """
    loaded_config = load_config(Path(config))
    stream_name, _ = loaded_config.get_stream(stream)
    start_time, end_time = parse_period(start, end)
    stations = [] if station is None else [str(name) for name in np.atleast_1d(station)]
    store = open_current_store(loaded_config, stream_name)
    with closing(store.database):
        table_names = [*STANDARD_TABLES, *store.get_table_names()]
        if table not in table_names:
            raise ConfigError(f'{stream_name} has no table "{table}".{format_suggestions(table, table_names)}')
        selection = TableSelection(store, table, start_time, end_time, stations)
        selection.validate_stations(stream_name)
        chunks = list(selection.iter_chunks(lambda fraction_done: None))
        # No alert in a period is an answer, but no result is a mistake in the selection.
        if not chunks and table == "results":
            raise InputError(selection.describe_empty_result(stream_name))
        dtypes = selection.get_dtypes()
    columns = {
        name: _convert_column(np.concatenate([np.empty(0, dtype), *(chunk.pop(name) for chunk in chunks)]))
        for name, dtype in dtypes.items()
    }
    return pd.DataFrame(columns, copy=False)


def _convert_column(column: np.ndarray) -> Any:
    """Return `column` as a pandas array in which the missing values of `core.table` are NA."""
    if column.dtype.kind == "M":
        return pd.DatetimeIndex(column, tz="UTC").array
    if column.dtype.kind == "i":
        return pd.arrays.IntegerArray(column, column < 0)
    if column.dtype.kind == "O":
        codes, names = pd.factorize(column)
        return pd.array([name or None for name in names], dtype="str").take(codes)
    return column
