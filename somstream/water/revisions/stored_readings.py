"""The readings layer: every row of `results` holds its reading as it was received.

`<variable>` is the value after edits, and `<variable>_raw` the received value where the two differ. The remaining
input is in internal columns. Each of these columns is present only if some row needs it.
"""

import numpy as np

from somstream.core.pipeline import HistoryReader
from somstream.core.table import TIME_DTYPE, Table, get_row_count, select_rows
from somstream.water.batch import ReadingBatch, Readings


def build_received_columns(variables: list[str], batch: ReadingBatch) -> Table:
    """Return the columns that `restore_readings` needs, besides the key, the position and the edited readings."""
    received = batch.received_readings
    columns = {}
    if np.count_nonzero(received.date_only):
        columns["_date_only"] = received.date_only
    if np.count_nonzero(received.provider_flags):
        flags = received.provider_flags.astype(np.int8)
        flags[flags == 0] = -1
        columns |= {f"_{name}_provider_flag": flags[:, column] for column, name in enumerate(variables)}
    if batch.readings is received:
        return columns
    for column, name in enumerate(variables):
        values = received.values[:, column]
        is_changed = (values != batch.readings.values[:, column]) & ~np.isnan(values)
        if is_changed.any():
            columns[f"{name}_raw"] = np.where(is_changed, values, np.nan)
        is_limit_changed = received.below[:, column] != batch.readings.below[:, column]
        if is_limit_changed.any():
            columns[f"_{name}_is_limit_changed"] = is_limit_changed
    if any(received.superseding_values):
        columns["_superseding_values"] = received.superseding_values
    return columns


def list_received_column_names(variables: list[str]) -> list[str]:
    """Return the columns of `build_received_columns` that an edit can remove from a row."""
    return [name for variable in variables for name in (f"{variable}_raw", f"_{variable}_is_limit_changed")]


def restore_readings(variables: list[str], results: Table) -> Readings:
    """Return the readings of the stored rows `results`, as they were received."""
    row_count = get_row_count(results)
    readings = Readings.from_columns(
        results["time"],
        results["station"],
        np.full((row_count, len(variables)), np.nan),
        **{name: results[name] for name in ("depth", "replicate", "lat", "lon")},
        **{name: results[f"_{name}"] for name in ("date_only", "superseding_values") if f"_{name}" in results},
    )
    for row in np.flatnonzero(results["below_limit"] != "").tolist():
        non_detects = results["below_limit"][row].split()
        readings.below[row] = [name in non_detects for name in variables]
    for column, name in enumerate(variables):
        if name in results:
            readings.values[:, column] = results[name]
        if (raw_values := results.get(f"{name}_raw")) is not None:
            np.copyto(readings.values[:, column], raw_values, where=~np.isnan(raw_values))
        if (flags := results.get(f"_{name}_provider_flag")) is not None:
            readings.provider_flags[:, column] = np.maximum(flags, 0)
        readings.below[:, column] ^= results.get(f"_{name}_is_limit_changed", False)
    return readings


def select_station_rows(table: Table, stations: set[str]) -> Table:
    if not table:
        return table
    return select_rows(table, np.fromiter(map(stations.__contains__, table["station"]), bool, get_row_count(table)))


def find_pruned_days(history: HistoryReader, station: str, start: np.datetime64, end: np.datetime64) -> list[str]:
    """Return the UTC dates from `start` to `end` whose results at `station` have been replaced by rollups."""
    rollups = history.get_rows_between(
        "rollups", start.astype("datetime64[D]").astype(TIME_DTYPE), end, stations=[station]
    )
    times = rollups.get("time", np.empty(0, TIME_DTYPE))
    return np.datetime_as_string(np.unique(times), "D").tolist()
